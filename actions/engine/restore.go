package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/actions/omission"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

// openAhead opens many tables at once, which each wait for the catalog. What fails is left for open to meet.
func (p *planner) openAhead(ctx context.Context, names []string) {
	names = schema.Distinct(names)
	tables := make([]*lakehouse.Table, len(names))
	_ = p.errands().Each(len(names), func(i int) (err error) {
		tables[i], err = p.lake.OpenTable(ctx, names[i])
		if lakehouse.IsRetryable(err) {
			return err
		}
		return nil
	})
	p.opened = map[string]*lakehouse.Table{}
	for i, name := range names {
		p.opened[name] = tables[i]
	}
}

// open returns the target of that name, with the shards that it has stored.
func (p *planner) open(ctx context.Context, name string) (*target, error) {
	if t := p.targets[name]; t != nil {
		return t, nil
	}
	t := &target{name: name, tally: p.progress.tallyOf(name), nulled: nulledValues{spool: p.spill.NewSpool()}}
	p.targets[name] = t
	if strings.HasPrefix(name, schema.ReservedPrefix) {
		return t, nil
	} else if p.pauses.has(name) {
		p.glanceAtPaused(ctx, t)
		return t, nil
	}
	var err error
	if t.table = p.opened[name]; t.table == nil {
		t.table, err = p.lake.OpenTable(ctx, name)
	}
	if errors.Is(err, catalog.ErrNotIceberg) {
		t.refusal, t.unwritten = errors.Unwrap(err), true
		return t, nil
	} else if err != nil {
		return t, err
	}
	t.unwritten = Owner(t.table) != p.Job
	if t.table.State() == nil {
		recorded := p.record.Tables[name]
		t.dropped = recorded.Table != "" && recorded.Outside != withoutSource
		return t, nil
	}

	var state targetState
	if err := json.Unmarshal(t.table.State(), &state); err != nil {
		return nil, fmt.Errorf("read the state of %s: %w", t.table, err)
	}
	if len(state.Shards) == 0 {
		t.refusal = errors.New("it is the changelog of another table")
		return t, nil
	} else if !slices.ContainsFunc(state.Shards, func(stored shardState) bool { return p.feeds(stored.Name, t.name) }) {
		t.refusal = fmt.Errorf("it holds another source, %s", state.Shards[0].Label)
		return t, nil
	}
	if p.share != nil {
		if err := p.checkOwn(ctx, t, state); err != nil {
			return t, err
		}
	}
	return t, p.restore(ctx, t, state)
}

// glanceAtPaused takes from a paused target what concerns the others. An error is for the attempt that includes it to report.
func (p *planner) glanceAtPaused(ctx context.Context, t *target) {
	if p.Streams != nil {
		return
	}
	table, err := p.opened[t.name], error(nil)
	if table == nil {
		table, err = p.lake.OpenTable(ctx, t.name)
	}
	t.unwritten = errors.Is(err, catalog.ErrNotIceberg) || err == nil && Owner(table) != p.Job
	var state targetState
	if err != nil || json.Unmarshal(table.State(), &state) != nil || p.ExcludedColumns == nil {
		return
	}
	for _, stored := range state.Shards {
		_, _ = p.restoreShard(t, stored, state) // which notes its exclusions
	}
}

// feeds reports whether this job would write the source table to the target.
func (p *planner) feeds(name schema.Name, target string) bool {
	selected, _ := p.Selection.Match(name) // the listing has met any error
	return selected && p.Naming.Target(name) == target
}

func (p *planner) restore(ctx context.Context, t *target, state targetState) error {
	record, err := p.recordOf(ctx, t, state.Job)
	if err != nil {
		return err
	}
	work := p.workOn(t)
	t.replacing, t.changed, t.epoch = state.Replacing && t.table.Staging() != nil, state.Job != p.Job, state.Epoch
	t.recopies, t.diverged, t.outgrown = state.Recopies, state.Diverged, state.Outgrown
	t.gaps.unaudited, t.lacking, t.mainRecipe = state.Unaudited, state.Lacking, state.recipeOfMain()
	drift := t.table.CheckUntouched()
	if rollback, ok := errors.AsType[*lakehouse.RolledBack](drift); ok {
		if drift = p.rewind(t, &state, rollback); drift == nil {
			record = jobState{}
		}
	}
	for _, stored := range state.Shards {
		sh, err := p.restoreShard(t, stored, state)
		if err != nil {
			return err
		} else if sh == nil {
			t.unmerged = true // a contradiction, found below
			continue
		}
		s := sh.server
		if sh.Detached { // the record has moved on without it
			sh.position, err = s.RestorePosition(state.Positions[stored.Position])
		} else {
			sh.position, err = restorePosition(t, s, state.Positions[stored.Position], record)
		}
		if err == nil && stored.Ahead != nil {
			sh.ahead, err = s.RestorePosition(stored.Ahead)
		}
		if err == nil && stored.LastCascade != nil {
			sh.cascades.last, err = s.RestorePosition(stored.LastCascade)
		}
		if err != nil {
			return err
		}
		if p.Shape.RejectUnconvertible && !sh.missing.IsZero() { // the user accepts that they are only in the dead letters
			sh.missing, t.changed = omission.Missing{}, true
		}
		t.shards = append(t.shards, sh)
		if sh.formerServer == "" {
			s.shards[stored.Name] = sh
		}
		switch {
		case sh.Detached:
			sh.Staged = sh.Staged && t.table.Staging() != nil
		case sh.Staged && t.table.Staging() == nil: // another engine removed the branch
			sh.Staged, work.recopy = false, append(work.recopy, sh)
		case stored.Copy != nil:
			work.resume = append(work.resume, resumption{sh, stored.Copy})
		}
	}
	if cause := p.contradiction(t, state, drift); cause != nil {
		if work.replace = true; p.Recopy == nil || !p.starting && p.share != nil || slices.ContainsFunc(t.live(), func(sh *shard) bool {
			return p.feeds(sh.name(), t.name) && !p.recopies(sh.name())
		}) {
			return cause
		}
	}
	if isRemoved := func(sh *shard) bool { return sh.Removed }; slices.ContainsFunc(t.shards, isRemoved) {
		t.forget(isRemoved)
		t.changed = true
	}
	for _, sh := range t.live() {
		if !p.feeds(sh.name(), t.name) {
			if err := p.detach(ctx, sh, "it is no longer selected"); err != nil {
				return err
			}
		}
	}
	return nil
}

// restoreShard revives a stored shard without its position. It returns nil if the job no longer names the shard's server, and needs it.
func (p *planner) restoreShard(t *target, stored shardState, state targetState) (*shard, error) {
	sh := &shard{target: t, server: p.serverOf(stored.Server, state), label: stored.Label, renamedTo: stored.RenamedTo, shardFlags: stored.shardFlags, missing: stored.Missing}
	if p.lacksServer(stored, state) {
		return nil, nil
	} else if sh.server == nil {
		sh.server, sh.formerServer = p.servers[0], stored.Server
	}
	var err error
	sh.table, err = sh.server.RestoreTable(stored.Name, state.Definitions[stored.Definition])
	if err == nil && len(sh.table.Schema().Excluded) > 0 {
		p.storedWithExclusions = append(p.storedWithExclusions, sh.table.Schema())
	}
	return sh, err
}

// lacksServer reports whether a shard needs a server that the job does not name. A dropped shard of a database needs none.
func (p *planner) lacksServer(stored shardState, state targetState) bool {
	return p.serverOf(stored.Server, state) == nil && (!stored.Detached || p.Streams != nil)
}

// rewind takes a rolled-back target's positions back with it, or says why it cannot.
func (p *planner) rewind(t *target, state *targetState, rollback *lakehouse.RolledBack) error {
	var mark resumeMark
	if json.Unmarshal([]byte(rollback.Mark), &mark) != nil {
		return fmt.Errorf("%w, which has no position to resume from", rollback)
	}
	if mark.Shape != state.mark(t.table.Main().Layout()).Shape {
		return fmt.Errorf("%w, and its definition, shards or options have changed since, or it was copied again", rollback)
	}
	p.Log.Warn("the target was rolled back, and resumes from that snapshot's position", "target", t.table, "snapshot", rollback.Snapshot)
	state.Positions, t.changed = mark.Positions, true
	return nil
}

// recordOf returns the record of the job that owns t. If that is another job,
// this one is taking the target over, which it may only while the other is not running.
func (p *planner) recordOf(ctx context.Context, t *target, owner string) (record jobState, err error) {
	if owner == p.Job {
		// The table may be from a run that has taken over from this one.
		if !p.starting {
			err = p.job.Read(ctx)
		}
		return p.record, err
	}
	record, read := p.others[owner]
	if read {
		return record, nil
	}
	job := p.lake.Job(owner)
	if record, err = readRecord(ctx, job); err != nil {
		return record, err
	}
	if err := job.CheckFree(); err != nil && !p.Lake.ReadOnly {
		return record, fmt.Errorf("%s is being synced by another job: %w", t.table, err)
	}
	p.others[owner] = record
	return record, nil
}

// restorePosition returns the later of a shard's own position and the job record's.
func restorePosition(t *target, s *server, own json.RawMessage, record jobState) (cdc.Position, error) {
	position, err := s.RestorePosition(own)
	if err != nil || record.Tables[t.name].Version != t.table.Version() {
		return position, err
	}
	recordedPositions := record.positionsOf(t.name)
	if stored := recordedPositions[s.Address()]; s.stream != nil && stored != nil {
		recorded, err := s.RestorePosition(stored)
		if err != nil {
			return nil, err
		}
		return s.stream.Later(position, recorded), nil
	}
	for address, stored := range recordedPositions {
		if address == s.Address() || len(recordedPositions) == 1 && s.db != nil {
			if recorded, err := s.RestorePosition(stored); err != nil || recorded.Covers(position) {
				return recorded, err
			}
		}
	}
	return position, nil
}

// serverOf finds the server of a stored shard. A job of one server may reach it
// under any address, since the position itself shows whether it is the same.
func (p *planner) serverOf(address string, state targetState) *server {
	onlyOne := !slices.ContainsFunc(state.Shards, func(stored shardState) bool { return stored.Server != address })
	if onlyOne && len(p.Sources) == 1 {
		return p.servers[0]
	}
	return p.byAddress[address]
}

// contradiction says why the stored rows cannot simply be carried on, if so.
func (p *planner) contradiction(t *target, state targetState, drift error) error {
	remedy := fmt.Sprintf("run once with --recopy %s to write it anew", ShellPattern(t.name))
	for _, stored := range state.Shards {
		if p.lacksServer(stored, state) {
			return schema.Usagef("%s holds rows of the %s %s, which the job no longer names; name it again, or %s", t.table, p.sourceKind(), stored.Server, remedy)
		}
	}
	if _, err := p.design(t); err != nil {
		return fmt.Errorf("%w, as of the last commit of %s; if the source has changed since, %s", err, t.table, remedy)
	}
	if t.diverged && p.SchemaChange != Lenient {
		return schema.Usagef("%s has had schema changes under --schema_change lenient, and may differ from its source; keep to lenient, or %s", t.table, remedy)
	}
	if differences := recipeChanges(state.Recipe, t.recipe); differences != nil {
		return schema.Usagef("%s was written under other options: %s; change them back, or %s", t.table, strings.Join(differences, ", "), remedy)
	}
	if errors.Is(drift, lakehouse.ErrForeignRows) {
		remedy = "verify it with --repair, or " + remedy
	}
	if drift != nil && !t.replacing {
		return fmt.Errorf("%s no longer equals its source: %w; %s", t.table, drift, remedy)
	}
	return nil
}

func (c *Config) sourceKind() string {
	if c.Streams != nil {
		return "topic"
	}
	return "server"
}

const ignoreDeletesOption = "ignore-delete"

func recipeChanges(stored, wanted map[string]string) (differences []string) {
	options := slices.Concat(slices.Collect(maps.Keys(stored)), slices.Collect(maps.Keys(wanted)))
	for _, option := range schema.Distinct(options) {
		was, is := stored[option], wanted[option]
		// An archive may begin at any time. A zone comes and goes with a
		// column's type, whose change is followed by a new copy anyway.
		harmless := option == ignoreDeletesOption && was == "" || option == schema.ZoneOption && (was == "" || is == "")
		if was != is && !harmless {
			differences = append(differences, fmt.Sprintf("%s was '%s' and is now '%s'", option, was, is))
		}
	}
	return differences
}

// ShellPattern spells, for a shell, a pattern that matches just name.
func ShellPattern(name string) string {
	return "'" + strings.ReplaceAll(schema.QuotePattern(name), "'", `'\''`) + "'"
}
