package ddl

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"lakesync/schema"
)

// parser reads tokens. It is a value: a copy is a bookmark. After a failure it
// stands at the end, so callers check err once, when they are done.
type parser struct {
	lexer
	token token // the next one
	err   error
}

func newParser(sql string, dialect Dialect) *parser {
	p := &parser{lexer: lexer{Dialect: dialect, rest: sql}}
	p.advance()
	return p
}

func (p *parser) advance() token {
	current := p.token
	p.token = p.next()
	return current
}

func (p *parser) atEnd() bool { return p.token.kind == 0 || p.at(";") }

// atItemEnd reports whether an item of a comma list is over. A table's new partitioning follows the last item without a comma.
func (p *parser) atItemEnd() bool {
	ahead := *p
	return p.atEnd() || p.at(",", ")") || p.at("PARTITION", "REMOVE") && ahead.accept("PARTITION BY", "REMOVE PARTITIONING")
}

// at reports whether the next token is one of the keywords or symbols.
func (p *parser) at(any ...string) bool {
	return (p.token.kind == word || p.token.kind == symbol) &&
		slices.ContainsFunc(any, func(s string) bool { return len(s) == len(p.token.text) && strings.EqualFold(s, p.token.text) })
}

// accept consumes the first of the phrases that comes next, whole.
func (p *parser) accept(phrases ...string) bool {
	for _, phrase := range phrases {
		ahead, matches := *p, true
		for keyword := range strings.SplitSeq(phrase, " ") {
			matches = ahead.at(keyword)
			if !matches {
				break
			}
			ahead.advance()
		}
		if matches {
			*p = ahead
			return true
		}
	}
	return false
}

func (p *parser) expect(phrases ...string) {
	if !p.accept(phrases...) {
		p.unknown()
	}
}

// unknown fails at the next token.
func (p *parser) unknown() {
	if p.atEnd() {
		p.fail(errors.New("it ends unexpectedly"))
	}
	p.failf("it has %s", p.token.text)
}

func (p *parser) failf(format string, args ...any) { p.fail(fmt.Errorf(format, args...)) }

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
	p.token, p.rest = token{}, ""
}

// skip consumes one token, or a whole group in parentheses.
func (p *parser) skip() {
	for depth := 0; p.token.kind != 0; {
		if p.at("(") {
			depth++
		} else if p.at(")") {
			depth--
		}
		p.advance()
		if depth <= 0 {
			return
		}
	}
}

func (p *parser) skipItem() {
	for !p.atItemEnd() {
		p.skip()
	}
}

// list reads a comma list in parentheses.
func (p *parser) list(item func()) {
	p.expect("(")
	for item(); p.accept(","); {
		item()
	}
	p.expect(")")
}

func (p *parser) name() string {
	if p.token.kind == 0 || p.token.kind == symbol {
		p.unknown()
	}
	return p.advance().text
}

func (p *parser) number() int {
	n, err := strconv.Atoi(p.token.text)
	if err != nil {
		p.unknown()
	}
	p.advance()
	return n
}

func (p *parser) tableName(database string) schema.Name {
	if p.accept(".") {
		return schema.Name{Database: database, Table: p.name()}
	}
	first := p.name()
	if p.accept(".") {
		return schema.Name{Database: first, Table: p.name()}
	}
	return schema.Name{Database: database, Table: first}
}
