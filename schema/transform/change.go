package transform

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
	"lakesync/schema/expression"
)

// Change is what becomes of the rows that some stages have left, when those or their table change.
type Change struct {
	schema.RowChange
	// ValuesUnknown means that only the source has the new values, and RowsUnknown that only it can tell which rows there are.
	ValuesUnknown, RowsUnknown bool
	// Hides means that the new stages hold back a column or some rows that the old ones did not.
	Hides bool
}

func newChange() Change {
	return Change{RowChange: schema.RowChange{Origins: map[string]string{}, Defaults: map[string]arrow.Array{}}}
}

// After returns the change from other stages of the same definition to these.
func (s *Stages) After(old Description) Change {
	c, next := newChange(), s.Describe()
	c.Computations = map[string]schema.Computation{}
	for _, column := range next.Columns {
		v := s.Columns[s.Table.Column(column.Name)]
		inputs, hasInputs := s.inputsAmong(old, v)
		switch {
		case old.column(column.Name) == column:
		case !hasInputs:
			c.ValuesUnknown = true
		case column.Source != "":
			c.Origins[column.Name] = inputs.names[0]
		default:
			c.Origins[column.Name] = ""
			c.Computations[column.Name] = schema.Computation{Columns: inputs.names, Evaluate: func(columns []arrow.Array, rows int) (arrow.Array, error) {
				values, failed := v.Evaluate(inputs.batch(columns), expression.AllRows(rows))
				return values, failed.OrNil()
			}}
		}
	}
	added := slices.DeleteFunc(slices.Clone(s.Conditions), func(v *expression.Value) bool { return slices.Contains(old.Conditions, digestOf(v)) })
	inputs, hasInputs := s.inputsAmong(old, added...)
	c.Hides = len(added) > 0 || slices.ContainsFunc(s.Table.Withheld(), func(name string) bool { return old.showing(name) != "" })
	isGone := func(condition string) bool { return !slices.Contains(next.Conditions, condition) }
	c.RowsUnknown = slices.ContainsFunc(old.Conditions, isGone) || !hasInputs || len(added) > 0 && inputs.names == nil
	if len(added) > 0 && !c.RowsUnknown {
		c.Removal = &schema.Removal{Columns: inputs.names, Matches: func(columns []arrow.Array) func(row int) (bool, error) {
			passes := expression.Test(added, inputs.batch(columns))
			return func(row int) (bool, error) {
				holds, err := passes(row)
				return !holds, err
			}
		}}
	}
	return c
}

// storedInputs are some of the source's columns, by the names that earlier stages have given them.
type storedInputs struct {
	names  []string
	places []int
	width  int
}

// inputsAmong reports false unless other stages have left all the inputs of some values as they are.
func (s *Stages) inputsAmong(old Description, values ...*expression.Value) (inputs storedInputs, hasAll bool) {
	inputs.width = len(s.Source.Columns)
	for _, v := range values {
		for _, place := range v.Inputs {
			inputs.names, inputs.places = append(inputs.names, old.showing(s.Source.Columns[place].Name)), append(inputs.places, place)
		}
	}
	return inputs, !slices.Contains(inputs.names, "")
}

func (s storedInputs) batch(columns []arrow.Array) expression.Batch {
	batch := expression.Batch{Columns: make([]arrow.Array, s.width)}
	for i, place := range s.places {
		batch.Columns[place] = columns[i]
	}
	return batch
}

// Following returns the change from the same rules' stages of an earlier definition to these. atSource is what has become of the source's rows.
func (s *Stages) Following(earlier *Stages, atSource schema.RowChange) Change {
	c, old, next := newChange(), earlier.Describe(), s.Describe()
	isTouched := func(v *expression.Value) bool {
		return slices.ContainsFunc(v.Inputs, func(place int) bool {
			name := s.Source.Columns[place].Name
			return atSource.Origin(name) != name || atSource.Conversions[name] != nil
		})
	}
	for _, column := range next.Columns {
		if column.Source != "" {
			c.follow(column, old, atSource)
		} else if old.column(column.Name) != column || isTouched(s.Columns[s.Table.Column(column.Name)]) {
			c.ValuesUnknown = true
		}
	}
	c.RowsUnknown = !slices.Equal(old.Conditions, next.Conditions) || slices.ContainsFunc(s.Conditions, isTouched)
	if removal := atSource.Removal; removal != nil {
		c.Removal = &schema.Removal{Matches: removal.Matches}
		for _, name := range removal.Columns {
			c.Removal.Columns = append(c.Removal.Columns, old.showing(name))
		}
		if slices.Contains(c.Removal.Columns, "") {
			c.Removal = nil
		}
	}
	return c
}

// follow takes a column that is one of the source's as it is.
func (c *Change) follow(column DescribedColumn, old Description, atSource schema.RowChange) {
	origin := atSource.Origin(column.Source)
	switch shown := old.showing(origin); {
	case origin == "":
		c.Origins[column.Name] = ""
		if value, isFilled := atSource.Defaults[column.Source]; isFilled {
			c.Defaults[column.Name] = value
		}
	case old.column(column.Name).Source == origin:
	case shown == "":
		c.ValuesUnknown = true
	default:
		c.Origins[column.Name] = shown
	}
	if conversion := atSource.Conversions[column.Source]; conversion != nil {
		if c.Conversions == nil {
			c.Conversions = map[string]schema.Conversion{}
		}
		c.Conversions[column.Name] = conversion
	}
}
