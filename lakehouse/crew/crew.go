// Package crew lends idle cores to whoever has work that can be split.
package crew

import (
	"cmp"
	"sync"
	"sync/atomic"
)

// Crew is a number of helpers that all its callers share. The zero Crew has none.
type Crew struct{ busy chan struct{} }

// New returns a crew with which one caller works on that many cores.
func New(cores int) Crew { return Crew{make(chan struct{}, max(cores-1, 0))} }

// Each calls do for 0 to n-1, in this goroutine and in those of idle helpers.
// It never waits for a helper to come free, so calls may nest.
func (c Crew) Each(n int, do func(i int) error) error {
	var next atomic.Int64
	var helpers sync.WaitGroup
	errs := make([]error, n)
	var work func()
	work = func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			if i+1 < n && c.hire() {
				helpers.Go(func() {
					work()
					<-c.busy
				})
			}
			if errs[i] = do(i); errs[i] != nil {
				next.Store(int64(n))
			}
		}
	}
	work()
	helpers.Wait()
	return cmp.Or(errs...)
}

func (c Crew) hire() bool {
	select {
	case c.busy <- struct{}{}:
		return true
	default:
		return false
	}
}
