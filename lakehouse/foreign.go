package lakehouse

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/schema"
)

// CheckUntouched fails if another engine has changed the rows or our columns
// since our last commit. Compaction, expiry and added columns are no change.
func (t *Table) CheckUntouched() error {
	current := t.metadata.CurrentSchema()
	for _, field := range t.stored.Layout.Fields {
		if have, _ := current.FindFieldByID(int(field.ID)); have.Name != field.Name || !have.Type.Equals(icebergField(field).Type) {
			return fmt.Errorf("another engine dropped, renamed or retyped its column %s", field.Name)
		}
	}
	ours := t.metadata.SnapshotByID(t.stored.Head)
	snapshot := t.metadata.CurrentSnapshot()
	for snapshot != nil && snapshot.SnapshotID != t.stored.Head {
		if ours != nil && snapshot.SequenceNumber < ours.SequenceNumber || isOurs(snapshot) {
			return fmt.Errorf("it was rolled back to snapshot %d", snapshot.SnapshotID)
		}
		if snapshot.Summary == nil || snapshot.Summary.Operation != table.OpReplace {
			return fmt.Errorf("another engine wrote to it, in snapshot %d", snapshot.SnapshotID)
		}
		if snapshot.ParentSnapshotID == nil {
			break
		}
		if snapshot = t.metadata.SnapshotByID(*snapshot.ParentSnapshotID); snapshot == nil {
			return nil // the rest has expired
		}
	}
	if snapshot == nil && t.stored.Head != 0 {
		return errors.New("another engine replaced it with an empty table")
	}
	return nil
}

func isOurs(snapshot *table.Snapshot) bool {
	return snapshot.Summary != nil && snapshot.Summary.Properties[consistentKey] != ""
}

// Adapt returns the layout of a table that someone else created, as far as it
// concerns the wanted columns, or why the table cannot take them.
func (t *Table) Adapt(wanted *schema.Layout) (*schema.Layout, error) {
	current := t.metadata.CurrentSchema()
	if v := t.metadata.Version(); v != formatVersion {
		return nil, fmt.Errorf("it has Iceberg format version %d, and lakesync writes version %d", v, formatVersion)
	}
	if head := t.metadata.CurrentSnapshot(); head != nil && (head.Summary == nil || head.Summary.Properties["total-records"] != "0") {
		return nil, errors.New("it holds rows that lakesync did not write")
	}
	layout := &schema.Layout{Key: wanted.Key, Mode: wanted.Mode}
	for _, have := range current.Fields() {
		i := wanted.Index(have.Name)
		field, known := layoutField(have)
		switch {
		case i < 0 && have.Required:
			return nil, fmt.Errorf("its column %s is required, and the source lacks it", have.Name)
		case i < 0:
			continue
		case !known || !field.Type.Promotes(wanted.Fields[i].Type) && !wanted.Fields[i].Type.Promotes(field.Type):
			return nil, fmt.Errorf("its column %s is of type %s, and the source's is %s", have.Name, have.Type, wanted.Fields[i].Type)
		}
		layout.Fields = append(layout.Fields, field)
	}
	for _, field := range wanted.Fields {
		if layout.Index(field.Name) < 0 {
			return nil, fmt.Errorf("it lacks the column %s", field.Name)
		}
	}
	if own := columnNames(current, current.IdentifierFieldIDs); len(own) > 0 &&
		!slices.Equal(slices.Sorted(slices.Values(own)), slices.Sorted(slices.Values(wanted.Key))) {
		return nil, fmt.Errorf("its key is (%s), not (%s); --primary_keys can choose it", schema.Enumerate(own), schema.Enumerate(wanted.Key))
	}
	for _, field := range partitionFields(t.metadata.PartitionSpec()) {
		column := columnNames(current, field.SourceIDs)[0]
		if layout.Index(column) < 0 {
			return nil, fmt.Errorf("it is partitioned by %s, which the source lacks", column)
		}
		layout.Partition = append(layout.Partition, schema.Partition{Column: column, Transform: field.Transform.String()})
	}
	return layout, nil
}

func columnNames(s *iceberg.Schema, ids []int) []string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i], _ = s.FindColumnName(id)
	}
	return names
}

// withForeignFields returns a branch's schema, followed by the columns that
// other engines have added to the table. We write nothing into those.
func (t *Table) withForeignFields(f *format) *iceberg.Schema {
	fields := f.schema.Fields()
	for _, field := range t.metadata.CurrentSchema().Fields() {
		sameID := func(ours schema.Field) bool { return int(ours.ID) == field.ID }
		wasOurs := t.stored.Layout != nil && slices.ContainsFunc(t.stored.Layout.Fields, sameID)
		if !wasOurs && !slices.ContainsFunc(f.layout.Fields, sameID) && f.layout.Index(field.Name) < 0 {
			fields = append(fields, field)
		}
	}
	return iceberg.NewSchemaWithIdentifiers(0, f.schema.IdentifierFieldIDs, fields...)
}
