package state

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"lakesync/lakehouse"
	"lakesync/schema"
)

// Record is stored in the job's own table.
type Record struct {
	Checkpoint
	// Claimed names the targets that the job has begun to write, and that no checkpoint lists yet.
	// If a source table is dropped meanwhile, nothing else leads a restart to its target.
	Claimed []string             `json:"claimed,omitempty"`
	Time    time.Time            `json:"time"`
	Tags    Tags                 `json:"tags,omitzero"`
	Names   schema.AcceptedNames `json:"names,omitempty"`
	// Inspections is by server.
	Inspections map[string]Inspection `json:"inspections,omitempty"`
	// Slot names the job's replication slot, if its source has one.
	Slot     string          `json:"slot,omitempty"`
	Requests []RecopyRequest `json:"requests,omitempty"`
	// Qualified is as in lakehouse.Config, for the names of the targets.
	Qualified bool `json:"qualified,omitempty"`
}

// Lake returns the job's own lake as one that can name all its targets.
func (r Record) Lake(home *lakehouse.Lake) (*lakehouse.Lake, error) {
	return home.In(home.Database(), r.Qualified)
}

// Tags is how far a job has got with its automatic tags.
type Tags struct {
	// Through is the end of the last period that was due, in seconds on the local clock.
	Through int64 `json:"through"`
	// Pending is a tag of the saved checkpoint, which only some of the targets may have got.
	Pending string `json:"pending,omitempty"`
}

// Inspection is stored for each server whose log can leave out changes.
type Inspection struct {
	// Baseline is as in cdc.Inspection.
	Baseline json.RawMessage `json:"baseline,omitempty"`
	// Pending has the findings on paused targets, which the baseline has moved past.
	Pending []Finding `json:"pending,omitempty"`
}

// Finding is a table that may have changed without a trace in the log.
type Finding struct {
	schema.Name
	Cause string `json:"cause"`
}

// JobRecord is a job's Record as last read or written. One goroutine uses it at a time.
type JobRecord struct {
	// Lease is the job's own table, which also says who holds the job.
	Lease *lakehouse.Job
	// Record is replaced as a whole, and never changed in place.
	Record Record
}

// ReadRecord returns the latest record of a job.
func ReadRecord(ctx context.Context, job *lakehouse.Job) (Record, error) {
	if err := job.Read(ctx); err != nil {
		return Record{}, err
	}
	return decodeRecord(job.State())
}

func decodeRecord(stored json.RawMessage) (record Record, err error) {
	if stored == nil {
		return record, nil
	}
	if err := json.Unmarshal(stored, &record); err != nil {
		return record, fmt.Errorf("read the job's record: %w", err)
	}
	return record, nil
}

// Read takes the latest record.
func (j *JobRecord) Read(ctx context.Context) error {
	record, err := ReadRecord(ctx, j.Lease)
	if err == nil {
		j.Record = record
	}
	return err
}

// Save has change bring the latest record up to date. change is called again if another run comes between.
func (j *JobRecord) Save(ctx context.Context, change func(*Record)) error {
	return j.revise(ctx, j.Lease.Save, func(record *Record) {
		change(record)
		record.Time, record.Qualified = time.Now().UTC(), j.Lease.IsQualified()
	})
}

// Amend is Save for a run that does not hold the job.
func (j *JobRecord) Amend(ctx context.Context, change func(*Record)) error {
	return j.revise(ctx, j.Lease.Amend, change)
}

func (j *JobRecord) revise(ctx context.Context, write func(context.Context, lakehouse.Revision) error, change func(*Record)) error {
	var saved Record
	err := write(ctx, func(stored json.RawMessage) (_ json.RawMessage, err error) {
		saved, err = decodeRecord(stored)
		if err != nil {
			return nil, err
		}
		change(&saved)
		return json.Marshal(saved)
	})
	if err == nil {
		j.Record = saved
	}
	return err
}
