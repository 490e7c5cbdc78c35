package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// currentVersion returns how many commits a table in a directory has had.
func currentVersion(location string) (int, error) {
	hint, err := os.ReadFile(filepath.Join(location, "metadata", "version-hint.text"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(hint)))
}

type object = map[string]any

// padSnapshots has a table list so many snapshots, as hours of real commits to thousands of tables would. It puts lookalikes of the
// first snapshot before that, a second apart so that none expires meanwhile. Their files do not exist, and no sync has reason to read them.
func padSnapshots(location string, count int) error {
	version, err := currentVersion(location)
	if err != nil {
		return err
	}
	file := filepath.Join(location, "metadata", fmt.Sprintf("v%d.metadata.json", version))
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var metadata object
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	if err := decoder.Decode(&metadata); err != nil {
		return err
	}
	snapshots := metadata["snapshots"].([]any)
	missing := int64(count - len(snapshots))
	if missing <= 0 {
		return nil
	}
	number := func(of object, key string) int64 {
		n, _ := of[key].(json.Number).Int64() // lakesync wrote it
		return n
	}

	first := snapshots[0].(object)
	var earlier, log []any
	for i := range missing {
		s, summary := maps.Clone(first), maps.Clone(first["summary"].(object))
		for _, key := range []string{"lakesync.position", "lakesync.resume", "added-files-size", "total-files-size"} {
			summary[key] = fmt.Sprint(summary[key], rand.IntN(100_000))
		}
		s["snapshot-id"], s["sequence-number"], s["timestamp-ms"] = rand.Int64(), i+1, number(first, "timestamp-ms")-1000*(missing-i)
		s["manifest-list"], s["summary"] = fmt.Sprintf("%s/metadata/snap-padding-%s.avro", location, uuid.New()), summary
		first["parent-snapshot-id"] = s["snapshot-id"] // which the next lookalike takes over
		earlier, log = append(earlier, s), append(log, object{"snapshot-id": s["snapshot-id"], "timestamp-ms": s["timestamp-ms"]})
	}
	for _, s := range snapshots {
		s.(object)["sequence-number"] = number(s.(object), "sequence-number") + missing
	}
	metadata["last-sequence-number"] = number(metadata, "last-sequence-number") + missing
	metadata["snapshots"], metadata["snapshot-log"] = append(earlier, snapshots...), append(log, metadata["snapshot-log"].([]any)...)
	if content, err = json.Marshal(metadata); err != nil {
		return err
	}
	return os.WriteFile(file, content, 0o600)
}
