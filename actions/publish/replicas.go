package publish

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/google/uuid"

	"lakesync/lakehouse"
	"lakesync/lakehouse/pool"
)

// checkpointInterval bounds the messages that are read back after a crash. A checkpoint costs several writes to the disk.
const checkpointInterval = time.Minute

// replicas are the open replicas of a job, which share its memory and one lane of upkeep.
type replicas struct {
	// id is as logState.Replicas.
	id   uuid.UUID
	lake lakehouse.Config
	log  *slog.Logger
	// bufferBytes is the memory for rows that are not yet in files.
	bufferBytes int64
	all         []*replica
	// lane is held while a compaction runs.
	lane pool.Mutex
}

func newReplicas(cfg *Config) *replicas {
	return &replicas{id: uuid.New(), lake: cfg.Lake, log: cfg.Log, bufferBytes: cfg.BufferBytes / 2, lane: pool.NewMutex()}
}

func (s *replicas) directory() string {
	return filepath.Join(s.lake.CacheDir, "replicas", s.id.String())
}

func (s *replicas) directoryOf(t *table) string {
	return filepath.Join(s.directory(), t.cascades.Replica.String())
}

// open gives a table the replica that its state names, as one of so many.
func (s *replicas) open(ctx context.Context, t *table, among int) error {
	cfg := s.lake
	cfg.IndexMemory /= int64(among)
	p, err := openReplica(ctx, cfg, s.directoryOf(t), t)
	if err != nil {
		return err
	}
	t.replica, s.all = p, append(s.all, p)
	return nil
}

// drop removes a table's replica, open or not.
func (s *replicas) drop(t *table) {
	if t.replica != nil {
		t.replica.close()
		s.all = slices.DeleteFunc(s.all, func(p *replica) bool { return p == t.replica })
		t.replica = nil
	}
	if t.cascades.Replica != uuid.Nil {
		os.RemoveAll(s.directoryOf(t))
	}
}

// removeOthers removes the replicas that no table names. What it cannot remove only takes up room.
func (s *replicas) removeOthers(tables []*table) {
	named := map[string]bool{}
	for _, t := range tables {
		named[t.cascades.Replica.String()] = true
	}
	entries, _ := os.ReadDir(s.directory())
	for _, entry := range entries {
		if !named[entry.Name()] {
			os.RemoveAll(filepath.Join(s.directory(), entry.Name()))
		}
	}
}

func (s *replicas) close() {
	for _, p := range s.all {
		p.close()
	}
}

// apply changes a replica's rows, and moves the largest buffers into files if memory is short.
func (s *replicas) apply(ctx context.Context, p *replica, columns []arrow.Array, deleted []bool) error {
	p.table.Main().Apply(columns, deleted, nil)
	for {
		var total int64
		largest := p
		for _, other := range s.all {
			total += other.table.Buffered()
			if other.table.Buffered() > largest.table.Buffered() {
				largest = other
			}
		}
		if total <= s.bufferBytes {
			return nil
		}
		if err := largest.table.Flush(ctx); err != nil {
			return largest.fail(err)
		}
	}
}

// fill adds rows that were read from the source and are not sent. A row that the replica has stays as
// it was sent, or else a comparison with the source would not find what a cascade has done to it since.
func (s *replicas) fill(ctx context.Context, p *replica, columns []arrow.Array) (err error) {
	if !p.lacksSent { // otherwise any cascade has the table sent again
		columns, err = p.absent(ctx, columns)
	}
	if err != nil || columns == nil {
		return err
	}
	return s.apply(ctx, p, columns, make([]bool, columns[0].Len()))
}

// checkpoint commits the replicas that are due, or all, and starts their compaction. All that was sent has to be committed.
func (s *replicas) checkpoint(ctx context.Context, all bool) error {
	for _, p := range s.all {
		if !all && time.Since(p.checkpointedAt) < checkpointInterval || !p.needsCheckpoint() {
			continue
		}
		tasks, err := p.checkpoint(ctx)
		for _, task := range tasks {
			p.upkeep.Go(func() { s.compact(p, task) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *replicas) compact(p *replica, task lakehouse.MaintenanceTask) {
	select {
	case s.lane <- struct{}{}:
		defer func() { <-s.lane }()
	case <-p.upkeepCtx.Done(): // a task has to be run even so
	}
	err := task.Run(p.upkeepCtx)
	if err != nil && p.upkeepCtx.Err() == nil {
		s.log.Warn("upkeep failed, and will be tried again later", "directory", p.directory, "cause", err)
	}
}

// finishUpkeep waits for the compactions and commits them, or else a job of short runs would never get one. stop cuts it short.
func (s *replicas) finishUpkeep(ctx, stop context.Context) error {
	for {
		for _, p := range s.all {
			detach := context.AfterFunc(stop, p.endUpkeep)
			p.upkeep.Wait()
			detach()
		}
		if !slices.ContainsFunc(s.all, (*replica).needsCheckpoint) {
			return nil
		}
		if err := s.checkpoint(ctx, true); err != nil {
			return err
		}
	}
}
