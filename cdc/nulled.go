package cdc

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"lakesync/schema"
)

// Nulled counts the values that a source delivers as NULL. It is safe for concurrent use.
type Nulled struct {
	counts sync.Map // "database.table.column" to *atomic.Int64
}

// Count counts one of a column, and warns of the first.
func (n *Nulled) Count(table schema.Name, column string, log *slog.Logger, warning string) {
	name := table.String() + "." + column
	count, _ := n.counts.LoadOrStore(name, new(atomic.Int64))
	if count.(*atomic.Int64).Add(1) == 1 {
		log.Warn(warning, "column", name)
	}
}

// NulledValues implements Source.
func (n *Nulled) NulledValues() map[string]int64 {
	counts := map[string]int64{}
	for name, count := range n.counts.Range {
		counts[name.(string)] = count.(*atomic.Int64).Load()
	}
	return counts
}
