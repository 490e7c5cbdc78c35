package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"lakesync/lakehouse"
)

// idleRecordInterval is how often the position is saved while no target changes.
const idleRecordInterval = time.Minute

// commitRound commits every changed target at the logs' present boundaries,
// and then records that cut.
func (r *run) commitRound(ctx context.Context, last bool) error {
	for _, sh := range slices.Clone(r.copying) {
		if err := r.publish(ctx, sh); err != nil {
			return err
		}
	}
	r.commitDue = false
	allPassed := true
	for _, s := range r.servers {
		allPassed = allPassed && s.heard
		for _, sh := range s.shards {
			if s.passed(sh.position) && !sh.Detached {
				sh.position, sh.received = s.at, false
			} else {
				allPassed = allPassed && sh.Detached
			}
		}
	}
	before := r.progress.commits.Load()
	if err := r.commitTargets(ctx); err != nil {
		return err
	}
	committed := r.progress.commits.Load() > before
	r.advanced = r.advanced || allPassed
	r.progress.setOutcome(r.outcome())
	// A table ahead of the log may owe its position to the present record.
	if !allPassed || !committed && !last && time.Since(r.recordedAt) < idleRecordInterval {
		return nil
	}
	return r.record(ctx)
}

func (r *run) commitTargets(ctx context.Context) error {
	changed := slices.DeleteFunc(r.sortedTargets(), func(t *target) bool {
		// After a failover the log may bring a shard changes before it has
		// passed the shard's position. Neither position then describes the rows.
		held := slices.ContainsFunc(t.live(), func(sh *shard) bool { return sh.received })
		return held || t.table.Exists() && !t.changed && !t.table.Changed()
	})
	return r.inParallel(ctx, changed, r.commitTarget)
}

func (r *run) commitTarget(ctx context.Context, t *target) error {
	state, err := r.encodeTarget(t)
	if err != nil {
		return err
	}
	if t.changed = false; !t.table.Exists() {
		return t.table.Create(ctx, state)
	}
	var positions []string
	for _, sh := range t.live() {
		if position := sh.position.String(); !slices.Contains(positions, position) {
			positions = append(positions, position)
		}
	}
	r.progress.commits.Add(1)
	return t.table.Commit(ctx, lakehouse.Stamp{
		State: state, Consistent: t.consistent(), Position: strings.Join(positions, " "), Dropped: len(t.live()) == 0,
	})
}

func (r *run) inParallel(ctx context.Context, targets []*target, do func(context.Context, *target) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.Parallelism)
	for _, t := range targets {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return do(ctx, t)
		})
	}
	return group.Wait()
}

// record saves the cut, unless the job record has it already.
func (r *run) record(ctx context.Context) (err error) {
	now := cut{Positions: map[string]json.RawMessage{}, Tables: map[string]cutTable{}}
	for _, s := range r.servers {
		if now.Positions[s.Address()], err = json.Marshal(s.at); err != nil {
			return err
		}
	}
	for _, t := range r.sortedTargets() {
		now.Tables[t.name] = cutTable{t.table.Version(), t.consistent()}
	}
	encoded := encodeCut(now)
	if bytes.Equal(encoded, r.recorded) {
		return nil
	}
	r.recorded, r.recordedAt = encoded, time.Now()
	state, err := json.Marshal(jobState{now, r.recordedAt.UTC()})
	if err != nil {
		return err
	}
	return r.job.Save(ctx, state)
}

func encodeCut(c cut) []byte {
	encoded, _ := json.Marshal(c) // its raw parts came from a marshaller, or through one
	return encoded
}
