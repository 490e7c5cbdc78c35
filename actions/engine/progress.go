package engine

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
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

	mu      sync.Mutex
	status  Status
	times   map[string]time.Time // by server
	tallies map[string]*tally    // by target
	nulled  map[string]int64
	outcome outcome
}

type tally struct{ copied, changes atomic.Int64 }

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
}

// NewProgress returns the progress of a job that has not begun.
func NewProgress() *Progress {
	return &Progress{times: map[string]time.Time{}, tallies: map[string]*tally{}, nulled: map[string]int64{}}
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

func (p *Progress) setOutcome(o outcome) { p.update(func() { p.outcome = o }) }

func (p *Progress) setCopying(tables int, rowsLeft int64) {
	p.update(func() {
		if p.status.Phase, p.status.TablesCopying, p.status.RowsLeft = Following, tables, rowsLeft; tables > 0 {
			p.status.Phase = Copying
		}
	})
}

func (p *Progress) sawLog(server string, transactions int64, sourceTime time.Time) {
	p.update(func() {
		if p.status.Transactions += transactions; !sourceTime.IsZero() {
			p.times[server] = sourceTime
		}
	})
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
		s = p.status
		for _, t := range p.tallies {
			s.CopiedRows, s.Changes = s.CopiedRows+t.copied.Load(), s.Changes+t.changes.Load()
		}
		for _, sourceTime := range p.times {
			s.Lag = max(s.Lag, time.Since(sourceTime))
		}
	})
	return s
}

// Summary returns what the job has done, up to its last commit.
func (p *Progress) Summary() Summary {
	status := p.Status()
	s := Summary{CopiedRows: status.CopiedRows, Changes: status.Changes, Transactions: status.Transactions, Commits: p.commits.Load()}
	p.update(func() {
		s.outcome, s.NulledValues = p.outcome, maps.Clone(p.nulled)
		s.Tables = slices.Clone(s.Tables)
		for i, table := range s.Tables {
			t := p.tallies[table.Target]
			s.Tables[i].CopiedRows, s.Tables[i].Changes = t.copied.Load(), t.changes.Load()
		}
	})
	return s
}
