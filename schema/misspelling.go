package schema

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// template is an alternative as words that may be misspelled, and the syntax between them.
type template []piece

// piece is a word, or if it has none a part of a regular expression.
type piece struct {
	regex string
	word  string
	// isDot marks what parts a table's name from its database's or its column's.
	isDot bool
	// whole means that the word is all of such a name, with no wildcard beside it.
	whole     bool
	tolerance tolerance
	// near caches the spellings of the word that each name has. Tables share most column names.
	near map[string][]string
}

// newTemplate finds the words of an alternative. With ofColumns, those after its last dot spell a column.
func newTemplate(a alternative, ofColumns bool) (t template) {
	var part alternative
	literal := true
	for _, token := range a {
		// A dot that is not escaped is nearly always meant as a dot too.
		if token.literal != "." && token.source != "." {
			part = append(part, token)
			continue
		}
		literal = literal && part.isLiteral()
		t = append(append(t, part.pieces(tableSpelling)...), piece{regex: token.regex, isDot: true})
		part = nil
	}
	switch {
	case !ofColumns:
		return append(t, part.pieces(tableSpelling)...)
	case literal && part.isLiteral():
		return append(t, part.pieces(oneColumn)...)
	}
	return append(t, part.pieces(columnSpelling)...)
}

func (a alternative) isLiteral() bool {
	return !slices.ContainsFunc(a, func(t token) bool { return t.literal == "" && !isFlags(t.source) })
}

// pieces splits an alternative that has no dot.
func (a alternative) pieces(tolerance tolerance) (pieces []piece) {
	whole := a.isLiteral()
	for len(a) > 0 {
		if a[0].literal == "" {
			pieces, a = append(pieces, piece{regex: a[0].regex}), a[1:]
			continue
		}
		var run string
		for len(a) > 0 && a[0].literal != "" {
			run, a = run+a[0].literal, a[1:]
		}
		pieces = append(pieces, wordPieces(run, whole, tolerance)...)
	}
	return pieces
}

func wordPieces(run string, whole bool, tolerance tolerance) []piece {
	spans := wordSpans(run)
	if spans == nil {
		return []piece{{regex: QuotePattern(run)}}
	}
	from, to := 0, len(run)
	if !whole { // the separator of tmp_.* is no part of its word
		from, to = spans[0].from, spans[len(spans)-1].to
	}
	// A short word that stands for many names is near to some by chance, as .*_old is to items_sold.
	if (!whole || tolerance == columnSpelling) && utf8.RuneCountInString(run[from:to]) < tolerance.substitutionFrom {
		tolerance = exactLetters
	}
	word := piece{regex: QuotePattern(run[from:to]), word: run[from:to], whole: whole, tolerance: tolerance, near: map[string][]string{}}
	return []piece{{regex: QuotePattern(run[:from])}, word, {regex: QuotePattern(run[to:])}}
}

func (t template) hasWords() bool {
	return slices.ContainsFunc(t, func(p piece) bool { return p.word != "" })
}

func (t template) dot() int { return slices.IndexFunc(t, func(p piece) bool { return p.isDot }) }

// withExactLetters returns the template that forgives only case and separators.
func (t template) withExactLetters() template {
	strict := slices.Clone(t)
	for i := range strict {
		strict[i].tolerance, strict[i].near = exactLetters, map[string][]string{}
	}
	return strict
}

// fits reports whether name would match, were the words spelled as it spells them.
func (t template) fits(name string) bool {
	for i := range t {
		if t[i].word != "" && t[i].spellings(name) == nil {
			return false
		}
	}
	var regex strings.Builder
	for _, p := range t {
		if p.word == "" {
			regex.WriteString(p.regex)
		} else {
			regex.WriteString("(?:" + strings.Join(p.spellings(name), "|") + ")")
		}
	}
	// An alternative that cannot stand alone, as one with a back-reference, fits nothing.
	respelled, _ := ParsePattern("", regex.String())
	return respelled.matches(name)
}

// spellings returns, as regular expressions, the parts of a name that are near to the word.
func (p *piece) spellings(name string) (all []string) {
	for part := range strings.SplitSeq(name, ".") {
		all = append(all, p.spellingsIn(part)...)
	}
	return all
}

// spellingsIn is spellings for a name without a dot.
func (p *piece) spellingsIn(name string) []string {
	spellings, cached := p.near[name]
	if cached {
		return spellings
	}
	switch {
	case !p.whole:
		for _, fragment := range fragments(name) {
			if p.tolerance.isNear(p.word, fragment) {
				spellings = append(spellings, QuotePattern(fragment))
			}
		}
		if strings.Contains(name, p.word) {
			spellings = append(spellings, p.regex)
		}
	case p.tolerance.isNear(p.word, name), p.tolerance.fragments && hasFragment(name, p.word):
		spellings = []string{QuotePattern(name)}
	}
	p.near[name] = spellings
	return spellings
}

func hasFragment(name, word string) bool {
	tolerance := tableSpelling
	if utf8.RuneCountInString(word) < tolerance.substitutionFrom {
		tolerance = exactLetters
	}
	return slices.ContainsFunc(fragments(name), func(fragment string) bool { return tolerance.isNear(word, fragment) })
}

// fragments returns each run of a name's words.
func fragments(name string) (runs []string) {
	spans := wordSpans(name)
	for i, first := range spans {
		for _, last := range spans[i:] {
			runs = append(runs, name[first.from:last.to])
		}
	}
	return runs
}
