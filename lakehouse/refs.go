package lakehouse

import (
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/history"
	"lakesync/schema"
)

// A snapshot never changes. Where a tag's has to, a new snapshot stands in for it, and the tag moves there.

// userRefs returns the tags and the users' branches, by their snapshots.
func (t *Table) userRefs() (heads []*table.Snapshot, names map[int64][]string) {
	h, names := t.History(), map[int64][]string{}
	for _, name := range slices.DeleteFunc(slices.Concat(h.Refs(table.TagRef), h.Refs(table.BranchRef)), IsReserved) {
		names[h.Head(name).SnapshotID] = append(names[h.Head(name).SnapshotID], name)
	}
	return slices.DeleteFunc(h.Snapshots(), func(s *table.Snapshot) bool { return names[s.SnapshotID] == nil }), names
}

// branchAt reads the manifests of a snapshot, under its own schema. The branch has no true key, and takes no rows.
func (t *Table) branchAt(ref string, head *table.Snapshot) (*Branch, error) {
	columns := t.metadata.CurrentSchema()
	for _, candidate := range t.metadata.Schemas() {
		if head.SchemaID != nil && candidate.ID == *head.SchemaID {
			columns = candidate
		}
	}
	layout := &schema.Layout{}
	for _, column := range columns.Fields() {
		field, known := layoutField(column)
		if known {
			layout.Fields = append(layout.Fields, field)
		}
	}
	layout.Key = []string{layout.Fields[0].Name}
	b, err := t.newBranch(ref, layout)
	if err != nil {
		return nil, err
	}
	b.head, b.format.registered = head, columns
	b.outdated = true // its files stay as they are, so a rollback to it calls for the full revision
	return b, b.load()
}

// standInSummary returns the summary of a snapshot that is to stand for another.
func standInSummary(old *table.Snapshot) iceberg.Properties {
	summary := iceberg.Properties{history.StandsForKey: strconv.FormatInt(history.Place(old), 10)}
	for _, key := range []string{consistentKey, positionKey, markKey, trimmedProperty} {
		if old.Summary != nil && old.Summary.Properties[key] != "" {
			summary[key] = old.Summary.Properties[key]
		}
	}
	return summary
}

// moveRefs leaves each reference the time that it had left.
func (c *commit) moveRefs(names []string, from, to *table.Snapshot) {
	for _, name := range names {
		ref, _ := c.history.Ref(name)
		ref.SnapshotID = to.SnapshotID
		if ref.MaxRefAgeMs != nil { // Iceberg counts from the snapshot's time
			ref.MaxRefAgeMs = new(max(*ref.MaxRefAgeMs-(to.TimestampMs-from.TimestampMs), 1))
		}
		c.history.SetRef(name, ref)
	}
}
