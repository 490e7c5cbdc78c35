package cascade

import (
	"math"
	"slices"

	"lakesync/cdc"
)

// A DELETE of several tables reads a parent row and its child, and then deletes both. If the parent goes first,
// the log has the child's delete after the cascade that has removed or changed it, and with the values from before.
// A replay takes such a stale delete for the cascade's own, and drops it from the backlog.

// staleWithin is how many rows after a parent's delete a stale one can be logged. It is from the same row of a
// join, so there are at most as many as the statement has tables, of which the server allows 61.
const staleWithin = 128

// staleDeletes returns the logged deletes of the table that follow an event, and still refer to its key.
func (t *tableReplay) staleDeletes(e event, p path, key string) (stale []change) {
	// Any other table just deletes its key a second time.
	if !e.deleted || !t.node.OldRows && !t.node.repeats {
		return nil
	}
	ahead := t.logged
	for c := range ahead.before(e.sequence + staleWithin) {
		if c.op != cdc.Delete {
			break
		}
		if !t.stale[c.sequence] && string(t.search.key(c.row, p.Columns, p.Collations)) == key {
			stale = append(stale, c)
		}
	}
	return stale
}

// claim reports whether one of some stale deletes is a row's, and drops it if so.
func (t *tableReplay) claim(stale []change, r row) bool {
	if len(stale) == 0 {
		return false
	}
	identity := string(r.exactKey(nil, t.node.identity))
	i := slices.IndexFunc(stale, func(c change) bool {
		return !t.stale[c.sequence] && string(c.exactKey(nil, t.node.identity)) == identity
	})
	if i >= 0 {
		t.stale[stale[i].sequence] = true
	}
	return i >= 0
}

// drop takes some changes out of a table's backlog, by their sequence numbers.
func (b backlog) drop(n *node, sequences map[int64]bool) {
	if len(sequences) == 0 {
		return
	}
	var rest []held
	for _, h := range b[n.schema.Name] {
		if !slices.ContainsFunc(h.Sequence[h.first:], func(sequence int64) bool { return sequences[sequence] }) {
			rest = append(rest, h)
			continue
		}
		kept, _ := h.merge(math.MaxInt64, nil)
		kept = slices.DeleteFunc(kept, func(c change) bool { return sequences[c.sequence] })
		if len(kept) > 0 {
			rest = append(rest, newHeld(changesOf(n.schema, kept)))
		}
	}
	b[n.schema.Name] = rest
}
