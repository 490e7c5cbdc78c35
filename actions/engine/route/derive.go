package route

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/derive/cascade"
	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/retry"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// The functions in this file derive, from a target's stored rows, those that a new copy would give.

// alteration is what a change of definition has done to one route.
type alteration struct {
	old *schema.Table
	schema.RowChange
	cause string
	// changesRows means that the stored rows are wrong under the new definition, whatever the layout.
	changesRows bool
	// isSpelledOut is as in plan.Alteration.
	isSpelledOut bool
}

// notDerivable says why a target needs its source for a change.
type notDerivable struct{ error }

// derivations returns the conversions that take all rows to a layout, or fails with a notDerivable.
// inPlace means that the present files can be read by that layout.
func (s reshaper) derivations(ctx context.Context, next *schema.Layout, inPlace bool) ([]lakehouse.Conversion, error) {
	t := s.target
	if err := s.checkDerivable(ctx, next); err != nil {
		return nil, err
	}
	if isEmpty, err := t.Table.Main().IsEmpty(); isEmpty || err != nil { // no statement makes rows of none
		return []lakehouse.Conversion{}, err
	}
	inPlace = inPlace && len(s.change.restaged) == 0 // the files are to lose what the stages hold back
	if slices.ContainsFunc(s.changedRoutes(), func(r *Route) bool { return !s.change.altered[r].isSpelledOut }) {
		return nil, notDerivable{errors.New("only the source knows what has become of the rows")}
	}
	from := t.Table.Main().Layout()
	return t.byRoute(from, t.mainRecipe, anyRoute, func(r *Route) (lakehouse.Conversion, error) { return s.derivation(r, from, next, inPlace) })
}

func (s reshaper) derivation(r *Route, from, next *schema.Layout, inPlace bool) (lakehouse.Conversion, error) {
	t := s.target
	if !r.IsLive() && s.change.restaged[r] == nil {
		conversion, err := r.carrying(from, next)
		if inPlace && !s.change.hasNewOptions && !from.WidensTo(next) {
			conversion.Probe = &schema.Probe{}
		}
		return conversion, err
	}
	stored := schema.StoredRows{Layout: from, Table: r.table.Schema(), Recipe: t.mainRecipe, KeepsDropped: t.set.job.IsAdditive(from) && len(s.change.restaged) == 0}
	altered, isAltered := s.change.altered[r]
	if isAltered {
		stored.Table = altered.old
	}
	migration, err := t.set.job.Shape.Migrate(r.described(), stored, altered.RowChange, next)
	if err != nil {
		return lakehouse.Conversion{}, notDerivable{err}
	}
	conversion := lakehouse.Conversion{Convert: migration.Convert, Removal: migration.Removal()}
	if inPlace {
		conversion.Probe = migration.Probe()
	}
	// What a new filter leaves out must not stay in the lake.
	if next.Tombstones != nil && conversion.Removal != nil && s.change.restaged[r] == nil {
		return r.buryRemoved(conversion, next)
	}
	return conversion, nil
}

// checkDerivable fails with a notDerivable unless the main branch has every row of the source, and no other.
func (s reshaper) checkDerivable(ctx context.Context, next *schema.Layout) error {
	t := s.target
	// Stages and new columns apply to any row, also to one that only the target has.
	current := t.Table.Main().Layout()
	isSameKey := current.Mode == next.Mode && slices.Equal(current.Key, next.Key)
	fitsAnyRow := isSameKey && ((len(s.change.restaged) > 0 || s.onlyFillsColumns()) && !s.change.hasNewOptions || s.onlyBeginsSoftDeletes())
	if err := t.checkRowForRow(next); err != nil && !fitsAnyRow {
		return notDerivable{err}
	}
	if err := t.set.underivable[t.Name]; err != nil {
		return notDerivable{err}
	}
	if t.hasTombstones() && !current.KeepsRowsApart(next) {
		return notDerivable{errors.New("a deleted row may have the new key of another row")}
	}
	if !t.isSettled() || len(s.change.recopy) > 0 {
		return notDerivable{errors.New("the target does not have all rows yet")}
	}
	readsValues := len(s.change.restaged) > 0 || !slices.Equal(current.Key, next.Key) && current.HasSourceField() == next.HasSourceField()
	for _, altered := range s.change.altered {
		readsValues = readsValues || len(altered.Conversions) > 0 || altered.Removal != nil || altered.changesRows && !altered.isSpelledOut
	}
	if !readsValues {
		return nil
	}
	// A row that was rejected may now fit, and a NULL may stand for a value that the server has converted.
	hadAny, err := t.deadLetters.EverHadAny(ctx)
	if hadAny {
		return notDerivable{errors.New("some of its rows or values are in the dead letters")}
	}
	return err
}

// onlyFillsColumns reports whether a lenient target's rows change, and only in that new columns get values.
func (s reshaper) onlyFillsColumns() bool {
	t, changed := s.target, s.changedRoutes()
	doesMore := func(r *Route) bool {
		return len(s.change.altered[r].Conversions) > 0 || s.change.altered[r].Removal != nil
	}
	isLenient := t.set.job.SchemaChange == config.Lenient && t.Table.Main().Layout().Mode == schema.Upsert && !t.keepsDeleted()
	return isLenient && len(changed) > 0 && !slices.ContainsFunc(changed, doesMore)
}

// onlyBeginsSoftDeletes reports whether nothing changes but that the target is to keep the rows which are deleted from now on.
func (s reshaper) onlyBeginsSoftDeletes() bool {
	t := s.target
	return s.change.hasNewOptions && len(s.changedRoutes()) == 0 && plan.OnlyBeginsSoftDeletes(t.mainRecipe, t.recipe)
}

// checkRowForRow says why the target, under a layout, does not have one row for each of the source's and no other, if so.
func (t *Target) checkRowForRow(layout *schema.Layout) error {
	switch {
	case !t.isMirror(), t.set.job.KeepsDeleted(layout):
		return errors.New("the target is no mirror")
	case t.keysRepeat:
		return errors.New("several rows of the source may share a key")
	}
	return nil
}

// isSettled reports whether no copy or comparison is due, and no value is ahead of the log.
func (t *Target) isSettled() bool {
	isUnsettled := func(r *Route) bool { return r.awaitsCopy() || r.flags.Doubt != cascade.NoDoubt || r.ahead != nil }
	return t.Table.Staging() == nil && !slices.ContainsFunc(t.Live(), isUnsettled)
}

// FinishSmallRewrites carries out those that a Migration has begun, and that would hold up the job for about a second at most.
// It reports whether any is left, which then has to be frozen, and taken out of the attempt.
func (s *Set) FinishSmallRewrites(ctx context.Context) (someAreLeft bool, err error) {
	for _, t := range s.Targets() {
		if !t.IsBeingRewritten() {
			continue
		}
		isLarge, err := t.isLarge()
		// Such a route will hold the target, so that no round can freeze it.
		isLarge = isLarge && !slices.ContainsFunc(t.Live(), func(r *Route) bool { return r.received && !r.Source.Cursor.Passed(r.position) })
		if err == nil && !isLarge {
			err = t.Table.Main().FinishConversion(ctx)
		}
		if err != nil {
			return false, retry.ForTarget(t.Name, fmt.Errorf("rewrite %s: %w", t.Table, err))
		}
		someAreLeft = someAreLeft || isLarge
	}
	return someAreLeft, nil
}

// IsBeingRewritten reports whether the target's rows have yet to follow its layout.
func (t *Target) IsBeingRewritten() bool {
	return t.Table.Main() != nil && t.Table.Main().IsConverting()
}

func (t *Target) isLarge() (bool, error) {
	bytes, err := t.Table.Main().BytesToConvert()
	return bytes > t.set.job.BufferBytes/8 && !t.isStreamed(), err // a stream's rewrite has no way to the background
}

// Release leaves it to the caller to close a target's table.
func (s *Set) Release(name string) { s.Target(name).released = true }
