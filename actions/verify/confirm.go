package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"lakesync/cdc"
	"lakesync/schema"
)

// The log does not tell whether a cascade has reached a row that a repair has read, and neither do the target's
// rows, which are wrong there. So once a parent has changed, the source is asked again. A row that it shows alike
// before the position of the target's commit and after it is right at that position.

// contents is the source's rows with one key.
type contents struct {
	rows   int32
	digest uint64
}

func (c *contents) add(digest uint64) { c.rows, c.digest = c.rows+1, c.digest+digest }

// confirmation is what a repair has asked the source so far.
type confirmation struct {
	// chunks is how many the last reading had, and took how long that was.
	chunks int
	took   time.Duration
	// unpaid counts the rows read. The throttle waits until the commit, which has to get in between two of the sync's.
	unpaid int64
}

// confirm defers the suspects that a cascade has reached since the repair read them.
func (c *comparison) confirm(ctx context.Context, t *table, r *repair) error {
	if !slices.ContainsFunc(t.routes, func(f *route) bool { return len(f.ForeignKeys)+len(f.Definition.Schema().ForeignKeys) > 0 }) {
		return nil
	}
	c.follow(ctx, []*table{t}, endOfLog(ctx), c.watch)
	if t.err != nil || !slices.ContainsFunc(t.routes, func(f *route) bool { return f.lastParent != nil && !c.low[f.Source].Covers(f.lastParent) }) {
		return t.err
	}
	if r.took > c.CommitInterval/2 && r.chunks > 1 {
		t.deferChunks(r.chunks / 2)
	}
	began, numbers := time.Now(), t.chunksToConfirm()
	present, err := c.readContents(ctx, t, r, numbers)
	if err != nil {
		return err
	}
	r.chunks, r.took = len(numbers), time.Since(began)
	for _, s := range t.suspects {
		if s.holds() && present[s] != s.written {
			s.deferred, s.vanished = true, present[s].rows == 0
		}
	}
	return nil
}

// chunksToConfirm returns the numbers of those that have the repair's rows, or may have got one that it removes.
func (t *table) chunksToConfirm() []uint32 {
	numbers, anywhere := map[uint32]bool{}, false
	for _, s := range t.suspects {
		if s.holds() && s.chunk > 0 {
			numbers[s.chunk] = true
		}
		anywhere = anywhere || s.holds() && s.chunk == 0
	}
	for i, part := range t.chunks {
		if anywhere && part.route.keysMayMove() {
			numbers[uint32(i+1)] = true
		}
	}
	return slices.Sorted(maps.Keys(numbers))
}

// deferChunks leaves all but the first so many to another pass.
func (t *table) deferChunks(keep int) {
	numbers := t.chunksToConfirm()
	if len(numbers) <= keep {
		return
	}
	for _, s := range t.suspects {
		if s.chunk >= numbers[keep] && !s.audited {
			s.deferred, t.overflowed = true, true
		}
	}
}

// readContents returns the suspects' rows in some chunks, as of the log that the routes have read or later.
func (c *comparison) readContents(ctx context.Context, t *table, r *repair, numbers []uint32) (map[*suspect]contents, error) {
	visible := map[cdc.Source]bool{}
	for _, f := range t.routes {
		if visible[f.Source] {
			continue
		}
		visible[f.Source] = true
		if err := f.Source.(cdc.Database).AwaitVisible(ctx, f.at); err != nil {
			return nil, err
		}
	}
	present := map[*suspect]contents{}
	var readers errgroup.Group
	readers.SetLimit(c.Parallelism)
	for _, number := range numbers {
		part := t.chunks[number-1]
		readers.Go(func() error {
			read, err := part.read(ctx, func(_ schema.Rows, p schema.Projected) error {
				_, sums, _ := t.keys(p.Columns)
				t.withSuspects(p.Columns, func(row int, s *suspect) {
					found := present[s]
					found.add(sums[row])
					present[s] = found
				})
				return nil
			})
			t.update(func() { r.unpaid += read })
			return err
		})
	}
	return present, readers.Wait()
}

// confirmCommitted fails if a cascade has reached a repaired row by now. It may have come just before the commit,
// and a sync that did not find the row has then gone past it without a commit of its own to conflict with.
func (c *comparison) confirmCommitted(ctx context.Context, t *table, r *repair) error {
	var repaired []*suspect
	for _, s := range t.suspects {
		if s.holds() {
			repaired = append(repaired, s)
		}
	}
	r.took = 0 // no commit waits for this reading
	if err := c.confirm(ctx, t, r); err != nil {
		return err
	}
	if slices.ContainsFunc(repaired, func(s *suspect) bool { return s.deferred }) {
		return fmt.Errorf("%w: a cascade has reached a repaired row", errMoved)
	}
	return c.throttle.Wait(ctx, r.unpaid)
}
