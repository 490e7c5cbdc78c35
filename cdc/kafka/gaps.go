package kafka

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"lakesync/cdc"
)

// passRemoved takes an idle log past the offsets that an abort or compaction has emptied. At
// the end of a partition no record would. It also shows a side log whether the cluster lives.
func (l *log) passRemoved() error {
	for partition, end := range l.topic.end.Load().Offsets {
		if partition >= len(l.next) || len(l.queues[partition].records) > 0 || l.next[partition] >= end || !l.reader.probes.Allow() {
			continue
		}
		next, err := l.firstKept(int32(partition), l.next[partition])
		if err != nil {
			return fmt.Errorf("%w: %s, partition %d: %w", cdc.ErrUnavailable, l.topic.Address(), partition, err)
		}
		if next > l.next[partition] { // which may be in a later epoch
			l.next[partition], l.epochs[partition] = next, noEpoch
		}
	}
	return nil
}

// firstKept returns an offset before which, from the given one on, there is no record.
func (l *log) firstKept(partition int32, from int64) (int64, error) {
	ctx, client := l.reader.life, l.topic.share.client
	details, err := kadm.NewClient(client).ListTopics(ctx, l.topic.Address())
	if err = cmp.Or(err, details.Error()); err != nil {
		return 0, err
	}
	detail := details[l.topic.Address()]
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, from, leastFetch
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel, request.Topics = 1, []kmsg.FetchRequestTopic{{Topic: l.topic.Address(), TopicID: detail.ID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	response, err := request.RequestWith(ctx, client.Broker(int(detail.Partitions[partition].Leader)))
	if err != nil {
		return 0, err
	} else if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return from, kerr.ErrorForCode(response.ErrorCode)
	}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: from, IsolationLevel: kgo.ReadCommitted(), Topic: l.topic.Address(), Partition: partition}
	fetched, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		next = fetched.Records[0].Offset
	}
	return next, fetched.Err
}
