package cdc

import (
	"context"
	"errors"
)

// ErrReassigned means that an Assignment no longer holds, and a new one has to be taken.
var ErrReassigned = errors.New("the topics have been reassigned")

// Stream is a log with no tables behind it to copy, such as a Kafka topic. A table
// makes itself known by a Replaced event, before its first change. Its definition
// then only grows, until it is truncated.
//
// A stream may have several partitions, so of two positions neither need cover the other.
type Stream interface {
	Source
	// Earliest returns the position before all that the stream still has, and whether that is all it ever had.
	Earliest() (position Position, whole bool)
	// NearestAvailable returns a position as it is, unless it is lost. It then returns the nearest from which the stream leads on.
	// CheckPositions passes a lost position if the user allows that.
	NearestAvailable(ctx context.Context, saved Position) (position Position, lost bool, err error)
	// Earlier returns the latest position that both cover, and Later the earliest that
	// covers both. Both return a if b is from another stream of the same name.
	Earlier(a, b Position) Position
	Later(a, b Position) Position
	// ResetDefinition returns the table with a definition that its next change will replace.
	ResetDefinition(table Table) Table
}

// Streams are all that a job reads. Processes of one group divide them.
type Streams interface {
	// Group is empty for a process that reads them all.
	Group() string
	// Join returns this process's assignment, for as long as ctx lasts. It stays in the group until Leave.
	Join(ctx context.Context) (Assignment, error)
	Leave()
	// Peek returns them all, and leaves the group alone.
	Peek(ctx context.Context) (Assignment, error)
}

// Assignment is the streams that a process reads, until the group or the set of streams changes.
type Assignment interface {
	Streams() []Stream
	// Has reports whether a stream is among the job's, whoever reads it, as of the last Relist or discovery.
	Has(address string) bool
	Relist(ctx context.Context) error
	// Origins returns where each of the job's streams begins by the startup mode.
	Origins(ctx context.Context) (map[string]Position, error)
	// Outdated is closed once it is time for a new assignment.
	Outdated() <-chan struct{}
	// Confirm fails with ErrReassigned unless the group, when asked, has given none of it to another.
	Confirm(ctx context.Context) error
	// Tie has the next assignment contain all of these streams, or none.
	Tie(addresses []string)
	// Acknowledge tells the group how far the lake has got. Nothing depends on it.
	Acknowledge(ctx context.Context, positions map[string]Position) error
	Close()
}

// Malformed is a message that could not be read.
type Malformed struct {
	// Document is JSON that has the message as it came.
	Document string
	Reason   string
	Commit   Position
	Time     int64 // in microseconds
}
