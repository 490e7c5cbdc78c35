package ddl

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"lakesync/schema"
)

// shadowName matches all tables that pt-online-schema-change and gh-ost make beside the one that they change.
var shadowName = regexp.MustCompile(`^_(.+?)(?:_\d{14})?_(?:new|old|gho|ghc|ghk|del)$`)

// IsShadow reports whether a table is named as an online schema change would name one of its own.
func IsShadow(table string) bool { return shadowName.MatchString(table) }

// IsShadowOf is IsShadow for a change of one table.
func IsShadowOf(table, original string) bool {
	match := shadowName.FindStringSubmatch(table)
	// The tools add underscores until the name is free.
	return match != nil && strings.TrimLeft(original, "_") == strings.TrimLeft(match[1], "_")
}

// IsWorking reports whether a table is named as the shadow that gets the rows, and in the end replaces the original.
func IsWorking(table string) bool {
	return IsShadow(table) && (strings.HasSuffix(table, "_new") || strings.HasSuffix(table, "_gho"))
}

// EmptyCopyOf returns the definition of the table that a Create statement makes, if that has no rows and the columns of an original.
// Otherwise it returns nil. The definition lacks the ancestors. isOriginal tells the original's name.
//
// gh-ost says LIKE, and pt-online-schema-change repeats what SHOW CREATE TABLE has shown. The parser is exact only for
// that spelling, and a text that gives the original's very columns has shown itself to be in it.
func (s Statement) EmptyCopyOf(original *Table, isOriginal func(schema.Name) bool) *Table {
	p := s.clauses
	if s.Kind != Create || p.atEnd() || original.Engine != "" {
		return nil
	}
	if p.accept("LIKE") {
		if !isOriginal(p.tableName(s.database)) || !p.atEnd() || p.err != nil {
			return nil
		}
		made := original.clone()
		made.ForeignKeys, made.Ancestors, made.KeysFrom, made.Cascades = nil, nil, nil, nil
		return made
	}
	if whole := p; whole.hasQuery() {
		return nil
	}
	made, err := p.tableDefinition()
	isAlike := func(a, b Column) bool {
		a.Numeric, a.Zerofill = b.Numeric, b.Zerofill // what the original has from elsewhere, or may lack
		return reflect.DeepEqual(a, b)
	}
	if err != nil || made.Engine != "" || made.Encoding != original.Encoding || !slices.Equal(made.Key, original.Key) ||
		!slices.EqualFunc(made.Columns, original.Columns, isAlike) {
		return nil
	}
	return made
}
