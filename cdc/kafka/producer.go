package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"lakesync/cdc"
	"lakesync/schema"
)

// ProducerConfig implements cdc.Topics.
type ProducerConfig struct {
	Connection
	// Prefix begins the names of the topics, and is the job's identity.
	Prefix string
	// Unprefixed leaves it out of the names of the tables' topics.
	Unprefixed bool
	// Naming has the routes, whose targets stand for the names of their tables.
	Naming schema.Naming
	// Connector and Database are as in formats.Source.
	Connector, Database string
	// Partitions, Replicas and TopicConfig are for new topics. Replicas may be -1, for the broker's choice.
	Partitions  int32
	Replicas    int16
	TopicConfig map[string]*string

	WithSchemas, Tombstones bool
	Compression             kgo.CompressionCodec
	MaxMessageBytes         int32
	TransactionTimeout      time.Duration
	BufferBytes             int64
}

// stateSuffix ends the name of the compacted topic with a job's state. That name is also its transactional id.
const stateSuffix = ".lakesync-state"

// openedKey is that of the record with which each run begins.
const openedKey = "opened"

var notInTopic = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// topicName spells a name as Debezium does.
func topicName(name string) string { return notInTopic.ReplaceAllString(name, "_") }

// Address implements cdc.Topics.
func (p *ProducerConfig) Address(table schema.Name) string {
	name := table.String()
	if p.Naming.Routed(table) != nil {
		name = p.Naming.Target(table)
	}
	if p.Unprefixed {
		return topicName(name)
	}
	return topicName(p.Prefix + "." + name)
}

type producer struct {
	*ProducerConfig
	ctx    context.Context
	client *kgo.Client
	admin  *kadm.Client
	state  map[string]json.RawMessage
	begun  bool
	// stall ends a wait for room, since a record that a broker may have got is retried for ever.
	stall *time.Timer
	// failure is that of the first record that could not be written.
	failure atomic.Pointer[error]
}

// Open implements cdc.Topics.
func (p *ProducerConfig) Open(ctx context.Context) (_ cdc.Producer, err error) {
	ctx, abandon := context.WithCancelCause(ctx)
	o := &producer{ProducerConfig: p, ctx: ctx, state: map[string]json.RawMessage{}}
	o.stall = time.AfterFunc(time.Hour, func() {
		abandon(fmt.Errorf("%w: Kafka has taken no record for %s; check that the brokers are up and reachable", cdc.ErrUnavailable, 2*p.Timeout))
	})
	o.stall.Stop()
	o.client, err = p.connect(ctx, kgo.TransactionalID(o.stateTopic()), kgo.TransactionTimeout(p.TransactionTimeout), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(p.Compression), kgo.ProducerBatchMaxBytes(p.MaxMessageBytes), kgo.RecordDeliveryTimeout(max(p.Timeout, time.Second)),
		kgo.MaxBufferedBytes(max(int(p.BufferBytes), int(p.MaxMessageBytes))), kgo.MaxBufferedRecords(1<<16),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(time.Second/4))
	if err != nil {
		return nil, err
	}
	o.admin = kadm.NewClient(o.client)
	_, err = o.ensure([]string{o.stateTopic()}, 1, map[string]*string{"cleanup.policy": new("compact"), "segment.bytes": new("16777216")})
	if err == nil {
		err = o.readState()
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

func (p *ProducerConfig) stateTopic() string { return p.Prefix + stateSuffix }

// readState commits a record of its own first. That shuts out the last run, and shows where to stop reading.
func (o *producer) readState() error {
	run, _ := json.Marshal(uuid.NewString()) // text cannot fail
	if err := o.Commit(map[string]json.RawMessage{openedKey: run}); err != nil {
		return err
	}
	o.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{o.stateTopic(): {0: kgo.NewOffset().AtStart()}})
	defer o.client.PurgeTopicsFromConsuming(o.stateTopic())
	for found := false; !found; {
		ctx, cancel := context.WithTimeout(o.ctx, o.Timeout)
		fetches := o.client.PollFetches(ctx)
		cancel()
		if fetches.Err() != nil {
			return o.explain(fetches.Err())
		}
		for record := range fetches.RecordsAll() {
			switch key := string(record.Key); {
			case key == openedKey:
				found = found || string(record.Value) == string(run)
			case record.Value == nil:
				delete(o.state, key)
			case !strings.HasPrefix(key, notePrefix):
				o.state[key] = record.Value
			}
		}
	}
	return nil
}

func (o *producer) State() map[string]json.RawMessage { return o.state }

// ensure creates those of the topics that are missing, and returns them all.
func (o *producer) ensure(names []string, partitions int32, config map[string]*string) (map[string]position, error) {
	details, err := o.admin.ListTopics(o.ctx, names...)
	if err != nil {
		return nil, o.explain(err)
	}
	topics, missing := map[string]position{}, []string{}
	for name, detail := range details {
		if errors.Is(detail.Err, kerr.UnknownTopicOrPartition) {
			missing = append(missing, name)
		} else if detail.Err != nil {
			return nil, o.explain(fmt.Errorf("topic %s: %w", name, detail.Err))
		}
		topics[name] = position{Topic: name, ID: detail.ID.String(), Offsets: make([]int64, len(detail.Partitions))}
	}
	if len(missing) == 0 {
		return topics, nil
	}
	created, err := o.admin.CreateTopics(o.ctx, partitions, o.Replicas, config, missing...)
	for name, topic := range created {
		if errors.Is(topic.Err, kerr.TopicAlreadyExists) {
			return nil, fmt.Errorf("%w: the brokers do not agree yet that there is a topic %s", cdc.ErrUnavailable, name)
		} else if topic.Err != nil {
			err = fmt.Errorf("create the topic %s: %w %s", name, topic.Err, topic.ErrMessage)
		}
		topics[name] = position{Topic: name, ID: topic.ID.String(), Offsets: make([]int64, partitions)}
	}
	return topics, o.explain(err)
}

func (o *producer) Writers(tables []schema.Name) ([]cdc.TopicWriter, error) {
	if len(tables) == 0 {
		return nil, nil
	}
	var names []string
	for _, table := range tables {
		names = append(names, o.Address(table))
	}
	topics, err := o.ensure(names, o.Partitions, o.TopicConfig)
	if err != nil {
		return nil, err
	}
	// A new topic takes a moment to get its leaders.
	ends, err := o.listed(o.ctx, o.admin.ListEndOffsets, topics)
	for began := time.Now(); errors.Is(err, cdc.ErrUnavailable) && time.Since(began) < o.Timeout; {
		time.Sleep(time.Second / 10)
		ends, err = o.listed(o.ctx, o.admin.ListEndOffsets, topics)
	}
	if err != nil {
		return nil, err
	}
	channels := make([]cdc.TopicWriter, len(tables))
	for i, table := range tables {
		channels[i] = newTopicWriter(o, table, ends[names[i]])
	}
	return channels, nil
}

// produce calls settle, which has to include the producer's own, once the record is written or has failed.
func (o *producer) produce(record *kgo.Record, settle func(*kgo.Record, error)) error {
	if !o.begun {
		if err := o.client.BeginTransaction(); err != nil {
			return o.explainWrite(err)
		}
		o.begun = true
	}
	o.stall.Reset(2 * o.Timeout)
	o.client.Produce(o.ctx, record, settle)
	if !o.stall.Stop() {
		<-o.ctx.Done()
		return context.Cause(o.ctx)
	}
	return o.failed()
}

func (o *producer) settle(record *kgo.Record, err error) {
	if errors.Is(err, kerr.MessageTooLarge) {
		err = fmt.Errorf("%w; a message for the topic %s has %d bytes: raise properties.max.request.size, and the topic's max.message.bytes", err, record.Topic, len(record.Value))
	}
	if err != nil {
		o.failure.CompareAndSwap(nil, &err)
	}
}

func (o *producer) failed() error {
	if err := o.failure.Load(); err != nil {
		return o.explainWrite(*err)
	}
	return nil
}

func (o *producer) explainWrite(err error) error {
	switch {
	case errors.Is(err, kerr.ProducerFenced), errors.Is(err, kerr.InvalidProducerEpoch):
		return fmt.Errorf("%w with the topic.prefix %s, or a transaction outlasted properties.transaction.timeout.ms: %w", cdc.ErrFenced, o.Prefix, err)
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		return fmt.Errorf("%w; lower properties.transaction.timeout.ms", o.explain(err))
	case errors.Is(err, kerr.TransactionAbortable), errors.Is(err, kerr.InvalidTxnState), errors.Is(err, kerr.InvalidProducerIDMapping),
		errors.Is(err, kerr.UnknownProducerID), errors.Is(err, kerr.OutOfOrderSequenceNumber), errors.Is(err, kerr.OperationNotAttempted),
		errors.Is(err, kerr.ConcurrentTransactions), errors.Is(err, kerr.UnknownServerError): // the stored state tells whether it was committed
		return fmt.Errorf("%w: %w", cdc.ErrUnavailable, o.explain(err))
	}
	return o.explain(err)
}

func (o *producer) Commit(state map[string]json.RawMessage) error {
	for key, value := range state {
		if err := o.produce(&kgo.Record{Topic: o.stateTopic(), Key: []byte(key), Value: value}, o.settle); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(o.ctx, 2*o.Timeout)
	defer cancel()
	if err := o.client.Flush(ctx); err != nil {
		return o.explain(err)
	}
	if err := o.failed(); err != nil {
		return err
	}
	o.begun = false
	return o.explainWrite(o.client.EndTransaction(ctx, kgo.TryCommit))
}

// Close aborts the transaction, which would otherwise hold the topics' readers up until the next run or its timeout.
func (o *producer) Close() {
	ctx, cancel := context.WithTimeout(o.ctx, 2*time.Second)
	defer cancel()
	if o.begun && o.client.AbortBufferedRecords(ctx) == nil {
		_ = o.client.EndTransaction(ctx, kgo.TryAbort)
	}
	o.client.Close()
}
