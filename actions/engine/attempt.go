package engine

import (
	"context"
	"errors"
	"reflect"
	"time"

	"lakesync/actions/engine/commit"
	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/router"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/lakehouse"
)

// attempt is one try at a job, from the lake's stored state. It starts the parts, and closes them.
type attempt struct {
	job      *config.Job
	progress *status.Progress
	lake     *lakehouse.Lake
	record   *state.JobRecord
	carry    *router.Carryover
	// request is the one that this attempt's plan takes up, if any.
	request *state.RecopyRequest
	// rewritten is as in commit.Rewriter.Ended.
	rewritten <-chan struct{}
	// connectedBefore and failedBefore tell of the run's earlier attempts.
	connectedBefore, failedBefore bool
	oneByOne                      func(cause error)

	connection *router.Connection
	buffer     *commit.Buffer
	routes     *route.Set
	router     *router.Router
}

// ending is how an attempt has ended.
type ending struct {
	// err is nil for a bounded run that has caught up.
	err error
	// progressed means that the attempt has got past whatever ended the last one, and stopping that the user has asked it to stop.
	progressed, stopping bool
	// rewrites are the targets that are to be converted in the background. Their tables are still open.
	rewrites []commit.Target
}

func (s *supervisor) newAttempt() *attempt {
	a := &attempt{
		job: s.job, progress: s.progress, lake: s.lake, record: s.record, carry: s.carry, rewritten: s.rewriter.Ended(),
		connectedBefore: s.connected, failedBefore: s.failed, oneByOne: s.tellOneByOne, connection: &router.Connection{}, buffer: &commit.Buffer{},
	}
	if request, recopy := nextRequest(s.job, s.record.Record); request != nil && s.lease.Held() && len(s.carry.Pauses.Rewriting()) == 0 {
		job := *s.job
		job.Recopy, a.job, a.request = recopy, &job, request
		s.carry.Pauses.Clear()
	}
	a.routes = route.NewSet(a.job, a.lake, a.progress, a.buffer, s.carry.Underivable)
	a.router = router.New(a.job, a.lake, a.record, s.carry, a.connection, a.routes)
	return a
}

// run lasts until life ends at the latest. stop ends the start-up at once, and later leaves time for a last commit.
func (a *attempt) run(life, stop context.Context) ending {
	ctx, cancel := context.WithCancelCause(life)
	var c *coordinator
	defer func() {
		cancel(nil)
		if c != nil {
			c.wait(life)
		}
		a.close()
	}()

	detach := context.AfterFunc(stop, func() { cancel(retry.ErrStopped) })
	err := a.start(ctx)
	if err == nil {
		c = a.newCoordinator()
		err = a.claimTargets(ctx, c.rounds)
	}
	if !detach() {
		return ending{err: retry.ErrStopped}
	}
	if a.request != nil {
		err = a.answerRequest(ctx, err)
	}
	end := ending{err: err}
	if err == nil {
		end = c.run(ctx, stop)
	}
	if errors.Is(end.err, retry.ErrRewrite) && !end.stopping && c.rounds.rewrites != nil {
		end.rewrites, end.err = a.releaseRewrites(ctx, c.rounds.rewrites)
	}
	return end
}

// releaseRewrites takes targets out of the attempt, once the record says that they are left behind. It returns why the attempt ends.
func (a *attempt) releaseRewrites(ctx context.Context, targets []commit.Target) ([]commit.Target, error) {
	err := a.record.Save(ctx, func(record *state.Record) {
		for _, t := range targets {
			if _, isListed := record.Tables[t.Name]; isListed {
				record.Tables[t.Name] = record.LeftBehind(t.Name, state.IsRewritten)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for _, t := range targets {
		t.Stamp.Pinned = a.record.Record.Tables[t.Name].Snapshot
		a.carry.Pauses.BeginRewrite(t.Name, a.routes.Target(t.Name).Labels())
		a.routes.Release(t.Name)
	}
	return targets, retry.ErrRewrite
}

// plan connects, and works out where each table stands. It writes nothing.
func (a *attempt) plan(ctx context.Context) error {
	if err := a.record.Read(ctx); err != nil {
		return err
	}
	lease := a.record.Lease
	if !lease.Held() {
		a.progress.Adopt(lease.Notes(), a.job.VerifiedInBackground)
	}
	var held error
	if !a.job.Lake.ReadOnly {
		held = lease.CheckFree()
	}
	// A standby checks its databases once, so as not to fail only when it is needed.
	if held != nil && (!a.job.Standby || a.connectedBefore || a.job.Streams != nil) {
		return held
	}
	if err := a.connection.Open(ctx, a.job, a.record.Record.Positions, a.job.Lake.ReadOnly); err != nil {
		return err
	}
	if held != nil {
		return held
	}
	return a.router.Plan(ctx)
}

func (a *attempt) start(ctx context.Context) error {
	if err := a.plan(ctx); err != nil {
		return err
	}
	// Every usage error has been found by now, and nothing has been written.
	if err := a.record.Lease.Claim(ctx, a.job.Lease); err != nil {
		return err
	}
	if err := a.router.OpenLogs(ctx); err != nil {
		return err
	}
	a.router.Announce()
	a.progress.SetOutcome(a.router.Outcome())
	a.progress.Watch(a.routes.Sources.Conns()...)
	return a.routes.MarkGaps(ctx)
}

// claimTargets commits what the plan has changed, and every target that was last written under another epoch.
// A commit moves a table's head, so no earlier run can commit to that table again.
func (a *attempt) claimTargets(ctx context.Context, rounds *rounds) error {
	if a.record.Lease.Interrupted() || a.failedBefore {
		a.routes.RequestSweeps()
	}
	rewriteIsLeft, err := a.routes.FinishSmallRewrites(ctx)
	if err == nil {
		err = a.routes.UpdateHistories(ctx, time.Time{})
	}
	if err != nil {
		return err
	}
	// The first step tells a wide table what the plan has done to its inputs. The second lets a new one follow them, now that it exists.
	if err := a.routes.StepWides(ctx, false); err != nil {
		return err
	}
	if err := rounds.commitPlan(ctx); err != nil {
		return err
	}
	if err := a.routes.StepWides(ctx, false); err != nil {
		return err
	}
	a.carry.LogIsGone = nil
	if err := a.saveInspections(ctx); err != nil || !rewriteIsLeft {
		return err
	}
	return retry.ErrRewrite
}

func (a *attempt) saveInspections(ctx context.Context) error {
	// The new copies are committed, so no later attempt has to begin them again.
	inspections := a.router.Inspector.Stored()
	if reflect.DeepEqual(inspections, a.record.Record.Inspections) {
		return nil
	}
	return a.record.Save(ctx, func(record *state.Record) { record.Inspections = inspections })
}

// close runs once the attempt's goroutines have ended.
func (a *attempt) close() {
	for _, source := range a.connection.Sources {
		a.progress.AddNulled(source.Conn.NulledValues())
	}
	a.connection.Close()
	a.routes.Close()
}
