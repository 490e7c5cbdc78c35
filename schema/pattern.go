package schema

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/gobwas/glob"
)

const (
	globPrefix = "glob:"
	// Names are short, so only runaway backtracking takes this long.
	matchTimeLimit = time.Second
)

// posixClasses spells Java's names in a way that holds inside brackets too.
var posixClasses = strings.NewReplacer(`\\`, `\\`, `\p{Digit}`, `\d`, `\p{Alpha}`, `\p{L}`, `\p{Lower}`, `\p{Ll}`, `\p{Upper}`, `\p{Lu}`, `\p{Space}`, `\s`)

// Pattern matches whole names, by a Java-style regular expression or by
// "glob:" and a comma list of globs. A nil Pattern matches nothing.
type Pattern struct {
	option string // where the user wrote it
	text   string
	regex  *regexp2.Regexp
	globs  []*glob.Pattern
	// qualified means that it matches a table only as "database.table".
	qualified bool
}

// ParsePattern compiles text, which the user gave as option.
func ParsePattern(option, text string) (*Pattern, error) {
	p := &Pattern{option: option, text: text}
	if list, isGlob := strings.CutPrefix(text, globPrefix); isGlob {
		for _, item := range SplitList(list) {
			g, err := glob.Compile(item)
			if err != nil {
				return nil, Usagef("%s: %q is not a valid glob: %w", option, item, err)
			}
			p.globs = append(p.globs, g)
		}
		return p, nil
	}

	if strings.Contains(text, "&&") && strings.Contains(text, "[") {
		return nil, Usagef("%s intersects character classes with &&, which lakesync does not support; use a look-ahead, as in '(?!x)[a-z]'", p)
	}
	// Compiled bare first, so that "a)|(b" cannot pair up with the anchoring group.
	_, err := CompileRegex(text)
	if err == nil {
		if strings.LastIndex(text, `\Q`) > strings.LastIndex(text, `\E`) {
			text += `\E`
		}
		p.regex, err = CompileRegex(`\A(?:` + text + `)\z`)
	}
	if err != nil {
		if asGlob := p.asGlob(); asGlob != nil && strings.ContainsAny(text, "*?") {
			return nil, Usagef("%s is not a valid regular expression (%w); for a glob, write '%s'", p, err, asGlob.text)
		}
		return nil, Usagef("%s is not a valid regular expression: %w", p, err)
	}
	return p, nil
}

// CompileRegex compiles a regular expression in Java's style.
func CompileRegex(text string) (*regexp2.Regexp, error) {
	regex, err := regexp2.Compile(posixClasses.Replace(text), regexp2.RE2)
	if err == nil {
		regex.MatchTimeout = matchTimeLimit
	}
	return regex, err
}

// ParseQualified is ParsePattern for one that matches a table only as "database.table".
func ParseQualified(option, text string) (*Pattern, error) {
	p, err := ParsePattern(option, text)
	if err == nil {
		p.qualified = true
	}
	return p, err
}

// CutPattern reads the value of an option that has a pattern, "=" and some text. form describes that for a message.
func CutPattern(option, text, form string) (p *Pattern, rest string, err error) {
	// The first "=" that begins no look-ahead or look-behind.
	at := strings.Index(strings.NewReplacer("(?=", "(?:", "(?<=", "(?<:").Replace(text), "=")
	if at <= 0 || strings.HasPrefix(text[at:], "==") || strings.ContainsAny(text[at-1:at], "<>!") {
		return nil, "", fmt.Errorf("%q is not of the form %s", text, form)
	}
	p, err = ParsePattern(option, strings.TrimSpace(text[:at]))
	return p, strings.TrimSpace(text[at+1:]), err
}

// spellings returns the names by which the pattern may mean a table. target may be empty.
func (p *Pattern) spellings(name Name, target string) []string {
	name = name.Original()
	switch {
	case p.qualified:
		return []string{name.String()}
	case target == "":
		return []string{name.Table, name.String()}
	}
	return Spellings(name, target)
}

// MatchTable reports whether the pattern matches one of a table's Spellings.
func (p *Pattern) MatchTable(name Name, target string) (bool, error) {
	if p == nil {
		return false, nil
	}
	matches, err := p.Filter(p.spellings(name, target))
	return len(matches) > 0, err
}

// hasGroup takes a group's number or name.
func (p *Pattern) hasGroup(group string) bool {
	return p.regex != nil && slices.Contains(p.regex.GetGroupNames(), group)
}

// group returns what one has matched in a name that the pattern matches.
func (p *Pattern) group(name, group string) string {
	m, err := p.regex.FindStringMatch(name)
	if m == nil || err != nil {
		return ""
	}
	return m.GroupByName(group).String()
}

func (p *Pattern) asGlob() *Pattern {
	asGlob, _ := ParsePattern(p.option, globPrefix+p.text)
	return asGlob
}

// Text returns the pattern as the user wrote it.
func (p *Pattern) Text() string {
	if p == nil {
		return ""
	}
	return p.text
}

func (p *Pattern) String() string { return p.option + " '" + p.text + "'" }

// Match reports whether the pattern matches the whole of name.
func (p *Pattern) Match(name string) (bool, error) {
	if p == nil {
		return false, nil
	}
	if p.regex == nil {
		return slices.ContainsFunc(p.globs, func(g *glob.Pattern) bool { return g.Match(name) }), nil
	}
	matched, err := p.regex.MatchString(name)
	if err != nil {
		return false, Usagef("%s is too costly to match against %q; avoid nested repetition: %w", p, name, err)
	}
	return matched, nil
}

// matches is Match for a check of spelling. A pattern that is too costly fails where it is applied.
func (p *Pattern) matches(name string) bool {
	matched, _ := p.Match(name)
	return matched
}

// Filter returns the names that match.
func (p *Pattern) Filter(names []string) ([]string, error) {
	var matches []string
	for _, name := range names {
		matched, err := p.Match(name)
		if err != nil {
			return nil, err
		}
		if matched {
			matches = append(matches, name)
		}
	}
	return matches, nil
}

// CheckSpelling fails if the pattern matches none of names, but would as a
// glob or a comma list. An exclusion misspelled so would let everything in.
func (p *Pattern) CheckSpelling(names []string) error {
	if p == nil || p.regex == nil {
		return nil
	}
	if matches, err := p.Filter(names); err != nil || len(matches) > 0 {
		return err
	}
	asList, _ := ParsePattern(p.option, strings.Join(SplitList(p.text), "|"))
	for _, meant := range []*Pattern{asList, p.asGlob()} {
		if matches, _ := meant.Filter(names); len(matches) > 0 {
			return Usagef("%s matches nothing as a regular expression; to match %s, write '%s'", p, Enumerate(matches), meant.text)
		}
	}
	return nil
}

// QuotePattern returns the pattern that matches just name.
func QuotePattern(name string) string { return regexp2.Escape(name) }

// ShellPattern is QuotePattern, quoted for a shell.
func ShellPattern(name string) string {
	return "'" + strings.ReplaceAll(QuotePattern(name), "'", `'\''`) + "'"
}
