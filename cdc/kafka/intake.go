package kafka

import (
	"context"
	"time"
)

// intake feeds one topic's merge from a reader, within the reader's memory.
//
// A merge holds records of each of its partitions at once. So a topic with a long way to its horizon waits for
// a turn, of which there are only so many, and the reader stops fetching for a partition that is far ahead of the others.
type intake struct {
	merge
	topic  *topic
	reader *reader
	inbox  chan fetched
	// owed is the weight of the last parcel in the reader's room.
	owed int64
	// turn is the partitions for which it has a turn, or waits for one. granted is set while it waits.
	turn    int64
	granted <-chan struct{}
}

// begin has the reader fetch the topic.
func (in *intake) begin() {
	in.extend(in.topic.end.Load().position)
	in.reader.add(in)
}

// extend moves the horizon, and reports whether that is any further.
func (in *intake) extend(end position) bool {
	const shortWay = 1000 // offsets, which one fetch mostly brings
	if in.horizon.Covers(end) {
		return false
	}
	in.horizon = in.horizon.later(end)
	if partitions, offsets := in.backlog(); partitions > 1 && offsets > shortWay {
		in.turn, in.granted = partitions, in.reader.askTurn(partitions)
	}
	if in.granted != nil {
		in.reader.client.PauseFetchTopics(in.topic.Address())
	}
	return true
}

// renewHorizon is for a merge that has reached its horizon. It reports whether the topic has more.
func (in *intake) renewHorizon() (bool, error) {
	if in.turn > 0 {
		in.reader.endTurn(in.turn)
		in.turn = 0
	}
	if in.hasRecordsBeyond(in.topic.end.Load().position) {
		if err := in.topic.share.lookAgain(in.reader.life, in.topic); err != nil {
			return false, err
		}
	}
	return in.extend(in.topic.end.Load().position), nil
}

// receive waits for records or for its turn, and reports whether either came before the deadline.
func (in *intake) receive(deadline <-chan time.Time) (bool, error) {
	in.reader.room.Release(in.owed)
	in.owed = 0
	select {
	case p := <-in.inbox:
		in.owed = p.weight
		if p.err != nil {
			return false, p.err
		}
		partition := p.records[0].Partition
		in.queues[partition].push(p.records)
		in.throttle(partition)
	case <-in.granted:
		in.granted = nil
		in.reader.client.ResumeFetchTopics(in.topic.Address())
	case <-deadline:
		return false, nil
	case <-in.reader.life.Done():
		return false, context.Cause(in.reader.life)
	}
	return true, nil
}

// pass takes the first record of a partition, with those that are deferred before it.
func (in *intake) pass(partition int32) { in.passFirst(partition, in.queues[partition].deferred+1) }

func (in *intake) passFirst(partition int32, count int) {
	in.drop(partition, count)
	if in.queues[partition].paused {
		in.throttle(partition)
	}
}

// throttle pauses or resumes a partition by the memory that its queue takes.
func (in *intake) throttle(partition int32) {
	const leastRecords = 3 // a change of key has so many, and needs them all at once
	q := &in.queues[partition]
	isFull := q.weight > in.reader.queueBytes(len(in.queues)) && len(q.records) >= leastRecords
	if isFull == q.paused {
		return
	}
	partitions := map[string][]int32{in.topic.Address(): {partition}}
	q.paused = isFull
	if isFull {
		in.reader.client.PauseFetchPartitions(partitions)
	} else {
		in.reader.client.ResumeFetchPartitions(partitions)
	}
}
