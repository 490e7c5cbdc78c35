package sidetable

import (
	"context"
	"encoding/json"
	"hash/maphash"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/cdc/logreader"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// The key says which rejected rows are the same.
var deadLetterLayout = numbered(schema.Layout{
	Comment: "Rows and values that lakesync kept out of their targets.", Key: []string{"target_table", "source_table", "row_data"},
	Fields: []schema.Field{
		{Name: "target_table", Type: text}, {Name: "source_table", Type: text},
		{Name: "row_key", Type: text, Comment: "The source's key, as JSON"}, {Name: "row_data", Type: text, Comment: "The whole row, as JSON"},
		{Name: "reason", Type: text}, {Name: "source_position", Type: text, Comment: "Of its transaction, or of the copy that read it"},
		{Name: "source_time", Type: instant, Comment: "Of its transaction; NULL for a row that was read from the table"},
		{Name: "rejected_at", Type: instant},
	},
})

func deadLetterColumns(target string, letters []transform.DeadLetter, position func(transform.DeadLetter) string) []arrow.Array {
	out, now := schema.NewRowBuilder(deadLetterLayout), time.Now()
	for _, l := range letters {
		var sourceTime *time.Time
		if l.Time != 0 {
			sourceTime = new(time.UnixMicro(l.Time))
		}
		out.Add(target, l.Source, l.Key, l.Document, l.Reason, position(l), sourceTime, &now)
	}
	return out.Finish()
}

// DeadLetters writes one target's.
//
// A rejected change is known by its transaction. A copied row, an incomplete row and a nulled value are known only by their
// values, so the table is searched for them. Any target may meet a nulled value, so those cost nothing until one does: they wait in a spool for the next round.
type DeadLetters struct {
	set      *Set
	target   string
	origins  func() []Origin
	counters *status.Counters
	// cursor is nil until the target needs it.
	cursor *cursor
	held   Spool
	// seen keeps a row that is written again and again from getting a dead letter each time.
	seen map[[2]uint64]struct{}
}

// NewDeadLetters returns a target's. origins lists the target's source tables.
func (s *Set) NewDeadLetters(target string, origins func() []Origin, counters *status.Counters) *DeadLetters {
	return &DeadLetters{set: s, target: target, origins: origins, counters: counters, held: s.NewSpool()}
}

// Open precedes any rejected row. It writes nothing.
func (d *DeadLetters) Open(ctx context.Context) error {
	if d.cursor != nil {
		return nil
	}
	c, err := d.set.openCursor(ctx, state.DeadLetterTable, state.DeadLetterKind, d.target, d.origins)
	if err != nil {
		return err
	}
	d.cursor, c.counters = c, d.counters
	d.counters.HasDeadLetters(c.stored)
	return nil
}

// HasAny reports whether the target, which is open, has ever had one.
func (d *DeadLetters) HasAny() bool { return d.cursor.rows() > 0 }

// EverHadAny is HasAny for a target that need not be open. It counts those that wait for a round too.
func (d *DeadLetters) EverHadAny(ctx context.Context) (bool, error) {
	if d.cursor != nil || !d.held.records.Drained() {
		return !d.held.records.Drained() || d.HasAny(), nil
	}
	t, err := openTable(ctx, d.set.lake, state.DeadLetterTable, state.DeadLetterKind)
	if err != nil {
		return false, err
	}
	defer t.rows.Close()
	return t.stored().Cursors[d.target].Rows > 0, nil
}

// AddLogged takes what became of some changes of a log, whose transactions are commits.
func (d *DeadLetters) AddLogged(log *logreader.Cursor, out transform.Output, commits []cdc.Position) error {
	rejected := slices.DeleteFunc(out.Rejected, func(l transform.DeadLetter) bool { return d.cursor.through.Has(log, commits[l.Row]) })
	if len(rejected) > 0 {
		err := d.cursor.add(deadLetterColumns(d.target, rejected, func(l transform.DeadLetter) string { return positionText(commits[l.Row]) }))
		if err != nil {
			return err
		}
	}
	if err := d.held.add(rejectedTag, out.Incomplete); err != nil {
		return err
	}
	return d.holdNulled(out.Nulled)
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func (d *DeadLetters) holdNulled(letters []transform.DeadLetter) error {
	const maxSeen = 1 << 16 // beyond that a dead letter may be repeated, but none is lost
	return d.held.add(nulledTag, slices.DeleteFunc(letters, func(l transform.DeadLetter) bool {
		if d.seen == nil || len(d.seen) >= maxSeen {
			d.seen = map[[2]uint64]struct{}{}
		}
		identity := l.Source + "\x00" + l.Document
		digest := [2]uint64{maphash.String(seeds[0], identity), maphash.String(seeds[1], identity)}
		_, repeated := d.seen[digest]
		d.seen[digest] = struct{}{}
		return repeated
	}))
}

// AddCopied takes those of a chunk, which is used at a position.
func (d *DeadLetters) AddCopied(ctx context.Context, chunk Spool, position cdc.Position) error {
	add := d.newAdder(ctx, position.String)
	return chunk.drain(func(tag byte, letters []transform.DeadLetter) error {
		if tag == nulledTag {
			return d.holdNulled(letters)
		}
		return add(letters)
	})
}

// WriteHeld precedes a round, at which the target stands at a position.
func (d *DeadLetters) WriteHeld(ctx context.Context, position func() string) error {
	if d.held.records.Drained() {
		return nil
	}
	if err := d.Open(ctx); err != nil {
		return err
	}
	if err := d.cursor.table.create(ctx); err != nil {
		return err
	}
	d.seen = nil
	add := d.newAdder(ctx, position)
	return d.held.drain(func(tag byte, letters []transform.DeadLetter) error {
		before := d.cursor.added
		err := add(letters)
		if tag == nulledTag {
			d.cursor.nulled += d.cursor.added - before
		}
		return err
	})
}

// newAdder returns the function that writes those dead letters which the table lacks at its first call.
func (d *DeadLetters) newAdder(ctx context.Context, position func() string) func([]transform.DeadLetter) error {
	var deduplicate func([]arrow.Array) ([]arrow.Array, error)
	return func(letters []transform.DeadLetter) (err error) {
		if deduplicate == nil {
			deduplicate, err = d.cursor.table.rows.Deduplicator(ctx)
		}
		if err != nil {
			return err
		}
		at := position()
		columns, err := deduplicate(deadLetterColumns(d.target, letters, func(transform.DeadLetter) string { return at }))
		if err != nil {
			return err
		}
		return d.cursor.add(columns)
	}
}

// Close drops those that wait for a round.
func (d *DeadLetters) Close() { d.held.Discard() }

// AddMalformed writes the dead letters for a stream's messages that could not be read, and so have no target.
func (s *Set) AddMalformed(ctx context.Context, log *logreader.Cursor, messages []cdc.Malformed, counters *status.Counters) error {
	t, err := s.open(ctx, state.DeadLetterTable, state.DeadLetterKind)
	if err != nil {
		return err
	}
	if err := t.create(ctx); err != nil {
		return err
	}
	var c *cursor
	address := log.Source.Address()
	name := s.job.Name + "/" + address
	if i := slices.IndexFunc(t.cursors, func(c *cursor) bool { return c.target == name }); i >= 0 {
		c = t.cursors[i]
	} else if c, err = s.openCursor(ctx, t.name, t.kind, name, func() []Origin { return []Origin{{Log: log}} }); err != nil {
		return err
	}
	c.counters = counters
	var letters []transform.DeadLetter
	for i, m := range messages {
		if !c.through.Has(log, m.Commit) {
			letters = append(letters, transform.DeadLetter{Row: i, Source: address, Document: m.Document, Reason: m.Reason, Time: m.Time})
		}
	}
	return c.add(deadLetterColumns("", letters, func(l transform.DeadLetter) string { return messages[l.Row].Commit.String() }))
}

// CommitDeadLetters is for a repair. It commits those of a target's dead letters, as read at a position, that the table lacks.
func CommitDeadLetters(ctx context.Context, lake *lakehouse.Lake, target string, position cdc.Position, letters []transform.DeadLetter) error {
	t, err := openTable(ctx, lake, state.DeadLetterTable, state.DeadLetterKind)
	if err != nil {
		return err
	}
	defer t.rows.Close()
	if err := t.create(ctx); err != nil {
		return err
	}
	deduplicate, err := t.rows.Deduplicator(ctx)
	if err != nil {
		return err
	}
	at := position.String()
	columns, err := deduplicate(deadLetterColumns(target, letters, func(transform.DeadLetter) string { return at }))
	if err != nil || columns == nil {
		return err
	}
	if err := t.rows.Append(columns); err != nil {
		return err
	}
	_, err = t.rows.Commit(ctx, at, func(stored json.RawMessage) (json.RawMessage, error) {
		latest := state.DecodeSideTable(stored)
		cursor := latest.Cursors[target]
		cursor.Rows += int64(columns[0].Len())
		latest.Cursors[target] = cursor
		return json.Marshal(latest)
	})
	return err
}
