package cascade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/lakehouse/batches"
)

// The memory that a replay takes for each row and each tuple, beside their values.
const rowBytes, tupleBytes = 400, 150

var errOverBudget = errors.New("the cascades reach more rows than fit in memory")

// search is the stored rows that have been read for some events, and the values that they were looked up by.
type search struct {
	matcher
	// budget is the memory that is left for it.
	budget int64
	tables map[*node]*candidates
	// wanted has the parent rows whose children are yet to be looked up.
	wanted map[*edge]map[string]row
}

// candidates are the stored rows of one table that refer to any of the looked-up keys.
type candidates struct {
	rows []row
	// keys has, for each foreign key, the matcher's keys that have been looked up.
	keys map[*edge]map[string]bool
	// whole means that the rows have all columns. Otherwise they have only those that a delete needs.
	whole bool
}

func newSearch(budget int64) *search {
	return &search{budget: budget, tables: map[*node]*candidates{}, wanted: map[*edge]map[string]row{}}
}

// need reports whether the children of a parent row have been read, and otherwise notes that they are wanted.
func (s *search) need(p path, key []byte, parent row) (known bool) {
	c, whole := s.tables[p.child], p.child.OldRows || !p.deletes()
	if c == nil || whole && !c.whole {
		c = &candidates{keys: map[*edge]map[string]bool{}, whole: whole}
		s.tables[p.child] = c
	}
	if c.keys[p.edge][string(key)] {
		return true
	}
	if s.wanted[p.edge] == nil {
		s.wanted[p.edge] = map[string]row{}
	}
	if _, noted := s.wanted[p.edge][string(key)]; !noted {
		s.wanted[p.edge][string(key)] = parent
		s.budget -= tupleBytes
	}
	return false
}

// isCandidate reports whether a row of a table refers to a key that has been looked up.
func (s *search) isCandidate(n *node, r row) bool {
	for e, keys := range s.tables[n].keys {
		if keys[string(s.key(r, e.Columns, e.Collations))] {
			return true
		}
	}
	return false
}

// fetch looks up the wanted children, with one call for each foreign key. keep, if set, chooses among them.
// With errOverBudget it has read some of them, and counts their keys as looked up.
func (s *search) fetch(ctx context.Context, keep func(row) bool) error {
	for _, e := range slices.SortedFunc(maps.Keys(s.wanted), func(a, b *edge) int { return strings.Compare(a.id, b.id) }) {
		parents := s.wanted[e]
		delete(s.wanted, e)
		err := s.fetchChildren(ctx, e, parents, keep)
		c := s.tables[e.child]
		if c.keys[e] == nil {
			c.keys[e] = map[string]bool{}
		}
		for key := range parents {
			c.keys[e][key] = true
		}
		if err != nil {
			return err
		}
	}
	return s.err
}

func (s *search) fetchChildren(ctx context.Context, e *edge, parents map[string]row, keep func(row) bool) error {
	n := e.child
	c, want := s.tables[n], n.columnsToRead(s.tables[n].whole)
	for rows, err := range n.Rows.Lookup(ctx, e.ForeignKey, e.tuples(parents), want) {
		if err != nil {
			return &cdc.TableError{Table: e.Child, Err: fmt.Errorf("find the rows of %s that %s reaches: %w", e.Child, e.Name, err)}
		}
		found, before := newBatch(rows), len(c.rows)
		for i := range int(rows.NumRows()) {
			// A candidate has come with an earlier look-up.
			if r := (row{batch: found, index: i}); !s.isCandidate(n, r) && (keep == nil || keep(r)) {
				c.rows = append(c.rows, r)
			}
		}
		if len(c.rows) == before {
			continue
		}
		s.budget -= batches.Size(rows) + rowBytes*int64(len(c.rows)-before)
		if s.budget < 0 {
			return errOverBudget
		}
	}
	return nil
}

// tuples returns the referenced values of some parent rows, as one array for each column.
func (e *edge) tuples(parents map[string]row) []arrow.Array {
	cells := make([][]cell, len(e.Referenced))
	for _, parent := range parents {
		for i, column := range e.Referenced {
			value, _ := parent.get(column)
			cells[i] = append(cells[i], value)
		}
	}
	tuples := make([]arrow.Array, len(cells))
	for i, column := range cells {
		tuples[i] = arrayOf(column[0].values.DataType(), column)
	}
	return tuples
}

// columnsToRead marks all columns, or those that identify a row and tie it to its parents and children.
func (n *node) columnsToRead(whole bool) []bool {
	want := make([]bool, len(n.schema.Columns))
	for i, column := range n.schema.Columns {
		want[i] = whole || slices.Contains(n.identity, column.Name) ||
			slices.ContainsFunc(n.own, func(e *edge) bool { return slices.Contains(e.Columns, column.Name) }) ||
			slices.ContainsFunc(n.outgoing, func(e *edge) bool { return slices.Contains(e.Referenced, column.Name) })
	}
	return want
}
