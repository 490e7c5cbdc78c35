package schema

import (
	"regexp"
	"slices"
	"strings"
)

// token is a unit of a pattern.
type token struct {
	source string // as the user wrote it
	regex  string
	// literal is the one text that it matches, or "" for a wildcard, a class or a group.
	literal string
}

// alternative is a way to match that has no choice left in it: t\.(a|b) has the alternatives t\.a and t\.b.
// Go's regexp/syntax cannot find them: it refuses look-arounds, and merges log_1|log_2 into a class.
type alternative []token

func (a alternative) String() string {
	var text strings.Builder
	for _, t := range a {
		text.WriteString(t.source)
	}
	return text.String()
}

// mostAlternatives bounds the product of a pattern's groups. A group that would pass it stays one token.
const mostAlternatives = 4096

const (
	quantifier = `(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?`
	class      = `\[\^?\]?(?:\\.|\[:\w+:\]|[^\]])*\]`
)

var (
	regexLexeme  = regexp.MustCompile(`(?s)\\Q.*?(?:\\E|$)|\\[pPx]\{.*?\}|\\x..|\\u....|\\.|` + class + `|\(\?[a-z-]+\)|\((?:\?[a-z-]*:|\?P?<\w+>|\?<?[=!]|\?>)?|` + quantifier + `|.`)
	globLexeme   = regexp.MustCompile(`(?s)\\.|\[[^\]]*\]|.`)
	isQuantifier = regexp.MustCompile(`^` + quantifier + `$`).MatchString
	isFlags      = regexp.MustCompile(`^\(\?[a-z-]+\)$`).MatchString
	isPlainGroup = regexp.MustCompile(`^\((?:\?:|\?P?<\w+>)?$`).MatchString
	isFlagsGroup = regexp.MustCompile(`^\(\?[a-z-]+:$`).MatchString
	isEscapeCode = regexp.MustCompile(`^\\[[:alnum:]]`).MatchString
)

func literalToken(source, text string) token { return token{source, QuotePattern(text), text} }

func syntaxToken(source string) token {
	return token{source: source, regex: posixClasses.Replace(source)}
}

// literalAlternative matches just name.
func literalAlternative(name string) (a alternative) {
	for _, c := range name {
		a = append(a, literalToken(string(c), string(c)))
	}
	return a
}

// alternatives expands the choices of a pattern, other than those of a class or under a quantifier.
func (p *Pattern) alternatives() (all []alternative) {
	if p == nil {
		return nil
	}
	if list, isGlob := strings.CutPrefix(p.text, globPrefix); isGlob {
		for _, item := range SplitList(list) {
			e := expander{lexemes: globLexeme.FindAllString(item, -1)}
			all = append(all, e.globChoice(false)...)
		}
		return all
	}
	e := expander{lexemes: regexLexeme.FindAllString(p.text, -1)}
	return e.regexChoice()
}

// expander walks the lexemes of a pattern that is known to compile.
type expander struct {
	lexemes []string
	at      int
}

func (e *expander) peek() string {
	if e.at >= len(e.lexemes) {
		return ""
	}
	return e.lexemes[e.at]
}

// regexChoice reads up to the end of the pattern or of the group.
func (e *expander) regexChoice() (done []alternative) {
	open := []alternative{nil}
	var flags alternative // they also hold for the alternatives that follow
	for e.peek() != "" && e.peek() != ")" {
		switch lexeme := e.peek(); {
		case lexeme == "|":
			e.at++
			done, open = append(done, open...), []alternative{flags}
		case isFlags(lexeme):
			e.at++
			flags = append(slices.Clip(flags), syntaxToken(lexeme))
			open = product(open, []alternative{{syntaxToken(lexeme)}})
		default:
			from := e.at
			choices := e.regexAtom()
			if isQuantifier(e.peek()) {
				e.at++
				choices = nil
			}
			if choices == nil || len(open)*len(choices) > mostAlternatives {
				choices = []alternative{{syntaxToken(strings.Join(e.lexemes[from:e.at], ""))}}
			}
			open = product(open, choices)
		}
	}
	return append(done, open...)
}

// regexAtom reads a lexeme or a group. It returns nil for one that has to stay as it is written.
func (e *expander) regexAtom() []alternative {
	lexeme := e.peek()
	e.at++
	switch {
	case lexeme[0] == '(':
		choices := e.regexChoice()
		e.at = min(e.at+1, len(e.lexemes))
		if isFlagsGroup(lexeme) {
			return product(product([]alternative{{syntaxToken(lexeme)}}, choices), []alternative{{syntaxToken(")")}})
		} else if !isPlainGroup(lexeme) {
			return nil
		}
		return choices
	case strings.HasPrefix(lexeme, `\Q`):
		var quoted alternative
		for _, c := range strings.TrimSuffix(lexeme[2:], `\E`) {
			quoted = append(quoted, literalToken(QuotePattern(string(c)), string(c)))
		}
		return []alternative{quoted}
	case lexeme == "^", lexeme == "$": // names are matched whole
		return []alternative{nil}
	case lexeme == ".", lexeme[0] == '[', isEscapeCode(lexeme):
		return nil
	}
	return []alternative{{literalToken(lexeme, strings.TrimPrefix(lexeme, `\`))}}
}

// globChoice reads up to the end of the glob or of the braces.
func (e *expander) globChoice(inBraces bool) (done []alternative) {
	open := []alternative{nil}
	for e.peek() != "" {
		lexeme := e.peek()
		e.at++
		switch {
		case inBraces && lexeme == "}":
			return append(done, open...)
		case inBraces && lexeme == ",":
			done, open = append(done, open...), []alternative{nil}
		case lexeme == "{":
			from := e.at - 1
			choices := e.globChoice(true)
			if len(open)*len(choices) > mostAlternatives {
				choices = []alternative{{{source: strings.Join(e.lexemes[from:e.at], ""), regex: ".*"}}}
			}
			open = product(open, choices)
		default:
			open = product(open, []alternative{{globToken(lexeme)}})
		}
	}
	return append(done, open...)
}

func globToken(lexeme string) token {
	switch {
	case lexeme == "*":
		return token{source: lexeme, regex: ".*"}
	case lexeme == "?":
		return token{source: lexeme, regex: "."}
	case lexeme[0] == '[':
		return token{source: lexeme, regex: strings.Replace(lexeme, "[!", "[^", 1)}
	}
	return literalToken(lexeme, strings.TrimPrefix(lexeme, `\`))
}

// product follows each head with each tail.
func product(heads, tails []alternative) (joined []alternative) {
	for _, head := range heads {
		for _, tail := range tails {
			joined = append(joined, slices.Concat(head, tail))
		}
	}
	return joined
}
