package publish

import (
	"context"

	"lakesync/actions/engine/plan"
	"lakesync/cdc"
	"lakesync/schema"
)

// applyEvent keeps a table's messages adding up to its rows, past an event.
func applyEvent(ctx context.Context, all *tables, e cdc.Event) error {
	t := all.byName[e.Table]
	if t == nil && (e.Kind == cdc.Altered || e.Kind == cdc.Truncated) { // an earlier event of its transaction has done away with it
		return nil
	}
	switch e.Kind {
	case cdc.Truncated:
		all.endCopy(t)
		return all.void(t, all.source.Cursor.Applied())
	case cdc.Altered:
		if _, skipped := plan.SkipForTopic(&all.cfg.Job, cdc.Found{Table: e.Next}); !skipped {
			return alter(ctx, all, t, e)
		}
	default:
	}
	return lookAgain(ctx, all, t, e)
}

// checkHeldBack fails if a change of definition may let in a column that is excluded or masked.
func checkHeldBack(old, next *schema.Table, effect cdc.Effect, cause string) error {
	if err := plan.CheckExcluded(old, next, cause); err != nil {
		return err
	}
	return plan.CheckWithheld(old, next, effect, cause, old.Name.Table)
}

func alter(ctx context.Context, all *tables, t *table, e cdc.Event) error {
	old, oldLayout, next := t.definition.Schema(), t.stage.Layout, e.Next.Schema()
	t.copy.reread()
	if err := checkHeldBack(old, next, e.Effect, e.Cause); err != nil {
		return err
	}
	if err := all.define(t, e.Next); err != nil {
		return err
	}
	step := plan.ForTopic(old, oldLayout, t.stage.Layout, t.gone, e.Effect)
	if t.copy != nil && t.copy.state.Order != t.definition.Order() {
		step = max(step, plan.Resend)
	}
	// A copy would leave a replica without the rows that have been sent and are gone by then.
	if step == plan.Resend && t.replica != nil && t.replica.lacksSent {
		step = plan.Void
	}
	for _, column := range old.Columns {
		if next.Column(column.Name) < 0 {
			t.gone = append(t.gone, column.Name)
		}
	}
	if step == plan.Void {
		t.form, t.gone = "", nil
	}
	if step != plan.SendOn {
		all.cfg.Log.Info("sending the table again", "table", t.name(), "cause", e.Cause)
		all.beginCopy(t)
	}
	t.since = all.source.Cursor.Applied()
	t.cascades.Widened = t.cascades.Widened || widensFloat(oldLayout, t.stage.Layout)
	if err := all.resume(t); err != nil {
		return err
	}
	t.suspect(t.cascades.Doubt.After(old, next, e.Effect))
	if t.replica == nil {
		return nil
	}
	return t.replica.evolve(ctx, t, all.cfg.Shape)
}

// lookAgain asks the source what now bears a name. old is the table that bore it so far, or nil.
func lookAgain(ctx context.Context, all *tables, old *table, e cdc.Event) error {
	restarts, names := 0, []schema.Name{e.Table}
	if old != nil {
		if old.copy != nil && e.Kind == cdc.Unreadable {
			restarts = old.restarts + 1
		}
		if err := cdc.CheckCopyRestarts(e.Table.String(), restarts, e); err != nil {
			return err
		}
		all.remove(old)
	}
	if slot := all.source.Slot; slot != nil {
		if _, err := slot.EnsurePublished(ctx, names); err != nil {
			return err
		}
	}
	if err := all.find(ctx, names, all.source.Database.Describe); err != nil {
		return err
	}
	t := all.byName[e.Table]
	if t == nil {
		if old != nil {
			all.cfg.Log.Warn("the topic keeps the messages of a table that is sent no more", "table", e.Table, "cause", e.Cause)
		}
		return nil
	}
	if old != nil {
		if err := checkHeldBack(old.definition.Schema(), t.definition.Schema(), cdc.Effect{}, e.Cause); err != nil {
			return err
		}
	}
	all.cfg.Log.Info("sending the table", "table", e.Table, "cause", e.Cause)
	t.restarts = restarts
	if old == nil {
		return all.openWriters([]*table{t})
	}
	t.writer = old.writer // it knows of the messages that are still on their way
	return all.resume(t)
}
