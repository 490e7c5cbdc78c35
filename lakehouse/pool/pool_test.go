package pool

import (
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNestedCallsShareTheHelpers(t *testing.T) {
	const cores = 3
	workers := New(cores)
	var allBusy sync.WaitGroup
	var calls atomic.Int64
	allBusy.Add(cores)
	assert.NoError(t, workers.Each(cores, func(int) error {
		allBusy.Done()
		allBusy.Wait() // never returns unless each has a goroutine
		return workers.Each(100, func(int) error {
			calls.Add(1)
			return nil
		})
	}))
	assert.EqualValues(t, cores*100, calls.Load())
}

func TestAnErrorEndsTheWork(t *testing.T) {
	calls := 0
	assert.ErrorIs(t, Pool{}.Each(5, func(int) error {
		calls++
		return io.EOF
	}), io.EOF)
	assert.Equal(t, 1, calls)
}
