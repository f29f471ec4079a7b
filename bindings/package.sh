#!/usr/bin/env bash
# Builds Leaflog's packages for this platform into target/packages: an archive, a .deb where dpkg is, the wheel and the npm package.
# It needs Rust, a C compiler, Python and Node. With --debug it is quicker, and the packages are slow.
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1:-} in
  "") profile=release built=release crates=(--package leaflog --package leaflog-node) ;;
  # With the features of the whole workspace, it can use what the tests have built.
  --debug) profile=dev built=debug crates=(--workspace) ;;
  *) echo "usage: $0 [--debug]" >&2 && exit 2 ;;
esac
mkdir -p "${CARGO_TARGET_DIR:-target}"
CARGO_TARGET_DIR=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
export CARGO_TARGET_DIR
built=$CARGO_TARGET_DIR/$built
packages=$CARGO_TARGET_DIR/packages
version=$(cargo pkgid --package leaflog | sed 's/.*[#@]//')
licences=(LICENSE-* agent/src/service/dashboard/vendor/LICENSE-*)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
umask 022
rm -rf "$packages"
mkdir -p "$packages"

# Lays out the programs and what describes them, as /usr has it. The one file knows by its name which program it is.
lay_out() {
  local root=$1 name
  mkdir -p "$root"/{bin,share/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/leaflog}}
  strip -o "$root/bin/leaflog" "$built/leaflog"
  ln -s leaflog "$root/bin/agent"
  ln -s leaflog "$root/bin/git-remote-leaflog"
  for name in leaflog agent; do
    "$root/bin/$name" completions bash >"$root/share/bash-completion/completions/$name"
    "$root/bin/$name" completions zsh >"$root/share/zsh/site-functions/_$name"
    "$root/bin/$name" completions fish >"$root/share/fish/vendor_completions.d/$name.fish"
  done
  "$root/bin/leaflog" manuals "$root/share/man/man1"
  gzip -9n "$root"/share/man/man1/*
  ln -s leaflog.1.gz "$root/share/man/man1/agent.1.gz"
  cp -R README.md "${licences[@]}" docs "$root/share/doc/leaflog"
}

build_archive() {
  local name
  name=leaflog-$version-$(rustc --print host-tuple)
  lay_out "$scratch/$name"
  tar -czf "$packages/$name.tar.gz" -C "$scratch" "$name"
}

build_deb() (
  lay_out "$scratch/deb/usr"
  cd "$scratch"
  # Debian's zsh looks here.
  mv deb/usr/share/zsh/{site-functions,vendor-completions}
  cp deb/usr/share/doc/leaflog/{LICENSE-MIT,copyright}
  # dpkg-shlibdeps works only in what looks like a source package.
  mkdir debian deb/DEBIAN
  touch debian/control
  libraries=$(dpkg-shlibdeps -O deb/usr/bin/leaflog)
  cat >deb/DEBIAN/control <<END
Package: leaflog
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The Leaflog project
Installed-Size: $(du -sk deb/usr | cut -f1)
Depends: ${libraries#shlibs:Depends=}
Suggests: git, syncthing
Section: database
Priority: optional
Description: database that lives inside any synced folder
 Leaflog keeps a JSON tree, large files and git repositories in a folder that
 Syncthing, Dropbox or another tool copies between computers.
END
  dpkg-deb --root-owner-group -Zgzip --build deb "$packages"
)

build_wheel() {
  local tools=$CARGO_TARGET_DIR/maturin
  [ -x "$tools/bin/maturin" ] || { python3 -m venv "$tools" && "$tools/bin/pip" install --quiet --disable-pip-version-check maturin==1.17.3; }
  "$tools/bin/maturin" build --profile "$profile" --manifest-path bindings/python/Cargo.toml --out "$packages"
}

build_npm_package() {
  local library=$built/libleaflog_node.so
  [ "$(uname)" != Darwin ] || library=$built/libleaflog_node.dylib
  npm ci --silent --no-audit --no-fund --prefix bindings
  mkdir "$scratch/npm"
  npm run --silent --prefix bindings build -- --outDir "$scratch/npm/dist"
  strip -x -o "$scratch/npm/dist/node/leaflog-$(node --print 'process.platform + "-" + process.arch').node" "$library"
  cp bindings/package.json "${licences[@]}" "$scratch/npm"
  (cd "$scratch/npm" && npm pkg set "version=$version" && npm pkg delete scripts devDependencies &&
    npm pack --silent --pack-destination "$packages")
}

cargo build --locked --profile "$profile" "${crates[@]}" --lib --bin leaflog
build_archive
if command -v dpkg-shlibdeps >/dev/null; then build_deb; else echo "No .deb is built, since dpkg-dev is not installed." >&2; fi
build_wheel
build_npm_package
ls "$packages"/*
