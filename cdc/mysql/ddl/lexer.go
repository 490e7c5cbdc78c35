package ddl

import (
	"strings"
	"time"
)

// Dialect is what decides how a statement's text is read, and what it does.
type Dialect struct {
	MariaDB bool
	SQLMode uint64
	Zone    Zone
	// Offset is that of a ZoneFixed from UTC.
	Offset time.Duration
	// ExplicitDefaults means that explicit_defaults_for_timestamp is known to be on.
	ExplicitDefaults bool
}

// RoundsTimes reports whether a time that loses fraction digits is rounded, and not cut.
func (d Dialect) RoundsTimes() bool {
	if d.MariaDB {
		return d.SQLMode&modeTimeRound != 0
	}
	return d.SQLMode&modeTimeTruncate == 0
}

// IsStrict reports whether the session refuses a definition that it would otherwise only warn of.
func (d Dialect) IsStrict() bool { return d.SQLMode&(modeStrictAll|modeStrictTransactional) != 0 }

// The bits of sql_mode that matter here.
const (
	modeRealAsFloat         = 1 << 0
	modeANSIQuotes          = 1 << 2
	modeOracle              = 1 << 9
	modeMaxDB               = 1 << 12
	modeNoBackslashEscapes  = 1 << 20
	modeStrictTransactional = 1 << 21
	modeStrictAll           = 1 << 22
	modePadChars            = 1 << 31
	modeEmptyStringIsNull   = 1 << 32 // in MariaDB
	modeTimeTruncate        = 1 << 32 // in MySQL
	modeTimeRound           = 1 << 34 // in MariaDB
)

type tokenKind uint8

const (
	word       tokenKind = iota + 1 // a keyword, a bare name or a number
	quotedName                      // never a keyword
	text                            // a string literal
	symbol
)

type token struct {
	kind tokenKind
	text string
}

// lexer splits SQL into tokens on demand, so that a long statement of no
// interest costs only its first words.
type lexer struct {
	Dialect
	rest string
	// The server defuses the version comments that it did not execute before
	// it logs them, so the content of the others is code.
	inVersionComment bool
}

// next returns the zero token at the end.
func (l *lexer) next() token {
	l.skipBlanks()
	if l.rest == "" {
		return token{}
	}
	switch c := l.rest[0]; {
	case c == '`', c == '"' && l.SQLMode&modeANSIQuotes != 0:
		return token{quotedName, l.quoted(false)}
	case c == '\'', c == '"':
		return token{text, l.quoted(l.SQLMode&modeNoBackslashEscapes == 0)}
	case isWordByte(c):
		end := 1
		for end < len(l.rest) && isWordByte(l.rest[end]) {
			end++
		}
		return token{word, l.take(end)}
	}
	return token{symbol, l.take(1)}
}

func isWordByte(c byte) bool {
	return c == '_' || c == '$' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

func (l *lexer) take(n int) string {
	taken := l.rest[:n]
	l.rest = l.rest[n:]
	return taken
}

func (l *lexer) skipBlanks() {
	for l.rest != "" {
		switch s := l.rest; {
		case s[0] <= ' ':
			l.take(1)
		case s[0] == '#', strings.HasPrefix(s, "--") && (len(s) == 2 || s[2] <= ' '):
			_, l.rest, _ = strings.Cut(s, "\n")
		case strings.HasPrefix(s, "/*!"), l.MariaDB && strings.HasPrefix(s, "/*M!"):
			_, code, _ := strings.Cut(s, "!")
			l.rest, l.inVersionComment = strings.TrimLeft(code, "0123456789"), true
		case strings.HasPrefix(s, "/*"):
			_, l.rest, _ = strings.Cut(s[2:], "*/")
		case l.inVersionComment && strings.HasPrefix(s, "*/"):
			l.rest, l.inVersionComment = s[2:], false
		default:
			return
		}
	}
}

var escapes = map[byte]string{
	'0': "\x00", 'b': "\b", 'n': "\n", 'r': "\r", 't': "\t", 'Z': "\x1a", '%': `\%`, '_': `\_`,
}

func (l *lexer) quoted(backslashes bool) string {
	quote := l.take(1)
	var value strings.Builder
	for l.rest != "" {
		c := l.take(1)
		switch {
		case c == quote && !strings.HasPrefix(l.rest, quote):
			return value.String()
		case c == quote:
			l.take(1)
		case c == `\` && backslashes && l.rest != "":
			c = l.take(1)
			if escaped, ok := escapes[c[0]]; ok {
				c = escaped
			}
		}
		value.WriteString(c)
	}
	return value.String()
}
