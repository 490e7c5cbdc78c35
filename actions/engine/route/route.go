package route

import (
	"reflect"

	"lakesync/actions/engine/derive/omission"
	"lakesync/actions/engine/sidetable"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// Route is the way from one source table to its target. state.Phase describes its life.
type Route struct {
	Source *Source
	Target *Target

	label string
	table cdc.Table
	flags state.Flags
	// formerServer is the address of a dropped shard's server, if the job no longer names that. Source is then any other.
	formerServer string
	// renamedTo, ahead and missing are as in state.Route.
	renamedTo *schema.Name
	ahead     cdc.Position
	missing   omission.Missing

	// position is how far the target has the table's changes, as of the last round.
	// It is ahead of the log while the table's definition is newer than the log's position.
	position cdc.Position
	// onlyInCheckpoint means that the target has stored an earlier position, from which the checkpoint has moved on.
	onlyInCheckpoint bool
	// starts counts how often this attempt has set the position anew, and jumped is as in sidetable.Origin.
	starts int
	jumped bool
	// received is set if the route has had changes that its position does not cover.
	received bool
	arrival  arrival

	projection *schema.Projection
	// interest is what the log was last told.
	interest cdc.Interest
	// copy is nil unless the route is being copied. stoppedCopy is one that an earlier attempt has left, until it is resumed.
	copy        *Copy
	stoppedCopy *state.Copy
	// restarts counts the unreadable changes since a copy was last complete.
	restarts int
	cascades cascadeState
}

// Name returns the source table's.
func (r *Route) Name() schema.Name { return r.table.Schema().Name }

// Label names the table among all of the job's.
func (r *Route) Label() string { return r.label }

// Table returns the definition that holds at Position.
func (r *Route) Table() cdc.Table { return r.table }

// Position returns how far the target has the table's changes, as of the last round.
func (r *Route) Position() cdc.Position { return r.position }

// Flags returns what is stored of how the route stands.
func (r *Route) Flags() state.Flags { return r.flags }

// IsLive reports whether the route is not detached.
func (r *Route) IsLive() bool { return !r.flags.Detached }

// HasJumped is as sidetable.Origin.Jumped, until Set.MarkGaps.
func (r *Route) HasJumped() bool { return r.jumped }

// Phase returns how the route stands.
func (r *Route) Phase() state.Phase { return r.flags.Phase(r.awaitsCopy(), !r.missing.IsZero()) }

func (r *Route) awaitsCopy() bool { return r.copy != nil || r.stoppedCopy != nil }

func (r *Route) described() schema.Shard {
	return schema.Shard{Table: r.table.Schema(), Label: r.label, Target: r.Target.Name, Merged: r.Target.isMerged(), Dropped: r.flags.Detached}
}

func (r *Route) origin() sidetable.Origin {
	return sidetable.Origin{Label: r.label, Log: r.Source.Cursor, Position: r.position, Jumped: r.jumped}
}

func (r *Route) branch() *lakehouse.Branch {
	if r.flags.Staged {
		return r.Target.Table.Staging()
	}
	return r.Target.Table.Main()
}

// Stage returns how the table's rows become the target's.
func (r *Route) Stage() transform.Stage {
	return transform.Stage{Table: r.described(), Projection: r.projection, Layout: r.branch().Layout()}
}

// startAt gives the route a position that the log has not led it to.
func (r *Route) startAt(position cdc.Position, isGap bool) {
	r.position, r.jumped = position, isGap
	r.starts++
}

// SkipLost has a stream's route go on after messages that are lost.
func (r *Route) SkipLost(position cdc.Position) {
	r.startAt(position, true)
	r.flags.Partial = true
}

// advance takes the route's position to the log's, and reports whether that then describes its rows.
func (r *Route) advance() bool {
	if log := r.Source.Cursor; !log.Passed(r.position) && (r.Source.Stream == nil || !log.Started()) {
		return false
	}
	r.position = r.reached()
	r.cascades.last = r.lastCascade()
	r.received = false
	if r.ahead != nil && r.position.Covers(r.ahead) {
		r.ahead = nil
	}
	return true
}

// reached returns how far the target has the table's changes now. position is as of the last round.
func (r *Route) reached() cdc.Position {
	switch log := r.Source.Cursor; {
	case r.Source.Stream != nil && log.Started():
		return r.Source.Stream.Later(log.Applied(), r.position)
	case log.Passed(r.position):
		return log.Applied()
	}
	return r.position
}

// isAhead is as state.Condition.Ahead. A database's job saves no checkpoint while any route is ahead of its log.
func (r *Route) isAhead() bool {
	return r.Source.Stream != nil && r.IsLive() && !r.Source.Cursor.Applied().Covers(r.position)
}

// moveToEvent takes the route's position to the log's, which has just brought an event of its table.
func (r *Route) moveToEvent() {
	if r.Source.Stream != nil {
		r.advance()
	} else {
		r.position = r.Source.Cursor.Applied()
	}
}

// Follow has the log deliver the table's changes. It may be called only before the log is read, or for a batch with events.
func (r *Route) Follow() {
	if r.IsLive() {
		r.interest = r.wants()
		r.Source.Log.Follow(r.table, r.position, r.interest)
	}
}

func (r *Route) wants() cdc.Interest {
	audited := r.Target.Changelog.IsOn()
	mayBeCounted := r.Source.CanCopy() && r.branch().Layout().Mode == schema.Multiset
	interest := cdc.InterestOf(r.projection)
	interest.OldRows, interest.Commits, interest.WorkingTables = audited, audited || r.Target.history != nil || r.Target.wides != nil || mayBeCounted || r.projection.MayReject(), r.wantsWorkingTables()
	return interest
}

// WantsMore reports whether the route needs other columns of its log than it has asked for.
func (r *Route) WantsMore() bool { return !reflect.DeepEqual(r.interest, r.wants()) }
