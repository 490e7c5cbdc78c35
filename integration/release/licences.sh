#!/usr/bin/env bash
# Runs a command of go-licenses on all that lakesync links: licences.sh COMMAND [FLAG...]
set -euo pipefail

# It does not know segmentio's MIT-0, which asks for no notice. Thrift is Apache-2.0, but it
# stumbles over the terms of files that are not linked. And it warns of each file in assembly.
"$LAKESYNC_TOOLS/go-licenses/go-licenses" "$@" --ignore=lakesync,github.com/segmentio/asm,github.com/apache/thrift . 2>&1 |
	sed '/contains non-Go code/d; /^\//d' >&2
