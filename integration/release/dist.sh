#!/usr/bin/env bash
# Writes an archive for each of $PLATFORMS into dist/, and their checksums. "make dist" runs it.
set -euo pipefail

version=$(git describe --tags --always --dirty)
go mod download github.com/apache/thrift
thrift=$(go list -m -f '{{.Dir}}' github.com/apache/thrift)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	export CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/}
	name=lakesync-$version-$GOOS-$GOARCH
	make --silent build BINARY="$work/$name/lakesync"
	integration/release/licences.sh save --save_path "$work/$name/licences"
	cat "$thrift/NOTICE" "$thrift/LICENSE" >"$work/$name/licences/thrift"
	cp "$(go env GOROOT)/LICENSE" "$work/$name/licences/go"
	chmod -R u+w "$work/$name"
	cp -R LICENSE README.md CHANGELOG.md docs "$work/$name"
	tar -C "$work" -czf "dist/$name.tar.gz" "$name"
done
cd dist
shasum -a 256 -- *.tar.gz >SHA256SUMS
