package router

import (
	"context"
	"slices"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
)

// route/working.go says how the working table of an online schema change is followed.

// addWorking takes a Created event.
func (p *pass) addWorking(ctx context.Context, source *route.Source, e cdc.Event) error {
	o, err := p.router.opener.open(ctx, p, p.job.Naming.Target(e.Table))
	if err != nil || o.target == nil || o.target.Table.Exists() { // the log is read again, and the table has been given up
		return err
	}
	p.job.Log.Info("following the working table of an online schema change", "table", p.job.Label(source.Address(), e.Table), "target", o.target.Table)
	o.target.NoteOriginal(e.Table)
	p.migration.AddEmpty(source, e.Next, o.target)
	return nil
}

// reviewWorking gives up the working tables that a start cannot go on with. findings are those of its inspection.
func reviewWorking(source *route.Source, findings []state.Finding) {
	for _, r := range source.WorkingRoutes() {
		if i := slices.IndexFunc(findings, func(f state.Finding) bool { return f.Name == r.Name().Original() }); i >= 0 {
			r.GiveUp(findings[i].Cause)
		} else if r.SharesName() {
			r.GiveUp("another table has its name")
		}
	}
}

// Obsolete returns the targets of the working tables that have been given up.
func (r *Router) Obsolete() []commit.Obsolete { return r.routes.Obsolete(r.isRewriting) }
