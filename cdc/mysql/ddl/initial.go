package ddl

import (
	"regexp"
	"strings"
)

// Initial is what a new column holds in the existing rows, where that is not NULL.
type Initial struct {
	Kind InitialKind
	// Text is that of a literal.
	Text string
}

// InitialKind says where an Initial comes from.
type InitialKind int

const (
	// Computed is an expression, or anything else that only the server can work out.
	Computed InitialKind = iota
	// Implicit is the zero of the column's type.
	Implicit
	// NumberLiteral has digits, with or without a sign and a point.
	NumberLiteral
	// TextLiteral is a string.
	TextLiteral
	// Now is the time of the statement.
	Now
)

var plainNumber = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// peekDefault returns the value that comes next, as the default of a column whose times have so many fraction digits.
func (p *parser) peekDefault(digits int) Initial {
	whole, single := *p, *p
	whole.value()
	var parts []token
	var spelled strings.Builder
	for !single.atEnd() && (single.rest != whole.rest || single.token != whole.token) {
		parts = append(parts, single.advance())
		spelled.WriteString(parts[len(parts)-1].text)
	}
	if len(parts) == 1 && parts[0].kind == text {
		return Initial{TextLiteral, parts[0].text}
	}
	for _, part := range parts {
		if part.kind == text || part.kind == quotedName {
			return Initial{}
		}
	}
	value := strings.ToUpper(spelled.String())
	call := currentTime.FindStringSubmatch(value)
	switch {
	case plainNumber.MatchString(value):
		return Initial{NumberLiteral, value}
	case value == "TRUE":
		return Initial{NumberLiteral, "1"}
	case value == "FALSE":
		return Initial{NumberLiteral, "0"}
	case call != nil && (call[1] == "" && digits == 0 || call[1] == string(rune('0'+digits))):
		return Initial{Kind: Now}
	}
	return Initial{}
}

var currentTime = regexp.MustCompile(`^(?:CURRENT_TIMESTAMP|NOW|LOCALTIME|LOCALTIMESTAMP)(?:\((\d?)\))?$`)

// initialValue returns what a new column, which has a default or is NOT NULL, holds in the existing rows.
func (d *declaration) initialValue(dialect Dialect) Initial {
	switch {
	case d.Generated, d.AutoIncrement:
		return Initial{}
	case !d.hasDefault && d.Type == "timestamp" && !dialect.ExplicitDefaults: // the first of a table's is the time
		return Initial{}
	case dialect.MariaDB && dialect.SQLMode&modeEmptyStringIsNull != 0 && d.initial.Text == "" && d.initial.Kind != Now:
		return Initial{}
	// MySQL takes no literal as the default of such a column. Outside strict mode it ignores an empty one.
	case !dialect.MariaDB && d.initial.Kind == TextLiteral && (strings.HasSuffix(d.Type, "blob") || strings.HasSuffix(d.Type, "text") || d.Type == "json"):
		return Initial{}
	case !d.hasDefault:
		return Initial{Kind: Implicit}
	}
	return d.initial
}
