package kafka

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/cdc/kafka/formats"
)

// A truncation has to come after the earlier changes in all partitions, and before the
// later ones. So a cdc.Producer writes it to each, with their number in this header, and a
// log holds a partition back at it until it has reached it in all.
const barrierHeader = "lakesync.partitions"

func barrierWidth(record *kgo.Record) (partitions int) {
	if header := headerOf(record, barrierHeader); header != nil {
		partitions, _ = strconv.Atoi(string(header)) // anything else is no barrier
	}
	return max(partitions, 0)
}

type barrier struct {
	// held has the truncation of each partition that has reached one.
	held map[int32]*kgo.Record
	// since is when the last of them did, and goal where the others ended a while later.
	since time.Time
	goal  *endOffsets
}

func (l *log) truncate(f *followed, m *formats.Message, record *kgo.Record) error {
	width := barrierWidth(record)
	switch {
	case width == 0 && len(l.next) > 1 && !l.cfg.KeepsTruncated:
		return l.refuseFor(m.Table, record, errors.New("it truncates a table, and nothing tells which changes in the other partitions came before it "+
			"(--schema_change lenient ignores truncations)"))
	case !l.isEmpty():
		return errNotYet
	case len(l.heldAt(record)) < width-1:
		l.wait(record)
		return errNotYet
	}
	l.release(record)
	l.transactions++
	cause := "the truncation at " + locate(record)
	l.events = append(l.events, cdc.Event{Kind: cdc.Truncated, Table: m.Table, Cause: cause})
	if width == 0 || f.interest.Fitting {
		return nil
	}

	// With no rows to keep, the definition can become just what the source's now is.
	old := f.definition
	old.Provisional = m.Types != nil && !l.cfg.KeepsTruncated
	grown, err := l.cfg.grow(old, m)
	if err != nil || reflect.DeepEqual(grown, f.definition) {
		return err
	}
	return l.redefine(f, grown, cause)
}

// heldAt returns the partitions that are held at the same truncation as a record's.
func (l *log) heldAt(record *kgo.Record) (partitions []int32) {
	for partition, held := range l.barrier.held {
		if bytes.Equal(held.Key, record.Key) {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

// wait holds back a record's partition, from that record on.
func (l *log) wait(record *kgo.Record) {
	if l.barrier.held == nil {
		l.barrier.held = map[int32]*kgo.Record{}
	}
	l.barrier.held[record.Partition], l.barrier.since, l.barrier.goal = record, time.Now(), nil
	l.queues[record.Partition].held = true
	if len(l.barrier.held) < len(l.next) {
		return
	}
	// Retention has taken the oldest from some partition. A later one does its work.
	for _, held := range l.barrier.held {
		if held.Timestamp.Before(record.Timestamp) {
			record = held
		}
	}
	l.release(record)
}

// release lets the partitions go on that are held at a truncation.
func (l *log) release(record *kgo.Record) {
	for _, partition := range l.heldAt(record) {
		delete(l.barrier.held, partition)
		l.pass(partition)
	}
}

// checkBarrier fails if some partition has begun after a truncation that another has before it.
func (l *log) checkBarrier() error {
	const patience = 30 * time.Second // for the marks that commit it in every partition
	b := &l.barrier
	if len(b.held) == 0 || time.Since(b.since) < patience {
		return nil
	}
	b.goal = cmp.Or(b.goal, l.topic.end.Load())
	var waiting *kgo.Record
	for partition, next := range l.next {
		if held := b.held[int32(partition)]; held != nil {
			waiting = held
		} else if next < b.goal.offset(partition) {
			return nil
		}
	}
	return fmt.Errorf("the truncation at %s is gone from another partition; have its producer send the table again with --recopy", locate(waiting))
}
