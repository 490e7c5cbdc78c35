package status

import (
	"encoding/json"
	"maps"
	"time"

	"lakesync/actions/engine/state"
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

// DecodeNotes takes what a job record has, which may be nil.
func DecodeNotes(stored json.RawMessage) (notes Notes) {
	_ = json.Unmarshal(stored, &notes) // a job may have none, and does not stop for them
	return notes
}

// Take notes how a round has left the job.
func (n *Notes) Take(o Outcome, now time.Time) {
	paused := map[string]Pause{}
	// A table that is being tried again counts as paused until it has got through.
	for _, t := range o.Tables {
		through := o.Current && (o.AtBoundary[t.Target] || t.Phase == state.Detached || t.Phase == state.Incomplete)
		if pause, known := n.Paused[t.Target]; known && !through {
			paused[t.Target] = pause
		}
	}
	for _, p := range o.Paused {
		pause, known := n.Paused[p.Table]
		if !known {
			pause = Pause{Since: now.UTC(), SourceTime: n.SourceTime}
		}
		pause.Reason = p.Reason
		paused[p.Table] = pause
	}
	n.Positions, n.Paused, n.Unsynced = o.Positions, paused, o.Unsynced
}

// merged returns a worker's notes joined to those that all have left.
func (n Notes) merged(all Notes, own Outcome) Notes {
	if n.Failure != nil && (all.Failure == nil || !n.Failure.Time.Before(all.Failure.Time)) {
		all.Failure = n.Failure
	}
	if own.HasStream == nil {
		return all
	}
	all.SourceTimes, all.Positions, all.Paused, all.Verdicts = orEmpty(all.SourceTimes), orEmpty(all.Positions), orEmpty(all.Paused), orEmpty(all.Verdicts)
	for address, position := range own.Positions {
		all.Positions[address], all.SourceTimes[address] = position, n.SourceTime
	}
	for _, t := range own.Tables {
		delete(all.Paused, t.Target)
		delete(all.Verdicts, t.Target)
		if !n.Verdicts[t.Target].Time.IsZero() {
			all.Verdicts[t.Target] = n.Verdicts[t.Target]
		}
	}
	maps.Copy(all.Paused, n.Paused)
	all.SourceTime = time.Now().UTC()
	for address, at := range all.SourceTimes {
		if !own.HasStream(address) {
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
