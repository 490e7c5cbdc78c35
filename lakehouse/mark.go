package lakehouse

import (
	"context"
	"fmt"
	"iter"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
)

// Mark has the branch remember its rows as they are now, for LookupAtMark. It must have no buffered changes.
// Until Unmark it may take Apply, Flush and Lookup, but no commit.
func (b *Branch) Mark() error {
	if len(b.buffer.batches) > 0 {
		return fmt.Errorf("mark the rows of %s: some are not in files", b.table)
	}
	if err := b.load(); err != nil {
		return err
	}
	for _, f := range b.files.data {
		f.diedSinceMark = roaring.New()
	}
	return nil
}

// Unmark forgets any mark.
func (b *Branch) Unmark() {
	for _, f := range b.files.data {
		f.diedSinceMark = nil
	}
}

// LookupAtMark is Lookup among the rows that the branch had at its mark.
func (b *Branch) LookupAtMark(ctx context.Context, by []Probe, want []schema.FieldID) iter.Seq2[[]arrow.Array, error] {
	return b.lookUp(ctx, by, want, true)
}
