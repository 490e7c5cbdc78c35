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
		// A pointer into the parent would keep all ancestors in memory.
		snapshot.ParentSnapshotID = new(parent.SnapshotID)
		snapshot.TimestampMs = max(snapshot.TimestampMs, parent.TimestampMs) // clocks step back
	}
	return snapshot
}

// writeList writes a snapshot's manifest list, and returns the manifests as a
// reader finds them there: with sequence numbers and, in version 3, row ids.
func (s *fileTracker) writeList(of table.Metadata, version int, snapshot *table.Snapshot, manifests []iceberg.ManifestFile) ([]iceberg.ManifestFile, error) {
	var firstRow int64
	if snapshot.FirstRowID != nil {
		firstRow = *snapshot.FirstRowID
	}
	var list bytes.Buffer
	err := iceberg.WriteManifestList(version, &list, snapshot.SnapshotID, snapshot.ParentSnapshotID, &snapshot.SequenceNumber, firstRow, manifests)
	var content []byte
	if err == nil {
		content, err = withCompleteSchema(list.Bytes())
	}
	if err == nil {
		snapshot.ManifestList, err = s.writeMetadata(of, "snap", content)
	}
	if err != nil {
		return nil, fmt.Errorf("write a manifest list: %w", err)
	}
	return iceberg.ReadManifestList(&list)
}

// newEmptySnapshot returns one that has yet to get its manifest list.
func newEmptySnapshot(of table.Metadata, parent *table.Snapshot) *table.Snapshot {
	snapshot := newSnapshot(parent, of.LastSequenceNumber()+1, of.CurrentSchema().ID)
	snapshot.Summary = summarize(nil, nil, nil, iceberg.Properties{})
	if of.Version() >= 3 {
		snapshot.FirstRowID, snapshot.AddedRows = new(of.NextRowID()), new(int64(0))
	}
	return snapshot
}

// emptySnapshot writes a snapshot without files.
func (s *fileTracker) emptySnapshot(of table.Metadata, parent *table.Snapshot) (*table.Snapshot, error) {
	snapshot := newEmptySnapshot(of, parent)
	_, err := s.writeList(of, of.Version(), snapshot, nil)
	return snapshot, err
}

// tally counts some files of a snapshot.
type tally struct{ dataFiles, records, deleteFiles, deletes, bytes int64 }

func count(entries []*entry) (t tally) {
	for _, e := range entries {
		size := e.file.FileSizeBytes()
		if part := e.file.ContentSizeInBytes(); part != nil {
			size = *part
		}
		t.bytes += size
		if e.file.ContentType() == iceberg.EntryContentData {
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
		operation = table.OpOverwrite
		if added.dataFiles == 0 {
			operation = table.OpDelete
		}
	}
	return &table.Summary{Operation: operation, Properties: properties}
}

// SnapshotInfo is what a snapshot's summary tells. Its JSON names are promised to scripts.
type SnapshotInfo struct {
	ID        int64     `json:"id"`
	Time      time.Time `json:"time"`
	Operation string    `json:"operation"`
	Rows      int64     `json:"rows"`
	Files     int64     `json:"files"`
	Bytes     int64     `json:"bytes"`
	// Consistent and Position are as in Stamp.
	Consistent bool   `json:"consistent"`
	Position   string `json:"position"`
}

// Ancestry returns the snapshot that readers see, and then its ancestors.
func (t *Table) Ancestry() []SnapshotInfo {
	lineage := []SnapshotInfo{}
	for s := range t.History().Ancestry(table.MainBranch) {
		facts := SnapshotInfo{ID: s.SnapshotID, Time: time.UnixMilli(s.TimestampMs).UTC()}
		if s.Summary != nil {
			p := s.Summary.Properties
			facts.Operation, facts.Consistent, facts.Position = string(s.Summary.Operation), p.GetBool(consistentKey, false), p[positionKey]
			facts.Rows = p.GetInt64("total-records", 0) - p.GetInt64("total-position-deletes", 0)
			facts.Files, facts.Bytes = p.GetInt64("total-data-files", 0)+p.GetInt64("total-delete-files", 0), p.GetInt64("total-files-size", 0)
		}
		lineage = append(lineage, facts)
	}
	return lineage
}
