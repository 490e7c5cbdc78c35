package plan

import (
	"cmp"
	"fmt"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/cdc"
	"lakesync/schema"
)

// Alteration is a change of a source table's definition, with the facts about its target that decide what follows.
type Alteration struct {
	Job       *config.Job
	Old, Next *schema.Table
	// Restaged is Old under the job's stages, if its rows have kept earlier ones.
	Restaged *schema.Table
	cdc.Effect
	// Cause says for people what happened, and Label names the table.
	Cause, Label string

	Target string
	// Main is the layout of the target's main branch, and Layout that of the branch which gets the table's rows.
	Main, Layout *schema.Layout
	// Others has the target's other source tables.
	Others []*schema.Table
	// HasDefaults means that the target's metadata can give existing rows a value in a new column.
	HasDefaults bool
	// HasHistory means that the job keeps every version of the target's rows.
	HasHistory bool
}

// CheckPolicy fails for a change that --schema_change does not allow.
func (a Alteration) CheckPolicy() error {
	job := a.Job
	if job.SchemaChange == config.Fail && (a.ChangesValues() || !a.Old.SameColumns(a.Next)) {
		return retry.Requested(fmt.Errorf("the columns or the key of %s change, and --schema_change is fail; it happens at or after this: %s\n"+
			"the target has every change before that statement; run once with --schema_change mirror to go past it", a.Label, a.Cause))
	}
	if job.SchemaChange != config.Lenient {
		return nil
	}
	widest := schema.Widest
	if job.Streams != nil { // whose TINYINT(1) becomes a number by a change of definition
		widest = schema.WidestOfColumn
	}
	for _, column := range a.Next.Columns {
		i, j := a.Layout.Index(job.Shape.Name(column.Name)), a.Old.Column(column.Name)
		mapping := job.Shape.Mapping.Of(a.Old.Name, column.Name)
		if i < 0 || j >= 0 && a.Old.Columns[j].Type == column.Type || mapping.ToString || mapping.AllowToString && column.Type.Kind == schema.String {
			continue
		}
		if _, related := widest(a.Layout.Fields[i].Type, column.Type); !related {
			return fmt.Errorf("column %s of %s changes from %s to %s, which --schema_change lenient does not follow: %s\n"+
				"run once with --recopy %s, or for a change to text with %s",
				column.Name, a.Label, a.Layout.Fields[i].Type, column.Type, a.Cause, schema.ShellPattern(a.Target),
				schema.MappingFlag(a.Old.Name, column.Name, "allow-non-string-to-string"))
		}
	}
	return nil
}

// CheckRenames fails for a change that may be the renaming of a column which has to be known by its
// name: one that is excluded or masked, or one in a target that keeps deleted rows. told means that the log spells out any renaming.
func (a Alteration) CheckRenames(told bool) error {
	if err := CheckExcluded(a.Old, a.Next, a.Cause); err != nil {
		return err
	}
	if err := CheckWithheld(cmp.Or(a.Restaged, a.Old), a.Next, a.Effect, a.Cause, a.Target); err != nil {
		return err
	}
	gone := onlyIn(a.Old, a.Next)
	if gone != nil && onlyIn(a.Next, a.Old) != nil && !told && (a.Job.KeepsDeleted(a.Main) || a.Main.Tombstones != nil) && !a.Job.IsAdditive(a.Main) {
		return fmt.Errorf("column %s of %s may have been renamed, and the rows that only the target keeps would lose its values: %s\n"+
			"pass --schema_change lenient from now on, which keeps the column", schema.Enumerate(gone), a.Label, a.Cause)
	}
	return nil
}

// FollowsFieldIDs reports whether the target's columns can follow renamed ones. Field ids can follow one table's columns, but not one shard's among several.
func (a Alteration) FollowsFieldIDs() bool { return len(a.Others) == 0 && !a.Job.IsAdditive(a.Main) }

// Initials returns the values that the target's metadata can give the existing rows in new columns.
func (a Alteration) Initials() map[string]schema.Constant {
	shape := a.Job.Shape
	if !a.HasDefaults || len(a.Others) > 0 || len(shape.Computed) > 0 || a.Layout.Mode != schema.Upsert {
		return nil
	}
	initials := map[string]schema.Constant{}
	for _, column := range a.Next.Columns {
		value := a.Defaults[column.Name]
		if value == nil {
			continue
		}
		if constant, ok := schema.ConstantOf(column.Type, value); ok && a.keepsType(column) {
			initials[shape.Name(column.Name)] = constant
		}
	}
	return initials
}

// keepsType reports whether the target has a column in the type in which the source delivers it.
func (a Alteration) keepsType(column schema.Column) bool {
	mapping := a.Job.Shape.Mapping.Of(a.Next.Name, column.Name)
	return !mapping.ToString && (!mapping.JSONToVariant || !column.IsJSON) && (!mapping.TimestampToLocal || column.Type.Kind != schema.Instant)
}

// IsSpelledOut reports whether the RowChange tells all that has happened to the rows.
func (a Alteration) IsSpelledOut() bool {
	return !a.ValuesRewritten && (!a.RowsRemoved || a.Removal != nil)
}

// ChangesRows reports whether the target's rows of the table, read under its new definition, may differ from what the source now has.
func (a Alteration) ChangesRows() bool {
	if a.ChangesValues() || a.RowsRemoved && !IgnoresRemovals(a.Job, a.Main, a.HasHistory) {
		return true
	}
	// An additive target keeps the values that old rows have, unless rows are their own key. An archive leaves those rows wholly as they were.
	if a.Job.IsAdditive(a.Main) && a.Layout.Mode != schema.Multiset {
		return !a.Job.KeepsDeleted(a.Main) && slices.ContainsFunc(a.Next.Columns, a.fillsColumn)
	}
	isKeptByOthers := func(old schema.Column) bool {
		return a.Next.Column(old.Name) < 0 && slices.ContainsFunc(a.Others, func(other *schema.Table) bool { return other.Column(old.Name) >= 0 })
	}
	return slices.ContainsFunc(a.Next.Columns, a.changesColumn) || slices.ContainsFunc(a.Old.Columns, isKeptByOthers)
}

// fillsColumn reports whether the source's existing rows get values in a column that an additive target would not show for them.
func (a Alteration) fillsColumn(column schema.Column) bool {
	_, hasDefault := a.Defaults[column.Name]
	origin, moved := a.Origins[column.Name]
	wasDropped := len(a.Others) == 0 && a.Layout.Index(a.Job.Shape.Name(column.Name)) >= 0
	return hasDefault || moved && (origin != "" || wasDropped)
}

// changesColumn reports whether the target's existing rows would be wrong in a column of the new definition.
func (a Alteration) changesColumn(column schema.Column) bool {
	shape := a.Job.Shape
	computes := len(shape.Computed) > 0
	if _, filled := a.Defaults[column.Name]; filled && a.Initials()[shape.Name(column.Name)] == "" {
		return true
	}
	origin, moved := a.Origins[column.Name]
	if !moved {
		origin = column.Name
	}
	i := a.Old.Column(origin)
	renamedOrReused := moved && (i >= 0 || a.Old.Column(column.Name) >= 0)
	if renamedOrReused && (!a.FollowsFieldIDs() || computes) {
		return true
	}
	if i < 0 || a.Old.Columns[i].Type == column.Type && a.Old.Columns[i].Millis == column.Millis {
		return false
	}
	// A wider source type can have a narrower target type, or print otherwise.
	return computes || !a.Old.Columns[i].Type.Promotes(column.Type) || a.Layout.Field(shape.Name(origin)).Type.Kind == schema.String
}

// IgnoresRemovals reports whether a target keeps the rows of a truncated table or a dropped partition as they were.
// Lenient does so to lose nothing, which tombstones and a history see to as well.
func IgnoresRemovals(job *config.Job, main *schema.Layout, hasHistory bool) bool {
	return job.KeepsDeleted(main) || job.SchemaChange == config.Lenient && main.Tombstones == nil && !hasHistory
}

// NeedsCommitBefore reports whether all that precedes an event should be committed first:
// the event may stop the job, or remove data that a tag is to keep. old is the definition of its table,
// and shards has those of all live tables of its target.
func NeedsCommitBefore(job *config.Job, old *schema.Table, shards []*schema.Table, e cdc.Event) bool {
	switch {
	case e.Kind != cdc.Altered:
		return true
	case job.Streams != nil && job.SchemaChange == config.Mirror: // a stream's definitions only grow
		return false
	case e.ChangesValues() || e.RowsRemoved:
		return true
	case job.SchemaChange == config.Mirror && onlyAddsColumns(old, e) && slices.ContainsFunc(shards, e.Next.Schema().SameColumns):
		return false // the target has the columns already, so one change of many shards takes one commit
	}
	return !old.SameColumns(e.Next.Schema())
}

// onlyAddsColumns reports whether an alteration leaves all as it was, but for new columns that are NULL in the existing rows.
// Excluded columns and stages could hide another change.
func onlyAddsColumns(old *schema.Table, e cdc.Event) bool {
	next := e.Next.Schema()
	if len(e.Defaults)+len(e.Computations) > 0 || next.Transform != nil || !slices.Equal(old.Excluded, next.Excluded) {
		return false
	}
	kept := &schema.Table{Key: next.Key}
	for _, column := range next.Columns {
		if e.Origin(column.Name) == column.Name {
			kept.Columns = append(kept.Columns, column)
		}
	}
	return old.SameColumns(kept)
}

// CheckAppendable refuses an update or a delete that an append-only target would get wrong, unless the user has asked for such a target.
// A multiset is no safe default: a message may be sent twice, or have an old row that lacks values.
func CheckAppendable(job *config.Job, table schema.Shard, layout *schema.Layout, ops []cdc.Op) error {
	if job.Keyless != config.AppendInserts || job.Shape.NoSourceKey || layout.Mode != schema.Append {
		return nil
	}
	isLost := func(op cdc.Op) bool { return op == cdc.Update || op == cdc.Delete && !job.Lake.IgnoreDeletes }
	if !slices.ContainsFunc(ops, isLost) {
		return nil
	}
	return fmt.Errorf("%s has an update or a delete, and no key to find its row by\n"+
		"run once with --recopy %s, and from then on with --primary_keys, or with --keyless_tables sync if the messages have whole old rows; "+
		"or pass --keyless_tables skip to keep every version of each row", table.Label, schema.ShellPattern(table.Target))
}
