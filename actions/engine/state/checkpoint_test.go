package state

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/cdc/cdctest"
	"lakesync/lakehouse"
)

func at(n int) cdc.Position { return cdctest.Position{Server: "a", N: n} }

func only(n int) Positions { return Positions{"a": Encode(at(n))} }

func openSource(t *testing.T) cdc.Source {
	source, err := cdctest.Client{Server: cdctest.NewServer("a"), Network: func(context.Context, string) error { return nil }}.OpenSlot(t.Context())
	require.NoError(t, err)
	return source
}

var version = lakehouse.Version{Table: "uuid", Snapshot: 1}

func TestResume(t *testing.T) {
	for name, c := range map[string]struct {
		entry     Entry
		own, want int
	}{
		"an idle table moves on":            {Entry{Version: version}, 3, 7},
		"a table that is ahead stays":       {Entry{Version: version}, 9, 9},
		"one with a later commit stays":     {Entry{Version: lakehouse.Version{Table: "uuid", Snapshot: 2}}, 3, 3},
		"a paused one is where it was left": {Entry{Version: version, Outside: IsPaused, Positions: only(5)}, 3, 5},
	} {
		got, err := Checkpoint{Positions: only(7), Tables: map[string]Entry{"t": c.entry}}.Resume("t", version, openSource(t), at(c.own))
		require.NoError(t, err)
		assert.Equal(t, at(c.want), got, name)
	}
}

func TestConfirmable(t *testing.T) {
	for name, c := range map[string]struct {
		entry     Entry
		unwritten []string
		want      cdc.Position
	}{
		"all tables are at the checkpoint":    {Entry{Version: version}, nil, at(7)},
		"a paused table holds it back":        {Entry{Version: version, Outside: IsPaused, Positions: only(5)}, nil, at(5)},
		"wholly, if its position is not here": {Entry{Outside: IsPaused}, nil, nil},
		"but not if it will be copied":        {Entry{Outside: IsPaused}, []string{"t"}, at(7)},
	} {
		got, err := Checkpoint{Positions: only(7), Tables: map[string]Entry{"t": c.entry}}.Confirmable(openSource(t), c.unwritten)
		require.NoError(t, err)
		assert.Equal(t, c.want, got, name)
	}
}

func TestAPausedTableStaysBehindWhileCheckpointsMoveOn(t *testing.T) {
	checkpoint := Checkpoint{Positions: only(5), Tables: map[string]Entry{"t": {Version: version}}}
	for _, n := range []int{6, 7} {
		checkpoint = Checkpoint{Positions: only(n), Tables: map[string]Entry{"t": checkpoint.LeftBehind("t", IsPaused)}}
	}
	assert.Equal(t, Entry{Version: version, Outside: IsPaused, Positions: only(5)}, checkpoint.Tables["t"])
	_, err := checkpoint.Versions("job")
	assert.ErrorContains(t, err, "t is paused")
}

func TestAWorkerReplacesOnlyItsOwnPart(t *testing.T) {
	mine, theirs := Entry{Streams: []string{"a"}}, Entry{Streams: []string{"b"}}
	all := Checkpoint{Positions: Positions{"a": Encode(at(1)), "b": Encode(at(2))}, Tables: map[string]Entry{"gone": mine, "theirs": theirs}}
	merged := all.Merge(Checkpoint{Positions: only(9), Tables: map[string]Entry{"new": mine}})
	assert.Equal(t, Positions{"a": Encode(at(9)), "b": Encode(at(2))}, merged.Positions)
	assert.Equal(t, map[string]Entry{"new": mine, "theirs": theirs}, merged.Tables)
}

func TestOnlyASyncedTargetAtOnePositionIsConsistent(t *testing.T) {
	for c, outside := range map[Condition]string{
		{Phase: Synced}:                  "",
		{Phase: Synced, Partial: true}:   "",
		{Phase: Synced, Scattered: true}: "being copied",
		{Phase: Synced.Join(Recopying)}:  "being copied",
		{Phase: Synced, Ahead: true}:     "ahead of the other tables",
		{Phase: Reconciling}:             "being compared with its source",
		{Phase: Incomplete.Join(Synced)}: "without one of its source tables",
		{Phase: Detached}:                WithoutSource,
	} {
		assert.Equal(t, outside, c.Outside(), c)
		assert.Equal(t, c.Phase == Synced && !c.Partial && !c.Scattered, c.IsConsistent(), c)
	}
}

// Released lakes have these names. One that is renamed would silently read as its zero value.
func TestStoredNamesStay(t *testing.T) {
	for stored, into := range map[string]any{
		`{"job":"j","epoch":2,"recipe":{"o":"1"},"replacing":true,"recopies":1,"diverged":true,"outgrown":true,"unaudited":3,"cascades":["k"],
		  "shards":[{"server":"a","database":"d","schema":"s","table":"t","label":"d.t","definition":0,"position":0,
		    "copy":{"order":"id","remaining":[{"after":"1","through":"2"}],"rows":4},"ahead":5,"renamed_to":{"database":"d","table":"u"},"last_cascade":6,
		    "staged":true,"requested":true,"partial":true,"detached":true,"removed":true}],
		  "main_recipe":{"o":"0"},"lacking":["d.v"],"definitions":[{}],"positions":[7]}`: &Target{},
		`{"positions":{"a":1},"tables":{"t":{"uuid":"u","snapshot":2,"outside":"paused","streams":["a"],"positions":{"a":0}}},"filters":{"a":"f"},
		  "claimed":["u"],"time":"2031-05-09T00:00:00Z","tags":{"through":3,"pending":"p"},"inspections":{"a":{"baseline":4,"pending":[{"database":"d","table":"t","cause":"c"}]}}}`: &Record{},
		`{"journal":"changelog","targets":{"t":{"rows":1,"through":{"a":[2]},"unaudited":3}},"repair":{"receipt":"r","from":4}}`: &SideTable{},
	} {
		require.NoError(t, json.Unmarshal([]byte(stored), into))
		again, err := json.Marshal(into)
		require.NoError(t, err)
		assert.JSONEq(t, stored, string(again))
	}
}
