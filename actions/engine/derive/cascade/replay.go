package cascade

import (
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// replay carries out some events as InnoDB does: one at a time, and each cascade depth first. It does no I/O.
//
// It knows only the stored rows that its search has read. If it meets a parent whose children have not been
// looked up, it notes them as wanted, and its outcome is void: the caller fetches them, and replays again.
type replay struct {
	graph  graph
	search *search
	logged backlog
	// descend takes the event of each child row that a cascade changes.
	descend func(event)

	tables map[*node]*tableReplay
	doubts map[*node]suspicion
	// reported has the reports that need not be gone through again.
	reported map[report]bool
}

// suspicion is a doubt, with the transaction that first gave rise to it.
type suspicion struct {
	doubt  Doubt
	commit cdc.Position
}

// report is a cause for doubt: a path that cannot be followed.
type report struct {
	path
	// least is the doubt of every descendant, if that is more than the path itself can cause.
	least Doubt
	// sparesChild means that only the children of the child's rows are in question.
	sparesChild bool
}

func newReplay(g graph, s *search, logged backlog) *replay {
	r := &replay{graph: g, search: s, logged: logged, tables: map[*node]*tableReplay{}, doubts: map[*node]suspicion{}, reported: map[report]bool{}}
	r.descend = r.run
	return r
}

// run cascades an event to the children of its row.
func (r *replay) run(e event) {
	var buffer [4]path
	for _, p := range e.paths(r.graph, buffer[:0]) {
		r.follow(e, p)
	}
}

// follow cascades an event along one path.
func (r *replay) follow(e event, p path) {
	n := p.child
	if _, doubted := r.doubts[n]; doubted || !p.isComputable() || !e.knows(p.Referenced) {
		r.suspect(report{path: p}, e.commit)
		return
	}
	// The descendants are reached through rows that the child has not stored, or has already changed.
	if n.Partial || n.Rejecting || n.schema.IsFiltered() || n.has(e.commit) && n.LastCascade.Covers(e.commit) {
		r.suspect(report{path: p, sparesChild: true}, e.commit)
	}
	if n.has(e.commit) {
		return
	}
	key := r.search.key(e.before, p.Referenced, p.Collations)
	if !r.search.need(p, key, e.before) {
		return
	}
	found := r.changeChildren(e, p, string(key))
	if e.take(p, found) {
		r.suspect(report{path: p, least: AnyColumn}, e.commit)
	}
}

// changeChildren applies a path's action to the rows that refer to a key, and reports whether there were any.
func (r *replay) changeChildren(e event, p path, key string) (found bool) {
	n := p.child
	t := r.tables[n]
	if t == nil {
		t = newTableReplay(n, r.search, r.logged.cursor(n.schema.Name))
		r.tables[n] = t
	}
	t.advance(e.sequence)
	if len(t.referring[p.edge][key]) == 0 {
		return false
	}
	assignments, stale := e.assignments(p), t.staleDeletes(e, p, key)
	// The list can grow meanwhile: a cascade may come back to this table, and update a row that is yet to have its turn.
	for i := 0; i < len(t.referring[p.edge][key]); i++ {
		child := t.referring[p.edge][key][i]
		if child.gone {
			continue
		}
		found = true
		claimed := t.claim(stale, child.row)
		if claimed && !p.deletes() && n.isReferencedBy(p.Columns) { // the server has cascaded the update first
			r.suspect(report{path: p, least: AnyColumn}, e.commit)
		}
		next := event{table: p.Child, stored: n.schema, before: child.row, deleted: claimed || p.deletes(), origin: e.origin}
		if next.deleted {
			t.delete(child, e.stamp)
		} else {
			var changed []string
			next.after, changed = child.with(assignments)
			if changed == nil {
				continue
			}
			t.update(child, next.after, changed, e.stamp)
		}
		if n.outgoing != nil {
			r.descend(next)
		}
	}
	return found
}

// suspect puts in doubt the tables that a path can reach, but for those that have the transaction already.
func (r *replay) suspect(what report, commit cdc.Position) {
	if r.reported[what] {
		return
	}
	complete := true
	for _, n := range what.descendants {
		if n.has(commit) {
			complete = false
			continue
		}
		doubt := max(what.reach(n), what.least)
		if n == what.child && what.sparesChild && !n.isOwnAncestor() || doubt == NoDoubt {
			continue
		}
		r.doubt(n, doubt, commit)
		if what.least < AnyColumn && n.Rows != nil && n.dependsOnOrder(doubt) {
			// The unknown path may have come before one that has been followed, and changed its outcome.
			for _, e := range n.own {
				r.suspect(report{path: path{e, true}, least: AnyColumn}, commit)
			}
		}
	}
	r.reported[what] = complete
}

func (r *replay) doubt(n *node, doubt Doubt, commit cdc.Position) {
	earlier, known := r.doubts[n]
	if !known {
		earlier.commit = commit
	}
	r.doubts[n] = suspicion{max(earlier.doubt, doubt), earlier.commit}
}

// discard puts a table in doubt from its first cascaded change on, since the client gets none of them.
func (r *replay) discard(n *node, doubt Doubt) {
	if cascaded := r.tables[n].cascaded; len(cascaded) > 0 {
		since := cascaded[0].commit
		if earlier, known := r.doubts[n]; known && since.Covers(earlier.commit) {
			since = earlier.commit
		}
		r.doubts[n] = suspicion{max(r.doubts[n].doubt, doubt), since}
	}
}

// isOwnAncestor reports whether a cascade can come back to the table.
func (n *node) isOwnAncestor() bool {
	return slices.ContainsFunc(n.schema.ForeignKeys, func(key schema.ForeignKey) bool { return key.Parent == n.schema.Name })
}
