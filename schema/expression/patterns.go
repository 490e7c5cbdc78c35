package expression

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"

	"lakesync/schema"
)

var (
	errInvalidPattern = errors.New("the pattern is not valid")
	errCostlyPattern  = errors.New("the regular expression takes too long; avoid nested repetition")
)

func init() {
	define("LIKE", "text, text, text?", func(b *binder, args []*Value) (*Value, error) {
		if pattern, _ := literalOf[string](args[1]); b.scope.LikeWasRegex && len(args) == 2 && !strings.Contains(pattern, "%") {
			return nil, fmt.Errorf("to Flink CDC this LIKE searches for a regular expression, and here it is SQL's; "+
				"write = or LIKE '%%%s%%' for SQL's meaning, or REGEXP(text, '%[1]s') for Flink CDC's", pattern)
		}
		return like(args, "")
	})
	define("SIMILAR", "text, text, text?", func(_ *binder, args []*Value) (*Value, error) { return like(args, "|*+?{}()[]^-,") })
	defineSearch("REGEXP, RLIKE, REGEXP_LIKE", "", booleanType, func(m *regexp2.Match, _ *regexp2.Regexp, _ int64) (bool, error) { return m != nil, nil })
	defineSearch("REGEXP_INSTR", "", intType, func(m *regexp2.Match, _ *regexp2.Regexp, _ int64) (int64, error) {
		if m == nil {
			return 0, nil
		}
		return int64(m.RuneIndex) + 1, nil
	})
	defineSearch("REGEXP_SUBSTR", "", textType, group)
	defineSearch("REGEXP_EXTRACT", ", integer?", textType, group)
	defineSearch("REGEXP_COUNT", "", intType, func(m *regexp2.Match, pattern *regexp2.Regexp, _ int64) (count int64, err error) {
		for ; m != nil; count++ {
			m, err = pattern.FindNextMatch(m)
		}
		return count, redactTimeout(err)
	})
	define("REGEXP_REPLACE", "text, text, text", func(_ *binder, args []*Value) (*Value, error) {
		pattern, err := prepared(args[1], schema.CompileRegex, errInvalidPattern)
		return apply3(textType, args[0], pattern, args[2], func(s string, pattern *regexp2.Regexp, replacement string) (string, error) {
			replaced, err := pattern.Replace(s, javaReplacement.Replace(replacement), -1, -1)
			return replaced, redactTimeout(err)
		}), err
	})
}

// javaReplacement respells Java's escapes. Groups are $1 and ${name} in both.
var javaReplacement = strings.NewReplacer(`\\`, `\`, `\$`, `$$`)

// redactTimeout replaces the library's error, which quotes the text.
func redactTimeout(err error) error {
	if err != nil {
		return errCostlyPattern
	}
	return nil
}

// defineSearch defines a function of a text's first match of a regular expression, which is nil if there is none.
func defineSearch[R any](names, moreParameters string, t schema.Type, result func(m *regexp2.Match, pattern *regexp2.Regexp, group int64) (R, error)) {
	define(names, "text, text"+moreParameters, func(_ *binder, args []*Value) (*Value, error) {
		pattern, err := prepared(args[1], schema.CompileRegex, errInvalidPattern)
		return apply3(t, args[0], pattern, optional(args, 2, constantOf(intType, int64(0))), func(s string, pattern *regexp2.Regexp, group int64) (none R, _ error) {
			m, err := pattern.FindStringMatch(s)
			if err != nil {
				return none, errCostlyPattern
			}
			return result(m, pattern, group)
		}), err
	})
}

func group(m *regexp2.Match, _ *regexp2.Regexp, number int64) (string, error) {
	if m == nil || number < 0 || number >= int64(m.GroupCount()) || len(m.GroupByNumber(int(number)).Captures) == 0 {
		return "", errNoResult
	}
	return m.GroupByNumber(int(number)).String(), nil
}

// like is LIKE, or SIMILAR TO with the characters that keep their meaning in a regular expression. Both escape by a backslash, unless told otherwise.
func like(args []*Value, operators string) (*Value, error) {
	escape, isLiteral := literalOf[string](optional(args, 2, textLiteral(`\`)))
	if !isLiteral || utf8.RuneCountInString(escape) > 1 {
		return nil, errors.New("ESCAPE takes a literal of one character")
	}
	pattern, err := prepared(args[1], func(pattern string) (*regexp.Regexp, error) {
		var translated strings.Builder
		isEscaped := false
		for _, r := range pattern {
			switch character := string(r); {
			case !isEscaped && character == escape:
				isEscaped = true
				continue
			case !isEscaped && r == '%':
				translated.WriteString(".*")
			case !isEscaped && r == '_':
				translated.WriteString(".")
			case !isEscaped && strings.ContainsRune(operators, r):
				translated.WriteString(character)
			default:
				translated.WriteString(regexp.QuoteMeta(character))
			}
			isEscaped = false
		}
		if isEscaped {
			return nil, errors.New("the pattern ends in its escape character")
		}
		return regexp.Compile(`(?s)\A(?:` + translated.String() + `)\z`)
	}, errInvalidPattern)
	return apply2(booleanType, args[0], pattern, func(s string, pattern *regexp.Regexp) (bool, error) { return pattern.MatchString(s), nil }), err
}
