package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/status"
	"lakesync/cdc"
	"lakesync/cdc/cdctest"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/store"
	"lakesync/schema"
)

const (
	jobName        = "simulated"
	commitInterval = 2 * time.Second
	lease          = 9 * time.Second
	// The rule, if the job has one, keeps every fifth stamp out of the tables that match ruled.
	ruled, rejectedEvery = "notes|memos|events", 5
)

var errCrashed = errors.New("the process has crashed")

// process is one run of lakesync.
type process struct {
	id, host int
	network  *network
	log      *recorder
	stop     context.CancelFunc
	// progress is nil unless it syncs.
	progress *status.Progress
	// exited is closed once err is set.
	exited chan struct{}
	err    error

	mu sync.Mutex
	// crashDelay, if set, is how long after its next write to the lake the process crashes.
	crashDelay              time.Duration
	crashAt, suspendedUntil time.Time
}

func (p *process) String() string { return fmt.Sprintf("process %d", p.id) }

func (p *process) lock() (unlock func()) {
	p.mu.Lock()
	return p.mu.Unlock
}

// crashIn has every message fail after some time. To the lake and the source that is the same as the end of the process.
func (p *process) crashIn(delay time.Duration) {
	defer p.lock()()
	if p.crashAt.IsZero() {
		p.crashAt = time.Now().Add(delay)
		time.AfterFunc(delay, p.stop)
	}
}

func (p *process) crashAfterWrite(delay time.Duration) {
	defer p.lock()()
	p.crashDelay = delay
}

func (p *process) hasCrashed() bool {
	defer p.lock()()
	return !p.crashAt.IsZero() && !time.Now().Before(p.crashAt)
}

// suspend holds all messages for some time, as a paused machine would.
func (p *process) suspend(duration time.Duration) {
	defer p.lock()()
	p.suspendedUntil = time.Now().Add(duration)
}

func (p *process) pending() (suspension, crashDelay time.Duration) {
	defer p.lock()()
	return max(time.Until(p.suspendedUntil), 0), p.crashDelay
}

// send returns once a message has arrived, or has been lost.
func (p *process) send(ctx context.Context, to peer, subject string, isReply bool) error {
	if p.hasCrashed() {
		return errCrashed
	}
	suspension, _ := p.pending()
	delay, lost := p.network.fate(message{p.id, to, subject, isReply})
	if err := cdc.Sleep(ctx, suspension+delay); err != nil {
		return err
	}
	switch {
	case p.hasCrashed():
		return errCrashed
	case lost && to == theSource:
		return fmt.Errorf("%w: lost: %s", cdc.ErrUnavailable, subject)
	case lost:
		return store.Unavailable(errors.New("lost: " + subject))
	}
	return nil
}

// call has the lake carry out a request, between the request's arrival and the reply.
func (p *process) call(subject string, isWrite bool, do func() error) error {
	if _, crashDelay := p.pending(); isWrite && crashDelay > 0 {
		p.crashIn(crashDelay)
	}
	if err := p.send(context.Background(), theLake, subject, false); err != nil {
		return err
	}
	outcome := do()
	if err := p.send(context.Background(), theLake, subject, true); err != nil {
		return err
	}
	return outcome
}

// Write takes a line of the process's log.
func (p *process) Write(line []byte) (int, error) {
	if !p.hasCrashed() {
		p.log.note("        %s: %s", p, strings.TrimSpace(string(line)))
		checkLogLine(p.log, string(line))
	}
	return len(line), nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pattern(text string) *schema.Pattern { return must(schema.ParsePattern("--simulated", text)) }

func (o options) selection() (s schema.Selection) {
	if o.WithoutOrders {
		s.Tables.Exclude = pattern(orders.Table)
	}
	return s
}

func (w *world) jobOf(p *process) config.Job {
	o := w.options
	job := config.Job{
		Name: jobName, Lake: w.lakeOf(p), Selection: o.selection(), SelectionID: jobName, Shape: &schema.Shape{Zone: time.UTC},
		Stages: w.monitor.model.stages.rules(), Naming: o.naming(), Wides: o.Wide.definitions(), Keyless: config.SyncKeyless, NewTablesAtOnce: true, SchemaChange: config.Mirror,
		CommitInterval: commitInterval, CommitTransactions: o.CommitTransactions, Pace: cdc.Pace{Parallelism: o.Parallelism}, BufferBytes: o.BufferBytes,
		ConnectRetries: 3, RetryFor: 10 * time.Minute, Lease: lease, Standby: true, Log: slog.New(slog.NewTextHandler(p, nil)),
	}
	if o.Changelog {
		job.Changelog = pattern(".*")
	}
	if o.History {
		job.History = pattern(keyed + map[bool]string{true: "|" + wideName}[o.Wide.Tables != nil])
	}
	if o.SoftDeletes {
		job.Shape.SoftDelete = pattern(keyed)
	}
	if o.Rule {
		job.Shape.Rules = []schema.Rule{{Tables: pattern(ruled), Expression: fmt.Sprintf("%s %% %d != 0", stamp, rejectedEvery)}}
	}
	if o.Tags {
		job.Tagging = config.Tagging{Period: 10 * time.Second, Layout: "2006-01-02 15.04.05", Keep: 2}
	}
	job.Stages.ColumnsAppear = o.Source == stream
	var topics cdctest.Topics
	for _, server := range w.servers {
		client := cdctest.Client{Server: server, Selection: job.Selection, OnConfirm: w.monitor.beforeConfirm}
		client.Network = func(ctx context.Context, subject string) error {
			return p.send(ctx, theSource, server.Address+" "+subject, false)
		}
		switch o.Source {
		case binlog:
			job.Sources = append(job.Sources, client.OpenBinlog)
		case slot:
			job.Sources = append(job.Sources, client.OpenSlot)
		case stream:
			topics = append(topics, client)
			job.Streams = topics
		}
	}
	return job
}

// lakeOf has so few snapshots and files kept that expiry and compaction are part of every script.
// Every other process has no memory for indexes and lists of files, as in a job of very many tables.
func (w *world) lakeOf(p *process) lakehouse.Config {
	return lakehouse.Config{
		Database: "ods", CacheDir: filepath.Join(w.cacheDir, fmt.Sprint("host", p.host)), IndexMemory: int64(p.id%2) << 20, RowGroupBytes: 1 << 20, SortBytes: 1 << 20, Cores: 1,
		Properties: iceberg.Properties{lakehouse.TriggerProperty: "3", history.MaxSnapshotsKey: "3", "write.parquet.compression-codec": "uncompressed"},
		OpenCatalog: func(string) catalog.Catalog {
			if w.options.Transactional {
				return transactionalClient{lakeClient{w.lake, p}}
			}
			return lakeClient{w.lake, p}
		},
	}
}
