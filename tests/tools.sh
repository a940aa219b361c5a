#!/bin/sh
# Says in one message everything that the demo and the tests need and this machine lacks.
set -eu

missing=""
has() { command -v "$1" >/dev/null 2>&1; }
lacks() { missing="$missing
  - $1"; }

has cargo || lacks "Rust 1.95 or later (rustup)"
{ has cc && has c++; } || lacks "a C and C++ compiler (Debian: build-essential)"
{ has pkg-config && pkg-config --exists openssl zlib; } ||
    lacks "pkg-config, and the OpenSSL and zlib headers (Debian: pkg-config libssl-dev zlib1g-dev)"
{ has java && has mvn; } || lacks "Java 17 or later and Maven, for Kafka (Debian: default-jdk-headless maven)"

cache="${TAILRACE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tailrace}"
{ has mysqld && mysqld --version | grep -Eq 'Ver (8|9)\.'; } || has micromamba || has docker ||
    [ -e "$cache/mysql-8.4.done" ] || lacks "one of: MySQL 8's mysqld on the PATH, micromamba, Docker"

if [ -n "$missing" ]; then
    echo "Install these, then run the command again:$missing" >&2
    exit 1
fi
