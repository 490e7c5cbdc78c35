package router

import (
	"context"
	"errors"
	"slices"

	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/route"
	"lakesync/actions/engine/state"
	"lakesync/schema"
	"lakesync/schema/join"
)

// openWides ends the plan. A query that does not fit stops a job that has never run with it, and otherwise pauses its wide table.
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
		if err != nil {
			if err := p.pauseDuringStartup(definition.Name, err); err != nil {
				return err
			}
			continue
		}
		isNew := !w.HasQuery()
		err = p.attachWide(ctx, w)
		if _, isUsage := errors.AsType[*schema.UsageError](err); isUsage && isNew {
			return err
		} else if err == nil {
			continue
		}
		w.LeaveOut()
		if err = retry.ForTarget(w.Name, err); retry.IsRetryable(err) || !r.Pause(err) {
			return err
		}
	}
	return nil
}

func (p *pass) checkWideName(definition join.Definition) error {
	name := definition.Name
	for _, taken := range []string{name, name + state.HistorySuffix, name + state.ChangelogSuffix} {
		if slices.Contains(p.router.wanted, taken) {
			return schema.Usagef("the wide table %s needs the name %s, which a target has; call it otherwise", name, taken)
		}
	}
	return nil
}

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
			return w.Explain(w.Query.Tables[i].Mistakef("the job skips the table of %s; a warning of a run without this wide table says why", name))
		}
	}
	return w.Attach(ctx, inputs)
}

// rebindWides follows the events of a log.
func (r *Router) rebindWides(ctx context.Context) error {
	for _, w := range r.routes.Wides() {
		if err := w.Rebind(ctx); err != nil {
			return retry.ForTarget(w.Name, err)
		}
	}
	return nil
}
