package postgres

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"lakesync/cdc"
)

// The log leaves a large value out of an update that keeps it, unless it has whole old rows.
// So the value is read from the table. If the row has changed again by then, the value may be
// from later than the update; the log will then bring that change too, and so put it right.

// Such a value counts towards its batch as the largest of the last batch did, and never as little.
const firstLargeBytes, leastLargeBytes = 256 << 10, 16 << 10

// fill completes the updates that lack values. One whose row is gone by now is left out.
func (l *log) fill(g *gathered) error {
	var lacking []*change
	var places []int
	var ids []string
	for i := range g.changes {
		if c := &g.changes[i]; len(c.unchanged) > 0 {
			lacking, places, ids = append(lacking, c), append(places, c.unchanged...), append(ids, strconv.FormatUint(uint64(c.xid), 10))
		}
	}
	slices.Sort(places)
	places = slices.Compact(places)
	if err := l.source.awaitEnds(l.ctx, slices.Compact(ids)); err != nil {
		return err
	}
	exact, failure := l.readValues(g, lacking, places)
	if errors.Is(failure, cdc.ErrUnavailable) {
		return failure
	}
	present, err := l.source.definitions(l.ctx, g.followed.def.OID)
	if err != nil {
		return err
	}
	if !g.followed.stillHas(present[g.followed.schema.Name], places) {
		exact = false
		l.abandon(g, "the log lacks some large values, and DDL has changed their columns since")
	} else if failure != nil {
		return g.followed.explain(failure)
	}
	if !exact {
		if g.ahead, err = l.source.Now(l.ctx); err != nil {
			return err
		}
	}
	for i, c := range g.changes {
		if len(c.unchanged) > 0 && i > 0 && g.changes[i-1].op == cdc.KeyChangeBefore {
			g.changes[i-1].op = cdc.Delete
		}
	}
	g.changes = slices.DeleteFunc(g.changes, func(c change) bool { return len(c.unchanged) > 0 })
	return nil
}

// readValues reports whether it has found each row just as its update left it.
func (l *log) readValues(g *gathered, lacking []*change, places []int) (exact bool, err error) {
	const keysAtOnce = 500
	exact, g.followed.largeBytes = true, leastLargeBytes
	for some := range slices.Chunk(lacking, keysAtOnce) {
		var args parameters
		var conditions []string
		byKey := map[string][]*change{}
		for _, c := range some {
			var key [][]byte
			for _, place := range g.followed.key {
				key = append(key, c.cells[place])
			}
			id := string(bytes.Join(key, []byte{0}))
			byKey[id] = append(byKey[id], c)
			if len(byKey[id]) == 1 {
				conditions = append(conditions, args.add(key...))
			}
		}
		query := "SELECT " + g.followed.names(slices.Concat(g.followed.key, places)) + ", xmin FROM " + g.followed.relation() + " WHERE (" + g.followed.names(g.followed.key) + ") IN (" + strings.Join(conditions, ", ") + ")"
		err := l.source.query(l.ctx, query, args, func(cells [][]byte) error {
			id, values, writer := string(bytes.Join(cells[:len(g.followed.key)], []byte{0})), cells[len(g.followed.key):], string(cells[len(cells)-1])
			kept := make([][]byte, len(places))
			for i := range kept {
				kept[i], g.followed.largeBytes = bytes.Clone(values[i]), max(g.followed.largeBytes, len(values[i]))
			}
			for _, c := range byKey[id] {
				for _, place := range c.unchanged {
					c.cells[place] = kept[slices.Index(places, place)]
				}
				c.unchanged, exact = nil, exact && writer == strconv.FormatUint(uint64(c.xid), 10)
			}
			delete(byKey, id)
			return nil
		})
		if err != nil {
			return false, err
		}
		exact = exact && len(byKey) == 0
	}
	return exact, nil
}

// stillHas reports whether the names of the key and of some columns mean what they did.
func (t *table) stillHas(present *definition, places []int) bool {
	return present != nil && t.key != nil && !slices.ContainsFunc(slices.Concat(t.key, places), func(place int) bool {
		old := t.columns[place]
		now, exists := present.column(old.Number)
		return !exists || now.Name != old.Name || now.Type != old.Type || now.Modifier != old.Modifier
	})
}
