package publish

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/retry"
	"lakesync/cdc"
	"lakesync/schema"
)

// inspector looks at a cdc.Inspector before a commit. A finding ends the attempt, and with it
// the open transaction. The next attempt finds the same at its start, and sends the table again.
type inspector struct {
	carry *carryover
	// source is nil if its log leaves nothing out.
	source cdc.Inspector
	// These are of the last inspection.
	baseline   json.RawMessage
	eachCommit bool
	at         time.Time
}

// look returns the findings since the baseline, and moves that on.
func (i *inspector) look(ctx context.Context) ([]cdc.Event, error) {
	if i.source == nil {
		return nil, nil
	}
	result, err := i.source.Inspect(ctx, i.baseline)
	if err != nil {
		return nil, err
	}
	i.baseline, i.eachCommit, i.at = result.Baseline, result.EachCommit, time.Now()
	return result.Findings, nil
}

// start makes an attempt's first inspection, and returns the cause for each table that has to be sent again.
func (i *inspector) start(ctx context.Context, source cdc.Source, baseline json.RawMessage) (map[schema.Name]string, error) {
	i.source, _ = source.(cdc.Inspector)
	i.baseline = baseline
	findings, err := i.look(ctx)
	suspects := map[schema.Name]string{}
	for _, e := range findings {
		suspects[e.Table] = e.Cause
	}
	return suspects, err
}

// renewDefinitions deals with the restored tables whose stored definitions lack what it takes to follow them.
// It removes those that have to be sent again, adds them to the suspects, and returns their definitions.
func (i *inspector) renewDefinitions(ctx context.Context, all *tables, suspects map[schema.Name]string) (removed []*schema.Table, err error) {
	if i.source == nil {
		return nil, nil
	}
	var restored []cdc.Table
	for _, t := range all.sorted() {
		restored = append(restored, t.definition)
	}
	events, err := i.source.Outdated(ctx, restored)
	if err != nil {
		return nil, err
	}
	for _, e := range events {
		t := all.byName[e.Table]
		if e.Kind != cdc.Altered {
			suspects[e.Table] = e.Cause
			removed = append(removed, t.definition.Schema())
			all.remove(t)
			continue
		}
		if err := all.define(t, e.Next); err != nil {
			return nil, err
		}
		t.suspect(cascade.AnyColumn)
	}
	return removed, nil
}

// beforeCommit fails unless the transaction may be committed.
func (i *inspector) beforeCommit(ctx context.Context, copying bool) error {
	if !i.eachCommit && time.Since(i.at) < time.Minute {
		return nil
	}
	findings, err := i.look(ctx)
	if err != nil {
		return err
	}
	if len(findings) == 0 {
		if !copying {
			i.carry.findings = 0
		}
		return nil
	}
	i.carry.findings++
	if err := cdc.CheckCopyRestarts(findings[0].Table.String(), i.carry.findings, findings[0]); err != nil {
		return err
	}
	return fmt.Errorf("%w, so the next run will send %s again", retry.ErrUnlogged, findings[0].Table)
}
