package ddl

import (
	"regexp"
	"slices"
	"strings"
)

var plainNumber = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// peekLiteral returns the value that comes next, if it is one string or number.
func (p *parser) peekLiteral() token {
	whole, single := *p, *p
	whole.value()
	var literal token
	for tokens := 0; !single.atEnd() && (single.rest != whole.rest || single.token != whole.token); tokens++ {
		part := single.advance()
		literal.text += part.text
		if tokens == 0 && part.kind == text {
			literal.kind = text
		} else if literal.kind == text || part.kind == text || part.kind == quotedName {
			return token{}
		}
	}
	switch {
	case literal.kind == text:
		return literal
	case plainNumber.MatchString(literal.text):
		return token{word, literal.text}
	case strings.EqualFold(literal.text, "TRUE"):
		return token{word, "1"}
	case strings.EqualFold(literal.text, "FALSE"):
		return token{word, "0"}
	}
	return token{}
}

// initialValue returns what a new column holds in the existing rows, or nil
// unless the server is known to take it as it stands.
func (d *declaration) initialValue(dialect Dialect) *string {
	value, isText := d.literal.text, d.literal.kind == text
	if d.Generated || d.AutoIncrement || d.hasDefault && d.literal.kind == 0 {
		return nil
	}
	var sure bool
	switch {
	case slices.Contains(integerTypes, d.Type), d.Type == "decimal" && d.Length <= 38, d.Type == "double" && d.Length == 0:
		if !d.hasDefault {
			value = "0"
		}
		sure = plainNumber.MatchString(value)
	case d.Type == "char", d.Type == "varchar", slices.Contains(textTypes, d.Type) && !d.hasDefault:
		sure = isText == d.hasDefault && holds(d.Charset, value) && !strings.HasSuffix(value, " ")
	case d.Type == "enum":
		if !d.hasDefault && len(d.Labels) > 0 {
			value = d.Labels[0]
		}
		sure = isText == d.hasDefault && slices.Contains(d.Labels, value)
	case d.Type == "date", d.Type == "datetime":
		sure = isText
	}
	if !sure || value == "" && dialect.MariaDB && dialect.SQLMode&modeEmptyStringIsNull != 0 {
		return nil
	}
	return &value
}
