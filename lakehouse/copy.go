package lakehouse

import (
	"context"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Copy joins the chunks of one source table to the changes that its log brings
// meanwhile. The log wins: a chunk's row is dropped if the log has written or
// deleted its key, since the log has then told, or will tell, something newer.
//
// That holds if every chunk was read after all that precedes the log's position
// at BeginCopy was visible, and is published after the log has passed the read.
//
// A multiset has no key by which the log could win. It is one chunk, and its
// caller finds out which of the log's changes that chunk has already.
type Copy struct {
	branch     *Branch
	keysRepeat bool
	deleted    *keyindex.Bag
	// chunks counts those that were begun.
	chunks uint64
}

// BeginCopy starts watching for the changes that chunks have to yield to.
// keysRepeat says that the source may have several rows with one key.
func (b *Branch) BeginCopy(keysRepeat bool) *Copy {
	c := &Copy{branch: b, keysRepeat: keysRepeat, deleted: b.table.cache().NewBag()}
	b.copies = append(b.copies, c)
	return c
}

// End releases what the copy holds.
func (c *Copy) End() {
	c.deleted.Clear()
	c.branch.copies = slices.DeleteFunc(c.branch.copies, func(other *Copy) bool { return other == c })
}

func (c *Copy) isMultiset() bool { return c.branch.format.layout.Mode == schema.Multiset }

func (c *Copy) observe(batch changes) {
	for i, key := range batch.keys {
		if batch.ops[i] == opDelete {
			c.deleted.Add(key)
			if c.isMultiset() {
				batch.ops[i] = opNone // its row may not be here yet, so Add applies it
			}
		}
	}
}

// Chunk is the files of one key range. It may be written in any one goroutine.
type Chunk struct {
	writer *rowWriter
	// Surplus is for a multiset: how many more rows of a value the chunk has than the source had at Restart.
	Surplus map[keyindex.Key]int64
}

// NewChunk starts a chunk under the branch's present layout.
func (c *Copy) NewChunk() *Chunk {
	// Chunks begin in the order of their keys. Numbered so, the rows of joined chunks keep that order.
	const rowBits = 24
	w := c.branch.table.storage().newRowWriter(c.branch.format, copyFile)
	w.serial, c.chunks = c.chunks<<rowBits, c.chunks+1
	return &Chunk{writer: w}
}

// Write adds rows, given as one array per field of the layout.
func (c *Chunk) Write(columns []arrow.Array) error {
	return c.writer.write(c.writer.format.batch(columns))
}

// Finish makes the chunk's files durable, and returns their size.
func (c *Chunk) Finish(ctx context.Context) (bytes int64, err error) {
	if err := c.writer.drainSpool(ctx); err != nil {
		return 0, err
	}
	return c.FinishUnspooled()
}

// FinishUnspooled is Finish, but leaves on the local disk any rows that are scattered over many partitions, and counts their bytes too.
// Joined with those of other chunks, they make larger files. A chunk with such rows needs Finish before it is added.
func (c *Chunk) FinishUnspooled() (bytes int64, err error) {
	err = c.writer.finishUnspooled()
	for _, file := range c.writer.done {
		bytes += file.FileSizeBytes()
	}
	return bytes + c.Spooled(), err
}

// Spooled returns the bytes of the rows that FinishUnspooled has left.
func (c *Chunk) Spooled() int64 {
	if c.writer.spool == nil {
		return 0
	}
	return c.writer.spool.bytes
}

// Absorb takes over the rows of another chunk. Both have some spooled.
func (c *Chunk) Absorb(other *Chunk) {
	c.writer.spool.absorb(other.writer.spool)
	c.writer.done = append(c.writer.done, other.writer.done...)
}

// Discard removes the files of a chunk that is not to be published.
func (c *Chunk) Discard() { c.writer.abort() }

// Add adds a finished chunk to the branch.
func (c *Copy) Add(ctx context.Context, chunk *Chunk) error {
	b := c.branch
	if err := b.Flush(ctx); err != nil {
		return err
	}
	if err := b.load(); err != nil {
		return err
	}
	b.bulkChanges++
	earlier := slices.Clone(b.files.data)
	var added []*dataFile
	for _, file := range chunk.writer.done {
		added = append(added, b.addFile(file))
	}
	if c.isMultiset() {
		return c.applyDeletes(ctx, chunk.Surplus)
	}
	return c.dropSupersededRows(ctx, earlier, added)
}

// dropSupersededRows drops the rows of new files that the log has overtaken.
func (c *Copy) dropSupersededRows(ctx context.Context, earlier, added []*dataFile) error {
	if len(added) == 0 {
		return nil
	}
	b := c.branch
	if !c.keysRepeat {
		earlier = slices.DeleteFunc(earlier, (*dataFile).isFromCopy)
	}
	if err := b.deleteRowsOf(ctx, b, earlier, added); err != nil {
		return err
	}
	err := c.deleted.Scan(spanOfAll(added), func(entries []keyindex.Entry) error { return b.markDeleted(ctx, added, deleteKeysOf(entries, false)) })
	if err != nil || !c.keysRepeat {
		return err
	}
	return b.keepOneOfEachKey(ctx, added)
}

// keepOneOfEachKey leaves the last row in the first file that has the key. It halves the files, so that not each is held against every other.
func (b *Branch) keepOneOfEachKey(ctx context.Context, files []*dataFile) error {
	if len(files) == 1 {
		return b.keepLastOfEachKey(ctx, files[0])
	}
	first, second := files[:len(files)/2], files[len(files)/2:]
	if err := b.keepOneOfEachKey(ctx, first); err != nil {
		return err
	}
	if err := b.deleteRowsOf(ctx, b, first, second); err != nil {
		return err
	}
	return b.keepOneOfEachKey(ctx, second)
}

func (b *Branch) keepLastOfEachKey(ctx context.Context, f *dataFile) error {
	index, err := b.indexOf(ctx, f)
	if err != nil {
		return err
	}
	return index.Scan(keyindex.Everything, func(entries []keyindex.Entry) error {
		keys := deleteKeysOf(entries, false).keys
		latest := slices.Repeat([]int64{-1}, len(keys))
		return index.Find(keys, func(i int, row uint32) { // the rows of one key come in ascending order
			if latest[i] >= 0 {
				f.markDeleted(uint32(latest[i]))
			}
			latest[i] = int64(row)
		})
	})
}

// applyDeletes removes a multiset's surplus, and the rows that the log has deleted since Restart.
// A negative surplus stands for deletes that the chunk has seen, which are left out.
func (c *Copy) applyDeletes(ctx context.Context, surplus map[keyindex.Key]int64) error {
	defer c.deleted.Clear()
	b := c.branch
	err := c.deleted.Scan(keyindex.Everything, func(entries []keyindex.Entry) error {
		v := deleteKeysOf(entries, true)
		for i, key := range v.keys {
			if surplus[key] < 0 {
				seen := min(int64(v.counts[i]), -surplus[key])
				v.counts[i] -= int(seen)
				surplus[key] += seen
			}
		}
		return b.markDeleted(ctx, b.files.data, v)
	})
	if err != nil {
		return err
	}
	var v deleteKeys
	for _, key := range slices.SortedFunc(maps.Keys(surplus), keyindex.Compare) {
		if surplus[key] > 0 {
			v.keys, v.counts = append(v.keys, key), append(v.counts, int(surplus[key]))
		}
	}
	return b.markDeleted(ctx, b.files.data, v)
}

// Restart forgets a multiset's rows, which are those with the given marks, and the deletes so far.
func (c *Copy) Restart(ctx context.Context, marks map[string]string) error {
	c.deleted.Clear()
	return c.branch.Remove(ctx, marks)
}
