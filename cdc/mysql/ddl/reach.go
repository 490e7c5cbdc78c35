package ddl

import (
	"lakesync/schema"
)

// A statement that is logged as such does not tell all that it wrote. Triggers, views and stored
// functions lead to other tables, and a user with the documented grants cannot see any of them.

// plainWords may stand before a parenthesis without calling a stored function.
var plainWords = []string{"VALUES", "VALUE", "IN", "AND", "OR", "NOT", "WHERE", "NOW", "UNIX_TIMESTAMP", "UTC_TIMESTAMP", "CURRENT_TIMESTAMP"}

// isConfined reports whether a data change, which is next, can have written no other table than the
// one that it names. That is known only of the server's own tables, which cannot have triggers.
// Hosted servers write their heartbeats there as statements, whatever the binlog's format.
func (p parser) isConfined(tables []schema.Name) bool {
	if len(tables) != 1 || tables[0].Database != "mysql" {
		return false
	}
	named := false
	for !p.atEnd() {
		if p.at("SELECT", "TABLE") {
			return false
		}
		isPlain := p.token.kind == symbol || p.at(plainWords...)
		isTable := !named && p.token.text == tables[0].Table
		named = named || isTable
		p.advance()
		if p.at("(") && !isPlain && !isTable {
			return false
		}
	}
	return true
}

// hasQuery reports whether the rest of a statement has a SELECT.
func (p parser) hasQuery() bool {
	for ; !p.atEnd(); p.advance() {
		if p.at("SELECT") {
			return true
		}
	}
	return false
}
