package ddl

import (
	"slices"

	"lakesync/cdc"
	"lakesync/schema"
)

// renameTables reads the pairs of RENAME TABLE, which the server carries out from left to right.
// A table that passes through a spare name, as in a swap, gets one Rename from its first name to its last.
func (p *parser) renameTables(database string) Statement {
	s := Statement{Kind: Replace, Command: RenameTable, Tables: p.tableList(database)}
	for pair := range slices.Chunk(s.Tables, 2) {
		from, to := pair[0], pair[len(pair)-1]
		if i := slices.IndexFunc(s.Renames, func(r cdc.Rename) bool { return r.To == from }); i >= 0 {
			s.Renames[i].To = to
		} else {
			s.Renames = append(s.Renames, cdc.Rename{From: from, To: to, Intact: true})
		}
	}
	s.Renames = slices.DeleteFunc(s.Renames, func(r cdc.Rename) bool { return r.From == r.To })
	return s
}

// created is the Renames of a statement that makes a table.
func created(name schema.Name) []cdc.Rename { return []cdc.Rename{{To: name}} }
