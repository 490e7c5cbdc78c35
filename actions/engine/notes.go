package engine

import (
	"encoding/json"
	"maps"
	"slices"
	"time"
)

// Notes are what a job leaves in its record for people. The maps are never changed in place.
type Notes struct {
	// SourceTime is when the sources last had nothing that the lake lacks, but for copies and pauses.
	SourceTime time.Time `json:"source_time,omitzero"`
	// SourceTimes has that of each stream, if workers share them.
	SourceTimes map[string]time.Time `json:"source_times,omitempty"`
	Positions   map[string]string    `json:"positions,omitempty"` // by server
	// KeptBytes is the log that the sources hold for the job.
	KeptBytes int64              `json:"kept_bytes,omitempty"`
	Failure   *Failure           `json:"failure,omitempty"`
	Paused    map[string]Pause   `json:"paused,omitempty"`
	Verdicts  map[string]Verdict `json:"verdicts,omitempty"`
	// Unsynced has the selected tables that cannot be synced.
	Unsynced []Skipped `json:"unsynced,omitempty"`
}

// Failure is a job's latest. Its JSON names, and a Verdict's, are promised to scripts.
type Failure struct {
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
	// Ended means that the job's last run did, with it.
	Ended bool `json:"ended_run"`
}

// Pause is why a target was left behind, and at which SourceTime.
type Pause struct {
	Reason     string    `json:"reason"`
	Since      time.Time `json:"since"`
	SourceTime time.Time `json:"source_time,omitzero"`
}

// Verdict is how a target's latest verification ended.
type Verdict struct {
	Time time.Time `json:"time"`
	// Differing counts the rows that were left so, and Repaired those that were not.
	Differing int64 `json:"differing_rows"`
	Repaired  int64 `json:"repaired_rows"`
	// Error says why it could not be completed.
	Error string `json:"error,omitempty"`
}

func decodeNotes(stored json.RawMessage) (notes Notes) {
	_ = json.Unmarshal(stored, &notes) // a job may have none, and does not stop for them
	return notes
}

// take notes how a round has left the job.
func (n *Notes) take(o outcome) {
	paused := map[string]Pause{}
	// A table that is being tried again counts as paused until it has got through.
	for _, t := range o.Tables {
		through := o.current && (o.settled[t.Target] || t.Phase == TableDetached || t.Phase == TableIncomplete)
		if pause, known := n.Paused[t.Target]; known && !through {
			paused[t.Target] = pause
		}
	}
	for _, p := range o.Paused {
		pause, known := n.Paused[p.Table]
		if !known {
			pause = Pause{Since: time.Now().UTC(), SourceTime: n.SourceTime}
		}
		pause.Reason = p.Reason
		paused[p.Table] = pause
	}
	n.Positions, n.Paused, n.Unsynced = o.Positions, paused, o.Unsynced
}

// adopt carries on from the notes of the last run. Without a patrol, nothing would ever renew their verdicts.
func (p *Progress) adopt(stored json.RawMessage, patrolled bool) {
	notes := decodeNotes(stored)
	if !patrolled {
		notes.Verdicts = nil
	}
	if notes.Failure != nil {
		notes.Failure.Ended = false
	}
	p.update(func() { p.notes = notes })
}

// Notes returns what the next write of the job's record will say.
func (p *Progress) Notes() (notes Notes) {
	p.update(func() { notes = p.notes })
	return notes
}

func (p *Progress) encodeNotes(stored json.RawMessage) (encoded json.RawMessage) {
	p.update(func() {
		if p.sources != nil {
			p.notes.KeptBytes = 0
		}
		for _, source := range p.sources {
			p.notes.KeptBytes += source.Health().KeptBytes
		}
		notes := p.notes
		if p.shared {
			notes = notes.merged(decodeNotes(stored), p.outcome)
		}
		encoded, _ = json.Marshal(notes) // only text, numbers and times of this age
	})
	return encoded
}

// merged returns a worker's notes joined to those that all have left.
func (n Notes) merged(all Notes, own outcome) Notes {
	if n.Failure != nil && (all.Failure == nil || !n.Failure.Time.Before(all.Failure.Time)) {
		all.Failure = n.Failure
	}
	if own.share == nil {
		return all
	}
	all.SourceTimes, all.Positions, all.Paused, all.Verdicts = orEmpty(all.SourceTimes), orEmpty(all.Positions), orEmpty(all.Paused), orEmpty(all.Verdicts)
	for address, position := range own.Positions {
		all.Positions[address], all.SourceTimes[address] = position, n.SourceTime
	}
	for _, t := range own.Tables {
		delete(all.Paused, t.Target)
		if delete(all.Verdicts, t.Target); !n.Verdicts[t.Target].Time.IsZero() {
			all.Verdicts[t.Target] = n.Verdicts[t.Target]
		}
	}
	maps.Copy(all.Paused, n.Paused)
	all.SourceTime = time.Now().UTC()
	for address, at := range all.SourceTimes {
		if !own.share.Has(address) {
			delete(all.SourceTimes, address)
			delete(all.Positions, address)
		} else if at.Before(all.SourceTime) {
			all.SourceTime = at
		}
	}
	return all
}

func orEmpty[V any](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return m
}

func (p *Progress) reached(sourceTime time.Time) {
	p.update(func() {
		// Another try at a paused table sets the log back, and not the other tables.
		if !sourceTime.IsZero() && (len(p.notes.Paused) == 0 || sourceTime.After(p.notes.SourceTime)) {
			p.notes.SourceTime = sourceTime.UTC()
		}
	})
}

func (p *Progress) failed(err error, ended bool) {
	p.update(func() {
		p.status.Failures++
		p.notes.Failure = &Failure{time.Now().UTC(), err.Error(), ended}
	})
}

// SetVerdict notes the outcome of a verification, and forgets those of tables that the job no longer has.
func (p *Progress) SetVerdict(target string, v Verdict) {
	p.update(func() {
		verdicts := map[string]Verdict{}
		for _, t := range p.outcome.Tables {
			if old, known := p.notes.Verdicts[t.Target]; known {
				verdicts[t.Target] = old
			}
		}
		verdicts[target], p.notes.Verdicts = v, verdicts
	})
}

// Verifiable returns the targets that stood at a boundary of the log after the last round.
func (p *Progress) Verifiable() (targets []string) {
	p.update(func() { targets = slices.Sorted(maps.Keys(p.outcome.settled)) })
	return targets
}
