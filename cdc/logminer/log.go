package logminer

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/schema"
)

const (
	batchBytes = 2 << 20
	// heartbeat is the longest that a batch waits for the end of its window.
	heartbeat = time.Second
)

// log implements cdc.Log. It puts transactions into batches as the miner finds them committed.
type log struct {
	miner *miner
	// refusal is of a table that cannot be followed as was asked.
	refusal                     error
	boundaryEvery, transactions int64
	heard                       bool

	// unpacking is a committed transaction that is not yet in batches.
	unpacking *committed
	// These make up the next batch.
	gathered []*gathered
	bytes    int
}

type followed struct {
	*table
	place    int32
	since    position
	interest cdc.Interest
	// gathering is its part of the next batch, if it has one.
	gathering *gathered
	// rowBytes is what to expect of a row that is fetched.
	rowBytes int
}

// OpenLog implements cdc.Source.
func (s *Source) OpenLog(ctx context.Context, from cdc.Position, boundaryEvery int64) (cdc.Log, error) {
	l := &log{miner: s.newMiner(ctx, from.(position)), boundaryEvery: boundaryEvery}
	l.miner.isMain, l.miner.known = true, s.listed
	return l, nil
}

// OpenSideLog implements cdc.Source.
func (s *Source) OpenSideLog(ctx context.Context, from cdc.Position) (cdc.Log, error) {
	return &log{miner: s.newMiner(ctx, from.(position))}, nil
}

func (l *log) Close() {
	l.miner.rewind()
	if l.unpacking != nil {
		l.unpacking.txn.drop()
	}
}

func (l *log) Follow(known cdc.Table, since cdc.Position, interest cdc.Interest) {
	f := &followed{table: known.(*table), since: since.(position), interest: interest, rowBytes: firstRowBytes}
	l.miner.follow(f)
	ownKey := !slices.ContainsFunc(f.all, func(place int) bool { return interest.Identity[place] && !slices.Contains(f.key, place) })
	if f.fetchedFor != "" && (interest.OldRows || !ownKey) {
		l.refusal = &cdc.TableError{Table: f.schema.Name, Err: fmt.Errorf(
			"%s can have no changelog, nor a key other than its own, since %s; --excluding_columns may serve", f.schema.Name, f.fetchedFor)}
	}
}

func (l *log) Next() (*cdc.Batch, error) {
	if l.refusal != nil {
		return nil, l.refusal
	}
	for began, counted := time.Now(), l.transactions; ; {
		var err error
		var windowEnded bool
		switch {
		case l.unpacking != nil && l.bytes >= batchBytes:
			return l.endBatch()
		case l.unpacking != nil:
			err = l.unpack()
		default:
			l.unpacking, windowEnded, err = l.miner.step()
		}
		if err != nil {
			return nil, err
		}
		isDue := windowEnded || !l.heard || len(l.miner.events) > 0 || l.bytes >= batchBytes || time.Since(began) > heartbeat ||
			l.boundaryEvery > 0 && l.transactions/l.boundaryEvery > counted/l.boundaryEvery
		if isDue && l.unpacking == nil && l.miner.isAtBoundary() {
			return l.endBatch()
		}
	}
}

func (l *log) endBatch() (*cdc.Batch, error) {
	gathered := l.gathered
	for _, g := range gathered {
		g.followed.gathering = nil
		if err := l.fetch(g); err != nil {
			return nil, &cdc.TableError{Table: g.followed.schema.Name, Err: err}
		}
	}
	batch := &cdc.Batch{Transactions: l.transactions, Time: l.miner.time, Decode: func() (changes []cdc.Changes, _ error) {
		for _, g := range gathered {
			if len(g.changes) > 0 {
				changes = append(changes, g.decode())
			}
		}
		return changes, nil
	}}
	if l.unpacking == nil {
		batch.End, batch.Events, l.miner.events = l.miner.boundary(), l.miner.events, nil
	}
	l.gathered, l.bytes, l.heard = nil, 0, true
	return batch, nil
}

// explainUnreadable is for a record that cannot be read. If later DDL may be why, the table is copied again. Otherwise the job stops.
func (l *log) explainUnreadable(f *followed, at scn, cause error) error {
	name := f.schema.Name
	present, err := l.miner.source.define(l.miner.ctx, name)
	if err != nil {
		return err
	} else if !reflect.DeepEqual(present, f.def) {
		l.miner.tell(cdc.Replaced, name, "LogMiner cannot show its changes from before some DDL")
		return nil
	}
	return &cdc.TableError{Table: name, Err: fmt.Errorf("cannot read a change to %s at SCN %d: %w; to go on, run once with --recopy '%s'", name, at, cause, schema.QuotePattern(name.Table))}
}
