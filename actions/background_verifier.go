package actions

import (
	"context"
	"slices"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/status"
	"lakesync/actions/verify"
)

// BackgroundVerifier has a running job verify its own targets, one at a time.
type BackgroundVerifier struct {
	// Interval is how old a target's verdict may grow. Zero is for none.
	Interval      time.Duration
	RowsPerSecond int
	Listed        int
	Repair        bool
}

// run returns when ctx ends. The verdicts are in the job's record, so a restart carries on the round.
func (p BackgroundVerifier) run(ctx context.Context, job config.Job, progress *status.Progress) {
	job.Parallelism, job.RowsPerSecond, job.BufferBytes = 1, p.RowsPerSecond, job.BufferBytes/4
	job.Lake.Cores, job.Lake.IOConcurrency, job.Lake.IndexMemory, job.Lake.RowGroupBytes = 1, 0, job.Lake.IndexMemory/4, job.Lake.RowGroupBytes/4
	job.Lake.Catalog.Storage.Recent = nil // it has to see what the store has
	ticker := time.NewTicker(min(p.Interval, time.Second))
	defer ticker.Stop()
	for ctx.Err() == nil {
		if target, due := p.next(progress); due {
			p.visit(ctx, verify.Config{Job: job, Only: []string{target}, Listed: p.Listed, Repair: p.Repair}, progress)
			continue
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// next returns the target whose turn came first. One that differed, or could not be verified, comes round sooner.
func (p BackgroundVerifier) next(progress *status.Progress) (target string, due bool) {
	targets, verdicts := progress.Verifiable(), progress.Notes().Verdicts
	if phase := progress.Job().Phase; len(targets) == 0 || phase != status.Following && phase != status.Copying {
		return "", false
	}
	turn := func(target string) time.Time {
		if v := verdicts[target]; v.Error != "" || v.Differing > 0 {
			return v.Time.Add(min(p.Interval, time.Hour))
		}
		return verdicts[target].Time.Add(p.Interval)
	}
	target = slices.MinFunc(targets, func(a, b string) int { return turn(a).Compare(turn(b)) })
	return target, time.Now().After(turn(target))
}

func (BackgroundVerifier) visit(ctx context.Context, cfg verify.Config, progress *status.Progress) {
	reports, err := verify.Run(ctx, cfg)
	if ctx.Err() != nil {
		return
	} else if err != nil {
		reports = []verify.Report{{Target: cfg.Only[0], Outcome: verify.Unverified, Reason: err.Error()}}
	}
	report := reports[0]
	progress.SetVerdict(report.Target, report.Verdict())
	log := cfg.Log.With("target", report.Target)
	switch report.Outcome {
	case verify.Different, verify.Repaired:
		for _, d := range report.Differences {
			log.Info("a row differs", "kind", d.Kind, "key", d.Key.String(), "columns", d.Columns)
		}
		log.Warn("verification found differences", "missing", report.Missing, "extra", report.Extra, "changed", report.Changed, "repaired", report.Repaired)
	case verify.Unverified:
		log.Warn("could not verify the table", "cause", report.Reason)
	default:
		log.Info("verified the table", "rows", report.Source)
	}
}
