// Package status tells how a job stands: to its own process while it runs, and to others by what it leaves in the lake.
package status

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"lakesync/cdc"
)

// Phase is what a job is mostly doing.
type Phase int

// The phases.
const (
	Connecting Phase = iota
	StandingBy
	Copying
	Following
)

// Progress is how a running job stands, over all its attempts. It is safe for concurrent use.
type Progress struct {
	// Malformed counts the messages that went to the dead letters.
	Malformed Counters

	mu         sync.Mutex
	job        Job
	commits    int64
	notes      Notes
	logs       map[string]*Log // by server
	sources    []cdc.Source
	counters   map[string]*Counters // by target
	chunksLeft map[string]int64
	nulled     map[string]int64
	outcome    Outcome
}

// Job is a running job at one moment.
type Job struct {
	Phase         Phase
	TablesCopying int
	CopiedRows    int64
	// RowsLeft is the source's estimate, less the chunks that are done.
	RowsLeft     int64
	Changes      int64
	Transactions int64
	// Lag is the age of the latest word from the log, so it grows during a stall.
	Lag time.Duration

	// Rounds counts those that committed something, and RoundTime is what they took.
	Rounds    int64
	RoundTime time.Duration
	Failures  int64
	Malformed int64
	// SourceTime is as in Notes. Until that is known, it is when the process began.
	SourceTime time.Time
	// ComparedAt is when a comparison with the source last got further, or zero. No log is read during a comparison.
	ComparedAt time.Time
}

// Log is how the reading of one server's log stands.
type Log struct {
	cdc.Health
	// FetchLag and EmitLag are the age of the latest batch when it arrived, and when it was applied.
	FetchLag, EmitLag time.Duration
	// Heard is when that batch was applied.
	Heard time.Time
	time  time.Time
}

// Table is what a process has done to one target.
type Table struct {
	Copied, Inserts, Updates, Deletes int64
	ChunksDone, ChunksLeft            int64
	// CopyBegan and CopyEnded are in milliseconds, or zero.
	CopyBegan, CopyEnded int64
	// DeadLetters counts those of all time, if the target can have any.
	DeadLetters *int64
}

// NewProgress returns the progress of a job that has not begun.
func NewProgress() *Progress {
	return &Progress{job: Job{SourceTime: time.Now()}, logs: map[string]*Log{}, counters: map[string]*Counters{}, nulled: map[string]int64{}}
}

// lock returns the function that unlocks.
func (p *Progress) lock() func() {
	p.mu.Lock()
	return p.mu.Unlock
}

// Counters returns those of a target.
func (p *Progress) Counters(target string) *Counters {
	defer p.lock()()
	return p.countersOf(target)
}

func (p *Progress) countersOf(target string) *Counters {
	if p.counters[target] == nil {
		p.counters[target] = &Counters{}
	}
	return p.counters[target]
}

// SetPhase is for the time between two attempts. SetCopying sets the phase during one.
func (p *Progress) SetPhase(phase Phase) {
	defer p.lock()()
	p.job.Phase = phase
}

// SetCopying takes the tables that are being copied, with an estimate of their rows, and by target of their chunks.
func (p *Progress) SetCopying(tables int, rowsLeft int64, chunksLeft map[string]int64) {
	defer p.lock()()
	p.job.TablesCopying, p.job.RowsLeft, p.chunksLeft = tables, rowsLeft, chunksLeft
	p.job.Phase = Following
	if tables > 0 {
		p.job.Phase = Copying
	}
}

// SetOutcome takes how a round has left the job.
func (p *Progress) SetOutcome(o Outcome) {
	defer p.lock()()
	p.outcome = o
	p.notes.Take(o, time.Now())
}

// Watch takes the sources of a new attempt.
func (p *Progress) Watch(sources ...cdc.Source) {
	defer p.lock()()
	logs := map[string]*Log{}
	for _, source := range sources {
		address := source.Address()
		logs[address] = p.logs[address]
		if logs[address] == nil {
			logs[address] = &Log{Heard: time.Now()}
		}
	}
	p.sources, p.logs = sources, logs
}

// Fetched tells of a batch that has arrived from a watched server.
func (p *Progress) Fetched(server string, batch *cdc.Batch) {
	defer p.lock()()
	if !batch.Time.IsZero() {
		p.logs[server].FetchLag = max(time.Since(batch.Time), 0)
	}
}

// Applied tells of a batch that has ended at a boundary, after so many new transactions.
func (p *Progress) Applied(server string, batch *cdc.Batch, transactions int64) {
	defer p.lock()()
	p.job.Transactions += transactions
	if log := p.logs[server]; !batch.Time.IsZero() {
		log.time, log.Heard, log.EmitLag = batch.Time, time.Now(), max(time.Since(batch.Time), 0)
	}
}

// Compared tells that a comparison with the source has got further.
func (p *Progress) Compared() {
	defer p.lock()()
	p.job.ComparedAt = time.Now()
}

// TableCommitted counts the commit of one target.
func (p *Progress) TableCommitted() {
	defer p.lock()()
	p.commits++
}

// RoundCommitted counts a round that had something to commit.
func (p *Progress) RoundCommitted(took time.Duration) {
	defer p.lock()()
	p.job.Rounds++
	p.job.RoundTime += took
}

// Reached takes a time at which the sources had nothing that the lake lacks, or zero.
func (p *Progress) Reached(sourceTime time.Time) {
	defer p.lock()()
	// Another try at a paused table sets the log back, and not the other tables.
	if !sourceTime.IsZero() && (len(p.notes.Paused) == 0 || sourceTime.After(p.notes.SourceTime)) {
		p.notes.SourceTime = sourceTime.UTC()
	}
}

// Failed notes an error after which the job starts again, or has ended.
func (p *Progress) Failed(err error, ended bool) Failure {
	defer p.lock()()
	p.job.Failures++
	p.notes.Failure = &Failure{time.Now().UTC(), err.Error(), ended}
	return *p.notes.Failure
}

// AddNulled takes cdc.Source.NulledValues at the end of an attempt.
func (p *Progress) AddNulled(counts map[string]int64) {
	defer p.lock()()
	for column, n := range counts {
		p.nulled[column] += n
	}
}

// SetVerdict notes the outcome of a verification, and forgets those of tables that the job no longer has.
func (p *Progress) SetVerdict(target string, v Verdict) {
	defer p.lock()()
	verdicts := map[string]Verdict{}
	for _, t := range p.outcome.Tables {
		if old, known := p.notes.Verdicts[t.Target]; known {
			verdicts[t.Target] = old
		}
	}
	verdicts[target] = v
	p.notes.Verdicts = verdicts
}

// Adopt carries on from the notes of the last run. Their verdicts stay only if this run will renew them.
func (p *Progress) Adopt(stored json.RawMessage, verifies bool) {
	defer p.lock()()
	p.notes = DecodeNotes(stored)
	if !verifies {
		p.notes.Verdicts = nil
	}
	if p.notes.Failure != nil {
		p.notes.Failure.Ended = false
	}
}

// EncodeNotes returns the notes that are to replace the stored ones. shared means that other workers write them too.
func (p *Progress) EncodeNotes(stored json.RawMessage, shared bool) json.RawMessage {
	defer p.lock()()
	if p.sources != nil {
		p.notes.KeptBytes = 0
	}
	for _, source := range p.sources {
		p.notes.KeptBytes += source.Health().KeptBytes
	}
	notes := p.notes
	if shared {
		notes = notes.merged(DecodeNotes(stored), p.outcome)
	}
	encoded, _ := json.Marshal(notes) // only text, numbers and times of this age
	return encoded
}

// Notes returns what the next write of the job's record will say.
func (p *Progress) Notes() Notes {
	defer p.lock()()
	return p.notes
}

// Verifiable returns the targets that stood at a boundary of the log after the last round.
func (p *Progress) Verifiable() []string {
	defer p.lock()()
	return slices.Sorted(maps.Keys(p.outcome.AtBoundary))
}

// Job returns how the job stands.
func (p *Progress) Job() Job {
	defer p.lock()()
	job := p.job
	if !p.notes.SourceTime.IsZero() {
		job.SourceTime = p.notes.SourceTime
	}
	job.Malformed = p.Malformed.deadLetters.Load()
	for _, c := range p.counters {
		if !c.isDerived.Load() {
			job.CopiedRows += c.copied.Load()
			job.Changes += c.changes()
		}
	}
	for _, log := range p.logs {
		if !log.time.IsZero() {
			job.Lag = max(job.Lag, time.Since(log.time))
		}
	}
	return job
}

// Logs returns how each server's log stands.
func (p *Progress) Logs() map[string]Log {
	defer p.lock()()
	logs := map[string]Log{}
	for _, source := range p.sources {
		log := *p.logs[source.Address()]
		log.Health = source.Health()
		logs[source.Address()] = log
	}
	return logs
}

// Tables returns how each target stands that is not paused.
func (p *Progress) Tables() map[string]Table {
	defer p.lock()()
	tables := map[string]Table{}
	for _, t := range p.outcome.Tables {
		c := p.countersOf(t.Target)
		table := Table{
			Copied: c.copied.Load(), Inserts: c.ops[cdc.Insert].Load(), Updates: c.ops[cdc.Update].Load(), Deletes: c.ops[cdc.Delete].Load(),
			ChunksDone: c.chunks.Load(), ChunksLeft: p.chunksLeft[t.Target], CopyBegan: c.copyBegan.Load(), CopyEnded: c.copyEnded.Load(),
		}
		if c.mayReject.Load() {
			table.DeadLetters = new(c.allDeadLetters.Load())
		}
		tables[t.Target] = table
	}
	return tables
}

// Summary returns what the job has done, up to its last commit.
func (p *Progress) Summary() Summary {
	job := p.Job()
	defer p.lock()()
	s := Summary{
		Outcome: p.outcome, CopiedRows: job.CopiedRows, Changes: job.Changes, Transactions: job.Transactions, Commits: p.commits,
		DeadLetters: job.Malformed, NulledValues: maps.Clone(p.nulled),
	}
	s.Tables = slices.Clone(s.Tables)
	for i := range s.Tables {
		t := &s.Tables[i]
		c := p.countersOf(t.Target)
		t.CopiedRows, t.Changes, t.DeadLetters, t.NulledRows = c.copied.Load(), c.changes(), c.deadLetters.Load(), c.nulled.Load()
		s.DeadLetters += t.DeadLetters
	}
	return s
}
