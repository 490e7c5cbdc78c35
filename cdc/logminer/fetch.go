package logminer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lakesync/cdc"
	"lakesync/cdc/logminer/redo"
)

// The log has LOBs in pieces or not at all. So for a table that has any, it serves only to tell
// which keys a transaction has touched. Their rows are then read as of its commit; if the server
// cannot look back so far, as they are now, and the log up to now puts that right.

// Such a row counts towards its batch as the largest of the last batch did, and never as little.
const firstRowBytes, leastRowBytes = 256 << 10, 16 << 10

// touch notes the keys of a statement as deleted, until their rows are found.
func (l *log) touch(g *gathered, statement redo.Change) error {
	for i, row := range []redo.Row{statement.Old, statement.New} {
		printedKey, err := g.followed.cells(row, g.followed.key)
		if err != nil {
			return err
		} else if row == nil {
			continue
		}
		key, cells := slices.Clone(printedKey), make([][]byte, len(g.followed.all))
		if err := g.followed.canonical(g.followed.key, key); err != nil {
			return err
		}
		for n, place := range g.followed.key {
			cells[place] = key[n]
		}
		place, isKnown := g.touched[g.followed.keyOf(cells)]
		if !isKnown {
			place, l.bytes = len(g.changes), l.bytes+g.followed.rowBytes
			g.touched[g.followed.keyOf(cells)], g.changes = place, append(g.changes, change{op: cdc.Delete, cells: cells, printedKey: printedKey, isNew: statement.Old == nil})
		}
		c, t := &g.changes[place], l.unpacking
		c.scn, c.micros, c.exists = t.scn, t.time.UnixMicro(), i == 1 && !t.txn.hasUndone
	}
	return nil
}

// fetch reads the touched rows.
func (l *log) fetch(g *gathered) error {
	if len(g.touched) == 0 {
		return nil
	}
	latest := slices.MaxFunc(g.changes, func(a, b change) int { return cmp.Compare(a.scn, b.scn) }).scn
	rows, err := l.readTouched(g, fmt.Sprintf(" AS OF SCN %d", latest))
	if err != nil && !errors.Is(err, cdc.ErrUnavailable) {
		l.miner.warn(&l.miner.ofFlashback, "rows are read as they are now, and so may reach the lake early; a longer UNDO_RETENTION, or the FLASHBACK grant, would prevent it",
			"table", g.followed.schema.Name, "cause", err)
		rows, err = l.readTouched(g, "")
		if err == nil {
			g.ahead, err = l.miner.source.End(l.miner.ctx)
		}
	}
	if errors.Is(err, cdc.ErrUnavailable) || l.miner.ctx.Err() != nil {
		return cmp.Or(err, l.miner.ctx.Err())
	} else if err != nil {
		g.changes = nil
		return l.explainUnreadable(g.followed, latest, err)
	}
	for _, cells := range rows {
		place, isKnown := g.touched[g.followed.keyOf(cells)]
		if !isKnown { // the server takes two spellings for one key
			l.miner.tell(cdc.Unreadable, g.followed.schema.Name, "a row was found under another spelling of its key")
			continue
		}
		c := &g.changes[place]
		c.op, c.cells = cdc.Update, cells
		if c.isNew {
			c.op = cdc.Insert
		}
	}
	// Were the server to read a key otherwise than it has logged it, the row would vanish in silence.
	lost := slices.IndexFunc(g.changes, func(c change) bool { return c.exists && c.op == cdc.Delete })
	if lost >= 0 && g.ahead == nil && l.unpacking == nil {
		return l.explainUnreadable(g.followed, latest, fmt.Errorf("the table has no row with the key %q", g.changes[lost].printedKey))
	}
	return nil
}

func (l *log) readTouched(g *gathered, asOf string) (rows [][][]byte, err error) {
	var args []any
	conditions := make([]string, len(g.changes))
	for i, c := range g.changes {
		conditions[i] = g.followed.compare(c.printedKey, "=", &args)
	}
	g.followed.rowBytes = leastRowBytes
	err = g.followed.read(l.miner.ctx, g.followed.all, asOf+" WHERE "+strings.Join(conditions, " OR "), args, func(cells [][]byte) error {
		size := 0
		for _, cell := range cells {
			size += len(cell)
		}
		rows, g.followed.rowBytes = append(rows, slices.Clone(cells)), max(g.followed.rowBytes, size)
		return g.followed.canonical(g.followed.all, rows[len(rows)-1])
	})
	return rows, err
}
