package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"lakesync/actions/cascade"
	"lakesync/cdc"
	"lakesync/schema"
)

// The log of a cdc.Inspector may lack changes, so the server is inspected before each commit. A
// finding ends the attempt without that commit, since the rows that the log has brought may have
// been read by a wrong definition. The next attempt's plan finds the same, and copies the table again.

var errUnlogged = errors.New("the source has changes that its log lacks")

// inspection is stored in the job record, for each server that needs one.
type inspection struct {
	Baseline json.RawMessage `json:"baseline,omitempty"`
	// Pending has the findings on paused targets, which the baseline has moved past.
	Pending []finding `json:"pending,omitempty"`
}

type finding struct {
	schema.Name
	Cause string `json:"cause"`
}

// inspector is one server's part in an attempt.
type inspector struct {
	cdc.Inspector
	inspection
	// eachCommit is as in cdc.Inspection.
	eachCommit bool
}

// look returns the findings since the baseline, and the baseline that is due once they are dealt with.
func (i *inspector) look(ctx context.Context) (findings []finding, baseline json.RawMessage, err error) {
	result, err := i.Inspect(ctx, i.Baseline)
	i.eachCommit = result.EachCommit
	return findingsOf(result.Findings), result.Baseline, err
}

func findingsOf(events []cdc.Event) (findings []finding) {
	for _, e := range events {
		findings = append(findings, finding{e.Table, e.Cause})
	}
	return findings
}

// inspect precedes the description of new tables, so that the next inspection covers all that follows it.
func (p *planner) inspect(ctx context.Context, s *server) ([]finding, error) {
	source, ok := s.Source.(cdc.Inspector)
	if !ok {
		return nil, nil
	}
	s.inspector = &inspector{Inspector: source}
	for address, stored := range p.record.Inspections {
		if address == s.Address() || len(p.Sources) == 1 && len(p.record.Inspections) == 1 {
			s.inspector.inspection = stored
		}
	}
	findings, baseline, err := s.inspector.look(ctx)
	if err != nil {
		return nil, err
	}
	s.inspector.note(findings)
	s.inspector.Baseline = baseline

	outdated, err := s.inspector.renewDefinitions(ctx, s.shards)
	return append(outdated, s.inspector.Pending...), err
}

// renewDefinitions gives the shards whose stored definitions are outdated new ones. It returns a finding for each that needs a new copy instead.
func (i *inspector) renewDefinitions(ctx context.Context, shards map[schema.Name]*shard) ([]finding, error) {
	var restored, ofFirstRelease []cdc.Table
	for _, sh := range shards {
		if sh.Detached {
			continue
		}
		restored = append(restored, sh.table)
		if sh.target.table.OfFirstRelease() {
			ofFirstRelease = append(ofFirstRelease, sh.table)
		}
	}
	outdated, err := i.Outdated(ctx, restored)
	if err != nil {
		return nil, err
	}
	forgotten, err := i.Forgotten(ctx, ofFirstRelease)
	if err != nil {
		return nil, err
	}
	var unreadable []cdc.Event
	for _, e := range slices.Concat(outdated, forgotten) {
		if e.Kind != cdc.Altered {
			unreadable = append(unreadable, e)
			continue
		}
		// One commit stores both, so the comparison stays due until it is done, and is due only once.
		sh := shards[e.Table]
		sh.table, sh.target.changed = e.Next, true
		sh.suspect(cascade.AnyColumn)
	}
	return findingsOf(unreadable), nil
}

// copySuspects has the tables of some findings copied again, unless this plan has just described them.
func (p *planner) copySuspects(ctx context.Context, s *server, findings []finding) error {
	for _, f := range findings {
		if sh := s.shards[f.Name]; sh != nil && !sh.Detached && !sh.leapt {
			err := p.lookAgain(ctx, s, cdc.Event{Kind: cdc.Unreadable, Table: f.Name, Cause: f.Cause})
			if err := p.excuse(sh.target.name, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// note adds findings to the pending ones.
func (i *inspector) note(findings []finding) {
	for _, f := range findings {
		if !slices.Contains(i.Pending, f) {
			i.Pending = append(i.Pending, f)
		}
	}
}

func (r *run) isPaused(name schema.Name) bool { return r.pauses.has(r.Naming.Target(name)) }

// inspectServers fails unless the round may be committed. It reports whether a table has come that the plan has to meet.
func (r *run) inspectServers(ctx context.Context, idleDue bool) (replan bool, err error) {
	var suspects []finding
	for _, s := range r.servers {
		if s.inspector == nil || !s.inspector.eachCommit && !idleDue {
			continue
		}
		findings, baseline, err := s.inspector.look(ctx)
		if err != nil {
			return false, err
		}
		s.inspector.note(findings)
		unmet := false
		for _, f := range findings {
			if t := r.targets[r.Naming.Target(f.Name)]; t != nil && len(t.live()) > 0 {
				suspects = append(suspects, f)
			} else if _, skipped := r.skips[r.label(s, f.Name)]; !skipped && !r.isPaused(f.Name) {
				unmet = true
			}
		}
		if replan = replan || unmet; !unmet && suspects == nil {
			s.inspector.Baseline = baseline
		}
	}
	if suspects != nil {
		return false, r.suspect(suspects)
	}
	for target := range r.suspicions {
		if t := r.targets[target]; t != nil && len(t.shards) > 0 && t.atBoundary() {
			delete(r.suspicions, target)
		}
	}
	return replan, nil
}

// suspect ends the attempt. A target that is suspected again and again would keep all others from being committed.
func (r *run) suspect(findings []finding) error {
	causes := map[string]string{}
	for _, f := range findings {
		causes[r.Naming.Target(f.Name)] = f.Cause
	}
	var lasting error
	for target, cause := range causes {
		r.suspicions[target]++
		if err := cdc.CheckCopyRestarts(target, r.suspicions[target], cdc.Event{Cause: cause}); err != nil {
			lasting = blame(target, err)
		}
	}
	if lasting != nil {
		return lasting
	}
	return fmt.Errorf("%w, so the next run will copy %s again", errUnlogged, findings[0].Name)
}

// inspections returns what the job record is to say of the servers.
func (r *run) inspections() (all map[string]inspection) {
	for _, s := range r.servers {
		if s.inspector == nil {
			continue
		}
		// The plan has dealt with the findings on all other targets.
		stored := inspection{Baseline: s.inspector.Baseline}
		for _, f := range s.inspector.Pending {
			if r.isPaused(f.Name) {
				stored.Pending = append(stored.Pending, f)
			}
		}
		if stored.Baseline != nil || stored.Pending != nil {
			all = orEmpty(all)
			all[s.Address()] = stored
		}
	}
	return all
}

// saveInspections follows the commits that begin the new copies, so that no later attempt begins them again.
func (r *run) saveInspections(ctx context.Context) error {
	if reflect.DeepEqual(r.inspections(), r.record.Inspections) {
		return nil
	}
	return r.saveRecord(ctx, func(record *jobState) error {
		record.Inspections = r.inspections()
		return nil
	})
}
