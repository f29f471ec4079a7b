#!/usr/bin/env bash
# Installs the committed code outside the checkout in each way that users do, and runs the main job with each.
# Arguments go to `cargo install`; --debug is quicker.
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$scratch/target}
unset LEAFLOG_FOLDER LEAFLOG_STORE
cd "$scratch"

# Two machines share a folder, and one of them runs the service.
main_job() (
  cd "$1"
  test -x bin/git-remote-leaflog
  bin/leaflog --version
  bin/agent --home a init folder --name a
  bin/agent --home b init folder --name b --join
  bin/agent --home b run &
  trap 'kill $!; wait' EXIT
  bin/agent --home a put /greeting '"hello"'
  bin/agent --home a wait --peer b --timeout 60
  test "$(bin/agent --home b get /greeting --raw)" = hello
  bin/agent --home b status --check
)

cargo install --locked --git "file://$repository" --root from-git leaflog "$@"
main_job from-git

python3 -m venv from-pip
from-pip/bin/pip install --quiet "git+file://$repository#subdirectory=bindings/python"
from-pip/bin/python -c 'import leaflog; leaflog.open("from-pip/folder", "from-pip/c").put("/from", "Python")'
main_job from-pip

git clone --quiet "$repository" clone
(cd clone && cargo package --locked --no-verify -p leaflog-format -p leaflog-cache -p leaflog)
rm -rf clone
for name in leaflog leaflog-format leaflog-cache; do
  mkdir "$name"
  tar -xzf "$CARGO_TARGET_DIR/package/$name"-[0-9]*.crate -C "$name" --strip-components 1
done
# The two inner packages stand in for their copies in the registry.
cargo install --path leaflog --root from-package "$@" \
  --config "patch.crates-io.leaflog-format.path='$scratch/leaflog-format'" \
  --config "patch.crates-io.leaflog-cache.path='$scratch/leaflog-cache'"
main_job from-package

echo "Each installation ran the main job."
