package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"lakesync/actions/engine/backfill"
	"lakesync/actions/engine/plan"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// IncompatibleError means that a table which someone else has created cannot take a target's rows.
type IncompatibleError struct{ Cause error }

func (e *IncompatibleError) Error() string { return e.Cause.Error() }

// Reshape brings a target's layout in line with its routes, in place if its files allow, and begins the copies that are due.
func (m *Migration) Reshape(ctx context.Context, t *Target) error {
	if len(t.Live()) > 0 || m.changes[t].followsOptions() {
		if err := (reshaper{t, *m.changes[t]}).run(ctx); err != nil {
			return err
		}
	}
	return t.promote(ctx)
}

// reshaper carries out the plan.Step of one target.
type reshaper struct {
	target *Target
	change change
}

func (s reshaper) run(ctx context.Context) error {
	t, job := s.target, s.target.set.job
	design, err := t.design()
	t.Table.SetProperties(job.Shape.Of(t.routes[0].Name()).Properties)
	if err == nil && t.Table.Main() == nil {
		err = s.define(design)
	}
	if err != nil {
		return err
	}
	p, err := s.plan(ctx, design)
	if err != nil {
		return err
	}
	if p.conversions == nil {
		if s.keepDetachedStages() {
			return s.run(ctx)
		}
		if err := s.checkReplaceable(p.notDerivable); err != nil {
			return err
		}
		s.change.recopy = append(s.change.recopy, s.giveUpDeriving(p.notDerivable)...)
	}
	s.announceRestaging(p.conversions == nil)

	facts := s.facts()
	facts.Obstructed, facts.Derivable = p.obstacle != "", p.conversions != nil
	facts.Holds = facts.Obstructed && p.next.Holds(p.current)
	facts.Contradicted = facts.Contradicted || s.change.followsOptions() && !facts.Derivable
	switch step := facts.Step(); {
	case step == plan.Refuse:
		return fmt.Errorf("%s keeps rows that the source has deleted or dropped, and would have to be written anew because %s; "+
			"save what you need of it, then run once with --recopy %s", t.Table, p.obstacle, schema.ShellPattern(t.Name))
	case step == plan.Replace, step == plan.Carry && job.Lake.ReadOnly: // a dry run shows that as a new copy
		if step == plan.Replace && facts.Obstructed {
			job.Log.Info("copying the table again", "target", t.Table, "cause", p.obstacle)
		}
		return s.replace(ctx, design)
	case step == plan.Convert:
		err = t.convert(ctx, p.next, p.obstacle)
	case step == plan.Derive:
		err = t.beginRewrite(ctx, p.next, cmp.Or(s.cause(), p.obstacle), p.conversions)
	case step == plan.Carry:
		err = t.carry(ctx, p.next, p.obstacle)
		// What a copy has noted of keys is by the old layout.
		s.change.recopy = where(t.Live(), s.change.awaitsCopy)
	case !p.next.Equal(p.current):
		s.change.recopy, err = s.evolve(ctx, p.next)
	}
	if err != nil {
		return err
	}
	if !t.replacing {
		t.mainRecipe = t.recipe
	}
	return s.startCopies(ctx)
}

// reshaping is the layout that a target is to get, and how far its stored rows lead there.
type reshaping struct {
	current, next *schema.Layout
	// obstacle is as in schema.Evolution.Evolve.
	obstacle string
	// conversions is nil unless the files have to change, and can be derived. notDerivable says why they cannot.
	conversions  []lakehouse.Conversion
	notDerivable error
}

// plan changes nothing.
func (s reshaper) plan(ctx context.Context, design *schema.Design) (p reshaping, err error) {
	t := s.target
	p.current = t.Table.Main().Layout()
	if t.replacing {
		p.current = t.Table.Staging().Layout()
	}
	evolution := s.evolution()
	evolution.Initials = s.change.initials
	// The rows of one table get the types that a new copy would give them.
	evolution.Exact = len(t.routes) == 1 && len(s.changedRoutes()) > 0 && t.isMirror()
	evolution.Repartitioned = s.change.hasNewOptions && t.mainRecipe[schema.PartitionOption] != t.recipe[schema.PartitionOption]
	evolution.Widening, err = s.holdsStreamedRows()
	if err != nil {
		return p, err
	}
	p.next, p.obstacle = evolution.Evolve(p.current, design.Layout, t.Table.LastFieldID())

	changesFiles := p.obstacle != "" || s.change.followsOptions() || len(s.changedRoutes()) > 0
	if !changesFiles && p.current.WidensTo(p.next) { // evolve would rewrite them while the job waits
		changesFiles, err = t.isLarge()
	}
	if !changesFiles || err != nil {
		return p, err
	}
	p.conversions, err = s.derivations(ctx, p.next, p.obstacle == "")
	if cause, ok := errors.AsType[notDerivable](err); ok {
		p.notDerivable = cause
		return p, nil
	}
	return p, err
}

// changedRoutes returns those whose stored rows a change of definition has made wrong, unless they are to be copied anyway.
func (s reshaper) changedRoutes() []*Route {
	return where(s.target.Live(), func(r *Route) bool { return s.change.altered[r].changesRows && !slices.Contains(s.change.recopy, r) })
}

// giveUpDeriving returns the routes that have to be copied instead.
func (s reshaper) giveUpDeriving(reason error) []*Route {
	t, routes := s.target, s.changedRoutes()
	for _, r := range routes {
		t.set.job.Log.Info("copying the table again", "table", r.label, "cause", s.change.altered[r].cause, "because", reason)
	}
	t.gaveUpDeriving = t.gaveUpDeriving || reason != nil
	return routes
}

// cause tells people what has changed, unless only the layout has.
func (s reshaper) cause() string {
	for _, r := range s.target.routes {
		if altered, isAltered := s.change.altered[r]; isAltered {
			return altered.cause
		}
	}
	if s.change.hasNewOptions {
		return plan.RecipeChanges(s.target.mainRecipe, s.target.recipe)
	}
	return ""
}

func (s reshaper) facts() plan.Reshaping {
	t, c := s.target, s.change
	isCopied := func(r *Route) bool { return slices.Contains(c.recopy, r) || slices.Contains(c.added, r) }
	return plan.Reshaping{
		Streamed: t.isStreamed(), Contradicted: c.contradicted,
		AllRecopied:  len(c.recopy) > 0 && len(where(t.routes, isCopied)) == len(t.routes),
		Requested:    slices.ContainsFunc(c.recopy, func(r *Route) bool { return r.flags.Requested }),
		KeepsDeleted: t.keepsDeleted(), OutlastsCopies: t.outlastsCopies(),
		HasSettledRoute: slices.ContainsFunc(t.routes, func(r *Route) bool { return !r.awaitsCopy() && !isCopied(r) }),
	}
}

func (t *Target) design() (*schema.Design, error) {
	design, err := plan.Design(t.set.job, t.described())
	if err != nil {
		return nil, err
	}
	t.keysRepeat, t.recipe = design.KeyRepeats, design.Recipe
	return design, nil
}

func (s reshaper) evolution() schema.Evolution {
	t, shape := s.target, s.target.set.job.Shape
	// Rows that no copy can bring back may have values in these columns.
	var kept []string
	for _, r := range t.routes {
		for _, column := range r.table.Schema().Columns {
			if !r.IsLive() {
				kept = append(kept, shape.Name(column.Name))
			}
		}
	}
	return schema.Evolution{
		Origins: s.change.origins, Additive: t.set.job.IsAdditive(t.Table.Main().Layout()), Kept: schema.Distinct(kept),
		KeepsDecimal: func(column string) bool { return shape.KeepsDecimal(t.described(), column) },
	}
}

// holdsStreamedRows reports whether the target has rows that could only be converted, and not copied again.
func (s reshaper) holdsStreamedRows() (bool, error) {
	if !s.target.isStreamed() {
		return false, nil
	}
	for _, b := range s.target.currentBranches() {
		if empty, err := b.IsEmpty(); !empty || err != nil {
			return true, err
		}
	}
	return false, nil
}

// currentBranches returns those whose layout follows the routes.
func (t *Target) currentBranches() (branches []*lakehouse.Branch) {
	if !t.replacing {
		branches = append(branches, t.Table.Main())
	}
	if staging := t.Table.Staging(); staging != nil {
		branches = append(branches, staging)
	}
	return branches
}

// define gives a target that lakesync has never written its first layout.
func (s reshaper) define(design *schema.Design) (err error) {
	t := s.target
	// Later, shards may disagree for as long as a change takes to reach them all.
	if len(design.Conflicts) > 0 {
		return schema.Usagef("cannot merge the shards of %s: %s; make them agree, or keep the shards apart with --merge_shards false", t.Table, design.Conflicts[0])
	}
	current := &schema.Layout{}
	if t.Table.Exists() {
		current, err = t.Table.Adapt(design.Layout)
	}
	if err != nil {
		return &IncompatibleError{err}
	}
	layout, _ := schema.Evolution{}.Evolve(current, design.Layout, t.Table.LastFieldID()) // it has no rows to be in the way
	t.mainRecipe = t.recipe
	return t.Table.Define(layout)
}

// evolve changes the layout in place, and returns the routes to copy again.
func (s reshaper) evolve(ctx context.Context, next *schema.Layout) (recopy []*Route, err error) {
	t := s.target
	isDropped := func(old schema.Field) bool {
		return !slices.ContainsFunc(next.Fields, func(f schema.Field) bool { return f.ID == old.ID })
	}
	if !t.replacing && slices.ContainsFunc(t.Table.Main().Layout().Fields, isDropped) {
		t.Table.KeepHead()
	}
	recopy = s.change.recopy
	for _, r := range t.routes {
		if r.copy != nil && next.Mode == schema.Multiset {
			recopy = append(recopy, r) // what it has noted of rows is by their old columns
		} else if r.copy != nil {
			r.copy.Splits.Reread()
		}
	}
	for _, b := range t.currentBranches() {
		if err := b.Evolve(ctx, next); err != nil {
			return nil, err
		}
	}
	return recopy, nil
}

// replace copies all routes into a staging branch, which will supersede the main one. It gets the rows of dropped shards when it does.
func (s reshaper) replace(ctx context.Context, design *schema.Design) error {
	t := s.target
	evolution := s.evolution()
	if slices.ContainsFunc(t.routes, func(r *Route) bool { return r.flags.Requested }) {
		evolution.Additive, t.diverged = false, false
	}
	evolution.Exact, evolution.Repartitioned = !evolution.Additive, !evolution.Additive
	if t.replacing {
		evolution.Origins = nil // they are relative to the staging branch
	}
	layout, _ := evolution.Evolve(t.Table.Main().Layout(), design.Layout, t.Table.LastFieldID())
	for _, r := range t.routes {
		r.endCopy()
		r.flags.Staged = false
	}
	t.replacing = true
	if err := t.Table.Stage(layout); err != nil {
		return err
	}
	return reshaper{t, change{recopy: t.Live()}}.startCopies(ctx)
}

// startCopies projects each route onto its branch, and begins or resumes its copy.
func (s reshaper) startCopies(ctx context.Context) error {
	t := s.target
	if len(s.change.recopy) > 0 && t.Table.Staging() == nil {
		if err := t.Table.Stage(t.Table.Main().Layout()); err != nil {
			return err
		}
	}
	for _, r := range t.Live() {
		if err := s.startCopy(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (s reshaper) startCopy(ctx context.Context, r *Route) (err error) {
	again, hasRows := slices.Contains(s.change.recopy, r), r.flags.Staged
	r.flags.Staged = r.flags.Staged || again || s.target.replacing
	layout := r.branch().Layout()
	r.projection, err = s.target.set.job.Shape.Project(r.described(), layout)
	if err != nil {
		return err
	}
	if r.stoppedCopy != nil && !again {
		if r.stoppedCopy.Order == r.copyable().Order() && layout.Mode != schema.Multiset {
			return r.beginCopy(ctx, *r.stoppedCopy)
		}
		// An interrupted count of a multiset starts over, as does a copy whose bounds have lost their meaning.
		again, hasRows = true, true
	}
	if again && hasRows {
		if err := r.branch().Remove(ctx, r.projection.Marks()); err != nil {
			return err
		}
	}
	if r.Source.CanCopy() && (again || slices.Contains(s.change.added, r) && !r.flags.Partial) {
		return r.beginCopy(ctx, backfill.Whole(r.copyable()))
	}
	return nil
}
