package router

import (
	"context"
	"errors"
	"slices"

	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/route"
	"lakesync/cdc"
	"lakesync/schema"
)

// planDatabases is Router.Plan for sources that list their tables.
func planDatabases(ctx context.Context, p *pass) error {
	r := p.router
	selected := r.connection.Inventory().Selected
	for _, name := range selected {
		r.wanted = append(r.wanted, p.job.Naming.Target(name))
	}
	// The record also knows the tables that were dropped while the job was down.
	names := slices.Concat(r.wanted, r.record.Record.Targets(), r.record.Record.Claimed)
	r.opener.ahead = OpenAll(ctx, p.job, r.opener.lake, names)
	for _, name := range names {
		_, err := r.opener.open(ctx, p, name)
		if err := p.pauseDuringStartup(name, err); err != nil {
			return err
		}
	}
	if err := p.job.CheckRecopy(selected); err != nil {
		return err
	}
	for i, source := range r.routes.Sources {
		listing := r.connection.Listings[i]
		awaitsRenames := !r.carry.hasSeenRenames && !p.job.Lake.ReadOnly && source.Slot == nil && source.MayBeRenamed(listing.Selected)
		if err := (databaseStart{p, source, awaitsRenames}).run(ctx, listing); err != nil {
			return err
		}
	}
	if err := p.finish(ctx); err != nil {
		return err
	}
	if len(r.routes.Targets()) > 0 || r.IsRewriting() {
		if err := p.checkNames(selected); err != nil {
			return err
		}
		return p.openWides(ctx)
	}
	if paused := r.carry.Pauses.Targets(); len(paused) > 0 {
		return r.carry.Pauses.Cause(paused[0])
	}
	return r.skips.NothingToSync()
}

// databaseStart works out what is due for each table of one database.
type databaseStart struct {
	pass   *pass
	source *route.Source
	// awaitsRenames means that the log may yet show that a new table is a known one.
	awaitsRenames bool
}

func (d databaseStart) run(ctx context.Context, listing cdc.Listing) error {
	p, r := d.pass, d.pass.router
	// The inspection precedes the description of new tables, so that the next one covers all that follows that.
	findings, err := r.Inspector.start(ctx, d.source, r.record.Record.Inspections)
	if err != nil {
		return err
	}
	for name, reason := range listing.Rowless {
		r.skip(d.source, name, reason)
		if known := d.source.Route(name); known != nil {
			if err := p.migration.Detach(ctx, known, reason); err != nil {
				return err
			}
		}
	}
	for name, reason := range listing.Unselected {
		r.skip(d.source, name, reason)
	}
	if err := d.findTables(ctx, listing.Selected); err != nil {
		return err
	}
	reviewWorking(d.source, findings)
	for _, f := range findings {
		known := d.source.Route(f.Name)
		if known == nil || !known.IsLive() || known.HasJumped() { // it has just been described
			continue
		}
		err := p.lookAgain(ctx, d.source, cdc.Event{Kind: cdc.Unreadable, Table: f.Name, Cause: f.Cause})
		if err := p.pauseDuringStartup(known.Target.Name, err); err != nil {
			return err
		}
	}
	return nil
}

// findTables describes the tables that have no saved position, and those that are to be copied again.
func (d databaseStart) findTables(ctx context.Context, selected []schema.Name) error {
	p := d.pass
	added, again := d.classify(selected)
	found := map[schema.Name]cdc.Found{}
	if err := d.describe(ctx, added, d.source.Database.Start, found); err != nil {
		return err
	}
	if err := d.describe(ctx, again, d.source.Database.Describe, found); err != nil {
		return err
	}
	// In the server's order, which decides the order of a merged target's columns.
	for _, name := range slices.Concat(added, again) {
		if p.isPaused(name) {
			continue
		}
		var err error
		f, exists := found[name]
		if exists {
			err = p.found(ctx, d.source, f, p.job.Recopies(name))
		} else {
			err = p.absent(ctx, d.source, name)
		}
		if err := p.pauseDuringStartup(p.job.Naming.Target(name), err); err != nil {
			return err
		}
		if !exists && d.source.Route(name) == nil && !name.IsWorking() {
			p.router.skip(d.source, name, "it is the working table of an online schema change, or has just been dropped")
		}
	}
	return nil
}

func (d databaseStart) classify(selected []schema.Name) (added, again []schema.Name) {
	p, r := d.pass, d.pass.router
	// A live route's table may have been dropped since, which its log will show.
	names := slices.DeleteFunc(slices.Clone(selected), func(name schema.Name) bool {
		known := d.source.Route(name)
		return p.isPaused(name) || known != nil && known.IsLive()
	})
	for _, known := range d.source.Live() {
		names = append(names, known.Name())
	}
	for _, name := range names {
		facts := plan.Known{JobHasRun: p.jobHasRun(), TargetDropped: r.opener.openings[p.job.Naming.Target(name)].dropped}
		facts.LogIsGone = slices.Contains(r.carry.LogIsGone, p.job.Naming.Target(name))
		if known := d.source.Route(name); known != nil {
			facts.Stored, facts.Detached, facts.Requested = true, !known.IsLive(), known.Flags().Requested
			facts.CannotResume = r.carry.RestartRecopy || p.migration.IsContradicted(known.Target)
		}
		switch plan.AtStart(p.job, name, facts) {
		case plan.Resume:
		case plan.ResumeRecopy:
			r.resumedRecopy = true
		case plan.Add:
			if !d.putsOff(name) {
				added = append(added, name)
			}
		case plan.Recopy:
			again = append(again, name)
		case plan.LeaveOut:
			r.skip(d.source, name, plan.NotNewlyAdded)
		}
	}
	return added, again
}

// describe has the source describe some tables. It goes on without those whose targets are paused for an error in that.
func (d databaseStart) describe(ctx context.Context, names []schema.Name, ask func(context.Context, []schema.Name) ([]cdc.Found, error), into map[schema.Name]cdc.Found) error {
	p := d.pass
	for {
		found, err := ask(ctx, slices.DeleteFunc(slices.Clone(names), p.isPaused))
		cause, ofOne := errors.AsType[*cdc.TableError](err)
		if !ofOne {
			for _, f := range found {
				into[f.Table.Schema().Name] = f
			}
			return err
		}
		if err := p.pauseDuringStartup(p.job.Naming.Target(cause.Table), err); err != nil {
			return err
		}
	}
}
