package router

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
)

// Inspector looks at each cdc.Inspector before a commit, since its log may lack changes. A finding ends the attempt without that
// commit: the rows that the log has brought may have been read by a wrong definition. The next attempt finds the same, and copies the table again.
type Inspector struct {
	job    *config.Job
	carry  *Carryover
	routes *route.Set
	skips  plan.Skips

	servers []*inspected
}

type inspected struct {
	source *route.Source
	conn   cdc.Inspector
	stored state.Inspection
	// eachCommit is as in cdc.Inspection.
	eachCommit bool
}

// look adds the findings since the baseline to the pending ones. The inspection has the baseline that is due once they are dealt with.
func (s *inspected) look(ctx context.Context) (cdc.Inspection, error) {
	result, err := s.conn.Inspect(ctx, s.stored.Baseline)
	if err != nil {
		return result, err
	}
	s.eachCommit = result.EachCommit
	for _, e := range result.Findings {
		if f := findingOf(e); !slices.Contains(s.stored.Pending, f) {
			s.stored.Pending = append(s.stored.Pending, f)
		}
	}
	return result, nil
}

func findingOf(e cdc.Event) state.Finding { return state.Finding{Name: e.Table, Cause: e.Cause} }

// start makes an attempt's first inspection of a source, and returns the tables that need a new copy.
func (i *Inspector) start(ctx context.Context, source *route.Source, stored map[string]state.Inspection) ([]state.Finding, error) {
	conn, ok := source.Conn.(cdc.Inspector)
	if !ok {
		return nil, nil
	}
	s := &inspected{source: source, conn: conn}
	i.servers = append(i.servers, s)
	for address, inspection := range stored {
		if address == source.Address() || len(i.job.Sources) == 1 && len(stored) == 1 {
			s.stored = state.Inspection{Baseline: inspection.Baseline, Pending: slices.Clone(inspection.Pending)}
		}
	}
	result, err := s.look(ctx)
	if err != nil {
		return nil, err
	}
	s.stored.Baseline = result.Baseline
	outdated, err := s.renewDefinitions(ctx)
	return append(outdated, s.stored.Pending...), err
}

// renewDefinitions gives the routes whose stored definitions are outdated new ones. It returns a finding for each that needs a new copy instead.
func (s *inspected) renewDefinitions(ctx context.Context) (findings []state.Finding, err error) {
	var restored, ofFirstRelease []cdc.Table
	for _, r := range s.source.Live() {
		restored = append(restored, r.Table())
		if r.Target.Table.OfFirstRelease() {
			ofFirstRelease = append(ofFirstRelease, r.Table())
		}
	}
	outdated, err := s.conn.Outdated(ctx, restored)
	if err != nil {
		return nil, err
	}
	forgotten, err := s.conn.Forgotten(ctx, ofFirstRelease)
	if err != nil {
		return nil, err
	}
	for _, e := range slices.Concat(outdated, forgotten) {
		if e.Kind == cdc.Altered {
			s.source.Route(e.Table).RenewDefinition(e.Next)
		} else {
			findings = append(findings, findingOf(e))
		}
	}
	return findings, nil
}

// BeforeRound fails unless the round may be committed. replan means that a table has come which only a new attempt can meet.
// With all it also inspects the servers whose logs are not in doubt at every moment.
func (i *Inspector) BeforeRound(ctx context.Context, all bool) (replan bool, err error) {
	var suspects []cdc.Event
	for _, s := range i.servers {
		if !s.eachCommit && !all {
			continue
		}
		result, err := s.look(ctx)
		if err != nil {
			return false, err
		}
		unmet := false
		for _, e := range result.Findings {
			name := i.job.Naming.Target(e.Table)
			_, skipped := i.skips[i.job.Label(s.source.Address(), e.Table)]
			if t := i.routes.Target(name); t != nil && len(t.Live()) > 0 {
				suspects = append(suspects, e)
			} else if !skipped && !i.carry.Pauses.Has(name) {
				unmet = true
			}
		}
		replan = replan || unmet
		if !unmet && suspects == nil {
			s.stored.Baseline = result.Baseline
		}
	}
	if suspects != nil {
		return false, i.endAttempt(suspects)
	}
	maps.DeleteFunc(i.carry.findings, func(name string, _ int) bool {
		t := i.routes.Target(name)
		return t != nil && t.Condition().IsAtBoundary()
	})
	return replan, nil
}

// endAttempt gives up on a target that is suspected again and again, which would keep all others from being committed.
func (i *Inspector) endAttempt(suspects []cdc.Event) error {
	byTarget := map[string]cdc.Event{}
	for _, e := range suspects {
		byTarget[i.job.Naming.Target(e.Table)] = e
	}
	outcome := fmt.Errorf("%w, so the next run will copy %s again", retry.ErrUnlogged, suspects[0].Table)
	for _, target := range slices.Sorted(maps.Keys(byTarget)) {
		i.carry.findings[target]++
		if err := cdc.CheckCopyRestarts(target, i.carry.findings[target], byTarget[target]); err != nil {
			outcome = retry.ForTarget(target, err)
		}
	}
	return outcome
}

// Stored returns what the job record is to say of the servers.
func (i *Inspector) Stored() map[string]state.Inspection {
	all := map[string]state.Inspection{}
	for _, s := range i.servers {
		// The plan has dealt with the findings on all other targets.
		stored := state.Inspection{Baseline: s.stored.Baseline}
		for _, f := range s.stored.Pending {
			if i.carry.Pauses.Has(i.job.Naming.Target(f.Name)) {
				stored.Pending = append(stored.Pending, f)
			}
		}
		if stored.Baseline != nil || stored.Pending != nil {
			all[s.source.Address()] = stored
		}
	}
	if len(all) == 0 {
		return nil
	}
	return all
}
