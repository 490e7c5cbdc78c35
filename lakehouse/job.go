package lakehouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/gofrs/flock"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/history"
	"lakesync/lakehouse/pool"
	"lakesync/schema"
)

// Job is a job's record: a table without rows, whose every write is a snapshot
// that asserts its parent, since Iceberg cannot assert a property. It is safe
// for concurrent use, and outlives errors.
type Job struct {
	lake    *Lake
	name    string
	tracker *fileTracker
	// Annotator, if set, renews the notes at each write of the record.
	Annotator func(stored json.RawMessage) json.RawMessage
	// Group, if set, lets all runs that name it hold the job together.
	Group string

	mu       pool.Mutex
	metadata table.Metadata // nil until the first write
	stored   storedJob

	// These are set by Claim.
	lease time.Duration
	lock  *flock.Flock
	held  bool
	epoch int64
	// interrupted means that an earlier holder did not end in good order.
	interrupted bool
}

type storedJob struct {
	versioned
	// Epoch rises whenever a run claims the job beside, or takes it from, one that may be alive.
	Epoch   int64           `json:"epoch"`
	Holders []holder        `json:"holders,omitempty"`
	State   json.RawMessage `json:"state,omitempty"`
	// Notes are for people. No run's course depends on them.
	Notes json.RawMessage `json:"notes,omitempty"`
}

// Job returns a job whose record is yet to be read.
func (l *Lake) Job(name string) *Job {
	return &Job{lake: l, name: name, mu: pool.NewMutex(), tracker: l.newFileTracker(jobPrefix + name)}
}

const jobPrefix = schema.ReservedPrefix + "job_"

// TableName is that of the table which holds the record.
func (j *Job) TableName() string { return jobPrefix + j.name }

// IsQualified is as in Config, for the lake that the job was got from.
func (j *Job) IsQualified() bool { return j.lake.cfg.Qualified }

// Read loads the record. It fails with ErrJobHeld if this run has lost the job.
func (j *Job) Read(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.read(ctx)
}

func (j *Job) read(ctx context.Context) error {
	var stored storedJob
	metadata, err := j.lake.catalog.Load(ctx, j.TableName())
	if err == nil {
		_, err = readState(metadata, &stored)
	}
	if err != nil && !errors.Is(err, catalog.ErrNoTable) {
		return j.lake.unusable(fmt.Errorf("open the record of job %s: %w", j.name, err))
	}
	if j.held && metadata != nil {
		if err := j.checkKept(stored.Holders); err != nil {
			return err
		}
	}
	j.metadata, j.stored = metadata, stored
	return nil
}

// unusable adds the remedy to the first failure that a bad warehouse causes.
func (l *Lake) unusable(err error) error {
	if _, isFileError := errors.AsType[*fs.PathError](err); isFileError && l.cfg.Catalog.IsLocal() && !IsRetryable(err) {
		return fmt.Errorf("cannot use the warehouse %s; it must be a directory that this user can write to: %w", l.cfg.Catalog.Warehouse, err)
	}
	return err
}

// State returns what was last saved, or nil.
func (j *Job) State() json.RawMessage {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stored.State
}

// Notes returns what the Annotator of the last write gave, or nil.
func (j *Job) Notes() json.RawMessage {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stored.Notes
}

// Annotate writes the notes, if the job is this run's, or has run before and is now nobody's.
func (j *Job) Annotate(ctx context.Context) error {
	if j.Held() {
		return j.update(ctx, unchanged)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.metadata == nil || len(j.stored.Holders) > 0 {
		return nil
	}
	return j.write(ctx, j.stored)
}

// Revision returns a job's next state. It is asked again if another run's write comes between.
type Revision func(stored json.RawMessage) (json.RawMessage, error)

// Save revises the state of a job that this run holds.
func (j *Job) Save(ctx context.Context, revise Revision) error {
	return j.update(ctx, func(next *storedJob) (err error) {
		next.State, err = revise(next.State)
		return err
	})
}

// Amend revises the state of a job that another run holds.
func (j *Job) Amend(ctx context.Context, revise Revision) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.rewrite(ctx, func() (err error) {
		next := j.stored
		if next.Version != stateVersion { // the holder could not read the record any more
			return fmt.Errorf("%w %s, and is of an earlier release; stop it first", ErrJobHeld, j.name)
		}
		if next.State, err = revise(next.State); err != nil {
			return err
		}
		return j.write(ctx, next)
	})
}

// Exists reports whether the last Read has found a record.
func (j *Job) Exists() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.metadata != nil
}

// Drop removes the record of a job that this run holds, and so ends the hold.
func (j *Job) Drop(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.read(ctx); err != nil {
		return err
	}
	if err := j.lake.catalog.Drop(ctx, j.TableName(), j.metadata); err != nil {
		return j.lake.unusable(fmt.Errorf("remove the record of job %s: %w", j.name, err))
	}
	j.held, j.metadata, j.stored = false, nil, storedJob{}
	return nil
}

func unchanged(*storedJob) error { return nil }

// update rewrites the record of a held job, and with that renews the lease.
func (j *Job) update(ctx context.Context, change func(*storedJob) error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.rewrite(ctx, func() error {
		next := j.renewed()
		if err := change(&next); err != nil {
			return err
		}
		return j.write(ctx, next)
	})
}

// rewrite reads the record for a write. Runs take turns at the record, and each of their writes can be repeated.
// The only holder reads it only after a conflict, since a write that succeeds shows that nobody has come between.
func (j *Job) rewrite(ctx context.Context, write func() error) error {
	isKnown := j.isOnlyHolder()
	return retryOnConflict(ctx, func() error {
		if !isKnown {
			if err := j.read(ctx); err != nil {
				return err
			}
		}
		isKnown = false
		err := write()
		if errors.Is(err, catalog.ErrOvertaken) {
			return fmt.Errorf("%w: %w", catalog.ErrConflict, err)
		}
		return err
	})
}

// isOnlyHolder goes by the record as it was last read or written.
func (j *Job) isOnlyHolder() bool {
	holders := j.stored.Holders
	return j.Group == "" && len(holders) == 1 && j.isOurs(holders[0]) && time.Now().Before(holders[0].Until)
}

// write replaces the record that was last read.
func (j *Job) write(ctx context.Context, next storedJob) error {
	defer j.tracker.discard()
	next.Version = stateVersion
	if j.Annotator != nil {
		next.Notes = j.Annotator(next.Notes)
	}
	encoded, err := json.Marshal(next)
	var metadata table.Metadata
	if properties := (iceberg.Properties{stateProperty: string(encoded)}); err == nil && j.metadata == nil {
		metadata, err = j.create(ctx, properties)
	} else if err == nil {
		metadata, err = j.replace(ctx, properties)
	}
	if err != nil {
		return j.lake.unusable(fmt.Errorf("save the record of job %s: %w", j.name, err))
	}
	j.metadata, j.stored = metadata, next
	return nil
}

func (j *Job) create(ctx context.Context, properties iceberg.Properties) (table.Metadata, error) {
	maps.Copy(properties, j.lake.newTableProperties())
	properties[commentProperty] = "The record of a lakesync job. It has no rows."
	columns := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "job", Type: iceberg.PrimitiveTypes.String})
	return j.lake.catalog.Create(ctx, j.TableName(), columns, iceberg.UnpartitionedSpec, properties)
}

func (j *Job) replace(ctx context.Context, properties iceberg.Properties) (table.Metadata, error) {
	h := history.Of(j.metadata)
	parent := h.Head(table.MainBranch)
	snapshot, err := j.nextSnapshot(parent)
	if err != nil {
		return nil, err
	}
	h.Add(snapshot, table.MainBranch)
	if !j.lake.limits.OwnsSnapshots {
		h.Remove(h.Snapshots()) // only the newest record is of use
	}
	metadata, err := j.tracker.commit(ctx, j.metadata, append(h.Updates, table.NewSetPropertiesUpdate(properties)))
	if err == nil && parent != nil && parent.ManifestList != snapshot.ManifestList {
		_ = j.tracker.files(metadata).Remove(parent.ManifestList) // left over, it only takes up room
	}
	return metadata, err
}

// nextSnapshot takes over its parent's empty manifest list, unless the catalog expires snapshots, and would remove that with the parent.
func (j *Job) nextSnapshot(parent *table.Snapshot) (*table.Snapshot, error) {
	if parent == nil || j.lake.limits.OwnsSnapshots {
		return j.tracker.emptySnapshot(j.metadata, parent)
	}
	snapshot := newEmptySnapshot(j.metadata, parent)
	snapshot.ManifestList = parent.ManifestList
	return snapshot, nil
}
