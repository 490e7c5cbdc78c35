package router

import (
	"context"
	"maps"
	"slices"

	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/cdc"
	"lakesync/schema"
)

// CommitsBefore returns the targets for which plan.NeedsCommitBefore holds, given some events of a source.
func (r *Router) CommitsBefore(source *route.Source, events []cdc.Event) (targets []string) {
	for _, e := range events {
		known := source.Route(e.Table)
		if known == nil || !known.IsLive() {
			continue
		}
		var shards []*schema.Table
		for _, shard := range known.Target.Live() {
			shards = append(shards, shard.Table().Schema())
		}
		if plan.NeedsCommitBefore(r.job, known.Table().Schema(), shards, e) {
			targets = append(targets, known.Target.Name)
		}
	}
	return targets
}

// Sequel is what ApplyEvents leaves to do, apart from creating the new targets.
type Sequel struct {
	Moves Moves
	// NewKey means that the log lacks columns which a target now needs. Only a new attempt can ask for those.
	NewKey bool
}

// ApplyEvents changes the routes as a batch's events call for, and has the log follow them. The source's cursor stands at the batch's end.
func (r *Router) ApplyEvents(ctx context.Context, source *route.Source, batch *cdc.Batch) (Sequel, error) {
	p, skipped := r.newPass(false), maps.Clone(r.skips)
	moves, err := r.findMoves(ctx, source, batch)
	if err != nil {
		return Sequel{}, err
	}
	p.moves = moves
	events, err := p.migration.Rename(ctx, source, batch.Renames, batch.Events)
	if err != nil {
		return Sequel{}, err
	}
	for _, e := range events {
		target := r.job.Naming.Target(e.Table)
		r.noteSource(target, source)
		if r.carry.Pauses.Has(target) {
			continue
		}
		if err := p.applyEvent(ctx, source, e, batch); err != nil {
			return Sequel{}, retry.ForTarget(target, err)
		}
	}
	if err := p.finish(ctx); err != nil {
		return Sequel{}, err
	}
	if err := r.rebindWides(ctx); err != nil {
		return Sequel{}, err
	}
	r.warnOfSkips(skipped)
	if err := r.routes.MarkGaps(ctx); err != nil {
		return Sequel{}, err
	}

	for _, rename := range batch.Renames {
		if renamed := source.Route(rename.To); renamed != nil && p.migration.Touches(renamed.Target) {
			renamed.Follow()
		}
	}
	for _, e := range events {
		if known := source.Route(e.Table); known != nil && e.Kind != cdc.Truncated {
			known.Follow()
		}
	}
	newKey := slices.ContainsFunc(r.routes.Targets(), func(t *route.Target) bool {
		return p.migration.Touches(t) && slices.ContainsFunc(t.Live(), (*route.Route).WantsMore)
	})
	return Sequel{moves, newKey}, nil
}

func (p *pass) applyEvent(ctx context.Context, source *route.Source, e cdc.Event, batch *cdc.Batch) error {
	if e.Kind == cdc.Created {
		return p.addWorking(ctx, source, e)
	}
	known := source.Route(e.Table)
	// The source may by now have the next change's working table under the name.
	if e.Table.IsWorking() && slices.ContainsFunc(batch.Renames, func(r cdc.Rename) bool { return r.From == e.Table }) {
		return p.detach(ctx, known, "it has been renamed")
	}
	if known != nil && known.IsLive() {
		if err := known.NoteEvent(e, batch.Time); err != nil {
			return err
		}
	}
	switch e.Kind {
	case cdc.Altered:
		if _, skipped := plan.SkipForLake(p.job, cdc.Found{Table: e.Next}, true); skipped { // it has lost its key
			return p.lookAgain(ctx, source, e)
		}
		return p.migration.Alter(known, e)
	case cdc.Truncated:
		return p.migration.Truncate(ctx, known)
	default:
		return p.lookAgain(ctx, source, e)
	}
}

// lookAgain asks the source what now bears the name of an event's table.
func (p *pass) lookAgain(ctx context.Context, source *route.Source, e cdc.Event) error {
	known, target := source.Route(e.Table), p.router.routes.Target(p.job.Naming.Target(e.Table))
	move := p.moves[e.Table]
	var wait string
	if known == nil && move == nil {
		wait = plan.WaitsForNextStart(p.job, target != nil && len(target.Routes()) > 0)
	}
	if source.Slot != nil && wait == "" {
		if _, err := source.Slot.EnsurePublished(ctx, []schema.Name{e.Table}); err != nil {
			return err
		}
	}
	found, err := source.Conn.Describe(ctx, []schema.Name{e.Table})
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return p.absent(ctx, source, e.Table)
	}
	f := found[0]
	if move != nil && f.Unfit == nil {
		f = move.Found
	}
	_, skipped := plan.SkipForLake(p.job, f, false)
	switch {
	case known == nil && skipped:
	case wait != "":
		p.router.skip(source, e.Table, wait)
		return nil
	case known == nil:
		p.announceNew(source, f)
	case !source.CanCopy(): // it is no longer selected
		return nil
	case f.Unfit == nil:
		if err := known.CheckReplacement(f.Table, e); err != nil {
			return err
		}
		if move == nil {
			p.job.Log.Warn("copying the table again", "table", known.Label(), "cause", e.Cause)
		}
	}
	return p.found(ctx, source, f, known != nil && known.Flags().Requested)
}

func (p *pass) announceNew(source *route.Source, f cdc.Found) {
	table := f.Table.Schema()
	p.router.want(p.job.Naming.Target(table.Name))
	log := p.job.Log.With("table", p.job.Label(source.Address(), table.Name))
	log.Info("found a new table")
	if f.WithoutCopy {
		log.Warn("the topic is not read from its first message, so the target may lack rows")
	}
	if p.job.Shape.AppendKeyless && len(table.Key)+len(p.job.Shape.PrimaryKey) == 0 {
		log.Info("the messages have no key, so the target is append-only; see --primary_keys and --keyless_tables")
	}
}
