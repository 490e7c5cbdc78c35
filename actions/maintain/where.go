package maintain

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"lakesync/lakehouse"
)

var (
	whereToken = regexp.MustCompile("'(?:[^']|'')*'|`[^`]*`|-?[\\pL\\d_.]+|[<>!=]+|\\S")
	// operators gives the outcomes of compare that each accepts.
	operators = map[string][]int{"=": {0}, "<>": {-1, 1}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}
)

// Where chooses partitions by comparisons, IN and IS NULL, joined by AND, OR and parentheses.
func Where(sql string) (lakehouse.Chooser, error) {
	p := &whereParser{tokens: whereToken.FindAllString(sql, -1)}
	c := p.alternatives()
	if p.failed || len(p.tokens) > 0 {
		return nil, fmt.Errorf("cannot read %q; it takes field = 'value', <>, <, <=, >, >=, IN (...) and IS NULL, joined by AND, OR and parentheses", sql)
	}
	return c.choose, nil
}

type whereParser struct {
	tokens []string
	failed bool
}

func (p *whereParser) next() (token string) {
	p.failed = p.failed || len(p.tokens) == 0
	if !p.failed {
		token, p.tokens = p.tokens[0], p.tokens[1:]
	}
	return token
}

func (p *whereParser) accept(word string) bool {
	return len(p.tokens) > 0 && strings.EqualFold(p.tokens[0], word) && p.next() != ""
}

func (p *whereParser) expect(word string) { p.failed = !p.accept(word) || p.failed }

func (p *whereParser) series(separator string, item func() condition) []condition {
	items := []condition{item()}
	for p.accept(separator) {
		items = append(items, item())
	}
	return items
}

func (p *whereParser) alternatives() condition {
	return some(p.series("OR", func() condition { return all(p.series("AND", p.term)...) })...)
}

func (p *whereParser) term() condition {
	if p.accept("(") {
		defer p.expect(")")
		return p.alternatives()
	}
	field := strings.Trim(p.next(), "`")
	switch {
	case p.accept("IS"):
		negated := p.accept("NOT")
		p.expect("NULL")
		return condition{[]string{field}, func(in lakehouse.Partition) bool { return (in.Values[field] != nil) == negated }}
	case p.accept("IN"):
		p.expect("(")
		defer p.expect(")")
		return some(p.series(",", func() condition { return p.comparison(field, "=") })...)
	}
	return p.comparison(field, p.next())
}

func (p *whereParser) comparison(field, operator string) condition {
	value := p.next()
	p.failed = p.failed || operators[operator] == nil
	if len(value) > 1 && value[0] == '\'' {
		value = strings.ReplaceAll(value[1:len(value)-1], "''", "'")
	}
	return condition{[]string{field}, func(in lakehouse.Partition) bool {
		return in.Values[field] != nil && slices.Contains(operators[operator], compare(*in.Values[field], value))
	}}
}
