package status

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/pool"
	"lakesync/schema"
)

// The JSON names in this file are promised to scripts.

// JobReport is how a job stands, by the lake alone.
type JobReport struct {
	Job       string            `json:"job"`
	Phase     JobPhase          `json:"phase"`
	Holder    string            `json:"holder,omitempty"`
	Positions map[string]string `json:"positions"`
	// Lag is nil until the job has read its log.
	Lag        *float64       `json:"lag_seconds"`
	KeptBytes  int64          `json:"log_kept_bytes"`
	LastCommit *time.Time     `json:"last_commit"`
	LastError  *Failure       `json:"last_error"`
	Tables     []TargetReport `json:"tables"`
	// Unsynced has the selected tables that cannot be synced.
	Unsynced []Skipped `json:"unsynced"`
}

// JobPhase is how a job stands.
type JobPhase string

// A run has the job in the first three phases.
const (
	JobCopying   JobPhase = "copying"
	JobFollowing JobPhase = "following"
	JobRetrying  JobPhase = "retrying"
	JobStopped   JobPhase = "stopped"
	JobFailed    JobPhase = "failed"
	JobDied      JobPhase = "died"
)

// TargetReport is how a target stands.
type TargetReport struct {
	Target   string      `json:"target"`
	Phase    state.Phase `json:"phase"`
	Position string      `json:"position"`
	// Lag is nil unless it is synced or paused.
	Lag          *float64   `json:"lag_seconds"`
	Rows         int64      `json:"rows"`
	Files        int64      `json:"files"`
	Bytes        int64      `json:"bytes"`
	LastCommit   *time.Time `json:"last_commit"`
	LastError    *Failure   `json:"last_error"`
	DeadLetters  int64      `json:"dead_letters"`
	Cascades     []string   `json:"cascades"`
	Verification *Verdict   `json:"verification"`
	// DroppedShards have some of its Rows.
	DroppedShards []DroppedShard `json:"dropped_shards"`

	isWide bool
}

// DroppedShard is a source table that a merged target follows no more.
type DroppedShard struct {
	Source string `json:"source"`
	Rows   int64  `json:"rows"`
}

// Reports returns one for each job that is at home in a database or has targets there, but those that have lost all their targets to others.
func Reports(ctx context.Context, lake *lakehouse.Lake, readers int) (reports []JobReport, err error) {
	names, jobs, err := lake.List(ctx)
	if err != nil {
		return nil, err
	}
	tables := make([]*lakehouse.Table, len(names))
	err = pool.New(readers).Each(len(names), func(i int) (err error) {
		tables[i], err = lake.OpenTable(ctx, names[i])
		if errors.Is(err, catalog.ErrNotIceberg) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	owned := map[string]map[string]*lakehouse.Table{}
	for i, table := range tables {
		if table == nil || state.Owner(table) == "" {
			continue
		}
		owner := state.Owner(table)
		if owned[owner] == nil {
			owned[owner], jobs = map[string]*lakehouse.Table{}, append(jobs, owner)
		}
		owned[owner][names[i]] = table
	}
	for _, owner := range schema.Distinct(jobs) {
		report, hasTargets, err := reportOnOwner(ctx, lake, owner, owned[owner])
		if err != nil {
			return nil, err
		}
		if hasTargets {
			reports = append(reports, report)
		}
	}
	return reports, nil
}

// reportOnOwner takes the tables that a job has in the lake's database. It may have more in others, and be at home in another.
func reportOnOwner(ctx context.Context, lake *lakehouse.Lake, owner string, tables map[string]*lakehouse.Table) (report JobReport, hasTargets bool, err error) {
	home, name, err := lake.HomeOf(owner)
	if err != nil {
		return report, false, err
	}
	job := home.Job(name)
	record, err := state.ReadRecord(ctx, job)
	if err == nil && record.Qualified {
		tables, err = recordedTargets(ctx, home, name, record)
	}
	if err != nil || !job.Exists() || len(tables) == 0 && len(record.Tables) > 0 {
		return report, false, err
	}
	var letters state.SideTable
	switch table, err := home.OpenTable(ctx, state.DeadLetterTable); {
	case err == nil:
		letters = state.DecodeSideTable(table.State())
	case !errors.Is(err, catalog.ErrNotIceberg):
		return report, false, err
	}
	report, err = reportOn(ctx, name, job, record, tables, letters)
	return report, true, err
}

// recordedTargets returns those that are still the job's, in whatever database.
func recordedTargets(ctx context.Context, home *lakehouse.Lake, job string, record state.Record) (map[string]*lakehouse.Table, error) {
	lake, err := record.Lake(home)
	if err != nil {
		return nil, err
	}
	tables := map[string]*lakehouse.Table{}
	for _, name := range schema.Distinct(slices.Collect(maps.Keys(record.Tables)), record.Claimed) {
		table, err := lake.OpenTable(ctx, name)
		if err != nil {
			return nil, err
		}
		if state.Owner(table) == job && !schema.IsWorkingTarget(name) {
			tables[name] = table
		}
	}
	return tables, nil
}

func lagSince(sourceTime time.Time) *float64 {
	if sourceTime.IsZero() {
		return nil
	}
	return new(max(time.Since(sourceTime), 0).Round(time.Millisecond).Seconds())
}

// Report returns what the notes tell of a job as a whole. It has no tables and no phase yet.
func (n Notes) Report(job string) JobReport {
	report := JobReport{
		Job: job, Positions: map[string]string{}, Lag: lagSince(n.SourceTime), KeptBytes: n.KeptBytes, LastError: n.Failure,
		Tables: []TargetReport{}, Unsynced: append([]Skipped{}, n.Unsynced...),
	}
	maps.Copy(report.Positions, n.Positions)
	return report
}

func reportOn(ctx context.Context, name string, job *lakehouse.Job, record state.Record, tables map[string]*lakehouse.Table, letters state.SideTable) (JobReport, error) {
	notes := DecodeNotes(job.Notes())
	report := notes.Report(name)
	for _, target := range schema.Distinct(slices.Collect(maps.Keys(tables)), slices.Collect(maps.Keys(notes.Paused))) {
		entry, recorded := record.Tables[target]
		t := TargetReport{Target: target, DeadLetters: letters.Cursors[target].Rows, Cascades: []string{}, DroppedShards: []DroppedShard{}}
		if table := tables[target]; table != nil {
			if err := t.read(ctx, table); err != nil {
				return report, err
			}
			// A job records every target that it has. One that it has committed since is yet to be recorded.
			if !recorded && (t.Phase == state.Synced || t.isWide) && t.LastCommit != nil && t.LastCommit.Before(record.Time) && len(record.Tables) > 0 {
				t.Phase = state.Detached
			} else if !recorded && t.Phase == state.Synced {
				t.Phase = state.Copying
			}
			// An idle table moves on with the job, without a commit.
			if entry.Outside == "" && entry.Version == table.Version() && len(notes.Positions) > 0 {
				t.Position = joinPositions(notes.Positions, entry.Streams)
			}
		}
		switch pause, isPaused := notes.Paused[target]; {
		case isPaused:
			t.Phase, t.Lag, t.LastError = state.Paused, lagSince(pause.SourceTime), &Failure{Time: pause.Since, Message: pause.Reason}
		case t.Phase != state.Synced:
		case entry.Outside == state.IsRewritten:
			t.Phase = state.Rewriting
		case notes.Verdicts[target].Differing > 0:
			t.Phase = state.Different
		default:
			t.Lag = report.Lag
			if entry.Streams != nil && notes.SourceTimes != nil {
				t.Lag = lagSince(notes.SourceTimes[entry.Streams[0]]) // one worker reads them all
			}
		}
		if verdict, known := notes.Verdicts[target]; known {
			t.Verification = &verdict
		}
		if t.LastCommit != nil && (report.LastCommit == nil || t.LastCommit.After(*report.LastCommit)) {
			report.LastCommit = t.LastCommit
		}
		report.Tables = append(report.Tables, t)
	}

	var alive bool
	report.Holder, alive = job.Holders()
	report.SetPhase(notes, alive)
	return report, nil
}

// SetPhase completes a report that has its tables and its holder, which may be alive or not.
func (r *JobReport) SetPhase(notes Notes, alive bool) {
	switch {
	case alive && notes.Failure != nil && notes.Failure.Time.After(notes.SourceTime):
		r.Phase = JobRetrying
	case alive && slices.ContainsFunc(r.Tables, func(t TargetReport) bool { return t.Phase == state.Copying || t.Phase == state.Recopying }):
		r.Phase = JobCopying
	case alive:
		r.Phase = JobFollowing
	case r.Holder != "":
		r.Phase = JobDied
	case notes.Failure != nil && notes.Failure.Ended:
		r.Phase = JobFailed
	default:
		r.Phase = JobStopped
	}
}

// joinPositions lists those of the streams, or with none of all servers.
func joinPositions(byServer map[string]string, servers []string) (joined string) {
	if servers == nil {
		servers = slices.Sorted(maps.Keys(byServer))
	}
	for _, server := range servers {
		joined += " " + byServer[server]
	}
	return joined[1:]
}

func (t *TargetReport) read(ctx context.Context, table *lakehouse.Table) (err error) {
	stored, err := state.Of(table)
	if err != nil {
		return err
	}
	t.Phase, t.isWide = stored.Phase(), stored.Wide != nil
	if drift := table.CheckUntouched(); drift != nil && t.Phase == state.Synced {
		t.Phase, t.LastError = state.Different, &Failure{Time: time.Now().UTC(), Message: drift.Error() + "; run its sync, which says what to do"}
	} else if t.DroppedShards, err = droppedShards(ctx, table, stored); err != nil {
		return err
	}
	t.Cascades = append(t.Cascades, stored.Cascades...)
	if ancestry := table.Ancestry(); len(ancestry) > 0 {
		head := ancestry[0]
		t.Rows, t.Files, t.Bytes, t.LastCommit = head.Rows, head.Files, head.Bytes, &head.Time
		if i := slices.IndexFunc(ancestry, func(f lakehouse.SnapshotInfo) bool { return f.Position != "" }); i >= 0 {
			t.Position = ancestry[i].Position
		}
	}
	return nil
}

// droppedShards counts the rows of each dropped shard of a merged target.
func droppedShards(ctx context.Context, table *lakehouse.Table, stored state.Target) (dropped []DroppedShard, err error) {
	dropped = []DroppedShard{}
	if len(stored.Routes) < 2 {
		return dropped, nil
	}
	for i, marks := range stored.MainMarks(table) {
		r := stored.Routes[i]
		if !r.Detached || r.Removed {
			continue
		}
		shard := DroppedShard{Source: r.Label}
		if marks != nil {
			shard.Rows, err = table.Main().Count(ctx, marks)
		}
		if err != nil {
			return nil, fmt.Errorf("count the rows of %s in %s: %w", r.Label, table, err)
		}
		dropped = append(dropped, shard)
	}
	return dropped, nil
}
