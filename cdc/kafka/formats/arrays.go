package formats

import (
	"slices"
	"time"
)

// Debezium has no placeholder for PostgreSQL's arrays of smallint, real, double precision, numeric and timestamps.
// Where PostgreSQL has not logged such an array, the message has null, and reads as if the update had set the column to NULL.

// largeArrayBytes is the least JSON of an array that PostgreSQL may store apart from its row, and then not log.
const largeArrayBytes = 128

// MayComeAsNull reports whether a field is an array that a later message may have as null, although it has not changed.
func (t *Types) MayComeAsNull(f Field) bool {
	if len(f.Value) < largeArrayBytes || f.Value[0] != '[' {
		return false
	}
	if c, declared := t.Column(string(f.Name)); declared {
		return !c.hasPlaceholder
	}
	items, _ := itemsOf(f.Value) // it is valid
	return !slices.ContainsFunc(items, isText)
}

// isText reports whether an element of an array without a schema is surely no number and no timestamp.
func isText(item Value) bool {
	if !item.isString() {
		return false
	}
	_, notNumber := number(item)
	_, notBytes := fromBase64(item)
	_, notTime := time.Parse(time.RFC3339, string(item.Text()))
	return notNumber != nil && notBytes != nil && notTime != nil
}

// hasPlaceholder reports whether Debezium has one for an array of these items.
func (item connectSchema) hasPlaceholder() bool {
	return slices.Contains([]string{"string", "bytes", "int32", "int64"}, item.Type) &&
		slices.Contains([]string{"", debeziumDate, debeziumJSON, "io.debezium.data.Uuid"}, item.Name)
}
