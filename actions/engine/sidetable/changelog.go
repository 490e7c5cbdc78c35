package sidetable

import (
	"context"
	"slices"
	"time"

	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/schema"
)

// Rows are JSON, so that no schema change can touch what was written before it.
var changelogLayout = numbered(schema.Layout{
	Comment: "Every change that the source has logged.", Key: []string{"sequence"}, Partition: []schema.Partition{{Column: "source_time", Transform: "day"}},
	Fields: []schema.Field{
		{Name: "sequence", Type: schema.Long.Type(), Comment: "The order of the changes, from 1"},
		{Name: "operation", Type: text, Comment: "insert, update, delete, truncate, or reset where the log does not tell what became of the rows"},
		{Name: "source_table", Type: text}, {Name: "row_key", Type: text, Comment: "The source's key, as JSON"},
		{Name: "old_row", Type: text, Comment: "As JSON"}, {Name: "new_row", Type: text, Comment: "As JSON"},
		{Name: "source_time", Type: instant, Comment: "Of the transaction"}, {Name: "source_position", Type: text, Comment: "Of the transaction; NULL for a change that a repair found"},
	},
})

// Changelog is told of every change to one target. Until it is opened it only counts that there were some.
type Changelog struct {
	set     *Set
	target  string
	origins func() []Origin
	// cursor is nil while the changelog is off.
	cursor *cursor
	// unaudited rises whenever the target changes without a changelog, and is stored with the target's rows.
	// A changelog stores the count that it has seen, so any other count shows it a gap.
	unaudited int64
	// marked has the labels of the tables for which the events at hand have written a reset.
	marked []string
}

// NewChangelog returns a target's, which is off. origins lists the target's source tables.
func (s *Set) NewChangelog(target string, origins func() []Origin) *Changelog {
	return &Changelog{set: s, target: target, origins: origins}
}

// Restore takes the count that the target has stored.
func (c *Changelog) Restore(unaudited int64) { c.unaudited = unaudited }

// Unaudited returns the count for the target to store.
func (c *Changelog) Unaudited() int64 { return c.unaudited }

// IsOn reports whether the changelog has been opened.
func (c *Changelog) IsOn() bool { return c.cursor != nil }

// Open turns the changelog on. It writes nothing.
func (c *Changelog) Open(ctx context.Context) (err error) {
	c.cursor, err = c.set.openCursor(ctx, c.target+state.ChangelogSuffix, state.ChangelogKind, c.target, c.origins)
	return err
}

// Add writes those changes of a table that the changelog lacks.
func (c *Changelog) Add(from Origin, table *schema.Table, changes cdc.Changes) error {
	if !c.IsOn() {
		c.unaudited++
		return nil
	}
	out, sequence := schema.NewRowBuilder(changelogLayout), c.cursor.rows()
	for row, op := range changes.Ops {
		if op == cdc.KeyChangeBefore || op == cdc.UpdateBefore || c.cursor.through.Has(from.Log, changes.Commits[row]) {
			continue
		}
		operation, before, after := "insert", "", transform.DocumentOf(table, changes, row)
		switch op {
		case cdc.Update:
			operation, before = "update", table.Document(changes.Rows, row-1)
		case cdc.Delete:
			operation, before, after = "delete", after, ""
		default:
		}
		sequence++
		out.Add(sequence, operation, from.Label, transform.KeyOf(table, changes.Rows, row), before, after,
			new(time.UnixMicro(changes.Times[row])), positionText(changes.Commits[row]))
	}
	return c.cursor.add(out.Finish())
}

// positionText is empty for a change that is of no transaction.
func positionText(commit cdc.Position) string {
	if commit == nil {
		return ""
	}
	return commit.String()
}

// AddEvent marks where rows changed without a change of their own in the log. The event is at the origin's position.
func (c *Changelog) AddEvent(from Origin, e cdc.Event, at time.Time) error {
	switch {
	case e.Kind == cdc.Altered && !e.ChangesValues() && !e.RowsRemoved:
		return nil
	case !c.IsOn():
		c.unaudited++
		return nil
	case c.cursor.through.Has(from.Log, from.Position):
		return nil
	case e.Kind == cdc.Truncated:
		return c.mark("truncate", from, at)
	}
	c.marked = append(c.marked, from.Label)
	return c.mark("reset", from, at)
}

// NoteUnaudited takes note of changes that a changelog which is off does not get.
func (c *Changelog) NoteUnaudited() { c.unaudited++ }

// AddReset marks where rows have changed in ways that the changelog does not tell.
func (c *Changelog) AddReset(from Origin, at time.Time) error {
	if !c.IsOn() {
		c.unaudited++
		return nil
	}
	return c.mark("reset", from, at)
}

// AddDoubt is for a transaction, at the origin's position, whose cascades cannot be worked out. It writes a reset
// if the changelog will not get the deletes that a comparison finds, or if an earlier attempt may have written them.
func (c *Changelog) AddDoubt(from Origin, getsDeletes bool) error {
	if c.IsOn() && (!getsDeletes || c.cursor.through.Has(from.Log, from.Position)) {
		return c.mark("reset", from, time.Now())
	}
	return nil
}

// NoteFound precedes changes that a comparison has found. No position tells whether the changelog has those
// already, so the two counts rise together, and differ if a crash comes between the two commits.
func (c *Changelog) NoteFound() {
	if c.IsOn() {
		c.unaudited++
		c.cursor.unaudited, c.cursor.changed = c.unaudited, true
	}
}

// MarkGaps writes a reset where the changelog goes on after a gap: for each table that has jumped, and for all after changes that were
// synced without the changelog. It precedes the creation of a changelog, which begins at the target's position and so has no gap.
func (c *Changelog) MarkGaps(targetExists bool) error {
	origins, marked := c.origins(), c.marked
	c.marked = nil
	if !c.IsOn() {
		if targetExists && slices.ContainsFunc(origins, func(o Origin) bool { return o.Jumped }) {
			c.unaudited++
		}
		return nil
	}
	missedChanges := c.cursor.unaudited != c.unaudited
	if missedChanges {
		c.cursor.unaudited, c.cursor.changed = c.unaudited, true
		c.cursor.forgetFuture()
	}
	// A first run that was cut short may have created the changelog, and not yet the target.
	if !c.cursor.table.rows.Exists() || c.cursor.stored == 0 && !targetExists {
		return nil
	}
	for _, o := range origins {
		if !missedChanges && !o.Jumped || slices.Contains(marked, o.Label) {
			continue
		}
		if err := c.mark("reset", o, time.Now()); err != nil {
			return err
		}
	}
	return nil
}

func (c *Changelog) mark(operation string, from Origin, at time.Time) error {
	out := schema.NewRowBuilder(changelogLayout)
	out.Add(c.cursor.rows()+1, operation, from.Label, "", "", "", &at, from.Position.String())
	return c.cursor.add(out.Finish())
}
