// Package redo reads the SQL in which LogMiner shows a change to a row. What does
// not fit the grammar is an error: a guess could put a value into another column.
package redo

import (
	"bytes"
	"fmt"
	"maps"
)

// Row has the values that a statement names, by column. NULL is nil; a column that is absent is unknown.
type Row map[string]*Value

// Change is what a statement does. An insert has no Old, and a delete no New.
type Change struct{ Old, New Row }

// Parse reads an INSERT, UPDATE or DELETE. The values may share memory with it.
func Parse(sql []byte) (Change, error) {
	p := &parser{sql: sql}
	var c Change
	switch {
	case p.accept("insert"):
		c.New = p.insert()
	case p.accept("update"):
		p.table()
		p.expect("set")
		set := Row{}
		for more := true; more; more = p.accept(",") {
			name := p.column()
			p.expect("=")
			p.put(set, name, p.value())
		}
		c.Old = p.where()
		c.New = maps.Clone(c.Old)
		maps.Copy(c.New, set)
	case p.accept("delete"):
		p.expect("from")
		p.table()
		c.Old = p.where()
	default:
		p.fail("INSERT, UPDATE or DELETE")
	}
	p.end()
	return c, p.err
}

// ParseLocator returns the row that a block of PL/SQL selects, to write to one of its LOBs.
func ParseLocator(sql []byte) (Row, error) {
	p := &parser{sql: sql, at: max(bytes.Index(sql, []byte(`select "`)), 0)}
	p.expect("select")
	p.column()
	p.expect("into")
	p.word()
	p.expect("from")
	p.table()
	row := p.where()
	p.expect("for", "update")
	return row, p.err
}

// ParseLongString returns the row that a block of PL/SQL updates, to write text of over 4,000 bytes to it.
// The block has the UPDATE as a literal, with a parameter for that text.
func ParseLongString(sql []byte) (Row, error) {
	block := &parser{sql: sql, at: max(bytes.Index(sql, []byte("Stmt :=")), 0)}
	block.expect("Stmt", ":=")
	p := &parser{sql: block.quoted('\'')}
	if block.err != nil {
		return nil, block.err
	}
	p.expect("update")
	p.table()
	p.expect("set")
	p.column()
	p.expect("=", ":")
	p.span(func(c byte) bool { return c != ' ' })
	row := p.where()
	p.end()
	return row, p.err
}

func (p *parser) end() {
	p.accept(";")
	if len(p.rest()) > 0 {
		p.fail("the end")
	}
}

func (p *parser) insert() Row {
	p.expect("into")
	p.table()
	p.expect("(")
	var names []string
	for more := true; more; more = p.accept(",") {
		names = append(names, p.column())
	}
	p.expect(")", "values")
	row, separator := make(Row, len(names)), "("
	for _, name := range names {
		p.expect(separator)
		p.put(row, name, p.value())
		separator = ","
	}
	p.expect(")")
	return row
}

func (p *parser) where() Row {
	row := Row{}
	for more := p.accept("where"); more; more = p.accept("and") {
		if p.accept("rowid") {
			p.expect("=")
			p.quoted('\'')
		} else if name := p.column(); p.accept("is") {
			p.expect("null")
			p.put(row, name, nil)
		} else {
			p.expect("=")
			p.put(row, name, p.value())
		}
	}
	return row
}

func (p *parser) put(row Row, name string, value *Value) {
	if _, repeated := row[name]; repeated {
		p.fail(fmt.Sprintf("no second value for %q", name))
	}
	row[name] = value
}

// table passes over the name, which LogMiner also gives in columns of its own, and over an alias.
func (p *parser) table() {
	p.quoted('"')
	p.expect(".")
	p.quoted('"')
	before := p.at
	if alias := p.word(); bytes.EqualFold(alias, []byte("set")) || bytes.EqualFold(alias, []byte("where")) {
		p.at = before
	}
}

func (p *parser) column() string {
	if len(p.word()) > 0 {
		p.expect(".")
	}
	return string(p.quoted('"'))
}
