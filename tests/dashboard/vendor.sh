#!/bin/sh
# Copies the libraries of the versions in package.json into the dashboard. With --check, it only fails if a copy differs.
set -eu
cd "$(dirname "$0")"
vendor=../../agent/src/service/dashboard/vendor
take='cp'
[ "${1:-}" != --check ] || take='cmp'
for file in preact/dist/preact.umd.js preact/hooks/dist/hooks.umd.js htm/dist/htm.umd.js diff/dist/diff.min.js; do
    $take "node_modules/$file" "$vendor/${file##*/}"
done
for library in preact htm diff; do
    $take "node_modules/$library/LICENSE" "$vendor/LICENSE-$library"
done
