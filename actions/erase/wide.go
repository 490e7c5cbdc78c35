package erase

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// A wide table has the values of an input's row in the rows that were joined to it. If it shows the key that they were joined
// by, that finds them. Otherwise the rows that have ever referred to the erased ones are looked for, from table to table, as far as the root.

// findWides adds the wide tables that read the target, those of no job any more included. It follows the collection of the keys.
func (s *scope) findWides(ctx context.Context) error {
	names, _, err := s.jobLake.List(ctx)
	if err != nil {
		return err
	}
	for _, name := range schema.Distinct(names, slices.Collect(maps.Keys(s.record.Tables))) {
		table, err := s.jobLake.OpenTable(ctx, name)
		if errors.Is(err, catalog.ErrNotIceberg) {
			continue
		} else if err != nil {
			return err
		}
		stored, _ := state.Of(table) // a table with another kind of state is no wide table
		for place := 0; stored.Wide != nil && place < len(stored.Wide.Tables); place++ {
			if s.jobLake.FullName(stored.Wide.Tables[place].Target) != s.target.String() {
				continue
			}
			if err := s.addWide(ctx, table, stored.Wide.Tables, place); err != nil {
				return fmt.Errorf("find the rows in %s: %w", table, err)
			}
		}
	}
	return nil
}

// addWide takes the place of the target among a wide table's inputs.
func (s *scope) addWide(ctx context.Context, wide *lakehouse.Table, inputs []state.WideInput, place int) error {
	keys, err := s.keysIn(ctx, s.target, inputs[place], s.subject)
	for err == nil && keys.batches != nil {
		var inWide, inParent []string
		for _, field := range inputs[place].Key {
			inWide, inParent = append(inWide, field.InWide), append(inParent, field.InParent)
			if field.IsCollated {
				s.noteOutOfReach("the rows of %s that were joined by another spelling of the key, such as in another case; erase those there, by their own key", wide)
			}
		}
		if !slices.Contains(inWide, "") {
			return s.addWideHolders(ctx, wide, keys, inWide)
		}
		s.noteOutOfReach("the rows in the past of %s whose reference to the erased rows has expired from its inputs; erase those there, by their own key", wide)
		place = inputs[place].Parent
		keys, err = s.referringKeys(ctx, inputs[place], keys, inParent)
	}
	return err
}

func (s *scope) noteOutOfReach(format string, table *lakehouse.Table) {
	if note := fmt.Sprintf(format, table); !slices.Contains(s.outOfReach, note) {
		s.outOfReach = append(s.outOfReach, note)
	}
}

// referringKeys returns those of the rows of an input that have some keys in the named fields.
func (s *scope) referringKeys(ctx context.Context, input state.WideInput, keys *keyValues, fields []string) (*keyValues, error) {
	table, err := s.jobLake.OpenExisting(ctx, input.Target)
	if err != nil {
		return nil, err
	}
	referring, err := keys.subjectIn(table, fields)
	if err != nil {
		return nil, err
	}
	return s.keysIn(ctx, table, input, referring)
}

func (s *scope) addWideHolders(ctx context.Context, wide *lakehouse.Table, keys *keyValues, fields []string) error {
	rows, err := keys.subjectIn(wide, fields)
	if err != nil {
		return err
	}
	derived, err := holdersBeside(ctx, s.jobLake, wide.Name(), rows, func(string) schema.Marks { return nil })
	s.wideHolders = slices.Concat(s.wideHolders, []holder{wideHolder(s.jobLake, wide.Name(), rows)}, derived)
	return err
}

// wideHolder takes every row for a current one, since the sync has to bring back those that the query still gives.
func wideHolder(lake *lakehouse.Lake, name string, rows *subject) holder {
	always := currency{isCurrent: func([]arrow.Array, int) bool { return true }}
	return holder{lake, name, lakehouse.Erasure{Filter: rows.inColumns(false, always), EndsConsistency: true}}
}

// keyValues has the keys of some rows of a table, some perhaps several times.
type keyValues struct {
	fields []lakehouse.KnownField

	mu      sync.Mutex
	batches [][]arrow.Array
	rows    int
}

// keysIn returns those of the rows that an input or its history has of a subject.
func (s *scope) keysIn(ctx context.Context, table *lakehouse.Table, input state.WideInput, of *subject) (*keyValues, error) {
	keys, known := &keyValues{}, table.KnownFields()
	for _, field := range input.Key {
		place := placeOfAnyName(known, field.Name)
		if place < 0 {
			return nil, fmt.Errorf("%s has no column %s any more; run the sync first", table, field.Name)
		}
		keys.fields = append(keys.fields, known[place])
	}
	name := input.Target
	if _, err := s.jobLake.Search(ctx, name, keys.collecting(of.inColumns(false, currency{}), false)); err != nil {
		return nil, err
	}
	hasHistory, err := isOfKind(ctx, s.jobLake, name+state.HistorySuffix, state.HistoryKind)
	if hasHistory {
		_, err = s.jobLake.Search(ctx, name+state.HistorySuffix, keys.collecting(of.inColumns(true, currency{}), true))
	}
	return keys, err
}

func placeOfAnyName(fields []lakehouse.KnownField, name string) int {
	return slices.IndexFunc(fields, func(f lakehouse.KnownField) bool { return slices.Contains(f.Names, name) })
}

// collecting returns a filter that also adds the keys of the rows which another matches. hasOwnIDs is as in subject.inColumns.
func (k *keyValues) collecting(filter lakehouse.RowFilter, hasOwnIDs bool) lakehouse.RowFilter {
	return func(fields []lakehouse.KnownField) ([]schema.Field, func([]arrow.Array) ([]lakehouse.Verdict, error)) {
		read, judge := filter(fields)
		judged := len(read)
		for _, field := range k.fields {
			place := find(fields, field, hasOwnIDs)
			if place < 0 || judged == 0 {
				return nil, nil
			}
			read = append(read, fields[place].Field)
		}
		return read, func(columns []arrow.Array) ([]lakehouse.Verdict, error) {
			verdicts, err := judge(columns[:judged])
			if err != nil {
				return nil, err
			}
			return verdicts, k.add(read[judged:], batches.Select(columns[judged:], func(row int) bool { return verdicts[row] != lakehouse.Spared }))
		}
	}
}

func (k *keyValues) add(fields []schema.Field, columns []arrow.Array) (err error) {
	if columns == nil {
		return nil
	}
	for i, field := range fields {
		if columns[i], err = schema.Recast(columns[i], field.Type, k.fields[i].Type); err != nil {
			return err
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.batches, k.rows = append(k.batches, columns), k.rows+columns[0].Len()
	if k.rows > mostKeys {
		return schema.Usagef("more than %d rows were joined to those that --where matches; erase them in parts", mostKeys)
	}
	return nil
}

// subjectIn returns the rows of a table that have one of the keys in the named fields. A part of the key whose name is empty does not count.
func (k *keyValues) subjectIn(table *lakehouse.Table, fields []string) (*subject, error) {
	s := &subject{columns: table.KnownFields(), keys: map[keyindex.Key]struct{}{}}
	s.wanted = make([]bool, len(s.columns))
	var parts []int
	for part, name := range fields {
		if name == "" {
			continue
		}
		place := placeOfAnyName(s.columns, name)
		if place < 0 {
			return nil, fmt.Errorf("%s has no column %s any more; run the sync first", table, name)
		}
		parts, s.key, s.wanted[place] = append(parts, part), append(s.key, place), true
	}
	for _, batch := range k.batches {
		columns := make([]arrow.Array, len(parts))
		for i, part := range parts {
			var err error
			if columns[i], err = schema.Recast(batch[part], k.fields[part].Type, s.columns[s.key[i]].Type); err != nil {
				return nil, err
			}
		}
		for _, key := range keyindex.Append(nil, columns) {
			s.keys[key] = struct{}{}
		}
	}
	return s, nil
}
