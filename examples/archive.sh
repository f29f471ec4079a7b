#!/bin/sh
# Moves a file into the store, and deletes the original only once another computer holds a verified copy.
#
#   examples/archive.sh scan.pdf /archive/scan.pdf [SECONDS]
#
# If the wait times out, it exits 4 and keeps the original. Running it again stores no second copy.
set -eu

if [ $# -lt 2 ] || [ $# -gt 3 ] || [ ! -f "$1" ]; then
  echo "usage: $0 FILE PATH [SECONDS], where FILE is a regular file" >&2
  exit 2
fi
case $1 in /*) original=$1 ;; *) original=./$1 ;; esac
path=$2
seconds=${3:-3600}

is_stored() {
  agent file get "$path" | cmp -s - "$original"
}

# `get` exits 3 for a free path. What is at a taken one may be the only copy of something else.
found=0
agent get "$path" >/dev/null 2>&1 || found=$?
if [ "$found" -ne 3 ] && ! { [ "$found" -eq 0 ] && is_stored; }; then
  echo "$path is taken, or the store cannot tell yet (see \`agent status\`); keeping $1" >&2
  exit 1
fi

agent file put "$path" "$original"
agent wait --copies 1 --timeout "$seconds"

# Either side may have changed during the wait.
if ! is_stored; then
  echo "$1 differs from what is stored at $path; keeping it" >&2
  exit 1
fi
rm "$original"
echo "archived $1"
