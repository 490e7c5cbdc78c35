package erase

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/plan"
	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

// holder is a table that may have the subject's rows.
type holder struct {
	lake *lakehouse.Lake
	name string
	lakehouse.Erasure
}

// scope is a target with all that is derived from it.
type scope struct {
	lake    *lakehouse.Lake
	target  *lakehouse.Table
	stored  state.Target
	subject *subject
	// holders has the target first.
	holders []holder
	// wideHolders has the wide tables that read it, with their histories and changelogs.
	wideHolders []holder
	// record is that of the target's job, and jobLake names the tables as that does.
	record  state.Record
	jobLake *lakehouse.Lake
	// outOfReach tells of the places that this target in particular has, and that may keep the rows.
	outOfReach []string
}

func (s *scope) findHolders(ctx context.Context) error {
	name := s.target.Name()
	own := wideHolder(s.lake, name, s.subject)
	if s.stored.Wide == nil {
		own.Erasure = lakehouse.Erasure{Filter: s.subject.inColumns(false, s.targetCurrency()), RefusesCurrent: true}
	} else {
		s.outOfReach = append(s.outOfReach, "the tables that it joins; its sync brings back the rows that those still give")
	}
	derived, err := holdersBeside(ctx, s.lake, name, s.subject, s.labelsOf)
	if err != nil {
		return err
	}
	s.holders = append([]holder{own}, derived...)
	home, job, err := s.lake.HomeOf(s.stored.Job)
	if err != nil {
		return err
	}
	letters := documents{fields: []string{"row_data"}, targets: []string{s.target.String()}, labelsOf: s.labelsOf}
	if home.Database() == s.lake.Database() {
		letters.targets = append(letters.targets, name)
	}
	if err := s.addDeadLetters(ctx, home, s.subject.inDocuments(letters)); err != nil {
		return err
	}
	if s.record, err = state.ReadRecord(ctx, home.Job(job)); err != nil {
		return err
	}
	if s.jobLake, err = s.record.Lake(home); err != nil {
		return err
	}
	return s.findSiblings(ctx)
}

// holdersBeside returns the history and the changelog of a table, as far as it has them. labelsOf is as in documents.
func holdersBeside(ctx context.Context, lake *lakehouse.Lake, name string, rows *subject, labelsOf func(string) schema.Marks) (holders []holder, _ error) {
	current := currency{[]string{schema.ValidToColumn}, func(columns []arrow.Array, row int) bool { return columns[0].IsNull(row) }}
	for _, side := range []struct {
		suffix, kind string
		filter       lakehouse.RowFilter
	}{
		{state.HistorySuffix, state.HistoryKind, rows.inColumns(true, current)},
		{state.ChangelogSuffix, state.ChangelogKind, rows.inDocuments(documents{fields: []string{"old_row", "new_row"}, labelsOf: labelsOf})},
	} {
		exists, err := isOfKind(ctx, lake, name+side.suffix, side.kind)
		if err != nil {
			return nil, err
		}
		if exists {
			holders = append(holders, holder{lake, name + side.suffix, lakehouse.Erasure{Filter: side.filter}})
		}
	}
	return holders, nil
}

func isOfKind(ctx context.Context, lake *lakehouse.Lake, name, kind string) (bool, error) {
	table, err := lake.OpenTable(ctx, name)
	if errors.Is(err, catalog.ErrNotIceberg) {
		return false, nil
	}
	return err == nil && state.DecodeSideTable(table.State()).Kind == kind, err
}

func (s *scope) addDeadLetters(ctx context.Context, home *lakehouse.Lake, filter lakehouse.RowFilter) error {
	table, err := home.OpenTable(ctx, state.DeadLetterTable)
	if errors.Is(err, catalog.ErrNotIceberg) {
		return nil
	} else if err != nil {
		return err
	}
	stored := state.DecodeSideTable(table.State())
	if stored.Kind == state.DeadLetterKind {
		s.holders = append(s.holders, holder{home, state.DeadLetterTable, lakehouse.Erasure{Filter: filter}})
	}
	// The cursor of a stream's unreadable messages is named after its job.
	for cursor := range stored.Cursors {
		if slices.ContainsFunc(s.stored.Routes, func(r state.Route) bool { return cursor == s.stored.Job+"/"+r.Server }) {
			s.outOfReach = append(s.outOfReach, fmt.Sprintf("the messages in %s that could not be read, and so belong to no table", table))
			break
		}
	}
	return nil
}

// findSiblings looks for the job's other tables that have the same source. That of an online schema change is the job's own, and so is erased too.
func (s *scope) findSiblings(ctx context.Context) error {
	record, lake := s.record, s.jobLake
	for _, name := range schema.Distinct(record.Targets(), record.Claimed) {
		table, err := lake.OpenTable(ctx, name)
		if err != nil {
			return err
		}
		stored, err := state.Of(table)
		switch {
		case err != nil:
			return err
		case table.String() == s.target.String() || !slices.ContainsFunc(stored.Routes, s.hasSource):
		case schema.IsWorkingTarget(name):
			s.holders = append(s.holders, holder{lake, name, lakehouse.Erasure{Filter: s.subject.inColumns(true, currency{})}})
		default:
			s.outOfReach = append(s.outOfReach, fmt.Sprintf("%s, which has or had the same source table; erase the rows there too", table))
		}
	}
	return nil
}

func (s *scope) hasSource(other state.Route) bool {
	isSame := func(a schema.Name, b *schema.Name) bool {
		return b != nil && a.Original().Unrouted() == b.Original().Unrouted()
	}
	return slices.ContainsFunc(s.stored.Routes, func(r state.Route) bool {
		return isSame(r.Name, &other.Name) || isSame(r.Name, other.RenamedTo) || isSame(other.Name, r.RenamedTo)
	})
}

// labelsOf is as in documents.
func (s *scope) labelsOf(source string) schema.Marks {
	route := state.Route{Label: source}
	if i := slices.IndexFunc(s.stored.Routes, func(r state.Route) bool { return r.Label == source }); i >= 0 {
		route = s.stored.Routes[i]
	}
	return s.target.Main().Layout().Labels(s.stored.Recipe, route.Name, route.Label)
}

// targetCurrency takes a row for one of the source unless it is a tombstone, is of a dropped table, or is in a target that hides deletes.
func (s *scope) targetCurrency() (c currency) {
	layout := s.target.Main().Layout()
	if layout.Mode == schema.Append || s.stored.Recipe[plan.IgnoreDeletesOption] != "" || s.stored.Outgrown {
		s.outOfReach = append(s.outOfReach, "any of the rows that the source still has: this target keeps deleted rows without a mark, so it cannot tell, and they come back when they change")
		return c
	}
	var dropped []schema.Marks
	for i, marks := range s.stored.MainMarks(s.target) {
		if s.stored.Routes[i].Detached && marks != nil {
			dropped = append(dropped, marks)
		}
	}
	// The marker comes first, and then the key, which has the marks.
	c.fields = slices.Concat([]string{""}, layout.Key)
	if layout.Tombstones != nil {
		c.fields[0] = layout.Tombstones.Marker
	}
	if dropped == nil {
		c.fields = c.fields[:1]
	}
	c.isCurrent = func(columns []arrow.Array, row int) bool {
		isOf := func(marks schema.Marks) bool {
			for name, value := range marks {
				if i := slices.Index(c.fields, name); i < 0 || columns[i] == nil || columns[i].ValueStr(row) != value {
					return false
				}
			}
			return true
		}
		return (columns[0] == nil || !schema.IsTombstone(columns[0])(row)) && !slices.ContainsFunc(dropped, isOf)
	}
	return c
}
