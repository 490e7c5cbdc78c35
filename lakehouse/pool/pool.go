// Package pool lends idle cores to whoever has work that can be split.
package pool

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// Pool is a number of helpers that all its callers share. The zero Pool has none.
type Pool struct{ busy chan struct{} }

// New returns a pool with which one caller works on that many cores.
func New(cores int) Pool { return Pool{make(chan struct{}, max(cores-1, 0))} }

// Each calls do for 0 to n-1, in this goroutine and in those of idle helpers.
// It never waits for a helper to come free, so calls may nest.
func (c Pool) Each(n int, do func(i int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, n)
	var work func()
	work = func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			if i+1 < n && c.tryAcquire() {
				workers.Go(func() {
					work()
					<-c.busy
				})
			}
			errs[i] = do(i)
			if errs[i] != nil {
				next.Store(int64(n))
			}
		}
	}
	work()
	workers.Wait()
	return cmp.Or(errs...)
}

func (c Pool) tryAcquire() bool {
	select {
	case c.busy <- struct{}{}:
		return true
	default:
		return false
	}
}
