package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transformed"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

// Snapshot is a target as of one commit, with the source tables whose rows it should have.
type Snapshot struct {
	Table  *lakehouse.Table
	Layout *schema.Layout
	Routes []*Route
	// Shape is the same for two commits between which only rows have changed.
	Shape string
	// Compared lists the fields whose values follow from the source's rows.
	Compared []int
	// Others has the marks of the shards that are no longer synced.
	Others []schema.Marks
	// MayLack and MayKeep mean that the target is meant to have fewer rows than the source, or more.
	MayLack, MayKeep bool
	// Comparisons is as in state.Target.
	Comparisons int64
	// Foreign means that another engine has written rows.
	Foreign bool
	// IgnoredCascades means that a release which did not follow its foreign keys has written it. Its next sync compares it with the source.
	IgnoredCascades bool
}

// Route is a source table, of which the target has the changes up to Position.
type Route struct {
	schema.Shard
	Source     cdc.Source
	Definition cdc.Table
	Position   cdc.Position
	Projection *schema.Projection

	// LastCascade and Partial are as in cascade.Table.
	LastCascade cdc.Position
	Partial     bool
	// Compared is as in state.Route.
	Compared map[cascade.Doubt]cdc.Position
}

var (
	// ErrSkipped means that the job leaves a table out.
	ErrSkipped      = errors.New("the sync skips it")
	errIncompatible = fmt.Errorf("%w: its target holds something else", ErrSkipped)
	// ErrNotSynced means that a target has yet to get all of its rows.
	ErrNotSynced = errors.New("it is not synced yet")
	// ErrReconciling means that a target is in the phase state.Reconciling.
	ErrReconciling = fmt.Errorf("%w: it may lack what foreign keys did to its rows, until its sync has compared it with the source", ErrNotSynced)
)

// Latest returns a target's latest snapshot.
func (o *Observer) Latest(ctx context.Context, target string) (*Snapshot, error) {
	table, err := o.Lake.OpenTable(ctx, target)
	if errors.Is(err, catalog.ErrNotIceberg) && o.job.IgnoreIncompatible {
		return nil, errIncompatible
	}
	if err != nil {
		return nil, err
	}
	return o.SnapshotOf(ctx, target, table)
}

// SnapshotOf is Latest for a table that is open.
func (o *Observer) SnapshotOf(ctx context.Context, target string, table *lakehouse.Table) (*Snapshot, error) {
	stored, err := state.Under(o.job.Naming, table)
	if err != nil {
		return nil, err
	}
	isSelected := func(r state.Route) bool { return o.job.Feeds(r.Name, target) }
	if o.job.IgnoreIncompatible && table.Exists() && !slices.ContainsFunc(stored.Routes, isSelected) {
		return nil, errIncompatible
	}
	if err := o.checkComplete(ctx, target, stored); err != nil {
		return nil, err
	}
	return o.restore(ctx, target, table, stored, isSelected)
}

// Ancestor returns the latest snapshot of a target through whose rows cascades reach another, whether the command line
// selects it or not. It returns nil unless the job of the descendant keeps that target equal to its source.
func (o *Observer) Ancestor(ctx context.Context, target string, descendant *Snapshot) (*Snapshot, error) {
	table, err := o.Lake.OpenTable(ctx, target)
	if errors.Is(err, catalog.ErrNotIceberg) {
		return nil, nil
	}
	if err != nil || state.Owner(table) != state.Owner(descendant.Table) || table.CheckUntouched() != nil {
		return nil, err
	}
	stored, err := state.Under(o.job.Naming, table)
	if err != nil || stored.Phase() != state.Synced && stored.Phase() != state.Incomplete {
		return nil, err
	}
	pause, err := o.Pause(ctx, target, table)
	if err != nil || pause != "" {
		return nil, err
	}
	snapshot, err := o.restore(ctx, target, table, stored, func(state.Route) bool { return true })
	if _, otherOptions := errors.AsType[*schema.UsageError](err); otherOptions || errors.Is(err, ErrNotSynced) {
		return nil, nil
	}
	return snapshot, err
}

// checkComplete fails unless the target has had a whole copy of each table that the job would give it.
func (o *Observer) checkComplete(ctx context.Context, target string, stored state.Target) error {
	switch stored.Phase() {
	case state.Copying, state.Recopying:
		return fmt.Errorf("%w: it is being copied", ErrNotSynced)
	case state.Reconciling:
		return ErrReconciling
	default:
	}
	type sourceTable struct {
		source *route.Source
		name   schema.Name
	}
	synced := map[sourceTable]bool{}
	for _, r := range stored.Routes {
		if r.Detached {
			continue
		}
		if !r.Missing.IsZero() {
			return fmt.Errorf("%s is not synced: %s", r.Label, r.Missing.Explain(target, state.DeadLetterTable))
		}
		source, _ := o.connection.Sources.Of(r, stored)
		synced[sourceTable{source, r.Name}] = true
	}
	if o.job.Streams != nil && stored.Routes == nil {
		return fmt.Errorf("%w: the lake has no such table; run the sync first", ErrNotSynced)
	}
	isFed, skipped := o.job.Streams != nil && len(synced) > 0, ErrSkipped
	for source, names := range o.selected[target] {
		missing := slices.DeleteFunc(slices.Clone(names), func(name schema.Name) bool { return synced[sourceTable{source, name}] })
		isFed = isFed || len(missing) < len(names)
		if len(missing) == 0 || o.job.FixedTables {
			continue
		}
		found, err := source.Conn.Describe(ctx, missing)
		if err != nil {
			return err
		}
		for _, f := range found {
			name := f.Table.Schema().Name
			skip, isSkipped := plan.SkipForLake(o.job, f, slices.ContainsFunc(stored.Routes, func(r state.Route) bool { return r.Name == name }))
			switch label := o.job.Label(source.Address(), name); {
			case !isSkipped:
				return fmt.Errorf("%w: it lacks %s; run the sync first", ErrNotSynced, label)
			case !skip.Chosen:
				return fmt.Errorf("%s cannot be synced: %s", label, skip.Reason)
			}
			skipped = fmt.Errorf("%w: %s", ErrSkipped, skip.Reason)
		}
	}
	if !isFed {
		return skipped
	}
	return nil
}

func (o *Observer) restore(ctx context.Context, target string, table *lakehouse.Table, stored state.Target, isSelected func(state.Route) bool) (*Snapshot, error) {
	layout, drift := table.Main().Layout(), table.CheckUntouched()
	s := &Snapshot{
		Table: table, Layout: layout, Shape: stored.Mark(layout).Shape + table.Version().Table, IgnoredCascades: len(stored.Cascades) > 0,
		Foreign: errors.Is(drift, lakehouse.ErrForeignRows), MayLack: table.Trimmed(), MayKeep: stored.Outgrown, Comparisons: stored.Comparisons,
	}
	if drift != nil && !s.Foreign {
		return nil, fmt.Errorf("%w; run its sync first", drift)
	}
	if s.Foreign { // the verdict is on this write, and on no later one
		s.Shape += fmt.Sprint(table.Ancestry()[0].ID)
	}
	record, err := o.recordOf(ctx, stored.Job)
	if err != nil {
		return nil, err
	}
	var tables []schema.Shard
	marks := stored.MainMarks(table)
	for i, r := range stored.Routes {
		restored, err := o.restoreTable(target, table, r, stored)
		if err != nil {
			return nil, err
		}
		tables = append(tables, restored.Shard)
		s.IgnoredCascades = s.IgnoredCascades && len(restored.ForeignKeys) == 0
		s.MayKeep = s.MayKeep || o.mayKeep(restored, layout)
		if r.Detached || !isSelected(r) {
			if marks[i] != nil && !r.Removed {
				s.Others = append(s.Others, marks[i])
			}
			continue
		}
		if _, isOutdated := restored.Definition.(*transformed.Outdated); isOutdated {
			return nil, schema.Usagef("%s was written under other projections or filters; pass the same --projection and --filter as its sync, or run the sync first", table)
		}
		restored.Projection, err = o.job.Shape.Project(restored.Shard, layout)
		if err == nil {
			err = restored.restorePositions(r, stored, record.Checkpoint, table.Version())
		}
		if err != nil {
			return nil, err
		}
		s.Routes = append(s.Routes, restored)
		s.MayLack = s.MayLack || r.Partial
	}
	if err := o.compareWithOptions(s, tables, stored); err != nil {
		return nil, err
	}
	return s, nil
}

func (o *Observer) restoreTable(target string, table *lakehouse.Table, r state.Route, stored state.Target) (*Route, error) {
	source, _ := o.connection.Sources.Of(r, stored)
	if source == nil {
		return nil, schema.Usagef("%s holds rows of the %s %s, which this command leaves out; pass the same source options as its sync", table, o.job.SourceKind(), r.Server)
	}
	definition, err := source.Conn.RestoreTable(r.Name, stored.Definitions[r.Definition])
	if err != nil {
		return nil, err
	}
	shard := schema.Shard{Table: definition.Schema(), Label: r.Label, Target: target, Merged: table.Main().Layout().HasSourceField(), Dropped: r.Detached}
	return &Route{Shard: shard, Source: source.Conn, Definition: definition, Partial: r.Partial}, nil
}

// mayKeep reports whether the target is meant to have rows that a route's source no longer has.
func (o *Observer) mayKeep(r *Route, layout *schema.Layout) bool {
	stream, isStream := r.Source.(cdc.Stream)
	if !isStream {
		return o.job.KeepsDeleted(layout)
	}
	_, whole := stream.Earliest()
	return !whole || o.job.KeepsDeleted(layout) && len(r.Key) > 0 // compaction goes by the key
}

func (r *Route) restorePositions(own state.Route, stored state.Target, checkpoint state.Checkpoint, version lakehouse.Version) error {
	position, err := r.Source.RestorePosition(stored.Positions[own.Position])
	if err != nil {
		return err
	}
	r.Position, err = checkpoint.Resume(r.Target, version, r.Source, position)
	if err != nil {
		return err
	}
	r.LastCascade, r.Compared = r.Position, map[cascade.Doubt]cdc.Position{}
	for doubt, position := range own.Compared {
		r.Compared[doubt], err = r.Source.RestorePosition(position)
		if err != nil {
			return err
		}
	}
	if own.LastCascade != nil {
		r.LastCascade, err = r.Source.RestorePosition(own.LastCascade)
	}
	return err
}

// compareWithOptions fails unless this command line would write the snapshot's values, and notes which fields can be compared.
func (o *Observer) compareWithOptions(s *Snapshot, tables []schema.Shard, stored state.Target) error {
	design, err := plan.Design(o.job, tables)
	if err != nil {
		return err
	}
	for _, r := range s.Routes {
		r.Partial = r.Partial || s.Table.Trimmed() || design.KeyRepeats || stored.Outgrown
	}
	additive := o.job.IsAdditive(s.Layout) || stored.Diverged
	for place, field := range s.Layout.Fields {
		if i := design.Index(field.Name); i >= 0 && field.Type.Kind == schema.Boolean && design.Fields[i].Type != field.Type {
			return fmt.Errorf("%w: its column %s has yet to become a number; run the sync first, with --recopy if that leaves it as it is", ErrNotSynced, field.Name)
		}
		// An additive target keeps the old values of a column that is gone.
		if !slices.ContainsFunc(s.Routes, func(r *Route) bool {
			return !r.Projection.Repeatable(place) && (additive || r.Projection.Provides(place))
		}) {
			s.Compared = append(s.Compared, place)
		}
	}
	if differences := plan.RecipeChanges(stored.Recipe, design.Recipe); differences != "" {
		return schema.Usagef("%s was written under other options: %s; pass the same options as its sync", s.Table, differences)
	}
	return nil
}
