// Package expression is the SQL in which users write projections and filters. It has three-valued logic and exact decimals.
//
// A text is parsed once, into an Expression. That is bound to each definition of each table, which checks its types and gives a Value.
// A Value is evaluated over Arrow columns. No error of an evaluation quotes a row's values, since those may be masked.
package expression

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"
)

// The limits keep the parser's and the evaluation's recursion shallow.
const maxBytes, maxDepth = 64 << 10, 100

// Expression is one that has been parsed. It is immutable.
type Expression struct {
	// source is the whole text that it is a part of.
	source string
	tree   *disjunction
}

// String returns the expression as the user wrote it.
func (e *Expression) String() string {
	return strings.TrimSpace(e.source[e.tree.Pos.Offset:e.tree.EndPos.Offset])
}

// Column returns the name that the expression consists of, if it is nothing else.
func (e *Expression) Column() (name string, isColumn bool) {
	if p := e.tree.bare(); p != nil && p.Name != nil {
		_, name = p.Name.parts()
		return name, true
	}
	return "", false
}

// Mistakef returns an error that points at the expression.
func (e *Expression) Mistakef(format string, args ...any) error {
	return &Mistake{e.source, e.tree.Pos.Offset, fmt.Sprintf(format, args...)}
}

// Item is one of a select list. Its Expression is nil for "*".
type Item struct {
	Name       string
	Expression *Expression
	// Table is set for a "*" that stands for the columns of one table of a Query.
	Table string
}

// Building a parser takes milliseconds, which a run without expressions does not pay.
var (
	conditionParser  = sync.OnceValue(buildParser[disjunction])
	selectListParser = sync.OnceValue(buildParser[selectList])
)

// Parse reads one expression.
func Parse(text string) (*Expression, error) { return parseCondition(text, text) }

// parseCondition and parseSelectList read a part of a text, which has the same offsets.
func parseCondition(text, part string) (*Expression, error) {
	tree, err := parse(conditionParser(), text, part)
	if err != nil {
		return nil, err
	}
	return &Expression{text, tree}, nil
}

// ParseSelectList reads a comma list of "*", columns, and expressions with their names.
func ParseSelectList(text string) ([]Item, error) { return parseSelectList(text, text) }

func parseSelectList(text, part string) (items []Item, err error) {
	list, err := parse(selectListParser(), text, part)
	if err != nil {
		return nil, err
	}
	for _, parsed := range list.Items {
		var item Item
		if !parsed.Star {
			item.Expression = &Expression{text, parsed.Value}
			item.Name, _ = item.Expression.Column()
		}
		if parsed.Alias != nil {
			item.Name = unquote(*parsed.Alias)
		}
		isTaken := slices.ContainsFunc(items, func(other Item) bool { return other.Name == item.Name })
		switch {
		case !parsed.Star && item.Name == "":
			return nil, &Mistake{text, parsed.Pos.Offset, "this expression needs a name: add AS and a column name"}
		case isTaken && parsed.Star:
			return nil, &Mistake{text, parsed.Pos.Offset, "the list has * twice"}
		case isTaken:
			return nil, &Mistake{text, parsed.Pos.Offset, "the list has two columns named " + item.Name}
		}
		items = append(items, item)
	}
	return items, nil
}

func parse[T any](parser *participle.Parser[T], text, part string) (*T, error) {
	if err := checkLimits(parser, part); err != nil {
		return nil, err
	}
	tree, err := parser.ParseString("", part)
	return tree, explainSyntax(text, err)
}

func checkLimits[T any](parser *participle.Parser[T], text string) error {
	if len(text) > maxBytes {
		return fmt.Errorf("the text has %d bytes, and may have %d at most", len(text), maxBytes)
	}
	all, err := parser.Lex("", strings.NewReader(text))
	depth := 0
	for _, token := range all {
		if depth += nesting(strings.ToUpper(token.Value)); depth > maxDepth {
			return &Mistake{text, token.Pos.Offset, fmt.Sprintf("the expression is nested more than %d deep", maxDepth)}
		}
	}
	return explainSyntax(text, err)
}

// nesting returns how a word changes the depth.
func nesting(word string) int {
	switch word {
	case "(", "[", "CASE":
		return 1
	case ")", "]", "END":
		return -1
	}
	return 0
}

// explainSyntax puts an error of the parser in words that do not name the grammar's types.
func explainSyntax(text string, err error) error {
	located, ok := errors.AsType[participle.Error](err)
	if !ok {
		return err
	}
	at, message := located.Position().Offset, located.Message()
	rest := strings.TrimSpace(text[at:])
	unexpected, isUnexpected := errors.AsType[*participle.UnexpectedTokenError](err)
	_, isUnreadable := errors.AsType[*lexer.Error](err)
	switch {
	case rest == "" || isUnexpected && unexpected.Unexpected.EOF():
		message = "the expression ends too soon"
	case isUnexpected && unexpected.Unexpected.Type == tokens.Symbols()["Reserved"]:
		message = fmt.Sprintf("%[1]s is not expected here; a column of that name is written `%[1]s`", unexpected.Unexpected.Value)
	case isUnexpected:
		message = unexpected.Unexpected.Value + " is not expected here"
	case isUnreadable && strings.ContainsAny(rest[:1], "'`"):
		message = "this quote is not closed"
	case isUnreadable && rest[0] == '"':
		message = "a text goes in single quotes, and a name in backticks"
	case isUnreadable:
		character, _ := utf8.DecodeRuneInString(rest)
		message = fmt.Sprintf("%q is not expected here", character)
	case strings.Contains(message, "sub-expression"):
		message = "something is missing here"
	}
	return &Mistake{text, at, message}
}

var reserved = strings.Fields("AND AS BETWEEN CASE DISTINCT ELSE END ESCAPE FALSE FOR FROM IN IS LIKE NOT NULL OR PLACING REGEXP RLIKE SIMILAR THEN TRUE WHEN")

func reserveWords(token lexer.Token) (lexer.Token, error) {
	if slices.Contains(reserved, strings.ToUpper(token.Value)) {
		token.Type = tokens.Symbols()["Reserved"]
	}
	return token, nil
}

// unquote takes a word, a quoted name or a literal.
func unquote(token string) string {
	quote := token[:1]
	if quote != "'" && quote != "`" {
		return token
	}
	return strings.ReplaceAll(token[1:len(token)-1], quote+quote, quote)
}

// Mistake is a fault at some place of an expression.
type Mistake struct {
	source  string
	offset  int
	message string
}

// Error shows the text around the place, with a mark under it.
func (m *Mistake) Error() string {
	const around = 50
	before := []rune(m.source[strings.LastIndexByte(m.source[:m.offset], '\n')+1 : m.offset])
	before = before[max(len(before)-around, 0):]
	after, _, _ := strings.Cut(m.source[m.offset:], "\n")
	line := strings.ReplaceAll(fmt.Sprintf("%s%.*s", string(before), around, after), "\t", " ")
	return fmt.Sprintf("%s\n    %s\n    %s^", m.message, line, strings.Repeat(" ", len(before)))
}
