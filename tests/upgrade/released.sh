#!/bin/sh
# Builds the last release from this repository's history, unless the cache has it, and prints the program's path.
set -eu
commit=060f9ec
home="${TAILRACE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tailrace}/released-$commit"
if [ ! -x "$home/tailrace" ]; then
    mkdir -p "$home/source"
    git -C "$(dirname "$0")/../.." archive "$commit" | tar -x -C "$home/source"
    (cd "$home/source" && CARGO_TARGET_DIR="$home/target" cargo build --locked -p tailrace) >&2
    mv "$home/target/debug/tailrace" "$home/tailrace"
    rm -r "$home/source" "$home/target"
fi
echo "$home/tailrace"
