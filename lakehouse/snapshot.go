package lakehouse

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// We assemble snapshots ourselves. iceberg-go's transactions refuse an empty
// one, and deletes from a file of the same commit, and never merge delete manifests.

func newSnapshot(parent *table.Snapshot, sequence int64, schemaID int) *table.Snapshot {
	snapshot := &table.Snapshot{
		SnapshotID: 1 + rand.Int64N(math.MaxInt64), SequenceNumber: sequence, SchemaID: &schemaID, TimestampMs: time.Now().UnixMilli(),
	}
	if parent != nil {
		snapshot.ParentSnapshotID = &parent.SnapshotID
		snapshot.TimestampMs = max(snapshot.TimestampMs, parent.TimestampMs) // clocks step back
	}
	return snapshot
}

// writeSnapshot writes the manifest list, and returns the updates that make
// the snapshot the head of ref.
func (s *scribe) writeSnapshot(metadata table.Metadata, snapshot *table.Snapshot, ref string, manifests []iceberg.ManifestFile) ([]table.Update, error) {
	var list bytes.Buffer
	err := iceberg.WriteManifestList(formatVersion, &list, snapshot.SnapshotID, snapshot.ParentSnapshotID, &snapshot.SequenceNumber, 0, manifests)
	if err == nil {
		snapshot.ManifestList, err = s.writeMetadata(metadata, "snap", list.Bytes())
	}
	if err != nil {
		return nil, fmt.Errorf("write a manifest list: %w", err)
	}
	return []table.Update{
		table.NewAddSnapshotUpdate(snapshot),
		table.NewSetSnapshotRefUpdate(ref, snapshot.SnapshotID, table.BranchRef, 0, 0, 0),
	}, nil
}

// tally counts some files of a snapshot.
type tally struct{ dataFiles, records, deleteFiles, deletes, bytes int64 }

func count(entries []*entry) (t tally) {
	for _, e := range entries {
		if t.bytes += e.file.FileSizeBytes(); e.file.ContentType() == iceberg.EntryContentData {
			t.dataFiles, t.records = t.dataFiles+1, t.records+e.file.Count()
		} else {
			t.deleteFiles, t.deletes = t.deleteFiles+1, t.deletes+e.file.Count()
		}
	}
	return t
}

// summarize adds Iceberg's usual figures to properties.
func summarize(addedEntries, removedEntries, liveEntries []*entry, properties iceberg.Properties) *table.Summary {
	added, removed, live := count(addedEntries), count(removedEntries), count(liveEntries)
	for key, n := range map[string]int64{
		"added-data-files": added.dataFiles, "added-records": added.records, "added-files-size": added.bytes,
		"added-delete-files": added.deleteFiles, "added-position-deletes": added.deletes,
		"deleted-data-files": removed.dataFiles, "deleted-records": removed.records, "removed-files-size": removed.bytes,
		"removed-delete-files": removed.deleteFiles, "removed-position-deletes": removed.deletes,
	} {
		if n > 0 {
			properties[key] = strconv.FormatInt(n, 10)
		}
	}
	for key, n := range map[string]int64{
		"total-data-files": live.dataFiles, "total-records": live.records, "total-files-size": live.bytes,
		"total-delete-files": live.deleteFiles, "total-position-deletes": live.deletes, "total-equality-deletes": 0,
	} {
		properties[key] = strconv.FormatInt(n, 10)
	}

	operation := table.OpAppend
	if added.deleteFiles > 0 || len(removedEntries) > 0 {
		if operation = table.OpOverwrite; added.dataFiles == 0 {
			operation = table.OpDelete
		}
	}
	return &table.Summary{Operation: operation, Properties: properties}
}
