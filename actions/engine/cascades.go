package engine

import (
	"context"
	"slices"
	"time"

	"lakesync/actions/cascade"
	"lakesync/cdc"
	"lakesync/schema"
)

// cascadeState is what a shard knows of the cascades that its log leaves out.
type cascadeState struct {
	// last is as cascade.Table.LastCascade, as of the last round. It is nil for the shard's position.
	last cdc.Position
	// applied is set if cascades have changed its rows since the last round.
	applied bool
	// compared has, for each doubt, where a comparison with the source last ended it.
	compared map[cascade.Doubt]cdc.Position
}

// cascades adds to one server's changes those that foreign keys make. It is the client of its own resolver.
type cascades struct {
	run    *run
	server *server
	log    cascade.Log
	// hadParents is set if the log has brought parent changes since the last round.
	hadParents bool
}

func newCascades(r *run, s *server) *cascades {
	c := &cascades{run: r, server: s}
	c.log.Resolver = cascade.NewResolver(c, r.BufferBytes/2/int64(max(len(r.Sources), 1)))
	return c
}

// take returns those of a batch's changes that need not wait for its cascades.
func (c *cascades) take(batch *cdc.Batch, changes []cdc.Changes) []cdc.Changes {
	c.log.Observe(batch, changes)
	c.log.Resolver.AddParents(batch.Parents)
	c.hadParents = c.hadParents || len(batch.Parents) > 0
	// A copy has to see the log's changes as they come.
	return slices.DeleteFunc(slices.Clone(changes), func(changes cdc.Changes) bool {
		return c.server.shards[changes.Table].copy == nil && c.log.Resolver.Hold(changes)
	})
}

// afterBatch applies what cannot wait for the round.
func (c *cascades) afterBatch(ctx context.Context, batch *cdc.Batch) error {
	if batch.HasEvents() {
		return c.flush(ctx)
	}
	return blameTable(c.run.Naming, c.log.Resolver.FlushIfFull(ctx))
}

// flush applies all that the log has brought.
func (c *cascades) flush(ctx context.Context) error {
	return blameTable(c.run.Naming, c.log.Resolver.Flush(ctx))
}

func flushCascades(ctx context.Context, servers []*server) error {
	for _, s := range servers {
		if err := s.cascades.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkUnrepaired fails if a repair has changed a child table in which this round's cascades have been looked for.
// They have missed the repaired rows, and no conflict would show that in a table that the round does not commit.
func (c *cascades) checkUnrepaired(ctx context.Context) error {
	if !c.hadParents {
		return nil
	}
	c.hadParents = false
	children := slices.DeleteFunc(c.run.sortedTargets(), func(t *target) bool {
		isChild := func(sh *shard) bool { return sh.server == c.server && len(sh.table.Schema().ForeignKeys) > 0 }
		return !t.table.Exists() || !slices.ContainsFunc(t.live(), isChild)
	})
	return c.run.inParallel(ctx, children, func(ctx context.Context, t *target) error { return t.table.Refresh(ctx) })
}

// Tables implements cascade.Client.
func (c *cascades) Tables() (tables []*cascade.Table) {
	for _, sh := range c.server.shards {
		if sh.Detached || len(sh.table.Schema().ForeignKeys) == 0 {
			continue
		}
		t := sh.target
		table := &cascade.Table{
			Table: sh.table, Since: sh.position, LastCascade: sh.lastCascade(), OldRows: sh.interest.OldRows,
			Partial:   sh.Partial || t.table.Trimmed() || t.keysRepeat || t.outgrown,
			Rejecting: sh.projection.MayReject() && t.letters.stored+t.letters.added > 0,
		}
		// Rows that the source has deleted would be taken for children.
		if sh.copy == nil && sh.Doubt == cascade.NoDoubt && !c.run.keepsHistory(t) {
			table.Rows = sh.stored().Rows()
		}
		tables = append(tables, table)
	}
	return tables
}

// Apply implements cascade.Client.
func (c *cascades) Apply(ctx context.Context, changes cdc.Changes, cascaded bool) error {
	sh := c.server.shards[changes.Table]
	sh.cascades.applied = sh.cascades.applied || cascaded
	return c.run.applyChanges(ctx, c.server, []cdc.Changes{changes})
}

// Suspect implements cascade.Client.
func (c *cascades) Suspect(table schema.Name, doubt cascade.Doubt, commit cdc.Position) error {
	sh := c.server.shards[table]
	t := sh.target
	ignored := doubt == cascade.RowsRemoved && c.run.keepsHistory(t)
	if !ignored {
		sh.suspect(doubt)
	}
	// A changelog gets a reset where it will not get the deletes, and where an earlier attempt may have written them.
	if t.changelog != nil && (c.run.keepsHistory(t) || t.changelog.has(c.server, commit)) {
		return blame(t.name, sh.mark("reset", time.Now(), commit))
	}
	return nil
}

// suspect keeps a shard from counting as equal to its source, until it has been compared with it.
func (sh *shard) suspect(doubt cascade.Doubt) {
	if doubt > sh.Doubt {
		sh.Doubt, sh.target.changed = doubt, true
	}
}

// endDoubt is for a shard that has been made equal to its source, where its log stands.
func (sh *shard) endDoubt() {
	if sh.cascades.compared == nil {
		sh.cascades.compared = map[cascade.Doubt]cdc.Position{}
	}
	sh.cascades.compared[sh.Doubt] = sh.server.at
	sh.cascades.last = sh.server.at // the rows as they were before may have had other children
	sh.Doubt, sh.target.changed = cascade.NoDoubt, true
}

// suspectAfter is for a change of definition, before the shard has the new one.
func (sh *shard) suspectAfter(e cdc.Event) {
	old, next := sh.table.Schema(), e.Next.Schema()
	sh.suspect(sh.Doubt.After(old, next, e.Effect))
	// Under lenient the old rows have no values in a renamed or filled column, by which a cascade may have to find them.
	if sh.target.diverged && len(next.ForeignKeys) > 0 && (!old.SameForeignKeys(next) || renamesColumn(e.Effect)) {
		sh.suspect(cascade.AnyColumn)
	}
}

func renamesColumn(effect cdc.Effect) bool {
	for _, origin := range effect.Origins {
		if origin != "" {
			return true
		}
	}
	return false
}

func (sh *shard) stored() cascade.Stored {
	return cascade.Stored{Table: sh.table.Schema(), Branch: sh.branch(), Projection: sh.projection}
}

func (sh *shard) lastCascade() cdc.Position {
	if sh.cascades.last == nil || sh.cascades.applied || sh.copy != nil || sh.Doubt != cascade.NoDoubt {
		return sh.position
	}
	return sh.cascades.last
}

// commitOrder returns the targets that a round commits, in groups that go one after the other.
//
// A cascade reaches a table through its parent's rows. If a crash left the parent committed and the table not,
// those rows would be gone when the log is read again. So descendants go first, even if they have not changed.
func commitOrder(all []*target) (groups [][]*target) {
	for _, t := range all {
		// A descendant has all the cascaded ancestors that its parent has, and the parent besides.
		depth := 0
		for _, sh := range t.live() {
			depth = max(depth, sh.cascadedAncestors())
		}
		if t.isHeld() || depth == 0 && !t.needsCommit() {
			continue
		}
		for len(groups) <= depth {
			groups = append(groups, nil)
		}
		groups[depth] = append(groups[depth], t)
	}
	slices.Reverse(groups)
	return groups
}

// cascadedAncestors counts the other followed tables among the shard's ancestors whose rows a cascade has changed in this round.
func (sh *shard) cascadedAncestors() int {
	ancestors := map[*shard]bool{}
	for _, key := range sh.table.Schema().ForeignKeys {
		if ancestor := sh.server.shards[key.Parent]; ancestor != nil && ancestor != sh && ancestor.cascades.applied {
			ancestors[ancestor] = true
		}
	}
	return len(ancestors)
}
