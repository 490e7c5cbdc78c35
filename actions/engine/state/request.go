package state

import (
	"slices"
	"time"

	"lakesync/schema"
)

// RecopyRequest is a --recopy that a run has handed to the run which holds the job.
type RecopyRequest struct {
	ID      string `json:"id"`
	Pattern string `json:"pattern"`
	// Options is the config.Job.Digest of the run that asks.
	Options string `json:"options"`

	// Targets is set once the new copies have begun, and Outcome once the holder has no more to say.
	Targets []string `json:"targets,omitempty"`
	Outcome Outcome  `json:"outcome,omitempty"`
	Cause   string   `json:"cause,omitempty"`
	// Settled is when it got its outcome.
	Settled time.Time `json:"settled,omitzero"`
}

// Outcome is how a RecopyRequest has ended.
type Outcome string

// The outcomes of a request.
const (
	Copied Outcome = "copied"
	Failed Outcome = "failed"
	// Mistaken means that the pattern is a usage error, and OtherOptions that the holder runs with other options.
	Mistaken     Outcome = "mistaken"
	OtherOptions Outcome = "other options"
)

// IsNew reports whether the holder has yet to take the request up.
func (r RecopyRequest) IsNew() bool { return r.Targets == nil && r.Outcome == "" }

// Request returns the one with an id, or nil.
func (r *Record) Request(id string) *RecopyRequest {
	if i := slices.IndexFunc(r.Requests, func(request RecopyRequest) bool { return request.ID == id }); i >= 0 {
		return &r.Requests[i]
	}
	return nil
}

// SettleRequests follows a new checkpoint, which tells what has become of the copies that had begun before it.
func (r *Record) SettleRequests(now time.Time) {
	const keep = time.Hour // the run that has asked removes its request, unless it was killed
	var kept []RecopyRequest
	for _, request := range r.Requests {
		if request.Targets != nil && request.Outcome == "" {
			request.settle(r.Checkpoint, now)
		}
		if request.Outcome == "" || now.Sub(request.Settled) < keep {
			kept = append(kept, request)
		}
	}
	r.Requests = kept
}

func (r *RecopyRequest) settle(c Checkpoint, now time.Time) {
	var failed []string
	for _, name := range r.Targets {
		switch entry, isListed := c.Tables[name]; {
		case slices.Contains([]string{isCopied, isCompared, IsRewritten}, entry.Outside):
			return
		case !isListed, entry.Outside != "":
			failed = append(failed, name)
		}
	}
	r.Outcome, r.Settled = Copied, now.UTC()
	if failed != nil {
		r.Outcome, r.Cause = Failed, "it has not made "+schema.Enumerate(failed)+" equal to the source; status says why"
	}
}
