package engine

import (
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

const changelogSuffix, changelogKind = "_changelog", "changelog"

// Rows are JSON, so that no schema change can touch what was written before it.
var changelogLayout = journalLayout(schema.Layout{
	Comment: "Every change that the source has logged.", Key: []string{"sequence"}, Partition: []schema.Partition{{Column: "source_time", Transform: "day"}},
	Fields: []schema.Field{
		{Name: "sequence", Type: schema.Long.Type(), Comment: "The order of the changes, from 1"},
		{Name: "operation", Type: text, Comment: "insert, update, delete, truncate, or reset where the log does not tell what became of the rows"},
		{Name: "source_table", Type: text}, {Name: "row_key", Type: text, Comment: "The source's key, as JSON"},
		{Name: "old_row", Type: text, Comment: "As JSON"}, {Name: "new_row", Type: text, Comment: "As JSON"},
		{Name: "source_time", Type: instant, Comment: "Of the transaction"}, {Name: "source_position", Type: text, Comment: "Of the transaction; NULL for a change that a repair found"},
	},
})

func (r *run) isAudited(sh *shard) bool {
	matches, _ := r.Changelog.Filter(r.spellings(sh.name())) // checkMatches reports any error
	return len(matches) > 0
}

// audit writes changes to the changelog, if the target has one.
func (sh *shard) audit(changes cdc.Changes) error {
	a := sh.target.changelog
	if a == nil {
		sh.target.noteUnaudited()
		return nil
	}
	out, table, rows, sequence := schema.NewRowBuilder(changelogLayout), sh.table.Schema(), changes.Rows, a.stored+a.added
	for row, op := range changes.Ops {
		if op == cdc.KeyChangeBefore || op == cdc.UpdateBefore || a.has(sh.server, changes.Commits[row]) {
			continue
		}
		operation, before, after := "insert", "", documentOf(table, changes, row)
		switch op {
		case cdc.Update:
			operation, before = "update", table.Document(rows, row-1)
		case cdc.Delete:
			operation, before, after = "delete", after, ""
		default:
		}
		sequence++
		out.Add(sequence, operation, sh.label, keyOf(table, rows, row), before, after, new(time.UnixMicro(changes.Times[row])), positionText(changes.Commits[row]))
	}
	return a.add(out.Finish())
}

// positionText is empty for a change that is of no transaction.
func positionText(commit cdc.Position) string {
	if commit == nil {
		return ""
	}
	return commit.String()
}

// auditEvent marks where rows changed without a change of their own in the log.
func (sh *shard) auditEvent(e cdc.Event, at time.Time) error {
	t := sh.target
	switch {
	case e.Kind == cdc.Altered && !e.ValuesRewritten && !e.RowsRemoved:
		return nil
	case t.changelog == nil:
		t.noteUnaudited()
		return nil
	case t.changelog.has(sh.server, sh.position):
		return nil
	case e.Kind == cdc.Truncated:
		return sh.mark("truncate", at, sh.position)
	}
	t.gaps.marked = append(t.gaps.marked, sh)
	return sh.mark("reset", at, sh.position)
}

func (sh *shard) auditTruncation(next cdc.Changes) error {
	a := sh.target.changelog
	if a == nil {
		sh.target.noteUnaudited()
		return nil
	} else if a.has(sh.server, next.Commits[0]) {
		return nil
	}
	return sh.mark("truncate", time.UnixMicro(next.Times[0]), next.Commits[0])
}

// changelogGaps is what a target knows of the changes that its changelog may lack.
type changelogGaps struct {
	// unaudited rises whenever the target changes without a changelog, and is stored with its rows.
	// A changelog stores the count that it has seen, so any other count shows it a gap.
	unaudited int64
	// marked has the shards for which the events at hand have written a reset.
	marked []*shard
}

func (t *target) noteUnaudited() {
	t.gaps.unaudited++
	t.changed = true
}

// noteFound is for changes that a comparison has found. No position tells whether the changelog has those already,
// so the two counts rise together, and differ if a crash comes between the two commits.
func (t *target) noteFound() {
	if t.changelog != nil {
		t.noteUnaudited()
		t.changelog.unaudited, t.changelog.changed = t.gaps.unaudited, true
	}
}

// auditGaps writes a reset where the changelog goes on after a gap: for each shard that has begun
// at a position to which the log has not led it, and for all after changes that were synced without it.
// It precedes the creation of a changelog, which begins at the target's position and so has no gap.
func (t *target) auditGaps() error {
	gapped, marked := t.where(func(sh *shard) bool { return sh.leapt }), t.gaps.marked
	t.gaps.marked = nil
	for _, sh := range gapped {
		sh.leapt = false
	}
	a := t.changelog
	if a == nil {
		if len(gapped) > 0 && t.table.Exists() {
			t.noteUnaudited()
		}
		return nil
	}
	if a.unaudited != t.gaps.unaudited {
		gapped = t.shards
		a.unaudited, a.changed = t.gaps.unaudited, true
		// A log that was reset meanwhile would come to those positions again, with other changes.
		for s, positions := range a.through {
			a.through[s] = slices.DeleteFunc(positions, func(p cdc.Position) bool { return !s.first.Covers(p) })
		}
	}
	// A first run that was cut short may have created the changelog, and not yet the target.
	if !a.journal.Exists() || a.stored == 0 && !t.table.Exists() {
		return nil
	}
	for _, sh := range gapped {
		if slices.Contains(marked, sh) {
			continue
		}
		if err := sh.mark("reset", time.Now(), sh.position); err != nil {
			return err
		}
	}
	return nil
}

func (sh *shard) mark(operation string, at time.Time, position cdc.Position) error {
	a, out := sh.target.changelog, schema.NewRowBuilder(changelogLayout)
	out.Add(a.stored+a.added+1, operation, sh.label, "", "", "", &at, position.String())
	return a.add(out.Finish())
}
