package publish

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/actions/engine/status"
	"lakesync/actions/engine/transform"
	"lakesync/cdc"
	"lakesync/schema"
)

// table is a source table with its topic.
type table struct {
	definition cdc.Copyable
	stage      transform.Stage
	topic      string
	counters   *status.Counters
	writer     cdc.TopicWriter

	// since, gone and cascades are as in tableState.
	since    cdc.Position
	gone     []string
	cascades cascadeState
	// form is that of the messages so far. It is empty while any that there are have yet to be voided.
	form string
	// stored is its state, but for the definition, as the last commit left it. It is nil after a new definition.
	stored json.RawMessage
	// retyped means that the source has restored it otherwise than it was stored, as after cdc.ErrRetyped.
	retyped bool

	copy *tableCopy // nil once the copy is complete
	// restarts counts the unreadable changes since a copy was last complete.
	restarts int
	// replica is nil unless cascades can reach the table.
	replica *replica
	// blank is set from when the messages add up to no rows until the replicas have next been tended.
	blank bool
}

func (t *table) name() schema.Name { return t.definition.Schema().Name }

func (t *table) suspect(doubt cascade.Doubt) { t.cascades.Doubt = max(t.cascades.Doubt, doubt) }

func (t *table) isInDoubt() bool { return t.cascades.Doubt != cascade.NoDoubt }

func (t *table) isFilling() bool { return t.copy != nil && t.copy.fills }

// phase is that of the table's messages. A copy that only fills its replica sends none.
func (t *table) phase() state.Phase {
	return state.Flags{Doubt: t.cascades.Doubt}.Phase(t.copy != nil && !t.copy.fills, false)
}

func (t *table) presentForm() string {
	var columns []string
	for _, field := range t.stage.Layout.Fields {
		columns = append(columns, field.Name, field.Type.String())
	}
	encoded, _ := json.Marshal(columns) // text cannot fail
	return fmt.Sprintf("%s, columns %.4x", t.writer.Form(), sha256.Sum256(encoded))
}

// tables are those that one attempt publishes.
type tables struct {
	cfg      *Config
	progress *status.Progress
	source   *route.Source
	producer cdc.Producer
	replicas *replicas

	byName map[schema.Name]*table
	// sent has the latest definition of each table that has had a topic, also of those that are gone.
	sent map[schema.Name]*schema.Table
	// copying has the tables that are to be copied, in turn.
	copying []*table
	skips   plan.Skips
	// names is set once the options have been checked against the source.
	names *schema.NameCheck
	// ahead is the latest cdc.Changes.Ahead.
	ahead cdc.Position

	// These are since the last commit. removed has the keys of the state that are to go.
	removed         []string
	copied, changes int64
	hasSent         bool
}

func (s *tables) sorted() []*table {
	return slices.SortedFunc(maps.Values(s.byName), func(a, b *table) int { return a.name().Compare(b.name()) })
}

func (s *tables) summarize(into *Summary) {
	into.Tables, into.Skipped = []Table{}, s.skips.All()
	for _, t := range s.sorted() {
		into.Tables = append(into.Tables, Table{t.name().String(), t.topic})
	}
}

// checkNames refuses misspelled names, once the tables are described and before any message is sent.
func (s *tables) checkNames(inventory schema.Inventory, accepted schema.AcceptedNames) (err error) {
	for _, t := range s.sorted() {
		inventory.Add(t.definition.Schema(), true)
	}
	job := s.cfg.Job
	job.Recopy = nil // it also matches topics, and restore has checked it
	s.names, err = job.CheckNames(inventory, accepted)
	if err != nil {
		return err
	}
	for _, table := range inventory.Synced {
		if err := s.names.CheckDefinition(table); err != nil {
			return err
		}
	}
	return nil
}

func (s *tables) define(t *table, definition cdc.Table) error {
	if s.names != nil {
		if err := s.names.CheckDefinition(definition.Schema()); err != nil {
			return err
		}
	}
	shard := schema.Shard{Table: definition.Schema(), Label: definition.Schema().Name.String()}
	design, err := s.cfg.Shape.Design([]schema.Shard{shard})
	if err != nil {
		return err
	}
	projection, err := s.cfg.Shape.Project(shard, design.Layout)
	t.definition, t.topic = definition.(cdc.Copyable), s.cfg.Topics.Address(shard.Name)
	t.stage = transform.Stage{Table: shard, Projection: projection, Layout: design.Layout}
	t.counters, t.stored = s.progress.Counters(t.topic), nil
	return err
}

// find takes on those of some tables that exist and have a key.
func (s *tables) find(ctx context.Context, names []schema.Name, describe func(context.Context, []schema.Name) ([]cdc.Found, error)) error {
	found, err := describe(ctx, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		delete(s.skips, name.String())
	}
	topics := map[string]schema.Name{}
	for name, t := range s.byName {
		topics[t.topic] = name
	}
	for _, f := range found {
		name := f.Table.Schema().Name
		if skip, skipped := plan.SkipForTopic(&s.cfg.Job, f); skipped {
			s.cfg.Log.Warn("skipping", "tables", name, "reason", skip.Reason)
			s.skips[name.String()] = skip
			continue
		}
		if err := s.checkLookalike(f.Table.Schema()); err != nil {
			return err
		}
		t := &table{since: f.Since, cascades: cascadeState{WithoutCopy: f.WithoutCopy}}
		if err := s.define(t, f.Table); err != nil {
			return err
		}
		if other, taken := topics[t.topic]; taken {
			return schema.Usagef("%s and %s would both be written to the topic %s; leave one out", other, name, t.topic)
		}
		s.byName[name], topics[t.topic] = t, name
		if !f.WithoutCopy {
			s.beginCopy(t)
		}
	}
	return nil
}

// checkLookalike is for a table that the job takes on. Those of its first start have none to be like.
func (s *tables) checkLookalike(table *schema.Table) error {
	if s.cfg.Stages.IsEmpty() || s.cfg.Recopies(table.Name) {
		return nil
	}
	return plan.CheckUnmaskedLookalike(table, nil, slices.Collect(maps.Values(s.sent)), table.Name.Table)
}

func (s *tables) openWriters(some []*table) error {
	var names []schema.Name
	for _, t := range some {
		names = append(names, t.name())
	}
	writers, err := s.producer.Writers(names)
	if err != nil {
		return err
	}
	for i, t := range some {
		t.writer = writers[i]
		switch {
		case t.form == "" || t.form == t.presentForm():
		case t.retyped:
			s.cfg.Log.Info("sending the table again", "table", t.name(), "cause", cdc.ErrRetyped)
			t.form, t.gone = "", nil
			s.beginCopy(t)
		default:
			return schema.Usagef("the messages of %s had another form (%s) than they would now (%s); undo the change, or run once with --recopy %s",
				t.name(), t.form, t.presentForm(), schema.ShellPattern(t.name().String()))
		}
		if err := s.resume(t); err != nil {
			return err
		}
	}
	return nil
}

// resume has the log and the topic go on under the table's present definition.
func (s *tables) resume(t *table) (err error) {
	s.sent[t.name()] = t.definition.Schema()
	t.writer.SetLayout(t.stage.Layout)
	switch {
	case t.form != "":
	case t.copy == nil:
		t.blank = true
	case t.writer.IsEmpty():
		s.forgetRows(t)
	default:
		err = s.void(t, t.since)
	}
	t.form = t.presentForm()
	interest := cdc.InterestOf(t.stage.Projection)
	interest.OldRows, interest.OldRowsIfLogged, interest.Commits = true, true, true
	s.source.Log.Follow(t.definition, t.since, interest)
	return err
}

// void has the table's messages add up to no rows.
func (s *tables) void(t *table, at cdc.Position) error {
	s.forgetRows(t)
	s.hasSent = true
	return t.writer.Truncate(at)
}

// forgetRows is for a table whose messages begin afresh, and will have all its rows.
// Its doubt stays, since the log may yet bring rows whose cascades it cannot tell.
func (s *tables) forgetRows(t *table) {
	s.replicas.drop(t)
	t.cascades, t.blank = cascadeState{Doubt: t.cascades.Doubt}, true
}

// remove stops sending a table.
func (s *tables) remove(t *table) {
	s.endCopy(t)
	s.replicas.drop(t)
	delete(s.byName, t.name())
	s.removed = append(s.removed, stateKey(t.name()))
}

func (s *tables) beginCopy(t *table) {
	s.endCopy(t)
	t.copy = &tableCopy{state: copyState{Order: t.definition.Order()}}
	s.copying = append(s.copying, t)
}

func (s *tables) endCopy(t *table) {
	t.copy.reread()
	t.copy = nil
	s.copying = slices.DeleteFunc(s.copying, func(other *table) bool { return other == t })
}

// send takes changes of the log, or those that a comparison has found.
func (s *tables) send(ctx context.Context, t *table, changes cdc.Changes) error {
	if changes.Ahead != nil {
		s.ahead = changes.Ahead
	}
	if changes.AfterTruncation {
		s.endCopy(t)
		if err := s.void(t, s.source.Cursor.Applied()); err != nil {
			return err
		}
	}
	if len(changes.Ops) == 0 {
		return nil
	}
	old := changes.Old()
	projected, err := t.stage.Projection.Apply(changes.Rows, changes.Times, old)
	if err != nil {
		return err
	}
	for _, reject := range projected.Rejects { // an old row, which its message has to carry
		return fmt.Errorf("%s: %s; run once with --recopy %s", t.name(), reject.Reason, schema.ShellPattern(t.name().String()))
	}
	t.copy.touch(projected.Columns)
	t.counters.Changed(changes.Ops)
	s.hasSent = true
	for _, op := range changes.Ops {
		if op != cdc.UpdateBefore {
			s.changes++
		}
	}
	if err := t.writer.Send(projected.Columns, changes); err != nil || t.replica == nil {
		return err
	}
	return s.replicas.apply(ctx, t.replica, projected.Columns, old)
}

// close runs once the attempt's goroutines have ended.
func (s *tables) close() {
	for _, t := range s.copying {
		t.copy.reread()
	}
	s.replicas.close()
}
