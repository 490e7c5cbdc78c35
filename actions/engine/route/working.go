package route

import (
	"slices"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/schema"
)

// An online schema change fills a working table, and in the end renames it to its original's name. The working table has a route like any
// other, from its creation on, into a target that no user sees. At the cut-over its rows are a Move to the original's target.
//
// The job may give a working table up at any time, which only costs a copy at the cut-over. Giving up is never committed:
// the target stays as it was until it is dropped, so after a kill the log can bring the cut-over again.

// wantsWorkingTables reports whether the route could receive the rows of one.
func (r *Route) wantsWorkingTables() bool {
	return r.Source.CanCopy() && !r.Name().IsWorking() && r.Target.set.job.SchemaChange == config.Mirror && r.canReceive()
}

// AddEmpty gives a table that the log has just created its route, which needs no copy.
func (m *Migration) AddEmpty(source *Source, table cdc.Table, t *Target) {
	m.attach(source, cdc.Found{Table: table, Since: source.Cursor.Applied()}, t)
}

// GiveUp ends the route of a working table.
func (r *Route) GiveUp(cause string) {
	r.Target.set.job.Log.Info("no longer following the working table of an online schema change", "table", r.label, "cause", cause)
	r.Target.LeaveOut()
}

// WorkingRoutes returns those of the working tables.
func (s *Source) WorkingRoutes() []*Route {
	return where(s.routes, func(r *Route) bool { return r.Name().IsWorking() })
}

// SharesName reports whether another live route has a table of the same name on the server, of which a log can follow only one.
func (r *Route) SharesName() bool {
	return slices.ContainsFunc(r.Source.Live(), func(other *Route) bool { return other != r && other.Name().OnServer() == r.Name().OnServer() })
}

// IsWorking reports whether the target is that of a working table.
func (t *Target) IsWorking() bool { return schema.IsWorkingTarget(t.Name) }

// NoteOriginal tells the target of a working table whose it is.
func (t *Target) NoteOriginal(working schema.Name) {
	t.original = t.set.job.Naming.Target(working.Original())
}

// Obsolete returns the targets of the working tables that have been given up. needs tells the targets that may still be reading the rows of theirs.
func (s *Set) Obsolete(needs func(original string) bool) (obsolete []commit.Obsolete) {
	for _, t := range s.targets {
		if t.IsWorking() && len(t.routes) == 0 && t.Table.Exists() {
			obsolete = append(obsolete, commit.Obsolete{Name: t.Name, Table: t.Table, Needed: needs(t.original)})
		}
	}
	return obsolete
}
