package cdc

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
)

// ErrFenced means that another run has opened the same Producer.
var ErrFenced = errors.New("another run has taken over")

// ErrCannotReplay means that a TopicWriter's messages, as far as they can be read, do not tell all that it has sent.
var ErrCannotReplay = errors.New("the messages cannot be read back")

// Topics is where a job writes changes as messages.
type Topics interface {
	// Address names the stream of a table.
	Address(table schema.Name) string
	// Open shuts out any earlier run, and undoes what that has not committed. It serves for as long as ctx lasts.
	Open(ctx context.Context) (Producer, error)
	// WriteNote replaces one of the job's notes for people. It is no part of a transaction, and shuts out no run.
	WriteNote(ctx context.Context, name string, note json.RawMessage) error
	// ReadNotes returns them by name.
	ReadNotes(ctx context.Context) (map[string]json.RawMessage, error)
}

// Producer takes messages and the job's state in transactions. One goroutine uses it.
type Producer interface {
	// State returns all that was committed before it was opened.
	State() map[string]json.RawMessage
	// Writers returns one for each table, and creates the streams that are missing.
	Writers(tables []schema.Name) ([]TopicWriter, error)
	// Commit shows all that was sent, together with changes to the state, in which nil removes a key.
	Commit(state map[string]json.RawMessage) error
	Close()
}

// TopicWriter is the stream of one table.
type TopicWriter interface {
	// Form tells all that decides where and how a row's messages go, apart from the layout.
	Form() string
	// IsEmpty reports whether the stream has never had a message.
	IsEmpty() bool
	SetLayout(layout *schema.Layout)
	// Send takes changes with their old rows and commits, and one array per field of the layout.
	Send(columns []arrow.Array, changes Changes) error
	// SendCopied takes rows that were read from the table, as it was at a position.
	SendCopied(columns []arrow.Array, at Position) error
	// Truncate voids all earlier messages.
	Truncate(at Position) error

	// Offsets tells where the stream ends. It and Replay may be called only while all that was sent is committed.
	Offsets() json.RawMessage
	// Replay reads back the messages after some earlier Offsets, which no truncation has followed, or with nil all
	// that are not void. apply gets one array per field of the layout. A deleted row may have only its key.
	Replay(ctx context.Context, after json.RawMessage, apply func(columns []arrow.Array, deleted []bool) error) error
}
