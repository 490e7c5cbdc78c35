package router

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// A job that reads streams cannot ask its source which tables there are, nor copy one. So it knows its tables from
// the lake, and meets new ones in the log. Its record has a position for each stream, before which no selected table is unmet.

// planStreams is Router.Plan for such a job.
func planStreams(ctx context.Context, p *pass) (err error) {
	r := p.router
	// Joining the group takes time, in which other workers have committed their last.
	if err := r.record.Read(ctx); err != nil {
		return err
	}
	record := r.record.Record
	r.wanted, r.opener.ahead, err = StreamTargets(ctx, p.job, r.opener.lake, record, r.routes.Sources)
	if err != nil {
		return err
	}
	for name, entry := range record.Tables {
		if replays(p.job, name) && entry.HistoryOf == "" && !slices.Contains(r.wanted, name) && slices.ContainsFunc(entry.Streams, r.connection.Assignment.Has) {
			return fmt.Errorf("%w: another worker of the group has %s; stop the workers, and run --recopy alone", lakehouse.ErrJobHeld, name)
		}
	}
	if err := openStreamTargets(ctx, p); err != nil {
		return err
	}
	var selected []schema.Name
	for _, source := range r.routes.Sources {
		for _, known := range source.Routes() {
			selected = append(selected, known.Name())
			restartStreamRoute(p, known)
		}
	}
	if err := p.finish(ctx); err != nil {
		return err
	}
	// A pattern may be meant for a table that is yet to come, or for another worker's.
	if err := p.job.CheckRecopy(selected); err != nil && selected != nil {
		p.job.Log.Warn(err.Error() + " so far")
	}
	return p.checkNames(selected)
}

// StreamTargets names the targets that some streams feed, and returns the tables that it has opened for that.
// The record lacks any target that was created just before a crash, and any that the job is to take over.
func StreamTargets(ctx context.Context, job *config.Job, lake *lakehouse.Lake, record state.Record, streams route.Sources) (names []string, opened map[string]*lakehouse.Table, err error) {
	all, _, err := lake.List(ctx)
	if err != nil {
		return nil, nil, err
	}
	isOwn := func(address string) bool { return streams.At(address) != nil }
	for name, entry := range record.Tables {
		if slices.ContainsFunc(entry.Streams, isOwn) && entry.HistoryOf == "" {
			names = append(names, name)
		}
	}
	for i, name := range all {
		if strings.Contains(name, ".") && job.Lake.Qualified {
			all[i] = job.Lake.Database + "." + name
		}
	}
	if job.Lake.Qualified { // the listing has only the job's own database
		all = schema.Distinct(all, record.Claimed, slices.Collect(maps.Keys(record.Tables)))
	}
	unlisted := slices.DeleteFunc(all, func(name string) bool {
		return record.Tables[name].Streams != nil || strings.HasPrefix(name, schema.ReservedPrefix)
	})
	opened = OpenAll(ctx, job, lake, slices.Concat(names, unlisted))
	for _, name := range unlisted {
		if opened[name] == nil {
			continue
		}
		stored, _ := state.Under(job.Naming, opened[name]) // a table whose state cannot be read is no target
		if slices.ContainsFunc(stored.Routes, func(r state.Route) bool { return isOwn(r.Server) && job.Feeds(r.Name, name) }) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, opened, nil
}

func openStreamTargets(ctx context.Context, p *pass) (reassigned error) {
	r := p.router
	isRefiltered := func(address string) bool { return r.record.Record.IsRefiltered(address, p.job.SelectionID) }
	for _, name := range r.wanted {
		o, err := r.opener.open(ctx, p, name)
		if errors.Is(err, cdc.ErrReassigned) {
			reassigned = err // the group is to hear of all ties at once
			continue
		}
		if err == nil && o.dropped && !replays(p.job, name) && !slices.ContainsFunc(r.record.Record.Tables[name].Streams, isRefiltered) {
			err = droppedError(o.target, name)
		}
		if err := p.pauseDuringStartup(name, err); err != nil {
			return err
		}
	}
	return reassigned
}

// replays reports whether --recopy names a target.
func replays(job *config.Job, target string) bool {
	matches, _ := job.Recopy.Match(target) // CheckRecopy reports any error
	return matches
}

func restartStreamRoute(p *pass, r *route.Route) {
	if !p.job.Recopies(r.Name()) {
		if !r.IsLive() && p.job.Feeds(r.Name(), r.Target.Name) {
			p.migration.Reattach(r)
		}
		return
	}
	known := plan.Known{Stored: true, Requested: r.Flags().Requested, CannotResume: p.router.carry.RestartRecopy || p.migration.IsContradicted(r.Target)}
	if plan.AtStart(p.job, r.Name(), known) == plan.ResumeRecopy {
		p.router.resumedRecopy = true
	} else {
		p.migration.Replay(r)
	}
}

// streamPlacer finds where the log of each stream begins.
type streamPlacer struct{ router *Router }

// placeAll has the first run of any worker record the origins of all streams, so that "latest" stays one moment.
func (s streamPlacer) placeAll(ctx context.Context) (err error) {
	r := s.router
	isFirst := r.record.Record.Positions == nil
	var origins map[string]cdc.Position
	if isFirst || slices.ContainsFunc(r.routes.Sources, s.isRefiltered) {
		origins, err = r.connection.Assignment.Origins(ctx)
	}
	if err == nil && isFirst {
		err = r.record.Save(ctx, func(record *state.Record) {
			if record.Positions == nil {
				record.Checkpoint = state.AtOrigins(origins, r.job.SelectionID)
			}
		})
	}
	if err != nil {
		return err
	}
	for _, source := range r.routes.Sources {
		if err := s.place(ctx, source, origins[source.Address()]); err != nil {
			return err
		}
	}
	return nil
}

func (s streamPlacer) isRefiltered(source *route.Source) bool {
	return s.router.record.Record.IsRefiltered(source.Address(), s.router.job.SelectionID)
}

func (s streamPlacer) place(ctx context.Context, source *route.Source, origin cdc.Position) error {
	needs, err := s.needs(ctx, source, origin)
	if err != nil {
		return err
	}
	if err := checkNeeds(ctx, source.Stream, needs); err != nil {
		return err
	}
	// A position that has passed the check may still be lost, if the user has allowed that.
	var start cdc.Position
	for _, need := range needs {
		position, lost, err := source.Stream.NearestAvailable(ctx, need.position)
		if err != nil {
			return err
		}
		if r := need.route; r != nil && lost {
			s.router.job.Log.Warn("going on past messages that are lost, so the target may lack changes", "target", r.Target.Table, "from", r.Position(), "to", position)
			r.SkipLost(position)
		}
		if start == nil {
			start = position
		}
		start = source.Stream.Earlier(start, position)
	}
	source.Cursor.Seek(start)
	s.router.streamStarts[source.Address()] = state.Encode(start)
	return nil
}

// need is a position from which a stream has to be read: for a target, perhaps for one route of it, or else for the tables that are yet to be met.
type need struct {
	position cdc.Position
	target   string
	route    *route.Route
}

func (s streamPlacer) needs(ctx context.Context, source *route.Source, origin cdc.Position) (needs []need, err error) {
	r, address := s.router, source.Address()
	record := r.record.Record
	earliest, _ := source.Stream.Earliest()
	if record.Positions[address] == nil { // the stream is newer than the job
		needs = append(needs, need{position: earliest})
	} else if s.isRefiltered(source) {
		needs = append(needs, need{position: origin})
	}
	stored := state.Positions{"": record.Positions[address]} // by target
	for _, name := range r.wanted {
		switch entry := record.Tables[name]; {
		case r.carry.Pauses.Has(name):
		case r.opener.openings[name].dropped && slices.Contains(entry.Streams, address) && replays(r.job, name):
			needs = append(needs, need{position: earliest, target: name})
		case entry.Positions[address] != nil: // it may have been paused before it had a route
			stored[name] = entry.Positions[address]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		position, err := state.Decode(source.Conn, stored[name])
		if err != nil {
			return nil, err
		}
		if position == nil {
			continue
		}
		if r.job.Recopy != nil && errors.Is(source.Conn.CheckPositions(ctx, []cdc.Position{position}), cdc.ErrPositionLost) {
			position = earliest
		}
		needs = append(needs, need{position: position, target: name})
	}
	for _, live := range source.Live() {
		needs = append(needs, need{position: live.Position(), target: live.Target.Name, route: live})
	}
	return needs, nil
}

// checkNeeds marks a loss as that of the targets which are behind, as after a long pause, unless the job itself has missed messages.
func checkNeeds(ctx context.Context, stream cdc.Stream, needs []need) error {
	var behind retry.TargetError
	for _, need := range needs {
		err := stream.CheckPositions(ctx, []cdc.Position{need.position})
		switch {
		case err == nil:
		case !errors.Is(err, cdc.ErrPositionLost) || need.target == "":
			return err
		case behind.Err == nil || behind.Error() == err.Error(): // a target at another position gets its own error in the next attempt
			behind.Err = err
			behind.Targets = append(behind.Targets, need.target)
		}
	}
	if behind.Err != nil {
		return &behind
	}
	return nil
}
