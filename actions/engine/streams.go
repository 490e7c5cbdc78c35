package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/omission"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// A job that reads streams cannot ask its source which tables there are, nor copy one.
// So it knows its tables from the lake and meets new ones in the log; its record has a
// position for each stream, before which no selected table is unmet; and where a database
// would be copied again, it converts the target's rows, or reads the stream from its start.

// connectStreams makes a server of each stream in this process's share.
func (r *run) connectStreams(ctx context.Context, open func(context.Context) (cdc.Assignment, error)) (err error) {
	if r.share, err = open(ctx); err != nil {
		return err
	}
	r.connected = true
	for _, stream := range r.share.Streams() {
		s := r.addServer(stream)
		if s.first, err = stream.Now(ctx); err != nil {
			return err
		}
		s.stream, s.at = stream, s.first
	}
	return nil
}

func (r *run) planStreams(ctx context.Context) (err error) {
	open := r.Streams.Join
	if r.Lake.ReadOnly {
		open = r.Streams.Peek
	}
	if err := r.connectStreams(ctx, open); err != nil {
		return err
	}
	// Joining takes time, in which others have committed their last.
	if r.record, err = readRecord(ctx, r.job); err != nil {
		return err
	}
	p := r.newPlanner()
	p.starting = true
	if r.wanted, err = p.streamTargets(ctx); err != nil {
		return err
	}
	for name, entry := range r.record.Tables {
		if r.replays(name) && !slices.Contains(r.wanted, name) && slices.ContainsFunc(entry.Streams, r.share.Has) {
			return fmt.Errorf("%w: another worker of the group has %s; stop the workers, and run --recopy alone", lakehouse.ErrJobHeld, name)
		}
	}
	var reassigned error
	for _, name := range r.wanted {
		t, err := p.open(ctx, name)
		if errors.Is(err, cdc.ErrReassigned) {
			reassigned = err // the group is to hear of all ties at once
			continue
		} else if err == nil && t.dropped && !r.replays(name) && !slices.ContainsFunc(r.record.Tables[name].Streams, r.isRefiltered) {
			err = droppedError(t, name)
		}
		if err = p.excuse(name, err); err != nil {
			return err
		}
	}
	if reassigned != nil {
		return reassigned
	}
	for _, s := range r.servers {
		for name, sh := range s.shards {
			if r.selected = append(r.selected, name); r.recopies(name) || sh.Detached && p.feeds(name, sh.target.name) {
				p.readAgain(sh)
			}
		}
	}
	if err := p.reshapeAll(ctx); err != nil {
		return err
	}
	// A pattern may be meant for a table that is yet to come, or another worker's.
	if err := r.checkRecopy(); err != nil && r.selected != nil {
		r.Log.Warn(err.Error() + " so far")
	}
	return p.checkNames()
}

// streamTargets names those that the share feeds. The record lacks any that was
// created just before a crash, and any that this job is to take over.
func (p *planner) streamTargets(ctx context.Context) (names []string, err error) {
	all, _, err := p.lake.List(ctx)
	if err != nil {
		return nil, err
	}
	isOwn := func(address string) bool { return p.byAddress[address] != nil }
	for name, entry := range p.record.Tables {
		if slices.ContainsFunc(entry.Streams, isOwn) {
			names = append(names, name)
		}
	}
	unlisted := slices.DeleteFunc(all, func(name string) bool {
		return p.record.Tables[name].Streams != nil || strings.HasPrefix(name, schema.ReservedPrefix)
	})
	p.openAhead(ctx, slices.Concat(names, unlisted))
	for _, name := range unlisted {
		var state targetState
		if table := p.opened[name]; table != nil && json.Unmarshal(table.State(), &state) == nil && slices.ContainsFunc(state.Shards, func(stored shardState) bool {
			return isOwn(stored.Server) && p.feeds(stored.Name, name)
		}) {
			names = append(names, name)
		}
	}
	return slices.Sorted(slices.Values(names)), nil
}

// checkOwn fails unless the run can go on with a stored target. One that it meets only
// in the log is another worker's as well, or has been written since the run began.
func (p *planner) checkOwn(ctx context.Context, t *target, state targetState) error {
	streams := slices.Clone(p.fed[t.name])
	for _, stored := range state.Shards {
		streams = append(streams, stored.Server)
	}
	p.noteFed(t.name, streams...)
	isGone := func(address string) bool { return !p.share.Has(address) }
	if slices.ContainsFunc(streams, isGone) { // or another worker has met it first
		if err := p.share.Relist(ctx); err != nil {
			return err
		}
	}
	switch streams = slices.DeleteFunc(streams, isGone); {
	case slices.ContainsFunc(streams, func(address string) bool { return p.byAddress[address] == nil }):
		p.share.Tie(streams)
		return cdc.ErrReassigned
	case !p.starting && slices.ContainsFunc(state.Shards, func(stored shardState) bool { return p.byAddress[stored.Server] != nil }):
		return cdc.ErrReassigned
	}
	return nil
}

// noteFed remembers which streams feed a target, since a paused one has no shards to tell.
func (s *syncer) noteFed(target string, streams ...string) {
	s.fed[target] = schema.Distinct(s.fed[target], streams)
}

// replays reports whether --recopy names a target.
func (r *run) replays(target string) bool {
	matches, _ := r.Recopy.Match(target) // checkRecopy reports any error
	return matches
}

// isRefiltered reports whether a stream was last read for other tables than now.
func (r *run) isRefiltered(address string) bool {
	return r.record.Positions[address] != nil && r.record.Filters[address] != r.SelectionID
}

// readAgain has a shard begin afresh at the start of its stream, unless it is in the middle of that.
func (p *planner) readAgain(sh *shard) {
	stream, work := sh.server.stream, p.workOn(sh.target)
	switch {
	case !p.recopies(sh.name()): // it is selected again, and goes on where it was left
		sh.Detached, sh.target.changed = false, true
	case sh.Requested && !p.afresh && !work.replace:
		p.resumedRecopy = true
	default:
		earliest, whole := stream.Earliest()
		sh.table, sh.position, sh.leapt = stream.ResetDefinition(sh.table), earliest, true
		sh.Detached, sh.Requested, sh.Partial = false, true, !whole
		sh.missing = omission.Missing{}
		work.recopy = append(work.recopy, sh)
	}
}

// isReplaying reports whether a shard that is read again has yet to catch up.
func (sh *shard) isReplaying() bool {
	return sh.Staged && sh.server.stream != nil && !sh.server.passed(sh.server.first)
}

// placeStreams finds where each log begins. The first run of any worker
// records that for all streams, so that "latest" stays one moment.
func (r *run) placeStreams(ctx context.Context) error {
	var origins map[string]cdc.Position
	if r.record.Positions == nil || slices.ContainsFunc(r.servers, func(s *server) bool { return r.isRefiltered(s.Address()) }) {
		var err error
		if origins, err = r.share.Origins(ctx); err != nil {
			return err
		}
	}
	if r.record.Positions == nil {
		err := r.saveRecord(ctx, func(record *jobState) (err error) {
			if record.Positions != nil {
				return nil
			}
			record.cut = cut{Positions: positions{}, Tables: map[string]cutTable{}, Filters: map[string]string{}}
			for address, origin := range origins {
				if record.Positions[address], err = json.Marshal(origin); err != nil {
					return err
				}
				record.Filters[address] = r.SelectionID
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, s := range r.servers {
		if err := r.placeStream(ctx, s, origins[s.Address()]); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) placeStream(ctx context.Context, s *server, origin cdc.Position) error {
	needs, err := r.neededPositions(ctx, s, origin)
	if err != nil {
		return err
	}
	if err := checkNeeded(ctx, s, needs); err != nil {
		return err
	}

	// A position that has passed the check may still be lost, if the user has allowed that.
	for i, need := range needs {
		position, lost, err := s.stream.NearestAvailable(ctx, need.position)
		if err != nil {
			return err
		}
		if sh := need.shard; sh != nil && lost {
			r.Log.Warn("going on past messages that are lost, so the target may lack changes", "target", sh.target.table, "from", sh.position, "to", position)
			sh.position, sh.Partial, sh.leapt, sh.target.changed = position, true, true, true
		}
		if i == 0 {
			s.at = position
		}
		s.at = s.stream.Earlier(s.at, position)
	}
	s.from = s.at
	return nil
}

// neededPosition is one from which a stream has to be read: for a target, perhaps for one shard of it, or else for the tables that are yet to be met.
type neededPosition struct {
	position cdc.Position
	target   string
	shard    *shard
}

func (r *run) neededPositions(ctx context.Context, s *server, origin cdc.Position) (needs []neededPosition, err error) {
	address := s.Address()
	earliest, _ := s.stream.Earliest()
	stored := map[string]json.RawMessage{"": r.record.Positions[address]}
	if stored[""] == nil { // the stream is newer than the job
		needs = append(needs, neededPosition{position: earliest})
	} else if r.isRefiltered(address) {
		needs = append(needs, neededPosition{position: origin})
	}
	for _, name := range r.wanted {
		if entry := r.record.Tables[name]; r.pauses.has(name) {
			continue
		} else if r.targets[name].dropped && slices.Contains(entry.Streams, address) && r.replays(name) {
			needs = append(needs, neededPosition{position: earliest, target: name})
		} else { // it may have been paused before it had a shard
			stored[name] = entry.Positions[address]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		if stored[name] == nil {
			continue
		}
		position, err := s.RestorePosition(stored[name])
		if err != nil {
			return nil, err
		}
		if r.Recopy != nil && errors.Is(s.CheckPositions(ctx, []cdc.Position{position}), cdc.ErrPositionLost) {
			position = earliest
		}
		needs = append(needs, neededPosition{position: position, target: name})
	}
	for _, sh := range s.shards {
		if !sh.Detached {
			needs = append(needs, neededPosition{position: sh.position, target: sh.target.name, shard: sh})
		}
	}
	return needs, nil
}

// checkNeeded blames a loss on the targets that are behind, as after a long pause, unless the job itself has missed messages.
func checkNeeded(ctx context.Context, s *server, needs []neededPosition) error {
	var behind fault
	for _, need := range needs {
		err := s.CheckPositions(ctx, []cdc.Position{need.position})
		switch {
		case err == nil:
		case !errors.Is(err, cdc.ErrPositionLost) || need.target == "":
			return err
		case behind.error == nil || behind.Error() == err.Error(): // a target at another position gets its own error in the next attempt
			behind.error, behind.targets = err, append(behind.targets, need.target)
		}
	}
	if behind.error != nil {
		return &behind
	}
	return nil
}

// explainLostMessages adds the remedies, for the targets of a pattern.
func explainLostMessages(err error, pattern string) error {
	return fmt.Errorf("%w\nto go on without what is lost, run once with --kafka_conf fail-on-data-loss=false, and have the producer send the tables again; "+
		"or write the targets anew from what is left with --recopy %s", err, pattern)
}

// checkAppendable refuses an update or a delete that an append-only target would get wrong, unless the user has asked for such a target.
// A multiset is no safe default: a message may be sent twice, or have an old row that lacks values.
func (c *Config) checkAppendable(sh *shard, ops []cdc.Op) error {
	if c.Keyless != AppendInserts || c.Shape.NoSourceKey || sh.branch().Layout().Mode != schema.Append {
		return nil
	}
	isLost := func(op cdc.Op) bool { return op == cdc.Update || op == cdc.Delete && !c.Lake.IgnoreDeletes }
	if !slices.ContainsFunc(ops, isLost) {
		return nil
	}
	return fmt.Errorf("%s has an update or a delete, and no key to find its row by\n"+
		"run once with --recopy %s, and from then on with --primary_keys, or with --keyless_tables sync if the messages have whole old rows; "+
		"or pass --keyless_tables skip to keep every version of each row", sh.label, ShellPattern(sh.target.name))
}

// confirm keeps a worker that has lost its share from committing.
func (r *run) confirm(ctx context.Context) error {
	if r.share == nil {
		return nil
	}
	return r.share.Confirm(ctx)
}

// acknowledge echoes the recorded positions, for tools that watch a group's lag.
func (r *run) acknowledge(ctx context.Context) {
	reached := map[string]cdc.Position{}
	for _, s := range r.servers {
		reached[s.Address()] = s.at
	}
	if err := r.share.Acknowledge(ctx, reached); err != nil && !errors.Is(err, cdc.ErrReassigned) && ctx.Err() == nil {
		r.Log.Warn("could not tell the group how far the lake has got", "cause", err)
	}
}

// convert takes a target to a layout that its files cannot be read by.
func (r *run) convert(ctx context.Context, t *target, next *schema.Layout, obstacle string) error {
	for _, b := range t.current() {
		empty, err := b.IsEmpty()
		from := b.Layout()
		if err == nil && !empty && from.Mode != next.Mode && slices.Contains([]schema.Mode{from.Mode, next.Mode}, schema.Append) {
			err = errors.New("only one of the two keeps every version of a row; name the key with --primary_keys")
		} else if err == nil && !empty {
			r.Log.Info("rewriting the table", "target", t.table, "cause", obstacle)
			t.table.KeepHead()
		}
		if err == nil {
			err = b.Convert(ctx, next, r.BufferBytes/2, lakehouse.Conversion{Convert: func(columns []arrow.Array) ([]arrow.Array, error) {
				return schema.Convert(columns, from, next, t.shards[0].label)
			}})
		}
		if err != nil {
			return fmt.Errorf("cannot rewrite %s, in which %s: %w; --recopy %s reads its messages again", t.table, obstacle, err, ShellPattern(t.name))
		}
	}
	t.changed = true
	return nil
}
