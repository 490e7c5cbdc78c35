package status

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"lakesync/actions/engine/state"
	"lakesync/schema"
)

// Five signals claim that the lake has what the user selected. Each requires this:
//
//	lakesync.consistent=true   state.Condition.IsConsistent
//	the phase "synced"         state.Condition.Phase, and no Shortfall of the table
//	exit code 0, /readyz       no Shortfall in the job's notes
//	status --max_lag           JobReport.Shortfalls
//	verify's "equal"           state.Target.Phase, and then the comparison itself

// Shortfall is a selected table that the lake does not have as the source does, against the user's wish.
type Shortfall struct {
	Table string
	// Kind says in a word or two what is wrong, and Reason has the cause and the remedy, where the job's notes do.
	Kind, Reason string
}

func (s Shortfall) String() string { return s.Table + " (" + s.Kind + ")" }

// Shortfalls returns the tables that keep the job from being green, however recent its last commit.
func (n Notes) Shortfalls() (shortfalls []Shortfall) {
	for _, target := range slices.Sorted(maps.Keys(n.Paused)) {
		shortfalls = append(shortfalls, Shortfall{Table: target, Kind: string(state.Paused), Reason: n.Paused[target].Reason})
	}
	for _, unsynced := range n.Unsynced {
		shortfalls = append(shortfalls, Shortfall{Table: unsynced.Table, Kind: "not synced", Reason: unsynced.Reason})
	}
	for _, target := range slices.Sorted(maps.Keys(n.Verdicts)) {
		if n.Verdicts[target].Differing > 0 {
			shortfalls = append(shortfalls, Shortfall{Table: target, Kind: string(state.Different)})
		}
	}
	return shortfalls
}

// ErrShortfall means that a bounded run has caught up, except for some tables.
var ErrShortfall = errors.New("they catch up once the cause is fixed, and the other tables are not held up")

// ShortfallError is how a bounded run ends that has caught up.
func (n Notes) ShortfallError() error {
	const mostReasons = 5 // the summary has them all
	shortfalls := n.Shortfalls()
	if len(shortfalls) == 0 {
		return nil
	}
	tables := map[string][]string{}
	for _, shortfall := range shortfalls {
		tables[shortfall.Kind] = append(tables[shortfall.Kind], shortfall.Table)
	}
	var kinds, reasons strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(tables)) {
		fmt.Fprintf(&kinds, "some tables are %s: %s; ", kind, schema.Enumerate(tables[kind]))
	}
	for _, shortfall := range shortfalls[:min(len(shortfalls), mostReasons)] {
		fmt.Fprintf(&reasons, "\n  - %s: %s", shortfall.Table, strings.ReplaceAll(shortfall.Reason, "\n", "\n    "))
	}
	return fmt.Errorf("%s%w%s", &kinds, ErrShortfall, &reasons)
}

// Shortfalls returns all that keeps a job from being within a lag of its source.
func (r JobReport) Shortfalls(maxLag time.Duration) (shortfalls []Shortfall) {
	if r.Phase == JobFailed || r.Phase == JobDied {
		shortfalls = append(shortfalls, Shortfall{Table: "job " + r.Job, Kind: string(r.Phase)})
	} else if len(r.Tables) == 0 {
		shortfalls = append(shortfalls, Shortfall{Table: "job " + r.Job, Kind: "no table yet"})
	}
	shortfalls = append(shortfalls, Notes{Unsynced: r.Unsynced}.Shortfalls()...)
	for _, t := range r.Tables {
		inTime := t.Phase == state.Synced && t.Lag != nil && *t.Lag <= maxLag.Seconds()
		if !inTime && t.Phase != state.Detached {
			shortfalls = append(shortfalls, Shortfall{Table: t.Target, Kind: fmt.Sprintf("%s, lag %s", t.Phase, ShowLag(t.Lag))})
		}
	}
	return shortfalls
}

// Enumerate lists some shortfalls for a message.
func Enumerate(shortfalls []Shortfall) string {
	texts := make([]string, len(shortfalls))
	for i, s := range shortfalls {
		texts[i] = s.String()
	}
	return schema.Enumerate(texts)
}

// ShowLag spells a lag in seconds, which may be unknown.
func ShowLag(seconds *float64) string {
	if seconds == nil {
		return "unknown"
	}
	return (time.Duration(*seconds) * time.Second).String()
}
