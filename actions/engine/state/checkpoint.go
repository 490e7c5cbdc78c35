package state

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"lakesync/cdc"
	"lakesync/lakehouse"
)

// Checkpoint says that each table, at a snapshot, has all changes up to the positions.
// It is how the position of an idle table moves on without a commit.
type Checkpoint struct {
	Positions Positions        `json:"positions"`
	Tables    map[string]Entry `json:"tables"`
	// Filters has the config.Job.SelectionID under which each stream got to its position.
	Filters map[string]string `json:"filters,omitempty"`
}

// Positions are by server.
type Positions map[string]json.RawMessage

// Entry is a target in a Checkpoint.
type Entry struct {
	lakehouse.Version
	// Outside says why the snapshot is not the source at the checkpoint, if it is not.
	Outside string `json:"outside,omitempty"`
	// HistoryOf is set if the table is no target, but the history of the one that it names.
	HistoryOf string `json:"history_of,omitempty"`
	// IsWide is set for a wide table, which needs no log of its own.
	IsWide bool `json:"wide,omitempty"`
	// Streams are those that feed the target.
	Streams []string `json:"streams,omitempty"`
	// Positions are those at which a target was left behind, since it is paused or being rewritten.
	Positions Positions `json:"positions,omitempty"`
}

// The reasons for being outside a checkpoint that a later run goes by.
const (
	IsPaused      = "paused"
	IsRewritten   = "being rewritten"
	WithoutSource = "no longer synced"
	IsWorking     = "a working table"
	isCopied      = "being copied"
	isCompared    = "being compared with its source"
)

// Targets returns the names of the tables that have routes, in order.
func (c Checkpoint) Targets() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Tables)), func(name string) bool { return c.Tables[name].HistoryOf != "" || c.Tables[name].IsWide })
}

func (c Checkpoint) positionsOf(target string) Positions {
	if own := c.Tables[target].Positions; own != nil {
		return own
	}
	return c.Positions
}

// Resume returns where a route goes on: at its own stored position, or at the checkpoint's if that is later and is about this version of its target.
func (c Checkpoint) Resume(target string, version lakehouse.Version, source cdc.Source, own cdc.Position) (cdc.Position, error) {
	if c.Tables[target].Version != version {
		return own, nil
	}
	positions := c.positionsOf(target)
	stream, isStream := source.(cdc.Stream)
	for address, stored := range positions {
		// A job of one server may reach it under any address, since a position shows whether it is the same server.
		if address != source.Address() && (isStream || len(positions) > 1) {
			continue
		}
		recorded, err := source.RestorePosition(stored)
		switch {
		case err != nil:
			return nil, err
		case isStream:
			return stream.Later(own, recorded), nil
		case recorded.Covers(own):
			return recorded, nil
		}
	}
	return own, nil
}

func (e Entry) isLeftBehind() bool { return e.Outside == IsPaused || e.Outside == IsRewritten }

// LeftBehind returns the entry that keeps a target of a database where this checkpoint has it. why is IsPaused or IsRewritten.
func (c Checkpoint) LeftBehind(target, why string) Entry {
	old := c.Tables[target]
	entry := Entry{Version: old.Version, Outside: why, Positions: c.positionsOf(target)}
	if old.isLeftBehind() { // it has no positions if that was before the first checkpoint
		entry.Positions = old.Positions
	}
	return entry
}

// PausedOnStreams is LeftBehind for a target that some streams feed. starts has where this attempt began to read each of its own streams.
func (c Checkpoint) PausedOnStreams(target string, streams []string, starts Positions) Entry {
	old := c.Tables[target]
	entry := Entry{Version: old.Version, Outside: IsPaused, Streams: streams, Positions: Positions{}}
	for _, address := range streams {
		if position := old.Positions[address]; position != nil {
			entry.Positions[address] = position
		} else if position := starts[address]; position != nil {
			entry.Positions[address] = position
		}
	}
	return entry
}

// Merge returns the checkpoint of a group of workers, after one has replaced the part about its own streams.
func (c Checkpoint) Merge(own Checkpoint) Checkpoint {
	merged := Checkpoint{Positions: Positions{}, Tables: map[string]Entry{}, Filters: map[string]string{}}
	for _, part := range []Checkpoint{c, own} {
		maps.Copy(merged.Positions, part.Positions)
		maps.Copy(merged.Filters, part.Filters)
	}
	isOwn := func(entry Entry) bool {
		return slices.ContainsFunc(entry.Streams, func(address string) bool { return own.Positions[address] != nil })
	}
	for name, entry := range c.Tables {
		if !isOwn(entry) {
			merged.Tables[name] = entry
		}
	}
	for name, entry := range own.Tables {
		if isOwn(entry) {
			merged.Tables[name] = entry
		}
	}
	return merged
}

// Confirmable returns the position before which a source may discard its log once this checkpoint is saved, or nil for none.
// A target that is left behind holds that back, unless it is among the unwritten ones, which will begin with a copy.
func (c Checkpoint) Confirmable(source cdc.Source, unwritten []string) (cdc.Position, error) {
	before, err := Decode(source, c.Positions[source.Address()])
	if err != nil || before == nil {
		return nil, err
	}
	for name, entry := range c.Tables {
		if !entry.isLeftBehind() || entry.IsWide || entry.Table == "" && slices.Contains(unwritten, name) {
			continue
		}
		left, err := Decode(source, entry.Positions[source.Address()])
		if err != nil || left == nil {
			return nil, err
		}
		before = cdc.Earlier(source, before, left)
	}
	return before, nil
}

// Versions returns what each table of a job held at the checkpoint. It fails unless the checkpoint includes all that are still synced.
func (c Checkpoint) Versions(job string) (map[string]lakehouse.Version, error) {
	if len(c.Tables) == 0 {
		return nil, fmt.Errorf("job %s has recorded no checkpoint; run its sync first", job)
	}
	versions := map[string]lakehouse.Version{}
	for name, entry := range c.Tables {
		switch entry.Outside {
		case "":
			versions[name] = entry.Version
		case WithoutSource, IsWorking:
		default:
			return nil, fmt.Errorf("%s is %s, so job %s has no checkpoint of all its tables; try again once it has caught up", name, entry.Outside, job)
		}
	}
	return versions, nil
}

// AtOrigins returns the first checkpoint of a job that reads streams under a selection.
func AtOrigins(origins map[string]cdc.Position, selectionID string) Checkpoint {
	c := Checkpoint{Positions: Positions{}, Tables: map[string]Entry{}, Filters: map[string]string{}}
	for address, origin := range origins {
		c.Positions[address], c.Filters[address] = Encode(origin), selectionID
	}
	return c
}

// IsRefiltered reports whether a stream was last read under another selection.
func (c Checkpoint) IsRefiltered(address, selectionID string) bool {
	return c.Positions[address] != nil && c.Filters[address] != selectionID
}
