#!/usr/bin/env bash
# Installs each package that package.sh has built, outside the checkout and with no cargo on the PATH, and tests it there.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
packages=$(cd "${CARGO_TARGET_DIR:-target}/packages" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -R "$repository/bindings/tests" "$repository"/{README.md,docs/{python,node}.md,examples/tasks.{py,mjs}} .

python3 -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check "$packages"/*.whl -r tests/requirements.txt
echo '{"private": true}' >package.json
npm install --silent --no-audit --no-fund "$packages"/*.tgz yjs@13.6.33
mkdir archive tools
tar -xzf "$packages"/*.tar.gz -C archive --strip-components 1
if command -v dpkg-deb >/dev/null; then dpkg-deb --extract "$packages"/*.deb deb; fi

for program in node git; do ln -s "$(command -v "$program")" tools; done
export PATH=$scratch/venv/bin:$scratch/tools
unset LEAFLOG_HOME LEAFLOG_FOLDER LEAFLOG_STORE LEAFLOG_COMPUTER
trap 'PATH=/usr/bin:/bin rm -rf "$scratch"' EXIT

python -m mypy.stubtest leaflog._native
python -m pytest --quiet -p no:cacheprovider tests "$@"
# The flag gives Node 20 the WebSocket that browsers have.
node --experimental-websocket --test --test-reporter=spec --test-timeout=120000 tests/*.test.mjs
