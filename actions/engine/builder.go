package engine

import (
	"context"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/route"
	"lakesync/cdc/logreader"
)

// builder shares the coordinator's time between the builds of the wide tables and the logs.
// After each span of a build, the logs have as long as that took, unless they have nothing.
type builder struct {
	job     *config.Job
	routes  *route.Set
	reader  *logreader.Reader
	applier *applier
	derived *derived
	rounds  *rounds
	// turn is when the next span is due, however busy the logs are.
	turn time.Time
}

func (b *builder) hasWork() bool { return !b.rounds.inFlight() && b.routes.CanBuild() }

// work applies one transaction, or builds one span.
func (b *builder) work(ctx context.Context) error {
	const idleAfter = 10 * time.Millisecond
	if time.Now().Before(b.turn) {
		select {
		case delivery := <-b.reader.Deliveries():
			return b.applier.applyTransaction(ctx, delivery)
		case <-time.After(idleAfter):
		}
	}
	began := time.Now()
	if err := b.derived.stepWides(ctx); err != nil {
		return err
	}
	if err := b.routes.BuildWide(ctx); err != nil {
		return err
	}
	b.turn = time.Now().Add(time.Since(began))
	b.rounds.due = b.rounds.due || !b.job.Bounded && !b.routes.AwaitsBuild()
	return nil
}
