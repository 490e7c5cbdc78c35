package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"lakesync/actions/cascade"
	"lakesync/actions/engine"
	"lakesync/cdc"
	"lakesync/schema"
)

// A finding of a cdc.Inspector ends the attempt, and with it the open transaction.
// The next attempt finds the same at its start, and sends the table again.

var errUnlogged = errors.New("the source has changes that its log lacks")

// inspection is how the source's inspections stand in one attempt.
type inspection struct {
	baseline   json.RawMessage
	eachCommit bool
	at         time.Time
	// causes has the findings at the start, and earlier the stored definitions of the tables that are sent again.
	causes  map[schema.Name]string
	earlier []*schema.Table
}

// inspect returns the findings since the baseline, and moves that on.
func (r *run) inspect(ctx context.Context) ([]cdc.Event, error) {
	source, ok := r.source.(cdc.Inspector)
	if !ok {
		return nil, nil
	}
	result, err := source.Inspect(ctx, r.inspection.baseline)
	if err != nil {
		return nil, err
	}
	r.inspection.baseline, r.inspection.eachCommit, r.inspection.at = result.Baseline, result.EachCommit, time.Now()
	return result.Findings, nil
}

func (r *run) inspectAtStart(ctx context.Context) error {
	var log logState
	_ = json.Unmarshal(r.outlet.State()[logKey], &log) // a first run has none, and restore reports a damaged one
	r.inspection = inspection{baseline: log.Baseline, causes: map[schema.Name]string{}}
	findings, err := r.inspect(ctx)
	for _, e := range findings {
		r.inspection.causes[e.Table] = e.Cause
	}
	return err
}

// checkSuspects fails if an unlogged statement may have renamed an excluded column.
func (r *run) checkSuspects() error {
	for _, old := range r.inspection.earlier {
		t, cause := r.tables[old.Name], r.inspection.causes[old.Name]
		if t == nil {
			continue
		}
		r.Log.Warn("sending the table again", "table", old.Name, "cause", cause)
		if err := engine.CheckExcluded(old, t.Schema(), cause); err != nil {
			return err
		}
	}
	return nil
}

// renewDefinitions deals with the restored tables whose stored definitions lack what it takes to follow them.
func (r *run) renewDefinitions(ctx context.Context) error {
	source, ok := r.source.(cdc.Inspector)
	if !ok {
		return nil
	}
	var restored []cdc.Table
	for _, t := range r.sortedTables() {
		restored = append(restored, t.Copyable)
	}
	events, err := source.Outdated(ctx, restored)
	if err != nil {
		return err
	}
	for _, e := range events {
		t := r.tables[e.Table]
		if e.Kind != cdc.Altered {
			r.inspection.causes[e.Table] = e.Cause
			r.inspection.earlier = append(r.inspection.earlier, t.Schema())
			r.remove(t)
			continue
		}
		if err := r.define(t, e.Next); err != nil {
			return err
		}
		t.suspect(cascade.AnyColumn)
	}
	return nil
}

func (r *run) inspectAndCommit(ctx context.Context, force bool) error {
	if err := r.cascades.flush(ctx); err != nil {
		return err
	}
	if !r.inspection.eachCommit && time.Since(r.inspection.at) < time.Minute {
		return r.commit(force)
	}
	findings, err := r.inspect(ctx)
	if err != nil {
		return err
	}
	if len(findings) > 0 {
		r.suspicions++
		e := findings[0]
		if err := cdc.CheckCopyRestarts(e.Table.String(), r.suspicions, e); err != nil {
			return err
		}
		return fmt.Errorf("%w, so the next run will send %s again", errUnlogged, e.Table)
	}
	if len(r.copying) == 0 {
		r.suspicions = 0
	}
	return r.commit(force)
}
