package cascade

import (
	"context"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Reconciliation compares a table that is in doubt with a view of its source, and turns the differences into changes.
// The stored rows have the log's changes up to the view's High, and no later ones.
type Reconciliation struct {
	Stored
	Definition cdc.Table
	Doubt      Doubt
	// OldRows and Partial are as in Table. A partial table gets no rows that it never had.
	OldRows, Partial bool
	// KeepsDeleted means that the table is meant to have rows which the source has not.
	KeepsDeleted bool
	// Memory is about what the comparison may take.
	Memory int64
	// Apply takes the changes. They are of no transaction, so their Commits are nil.
	Apply func(context.Context, cdc.Changes) error
}

// comparison is a Reconciliation under way.
type comparison struct {
	Reconciliation
	// read marks the columns that are read from the source, and compared has the places of the fields that are compared.
	read     []bool
	compared []int
	identity []string
	touched  map[string]bool
	join     *lakehouse.AntiJoin
	now      stamp

	// differing are rows of the source that the branch lacks or has otherwise.
	differing []sourceRow
	bytes     int64
}

type sourceRow struct {
	row
	// key has its values in the fields of the layout's key.
	key      []cell
	rejected bool
}

// Run reads the source once. Its outcome is exact if the watch is quiet.
func (r Reconciliation) Run(ctx context.Context, view cdc.View, watch *Watch) (err error) {
	c := &comparison{Reconciliation: r, read: r.ColumnsToCompare(r.Doubt), identity: marked(r.Table, r.Projection.Identity()), now: stamp{time: time.Now().UnixMicro()}}
	c.touched = watch.touchedKeys(r.Table.Name, c.identity)
	c.join, err = r.Branch.NewAntiJoin(ctx, c.chooseFields())
	if err != nil {
		return err
	}
	defer c.join.Close()
	err = view.Read(ctx, r.Definition, c.read, func(rows schema.Rows) error { return c.compare(ctx, rows) })
	if err != nil {
		return err
	}
	if err := c.updateDiffering(ctx); err != nil {
		return err
	}
	if r.KeepsDeleted {
		return nil
	}
	return c.deleteUnmatched(ctx)
}

// ColumnsToCompare marks the fewest that tell each row in doubt as it now is, together with its stored version.
func (s Stored) ColumnsToCompare(doubt Doubt) []bool {
	var changeable []string
	for _, key := range s.Table.OwnForeignKeys() {
		if doubt >= ReferencesChanged && (key.OnDelete == schema.SetNull || key.OnUpdate != schema.NoAction) {
			changeable = slices.Concat(changeable, key.Columns, generatedFrom(s.Table, key.Columns))
		}
	}
	identity := s.Projection.Identity()
	// A row with a new key has no stored version, nor has one that was rejected; and an append-only table has several.
	mayBeNew := overlap(changeable, marked(s.Table, identity)) || s.Table.IsFilteredBy(changeable) || s.Projection.MayReject() || s.Branch.Layout().Mode == schema.Append
	read := make([]bool, len(identity))
	for i, column := range s.Table.Columns {
		read[i] = doubt == AnyColumn || changeable != nil && mayBeNew || identity[i] || slices.Contains(changeable, column.Name)
	}
	return read
}

func (c *comparison) readsAll() bool { return !slices.Contains(c.read, false) }

// chooseFields returns the key's fields, and those of the other columns that are read.
func (c *comparison) chooseFields() (fields []schema.FieldID) {
	layout := c.Branch.Layout()
	for _, field := range layout.KeyFields() {
		fields = append(fields, field.ID)
	}
	for _, id := range c.fieldsOf(c.read) {
		if !slices.Contains(fields, id) {
			fields = append(fields, id)
		}
	}
	for _, id := range fields {
		c.compared = append(c.compared, slices.IndexFunc(layout.Fields, func(f schema.Field) bool { return f.ID == id }))
	}
	return fields
}

func (c *comparison) isTouched(r row) bool {
	return len(c.touched) > 0 && c.touched[string(r.exactKey(nil, c.identity))]
}

// compare takes a batch of the source's rows.
func (c *comparison) compare(ctx context.Context, rows schema.Rows) error {
	// Like an old row, one that is read in part has to have only a valid key.
	partly := slices.Repeat([]bool{!c.readsAll()}, int(rows.NumRows()))
	projected, err := c.Projection.Apply(rows, nil, partly)
	if err != nil {
		return err
	}
	fields := make([]arrow.Array, len(c.compared))
	for i, place := range c.compared {
		fields[i] = projected.Columns[place]
	}
	matched, err := c.join.Match(ctx, fields)
	if err != nil || c.Doubt == RowsRemoved {
		return err
	}
	source, before := newBatch(rows), len(c.differing)
	for i, isStored := range matched {
		r := row{batch: source, index: i}
		reject, rejected := projected.Rejects[i]
		if isStored || reject.Keyless || c.isTouched(r) {
			continue
		}
		differing := sourceRow{row: r, rejected: rejected}
		for _, values := range fields[:len(c.Branch.Layout().Key)] {
			differing.key = append(differing.key, cell{values, i})
		}
		c.differing = append(c.differing, differing)
	}
	if len(c.differing) > before {
		c.bytes += 2*batches.Size(rows) + rowBytes*int64(len(c.differing)-before)
	}
	if c.bytes > c.Memory/2 {
		return c.updateDiffering(ctx)
	}
	return nil
}

// updateDiffering gives the differing rows the source's values, and inserts those that are not stored.
func (c *comparison) updateDiffering(ctx context.Context) error {
	differing := c.differing
	c.differing, c.bytes = nil, 0
	if len(differing) == 0 {
		return nil
	}
	stored, err := c.storedVersions(ctx, differing)
	if err != nil {
		return err
	}
	var changes []change
	for i, source := range differing {
		old := stored[i]
		switch {
		case old.batch != nil:
			if c.OldRows {
				changes = append(changes, change{old, cdc.UpdateBefore, c.now})
			}
			changes = append(changes, change{c.overlay(old, source.row), cdc.Update, c.now})
		case c.readsAll() && !source.rejected && !c.Partial:
			changes = append(changes, change{source.row, cdc.Insert, c.now})
		}
	}
	return c.apply(ctx, changes)
}

// overlay returns a stored row with the columns that were read from the source.
func (c *comparison) overlay(stored, source row) row {
	if c.readsAll() {
		return source
	}
	for _, column := range marked(c.Table, c.read) {
		value, _ := source.get(column)
		stored.assigned = append(stored.assigned, assignment{column, value})
	}
	return stored
}

// storedVersions returns, for each of some rows, the stored one with its key, or the zero row.
func (c *comparison) storedVersions(ctx context.Context, rows []sourceRow) ([]row, error) {
	versions, layout := make([]row, len(rows)), c.Branch.Layout()
	if layout.Mode == schema.Multiset {
		return versions, nil
	}
	var probes []lakehouse.Probe
	var tuples []arrow.Array
	var want []schema.FieldID
	for i, field := range layout.KeyFields() {
		cells := make([]cell, len(rows))
		for j, r := range rows {
			cells[j] = r.key[i]
		}
		values := arrayOf(field.Type.Arrow(), cells)
		probes, tuples, want = append(probes, lakehouse.Probe{Field: field.ID, Values: values}), append(tuples, values), append(want, field.ID)
	}
	places := map[keyindex.Key]int{}
	for place, key := range keyindex.Append(nil, tuples) {
		places[key] = place
	}
	all := slices.Repeat([]bool{true}, len(c.read))
	// A field may be wanted twice: as a part of the key, and as a column.
	for fields, err := range c.Branch.Lookup(ctx, probes, append(want, c.fieldsOf(all)...)) {
		if err != nil {
			return nil, err
		}
		found, err := c.sourceRows(fields[len(tuples):], all)
		if err != nil {
			return nil, err
		}
		b := newBatch(found)
		for i, key := range keyindex.Append(nil, fields[:len(tuples)]) {
			versions[places[key]] = row{batch: b, index: i}
		}
	}
	return versions, nil
}

// deleteUnmatched deletes the stored rows that the source has not shown.
func (c *comparison) deleteUnmatched(ctx context.Context) error {
	want := c.Projection.Identity()
	if c.OldRows {
		want = slices.Repeat([]bool{true}, len(want))
	}
	for rows, err := range c.asSourceRows(c.join.Unmatched(ctx, c.Projection.Marks(), c.fieldsOf(want)), want) {
		if err != nil {
			return err
		}
		stored := newBatch(rows)
		var changes []change
		for i := range int(rows.NumRows()) {
			if r := (row{batch: stored, index: i}); !c.isTouched(r) {
				changes = append(changes, change{r, cdc.Delete, c.now})
			}
		}
		if err := c.apply(ctx, changes); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) apply(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	return c.Apply(ctx, changesOf(c.Table, changes))
}
