#!/bin/sh
# ESLint and TypeScript on the status page. They run in the cache, where their packages are.
set -eu
here="$(cd "$(dirname "$0")" && pwd)"
work="${TAILRACE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tailrace}/page-lint"
mkdir -p "$work"
cd "$work"
if ! cmp -s "$here/package.json" installed.json; then
    cp "$here/package.json" .
    npm install --no-audit --no-fund --ignore-scripts --loglevel=error
    cp package.json installed.json
fi
rm -rf page
cp -R "$here/../../crates/tailrace/src/http/page" "$here/eslint.config.js" .
node_modules/.bin/eslint --max-warnings 0 page eslint.config.js
node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --target es2023 --module es2022 --skipLibCheck page/*.js
