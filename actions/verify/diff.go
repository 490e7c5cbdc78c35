package verify

import (
	"maps"
	"slices"

	"lakesync/lakehouse/keyindex"
	"lakesync/lakehouse/pool"
	"lakesync/schema"
)

// The note of a source's row has these bits, or a stream's those of a change, below the number of its chunk, from 1.
const isRejected, chunkShift = 1, 2

// isSurplus marks an entry of the log's side that is no change. Its digest is a counter's surplus of the key.
const isSurplus = 1 << 31

func (f *route) sourceEntries(p schema.Projected, chunk uint32) []entry {
	entries := f.entries(p.Columns, func(int) uint32 { return chunk << chunkShift })
	if p.Rejects == nil {
		return entries
	}
	kept := entries[:0]
	for row, e := range entries {
		reject, rejected := p.Rejects[row]
		if rejected {
			e.note |= isRejected
		}
		if !reject.Keyless {
			kept = append(kept, e)
		}
	}
	return kept
}

// tally is all that was seen of one key.
type tally struct {
	rowID
	// expected counts the rows that the source should have, and digest is that of the last.
	expected, found int32
	digest          uint64
	chunk           uint32
	matched, late   bool
	// fixedMatched is matched for the fields that no cascade updates, and fixed their digest.
	fixedMatched bool
	fixed        uint32
	route        uint32
	// cascaded means that the source has shown the key as a cascade after low leaves it.
	cascaded bool
	// latest is the digest of the source's last row, and deleted means that a stream has a delete.
	deleted bool
	latest  uint64
}

func (k *tally) take(t *table, from side, e entry, keepsDeleted bool) {
	upsert := t.snapshot.Layout.Mode == schema.Upsert
	k.route = e.route
	switch {
	case from == cascadeSide:
		k.takeCascaded(t, e)
	case from == sourceSide && e.note&isRejected != 0:
		if k.found == 0 {
			k.chunk = e.note >> chunkShift
		}
	case from == sourceSide:
		k.found, k.chunk, k.matched = k.found+1, e.note>>chunkShift, k.matched || e.digest == k.digest
		k.latest, k.fixedMatched = e.digest, e.fixed == k.fixed
	case from == logSide && e.note&isSurplus != 0:
		// With a negative surplus, the scan may have had no row whose digest could match.
		k.found -= int32(e.digest)
		k.matched = int32(e.digest) < 0
	case from == logSide && e.note&isLate != 0:
		k.late = true
	case from == logSide && e.note&isDelete != 0:
		if keepsDeleted {
			return
		}
		k.expected = max(k.expected-1, 0)
		if upsert {
			k.expected = 0
		}
	case from == logSide && upsert:
		k.expected, k.digest, k.fixed = 1, e.digest, e.fixed
	default:
		k.expected, k.digest, k.fixed = k.expected+1, e.digest, e.fixed
	}
}

// verdict returns how the key differs, and in how many rows. A stream has every version of an append-only target's, and so their number.
func (k *tally) verdict(mode schema.Mode, replayed bool) (Kind, int64) {
	if replayed && mode == schema.Append {
		mode = schema.Multiset
	}
	found, expected := int64(k.found), int64(k.expected)
	switch {
	case mode != schema.Multiset && found > 0 && expected > 0:
		// Several rows of the source may share a key. Of an upsert's, the lake must have just one.
		if !k.matched || mode == schema.Upsert && expected > 1 {
			return Changed, 1
		}
	case mode != schema.Multiset && found > 0:
		return Missing, 1
	case found > expected:
		return Missing, found - expected
	case found < expected:
		return Extra, expected - found
	case found > 0 && !k.matched:
		return Changed, found
	}
	return "", 0
}

// diff tallies a partition at a time.
func (c *comparison) diff(spill *hashSpill) error {
	err := pool.New(c.Parallelism).Each(partitions, func(number int) error { return c.diffPartition(spill, number) })
	for _, t := range withoutFailed(c.tables) {
		t.fail(t.checkMovedSeen())
	}
	for _, t := range withoutFailed(c.tables) {
		t.diffed = len(t.suspects) == 0
	}
	return err
}

// diffPartition first splits one that is too long for the memory. What is still too long after two splits is the entries of a few keys.
func (c *comparison) diffPartition(spill *hashSpill, number int) error {
	const bytesPerKey, mostSplits = 160, 2
	length, most := spill.length(number), max(int(c.BufferBytes/2/bytesPerKey)/c.Parallelism, pageLength)
	if length <= most || spill.level == mostSplits {
		return c.tallyPartition(spill, number, min(length, most))
	}
	finer, err := spill.split(number)
	if err != nil {
		return err
	}
	defer finer.close()
	for number := range partitions {
		if err := c.diffPartition(finer, number); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) tallyPartition(spill *hashSpill, number, room int) error {
	tallies, places := make([]tally, 0, room), make(map[rowID]int32, room)
	for from := range sides {
		err := spill.read(number, from, func(entries []entry) error {
			for _, e := range entries {
				t := c.tables[e.table]
				if t.err != nil {
					continue
				}
				place, known := places[e.id()]
				if !known {
					place = int32(len(tallies))
					places[e.id()], tallies = place, append(tallies, tally{rowID: e.id()})
				}
				if from == sourceSide && c.Streams != nil {
					tallies[place].takeReplayed(t, e, c.KeepsDeleted(t.snapshot.Layout))
				} else {
					tallies[place].take(t, from, e, c.KeepsDeleted(t.snapshot.Layout))
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for i := range tallies {
		k, t := &tallies[i], c.tables[tallies[i].table]
		if c.Streams != nil {
			t.update(func() { t.counts.Source += int64(k.found) })
		}
		if kind, rows := k.verdict(t.snapshot.Layout.Mode, c.Streams != nil); k.late || rows > 0 {
			t.update(func() { c.record(t, k, kind, rows) })
		}
	}
	return nil
}

// suspect is a key that differs.
type suspect struct {
	kind Kind
	rows int64
	// chunk is the number of the one that had it, or 0. inSource is false if that row was rejected.
	chunk    uint32
	inSource bool
	// wanted counts the rows that a repair needs of a stream, and digest is that of an upsert's.
	wanted int64
	digest uint64
	// reread is set once the second reading has found it.
	reread bool
	// overtaken is set if the log has touched it since low.
	overtaken bool
	// deferred leaves it to a later comparison.
	deferred bool
	// written is what a repair has of it, and vanished means that the source has since lost that.
	written  contents
	vanished bool
	// audited is set once the changelog has its repair.
	audited bool
	detail  *detail // of a listed one
}

func (c *comparison) record(t *table, k *tally, kind Kind, rows int64) {
	const bytesPerSuspect = 160
	hasRoom := func() bool {
		enough := c.room.Add(-bytesPerSuspect) >= 0
		t.overflowed = t.overflowed || !enough
		return enough
	}
	// The log adds to a multiset's count, and so leaves a wrong one wrong. A stream is replayed just up to low, so its count is known.
	isMultiset := t.snapshot.Layout.Mode == schema.Multiset
	isWrongCount := isMultiset && c.Streams != nil && rows > 0
	switch {
	case k.late && !isWrongCount, k.cascaded && k.expected <= 1:
		t.counts.Rewritten++
		t.busy = t.busy || isMultiset && c.Streams == nil
	case kind == Extra && t.snapshot.MayKeep && !k.deleted:
		t.counts.Kept += rows
	case kind == Missing && t.snapshot.MayLack:
		t.counts.LeftOut += rows
	case t.routes[k.route].doubtExplains(k, kind):
		t.routes[k.route].doubted += rows
	default:
		*t.counts.of(kind) += rows
		if len(t.suspects) <= c.Listed || hasRoom() {
			s := &suspect{kind: kind, rows: rows, chunk: k.chunk, inSource: k.found > 0, wanted: int64(k.found), digest: k.latest, overtaken: k.late}
			t.suspects[k.key] = s
			if t.snapshot.Layout.Mode == schema.Append { // a repair can only add to it
				s.wanted, s.deferred = rows, kind == Extra
			}
		}
	}
}

func (c *Counts) of(kind Kind) *int64 {
	switch kind {
	case Missing:
		return &c.Missing
	case Extra:
		return &c.Extra
	default:
		return &c.Changed
	}
}

func (t *table) sortedSuspects() []keyindex.Key {
	return slices.SortedFunc(maps.Keys(t.suspects), keyindex.Compare)
}
