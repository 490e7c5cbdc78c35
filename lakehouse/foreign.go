package lakehouse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

// Refresh takes note of what others have done that leaves the rows and columns
// as we know them, such as tags and expiry. Anything else is a conflict, after
// which the table has to be opened again.
func (t *Table) Refresh(ctx context.Context) error {
	latest, err := t.lake.catalog.Load(ctx, t.name)
	if errors.Is(err, catalog.ErrNoTable) || err == nil && !sameContents(t.metadata, latest) {
		err = catalog.ErrConflict
	}
	if err != nil {
		return fmt.Errorf("check %s: %w", t, err)
	}
	t.setMetadata(latest)
	return nil
}

func sameContents(a, b table.Metadata) bool {
	sameHead := func(ref string) bool {
		x, y := a.SnapshotByName(ref), b.SnapshotByName(ref)
		return x == y || x != nil && y != nil && x.SnapshotID == y.SnapshotID
	}
	return a == b || a.TableUUID() == b.TableUUID() && a.Version() == b.Version() && sameHead(table.MainBranch) && sameHead(stagingRef) &&
		a.CurrentSchema().ID == b.CurrentSchema().ID && len(a.PartitionSpecs()) == len(b.PartitionSpecs())
}

// RolledBack says that a table has the rows of an earlier commit again. Its
// state and its columns are still those of the last.
type RolledBack struct {
	Snapshot int64
	// Mark is that of the earlier commit's Stamp, if it is known.
	Mark string
}

func (r *RolledBack) Error() string {
	return fmt.Sprintf("it was rolled back to snapshot %d", r.Snapshot)
}

// ErrForeignRows means that the columns are as we left them, and the rows may not be.
var ErrForeignRows = errors.New("another engine wrote to it")

// CheckUntouched fails if another engine has changed the rows or our columns
// since our last commit. Compaction, expiry and added columns are no change.
func (t *Table) CheckUntouched() error {
	if err := t.CheckColumns(); err != nil {
		return err
	}
	snapshot := t.metadata.CurrentSnapshot()
	if snapshot == nil && t.stored.Head != 0 {
		return errors.New("another engine replaced it with an empty table")
	}
	for snapshot != nil && snapshot.SnapshotID != t.stored.Head {
		switch {
		case isOurs(snapshot) && snapshot.Summary.Properties[basisKey] == strconv.FormatInt(t.stored.Head, 10):
			return nil
		case isOurs(snapshot):
			return &RolledBack{snapshot.SnapshotID, snapshot.Summary.Properties[markKey]}
		case snapshot.Summary == nil || snapshot.Summary.Operation != table.OpReplace:
			return fmt.Errorf("%w, in snapshot %d", ErrForeignRows, snapshot.SnapshotID)
		case snapshot.ParentSnapshotID == nil:
			return nil
		}
		parent := t.metadata.SnapshotByID(*snapshot.ParentSnapshotID) // nil once it has expired
		if parent == nil && snapshot.SequenceNumber < t.stored.Sequence {
			return &RolledBack{Snapshot: snapshot.SnapshotID}
		}
		snapshot = parent
	}
	return nil
}

// CheckColumns is CheckUntouched for the columns alone.
func (t *Table) CheckColumns() error {
	current := t.metadata.CurrentSchema()
	for _, field := range t.stored.Layout.Fields {
		if have, _ := current.FindFieldByID(int(field.ID)); have.Name != field.Name || !have.Type.Equals(icebergField(field).Type) {
			return fmt.Errorf("another engine dropped, renamed or retyped its column %s", field.Name)
		}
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
	if v := t.metadata.Version(); v < 2 {
		return nil, fmt.Errorf("it has Iceberg format version %d, and lakesync writes versions 2 and 3", v)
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
	fields := f.schema().Fields()
	for _, field := range t.metadata.CurrentSchema().Fields() {
		sameID := func(ours schema.Field) bool { return int(ours.ID) == field.ID }
		wasOurs := t.stored.Layout != nil && slices.ContainsFunc(t.stored.Layout.Fields, sameID)
		if !wasOurs && !slices.ContainsFunc(f.layout.Fields, sameID) && f.layout.Index(field.Name) < 0 {
			fields = append(fields, field)
		}
	}
	return iceberg.NewSchemaWithIdentifiers(0, f.identifiers, fields...)
}
