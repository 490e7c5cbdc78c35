package cascade

import (
	"cmp"
	"fmt"
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// graph is the foreign keys that lead to the followed tables, by their parent table.
type graph map[schema.Name][]*edge

// edge is one foreign key.
type edge struct {
	schema.ForeignKey
	id string
	// child is nil unless the child table is followed, with this very constraint.
	child *node
	// descendants are the followed tables that a cascade along the edge can reach, the child included.
	descendants []*node
}

func idOf(key schema.ForeignKey) string {
	return fmt.Sprintf("%q", []any{key.String(), key.Child, key.Child.Target, key.Parent, key.Columns, key.Referenced})
}

// node is a followed table.
type node struct {
	*Table
	schema *schema.Table
	// own are the edges of its own foreign keys, and outgoing those of which it is the parent.
	own, outgoing []*edge
	// identity and repeats are as Rows.Identity says, if it has Rows.
	identity []string
	repeats  bool

	// The latest answer of has.
	lastCommit cdc.Position
	hasLast    bool
}

// has reports whether the client has what a transaction did to the table.
func (n *node) has(commit cdc.Position) bool {
	if commit != n.lastCommit {
		n.lastCommit, n.hasLast = commit, n.Since.Covers(commit)
	}
	return n.hasLast
}

// isReferencedBy reports whether the table's rows have children by any of some columns.
func (n *node) isReferencedBy(columns []string) bool {
	return slices.ContainsFunc(n.outgoing, func(e *edge) bool { return overlap(columns, e.Referenced) })
}

// newGraph joins the tables' accounts of their ancestors. A table that is ahead of the log may
// tell of other constraints than the rest, and those then concern only the tables that agree with it.
func newGraph(tables []*Table) (graph, map[schema.Name]*node) {
	g, nodes, edges := graph{}, map[schema.Name]*node{}, map[string]*edge{}
	for _, t := range tables {
		n := &node{Table: t, schema: t.Schema()}
		nodes[n.schema.Name] = n
		if t.Rows != nil {
			identity, repeats := t.Rows.Identity()
			n.identity, n.repeats = marked(n.schema, identity), repeats
		}
		for _, key := range n.schema.ForeignKeys {
			id := idOf(key)
			e := edges[id]
			if e == nil {
				e = &edge{ForeignKey: key, id: id}
				edges[id] = e
				g[key.Parent] = append(g[key.Parent], e)
			}
			e.descendants = append(e.descendants, n)
			if key.Child == n.schema.Name {
				e.ForeignKey, e.child = key, n
				n.own = append(n.own, e)
			}
		}
	}
	for parent, outgoing := range g {
		// InnoDB's order, among the constraints on one index.
		slices.SortFunc(outgoing, func(a, b *edge) int {
			return cmp.Or(cmp.Compare(a.Child.Database, b.Child.Database), cmp.Compare(a.Name, b.Name))
		})
		if n := nodes[parent]; n != nil {
			n.outgoing = outgoing
		}
	}
	return g, nodes
}

// path is a foreign key with the kind of change that its parent row undergoes.
type path struct {
	*edge
	parentDeleted bool
}

func actionOf(key schema.ForeignKey, parentDeleted bool) schema.ReferentialAction {
	if parentDeleted {
		return key.OnDelete
	}
	return key.OnUpdate
}

func (p path) action() schema.ReferentialAction { return actionOf(p.ForeignKey, p.parentDeleted) }

// is goes by the constraint, since the paths may be of different graphs.
func (p path) is(other path) bool { return p.id == other.id && p.parentDeleted == other.parentDeleted }

// deletes reports whether the child rows are deleted. Otherwise they are updated.
func (p path) deletes() bool { return p.parentDeleted && p.action() == schema.Cascade }

// isComputable reports whether the child's stored rows tell which of them the path changes, and how.
func (p path) isComputable() bool {
	n := p.child
	switch {
	case n == nil, n.Rows == nil, p.Incomparable:
		return false
	case slices.ContainsFunc(p.Columns, func(column string) bool { return !n.schema.HasSourceColumn(column) }):
		return false
	case p.deletes():
		return true
	}
	// A generated value is not known until the cascade is over, so it cannot serve to find a row in between.
	converts := p.Converts && p.action() == schema.Cascade
	return !n.Rejecting && !n.schema.IsFilteredBy(p.Columns) && !converts && !overlap(generatedFrom(n.schema, p.Columns), n.identity)
}

// generatedFrom names the columns that are computed from any of some others.
func generatedFrom(table *schema.Table, columns []string) (generated []string) {
	for _, column := range table.Columns {
		if overlap(column.Inputs, columns) {
			generated = append(generated, column.Name)
		}
	}
	return generated
}

// conflicts reports whether the outcome depends on which of two paths into one table the server takes first.
// It does if one updates columns by which the other finds its rows, or by which those rows have children.
// And a row that is about to be deleted may get a key that the server would have refused, or may be revived.
func (p path) conflicts(other path) bool {
	if p.is(other) || p.deletes() {
		return false
	}
	n := p.child
	return overlap(p.Columns, other.Columns) || n.isReferencedBy(p.Columns) ||
		other.deletes() && !n.repeats && overlap(p.Columns, n.identity) || p.Revives && other.OnDelete == schema.Cascade
}

// reach returns what a cascade along a path can do to a descendant.
func (p path) reach(descendant *node) Doubt {
	table := descendant.schema
	type step struct {
		child         schema.Name
		constraint    string
		parentDeleted bool
	}
	seen := map[step]bool{}
	doubt := NoDoubt
	var follow func(key schema.ForeignKey, parentDeleted bool)
	follow = func(key schema.ForeignKey, parentDeleted bool) {
		action, s := actionOf(key, parentDeleted), step{key.Child, key.Name, parentDeleted}
		if action == schema.NoAction || seen[s] {
			return
		}
		seen[s] = true
		deletes := parentDeleted && action == schema.Cascade
		if key.Child == table.Name {
			doubt = max(doubt, descendant.doubtAfter(key, deletes))
		}
		for _, next := range table.ForeignKeys {
			if next.Parent == key.Child && (deletes || overlap(key.Columns, next.Referenced)) {
				follow(next, deletes)
			}
		}
	}
	follow(p.ForeignKey, p.parentDeleted)
	return doubt
}

// doubtAfter returns what one of the table's own foreign keys can do to the synced columns.
func (n *node) doubtAfter(key schema.ForeignKey, deletes bool) Doubt {
	switch {
	case deletes:
		return RowsRemoved
	case n.schema.IsFilteredBy(key.Columns): // rows may come and go
		return AnyColumn
	case slices.ContainsFunc(key.Columns, n.schema.HasSourceColumn), generatedFrom(n.schema, key.Columns) != nil:
		return ReferencesChanged
	}
	return NoDoubt
}

// dependsOnOrder reports whether a cascade that can cause a doubt can also take two conflicting paths into the table.
func (n *node) dependsOnOrder(doubt Doubt) bool {
	for _, e := range n.own {
		updates := e.OnDelete == schema.SetNull || doubt > RowsRemoved && e.OnUpdate != schema.NoAction
		update := path{edge: e}
		if updates && slices.ContainsFunc(n.own, func(other *edge) bool { return other != e && update.conflicts(path{edge: other}) }) {
			return true
		}
	}
	return false
}
