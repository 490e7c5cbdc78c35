package router

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/schema"
	"lakesync/schema/join"
)

// openWides ends the plan.
func (p *pass) openWides(ctx context.Context) error {
	r := p.router
	for _, definition := range p.job.Wides {
		if err := p.checkWideName(definition); err != nil {
			return err
		}
		if r.carry.Pauses.Has(definition.Name) {
			continue
		}
		w, err := r.routes.OpenWide(ctx, definition)
		if err == nil {
			isNew := !w.HasQuery()
			if err = p.attachWide(ctx, w); err != nil {
				w.LeaveOut()
			}
			if _, isUsage := errors.AsType[*schema.UsageError](err); isUsage && isNew {
				return err
			}
		}
		if err := p.pauseDuringStartup(definition.Name, err); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) checkWideName(definition join.Definition) error {
	name := definition.Name
	for _, taken := range []string{name, name + state.HistorySuffix, name + state.ChangelogSuffix} {
		if slices.Contains(p.router.wanted, taken) {
			return schema.Usagef("the wide table %s needs the name %s, which a target has; choose another name in --wide_table", name, taken)
		}
	}
	return nil
}

// attachWide fails for a new query that does not fit. One that has fitted before pauses its table, since the log may yet bring a change that mends it.
func (p *pass) attachWide(ctx context.Context, w *route.Wide) error {
	r := p.router
	if w.Owner != "" {
		if _, err := r.opener.recordOf(ctx, w.Lake, w.Owner, true); err != nil {
			return err
		}
	}
	// A table that has been dropped or renamed since the last run is no longer wanted, and its log has yet to show that.
	known := slices.Clone(r.wanted)
	for _, t := range r.usersTargets() {
		known = append(known, t.Name)
	}
	names, err := w.Resolve(p.job.Naming, schema.Distinct(known))
	if err != nil {
		return w.Explain(err)
	}
	inputs := make([]*route.Target, len(names))
	for i, name := range names {
		inputs[i] = r.routes.Target(name)
		isPutOff := slices.ContainsFunc(r.putOff, func(t putOffTable) bool { return p.job.Naming.Target(t.name) == name })
		if (inputs[i] == nil || len(inputs[i].Routes()) == 0) && !r.carry.Pauses.Has(name) && !isPutOff {
			return w.Explain(w.Query.Tables[i].Mistakef("the job skips the table of %s, so it cannot be joined; run without this --wide_table, and a warning says why it is skipped", name))
		}
	}
	isNew := !w.HasQuery()
	if err := w.Attach(ctx, inputs); err != nil || w.Misfit() == nil {
		return err
	}
	if isNew {
		if mayFit, err := w.MayFitLater(ctx); !mayFit {
			return cmp.Or(err, w.Misfit())
		}
		return nil
	}
	return r.reportMisfit(w)
}

// reportMisfit is for a wide table whose query has fitted before.
func (r *Router) reportMisfit(w *route.Wide) error {
	if r.job.OnTableError == config.AlwaysStop {
		return w.Misfit()
	}
	r.job.Log.Error("pausing the table", "target", w.Name, "cause", w.Misfit())
	return nil
}

// rebindWides follows the events of a log.
func (r *Router) rebindWides(ctx context.Context) error {
	for _, w := range r.routes.Wides() {
		hasFitted := w.Misfit() == nil
		err := w.Rebind(ctx)
		if err == nil && hasFitted && w.Misfit() != nil {
			err = r.reportMisfit(w)
		}
		if err != nil {
			return retry.ForTarget(w.Name, err)
		}
	}
	return nil
}
