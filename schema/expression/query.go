package expression

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/participle/v2/lexer"
)

// Query is a SELECT from one table that is joined with others. It is immutable.
type Query struct {
	Text  string
	Items []Item
	// Tables has the root first, and then the joined ones.
	Tables []TableReference
	// Where is nil without one.
	Where *Expression
	// Digest is that of Text, without regard to a key. See Settings.Digest.
	Digest string
}

// TableReference is a table in a Query.
type TableReference struct {
	// Database is empty unless the query names it.
	Database, Table string
	Alias           string
	// IsLeft is set for a LEFT JOIN, and IsLookup for FOR SYSTEM_TIME AS OF.
	IsLeft, IsLookup bool
	// On has the two sides of each equality that joins it.
	On [][2]*Expression

	source string
	offset int
}

// Mistakef returns an error that points at the table's name.
func (t TableReference) Mistakef(format string, args ...any) error {
	return &Mistake{t.source, t.offset, fmt.Sprintf(format, args...)}
}

const oneRowEach = "a wide table has one row for each row of its first table"

// refusedWords says why a query cannot have a word, outside parentheses.
var refusedWords = map[string]string{
	"GROUP":     oneRowEach + ", so it takes no GROUP BY; group its rows in the query engine",
	"HAVING":    oneRowEach + ", so it takes no HAVING; a condition on single rows goes in WHERE",
	"ORDER":     "a table has no order; leave ORDER BY to those who read it",
	"LIMIT":     oneRowEach + ", so it takes no LIMIT; choose its rows with WHERE",
	"UNION":     oneRowEach + ", so it takes no UNION; merge the tables into one target with --route",
	"EXCEPT":    oneRowEach + ", so it takes no EXCEPT; use LEFT JOIN, and WHERE with IS NULL",
	"INTERSECT": oneRowEach + ", so it takes no INTERSECT; use JOIN",
	"RIGHT":     oneRowEach + ", and a RIGHT JOIN would add others; begin with the table whose rows are all to stay, and use LEFT JOIN",
	"FULL":      oneRowEach + ", and a FULL JOIN would add others; use LEFT JOIN",
	"CROSS":     oneRowEach + ", and a CROSS JOIN would give it several; use JOIN with ON",
	"NATURAL":   "spell a NATURAL JOIN out with ON, so that a new column cannot change it",
	"USING":     "spell USING out with ON, as in ON o.user_id = u.id",
}

var aggregates = strings.Fields("COUNT SUM AVG MIN MAX GROUP_CONCAT LISTAGG STRING_AGG ARRAY_AGG COLLECT ROW_NUMBER RANK DENSE_RANK LAG LEAD")

// ParseQuery reads a SELECT with inner and left joins.
func ParseQuery(text string) (*Query, error) {
	text = strings.TrimSpace(text)
	if err := checkLimits(conditionParser(), text); err != nil {
		return nil, err
	}
	all, _ := conditionParser().Lex("", strings.NewReader(text)) // checkLimits has met any error
	if last := len(all) - 2; last > 0 && all[last].Value == ";" {
		text, all = text[:all[last].Pos.Offset], append(all[:last], lexer.EOFToken(all[last].Pos))
	}
	p := &queryParser{text: text, tokens: all}
	if err := p.checkWords(); err != nil {
		return nil, err
	}
	q := &Query{Text: text, Digest: Settings{}.Digest(text)}
	for _, clause := range []func(*Query) error{p.selectList, p.from, p.where} {
		if err := clause(q); err != nil {
			return nil, err
		}
	}
	return q, nil
}

// queryParser finds the clauses of a query, and has the grammar of expressions read their contents.
type queryParser struct {
	text string
	// tokens ends with that of the text's end. next is the place of the first that is not read.
	tokens []lexer.Token
	next   int
}

// word returns a token in upper case, or "" for a name that only looks like one of SQL's words.
func (p *queryParser) word(place int) string {
	word := strings.ToUpper(p.tokens[place].Value)
	isMember := place > 0 && p.tokens[place-1].Value == "."
	isFunction := (word == "LEFT" || word == "RIGHT") && p.tokens[place+1].Value == "("
	if isMember && word != "*" || isFunction || word == "FROM" && place > 1 && p.word(place-1) == "DISTINCT" {
		return ""
	}
	return word
}

func (p *queryParser) mistakeAt(place int, message string) error {
	return &Mistake{p.text, p.tokens[place].Pos.Offset, message}
}

func (p *queryParser) checkWords() error {
	for place := range len(p.tokens) - 1 {
		switch word := p.word(place); {
		case place == 0 && word != "SELECT":
			return p.mistakeAt(place, "a wide table's query begins with SELECT")
		case place > 0 && word == "SELECT":
			return p.mistakeAt(place, "a wide table takes no subquery; join the table itself, and put its condition in WHERE")
		case p.tokens[place].Value == ";":
			return p.mistakeAt(place, "a wide table has one query, so only a comment may follow a semicolon")
		case place == 1 && word == "DISTINCT":
			return p.mistakeAt(place, oneRowEach+", so it takes no DISTINCT")
		case slices.Contains(aggregates, word) && p.tokens[place+1].Value == "(":
			return p.mistakeAt(place, oneRowEach+", and "+word+" takes many; select the single values, and aggregate them in the query engine")
		case refusedWords[word] != "":
			return p.mistakeAt(place, fmt.Sprintf("%s\n(a column of that name is written `%s`)", refusedWords[word], p.tokens[place].Value))
		}
	}
	return nil
}

// take reads some words, if they come next.
func (p *queryParser) take(words ...string) bool {
	for i, word := range words {
		if p.tokens[p.next+i].EOF() || p.word(p.next+i) != word {
			return false
		}
	}
	p.next += len(words)
	return true
}

// upTo reads on to one of some words outside parentheses, or to the end. It returns
// what it has read, after as many spaces as keep its offsets those of the whole text.
func (p *queryParser) upTo(words ...string) string {
	start := p.tokens[p.next].Pos.Offset
	for depth := 0; !p.tokens[p.next].EOF() && (depth > 0 || !slices.Contains(words, p.word(p.next))); p.next++ {
		depth += nesting(p.word(p.next))
	}
	return strings.Repeat(" ", start) + p.text[start:p.tokens[p.next].Pos.Offset]
}

// name reads one that is not among some words.
func (p *queryParser) name(unless ...string) (name string, isThere bool) {
	token := p.tokens[p.next]
	isName := token.Type == tokens.Symbols()["Word"] || token.Type == tokens.Symbols()["Quoted"] || !token.EOF() && p.word(p.next) == ""
	if !isName || slices.Contains(unless, p.word(p.next)) {
		return "", false
	}
	p.next++
	return unquote(token.Value), true
}

func (p *queryParser) selectList(q *Query) error {
	for more := p.take("SELECT"); more; more = p.take(",") {
		start := p.next
		if table, isName := p.name(); isName && p.take(".", "*") {
			q.Items = append(q.Items, Item{Table: table})
			continue
		}
		p.next = start
		items, err := parseSelectList(p.text, p.upTo(",", "FROM"))
		if err != nil {
			return err
		}
		q.Items = append(q.Items, items...)
	}
	if !p.take("FROM") {
		return p.mistakeAt(p.next, "FROM is missing here")
	}
	return nil
}

var afterTable = []string{"JOIN", "INNER", "LEFT", "WHERE"}

func (p *queryParser) from(q *Query) error {
	root, err := p.table()
	if err == nil && root.IsLookup {
		err = root.Mistakef("FOR SYSTEM_TIME goes after the name of a joined table")
	}
	q.Tables = append(q.Tables, root)
	for err == nil {
		isLeft := p.take("LEFT", "JOIN") || p.take("LEFT", "OUTER", "JOIN")
		if !isLeft && !p.take("JOIN") && !p.take("INNER", "JOIN") {
			break
		}
		var joined TableReference
		joined, err = p.joined(q.Tables)
		joined.IsLeft = isLeft
		q.Tables = append(q.Tables, joined)
	}
	return err
}

func (p *queryParser) joined(earlier []TableReference) (TableReference, error) {
	t, err := p.table()
	switch {
	case err != nil:
		return t, err
	case slices.ContainsFunc(earlier, func(other TableReference) bool { return strings.EqualFold(other.Alias, t.Alias) }):
		return t, t.Mistakef("two tables are called %s; give each an alias of its own", t.Alias)
	case !p.take("ON"):
		return t, p.mistakeAt(p.next, "ON is missing here")
	}
	on, err := parseCondition(p.text, p.upTo(afterTable...))
	if err != nil {
		return t, err
	}
	t.On, err = on.equalities()
	return t, err
}

func (p *queryParser) table() (t TableReference, err error) {
	t.source, t.offset = p.text, p.tokens[p.next].Pos.Offset
	var isThere bool
	if t.Table, isThere = p.name(afterTable...); isThere && p.take(".") {
		t.Database = t.Table
		t.Table, isThere = p.name()
	}
	if !isThere {
		return t, p.mistakeAt(p.next, "the name of a table is missing here")
	}
	if t.IsLookup = p.take("FOR", "SYSTEM_TIME", "AS", "OF"); t.IsLookup {
		if err := p.processingTime(); err != nil {
			return t, err
		}
	}
	p.take("AS")
	if t.Alias, isThere = p.name(append([]string{"ON"}, afterTable...)...); !isThere {
		t.Alias = t.Table
	}
	return t, nil
}

// processingTime reads what Flink's users call the time of a lookup join.
func (p *queryParser) processingTime() error {
	start := p.next
	name, _ := p.name()
	if p.take(".") {
		name, _ = p.name()
	}
	p.take("(", ")")
	if !slices.Contains([]string{"proc_time", "proctime"}, strings.ToLower(name)) {
		return p.mistakeAt(start, "a lookup join goes by the time of the first table's change, which is written proc_time; for a time in a column, join the table's history in the query engine")
	}
	return nil
}

func (p *queryParser) where(q *Query) (err error) {
	switch {
	case p.take("WHERE"):
		q.Where, err = parseCondition(p.text, p.upTo())
	case p.word(p.next) == ",":
		err = p.mistakeAt(p.next, "join the next table with JOIN and ON")
	case !p.tokens[p.next].EOF():
		err = p.mistakeAt(p.next, p.tokens[p.next].Value+" is not expected here")
	}
	return err
}

// equalities returns the two sides of each, for a condition that is nothing but equalities and AND.
func (e *Expression) equalities() (all [][2]*Expression, _ error) {
	const remedy = "ON takes only equalities with the columns of the joined table's key, and AND between them; put any other condition in WHERE"
	if len(e.tree.Operands) > 1 {
		return nil, e.Mistakef(remedy)
	}
	for _, p := range e.tree.Operands[0].Operands {
		left := e.part(p.Value)
		switch group := left.tree.bare(); {
		case len(p.Nots) == 0 && len(p.Tests) == 0 && group != nil && group.Group != nil:
			inner, err := (&Expression{e.source, group.Group}).equalities()
			if err != nil {
				return nil, err
			}
			all = append(all, inner...)
		case len(p.Nots) == 0 && len(p.Tests) == 1 && p.Tests[0].Operator == "=":
			all = append(all, [2]*Expression{left, e.part(p.Tests[0].Operand)})
		default:
			return nil, left.Mistakef(remedy)
		}
	}
	return all, nil
}

func (e *Expression) part(s *sum) *Expression {
	operand := &conjunction{Pos: s.Pos, Operands: []*predicate{{Pos: s.Pos, Value: s}}}
	return &Expression{e.source, &disjunction{Pos: s.Pos, EndPos: s.EndPos, Operands: []*conjunction{operand}}}
}
