#!/usr/bin/env bash
# Runs a command in which Go links Dameng's driver into lakesync, and leaves the checkout as it is.
# Usage, at the top of the checkout: integration/release/with-dameng.sh DIRECTORY COMMAND...
set -euo pipefail

if [[ ! -f ${1:-}/go.mod ]]; then
	echo "name the directory that has the go.mod of Dameng's driver: make dameng DRIVER=/path/to/dm" >&2
	exit 2
fi
driver=$(cd "$1" && pwd)
module=$(cd "$driver" && go list -m)
shift

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp go.mod go.sum "$work"
go mod edit -require="$module@v0.0.0" -replace="$module=$driver" "$work/go.mod"
printf 'package logminer\n\nimport _ "%s"\n' "$module" >"$work/driver.go"
printf '{"Replace": {"%s": "%s"}}' "$PWD/cdc/logminer/driver.go" "$work/driver.go" >"$work/overlay.json"
GOFLAGS="${GOFLAGS:-} -mod=mod -modfile=$work/go.mod -overlay=$work/overlay.json" "$@"
