package router

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/schema"
)

// pass is one look at some tables: at all of them when an attempt starts, or at those of one batch's events.
type pass struct {
	router    *Router
	job       *config.Job
	starting  bool
	migration *route.Migration
	moves     Moves
}

func (r *Router) newPass(starting bool) *pass {
	r.opener.ahead, r.opener.others = nil, map[string]state.Record{}
	return &pass{router: r, job: r.job, starting: starting, migration: route.NewMigration(starting)}
}

func (p *pass) jobHasRun() bool { return len(p.router.record.Record.Tables) > 0 }

func (p *pass) isPaused(name schema.Name) bool {
	return p.router.carry.Pauses.Has(p.job.Naming.Target(name))
}

// found takes the table that now bears a selected name.
func (p *pass) found(ctx context.Context, source *route.Source, f cdc.Found, requested bool) error {
	table := f.Table.Schema()
	known, label := source.Route(table.Name), p.job.Label(source.Address(), table.Name)
	delete(p.router.skips, label)
	if skip, skipped := plan.SkipForLake(p.job, f, known != nil); skipped {
		if table.Name.IsWorking() {
			return p.detach(ctx, known, skip.Reason)
		}
		// A running job waits for the cause to pass: a key is often added by the next statement.
		if p.starting && p.job.Naming.Single != "" {
			return skip.Stop("cannot sync %s: %s", table.Name, skip.Reason)
		}
		p.router.skips[label] = skip
		return p.detach(ctx, known, skip.Reason)
	}
	if !p.job.Recopies(table.Name) && (!p.starting || p.jobHasRun()) {
		if err := p.checkLookalike(table, known); err != nil {
			return err
		}
	}
	if known == nil {
		return p.add(ctx, source, f)
	}
	p.migration.Recopy(known, f, requested)
	return nil
}

// absent takes a selected name that no table bears.
func (p *pass) absent(ctx context.Context, source *route.Source, name schema.Name) error {
	delete(p.router.skips, p.job.Label(source.Address(), name))
	return p.detach(ctx, source.Route(name), "it was dropped or renamed at the source")
}

func (p *pass) detach(ctx context.Context, r *route.Route, cause string) error {
	if r == nil {
		return nil
	}
	return p.migration.DetachAbsent(ctx, r, cause)
}

func (p *pass) checkLookalike(table *schema.Table, known *route.Route) error {
	if p.job.ExcludedColumns == nil && p.job.Stages.IsEmpty() || p.job.Streams != nil {
		return nil
	}
	others := slices.Clone(p.router.opener.excluding)
	for _, t := range p.router.routes.Targets() {
		for _, r := range t.Routes() {
			others = append(others, r.Table().Schema())
		}
	}
	var former *schema.Table
	if known != nil {
		former = known.Table().Schema()
	}
	if err := plan.CheckLookalike(table, former, others); err != nil {
		return err
	}
	return plan.CheckUnmaskedLookalike(table, former, others, p.job.Naming.Target(table.Name))
}

// add gives a table that is new to the job its place in a target.
func (p *pass) add(ctx context.Context, source *route.Source, f cdc.Found) error {
	name := f.Table.Schema().Name
	target := p.job.Naming.Target(name)
	o, err := p.router.opener.open(ctx, p, target)
	switch {
	case err != nil:
		return err
	case p.job.Naming.IsReserved(target):
		return schema.Usagef("the target of %s would be %s, and names that begin with %s are lakesync's own; rename it with --table_mapping",
			name, target, schema.ReservedPrefix)
	case o.refusal != nil:
		return p.refuse(source, name, o.refusal)
	case o.dropped && !p.job.Recopies(name):
		return droppedError(o.target, name.String())
	}
	// The target is another job's, and has only now been opened. Its route is of an earlier table of the name.
	if known := source.Route(name); known != nil && source.CanCopy() {
		p.migration.Recopy(known, f, false)
		return nil
	}
	return p.migration.Add(source, f, o.target)
}

// refuse skips a table whose target cannot take it, or fails.
func (p *pass) refuse(source *route.Source, name schema.Name, cause error) error {
	target := p.job.Naming.Target(name)
	if !p.job.IgnoreIncompatible {
		return fmt.Errorf("cannot sync %s into %s: %w; choose another --database or table name, or remove what is there", name, p.job.Lake.FullName(target), cause)
	}
	p.router.skip(source, name, fmt.Sprintf("its target %s is incompatible: %v", target, cause))
	return nil
}

// finish brings the targets that the pass has touched in line with their routes.
func (p *pass) finish(ctx context.Context) error {
	for _, t := range p.router.routes.Targets() {
		if !p.migration.Touches(t) {
			continue
		}
		if err := p.pauseDuringStartup(t.Name, p.reshape(ctx, t)); err != nil {
			return err
		}
		if err := p.checkZone(ctx, t); err != nil {
			return err
		}
	}
	lacking := p.router.skips.Lacking()
	for _, t := range p.router.routes.Targets() {
		t.SetLacking(lacking[t.Name])
	}
	return nil
}

func (p *pass) reshape(ctx context.Context, t *route.Target) error {
	if err := p.checkDefinitions(t); err != nil {
		return err
	}
	err := p.migration.Reshape(ctx, t)
	if incompatible, ok := errors.AsType[*route.IncompatibleError](err); ok {
		for _, r := range t.Routes() {
			if err := p.refuse(r.Source, r.Name(), incompatible.Cause); err != nil {
				return err
			}
		}
		p.router.opener.openings[t.Name].refusal = incompatible.Cause
		t.LeaveOut()
		return nil
	}
	if err != nil {
		return err
	}
	return t.OpenSideTables(ctx, p.router.wanted)
}

// checkZone has the time zone checked once some column turns out to depend on it.
func (p *pass) checkZone(ctx context.Context, t *route.Target) error {
	for _, r := range t.Routes() {
		if !t.UsesZone() || !r.Source.CanCopy() || p.router.zoneChecked[r.Source] {
			continue
		}
		if err := r.Source.Database.CheckZone(ctx, p.job.Shape.Zone); err != nil {
			return err
		}
		p.router.zoneChecked[r.Source] = true
	}
	return nil
}

// checkNames ends the start: the tables are described, and nothing is written. selected names them, also for streams.
func (p *pass) checkNames(selected []schema.Name) (err error) {
	r := p.router
	inventory := r.connection.Inventory()
	inventory.Selected = selected
	for _, t := range r.routes.Targets() {
		for _, route := range t.Routes() {
			if !t.IsWorking() {
				inventory.Add(route.Table().Schema(), route.IsLive())
			}
		}
	}
	accepted := []schema.AcceptedNames{r.record.Record.Names}
	for _, record := range r.opener.others {
		accepted = append(accepted, record.Names)
	}
	r.names, err = p.job.CheckNames(inventory, accepted...)
	if err != nil {
		return err
	}
	// The names that the job has run with stop only the table that they now nearly match.
	for _, t := range r.routes.Targets() {
		if err := p.pauseDuringStartup(t.Name, p.checkDefinitions(t)); err != nil {
			return err
		}
	}
	return nil
}

// checkDefinitions fails before a target gets a table or a column that an exclusion or a type mapping was likely meant for.
func (p *pass) checkDefinitions(t *route.Target) error {
	if p.router.names == nil { // checkNames is yet to come
		return nil
	}
	for _, r := range t.Live() {
		if err := p.router.names.CheckDefinition(r.Table().Schema()); err != nil {
			return err
		}
	}
	return nil
}

// pauseDuringStartup takes a target's error, which may be nil, and returns it unless it has paused the target.
// While nothing is written that needs no new attempt, so a start with many bad targets does not make one for each.
func (p *pass) pauseDuringStartup(target string, err error) error {
	if _, isUsage := errors.AsType[*schema.UsageError](err); isUsage && p.starting && p.isMistakeInOptions(target) {
		return err
	}
	err = retry.ForTarget(target, err)
	if !p.starting || retry.IsRetryable(err) || !p.router.Pause(err) {
		return err
	}
	if t := p.router.routes.Target(target); t != nil {
		t.LeaveOut()
	}
	return nil
}

// isMistakeInOptions reports whether a target's usage error at a start is taken for one, which
// stops the job before it writes anything. Otherwise the source has outgrown the options.
func (p *pass) isMistakeInOptions(target string) bool {
	if schema.IsWorkingTarget(target) || p.job.IsWide(target) {
		return false
	}
	if !p.jobHasRun() {
		return true
	}
	recorded := p.router.record.Record.Tables[target]
	isNew := recorded.Table == "" || p.migration.AddsTo(p.router.routes.Target(target))
	return p.job.OnTableError != config.AlwaysPause && !isNew && recorded.Outside != state.IsPaused
}
