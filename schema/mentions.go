package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
)

// mention is one name in an option: an alternative of its pattern, or an item of its list.
type mention struct {
	text    string
	matches func(name string) bool
	// pattern is nil unless the option is a pattern.
	pattern *Pattern
	// readings are what it may have been meant as, and sameLetters is itself in any case and with any separators.
	readings    []template
	sameLetters template
}

// mentions are the names in one option.
type mentions struct {
	option string
	// noun is what they name.
	noun string
	list []mention
	// matches is the whole option's.
	matches func(name string) bool
}

const columnNoun = "column"

// patternMentions leaves out the alternatives that spell nothing, such as ".*".
func patternMentions(p *Pattern, noun string) mentions {
	m := mentions{noun: noun, matches: p.matches}
	for _, a := range p.alternatives() {
		text := a.String()
		if p.regex == nil {
			text = globPrefix + text
		}
		alone, err := ParsePattern(p.option, text)
		if err == nil { // one with a back-reference cannot stand alone
			m.option = p.option
			m.add(a, alone, alone.matches)
		}
	}
	return m
}

// listMentions is for an option whose names equal the source's, once both are folded.
func listMentions(option, noun string, names []string, fold func(string) string) mentions {
	m := mentions{option: option, noun: noun}
	folded := map[string]bool{}
	for _, written := range Distinct(names) {
		want := fold(written)
		folded[want] = true
		m.add(literalAlternative(written), nil, func(name string) bool { return fold(name) == want })
	}
	m.matches = func(name string) bool { return folded[fold(name)] }
	return m
}

func (m *mentions) add(a alternative, pattern *Pattern, matches func(string) bool) {
	ofColumns := m.noun == columnNoun
	written := newTemplate(a, ofColumns)
	if !written.hasWords() {
		return
	}
	readings := []template{written}
	// It may have a database before a name that takes none.
	if dot := written.dot(); dot >= 0 {
		rest := written[dot+1:]
		if rest.hasWords() && (!ofColumns || pattern == nil || rest.dot() >= 0) {
			readings = append(readings, rest)
		}
	}
	// It may be a comma list.
	isComma := func(t token) bool { return t.literal == "," }
	for rest := a; slices.ContainsFunc(a, isComma) && len(rest) > 0; {
		end := slices.IndexFunc(rest, isComma)
		if end < 0 {
			end = len(rest)
		}
		if item := newTemplate(rest[:end], ofColumns); item.hasWords() {
			readings = append(readings, item)
		}
		rest = rest[min(end+1, len(rest)):]
	}
	m.list = append(m.list, mention{text: a.String(), matches: matches, pattern: pattern, readings: readings, sameLetters: written.withExactLetters()})
}

// candidate is something at the source that an option may name.
type candidate struct {
	// names are those that the option takes. Messages show the first.
	names []string
	// wrongForms are those that it does not take, and that a user may try.
	wrongForms []string
}

func candidates(names []string) (all []candidate) {
	for _, name := range Distinct(names) {
		all = append(all, candidate{names: []string{name}})
	}
	return all
}

// split returns the names that the option matches, and the candidates that it misses and that may be meant.
func (m mentions) split(all []candidate, unrelated *Pattern) (matched []string, missed []candidate) {
	for _, c := range all {
		if slices.ContainsFunc(c.names, m.matches) {
			matched = append(matched, c.names...)
		} else if !unrelated.matches(c.names[0]) {
			missed = append(missed, c)
		}
	}
	return matched, missed
}

// nearest returns the name that the mention was likely meant as, or "".
func (n mention) nearest(missed []candidate) (name string, wrongForm bool) {
	for _, reading := range n.readings {
		var near []string
		for _, c := range missed {
			if slices.ContainsFunc(c.names, reading.fits) {
				near = append(near, c.names[0])
			}
		}
		if near != nil {
			return slices.MinFunc(near, func(a, b string) int { return n.distance(a) - n.distance(b) }), false
		}
	}
	for _, c := range missed {
		if slices.ContainsFunc(c.wrongForms, n.readings[0].fits) {
			return c.names[0], true
		}
	}
	return "", false
}

func (n mention) distance(name string) int {
	return smetrics.WagnerFischer(strings.ToLower(n.text), strings.ToLower(name), 1, 1, 1)
}

// mistake returns an error if a mention that matches nothing was likely meant for a candidate.
func (m mentions) mistake(n mention, missed []candidate) error {
	mayBeGlobOrList := strings.ContainsAny(strings.ReplaceAll(n.text, ".*", ""), ",*?{")
	if n.pattern != nil && mayBeGlobOrList {
		var names []string
		for _, c := range missed {
			names = append(names, c.names[0])
		}
		if err := n.pattern.CheckSpelling(names); err != nil {
			return err
		}
	}
	near, wrongForm := n.nearest(missed)
	switch {
	case near == "":
		return nil
	case wrongForm:
		return Usagef("%s: '%s' matches no %s; spell it as in '%s'. %s", m.option, n.text, m.noun, near, ifUnrelated(near))
	}
	return Usagef("%s: '%s' matches no %s; did you mean '%s'? %s", m.option, n.text, m.noun, near, ifUnrelated(near))
}

// missedSpelling returns an error if a mention that matches some names misses another by its case or separators alone.
func (m mentions) missedSpelling(n mention, missed []candidate) error {
	for _, c := range missed {
		if name := c.names[0]; n.sameLetters.fits(name) {
			return Usagef("%s: '%s' does not match '%s', which differs only in case or separators; add that name. %s", m.option, n.text, name, ifUnrelated(name))
		}
	}
	return nil
}

func ifUnrelated(name string) string {
	return fmt.Sprintf("If the names are similar by chance, add --unrelated_names '%s'", strings.ReplaceAll(QuotePattern(name), "'", `'\''`))
}

// Suggest returns "; did you mean 'name'?" for the name that a pattern nearly matches, or "".
func (p *Pattern) Suggest(names []string) string {
	return patternMentions(p, "table").suggest(names)
}

func (t *Table) suggest(column string) string {
	return listMentions("", columnNoun, []string{column}, asWritten).suggest(each(t.Columns, nameOf))
}

func (m mentions) suggest(names []string) string {
	for _, n := range m.list {
		if near, _ := n.nearest(candidates(names)); near != "" {
			return "; did you mean '" + near + "'?"
		}
	}
	return ""
}

func asWritten(name string) string { return name }
