package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
)

// ErrInterrupted means that a bounded run was stopped before it had caught up.
var ErrInterrupted = errors.New("interrupted before it had caught up; run the same command to carry on")

const (
	firstPause = 200 * time.Millisecond
	maxPause   = 15 * time.Second
	// patience outlasts the restart or failover of a server.
	patience = 10 * time.Minute
)

// Sync runs the job until it has caught up, if it is bounded, or until stop
// ends; it then commits what it has.
func Sync(stop context.Context, cfg Config, progress *Progress) error {
	var failures int
	var failingSince time.Time
	var connected, afresh bool
	for {
		r := newRun(&cfg, progress)
		r.afresh = afresh
		err := r.sync(stop)
		if connected = connected || r.connected; r.advanced || failures == 0 {
			failures, failingSince = 0, time.Now()
		}

		switch {
		case errors.Is(err, errStopped):
			return stopped(cfg)
		case errors.Is(err, cdc.ErrPositionLost) && r.resumedRecopy:
			afresh = true // the interrupted copy has outlived the log
		case errors.Is(err, cdc.ErrPositionLost):
			return fmt.Errorf("%w\nto go on, copy the tables again by running once with --recopy '.*'; then keep the log for longer than the job may be down", err)
		case !mayPass(err), !connected && failures >= cfg.ConnectRetries, time.Since(failingSince) > patience:
			return err
		}
		pause := min(firstPause<<min(failures, 10), maxPause)
		if failures++; connected {
			cfg.Log.Warn("starting again from the last commit", "in", pause, "cause", err)
		}
		progress.setPhase(Connecting)
		select {
		case <-stop.Done():
			return stopped(cfg)
		case <-time.After(pause):
		}
	}
}

var errStopped = errors.New("stopped")

func stopped(cfg Config) error {
	if cfg.Bounded {
		return ErrInterrupted
	}
	return nil
}

func mayPass(err error) bool {
	return slices.ContainsFunc([]error{cdc.ErrUnavailable, catalog.ErrConflict, keyindex.ErrSpillLost, errNewKey},
		func(passing error) bool { return errors.Is(err, passing) })
}

// DryRun checks the sources and returns what Sync would do. It writes nothing.
func DryRun(ctx context.Context, cfg Config) (*Plan, error) {
	cfg.Lake.ReadOnly = true
	r := newRun(&cfg, NewProgress())
	defer r.close()
	if err := r.plan(ctx); err != nil {
		return nil, err
	}
	return r.describe(), nil
}
