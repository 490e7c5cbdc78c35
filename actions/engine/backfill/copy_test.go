package backfill

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/cdc/cdctest"
	"lakesync/schema"
)

type chunk struct{ discarded bool }

func (*chunk) Write(context.Context, schema.Rows) error { return nil }
func (*chunk) Finish(context.Context) (int64, error)    { return 0, nil }
func (c *chunk) Discard()                               { c.discarded = true }

func upTo(n int) Passed { return cdctest.Position{N: n}.Covers }

// threeSplits has a worker begin the keys up to 10, and another those up to 20.
func threeSplits() (c *Copy[*chunk], first, second *Split[*chunk]) {
	c = NewCopy[*chunk](state.Copy{Order: "id", Remaining: []cdc.Range{{}}}, cdc.Pace{Parallelism: 1}.NewSizer(30, 30, 0))
	begin := func(through cdc.Bound) *Split[*chunk] {
		s := c.Waiting()
		s.phase, s.cancel, s.Chunk = reading, func() {}, &chunk{}
		c.splitAt(s, through)
		return s
	}
	return c, begin("10"), begin("20")
}

func TestAChunkIsTakenOnceTheLogHasPassedIt(t *testing.T) {
	c, _, second := threeSplits()
	c.finish(second, result{rows: 7, high: cdctest.Position{N: 5}})
	assert.Nil(t, c.Take(upTo(4)))
	assert.Equal(t, state.Copy{Order: "id", Remaining: []cdc.Range{{}}}, c.State())

	assert.Same(t, second, c.Take(upTo(5)))
	assert.Equal(t, state.Copy{Order: "id", Remaining: []cdc.Range{{Through: "10"}, {After: "20"}}, Rows: 7}, c.State())
	assert.False(t, c.IsComplete())
}

func TestAFailedReadWaitsForTheLogToExplainIt(t *testing.T) {
	c, first, _ := threeSplits()
	failure := errors.New("unknown column")
	c.finish(first, result{err: failure, high: cdctest.Position{N: 5}})
	_, _, err := c.Ready(upTo(4))
	require.NoError(t, err)
	_, _, err = c.Ready(upTo(5))
	require.ErrorIs(t, err, failure)

	c.RetryFailed()
	assert.Same(t, first, c.Waiting())
	assert.Len(t, c.Started(), 1)
}

func TestASchemaChangeVoidsTheChunksThatAreNotTaken(t *testing.T) {
	c, first, _ := threeSplits()
	c.finish(first, result{high: cdctest.Position{N: 5}})
	voided := first.Chunk
	c.Reread()
	assert.True(t, voided.discarded)
	assert.Empty(t, c.Started())
	assert.Nil(t, c.Take(upTo(9)))
}
