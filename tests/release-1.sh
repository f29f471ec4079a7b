#!/bin/bash
# Builds the `agent` of release 1 from git's history, and has it share a folder with today's before, during and after an upgrade.
#
#   tests/release-1.sh [SEEDS]
set -euo pipefail
cd "$(dirname "$0")/.."

commit=e0cde4a
source=${CARGO_TARGET_DIR:-$PWD/target}/release-1
if [ ! -x "$source/target/debug/agent" ]; then
    mkdir -p "$source"
    git archive "$commit" | tar -x -C "$source"
    cargo build --locked --bin agent --manifest-path "$source/Cargo.toml" --target-dir "$source/target"
fi
cargo run --release --bin trial -- upgrade "$source/target/debug/agent" "${1:-20}"
