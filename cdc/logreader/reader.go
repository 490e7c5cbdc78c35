// Package logreader is the one loop that reads a source's log. It fetches batches ahead of its caller,
// decodes them in other goroutines, and hands them over in order, one whole transaction at a time.
package logreader

import (
	"context"
	"iter"
	"sync"

	"lakesync/cdc"
)

// Batch is a decoded stretch of a log.
type Batch struct {
	*cdc.Batch
	Changes []cdc.Changes
}

// Reader merges the batches of some logs into one queue. One goroutine takes from it.
type Reader struct {
	queue chan Delivery
	// turn is full while a log has delivered a part of a transaction, so that no other log's batch comes between.
	turn    chan struct{}
	running sync.WaitGroup
}

// Delivery is the next batch of one log, or the error that has ended that log.
type Delivery struct {
	// Log is the number that Start was given.
	Log    int
	decode func() (Batch, error)
	resume chan<- struct{}
}

// New returns a reader that decodes up to so many batches ahead.
func New(ahead int) *Reader {
	return &Reader{queue: make(chan Delivery, ahead), turn: make(chan struct{}, 1)}
}

// Start reads a log until ctx ends, and calls fetched as each batch arrives.
// From now on the log may be told to Follow a table only while Transaction yields a batch with events.
func (r *Reader) Start(ctx context.Context, number int, log cdc.Log, fetched func(*cdc.Batch)) {
	r.running.Go(func() { r.read(ctx, number, log, fetched) })
}

// Wait returns once all logs have stopped, after the end of their context.
func (r *Reader) Wait() { r.running.Wait() }

// Deliveries has the first batch of the next transaction. Each is to be passed to Transaction.
func (r *Reader) Deliveries() <-chan Delivery { return r.queue }

func (r *Reader) read(ctx context.Context, number int, log cdc.Log, fetched func(*cdc.Batch)) {
	resume := make(chan struct{}, 1)
	for hasTurn := false; ; {
		batch, err := log.Next()
		d := Delivery{Log: number, resume: resume, decode: func() (Batch, error) { return Batch{}, err }}
		if err == nil {
			fetched(batch)
			d.decode = r.decodeAhead(batch)
		}
		if !hasTurn && !send(ctx, r.turn, struct{}{}) || !send(ctx, r.queue, d) {
			return
		}
		hasTurn = err == nil && batch.End == nil
		if !hasTurn {
			<-r.turn
		}
		if err != nil {
			return
		}
		if holdsUpLog(batch) {
			select {
			case <-resume:
			case <-ctx.Done():
				return
			}
		}
	}
}

// holdsUpLog reports whether the log is read on only once the caller is done with a batch.
// The caller decides what events mean for the tables that the log follows, and several large batches would not fit in memory.
func holdsUpLog(batch *cdc.Batch) bool { return batch.HasEvents() || batch.IsLarge }

func send[T any](ctx context.Context, to chan<- T, value T) (sent bool) {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *Reader) decodeAhead(batch *cdc.Batch) func() (Batch, error) {
	var changes []cdc.Changes
	var err error
	done := make(chan struct{})
	r.running.Go(func() {
		defer close(done)
		changes, err = batch.Decode()
	})
	return func() (Batch, error) {
		<-done
		decoded := Batch{batch, changes}
		changes = nil // the first delivery of a transaction lasts until its end
		return decoded, err
	}
}

// Transaction yields the batches from a delivery up to the next boundary, or up to an error.
func (r *Reader) Transaction(ctx context.Context, first Delivery) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		for d := first; ; {
			batch, err := d.decode()
			if !yield(batch, err) || err != nil {
				return
			}
			if holdsUpLog(batch.Batch) {
				d.resume <- struct{}{}
			}
			if batch.End != nil {
				return
			}
			d = r.next(ctx)
		}
	}
}

func (r *Reader) next(ctx context.Context) Delivery {
	select {
	case d := <-r.queue:
		return d
	case <-ctx.Done():
		return Delivery{decode: func() (Batch, error) { return Batch{}, context.Cause(ctx) }}
	}
}

// Side is a short reading of a log, which leaves a running job's undisturbed.
type Side struct {
	Log    cdc.Log
	reader *Reader
	ctx    context.Context
	cancel context.CancelFunc
}

// OpenSide opens a source's log after a position. It has to be closed.
func OpenSide(ctx context.Context, source cdc.Source, from cdc.Position) (*Side, error) {
	ctx, cancel := context.WithCancel(ctx)
	log, err := source.OpenSideLog(ctx, from)
	if err != nil {
		cancel()
		return nil, err
	}
	return &Side{Log: log, reader: New(1), ctx: ctx, cancel: cancel}, nil
}

// Batches yields the log's batches until the caller stops, or up to an error. It is called once, after the tables are followed.
func (s *Side) Batches() iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		s.reader.Start(s.ctx, 0, s.Log, func(*cdc.Batch) {})
		for {
			for batch, err := range s.reader.Transaction(s.ctx, s.reader.next(s.ctx)) {
				if !yield(batch, err) || err != nil {
					return
				}
			}
		}
	}
}

// Close stops the reading.
func (s *Side) Close() {
	s.cancel()
	s.reader.Wait()
	s.Log.Close()
}
