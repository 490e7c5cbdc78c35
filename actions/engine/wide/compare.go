package wide

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// Comparison holds a wide table against its query.
//
// What a lookup join has found cannot be worked out again. So a stored row keeps it, unless its root row is seen to have changed.
type Comparison struct {
	Wide *lakehouse.Branch
	// RootMayDiffer means that the root may have rows that the wide table has never heard of. Otherwise a lookup join has left those out that are not stored.
	RootMayDiffer bool
	// Visit takes the rows that differ. It may change Wide.
	Visit func(Differences) error
	// Wanted and Stored count the rows of the query and of Wide.
	Wanted, Stored int64
}

// Differences is some rows in which a wide table differs from its query. Each has one array per field, or a value for each row.
type Differences struct {
	Stored, Wanted     []arrow.Array
	IsStored, IsWanted []bool
}

// Compare goes through the rows of a span of keys.
func (s *Scanner) Compare(ctx context.Context, span keyindex.Span, c *Comparison) error {
	stored := storedIn(c.Wide)
	var unmatched int64
	err := s.scanKeys(ctx, stored, span, func(key []arrow.Array) error {
		unmatched += int64(key[0].Len())
		return nil
	})
	if err != nil {
		return err
	}
	c.Stored += unmatched
	err = s.scan(ctx, s.inputs[0].branch, span, s.inputs[0].FieldIDs(), func(roots []arrow.Array) error {
		matched, err := s.compareRoots(ctx, roots, stored, c)
		unmatched -= matched
		return err
	})
	if err != nil || unmatched == 0 {
		return err
	}
	return s.scanKeys(ctx, stored, span, func(key []arrow.Array) error { return s.findOrphans(ctx, key, stored, c) })
}

func (s *Scanner) scanKeys(ctx context.Context, stored storedRows, span keyindex.Span, visit func([]arrow.Array) error) error {
	return s.scan(ctx, stored.branch, span, stored.FieldIDs()[:len(stored.Key)], visit)
}

func (s *Scanner) scan(ctx context.Context, branch *lakehouse.Branch, span keyindex.Span, want []schema.FieldID, visit func([]arrow.Array) error) error {
	readers, err := branch.Scan(ctx, span, want, 1)
	if len(readers) == 0 {
		return err
	}
	return inBatchesOf(s.memory/8, readers[0], visit)
}

// compareRoots returns how many of some root rows have a stored one.
func (s *Scanner) compareRoots(ctx context.Context, roots []arrow.Array, stored storedRows, c *Comparison) (matched int64, err error) {
	key := roots[:len(stored.Key)]
	have, repeated, err := stored.find(ctx, key)
	if err != nil {
		return 0, err
	}
	want, err := s.join(ctx, roots)
	if err != nil {
		return 0, err
	}
	differs := make([]bool, len(have.isPresent))
	if s.plan.HasLookups() {
		keeps := make([]bool, len(differs))
		for row, isStored := range have.isPresent {
			keeps[row] = isStored && s.showsSameRoot(have, want, row) || !isStored && s.plan.LookupsFilter() && !c.RootMayDiffer
		}
		want.keepLookups(s.plan, have, keeps)
	}
	slices.SortFunc(repeated, keyindex.Compare)
	for row, key := range keyindex.Append(nil, key) {
		_, isRepeated := slices.BinarySearchFunc(repeated, key, keyindex.Compare)
		differs[row] = isRepeated || want.differsFrom(have, row)
		if have.isPresent[row] {
			matched++
		}
		if want.isPresent[row] {
			c.Wanted++
		}
	}
	if !slices.Contains(differs, true) {
		return matched, nil
	}
	return matched, c.Visit(Differences{keptColumns(have.columns, differs), keptColumns(want.columns, differs), kept(have.isPresent, differs), kept(want.isPresent, differs)})
}

func (s *Scanner) showsSameRoot(a, b joined, row int) bool {
	for i, output := range s.plan.Outputs {
		if output.IsOfRoot && !batches.Equal(a.columns[i], row, b.columns[i], row) {
			return false
		}
	}
	return true
}

// findOrphans takes the keys of stored rows, and looks for those that the root lacks.
func (s *Scanner) findOrphans(ctx context.Context, key []arrow.Array, stored storedRows, c *Comparison) error {
	roots, err := newFinder(s.inputs[0], nil).find(ctx, key, nil)
	if err != nil {
		return err
	}
	if key = batches.Select(key, func(row int) bool { return !roots.exists[row] }); key == nil {
		return nil
	}
	have, _, err := stored.find(ctx, key)
	if err != nil {
		return err
	}
	return c.Visit(Differences{have.columns, have.columns, have.isPresent, make([]bool, len(have.isPresent))})
}
