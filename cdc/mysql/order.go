package mysql

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"regexp"
	"strings"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// order is the columns that a table is split on. The server alone compares
// bounds, so that collations cannot be misjudged here. A bound is the
// comma list of the columns' values, each in hexadecimal.
type order []ddl.Column

func (t *table) chooseOrder() (order, error) {
	name, chosen := t.schema.Name, t.source.cfg.ChunkColumns
	if len(t.def.Key) == 0 {
		return nil, nil
	}
	if i := t.def.Index(cmp.Or(chosen[name.String()], chosen[name.Table], chosen[""])); i >= 0 && !t.isAmbiguous(t.def.Columns[i]) {
		column := t.def.Columns[i]
		if !column.NotNull || !t.ordered(column) {
			return nil, schema.Usagef("cannot split %s on %s: chunk.key-column must be NOT NULL, and a number, text or time; choose another column, or remove that setting", name, column.Name)
		}
		return order{column}, nil
	}
	// Only so much of the key as its index can deliver in order. Bounds need
	// not be unique.
	var o order
	for _, part := range t.def.Key {
		column := t.def.Columns[t.def.Index(part.Column)]
		if part.Descending != t.def.Key[0].Descending || !t.ordered(column) || part.Prefix && len(o) > 0 {
			break
		}
		o = append(o, column)
		if part.Prefix {
			break
		}
	}
	return o, nil
}

func (t *table) ordered(c ddl.Column) bool {
	family := values.FamilyOf(c)
	return family != 0 && family != values.JSON && family != values.Geometry && family != values.Vector && !t.isAmbiguous(c)
}

// isAmbiguous reports whether a bound on a column could mean two values, because the table is read in the server's zone.
func (t *table) isAmbiguous(c ddl.Column) bool {
	return t.hasFormulas() && (values.FamilyOf(c) == values.Timestamp || c.Expression != "")
}

// Order implements cdc.Copyable.
func (t *table) Order() string {
	digest := fnv.New64a()
	for _, c := range t.order {
		_, _ = fmt.Fprintf(digest, "%q %q %q %q;", c.Name, c.Type, c.Encoding, c.Labels)
	}
	return hex.EncodeToString(digest.Sum(nil))
}

func (o order) list(expression func(ddl.Column) string) string {
	items := make([]string, len(o))
	for i, c := range o {
		items[i] = expression(c)
	}
	return strings.Join(items, ", ")
}

func (o order) names() string {
	return o.list(func(c ddl.Column) string { return ddl.Quote(c.Name) })
}

// values selects each column in a form that literal gives back exactly.
func (o order) values() string {
	return o.list(func(c ddl.Column) string {
		switch values.FamilyOf(c) {
		case values.Real: // a FLOAT alone would print rounded
			return ddl.Quote(c.Name) + " + 0e0"
		case values.Enum, values.Set, values.Bit, values.Year: // these sort by number
			return ddl.Quote(c.Name) + " | 0"
		default:
			return ddl.Quote(c.Name)
		}
	})
}

func boundOf(row []string) cdc.Bound {
	parts := make([]string, len(row))
	for i, value := range row {
		parts[i] = "x" + hex.EncodeToString([]byte(value))
	}
	return cdc.Bound(strings.Join(parts, ","))
}

var (
	numberText = regexp.MustCompile(`^[-+.\de]+$`)
	plainText  = regexp.MustCompile(`^[-.: \da-f]+$`)
)

// literal spells one value of a bound. Bounds come back from stored state, so
// nothing in them is trusted.
func literal(c ddl.Column, part string) (string, error) {
	value, err := hex.DecodeString(strings.TrimPrefix(part, "x"))
	switch family := values.FamilyOf(c); {
	case err != nil:
	case family == values.Bytes:
		return fmt.Sprintf("X'%x'", value), nil
	case family == values.Text:
		return fmt.Sprintf("_%s X'%x'", c.Charset, value), nil
	case family == values.Real && numberText.Match(value) && !strings.Contains(string(value), "e"):
		return string(value) + "e0", nil
	case numberText.Match(value) && family != values.Date && family != values.UUID && family != values.Inet:
		return string(value), nil
	case plainText.Match(value):
		return "'" + string(value) + "'", nil
	}
	return "", fmt.Errorf("%q is no bound for column %s", part, c.Name)
}

// where returns the condition for the rows of r. It spells out the comparison
// of several columns, since the server uses no index for (a, b) > (x, y).
func (o order) where(r cdc.Range) (string, error) {
	conditions := []string{"TRUE"}
	for _, side := range []struct {
		bound         cdc.Bound
		before, final string
	}{{r.After, ">", ">"}, {r.Through, "<", "<="}} {
		if side.bound == cdc.Unbounded {
			continue
		}
		parts := strings.Split(string(side.bound), ",")
		if len(parts) != len(o) {
			return "", fmt.Errorf("%q is no bound on %s", side.bound, o.names())
		}
		var condition string
		for i := len(o) - 1; i >= 0; i-- {
			value, err := literal(o[i], parts[i])
			if err != nil {
				return "", err
			}
			if name := ddl.Quote(o[i].Name); condition == "" {
				condition = fmt.Sprintf("%s %s %s", name, side.final, value)
			} else {
				condition = fmt.Sprintf("(%s %s %s OR %[1]s = %[3]s AND %s)", name, side.before, value, condition)
			}
		}
		conditions = append(conditions, condition)
	}
	return strings.Join(conditions, " AND "), nil
}
