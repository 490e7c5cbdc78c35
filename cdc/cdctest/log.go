package cdctest

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

const (
	heartbeat = time.Second
	// A batch ends after so many transactions, and inside one that has more than so many changes.
	batchTransactions, batchChanges = 5, 6
)

// log implements cdc.ViewLog.
type log struct {
	ctx           context.Context
	source        *source
	findEvents    eventFinder
	boundaryEvery int64
	// announce, if set, may add events that have to precede a transaction.
	announce func(next *Version, batch *cdc.Batch)

	followers map[schema.Name]*follower
	// at is the last boundary, and offset counts the changes of the next transaction that have been delivered.
	at, offset             int
	started, changed       bool
	transactions, sequence int64

	mu sync.Mutex
	// low and high are the window of the view in use. high is math.MaxInt without one.
	low, high int
}

// eventFinder adds to a batch what the statement at the log's position means for the tables.
type eventFinder func(l *log, v *Version, batch *cdc.Batch)

type follower struct {
	table    *table
	since    int
	interest cdc.Interest
}

func (s *source) openLog(ctx context.Context, from cdc.Position, boundaryEvery int64, findEvents eventFinder) (*log, error) {
	return ask(ctx, s, "open the log", func() (*log, error) {
		l := &log{ctx: ctx, source: s, findEvents: findEvents, boundaryEvery: boundaryEvery, followers: map[schema.Name]*follower{}, at: from.(Position).N, high: math.MaxInt}
		return l, s.CheckPositions(ctx, []cdc.Position{from})
	})
}

func (l *log) Follow(t cdc.Table, since cdc.Position, interest cdc.Interest) {
	l.followers[t.Schema().Name] = &follower{table: t.(*table), since: since.(Position).N, interest: interest}
}

func (*log) Close() {}

func (l *log) window() (low, high int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.low, l.high
}

func (l *log) setWindow(low, high int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.low, l.high = low, high
}

func (l *log) Next() (*cdc.Batch, error) {
	history, grown := l.source.Server.watch()
	_, high := l.window()
	if l.started && l.at >= min(len(history)-1, high) {
		select {
		case <-grown:
		case <-time.After(heartbeat):
		case <-l.ctx.Done():
		}
	}
	l.started = true
	if err := l.source.Network(l.ctx, "log"); err != nil {
		return nil, err
	}
	b := &batchBuilder{log: l, batch: &cdc.Batch{}}
	l.fill(b)
	b.batch.Decode, b.batch.Transactions = b.decode, l.transactions
	for _, e := range b.batch.Events {
		if e.Kind != cdc.Truncated {
			delete(l.followers, e.Table)
		}
	}
	return b.batch, nil
}

func (l *log) fill(b *batchBuilder) {
	history := l.source.Server.History()
	low, high := l.window()
	for l.at < min(len(history)-1, high) {
		next := history[l.at+1]
		isLarge := len(next.Changes)-l.offset > batchChanges
		if isLarge && b.hasTransactions {
			break
		}
		if l.announce != nil && l.offset == 0 {
			l.announce(next, b.batch)
		}
		if b.batch.HasEvents() {
			break
		}
		if next.statement == nil && isLarge {
			b.addChanges(next, next.Changes[l.offset:][:batchChanges])
			l.offset += batchChanges
			return
		}
		endsBatch := l.finishTransaction(b, next)
		if endsBatch || l.at == low {
			break
		}
	}
	b.batch.End, b.batch.Time = l.source.Server.at(l.at), history[l.at].logged
	if l.at == len(history)-1 && !b.batch.HasEvents() {
		b.batch.Time = time.Now()
	}
}

func (l *log) finishTransaction(b *batchBuilder, v *Version) (endsBatch bool) {
	if v.statement == nil {
		b.addChanges(v, v.Changes[l.offset:])
	}
	l.at, l.offset, b.hasTransactions = l.at+1, 0, true
	if v.statement != nil {
		l.findEvents(l, v, b.batch)
	}
	if l.changed {
		l.transactions++
		endsBatch = l.boundaryEvery > 0 && l.transactions%l.boundaryEvery == 0
	}
	l.changed = false
	return endsBatch || b.batch.HasEvents() || l.at%batchTransactions == 0
}

func (l *log) WithView(ctx context.Context, use func(cdc.View) error) error {
	server := l.source.Server
	low := server.head()
	l.setWindow(low.N, math.MaxInt)
	defer l.setWindow(0, math.MaxInt)
	if err := l.source.AwaitVisible(ctx, low); err != nil {
		return err
	}
	if err := l.source.Network(ctx, "view"); err != nil {
		return err
	}
	seen, high := server.visible(), server.head()
	l.setWindow(low.N, high.N)
	read := func(ctx context.Context, t cdc.Table, columns []bool, emit func(schema.Rows) error) error {
		name := t.Schema().Name
		isRedefined := func(v *Version) bool { return v.statement != nil && v.statement.table == name }
		if slices.ContainsFunc(server.History()[seen.N+1:], isRedefined) {
			return cdc.ErrStaleView
		}
		return t.(*table).read(ctx, func() Position { return seen }, cdc.Range{}, columns, emit)
	}
	return use(cdc.View{Window: cdc.Window{Low: low, High: high, Ordered: true}, Read: read})
}
