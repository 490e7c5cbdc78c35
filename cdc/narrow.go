package cdc

import (
	"regexp"
	"strconv"
	"strings"

	"lakesync/schema"
)

// Narrower is a Copyable whose source can leave rows out of a read.
type Narrower interface {
	Copyable
	// Where returns a table that is good only for reading. It delivers every row that meets all the comparisons, and may deliver others.
	Where(comparisons []schema.Comparison) Copyable
	// OrderColumns names those whose values are in the table's bounds.
	OrderColumns() []string
}

// plainText needs no escape in any dialect, and is the same in every character set that a server may convert it to.
var plainText = regexp.MustCompile(`^[A-Za-z0-9 _.:/+-]*$`)

// Conjunct returns " AND " and a comparison in SQL, given its column's quoted name. It returns "" if a literal is not plain.
func Conjunct(column string, c schema.Comparison) string {
	var literals []string
	for _, n := range c.Integers {
		literals = append(literals, strconv.FormatInt(n, 10))
	}
	for _, text := range c.Texts {
		if !plainText.MatchString(text) || text == "" { // MariaDB has a mode in which that is NULL
			return ""
		}
		literals = append(literals, "'"+text+"'")
	}
	return " AND " + column + " " + c.Operator + " (" + strings.Join(literals, ", ") + ")"
}
