#!/bin/bash
# Builds Leaflog for Windows on Linux, and runs it under Wine. docs/testing.md says what that needs and what it cannot show.
#
#   tests/windows/run.sh test [ARGUMENTS OF CARGO TEST]
#   tests/windows/run.sh pair      a Windows service and a Linux service on one folder
set -euo pipefail
cd "$(dirname "$0")/../.."

target=x86_64-pc-windows-gnu
build=${WINDOWS_TARGET_DIR:-$PWD/target/windows}
export WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml='

prepare_wine() {
    local library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    mkdir -p "$build"
    [ -d "$WINEPREFIX" ] || wineboot --init
    [ -e "$library" ] || x86_64-w64-mingw32-gcc -shared tests/windows/random.c -lbcrypt -o "$library"
}

# Runs one of Cargo's commands for Windows. A toolchain without that target builds its standard library from source.
cargo_for_windows() {
    local settings=(CARGO_TARGET_DIR="$build" CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine)
    local options=(--target "$target")
    if [ ! -d "$(rustc --print target-libdir --target "$target")" ]; then
        settings+=(RUSTC_BOOTSTRAP=1)
        options+=("-Zbuild-std=std,panic_unwind")
    fi
    env "${settings[@]}" cargo "$1" "${options[@]}" "${@:2}"
}

windows() { LEAFLOG_COMPUTER=windows wine "$build/$target/debug/agent.exe" --home "Z:$work/windows" "$@"; }
linux() { LEAFLOG_COMPUTER=linux "$linux_agent" --home "$work/linux" "$@"; }

pair() {
    cargo_for_windows build --workspace --bins
    if [ -z "${LINUX_AGENT:-}" ]; then cargo build --bin agent; fi
    linux_agent=${LINUX_AGENT:-${CARGO_TARGET_DIR:-target}/debug/agent}
    work=$(mktemp -d)
    linux init "$work/folder" --name linux
    windows init "Z:$work/folder" --name windows --join
    LEAFLOG_COMPUTER=linux "$linux_agent" --home "$work/linux" run 2>"$work/linux.log" &
    services=("$!")
    LEAFLOG_COMPUTER=windows wine "$build/$target/debug/agent.exe" --home "Z:$work/windows" run 2>"$work/windows.log" &
    services+=("$!")
    trap 'kill "${services[@]}"; wait || true; cat "$work"/*.log; rm -rf "$work"' EXIT
    for side in linux windows; do
        for _ in {1..60}; do
            if "$side" status --json | jq -e .service.running >/dev/null; then continue 2; fi
            sleep 1
        done
        echo "the $side service has not started" >&2
        exit 1
    done

    for round in 1 2 3; do
        for side in linux windows; do
            head -c 3000000 /dev/urandom >"$work/$side.bin"
            "$side" put "/$side/round" "$round"
            "$side" file put "/$side/file" - <"$work/$side.bin"
            "$side" compact --discard-history
            "$side" wait --copies 1 --timeout 120
        done
    done
    for reader in linux windows; do
        "$reader" wait --timeout 120
        for writer in linux windows; do
            "$reader" get "/$writer/round" | jq -e '. == 3' >/dev/null
            "$reader" file get "/$writer/file" - | cmp - "$work/$writer.bin"
        done
        "$reader" doctor
    done
    echo "passed: each service holds all that the other wrote"
}

case ${1:-} in
test) prepare_wine; cargo_for_windows test "${@:2}" ;;
pair) prepare_wine; pair ;;
*) echo "usage: $0 test [ARGUMENTS] | pair" >&2; exit 2 ;;
esac
