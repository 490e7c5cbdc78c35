package keyindex

import (
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse/cache"
)

// Bag is a collection of keys, repeats included, that may outgrow memory.
// Unlike an index it cannot be derived again, so it spills to scratch space, which is never evicted.
type Bag struct {
	budget *Budget
	recent []Key
	runs   []run
}

// run is a segment of a bag, in memory or in an extent.
type run struct {
	span     Span
	resident []uint64
	extent   *cache.Extent
	length   int // in words
}

// bagSpace spares each bag a descriptor. Every table that is being copied has one.
var bagSpace cache.Arena

// NewBag returns an empty bag.
func (c Cache) NewBag() *Bag { return &Bag{budget: c.Budget} }

// Add adds a key, which takes memory until Spill.
func (b *Bag) Add(key Key) { b.recent = append(b.recent, key) }

// Spill moves the keys added since the last call under the budget's memory, or else to scratch space.
func (b *Bag) Spill() error {
	for keys := range slices.Chunk(b.recent, segmentRows) {
		if err := b.addRun(encodeSegment(keys, 0)); err != nil {
			return fmt.Errorf("keep the keys that were deleted during a copy: %w", err)
		}
		b.recent = b.recent[len(keys):]
	}
	b.recent = nil
	return nil
}

func (b *Bag) addRun(words []uint64) (err error) {
	s, _ := decodeSegment(words)
	r := run{span: s.span(), length: len(words)}
	if len(words) <= residentRows && b.budget.memory.Load() > 0 {
		r.resident = words
		b.budget.memory.Add(-8 * int64(len(words)))
	} else {
		r.extent, err = bagSpace.Reserve(b.budget.disk.Dir(), 8*int64(len(words)))
		if err != nil {
			return err
		}
		if _, err = r.extent.Writer().Write(arrow.GetBytes(words)); err != nil {
			r.extent.Close()
			return err
		}
	}
	b.runs = append(b.runs, r)
	return nil
}

// Scan delivers the keys in span, in sorted batches.
func (b *Bag) Scan(span Span, visit func([]Entry) error) error {
	if err := b.Spill(); err != nil {
		return err
	}
	var buffer []uint64
	for _, r := range b.runs {
		if !r.span.Overlaps(span) {
			continue
		}
		words := r.resident
		if words == nil {
			buffer = slices.Grow(buffer[:0], r.length)[:r.length]
			if _, err := io.ReadFull(r.extent.Reader(), arrow.GetBytes(buffer)); err != nil {
				return fmt.Errorf("read the keys that were deleted during a copy: %w", err)
			}
			words = buffer
		}
		if err := scanSegments(words, span, visit); err != nil {
			return err
		}
	}
	return nil
}

// Clear empties the bag.
func (b *Bag) Clear() {
	for _, r := range b.runs {
		b.budget.memory.Add(8 * int64(len(r.resident)))
		if r.extent != nil {
			r.extent.Close()
		}
	}
	b.recent, b.runs = nil, nil
}
