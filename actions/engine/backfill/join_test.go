package backfill

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/cdc/cdctest"
)

func spooledUpTo(high int, bytes int64) result {
	return result{rows: 10, spooled: bytes, high: cdctest.Position{N: high}}
}

func TestSpooledChunksWaitForTheirNeighboursAndAreTakenAsOne(t *testing.T) {
	c, first, second := threeSplits()
	c.finish(first, spooledUpTo(7, 1))
	c.finish(second, spooledUpTo(5, 1))
	assert.Nil(t, c.Take(upTo(9)))
	assert.Nil(t, c.DueForJoin(time.Now()))

	third := c.Waiting()
	third.phase, third.cancel, third.Chunk = reading, func() {}, &chunk{}
	assert.Nil(t, c.DueForJoin(time.Now()))
	c.finish(third, spooledUpTo(6, 1))
	parts := c.DueForJoin(time.Now())
	require.Equal(t, []*Split[*chunk]{first, second, third}, parts)

	joined := c.join(parts, first.Chunk)
	joined.cancel = func() {}
	assert.Equal(t, state.Copy{Order: "id", Remaining: []cdc.Range{{}}}, c.State())
	c.finish(joined, result{rows: joined.Rows, high: joined.high})
	assert.Nil(t, c.Take(upTo(6)), "the log has to pass every part's read")
	assert.Same(t, joined, c.Take(upTo(7)))
	assert.True(t, c.IsComplete())
	assert.EqualValues(t, 30, c.Rows())
}

func TestAJoinIsBoundedInBytesAndInTime(t *testing.T) {
	c, first, second := threeSplits()
	c.finish(first, spooledUpTo(1, joinBytes-1))
	assert.Nil(t, c.DueForJoin(time.Now()))
	assert.Equal(t, []*Split[*chunk]{first}, c.DueForJoin(time.Now().Add(joinDelay)))
	c.finish(second, spooledUpTo(1, 1))
	assert.Equal(t, []*Split[*chunk]{first, second}, c.DueForJoin(time.Now()))
}

func TestRangesWithAGapAreNotJoined(t *testing.T) {
	c := NewCopy[*chunk](state.Copy{Remaining: []cdc.Range{{Through: "10"}, {After: "20"}}}, cdc.Pace{Parallelism: 1}.NewSizer(30, 30, 0))
	for _, s := range c.splits {
		s.phase, s.cancel, s.Chunk = reading, func() {}, &chunk{}
		c.finish(s, spooledUpTo(1, 1))
	}
	assert.Equal(t, c.splits[:1], c.DueForJoin(time.Now()))

	voided := c.splits[1].Chunk
	c.Reread()
	assert.True(t, voided.discarded)
}
