#!/bin/sh
# Runs each fuzz target for $1 seconds under libFuzzer. It needs no nightly compiler.
set -eu
cd "$(dirname "$0")/../.."

host=$(rustc --print host-tuple)
folder="${CARGO_TARGET_DIR:-target}/fuzz"
coverage="-Cllvm-args=-sanitizer-coverage"
RUSTFLAGS="-Cpasses=sancov-module $coverage-level=4 $coverage-inline-8bit-counters $coverage-pc-table \
$coverage-trace-compares -Cdebug-assertions -Coverflow-checks" CARGO_PROFILE_RELEASE_LTO=off \
    cargo build --release --locked -p tailrace-fuzz --features libfuzzer --target "$host" --target-dir "$folder"

for target in rows json ddl; do
    mkdir -p "$folder/$target"
    [ "$target" != ddl ] || cat tests/cases/*.sql | grep -v '^--' | tr '\n;' ' \n' | split -l 1 -a 3 - "$folder/ddl/seed-"
    "$folder/$host/release/fuzz-$target" "$folder/$target" -max_total_time="$1" -max_len=2048 -timeout=5 \
        -rss_limit_mb=2048 -artifact_prefix="$folder/" -verbosity=0 -print_final_stats=1
done
