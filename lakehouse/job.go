package lakehouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/gofrs/flock"

	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

// ErrJobHeld means that another run is using a job.
var ErrJobHeld = errors.New("another run holds the job")

// Job is a job's record: a table without rows, whose every write is a snapshot
// that asserts its parent, since Iceberg cannot assert a property.
type Job struct {
	lake     *Lake
	name     string
	metadata table.Metadata // nil until the first Save
	stored   storedJob
	lock     *flock.Flock
}

type storedJob struct {
	versioned
	State json.RawMessage `json:"state"`
}

// OpenJob reads a job's record, and fails with ErrJobHeld if the job is running.
// It writes nothing: a job that has never run is not held until Claim.
func (l *Lake) OpenJob(ctx context.Context, name string) (*Job, error) {
	j := &Job{lake: l, name: name}
	j.lock = flock.New(l.catalog.LockPath(j.table()), flock.SetPermissions(0o666))
	_, err := os.Stat(j.lock.Path())
	if err == nil && !l.cfg.ReadOnly {
		if err := j.acquire(ctx); err != nil {
			return nil, err
		}
	}
	if j.metadata, err = l.catalog.Load(ctx, j.table()); err == nil {
		_, err = readState(j.metadata, &j.stored)
	}
	if err != nil && !errors.Is(err, catalog.ErrNoTable) {
		j.Close()
		return nil, l.unusable(fmt.Errorf("open the record of job %s: %w", name, err))
	}
	return j, nil
}

func (j *Job) table() string { return schema.ReservedPrefix + "job_" + j.name }

// unusable adds the remedy to the first failure that a bad warehouse causes.
func (l *Lake) unusable(err error) error {
	if _, isFileError := errors.AsType[*fs.PathError](err); isFileError {
		return fmt.Errorf("cannot use the warehouse %s; it must be a directory that this user can write to: %w", l.cfg.Warehouse, err)
	}
	return err
}

// acquire takes a lock that the system releases however the process ends.
func (j *Job) acquire(ctx context.Context) error {
	// Another job that takes over one of our targets holds it for a moment.
	brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if _, err := j.lock.TryLockContext(brief, 10*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		holder, _ := os.ReadFile(j.lock.Path())
		return fmt.Errorf("%w %s: %s", ErrJobHeld, j.name, holder)
	} else if err != nil {
		return j.lake.unusable(err)
	}
	return nil
}

// Claim holds the job for this run until Close. It precedes every write.
func (j *Job) Claim(ctx context.Context) error {
	if !j.lock.Locked() {
		if err := catalog.MakeDir(filepath.Dir(j.lock.Path())); err != nil {
			return j.lake.unusable(err)
		}
		if err := j.acquire(ctx); err != nil {
			return err
		}
	}
	host, _ := os.Hostname()
	return j.lake.unusable(os.WriteFile(j.lock.Path(), fmt.Appendf(nil, "process %d on %s", os.Getpid(), host), 0o666))
}

// Close releases the job.
func (j *Job) Close() { _ = j.lock.Close() }

// State returns what was last saved, or nil.
func (j *Job) State() json.RawMessage { return j.stored.State }

// Save replaces the record.
func (j *Job) Save(ctx context.Context, state json.RawMessage) error {
	if err := j.save(ctx, state); err != nil {
		return fmt.Errorf("save the record of job %s: %w", j.name, err)
	}
	return nil
}

func (j *Job) save(ctx context.Context, state json.RawMessage) error {
	j.stored = storedJob{versioned{stateVersion}, state}
	stored, err := json.Marshal(j.stored)
	if err != nil {
		return err
	}
	properties := iceberg.Properties{stateProperty: string(stored)}
	if j.metadata == nil {
		maps.Copy(properties, newTableProperties)
		properties[commentProperty] = "The record of a lakesync job. It has no rows."
		columns := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "job", Type: iceberg.PrimitiveTypes.String})
		j.metadata, err = j.lake.catalog.Create(ctx, j.table(), columns, iceberg.UnpartitionedSpec, properties)
		return err
	}

	parent := j.metadata.CurrentSnapshot()
	snapshot := newSnapshot(parent, j.metadata.LastSequenceNumber()+1, j.metadata.CurrentSchema().ID)
	snapshot.Summary = summarize(nil, nil, nil, iceberg.Properties{})
	updates, err := j.lake.writeSnapshot(j.metadata, snapshot, table.MainBranch, nil)
	if err != nil {
		return err
	}
	updates = append(updates, table.NewSetPropertiesUpdate(properties))
	if parent != nil { // only the newest record is of use
		updates = append(updates, table.NewRemoveSnapshotsUpdate([]int64{parent.SnapshotID}, false))
	}
	requirements := []table.Requirement{table.AssertTableUUID(j.metadata.TableUUID()), table.AssertRefSnapshotID(table.MainBranch, snapshot.ParentSnapshotID)}
	if j.metadata, err = j.lake.catalog.Commit(ctx, j.table(), requirements, updates); err == nil && parent != nil {
		_ = j.lake.catalog.Files().Remove(parent.ManifestList) // left over, it only takes up room
	}
	return err
}
