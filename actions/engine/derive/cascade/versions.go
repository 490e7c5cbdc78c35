package cascade

import (
	"slices"

	"lakesync/cdc"
)

// tableReplay is one table's candidates, as the logged changes and the cascades so far have left them.
type tableReplay struct {
	node   *node
	search *search
	logged cursor
	// referring has the rows by each foreign key's value, and identified by their identity. Some are gone.
	referring  map[*edge]map[string][]*version
	identified map[string][]*version
	buffer     []byte
	// stale has the sequence numbers of the logged deletes that a cascade has stood in for.
	stale map[int64]bool

	// cascaded are the changes that the cascades have made, in order, and assigned the columns that those have changed.
	cascaded []change
	assigned []string
}

// version is a row from one change to the next.
type version struct {
	row
	gone bool
}

func newTableReplay(n *node, s *search, logged cursor) *tableReplay {
	t := &tableReplay{node: n, search: s, logged: logged, referring: map[*edge]map[string][]*version{}, identified: map[string][]*version{}}
	t.stale = map[int64]bool{}
	for _, e := range n.own {
		t.referring[e] = map[string][]*version{}
	}
	for _, r := range s.tables[n].rows {
		t.add(r)
	}
	return t
}

// advance applies the logged changes that precede an event.
func (t *tableReplay) advance(sequence int64) {
	for c := range t.logged.before(sequence) {
		if t.stale[c.sequence] {
			continue
		}
		if c.op.IsOld() || !t.node.repeats {
			t.remove(c.row)
		}
		if !c.op.IsOld() && t.search.isCandidate(t.node, c.row) {
			t.add(c.row)
		}
	}
}

func (t *tableReplay) add(r row) {
	v := &version{row: r}
	t.buffer = r.exactKey(t.buffer[:0], t.node.identity)
	t.identified[string(t.buffer)] = append(t.identified[string(t.buffer)], v)
	for _, e := range t.node.own {
		if key := t.search.key(r, e.Columns, e.Collations); key != nil {
			t.referring[e][string(key)] = append(t.referring[e][string(key)], v)
		}
	}
}

// remove ends one version with a row's identity, if there is any.
func (t *tableReplay) remove(r row) {
	if len(t.identified) == 0 {
		return
	}
	t.buffer = r.exactKey(t.buffer[:0], t.node.identity)
	versions, known := t.identified[string(t.buffer)]
	if !known {
		return
	}
	for removed := false; len(versions) > 0 && !removed; versions = versions[1:] {
		removed = !versions[0].gone
		versions[0].gone = true
	}
	t.identified[string(t.buffer)] = versions
}

func (t *tableReplay) delete(v *version, at stamp) {
	v.gone = true
	t.cascaded = append(t.cascaded, change{v.row, cdc.Delete, at})
}

func (t *tableReplay) update(v *version, next row, changed []string, at stamp) {
	v.gone = true
	if overlap(changed, t.node.identity) {
		t.cascaded = append(t.cascaded, change{v.row, cdc.KeyChangeBefore, at})
	} else if t.node.OldRows {
		t.cascaded = append(t.cascaded, change{v.row, cdc.UpdateBefore, at})
	}
	t.cascaded = append(t.cascaded, change{next, cdc.Update, at})
	t.add(next)
	for _, column := range changed {
		if !slices.Contains(t.assigned, column) {
			t.assigned = append(t.assigned, column)
		}
	}
}
