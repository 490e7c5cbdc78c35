package engine

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// targetState is stored in each commit of a target.
type targetState struct {
	Job       string            `json:"job"`
	Recipe    map[string]string `json:"recipe,omitempty"`
	Replacing bool              `json:"replacing,omitempty"`
	Shards    []shardState      `json:"shards"`
	// A thousand shards mostly share one definition and one position.
	Definitions []json.RawMessage `json:"definitions"`
	Positions   []json.RawMessage `json:"positions"`
}

type shardState struct {
	Server string `json:"server"`
	schema.Name
	Label      string     `json:"label"`
	Definition int        `json:"definition"`
	Position   int        `json:"position"`
	Copy       *copyState `json:"copy,omitempty"`
	shardFlags
}

type copyState struct {
	Order     string      `json:"order"`
	Remaining []cdc.Range `json:"remaining"`
	Rows      int64       `json:"rows"` // published so far
}

// jobState is stored in the job record.
type jobState struct {
	cut
	Time time.Time `json:"time"`
}

// cut says that each table, at that snapshot, has all changes up to the
// positions. It is how the position of an idle table moves on without a commit.
type cut struct {
	Positions map[string]json.RawMessage `json:"positions"` // by server
	Tables    map[string]cutTable        `json:"tables"`
}

type cutTable struct {
	lakehouse.Version
	// Consistent is false for a table that is outside the cut, as during its copy.
	Consistent bool `json:"consistent"`
}

func (r *run) encodeTarget(t *target) (json.RawMessage, error) {
	state := targetState{Job: r.Job, Recipe: t.recipe, Replacing: t.replacing}
	for _, sh := range t.shards {
		position, err := json.Marshal(sh.position)
		if err != nil {
			return nil, err
		}
		stored := shardState{
			Server: sh.server.Address(), Name: sh.name(), Label: sh.label, shardFlags: sh.shardFlags,
			Definition: intern(&state.Definitions, sh.table.Definition()), Position: intern(&state.Positions, position),
		}
		if sh.copy != nil {
			stored.Copy = sh.copy.state()
		}
		state.Shards = append(state.Shards, stored)
	}
	return json.Marshal(state)
}

// intern returns the place of item in list, to which it is added if new.
func intern(list *[]json.RawMessage, item json.RawMessage) int {
	if i := slices.IndexFunc(*list, func(known json.RawMessage) bool { return bytes.Equal(known, item) }); i >= 0 {
		return i
	}
	*list = append(*list, item)
	return len(*list) - 1
}

func decodeJob(job *lakehouse.Job) (state jobState, err error) {
	if stored := job.State(); stored != nil {
		err = json.Unmarshal(stored, &state)
	}
	return state, err
}
