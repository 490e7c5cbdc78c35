package engine

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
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

// Progress is a job's running account of itself, over all its attempts. It is
// safe for concurrent use.
type Progress struct {
	commits atomic.Int64
	// malformed counts the messages that went to the dead letters.
	malformed tally

	mu         sync.Mutex
	status     Status
	notes      Notes
	logs       map[string]*LogStatus // by server
	sources    []cdc.Source
	tallies    map[string]*tally // by target
	chunksLeft map[string]int64
	nulled     map[string]int64
	outcome    outcome
	// shared means that other workers write the job's notes too.
	shared bool
}

type tally struct {
	copied, chunks       atomic.Int64
	copyBegan, copyEnded atomic.Int64 // in milliseconds
	ops                  [cdc.UpdateBefore + 1]atomic.Int64
	// letters counts those that this process has committed, allLetters those of all time.
	letters, allLetters atomic.Int64
	// nulledLetters counts those of letters that are about a value, and not a rejected row.
	nulledLetters atomic.Int64
	mayReject     atomic.Bool
}

// count returns how many of the rows are new.
func (t *tally) count(ops []cdc.Op) int64 {
	var counts [cdc.UpdateBefore + 1]int64
	for _, op := range ops {
		counts[op]++
	}
	for op, n := range counts {
		t.ops[op].Add(n)
	}
	return counts[cdc.Insert] + counts[cdc.Update]
}

// beginCopy keeps the time of a copy that is resumed.
func (t *tally) beginCopy() {
	t.copyBegan.CompareAndSwap(0, time.Now().UnixMilli())
	if t.copyEnded.Swap(0) != 0 {
		t.copyBegan.Store(time.Now().UnixMilli())
	}
}

func (t *tally) changes() int64 {
	return t.ops[cdc.Insert].Load() + t.ops[cdc.Update].Load() + t.ops[cdc.Delete].Load() + t.ops[cdc.KeyChangeBefore].Load()
}

// Status is a job at one moment.
type Status struct {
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
	// ComparedAt is when a comparison with the source last got further, or zero. No log is read during one.
	ComparedAt time.Time
}

// LogStatus is how the reading of one server's log stands.
type LogStatus struct {
	cdc.Health
	// FetchLag and EmitLag are the age of the latest batch when it arrived, and when it was applied.
	FetchLag, EmitLag time.Duration
	// Heard is when that was.
	Heard time.Time
	time  time.Time
}

// TableStatus is what a process has done to one target.
type TableStatus struct {
	Copied, Inserts, Updates, Deletes int64
	ChunksDone, ChunksLeft            int64
	// CopyBegan and CopyEnded are in milliseconds, or zero.
	CopyBegan, CopyEnded int64
	// DeadLetters counts those of all time, if the target can have any.
	DeadLetters *int64
}

// NewProgress returns the progress of a job that has not begun.
func NewProgress() *Progress {
	return &Progress{status: Status{SourceTime: time.Now()}, logs: map[string]*LogStatus{}, tallies: map[string]*tally{}, nulled: map[string]int64{}}
}

func (p *Progress) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *Progress) tallyOf(target string) (t *tally) {
	p.update(func() {
		if t = p.tallies[target]; t == nil {
			t = &tally{}
			p.tallies[target] = t
		}
	})
	return t
}

func (p *Progress) setPhase(phase Phase) { p.update(func() { p.status.Phase = phase }) }

func (p *Progress) setOutcome(o outcome) {
	p.update(func() {
		p.outcome = o
		p.notes.take(o)
	})
}

func (p *Progress) setCopying(tables int, rowsLeft int64, chunksLeft map[string]int64) {
	p.update(func() {
		if p.status.Phase, p.status.TablesCopying, p.status.RowsLeft, p.chunksLeft = Following, tables, rowsLeft, chunksLeft; tables > 0 {
			p.status.Phase = Copying
		}
	})
}

// watch takes the servers of a new attempt.
func (p *Progress) watch(servers []*server) {
	p.update(func() {
		p.sources = nil
		maps.DeleteFunc(p.logs, func(address string, _ *LogStatus) bool {
			return !slices.ContainsFunc(servers, func(s *server) bool { return s.Address() == address })
		})
		for _, s := range servers {
			if p.sources = append(p.sources, s.Source); p.logs[s.Address()] == nil {
				p.logs[s.Address()] = &LogStatus{Heard: time.Now()}
			}
		}
	})
}

func (p *Progress) fetched(server string, sourceTime time.Time) {
	if !sourceTime.IsZero() {
		p.update(func() { p.logs[server].FetchLag = max(time.Since(sourceTime), 0) })
	}
}

func (p *Progress) applied(server string, transactions int64, sourceTime time.Time) {
	p.update(func() {
		p.status.Transactions += transactions
		if log := p.logs[server]; !sourceTime.IsZero() {
			log.time, log.Heard, log.EmitLag = sourceTime, time.Now(), max(time.Since(sourceTime), 0)
		}
	})
}

func (p *Progress) compared() { p.update(func() { p.status.ComparedAt = time.Now() }) }

func (p *Progress) committed(took time.Duration) {
	p.update(func() { p.status.Rounds, p.status.RoundTime = p.status.Rounds+1, p.status.RoundTime+took })
}

func (p *Progress) addNulled(counts map[string]int64) {
	p.update(func() {
		for column, n := range counts {
			p.nulled[column] += n
		}
	})
}

// Status returns how the job stands.
func (p *Progress) Status() (s Status) {
	p.update(func() {
		if s = p.status; !p.notes.SourceTime.IsZero() {
			s.SourceTime = p.notes.SourceTime
		}
		s.Malformed = p.malformed.letters.Load()
		for _, t := range p.tallies {
			s.CopiedRows, s.Changes = s.CopiedRows+t.copied.Load(), s.Changes+t.changes()
		}
		for _, source := range p.sources {
			if log := p.logs[source.Address()]; !log.time.IsZero() {
				s.Lag = max(s.Lag, time.Since(log.time))
			}
		}
	})
	return s
}

// Logs returns how each server's log stands.
func (p *Progress) Logs() map[string]LogStatus {
	logs := map[string]LogStatus{}
	p.update(func() {
		for _, source := range p.sources {
			log := *p.logs[source.Address()]
			log.Health = source.Health()
			logs[source.Address()] = log
		}
	})
	return logs
}

// Tables returns how each target stands that is not paused.
func (p *Progress) Tables() map[string]TableStatus {
	tables := map[string]TableStatus{}
	p.update(func() {
		for _, table := range p.outcome.Tables {
			t := p.tallies[table.Target]
			status := TableStatus{
				Copied: t.copied.Load(), Inserts: t.ops[cdc.Insert].Load(), Updates: t.ops[cdc.Update].Load(), Deletes: t.ops[cdc.Delete].Load(),
				ChunksDone: t.chunks.Load(), ChunksLeft: p.chunksLeft[table.Target], CopyBegan: t.copyBegan.Load(), CopyEnded: t.copyEnded.Load(),
			}
			if t.mayReject.Load() {
				status.DeadLetters = new(t.allLetters.Load())
			}
			tables[table.Target] = status
		}
	})
	return tables
}

// Summary returns what the job has done, up to its last commit.
func (p *Progress) Summary() Summary {
	status := p.Status()
	s := Summary{CopiedRows: status.CopiedRows, Changes: status.Changes, Transactions: status.Transactions, Commits: p.commits.Load(), DeadLetters: status.Malformed}
	p.update(func() {
		s.outcome, s.NulledValues = p.outcome, maps.Clone(p.nulled)
		s.Tables = slices.Clone(s.Tables)
		for i, table := range s.Tables {
			t := p.tallies[table.Target]
			s.Tables[i].CopiedRows, s.Tables[i].Changes, s.Tables[i].DeadLetters = t.copied.Load(), t.changes(), t.letters.Load()
			s.Tables[i].NulledRows = t.nulledLetters.Load()
			s.DeadLetters += t.letters.Load()
		}
	})
	return s
}
