package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"lakesync/lakehouse"
)

// jobState is stored in the job record.
type jobState struct {
	cut
	Time time.Time   `json:"time"`
	Tags tagProgress `json:"tags,omitzero"`
}

// cut says that each table, at that snapshot, has all changes up to the
// positions. It is how the position of an idle table moves on without a commit.
type cut struct {
	Positions positions           `json:"positions"`
	Tables    map[string]cutTable `json:"tables"`
}

type positions map[string]json.RawMessage // by server

type cutTable struct {
	lakehouse.Version
	// Outside says why the snapshot is not the source at the cut, if it is not.
	Outside string `json:"outside,omitempty"`
	// Positions are those at which a paused table was left behind.
	Positions positions `json:"positions,omitempty"`
}

// The reasons for being outside a cut.
const (
	beingCopied   = "being copied"
	paused        = "paused"
	withoutSource = "no longer synced"
)

func (c cut) positionsOf(target string) positions {
	if own := c.Tables[target].Positions; own != nil {
		return own
	}
	return c.Positions
}

func readRecord(ctx context.Context, job *lakehouse.Job) (state jobState, err error) {
	if err := job.Read(ctx); err != nil || job.State() == nil {
		return state, err
	}
	if err := json.Unmarshal(job.State(), &state); err != nil {
		return state, fmt.Errorf("read the job's record: %w", err)
	}
	return state, nil
}

// recordCut saves where the logs and the targets stand, unless the record has that already.
func (r *run) recordCut(ctx context.Context, tags tagProgress) (err error) {
	now := cut{Positions: positions{}, Tables: map[string]cutTable{}}
	for _, s := range r.servers {
		if now.Positions[s.Address()], err = json.Marshal(s.at); err != nil {
			return err
		}
	}
	for _, t := range r.sortedTargets() {
		entry := cutTable{Version: t.table.Version()}
		if len(t.live()) == 0 {
			entry.Outside = withoutSource
		} else if !t.atBoundary() {
			entry.Outside = beingCopied
		}
		now.Tables[t.name] = entry
	}
	for name := range r.pauses.causes {
		now.Tables[name] = cutTable{Version: r.record.Tables[name].Version, Outside: paused, Positions: r.record.positionsOf(name)}
	}
	if reflect.DeepEqual(now, r.record.cut) && tags == r.record.Tags {
		return nil
	}
	r.record = jobState{now, time.Now().UTC(), tags}
	state, err := json.Marshal(r.record)
	if err != nil {
		return err
	}
	return r.job.Save(ctx, state)
}

// Cut returns what each table of a job held at its last recorded transaction boundary.
func Cut(ctx context.Context, lake *lakehouse.Lake, job string) (map[string]lakehouse.Version, error) {
	record, err := readRecord(ctx, lake.Job(job))
	if err != nil {
		return nil, err
	} else if len(record.Tables) == 0 {
		return nil, fmt.Errorf("job %s has recorded no cut; run its sync first", job)
	}
	versions := map[string]lakehouse.Version{}
	for name, table := range record.Tables {
		switch table.Outside {
		case "":
			versions[name] = table.Version
		case withoutSource:
		default:
			return nil, fmt.Errorf("%s is %s, so job %s has no cut of all its tables; try again once it has caught up", name, table.Outside, job)
		}
	}
	return versions, nil
}

// Owner returns the job that last synced a table, or "".
func Owner(t *lakehouse.Table) string {
	var state targetState
	_ = json.Unmarshal(t.State(), &state) // a table without a state has no owner
	return state.Job
}
