package publish

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"lakesync/actions/engine"
	"lakesync/cdc"
	"lakesync/schema"
)

// table is a source table with its channel.
type table struct {
	cdc.Copyable
	since      cdc.Position
	layout     *schema.Layout
	projection *schema.Projection
	topic      string
	channel    cdc.TopicWriter
	// form is that of the messages so far. It is empty while any that there are have yet to be voided.
	form string
	// gone names the columns that only earlier messages have.
	gone []string
	// redefined means that the source has restored it otherwise than it was stored, as after cdc.ErrRetyped.
	redefined bool

	copy *copyState // nil once the copy is complete
	// setbacks counts the unreadable changes since a copy was last complete.
	setbacks int
	// changed means that its state has to be stored.
	changed bool

	cascadeState
	// replica is nil unless cascades can reach the table.
	replica *replica
	// blank is set from when the messages add up to no rows until the replicas have next been tended.
	blank bool
}

func (t *table) name() schema.Name { return t.Schema().Name }

func shardOf(table *schema.Table) schema.Shard {
	return schema.Shard{Table: table, Label: table.Name.String()}
}

func (r *run) define(t *table, definition cdc.Table) error {
	if r.names != nil {
		if err := r.names.CheckDefinition(definition.Schema()); err != nil {
			return err
		}
	}
	shard := shardOf(definition.Schema())
	design, err := r.Shape.Design([]schema.Shard{shard})
	if err != nil {
		return err
	}
	t.Copyable, t.layout, t.topic = definition.(cdc.Copyable), design.Layout, r.Outlets.Address(shard.Name)
	t.projection, err = r.Shape.Project(shard, t.layout)
	return err
}

// findTables takes on the tables that exist and have a key.
func (r *run) findTables(ctx context.Context, names []schema.Name, describe func(context.Context, []schema.Name) ([]cdc.Found, error)) error {
	found, err := describe(ctx, names)
	if err != nil {
		return err
	}
	isDescribed := func(s engine.Skipped) bool {
		return slices.ContainsFunc(names, func(name schema.Name) bool { return name.String() == s.Table })
	}
	r.skipped, r.unsynced = slices.DeleteFunc(r.skipped, isDescribed), slices.DeleteFunc(r.unsynced, isDescribed)
	topics := map[string]schema.Name{}
	for name := range r.tables {
		topics[r.Outlets.Address(name)] = name
	}
	for _, f := range found {
		described := f.Table.Schema()
		name, topic := described.Name, r.Outlets.Address(described.Name)
		reason := r.lackOfKey(described)
		if f.Unfit != nil {
			reason = f.Unfit.Error()
		}
		if reason != "" {
			r.Log.Warn("skipping", "tables", name, "reason", reason)
			skipped := engine.Skipped{Table: name.String(), Reason: reason}
			r.skipped = append(r.skipped, skipped)
			if f.Unfit != nil || r.Keyless != engine.SkipKeyless {
				r.unsynced = append(r.unsynced, skipped)
			}
			continue
		} else if other, taken := topics[topic]; taken {
			return schema.Usagef("%s and %s would both be written to the topic %s; leave one out", other, name, topic)
		}
		t := &table{since: f.Since, changed: true}
		t.WithoutCopy = f.WithoutCopy
		if err := r.define(t, f.Table); err != nil {
			return err
		}
		if r.tables[name], topics[topic] = t, name; !f.WithoutCopy {
			r.beginCopy(t)
		}
	}
	return nil
}

func (r *run) lackOfKey(described *schema.Table) string {
	switch {
	case len(described.Key) == 0:
		return "it has neither a primary key nor a unique index to key its messages by; add one, or pass --keyless_tables skip"
	case !described.HasPrimaryKey && r.Keyless != engine.SyncKeyless:
		return "it has no primary key; --keyless_tables sync would go by its unique index"
	}
	return ""
}

func (r *run) openChannels(tables []*table) error {
	var names []schema.Name
	for _, t := range tables {
		names = append(names, t.name())
	}
	channels, err := r.outlet.Writers(names)
	if err != nil {
		return err
	}
	for i, t := range tables {
		t.channel = channels[i]
		switch {
		case t.form == "" || t.form == t.presentForm():
		case t.redefined:
			r.Log.Info("sending the table again", "table", t.name(), "cause", cdc.ErrRetyped)
			t.form, t.gone = "", nil
			r.beginCopy(t)
		default:
			return schema.Usagef("the messages of %s had another form (%s) than they would now (%s); undo the change, or run once with --recopy %s",
				t.name(), t.form, t.presentForm(), engine.ShellPattern(t.name().String()))
		}
		if err := r.resume(t); err != nil {
			return err
		}
	}
	return nil
}

func (t *table) presentForm() string {
	var columns []string
	for _, field := range t.layout.Fields {
		columns = append(columns, field.Name, field.Type.String())
	}
	encoded, _ := json.Marshal(columns) // text cannot fail
	return fmt.Sprintf("%s, columns %.4x", t.channel.Form(), sha256.Sum256(encoded))
}

// resume has the log and the channel go on under the table's present definition.
func (r *run) resume(t *table) (err error) {
	t.channel.SetLayout(t.layout)
	switch {
	case t.form != "":
	case t.copy == nil:
		t.blank = true
	case t.channel.IsEmpty():
		r.forgetRows(t)
	default:
		err = r.void(t, t.since)
	}
	t.form = t.presentForm()
	r.log.Follow(t.Copyable, t.since, cdc.Interest{Identity: t.projection.Identity(), OldRows: true, Commits: true})
	return err
}

// void has the table's messages add up to no rows.
func (r *run) void(t *table, at cdc.Position) error {
	r.forgetRows(t)
	return t.channel.Truncate(at)
}

// forgetRows is for a table whose messages begin afresh, and will have all its rows.
// Its doubt stays, since the log may yet bring rows whose cascades it cannot tell.
func (r *run) forgetRows(t *table) {
	r.replicas.drop(t)
	t.cascadeState, t.blank, t.changed = cascadeState{Doubt: t.Doubt}, true, true
}

// remove stops sending a table.
func (r *run) remove(t *table) {
	r.endCopy(t)
	r.replicas.drop(t)
	delete(r.tables, t.name())
	r.removed = append(r.removed, stateKey(t.name()))
}

// follow keeps a table's messages adding up to its rows, past an event.
func (r *run) follow(ctx context.Context, e cdc.Event) error {
	t := r.tables[e.Table]
	r.dropChunkOf(t)
	switch {
	case t == nil && (e.Kind == cdc.Altered || e.Kind == cdc.Truncated): // an earlier event of its transaction has done away with it
		return nil
	case e.Kind == cdc.Truncated:
		r.endCopy(t)
		return r.void(t, r.at)
	case e.Kind == cdc.Altered && r.lackOfKey(e.Next.Schema()) == "":
		return r.alter(ctx, t, e)
	}
	return r.lookAgain(ctx, t, e)
}

func (r *run) alter(ctx context.Context, t *table, e cdc.Event) error {
	old, oldLayout := t.Schema(), t.layout
	if err := engine.CheckExcluded(old, e.Next.Schema(), e.Cause); err != nil {
		return err
	}
	if err := r.define(t, e.Next); err != nil {
		return err
	}
	// A reader can widen what it has. A key's bytes decide its partition, and so must not change.
	voids := e.ValuesRewritten || e.RowsRemoved || !slices.Equal(oldLayout.Key, t.layout.Key) || slices.ContainsFunc(t.layout.Fields, func(field schema.Field) bool {
		i := oldLayout.Index(field.Name)
		return i >= 0 && !oldLayout.Fields[i].Type.Promotes(field.Type) || field.Required && oldLayout.Fields[i].Type != field.Type
	})
	resends := len(e.NewColumnDefaults) > 0 || t.copy != nil && t.copy.Order != t.Order()
	for name, origin := range e.Origins {
		// A reader still has the values and the type of a column that is gone, should its name come back.
		resends, voids = resends || origin != "", voids || old.Column(name) >= 0 || slices.Contains(t.gone, name)
	}
	for _, column := range old.Columns {
		if t.Schema().Column(column.Name) < 0 {
			t.gone = append(t.gone, column.Name)
		}
	}
	// A copy would leave a replica without the rows that have been sent and are gone by then.
	voids = voids || resends && t.replica != nil && t.replica.lacksSent
	if voids {
		t.form, t.gone = "", nil
	}
	if t.since, t.changed = r.at, true; voids || resends {
		r.Log.Info("sending the table again", "table", t.name(), "cause", e.Cause)
		r.beginCopy(t)
	}
	t.Widened = t.Widened || widensFloat(oldLayout, t.layout)
	if err := r.resume(t); err != nil {
		return err
	}
	t.suspect(t.Doubt.After(old, t.Schema(), e.Effect))
	if t.replica == nil {
		return nil
	}
	return t.replica.evolve(ctx, t, r.Shape)
}

// lookAgain asks the source what now bears a name.
func (r *run) lookAgain(ctx context.Context, old *table, e cdc.Event) error {
	setbacks := 0
	if old != nil {
		if old.copy != nil && e.Kind == cdc.Unreadable {
			setbacks = old.setbacks + 1
			if err := cdc.CheckCopyRestarts(e.Table.String(), setbacks, e); err != nil {
				return err
			}
		}
		r.remove(old)
	}
	if err := r.findTables(ctx, []schema.Name{e.Table}, r.source.Describe); err != nil {
		return err
	}
	t := r.tables[e.Table]
	switch {
	case t == nil && old != nil:
		r.Log.Warn("the topic keeps the messages of a table that is sent no more", "table", e.Table, "cause", e.Cause)
		return nil
	case t == nil:
		return nil
	case old != nil:
		if err := engine.CheckExcluded(old.Schema(), t.Schema(), e.Cause); err != nil {
			return err
		}
	}
	r.Log.Info("sending the table", "table", e.Table, "cause", e.Cause)
	if t.setbacks = setbacks; old != nil {
		t.channel = old.channel // it knows of the messages that are still on their way
		return r.resume(t)
	}
	return r.openChannels([]*table{t})
}
