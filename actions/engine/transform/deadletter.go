package transform

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/cdc"
	"lakesync/schema"
)

// DeadLetter describes a row, or some of its values, that a target does not get.
type DeadLetter struct {
	// Row is its place in its batch.
	Row int `json:"-"`
	// Source is the label of its table. Key and Document are JSON.
	Source, Key, Document string
	Reason                string
	// Time is that of its transaction in microseconds, or zero for a row that was read from its table.
	Time int64 `json:",omitempty"`
}

// Rejected describes the rejects of a batch, in order.
func Rejected(table schema.Shard, rows schema.Rows, rejects map[int]schema.Reject) (letters []DeadLetter) {
	for _, row := range slices.Sorted(maps.Keys(rejects)) {
		letters = append(letters, DeadLetter{
			Row: row, Source: table.Label, Key: KeyOf(table.Table, rows, row), Document: table.Document(rows, row), Reason: rejects[row].Reason,
		})
	}
	return letters
}

// incomplete describes the rows that still lack values.
func incomplete(table schema.Shard, changes cdc.Changes) (letters []DeadLetter) {
	for _, o := range changes.Omissions {
		var names []string
		for _, column := range o.Columns {
			names = append(names, table.Columns[column].Name)
		}
		letters = append(letters, DeadLetter{
			Row: o.Row, Source: table.Label, Key: KeyOf(table.Table, changes.Rows, o.Row), Document: DocumentOf(table.Table, changes, o.Row),
			Reason: "the message leaves out " + schema.Enumerate(names) + ", and the target has no earlier row to take that from",
		})
	}
	return letters
}

// nulled describes the values that their column's type has no form for, such as the 31st of February, in the rows that enter
// the target. A dead letter has only the row's key and those values, so that a change to another column does not repeat it.
func nulled(table schema.Shard, rows schema.Rows, enters func(row int) bool) (letters []DeadLetter) {
	for rest := rows.Nulled; len(rest) > 0; {
		row := rest[0].Row
		columns := slices.Clone(table.Key)
		var reasons []string
		for ; len(rest) > 0 && rest[0].Row == row; rest = rest[1:] {
			name := table.Columns[rest[0].Column].Name
			columns = append(columns, name)
			reasons = append(reasons, fmt.Sprintf("column %s: %v", name, rest[0].Err))
		}
		if len(table.Key) == 0 {
			columns = nil // only the whole row tells which it is
		}
		if enters(row) {
			letters = append(letters, DeadLetter{
				Row: row, Source: table.Label, Key: KeyOf(table.Table, rows, row), Document: table.Document(rows, row, columns...),
				Reason: strings.Join(reasons, "; ") + "; the row is synced without the value",
			})
		}
	}
	return letters
}

// KeyOf returns a row's key as JSON, or "" if its table has none.
func KeyOf(table *schema.Table, rows schema.Rows, row int) string {
	if len(table.Key) == 0 {
		return ""
	}
	return table.Document(rows, row, table.Key...)
}

// DocumentOf returns a row as JSON, without the values that it omits.
func DocumentOf(table *schema.Table, changes cdc.Changes, row int) string {
	i, isIncomplete := slices.BinarySearchFunc(changes.Omissions, row, func(o cdc.Omission, row int) int { return o.Row - row })
	if !isIncomplete {
		return table.Document(changes.Rows, row)
	}
	var given []string
	for place, column := range table.Columns {
		if !slices.Contains(changes.Omissions[i].Columns, place) {
			given = append(given, column.Name)
		}
	}
	return table.Document(changes.Rows, row, given...)
}
