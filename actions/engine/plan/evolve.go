package plan

import (
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/schema"
)

// Step is how a target gets to the layout that its source tables call for.
type Step int

const (
	// InPlace changes only the metadata, if anything.
	InPlace Step = iota
	// Convert writes the rows of a stream's target anew, from the lake.
	Convert
	// Derive gives the rows, from the lake, all that a new copy would.
	Derive
	// Carry writes the rows anew from the lake as they are, in a layout that holds them all.
	Carry
	// Replace copies all the source tables again.
	Replace
	// Refuse stops, since a new copy would lose rows that only the target has.
	Refuse
)

// Reshaping is the facts that decide a Step.
type Reshaping struct {
	// Obstructed means that the target's files cannot be read by the new layout, and Holds that the new layout has room for all their rows.
	Obstructed, Holds bool
	// Derivable means that the files have to change, and that the lake has all that this takes.
	Derivable bool
	// Streamed means that the target's source tables cannot be copied.
	Streamed bool
	// Contradicted means that the stored rows cannot be carried on, and AllRecopied that every source table is to be copied anyway.
	Contradicted, AllRecopied bool
	// Requested means that --recopy has asked for one of those copies.
	Requested bool
	// KeepsDeleted means that the target holds rows that the source has deleted, and OutlastsCopies that a new copy leaves those rows.
	KeepsDeleted, OutlastsCopies bool
	// HasSettledRoute means that some source table is neither new nor to be copied.
	HasSettledRoute bool
}

// Step decides.
func (r Reshaping) Step() Step {
	switch {
	case r.Contradicted, r.AllRecopied && !r.OutlastsCopies:
		return Replace
	case r.Derivable:
		return Derive
	case !r.Obstructed:
		return InPlace
	case r.Streamed:
		return Convert
	case r.Holds && (r.KeepsDeleted || r.HasSettledRoute):
		return Carry
	case r.KeepsDeleted && !r.Requested:
		return Refuse
	}
	return Replace
}

// TopicStep is what a change of definition calls for in a topic, whose messages have to add up to the table's rows.
type TopicStep int

const (
	// SendOn needs nothing: a reader can widen what it has.
	SendOn TopicStep = iota
	// Resend sends all rows again, over the earlier messages.
	Resend
	// Void sends a truncation, and then all rows again.
	Void
)

// ForTopic decides. old is the table before the change, from and to the layouts of its messages, and gone names the columns that only earlier messages have.
func ForTopic(old *schema.Table, from, to *schema.Layout, gone []string, effect cdc.Effect) TopicStep {
	// A key's bytes decide its partition, and so must not change.
	isRetyped := func(field schema.Field) bool {
		i := from.Index(field.Name)
		return i >= 0 && (!from.Fields[i].Type.Promotes(field.Type) || field.Required && from.Fields[i].Type != field.Type)
	}
	if effect.ChangesValues() || effect.RowsRemoved || !slices.Equal(from.Key, to.Key) || slices.ContainsFunc(to.Fields, isRetyped) {
		return Void
	}
	step := SendOn
	if len(effect.Defaults) > 0 {
		step = Resend
	}
	for name, origin := range effect.Origins {
		// A reader still has the values and the type of a column that is gone, should its name come back.
		if old.Column(name) >= 0 || slices.Contains(gone, name) {
			return Void
		}
		if origin != "" {
			step = Resend
		}
	}
	return step
}

// Design returns the layout that a target's source tables call for, with the recipe of its values.
func Design(job *config.Job, tables []schema.Shard) (*schema.Design, error) {
	design, err := job.Shape.Design(tables)
	if err == nil && job.Lake.IgnoreDeletes {
		design.Recipe[IgnoreDeletesOption] = "true"
	}
	return design, err
}
