package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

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

func (r *run) inspectAndCommit(ctx context.Context, force bool) error {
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
		if err := cdc.CheckSetbacks(e.Table.String(), r.suspicions, e); err != nil {
			return err
		}
		return fmt.Errorf("%w, so the next run will send %s again", errUnlogged, e.Table)
	}
	if len(r.copying) == 0 {
		r.suspicions = 0
	}
	return r.commit(force)
}
