package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// TypeOptions are what --type_mapping asks of one column.
type TypeOptions struct {
	// These decide the type in which a source delivers the column.
	TinyIntAsNumber      bool
	LongTextAsBytes      bool
	UnsignedBigIntAsLong bool
	TimeOfDay            bool
	ArraysAsText         bool

	// These decide its type in the target.
	ToString         bool
	TimestampToLocal bool
	JSONToVariant    bool

	// These decide which changes of its type the target follows.
	KeepDecimals  bool
	AllowToString bool
}

// TypeMapping is all that --type_mapping asks for.
type TypeMapping struct {
	// Columns are in the order of the command line. The last that matches a column decides alone.
	Columns []ColumnMapping
	// General is for the columns that none of them matches.
	General TypeOptions
}

// ColumnMapping gives options to the columns whose "table.column" matches a pattern.
type ColumnMapping struct {
	Pattern *Pattern
	Options TypeOptions
}

// Of returns the options of a source column.
func (m TypeMapping) Of(table Name, column string) TypeOptions {
	options := m.General
	for _, c := range m.Columns {
		if c.Pattern.matches(table.Table + "." + column) {
			options = c.Options
		}
	}
	if options.ToString { // text holds every value, so no narrower type may refuse one on the way
		options.TinyIntAsNumber, options.ArraysAsText = true, true
		options.LongTextAsBytes, options.UnsignedBigIntAsLong, options.TimeOfDay = false, false, false
	}
	return options
}

// HasVariants reports whether some column may become one.
func (m TypeMapping) HasVariants() bool {
	return m.General.JSONToVariant || slices.ContainsFunc(m.Columns, func(c ColumnMapping) bool { return c.Options.JSONToVariant })
}

// SurvivesRename reports whether each column of a table has the same options under another name of the table.
func (m TypeMapping) SurvivesRename(t *Table, to Name) bool {
	return !slices.ContainsFunc(t.Columns, func(c Column) bool { return m.Of(t.Name, c.Name) != m.Of(to, c.Name) })
}

// KeepsDecimal reports whether a field of the shards' target retains its type, if that is a decimal.
func (s *Shape) KeepsDecimal(shards []Shard, field string) bool {
	for _, shard := range shards {
		for _, column := range shard.Columns {
			if s.Name(column.Name) == field {
				return s.Mapping.Of(shard.Name, column.Name).KeepDecimals
			}
		}
	}
	return s.Mapping.General.KeepDecimals
}

// DefaultMapping is the option of --type_mapping that asks for nothing.
const DefaultMapping = "default"

// MappingFlag returns the flag that gives one column an option, quoted for a shell.
func MappingFlag(table Name, column, option string) string {
	pattern := strings.ReplaceAll(QuotePattern(table.Table+"."+column), "'", `'\''`)
	return fmt.Sprintf("--type_mapping '%s=%s'", pattern, option)
}

// Remap marks the error of a value that its column would hold under an option of --type_mapping.
// A decoder knows no names, so it is the Projection that adds the flag for the column.
func Remap(err error, option string) error { return &remappable{err, option} }

type remappable struct {
	error
	option string
}

func (e *remappable) Unwrap() error { return e.error }

// withMappingFlag adds the remedy to an error that Remap has marked, unless it would change nothing.
func (out output) withMappingFlag(err error, table Name) error {
	marked, ok := errors.AsType[*remappable](err)
	if !ok || out.origin != fromSource || marked.option == DefaultMapping && out.mapping == (TypeOptions{}) {
		return err
	}
	return fmt.Errorf("%w; to keep such values, add %s", err, MappingFlag(table, out.column.Name, marked.option))
}
