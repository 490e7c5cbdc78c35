package commit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
)

func TestDescendantsAreCommittedFirst(t *testing.T) {
	changed := &lakehouse.Stamp{}
	var got [][]string
	for _, group := range Order([]Target{{Name: "customers", Stamp: changed}, {Name: "idle"}, {Name: "items", Stamp: changed, Depth: 1}, {Name: "orders", Stamp: changed}}) {
		var names []string
		for _, target := range group {
			names = append(names, target.Name)
		}
		got = append(got, names)
	}
	assert.Equal(t, [][]string{{"items"}, {"customers", "orders"}}, got)
}

func TestSavesCheckpoint(t *testing.T) {
	some := &state.Checkpoint{}
	for name, c := range map[string]struct {
		boundary        Boundary
		committed, want bool
	}{
		"after a commit":               {Boundary{Checkpoint: some}, true, true},
		"not in every idle round":      {Boundary{Checkpoint: some}, false, false},
		"but now and then":             {Boundary{Checkpoint: some, IdleDue: true}, false, true},
		"and at the end":               {Boundary{Checkpoint: some, Kind: Last}, false, true},
		"never while a table is ahead": {Boundary{Kind: Last, IdleDue: true}, true, false},
	} {
		assert.Equal(t, c.want, c.boundary.SavesCheckpoint(c.committed), name)
	}
}

func TestDueTags(t *testing.T) {
	now := time.Date(2031, 5, 9, 0, 10, 0, 0, time.FixedZone("India", 5*3600+1800))
	daily := config.Tagging{Period: 24 * time.Hour, Layout: time.DateOnly}
	delayed, bySource := daily, daily
	delayed.Delay, bySource.BySource = 11*time.Minute, true
	done := (&Boundary{Time: now}).DueTags(daily, state.Tags{})
	for name, c := range map[string]struct {
		tagging  config.Tagging
		boundary Boundary
		done     state.Tags
		want     string
	}{
		"periods follow the local clock": {daily, Boundary{Time: now}, state.Tags{}, "2031-05-08"},
		"two hours":                      {config.Tagging{Period: 2 * time.Hour, Layout: "2006-01-02 15"}, Boundary{Time: now}, state.Tags{}, "2031-05-08 22"},
		"a delay":                        {delayed, Boundary{Time: now}, state.Tags{}, "2031-05-07"},
		"a log that is behind":           {bySource, Boundary{Time: now, LogTime: now.Add(-time.Hour)}, state.Tags{}, "2031-05-07"},
		"one that has told no time":      {bySource, Boundary{Time: now}, state.Tags{}, ""},
		"a copy":                         {daily, Boundary{Time: now, AwaitsRows: true}, state.Tags{}, ""},
		"once a period":                  {daily, Boundary{Time: now.Add(time.Hour)}, state.Tags{Through: done.Through}, ""},
	} {
		assert.Equal(t, c.want, c.boundary.DueTags(c.tagging, c.done).Pending, name)
	}
}

func TestDelay(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{time.Second: 9 * time.Second, 8 * time.Second: 8 * time.Second, time.Hour: time.Minute} {
		assert.Equal(t, want, Delay(10*time.Second, took), took)
	}
}
