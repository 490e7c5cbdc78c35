package erase

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/actions/engine/state"
	"lakesync/lakehouse"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
	"lakesync/schema/expression"
)

// mostKeys is how many rows one erasure takes. Their keys are in memory.
const mostKeys = 1_000_000

// subject is the rows to erase: each version that meets a condition, and all other versions of its key.
// So a condition on an address finds the versions from before that address too.
type subject struct {
	// columns are all that the target has had. Any table's rows are brought into this form, as far as wanted marks them.
	columns []lakehouse.KnownField
	wanted  []bool
	// condition is nil if the keys are given.
	condition *expression.Value
	// key has the places of the columns that tell which versions are of one row. It is empty if none do.
	key []int

	mu   sync.Mutex
	keys map[keyindex.Key]struct{}
	// isCollecting is set while keys grows. Only the condition counts meanwhile.
	isCollecting bool
}

func newSubject(target *lakehouse.Table, stored state.Target, where Condition) (s *subject, err error) {
	s = &subject{columns: target.KnownFields(), keys: map[keyindex.Key]struct{}{}}
	s.wanted = make([]bool, len(s.columns))
	scope := expression.Scope{Settings: expression.Settings{Zone: time.Local, Key: where.Key}, Table: schema.Name{Table: target.String()}}
	for place, c := range s.columns {
		scope.Columns = append(scope.Columns, expression.Named{Name: c.Name, Value: expression.Column(place, schema.Column{Name: c.Name, Type: c.Type})})
	}
	s.condition, err = where.BindCondition(scope)
	if err == nil && (s.condition.Volatile || len(s.condition.Inputs) == 0) {
		err = where.Mistakef("the condition has to use a column, and no clock or random value, as in \"id = 17\"")
	}
	if err != nil {
		return nil, schema.Usagef("--where: %w", err)
	}
	layout := target.Main().Layout()
	for _, name := range layout.Key {
		// A changelog lacks the computed columns, and they tell no rows apart that their inputs do not.
		isComputed := strings.Contains(","+stored.Recipe[schema.ComputedOption], ","+name+"=")
		if layout.Mode == schema.Upsert && !isComputed {
			s.key = append(s.key, s.placeOf(name))
		}
	}
	for _, place := range slices.Concat(s.key, s.condition.Inputs) {
		s.wanted[place] = true
	}
	return s, nil
}

// placeOf takes the name of a present column.
func (s *subject) placeOf(name string) int {
	return slices.IndexFunc(s.columns, func(c lakehouse.KnownField) bool { return c.Name == name })
}

// rows is some rows of any table, in the subject's form.
type rows struct {
	count int
	// columns has an array for each wanted column.
	columns []arrow.Array
	// lacks reports whether a row has no such column. Its value is then NULL.
	lacks func(row, column int) bool
}

var errLacking = errors.New("the row has no such column")

// match marks those of some rows that are to be erased.
func (s *subject) match(r rows) ([]bool, error) {
	meets := s.test(r)
	keys, hasKey := s.keysOf(r)
	matches := make([]bool, r.count)
	for row := range matches {
		isMet, err := meets(row)
		if err != nil && !errors.Is(err, errLacking) {
			return nil, fmt.Errorf("--where fails for a row: %w", err)
		}
		switch {
		case s.isCollecting && isMet && hasKey(row):
			if err := s.collect(keys[row]); err != nil {
				return nil, err
			}
		case !s.isCollecting && !isMet && hasKey(row):
			_, isMet = s.keys[keys[row]]
		}
		matches[row] = isMet
	}
	return matches, nil
}

func (s *subject) test(r rows) func(row int) (bool, error) {
	if s.condition == nil {
		return func(int) (bool, error) { return false, nil }
	}
	return expression.Test(s.condition.Conjuncts(), expression.Batch{Columns: r.columns, Unknown: func(row, column int) error {
		if r.lacks(row, column) {
			return errLacking
		}
		return nil
	}})
}

func (s *subject) keysOf(r rows) (keys []keyindex.Key, hasKey func(row int) bool) {
	var columns []arrow.Array
	for _, place := range s.key {
		columns = append(columns, r.columns[place])
	}
	if columns == nil {
		return nil, func(int) bool { return false }
	}
	return keyindex.Append(nil, columns), func(row int) bool {
		return !slices.ContainsFunc(columns, func(c arrow.Array) bool { return c.IsNull(row) })
	}
}

func (s *subject) collect(key keyindex.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys[key] = struct{}{}
	if len(s.keys) > mostKeys {
		return schema.Usagef("--where matches more than %d rows; erase them in parts", mostKeys)
	}
	return nil
}
