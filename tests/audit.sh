#!/bin/sh
# Licences, second versions and sources of the default build's crates, and crates that nothing uses.
set -eu
cd "$(dirname "$0")/.."
tools="${TAILRACE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tailrace}/audit"
PATH="$PATH:$tools/bin"
if ! { command -v cargo-deny && command -v cargo-machete; } >/dev/null; then
    micromamba create -q -y -p "$tools" -c conda-forge cargo-deny=0.19.0 cargo-machete=0.9.1
fi
cargo-deny --locked --manifest-path crates/tailrace/Cargo.toml --exclude-dev check --config deny.toml licenses bans sources
cargo-machete
