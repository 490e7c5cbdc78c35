package wide

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
	"lakesync/schema/join"
)

// step works out what some changes of the inputs do to a wide table. The inputs have them already.
//
// A root row is concerned if it has changed, or if a row that it is now joined to has. Otherwise the same rows have been joined
// all along. So the step begins at each table's changed rows, and looks up the rows that refer to them, as far as the root.
type step struct {
	plan   *join.Plan
	inputs []input
	// timelines has one for each table of the plan, which is nil without changes.
	timelines []*timeline
	wide      *lakehouse.Branch
	// batchBytes is about the memory of the root rows that are joined at once.
	batchBytes int64
	// eachMoment asks for a change for each transaction. Otherwise a row gets one, from start to end.
	eachMoment bool
	// isBuilt reports whether the wide table has got to a key. The build will bring the others.
	isBuilt func(keyindex.Key) bool
	// emit takes rows before and after some moments. Those of one key come in order.
	emit func(ctx context.Context, before, after joined, at []moment) error
}

func (s *step) run(ctx context.Context) error {
	for place, past := range s.timelines {
		if past == nil || past.changed == nil || s.plan.Tables[place].IsLookup {
			continue
		}
		const bytesForEachKey = 512
		for count, from, size := past.changed[0].Len(), 0, int(max(s.batchBytes/bytesForEachKey, 1)); from < count; from += size {
			if err := s.climb(ctx, place, batches.Slice(past.changed, from, min(from+size, count)), search{origin: place}); err != nil {
				return err
			}
		}
	}
	return nil
}

// search is the way from some changed rows to the root rows that they concern.
type search struct {
	// origin is the place of the table with those rows.
	origin int
	// through has the keys that the way has taken in some tables: in those of which a parent's row tells only a part of the key.
	through map[int]map[keyindex.Key]bool
}

// climb takes rows of one table. They have at least its key's fields.
func (s *step) climb(ctx context.Context, place int, rows []arrow.Array, way search) error {
	if place == 0 {
		return s.follow(ctx, rows, way)
	}
	child := s.inputs[place]
	parent := s.inputs[child.Parent]
	var probes []lakehouse.Probe
	for i, key := range child.Key {
		if key.InParent < 0 {
			continue
		}
		field := parent.Fields[key.InParent]
		values, err := schema.Recast(rows[i], child.Fields[i].Type, field.Type)
		if err != nil {
			return err
		}
		probes = append(probes, lakehouse.Probe{Field: field.ID, Values: values, Collation: key.Collation})
	}
	if !child.IsFoundByParent() {
		keys, err := child.keysOf(rows)
		if err != nil {
			return err
		}
		way = way.takes(place, keys)
	}
	return inBatchesOf(s.batchBytes, parent.branch.Lookup(ctx, probes, parent.FieldIDs()), func(referring []arrow.Array) error {
		return s.climb(ctx, child.Parent, referring, way)
	})
}

func (w search) takes(table int, keys []keyindex.Key) search {
	next := search{origin: w.origin, through: map[int]map[keyindex.Key]bool{table: {}}}
	for _, key := range keys {
		next.through[table][key] = true
	}
	for earlier, keys := range w.through {
		next.through[earlier] = keys
	}
	return next
}

// owns reports whether this is the one search that is to follow a row, given as it is at the end.
func (w search) owns(plan *join.Plan, last joined, row int) bool {
	for place, table := range last.tables[:w.origin+1] {
		if hasChanged := table.spans != nil && !table.spans[row].isAlways() && !plan.Tables[place].IsLookup; hasChanged != (place == w.origin) {
			return false
		}
	}
	for place, keys := range w.through {
		if !keys[last.tables[place].keys[row]] {
			return false
		}
	}
	return true
}

// follow takes root rows that a search has found.
func (s *step) follow(ctx context.Context, roots []arrow.Array, way search) error {
	j := joiner{plan: s.plan}
	for place, in := range s.inputs {
		j.finders = append(j.finders, newFinder(in, s.timelines[place]))
	}
	key := roots[:len(s.plan.Root().Key)]
	keys := keyindex.Append(nil, key)
	isOwn := func(int) bool { return true }
	if way.origin > 0 {
		if err := j.finders[0].add(roots); err != nil {
			return err
		}
		last, err := j.joinAt(ctx, key, slices.Repeat([]moment{end}, len(keys)))
		if err != nil {
			return err
		}
		isOwn = func(row int) bool { return way.owns(s.plan, last, row) }
	}
	if key = batches.Select(key, func(row int) bool { return s.isBuilt(keys[row]) && isOwn(row) }); key == nil {
		return nil
	}
	return s.replay(ctx, j, key)
}

// replay takes the rows of some root keys from the start to the end, from each moment at which one may change to the next.
func (s *step) replay(ctx context.Context, j joiner, key []arrow.Array) error {
	since := make([]moment, key[0].Len())
	before, err := j.joinAt(ctx, key, since)
	if err != nil {
		return err
	}
	if s.plan.HasLookups() { // only the wide table knows what they found
		stored, _, err := storedIn(s.wide).find(ctx, key)
		if err != nil {
			return err
		}
		before.columns, before.isPresent = stored.columns, stored.isPresent
	}
	for {
		at, isDue := make([]moment, len(since)), make([]bool, len(since))
		for row := range at {
			at[row] = before.changesAt(s.plan, row)
			if isDue[row] = at[row] != end; !s.eachMoment {
				at[row] = end
			}
		}
		if key = keptColumns(key, isDue); key == nil {
			return nil
		}
		at, since = kept(at, isDue), kept(since, isDue)
		before = joined{columns: keptColumns(before.columns, isDue), isPresent: kept(before.isPresent, isDue)}
		after, err := s.advance(ctx, j, key, before, since, at)
		if err != nil {
			return err
		}
		before, since = after, at
	}
}

// advance takes some rows from their moments to later ones.
func (s *step) advance(ctx context.Context, j joiner, key []arrow.Array, before joined, since, at []moment) (joined, error) {
	after, err := j.joinAt(ctx, key, at)
	if err != nil {
		return after, err
	}
	if s.plan.HasLookups() {
		isRootUnchanged := make([]bool, len(at))
		for row := range at {
			isRootUnchanged[row] = after.rootSince(row) <= since[row]
		}
		after.keepLookups(s.plan, before, isRootUnchanged)
	}
	return after, s.emit(ctx, before, after, at)
}
