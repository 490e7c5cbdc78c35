package engine

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/schema"
)

// DeadLetterTable takes the rejected rows of all jobs of a database.
const DeadLetterTable = schema.ReservedPrefix + "dead_letters"

const letterKind = "dead letters"

var (
	text    = schema.String.Type()
	instant = schema.Instant.Type()
)

// The key says which rejected rows are the same.
var letterLayout = journalLayout(schema.Layout{
	Comment: "Rows and values that lakesync kept out of their targets.", Key: []string{"target_table", "source_table", "row_data"},
	Fields: []schema.Field{
		{Name: "target_table", Type: text}, {Name: "source_table", Type: text},
		{Name: "row_key", Type: text, Comment: "The source's key, as JSON"}, {Name: "row_data", Type: text, Comment: "The whole row, as JSON"},
		{Name: "reason", Type: text}, {Name: "source_position", Type: text, Comment: "Of its transaction, or of the copy that read it"},
		{Name: "source_time", Type: instant, Comment: "Of its transaction; NULL for a row that was read from the table"},
		{Name: "rejected_at", Type: instant},
	},
})

// Letter is a rejected row.
type Letter struct {
	// Row is its place in its batch.
	Row                   int `json:"-"`
	Source, Key, Document string
	Reason                string
	// Time is that of its transaction in microseconds, or zero for a row that was read from its table.
	Time     int64 `json:",omitempty"`
	position string
}

// Letters describes the rejects of a batch, in order.
func Letters(shard schema.Shard, rows schema.Rows, rejects map[int]schema.Reject) (letters []Letter) {
	for _, row := range slices.Sorted(maps.Keys(rejects)) {
		letters = append(letters, Letter{Row: row, Source: shard.Label, Key: keyOf(shard.Table, rows, row), Document: shard.Document(rows, row), Reason: rejects[row].Reason})
	}
	return letters
}

func keyOf(table *schema.Table, rows schema.Rows, row int) string {
	if len(table.Key) == 0 {
		return ""
	}
	return table.Document(rows, row, table.Key...)
}

func letterColumns(target string, letters []Letter) []arrow.Array {
	out, now := schema.NewRowBuilder(letterLayout), time.Now()
	for _, l := range letters {
		var sourceTime *time.Time
		if l.Time != 0 {
			sourceTime = new(time.UnixMicro(l.Time))
		}
		out.Add(target, l.Source, l.Key, l.Document, l.Reason, l.position, sourceTime, &now)
	}
	return out.Finish()
}

// postRejects writes the letters for changes from the log.
func (sh *shard) postRejects(changes cdc.Changes, rejects map[int]schema.Reject) error {
	if rejects == nil {
		return nil
	}
	t := sh.target
	onlyKeys := changes.OnlyKeys()
	letters := slices.DeleteFunc(Letters(sh.described(), changes.Rows, rejects), func(l Letter) bool { return onlyKeys[l.Row] })
	if len(letters) == 0 {
		return nil
	}
	t.rejects.rejected += int64(len(letters))
	letters = slices.DeleteFunc(letters, func(l Letter) bool { return t.letters.has(sh.server, changes.Commits[l.Row]) })
	for i, l := range letters {
		letters[i].position, letters[i].Time = positionText(changes.Commits[l.Row]), changes.Times[l.Row]
	}
	return t.letters.add(letterColumns(t.name, letters))
}

// postMalformed writes the letters for messages that could not be read, and so have no target.
func (r *run) postMalformed(ctx context.Context, s *server, messages []cdc.Malformed) error {
	if messages == nil {
		return nil
	}
	if s.malformed == nil {
		a := &account{name: r.Job + "/" + s.Address(), servers: func() []*server { return []*server{s} }, tally: &r.progress.malformed}
		if err := r.openAccount(ctx, a, DeadLetterTable, letterKind, letterLayout, false); err != nil {
			return err
		}
		if err := a.journal.create(ctx); err != nil {
			return err
		}
		s.malformed = a
	}
	var letters []Letter
	for _, m := range messages {
		if !s.malformed.has(s, m.Commit) {
			letters = append(letters, Letter{Source: s.Address(), Document: m.Document, Reason: m.Reason, position: m.Commit.String(), Time: m.Time})
		}
	}
	if err := s.malformed.add(letterColumns("", letters)); err != nil {
		return err
	}
	return r.relieveMemory(ctx)
}

// hold keeps the letters for some rows of a chunk until it is published.
func (c *chunk) hold(shard schema.Shard, rows schema.Rows, rejects map[int]schema.Reject) error {
	c.rejected += int64(len(rejects))
	if err := spoolLetters(c.letters, rejectedTag, Letters(shard, rows, rejects)); err != nil {
		return err
	}
	return spoolLetters(c.letters, nulledTag, nulledLetters(shard, rows, func(row int) bool { return rejects[row].Reason == "" }))
}

// The kinds of letters in a spool.
const (
	rejectedTag byte = iota
	nulledTag
)

func spoolLetters(spool *cdc.Spool, tag byte, letters []Letter) error {
	if len(letters) == 0 {
		return nil
	}
	encoded, err := json.Marshal(letters)
	if err != nil {
		return err
	}
	return spool.Append(tag, encoded)
}

// drainLetters empties a spool.
func drainLetters(spool *cdc.Spool, visit func(tag byte, letters []Letter) error) error {
	defer spool.Reset()
	for !spool.Drained() {
		tag, encoded, err := spool.Next()
		if err != nil {
			return err
		}
		var letters []Letter
		if err := json.Unmarshal(encoded, &letters); err != nil {
			return err
		}
		if err := visit(tag, letters); err != nil {
			return err
		}
	}
	return nil
}

// postCopied writes a chunk's letters. No position tells whether such a row has one
// already, from the log or an earlier copy, so its values have to.
func (t *target) postCopied(ctx context.Context, c *chunk, position cdc.Position) error {
	t.rejects.rows += c.rows
	t.rejects.rejected += c.rejected
	post := t.newPoster(ctx, position.String)
	return drainLetters(c.letters, func(tag byte, letters []Letter) error {
		if tag == nulledTag {
			return t.nulled.add(letters)
		}
		return post(letters)
	})
}

// newPoster returns the function that writes those letters which the journal lacks at its first call.
func (t *target) newPoster(ctx context.Context, position func() string) func([]Letter) error {
	var sieve func([]arrow.Array) ([]arrow.Array, error)
	return func(letters []Letter) (err error) {
		if sieve == nil {
			if sieve, err = t.letters.journal.Deduplicator(ctx); err != nil {
				return err
			}
		}
		columns, err := sieve(letterColumns(t.name, readAt(position(), letters)))
		if err != nil {
			return err
		}
		return t.letters.add(columns)
	}
}

func readAt(position string, letters []Letter) []Letter {
	for i := range letters {
		letters[i].position = position
	}
	return letters
}

// Post writes the letters that a target's rows, as read at a position, do not have yet.
func (s *Survey) Post(ctx context.Context, target string, position cdc.Position, letters []Letter) error {
	j, err := openJournal(ctx, s.lake, DeadLetterTable, letterKind, letterLayout)
	if err != nil {
		return err
	}
	defer j.Close()
	if err := j.create(ctx); err != nil {
		return err
	}
	sieve, err := j.Deduplicator(ctx)
	if err != nil {
		return err
	}
	columns, err := sieve(letterColumns(target, readAt(position.String(), letters)))
	if err != nil || columns == nil {
		return err
	}
	if err := j.Append(columns); err != nil {
		return err
	}
	_, err = j.commit(ctx, position.String(), func(latest map[string]accountState) error {
		latest[target] = accountState{Rows: latest[target].Rows + int64(columns[0].Len()), Through: latest[target].Through}
		return nil
	})
	return err
}
