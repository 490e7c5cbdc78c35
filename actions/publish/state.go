package publish

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/transformed"
	"lakesync/cdc"
	"lakesync/schema"
)

// stateVersion rises when an earlier release could no longer read the state.
const stateVersion = 1

// logKey has the logState. Each other key is a table's.
const logKey = "log"

func stateKey(name schema.Name) string {
	key := fmt.Sprintf("table %q.%q", name.Database, name.Table)
	if name.Target != "" {
		key += fmt.Sprintf(" to %q", name.Target)
	}
	return key
}

type logState struct {
	Version  int                  `json:"version"`
	Position json.RawMessage      `json:"position"`
	Names    schema.AcceptedNames `json:"names,omitempty"`
	// Baseline is that of the source's last inspection.
	Baseline json.RawMessage `json:"baseline,omitempty"`
	// Replicas names the job's directory in the cache. Jobs of other clusters may have the same prefix.
	Replicas uuid.UUID `json:"replicas,omitzero"`
}

type tableState struct {
	schema.Name
	Definition json.RawMessage `json:"definition"`
	// Since is where the definition begins to hold, which may be ahead of the log's position.
	Since json.RawMessage `json:"since"`
	Form  string          `json:"form"`
	// Gone names the columns that only earlier messages have.
	Gone []string   `json:"gone,omitempty"`
	Copy *copyState `json:"copy,omitempty"`
	cascadeState
}

// copyState needs only one bound, since a table's chunks are sent in order.
type copyState struct {
	Order string    `json:"order"`
	After cdc.Bound `json:"after,omitempty"`
}

// cascadeState concerns the cascades which the log leaves out.
type cascadeState struct {
	// Replica names the table's directory in the cache. It changes when the messages are voided.
	Replica uuid.UUID `json:"replica,omitzero"`
	// Doubt is how the rows that the messages add up to may differ from the source's.
	Doubt cascade.Doubt `json:"doubt,omitempty"`
	// WithoutCopy means that the startup mode has left out the rows that the table began with.
	WithoutCopy bool `json:"without_copy,omitempty"`
	// Widened means that older messages have a FLOAT's digits for a column that is now a DOUBLE, which would read as another number.
	Widened bool `json:"widened,omitempty"`
}

// jobState is all that a job has committed. log has no position before the first commit.
type jobState struct {
	log    logState
	tables []tableState
}

func decodeState(stored map[string]json.RawMessage) (job jobState, err error) {
	if stored[logKey] == nil {
		return job, nil
	}
	if json.Unmarshal(stored[logKey], &job.log) != nil || job.log.Version > stateVersion || job.log.Position == nil {
		return job, fmt.Errorf("the job's state in Kafka was written by a later lakesync, or by another program; upgrade, or choose another topic.prefix: %.80s", stored[logKey])
	}
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		if key == logKey {
			continue
		}
		var t tableState
		if err := json.Unmarshal(stored[key], &t); err != nil {
			return job, fmt.Errorf("read the state of %s: %w", key, err)
		}
		job.tables = append(job.tables, t)
	}
	return job, nil
}

func (t *table) encode(definition json.RawMessage) json.RawMessage {
	stored := tableState{t.name(), definition, state.Encode(t.since), t.form, t.gone, nil, t.cascades}
	if t.copy != nil && !t.copy.fills { // a fill concerns only this host's cache
		stored.Copy = &t.copy.state
	}
	encoded, _ := json.Marshal(stored) // its parts have been marshalled before
	return encoded
}

// restore takes on the stored tables that are to be carried on. suspects has the cause for each that has to be sent again.
// It returns the stored definitions of the tables that it leaves to be described anew, unless --recopy asks for that.
func (s *tables) restore(stored jobState, listing cdc.Listing, suspects map[schema.Name]string) (restarted []*schema.Table, err error) {
	if stored.log.Position == nil {
		return nil, nil
	}
	position, err := s.source.Conn.RestorePosition(stored.log.Position)
	if err != nil {
		return nil, err
	}
	s.source.Cursor.Seek(position)
	s.replicas.id = cmp.Or(stored.log.Replicas, s.replicas.id)
	recopied := slices.ContainsFunc(listing.Selected, s.cfg.Recopies)
	for _, t := range stored.tables {
		matches, err := s.cfg.Recopy.Filter(schema.Spellings(t.Name, s.cfg.Topics.Address(t.Name)))
		if err != nil {
			return nil, err
		}
		recopied = recopied || matches != nil
		selected := s.cfg.Feeds(t.Name, s.cfg.Naming.Target(t.Name))
		// The source learns from this which columns it has retyped. A definition that no longer serves may be why the table goes.
		definition, err := s.source.Conn.RestoreTable(t.Name, t.Definition)
		if _, isOutdated := definition.(*transformed.Outdated); isOutdated && selected {
			s.cfg.Log.Warn("sending the table again, since its projections or filters have changed; its topic keeps the earlier messages until they expire", "table", t.Name)
			s.removed = append(s.removed, stateKey(t.Name))
			continue
		}
		if !selected || matches != nil || listing.Rowless[t.Name] != "" || suspects[t.Name] != "" {
			s.removed = append(s.removed, stateKey(t.Name))
			if err == nil && matches == nil {
				restarted = append(restarted, definition.Schema())
			}
			continue
		}
		if err == nil {
			err = s.restoreTable(t, definition, position)
		}
		if err != nil {
			return nil, err
		}
	}
	if s.cfg.Recopy != nil && !recopied {
		return nil, schema.Usagef("%s matches no table that the job has sent", s.cfg.Recopy)
	}
	return restarted, nil
}

func (s *tables) restoreTable(stored tableState, definition cdc.Table, position cdc.Position) error {
	since, err := s.source.Conn.RestorePosition(stored.Since)
	if err != nil {
		return err
	}
	if position.Covers(since) {
		since = position
	}
	t := &table{since: since, form: stored.Form, gone: stored.Gone, cascades: stored.cascadeState, retyped: !bytes.Equal(definition.Definition(), stored.Definition)}
	if err := s.define(t, definition); err != nil {
		return err
	}
	s.byName[stored.Name], s.sent[stored.Name] = t, definition.Schema()
	if stored.Copy != nil {
		s.beginCopy(t)
		if stored.Copy.Order == t.definition.Order() {
			t.copy.state = *stored.Copy
		}
	}
	if !t.retyped {
		t.stored = t.encode(nil)
	}
	return nil
}
