package rowhistory

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/pool"
	"lakesync/lakehouse/sorter"
	"lakesync/schema"
)

// A round's changes wait in a sorter. In the order of their keys they take one pass over the current
// versions, however many they are, and all that one transaction has done to a row comes together.

// lastOfEach passes on the last change of each transaction to each key, in batches of about so many bytes.
type lastOfEach struct {
	layout *schema.Layout
	bytes  int64
	apply  func([]arrow.Array) error

	held      []arrow.RecordBatch
	heldBytes int64
	// picks has the changes to pass on. A later one may yet take the place of the last, whose key is lastKey.
	picks   []batches.Pick
	lastKey keyindex.Key
}

func (l *lastOfEach) drain(ctx context.Context, changes *sorter.Sorter) error {
	if err := changes.Drain(ctx, nil, l.add); err != nil || len(l.picks) == 0 {
		return err
	}
	return l.apply(batches.Gather(l.held, l.picks, pool.Pool{}).Columns())
}

func (l *lastOfEach) add(batch arrow.RecordBatch) error {
	l.held, l.heldBytes = append(l.held, batch), l.heldBytes+batches.Size(batch)
	position := len(l.layout.Fields) - positionField
	for row, key := range keyindex.Append(nil, keyColumns(l.layout, batch.Columns())) {
		if n := len(l.picks); n > 0 && key == l.lastKey {
			if last := l.picks[n-1]; batches.Equal(l.held[last.Batch].Column(position), int(last.Row), batch.Column(position), row) {
				l.picks = l.picks[:n-1]
			}
		}
		l.picks, l.lastKey = append(l.picks, batches.Pick{Batch: int32(len(l.held) - 1), Row: int32(row)}), key
	}
	if l.heldBytes < l.bytes {
		return nil
	}
	held, settled, last := l.held, l.picks[:len(l.picks)-1], l.picks[len(l.picks)-1:]
	l.held, l.heldBytes, l.picks = []arrow.RecordBatch{batches.Gather(held, last, pool.Pool{})}, 0, []batches.Pick{{}}
	if len(settled) == 0 {
		return nil
	}
	return l.apply(batches.Gather(held, settled, pool.Pool{}).Columns())
}
