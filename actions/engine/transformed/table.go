package transformed

import (
	"bytes"
	"encoding/json"
	"fmt"

	"lakesync/cdc"
	"lakesync/schema"
	"lakesync/schema/transform"
)

// table is one definition of a source's table under its stages, for one of its targets.
type table struct {
	inner      cdc.Table
	stages     *transform.Stages
	definition json.RawMessage
	// hidesBounds means that those of a copy have to be kept out of the lake.
	hidesBounds bool
}

// stored is the definition of a table that has stages. Any other is stored as its source has it.
type stored struct {
	Stages     transform.Description `json:"stages"`
	Definition json.RawMessage       `json:"definition"`
}

// storedPrefix begins the JSON of a stored, and of no source's definition.
const storedPrefix = `{"stages":`

func (t *table) Schema() *schema.Table       { return t.stages.Table }
func (t *table) Definition() json.RawMessage { return t.definition }

// wrap returns a source's table under one of the names that the job has for it.
func (s source) wrap(inner cdc.Table, name schema.Name) cdc.Table {
	if s.Rules.IsEmpty() && name.Target == "" {
		return inner
	}
	t := s.bind(inner, name)
	if t.Schema().Transform == nil && name.Target == "" {
		return inner
	}
	return t
}

// bind is wrap, also for a table that passes through.
func (s source) bind(inner cdc.Table, name schema.Name) *table {
	t := &table{inner: inner, stages: s.Rules.Bind(inner.Schema(), name, s.Naming.Target(name.Original())), definition: inner.Definition()}
	if t.Schema().Transform != nil {
		t.definition, _ = json.Marshal(stored{t.stages.Describe(), inner.Definition()}) // its parts are JSON, texts and numbers
		t.hidesBounds = t.hasSecretBounds()
	}
	return t
}

func unwrap(t cdc.Table) cdc.Table {
	switch t := t.(type) {
	case *table:
		return t.inner
	case *Outdated:
		return unwrap(t.Current)
	}
	return t
}

// Outdated is a restored table whose rows were written under other stages than the job now has. It cannot be read or followed.
type Outdated struct {
	// Current is the same definition under the job's stages, and Effect what those make of the rows.
	Current cdc.Table
	Effect  cdc.Effect
	// Hides means that they hold back some of what the rows have.
	Hides bool

	schema     *schema.Table
	definition json.RawMessage
}

// Schema implements cdc.Table.
func (o *Outdated) Schema() *schema.Table { return o.schema }

// Definition implements cdc.Table.
func (o *Outdated) Definition() json.RawMessage { return o.definition }

func (s source) restore(name schema.Name, definition json.RawMessage) (cdc.Table, error) {
	saved, hadStages := stored{Definition: definition}, bytes.HasPrefix(definition, []byte(storedPrefix))
	if hadStages {
		saved.Definition = nil // or the caller's bytes would be written over
		if err := json.Unmarshal(definition, &saved); err != nil {
			return nil, fmt.Errorf("read the saved definition of %s: %w", name, err)
		}
	}
	inner, err := s.inner.RestoreTable(name.Unrouted(), saved.Definition)
	if err != nil {
		return nil, err
	}
	current := s.wrap(inner, name)
	if !hadStages && current.Schema().Transform == nil {
		return current, nil
	}
	if !hadStages {
		saved.Stages = transform.Plain(inner.Schema())
	}
	stages := s.bind(inner, name).stages
	if stages.Describe().Equal(saved.Stages) {
		return current, nil
	}
	change := stages.After(saved.Stages)
	return &Outdated{Current: current, Effect: effectOf(change), Hides: change.Hides, schema: saved.Stages.Table(inner.Schema(), name), definition: definition}, nil
}

func effectOf(c transform.Change) cdc.Effect {
	// Rows may also have come, which only a new copy brings.
	return cdc.Effect{RowChange: c.RowChange, ValuesRewritten: c.ValuesUnknown || c.RowsUnknown, RowsRemoved: c.RowsUnknown || c.Removal != nil}
}
