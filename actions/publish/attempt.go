package publish

import (
	"context"
	"maps"
	"slices"

	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/router"
	"lakesync/cdc"
	"lakesync/schema"
)

// attempt is one try at a job, from the state that its last commit has stored. It starts the parts, and closes them.
type attempt struct {
	cfg        *Config
	carry      *carryover
	connection router.Connection
	tables     *tables
	committer  *committer
}

func newAttempt(cfg *Config, carry *carryover) *attempt {
	all := &tables{cfg: cfg, progress: carry.progress, byName: map[schema.Name]*table{}, sent: map[schema.Name]*schema.Table{}, skips: plan.Skips{}, replicas: newReplicas(cfg)}
	return &attempt{cfg: cfg, carry: carry, tables: all, committer: &committer{carry: carry, tables: all, inspector: &inspector{carry: carry}}}
}

// run returns nil if the job is bounded, and has caught up. stop ends the start-up at once, and later leaves time for a last commit.
func (a *attempt) run(stop context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	c := newCoordinator(a, stop)
	defer func() {
		if a.tables.producer != nil {
			a.tables.producer.Close()
		}
		cancel()
		c.wait()
		a.tables.close()
		a.connection.Close()
	}()
	detach := context.AfterFunc(stop, cancel)
	err := a.start(ctx)
	if !detach() {
		return retry.ErrStopped
	}
	if err != nil {
		return err
	}
	return c.run(ctx)
}

func (a *attempt) connect(ctx context.Context) error {
	if err := a.connection.Open(ctx, &a.cfg.Job, nil, false); err != nil {
		return err
	}
	a.tables.source = a.connection.Sources[0]
	return nil
}

func (a *attempt) start(ctx context.Context) error {
	if err := a.connect(ctx); err != nil {
		return err
	}
	producer, err := a.cfg.Topics.Open(ctx)
	if err != nil {
		return err
	}
	a.tables.producer, a.carry.connected = producer, true
	if err := a.plan(ctx); err != nil {
		return err
	}
	if err := a.openLog(ctx); err != nil {
		return err
	}
	if err := a.tables.openWriters(a.tables.sorted()); err != nil {
		return err
	}
	a.carry.progress.Watch(a.tables.source.Conn)
	a.cfg.Log.Info("publishing", "tables", len(a.tables.byName), "to_copy", len(a.tables.copying))
	if err := a.committer.commit(true); err != nil {
		return err
	}
	a.carry.started = true
	a.tables.replicas.removeOthers(a.tables.sorted())
	return nil
}

// plan works out where each selected table stands, and where the log begins. It sends nothing.
func (a *attempt) plan(ctx context.Context) error {
	all, source, listing := a.tables, a.tables.source, a.connection.Listings[0]
	stored, err := decodeState(all.producer.State())
	if err != nil {
		return err
	}
	a.committer.accepted = stored.log.Names
	suspects, err := a.committer.inspector.start(ctx, source.Conn, stored.log.Baseline)
	if err != nil {
		return err
	}
	restarted, err := all.restore(stored, listing, suspects)
	if err != nil {
		return err
	}
	outdated, err := a.committer.inspector.renewDefinitions(ctx, all, suspects)
	if err != nil {
		return err
	}

	// The startup mode is for a job's first run. A table that comes later is copied.
	describe, hasTables := source.Database.Describe, len(all.byName) > 0
	if stored.log.Position == nil {
		describe = source.Database.Start
	}
	if err := all.find(ctx, slices.DeleteFunc(slices.Clone(listing.Selected), func(name schema.Name) bool { return all.byName[name] != nil }), describe); err != nil {
		return err
	}
	// An unlogged statement may have renamed an excluded column.
	for _, old := range slices.Concat(restarted, outdated) {
		if t := all.byName[old.Name]; t != nil {
			a.cfg.Log.Warn("sending the table again", "table", old.Name, "cause", suspects[old.Name])
			if err := checkHeldBack(old, t.definition.Schema(), cdc.Effect{}, suspects[old.Name]); err != nil {
				return err
			}
		}
	}
	if !hasTables { // then the stored position does not matter
		start := source.Cursor.StartHead
		for _, t := range all.byName {
			start = cdc.Earlier(source.Conn, start, t.since)
		}
		source.Cursor.Seek(start)
	}
	return all.checkNames(a.connection.Inventory(), stored.log.Names)
}

func (a *attempt) openLog(ctx context.Context) error {
	source := a.tables.source
	start := source.Cursor.Applied()
	// The check comes first, since a new slot must not stand in for one that is lost.
	if err := source.Conn.CheckPositions(ctx, []cdc.Position{start}); err != nil {
		return err
	}
	if err := source.EnsurePublished(ctx, slices.Collect(maps.Keys(a.tables.byName))); err != nil {
		return err
	}
	log, err := source.Conn.OpenLog(ctx, start, 0)
	if err == nil {
		source.Log = log
	}
	return err
}
