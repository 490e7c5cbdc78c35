package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"lakesync/actions/omission"
	"lakesync/cdc"
	"lakesync/schema"
)

// isMomentous reports whether what precedes an event should be committed first:
// the event may stop the job, or remove data that a tag is to keep.
func (r *run) isMomentous(s *server, e cdc.Event) bool {
	sh := s.shards[e.Table]
	if sh == nil || sh.Detached || s.stream != nil && e.Kind == cdc.Altered && r.SchemaChange == Mirror {
		return false
	}
	return e.Kind != cdc.Altered || e.ValuesRewritten || e.RowsRemoved || !sh.table.Schema().SameColumns(e.Next.Schema())
}

func (r *run) applyEvents(ctx context.Context, s *server, batch *cdc.Batch) error {
	p, skipped := r.newPlanner(), maps.Clone(r.skips)
	events, err := p.followRenames(ctx, s, batch.Renames, batch.Events)
	if err != nil {
		return err
	}
	for _, e := range events {
		sh, target := s.shards[e.Table], r.Naming.Target(e.Table)
		if s.stream != nil {
			r.noteFed(target, s.Address())
		}
		if r.pauses.has(target) {
			continue
		}
		if sh != nil && !sh.Detached {
			if s.stream != nil {
				sh.advance()
			} else {
				sh.position = s.at
			}
			if err := sh.auditEvent(e, batch.Time); err != nil {
				return blame(target, err)
			}
		}
		var err error
		switch e.Kind {
		case cdc.Altered:
			err = p.alter(sh, e)
		case cdc.Truncated:
			p.workOn(sh.target)
			err = r.truncate(ctx, sh)
		case cdc.Replaced, cdc.Unreadable:
			err = p.lookAgain(ctx, s, e)
		}
		if err != nil {
			return blame(target, err)
		}
	}
	if err := p.reshapeAll(ctx); err != nil {
		return err
	}
	r.skips.warn(r.Log, skipped)
	r.skips.markLacking(r.sortedTargets())
	if err := r.startJournals(ctx); err != nil {
		return err
	}

	for _, rename := range batch.Renames {
		if sh := s.shards[rename.To]; sh != nil && p.work[sh.target] != nil {
			sh.follow()
		}
	}
	for _, e := range events {
		sh := s.shards[e.Table]
		if sh == nil {
			continue
		}
		if e.Kind != cdc.Truncated {
			sh.follow()
		}
		// A table is created before any file is written into it.
		if !sh.target.table.Exists() {
			if err := r.commitTarget(ctx, sh.target); err != nil {
				return blame(sh.target.name, err)
			}
		}
	}
	// A new key may need columns that the other shards' logs leave out of deleted rows.
	for t := range p.work {
		if slices.ContainsFunc(t.live(), func(sh *shard) bool { return !reflect.DeepEqual(sh.interest, sh.wants()) }) {
			return cmp.Or(r.commitRound(ctx, true), errNewKey)
		}
	}
	return nil
}

var errNewKey = errors.New("a merged target has a new key")

// diverge takes note of a change that lenient follows otherwise than mirror would.
func (r *run) diverge(t *target, differs bool) {
	if differs && r.SchemaChange == Lenient {
		t.diverged, t.changed = true, true
	}
}

func (r *run) ignoresRemovals(t *target) bool { return r.keepsHistory(t) || r.SchemaChange == Lenient }

func (r *run) truncate(ctx context.Context, sh *shard) error {
	t := sh.target
	if r.ignoresRemovals(t) {
		r.Log.Info("the table was truncated, and its target keeps the rows", "table", sh.label)
		r.diverge(t, true)
		t.outgrown = t.diverged
		return nil
	}
	r.Log.Info("the table was truncated", "table", sh.label)
	// Whatever it holds from now on comes through the log.
	r.endCopy(sh)
	sh.missing = omission.Missing{}
	if sh.Partial, t.changed = false, true; !sh.Staged {
		t.table.KeepHead()
	}
	return sh.branch().Remove(ctx, sh.projection.Marks())
}

// alter follows a change of definition whose outcome the log tells.
func (p *planner) alter(sh *shard, e cdc.Event) error {
	t, old := sh.target, sh.table
	if sh.server.stream != nil {
		return p.grow(sh, e)
	}
	if err := p.checkPolicy(sh, e.Next, e.ValuesRewritten, e.Cause); err != nil {
		return err
	}
	if err := p.checkRenames(sh, e.Next.Schema(), true, e.Cause); err != nil {
		return err
	}
	p.diverge(t, e.RowsRemoved || len(e.Origins) > 0 || !old.Schema().SameColumns(e.Next.Schema()))
	sh.suspectAfter(e)
	sh.table, t.outgrown = e.Next, t.outgrown || e.RowsRemoved && t.diverged
	work := p.workOn(t)
	switch {
	case p.needsCopy(sh, old.Schema(), e.Effect) || sh.copy != nil && sh.copy.order != sh.copyable().Order():
		p.Log.Info("copying the table again", "table", sh.label, "cause", e.Cause)
		work.recopy = append(work.recopy, sh)
	case string(old.Definition()) != string(e.Next.Definition()) || len(e.Origins) > 0:
		p.Log.Info("following a schema change", "table", sh.label, "statement", e.Cause)
		if t.changed = true; sh.copy != nil {
			sh.copy.reread()
		}
	case sh.copy != nil:
		sh.copy.retryFailed()
	}
	if len(t.shards) == 1 && !p.evolution(t, nil).Additive {
		work.origins = map[string]string{}
		for name, origin := range e.Origins {
			work.origins[p.Shape.Name(name)] = p.Shape.Name(origin)
		}
		work.initials = p.initials(sh, e.Effect)
	}
	return nil
}

// grow is alter for a table of a stream, whose rows stay as they are.
func (p *planner) grow(sh *shard, e cdc.Event) error {
	if !sh.Requested {
		if err := p.checkPolicy(sh, e.Next, false, e.Cause); err != nil {
			return err
		}
	}
	p.Log.Info("following a schema change", "table", sh.label, "cause", e.Cause)
	sh.table, sh.target.changed = e.Next, true
	p.workOn(sh.target)
	return nil
}

// initials returns the values that the target's metadata can give the existing rows in new columns.
func (r *run) initials(sh *shard, effect cdc.Effect) map[string]schema.Constant {
	t := sh.target
	if !t.table.HasDefaults() || len(t.shards) > 1 || len(r.Shape.Computed) > 0 || sh.branch().Layout().Mode != schema.Upsert {
		return nil
	}
	initials := map[string]schema.Constant{}
	for _, column := range sh.table.Schema().Columns {
		if text := effect.NewColumnDefaults[column.Name]; text != nil && !r.Shape.Mapping.Of(sh.name(), column.Name).ToString {
			if value, ok := schema.ParseConstant(column.Type, *text); ok {
				initials[r.Shape.Name(column.Name)] = value
			}
		}
	}
	return initials
}

// needsCopy reports whether the target's rows of a shard, read under its new
// definition, would differ from what the source now has.
func (r *run) needsCopy(sh *shard, old *schema.Table, effect cdc.Effect) bool {
	t, next, layout := sh.target, sh.table.Schema(), sh.branch().Layout()
	if effect.ValuesRewritten || effect.RowsRemoved && !r.ignoresRemovals(t) {
		return true
	}
	// An additive target leaves old rows as they were, unless rows are their own key.
	additive := r.evolution(t, nil).Additive
	if additive && layout.Mode != schema.Multiset {
		return false
	}
	// Field ids can follow one table's columns, but not one shard's among several.
	followsIDs := len(t.shards) == 1 && !additive
	derives := len(r.Shape.Computed) > 0
	for _, column := range next.Columns {
		origin, moved := effect.Origins[column.Name]
		if !moved {
			origin = column.Name
		}
		i := old.Column(origin)
		renamed, reused := moved && i >= 0, moved && old.Column(column.Name) >= 0
		retyped := i >= 0 && (old.Columns[i].Type != column.Type || old.Columns[i].Millis != column.Millis)
		// A wider source type can have a narrower target type, or print otherwise.
		rewritten := retyped && (derives || !old.Columns[i].Type.Promotes(column.Type) || layout.Field(r.Shape.Name(origin)).Type.Kind == schema.String)
		_, filled := effect.NewColumnDefaults[column.Name]
		if filled && r.initials(sh, effect)[r.Shape.Name(column.Name)] == "" || (renamed || reused) && (!followsIDs || derives) || rewritten {
			return true
		}
	}
	return len(t.shards) > 1 && slices.ContainsFunc(old.Columns, func(dropped schema.Column) bool {
		return next.Column(dropped.Name) < 0 &&
			slices.ContainsFunc(t.shards, func(other *shard) bool { return other.table.Schema().Column(dropped.Name) >= 0 })
	})
}

// leavesForNextStart reports whether a running job does without a new table. A target that went on
// without one of its shards would pass for consistent, so only FixedTables leaves a shard out.
func (r *run) leavesForNextStart(name schema.Name) bool {
	t := r.targets[r.Naming.Target(name)]
	return !r.NewTablesAtOnce && (r.FixedTables || t == nil || len(t.shards) == 0)
}

// lookAgain asks the source what now bears a name.
func (p *planner) lookAgain(ctx context.Context, s *server, e cdc.Event) error {
	sh := s.shards[e.Table]
	waits := sh == nil && p.leavesForNextStart(e.Table)
	if s.keeper != nil && !waits {
		if _, err := s.keeper.EnsurePublished(ctx, []schema.Name{e.Table}); err != nil {
			return err
		}
	}
	found, err := s.Describe(ctx, []schema.Name{e.Table})
	switch {
	case err != nil:
		return err
	case len(found) == 0:
		return p.takeOn(ctx, s, e.Table, cdc.Found{}, false)
	case p.isSkipped(found[0]) && sh == nil:
		return p.takeOn(ctx, s, e.Table, found[0], true)
	case waits && p.FixedTables:
		p.skip(s, e.Table, notNewlyAdded)
		return nil
	case waits:
		p.skip(s, e.Table, "it is new, and under --mode divided will be copied at the next start")
		return nil
	case sh == nil:
		if target := p.Naming.Target(e.Table); !slices.Contains(p.wanted, target) {
			p.wanted = append(p.wanted, target)
		}
		p.Log.Info("found a new table", "table", p.label(s, e.Table))
		if found[0].WithoutCopy {
			p.Log.Warn("the topic is not read from its first message, so the target may lack rows", "table", p.label(s, e.Table))
		}
		if p.Shape.AppendKeyless && len(found[0].Table.Schema().Key)+len(p.Shape.PrimaryKey) == 0 {
			p.Log.Info("the messages have no key, so the target is append-only; see --primary_keys and --keyless_tables", "table", p.label(s, e.Table))
		}
		return p.takeOn(ctx, s, e.Table, found[0], true)
	case s.stream != nil: // it is no longer selected
		return nil
	case found[0].Unfit != nil:
		return p.takeOn(ctx, s, e.Table, found[0], true)
	}

	if err := p.checkPolicy(sh, found[0].Table, false, e.Cause); err != nil {
		return err
	}
	if err := p.checkRenames(sh, found[0].Table.Schema(), false, e.Cause); err != nil {
		return err
	}
	if p.diverge(sh.target, !sh.table.Schema().SameColumns(found[0].Table.Schema())); sh.copy == nil {
		sh.setbacks = 0
	}
	if e.Kind == cdc.Unreadable {
		sh.setbacks++
		if err := cdc.CheckCopyRestarts(sh.label, sh.setbacks, e); err != nil {
			return err
		}
	}
	p.Log.Warn("copying the table again", "table", sh.label, "cause", e.Cause)
	requested := sh.Requested
	err = p.takeOn(ctx, s, e.Table, found[0], true)
	sh.Requested = requested
	return err
}
