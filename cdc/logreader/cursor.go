package logreader

import (
	"context"
	"time"

	"lakesync/cdc"
)

// Cursor is how far one attempt has applied a source's log.
type Cursor struct {
	Source cdc.Source
	// StartHead is where the source's log ended when the attempt began.
	StartHead cdc.Position
	began     time.Time

	// applied is where the log was asked to begin, until its first batch sets started.
	applied      cdc.Position
	started      bool
	time         time.Time
	transactions int64

	// stopAt is where a bounded run ends, as the source said at stopTime.
	stopAt     cdc.Position
	stopTime   time.Time
	extensions int
}

// NewCursor returns one that stands at the present end of the log.
func NewCursor(ctx context.Context, source cdc.Source) (*Cursor, error) {
	began := time.Now()
	head, err := source.Now(ctx)
	return &Cursor{Source: source, StartHead: head, began: began, applied: head}, err
}

// Seek sets where the log is to begin.
func (c *Cursor) Seek(position cdc.Position) { c.applied = position }

// Advance takes a batch that ends at a boundary, once its changes are applied. It returns the counts of transactions before and after it.
func (c *Cursor) Advance(batch *cdc.Batch) (before, after int64) {
	before = c.transactions
	c.applied, c.started, c.time, c.transactions = batch.End, true, batch.Time, batch.Transactions
	return before, c.transactions
}

// Applied returns the boundary up to which the log is applied, or before its first batch where it is to begin.
func (c *Cursor) Applied() cdc.Position { return c.applied }

// Started reports whether the source has accepted the position, by sending a batch.
func (c *Cursor) Started() bool { return c.started }

// Passed reports whether every transaction up to a position is applied.
func (c *Cursor) Passed(position cdc.Position) bool { return c.started && c.applied.Covers(position) }

// Time returns when the source was at the applied position, as far as the log has told.
func (c *Cursor) Time() time.Time { return c.time }

// IsCurrent reports whether all that was logged before the attempt began is applied.
func (c *Cursor) IsCurrent() bool { return c.Passed(c.StartHead) }

// IsRecent reports whether the log has told of a time since the attempt began.
func (c *Cursor) IsRecent() bool { return !c.time.Before(c.began) }

// SourceTime returns when the source last had nothing that is not applied, or zero if the log has yet to tell.
func (c *Cursor) SourceTime() time.Time {
	if c.IsCurrent() && !c.IsRecent() {
		return c.began
	}
	return c.time
}

// CaughtUp reports whether the log is applied up to where it ended at the first call since ForgetStop. A stream ends where it did
// when the attempt began. early reports that some applied values come from later than that: the run then reads on, so as to end at a boundary.
func (c *Cursor) CaughtUp(ctx context.Context, early func() bool) (bool, error) {
	const maxExtensions = 5 // a row may never be at rest
	if c.stopAt != nil && c.Passed(c.stopAt) && c.extensions < maxExtensions && early() {
		c.extensions++
		c.ForgetStop()
	}
	if _, isStream := c.Source.(cdc.Stream); isStream {
		c.stopAt, c.stopTime = c.StartHead, c.began
	} else if c.stopAt == nil {
		asked := time.Now()
		end, err := c.Source.End(ctx)
		if err != nil {
			return false, err
		}
		c.stopAt, c.stopTime = end, asked
	}
	if !c.Passed(c.stopAt) {
		return false, nil
	}
	if c.time.Before(c.stopTime) {
		c.time = c.stopTime
	}
	return true, nil
}

// ForgetStop has the next CaughtUp ask the source again.
func (c *Cursor) ForgetStop() { c.stopAt = nil }
