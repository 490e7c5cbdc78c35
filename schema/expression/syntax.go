package expression

import (
	"github.com/alecthomas/participle/v2"
	"github.com/alecthomas/participle/v2/lexer"

	"lakesync/schema"
)

// The types in this file are the grammar, from the weakest binding to the strongest. It follows Calcite's, which Flink CDC uses.

// Only the words that could otherwise be taken for an alias or a column are reserved. A backslash in a literal is an ordinary character.
var tokens = lexer.MustSimple([]lexer.SimpleRule{
	{Name: "space", Pattern: schema.WithUnicodeSpaces(`\s+|--[^\r\n]*|/\*(?s:.*?)\*/`)},
	{Name: "Text", Pattern: `'(?:[^']|'')*'`},
	{Name: "Quoted", Pattern: "`(?:[^`]|``)+`"},
	{Name: "Number", Pattern: `(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?`},
	{Name: "Word", Pattern: `[\pL_$][\pL\pM\pN_$]*`},
	{Name: "Operator", Pattern: `<>|<=|>=|!=|\|\||[-+*/%=<>(),.;\[\]]`},
	{Name: "Reserved", Pattern: `\x00`}, // reserveWords gives words this type
})

type selectList struct {
	Items []*selectItem `parser:"@@ (',' @@)*"`
}

type selectItem struct {
	Pos   lexer.Position
	Star  bool         `parser:"  @'*'"`
	Value *disjunction `parser:"| @@"`
	Alias *string      `parser:"  ('AS' @(Word | Quoted) | @(Word | Quoted))?"`
}

type disjunction struct {
	Pos, EndPos lexer.Position
	Operands    []*conjunction `parser:"@@ ('OR' @@)*"`
}

type conjunction struct {
	Pos      lexer.Position
	Operands []*predicate `parser:"@@ ('AND' @@)*"`
}

type predicate struct {
	Pos   lexer.Position
	Nots  []string `parser:"@'NOT'*"`
	Value *sum     `parser:"@@"`
	Tests []*test  `parser:"@@*"`
}

type test struct {
	Pos      lexer.Position
	Operator string       `parser:"  @('=' | '<>' | '!=' | '<' | '<=' | '>' | '>=')"`
	Operand  *sum         `parser:"  @@"`
	Is       *isTest      `parser:"| 'IS' @@"`
	Matching *matchedTest `parser:"| @@"`
}

type isTest struct {
	Not          bool   `parser:"@'NOT'?"`
	What         string `parser:"( @('NULL' | 'TRUE' | 'FALSE' | 'UNKNOWN')"`
	DistinctFrom *sum   `parser:"| 'DISTINCT' 'FROM' @@ )"`
}

type matchedTest struct {
	Not     bool           `parser:"@'NOT'?"`
	Between []*sum         `parser:"( 'BETWEEN' @@ 'AND' @@"`
	In      []*disjunction `parser:"| 'IN' '(' @@ (',' @@)* ')'"`
	Kind    string         `parser:"| (@('LIKE' | 'REGEXP' | 'RLIKE') | @'SIMILAR' 'TO')"`
	Pattern *sum           `parser:"  @@"`
	Escape  *sum           `parser:"  ('ESCAPE' @@)? )"`
}

type sum struct {
	Pos, EndPos lexer.Position
	First       *product `parser:"@@"`
	Rest        []*struct {
		Pos      lexer.Position
		Operator string   `parser:"@('+' | '-')"`
		Operand  *product `parser:"@@"`
	} `parser:"@@*"`
}

type product struct {
	First *factor `parser:"@@"`
	Rest  []*struct {
		Pos      lexer.Position
		Operator string  `parser:"@('*' | '/' | '%' | '||')"`
		Operand  *factor `parser:"@@"`
	} `parser:"@@*"`
}

type factor struct {
	Pos        lexer.Position
	Signs      []string       `parser:"@('-' | '+')*"`
	Value      *primary       `parser:"@@"`
	Subscripts []*disjunction `parser:"('[' @@ ']')*"`
}

type primary struct {
	Pos      lexer.Position
	Number   *string          `parser:"  @Number"`
	Text     *string          `parser:"| @Text"`
	Constant *string          `parser:"| @('NULL' | 'TRUE' | 'FALSE')"`
	Group    *disjunction     `parser:"| '(' @@ ')'"`
	Case     *caseSyntax      `parser:"| 'CASE' @@ 'END'"`
	Typed    *typedLiteral    `parser:"| (?= ('DATE' | 'TIME' | 'TIMESTAMP') Text) @@"`
	Interval *intervalLiteral `parser:"| (?= 'INTERVAL' (Text | Number | '-' Number)) @@"`
	Cast     *castSyntax      `parser:"| (?= ('CAST' | 'TRY_CAST') '(') @@"`
	Trim     *trimSyntax      `parser:"| (?= 'TRIM' '(') 'TRIM' '(' @@ ')'"`
	Position *positionSyntax  `parser:"| (?= 'POSITION' '(') 'POSITION' '(' @@ ')'"`
	Call     *callSyntax      `parser:"| (?= (Word | 'REGEXP') '(') @@"`
	Name     *nameSyntax      `parser:"| @@"`
}

type nameSyntax struct {
	First  string  `parser:"@(Word | Quoted)"`
	Second *string `parser:"('.' @(Word | Quoted | Reserved))?"`
}

// parts returns no table for a column that is named alone.
func (n *nameSyntax) parts() (table, column string) {
	if n.Second == nil {
		return "", unquote(n.First)
	}
	return unquote(n.First), unquote(*n.Second)
}

type caseSyntax struct {
	Subject *disjunction `parser:"@@?"`
	Whens   []*struct {
		Matches []*disjunction `parser:"'WHEN' @@ (',' @@)*"`
		Result  *disjunction   `parser:"'THEN' @@"`
	} `parser:"@@+"`
	Else *disjunction `parser:"('ELSE' @@)?"`
}

type typedLiteral struct {
	Type string `parser:"@Word"`
	Text string `parser:"@Text"`
}

type intervalLiteral struct {
	Count string `parser:"'INTERVAL' @(Text | '-'? Number)"`
	Unit  string `parser:"@Word"`
}

type castSyntax struct {
	Function   string       `parser:"@Word '('"`
	Value      *disjunction `parser:"@@ 'AS'"`
	Type       []string     `parser:"@Word+"`
	Parameters []int32      `parser:"('(' @Number (',' @Number)? ')')?"`
	Suffix     []string     `parser:"@Word* ')'"`
}

type trimSyntax struct {
	Side  string       `parser:"@('BOTH' | 'LEADING' | 'TRAILING')?"`
	First *disjunction `parser:"@@?"`
	From  *disjunction `parser:"('FROM' @@)?"`
}

type positionSyntax struct {
	Needle   *sum         `parser:"@@ 'IN'"`
	Haystack *sum         `parser:"@@"`
	From     *disjunction `parser:"('FROM' @@)?"`
}

// callSyntax takes the words by which SQL parts the arguments of SUBSTRING, OVERLAY and EXTRACT for commas.
type callSyntax struct {
	Function  string         `parser:"@(Word | 'REGEXP') '('"`
	Arguments []*disjunction `parser:"(@@ ((',' | 'FROM' | 'FOR' | 'PLACING') @@)*)? ')'"`
}

func buildParser[T any]() *participle.Parser[T] {
	return participle.MustBuild[T](participle.Lexer(tokens), participle.Map(reserveWords, "Word"), participle.CaseInsensitive("Word", "Reserved"), participle.UseLookahead(0))
}

// bare returns the one primary that an expression consists of, or nil.
func (d *disjunction) bare() *primary {
	if len(d.Operands) > 1 || len(d.Operands[0].Operands) > 1 {
		return nil
	}
	p := d.Operands[0].Operands[0]
	if len(p.Nots)+len(p.Tests)+len(p.Value.Rest)+len(p.Value.First.Rest) > 0 {
		return nil
	}
	if f := p.Value.First.First; len(f.Signs)+len(f.Subscripts) == 0 {
		return f.Value
	}
	return nil
}
