package erase

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse"
	"lakesync/schema"
)

// The functions in this file bring each kind of table into the subject's form.

// currency tells which matching rows stand for rows of the source. The zero value takes none for that.
type currency struct {
	// fields names those that isCurrent reads. It gets nil for one that a file lacks.
	fields    []string
	isCurrent func(columns []arrow.Array, row int) bool
}

// inColumns returns the filter for a table that has the target's columns. hasOwnIDs means that only their names are the target's.
func (s *subject) inColumns(hasOwnIDs bool, c currency) lakehouse.RowFilter {
	return func(fields []lakehouse.KnownField) (read []schema.Field, _ func([]arrow.Array) ([]lakehouse.Verdict, error)) {
		add := func(field int) int {
			if field < 0 {
				return -1
			}
			read = append(read, fields[field].Field)
			return len(read) - 1
		}
		sources := slices.Repeat([]int{-1}, len(s.columns))
		for place, column := range s.columns {
			if s.wanted[place] {
				sources[place] = add(find(fields, column, hasOwnIDs))
			}
		}
		var currencySources []int
		for _, name := range c.fields {
			currencySources = append(currencySources, add(slices.IndexFunc(fields, func(f lakehouse.KnownField) bool { return f.Name == name })))
		}
		return read, func(columns []arrow.Array) ([]lakehouse.Verdict, error) {
			r, err := s.recast(read, columns, sources)
			if err != nil {
				return nil, err
			}
			matches, err := s.match(r)
			tested := make([]arrow.Array, len(currencySources))
			for i, source := range currencySources {
				if source >= 0 {
					tested[i] = columns[source]
				}
			}
			return verdicts(matches, func(row int) bool { return c.isCurrent != nil && c.isCurrent(tested, row) }), err
		}
	}
}

// find returns the field of a file that has a column's values, or -1. A column that has changed its type has had another id.
func find(fields []lakehouse.KnownField, column lakehouse.KnownField, hasOwnIDs bool) int {
	if i := slices.IndexFunc(fields, func(f lakehouse.KnownField) bool { return f.ID == column.ID }); i >= 0 && !hasOwnIDs {
		return i
	}
	for _, name := range column.Names {
		if i := slices.IndexFunc(fields, func(f lakehouse.KnownField) bool { return f.Name == name }); i >= 0 {
			return i
		}
	}
	return -1
}

// recast takes the columns that were read of a file, and where among them each of the subject's is.
func (s *subject) recast(read []schema.Field, columns []arrow.Array, sources []int) (r rows, err error) {
	r = rows{count: columns[0].Len(), columns: make([]arrow.Array, len(s.columns))}
	r.lacks = func(_, column int) bool { return sources[column] < 0 && s.columns[column].Initial == "" }
	for place, source := range sources {
		switch column := s.columns[place]; {
		case source >= 0:
			r.columns[place], err = schema.Recast(columns[source], read[source].Type, column.Type)
		case s.wanted[place]:
			r.columns[place], err = column.Fill(r.count)
		}
		if err != nil {
			return r, err
		}
	}
	return r, nil
}

func verdicts(matches []bool, isCurrent func(row int) bool) []lakehouse.Verdict {
	all := make([]lakehouse.Verdict, len(matches))
	for row, isMatch := range matches {
		if isMatch && isCurrent(row) {
			all[row] = lakehouse.MatchedCurrent
		} else if isMatch {
			all[row] = lakehouse.Matched
		}
	}
	return all
}

// documents is a side table, which has the source's rows as JSON.
type documents struct {
	// fields names those that have one. A row of the side table goes if any of them matches.
	fields []string
	// targets has the names by which a shared side table may mean the target. It is nil for the target's own.
	targets []string
	// labelsOf returns the values that the target's rows from a source table have in the columns that name it.
	labelsOf func(source string) schema.Marks
}

// inDocuments returns the filter for a side table.
func (s *subject) inDocuments(d documents) lakehouse.RowFilter {
	names := append(slices.Clone(d.fields), "source_table")
	if d.targets != nil {
		names = append(names, "target_table")
	}
	return func(fields []lakehouse.KnownField) (read []schema.Field, _ func([]arrow.Array) ([]lakehouse.Verdict, error)) {
		for _, name := range names {
			i := slices.IndexFunc(fields, func(f lakehouse.KnownField) bool { return f.Name == name })
			if i < 0 { // it is a file of deletes
				return nil, nil
			}
			read = append(read, fields[i].Field)
		}
		return read, func(columns []arrow.Array) ([]lakehouse.Verdict, error) {
			sources, last := columns[len(d.fields)].(*array.String), columns[len(columns)-1].(*array.String)
			isOwn := func(row int) bool { return d.targets == nil || slices.Contains(d.targets, last.Value(row)) }
			anyMatches := make([]bool, sources.Len())
			for _, column := range columns[:len(d.fields)] {
				matches, err := s.match(s.parse(column.(*array.String), isOwn, func(row int) schema.Marks { return d.labelsOf(sources.Value(row)) }))
				if err != nil {
					return nil, err
				}
				for row, isMatch := range matches {
					anyMatches[row] = anyMatches[row] || isMatch
				}
			}
			return verdicts(anyMatches, func(int) bool { return false }), nil
		}
	}
}

// parse leaves the documents that are not chosen without any column.
func (s *subject) parse(texts *array.String, isChosen func(row int) bool, labelsOf func(row int) schema.Marks) rows {
	objects := make([]map[string]json.RawMessage, texts.Len())
	for row := range objects {
		if texts.IsNull(row) || !isChosen(row) || json.Unmarshal([]byte(texts.Value(row)), &objects[row]) != nil {
			continue
		}
		for name, label := range labelsOf(row) {
			objects[row][name], _ = json.Marshal(label) // text cannot fail
		}
	}
	r := rows{count: len(objects), columns: make([]arrow.Array, len(s.columns))}
	r.lacks = func(row, column int) bool { return member(objects[row], s.columns[column].Names) == nil }
	for place, column := range s.columns {
		if !s.wanted[place] {
			continue
		}
		values := array.NewBuilder(memory.DefaultAllocator, column.Type.Arrow())
		for row, object := range objects {
			appendJSON(values, member(object, column.Names))
			values.AppendNulls(row + 1 - values.Len())
		}
		r.columns[place] = values.NewArray()
	}
	return r
}

// member returns the value under any of a column's names, or nil. A target may have those in lower case.
func member(object map[string]json.RawMessage, names []string) json.RawMessage {
	for _, name := range names {
		if value, isThere := object[name]; isThere {
			return value
		}
	}
	for key, value := range object {
		if slices.Contains(names, strings.ToLower(key)) {
			return value
		}
	}
	return nil
}

// appendJSON appends NULL, or nothing, for a value that the column cannot hold.
func appendJSON(values array.Builder, value json.RawMessage) {
	text := string(value)
	if text == "" || text == "null" {
		return
	}
	_ = json.Unmarshal(value, &text) // what is no string stands for itself
	if texts, isText := values.(*array.StringBuilder); isText {
		texts.Append(text)
	} else {
		_ = values.AppendValueFromString(text)
	}
}
