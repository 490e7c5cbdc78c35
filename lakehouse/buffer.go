package lakehouse

import (
	"unsafe"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// changeBuffer holds the changes of a branch that are not yet in files.
type changeBuffer struct {
	batches []changes
	bytes   int64
	// collapsed counts the first batches, whose keys takeSuperseded has returned.
	collapsed int
	found     foundRows
}

func (c *changeBuffer) size() int64 { return c.bytes + c.found.size() }

func (c *changeBuffer) add(batch changes) {
	const bytesPerKey = int64(unsafe.Sizeof(keyindex.Key{}) + unsafe.Sizeof(keyindex.Entry{})*2)
	c.batches = append(c.batches, batch)
	c.bytes += batches.Weight(batches.Size(batch.rows)) + bytesPerKey*int64(len(batch.ops))
}

func (c *changeBuffer) take() []changes {
	taken := c.batches
	*c = changeBuffer{found: c.found}
	return taken
}

func (c *changeBuffer) isCollapsed() bool { return c.collapsed == len(c.batches) }

// takeSuperseded leaves only the inserts that last, and returns the keys of the rows in files that the new batches delete or replace.
func (c *changeBuffer) takeSuperseded(mode schema.Mode) deleteKeys {
	superseded := collapse(c.batches, c.collapsed, mode)
	c.collapsed = len(c.batches)
	superseded.keys = c.found.markDeleted(superseded.keys)
	return superseded
}
