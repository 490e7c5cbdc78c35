package mysql

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
)

// formula is a virtual column that depends on the session's time zone, such as DATE(ts). The lake
// has its value in the server's zone. The binlog has it in the writer's, and does not say which that
// was, so the server computes it again from the logged values of the columns that it reads.
type formula struct {
	column ddl.Column
	terms  []ddl.Term
	// For each term's column, either the formula that computes it, or its codec.
	nested []*formula
	codecs []*values.Codec
}

func (t *table) newFormula(place int) (*formula, error) {
	column := t.def.Columns[place]
	terms, err := t.def.Terms(column)
	if err != nil {
		return nil, err
	}
	if !values.CanSpell(column) {
		return nil, errTypeInFormula(column)
	}
	f := &formula{column: column, terms: terms, nested: make([]*formula, len(terms)), codecs: make([]*values.Codec, len(terms))}
	for i, term := range terms {
		if term.Column < 0 {
			continue
		}
		input := t.def.Columns[term.Column]
		switch {
		case input.Expression != "" && term.Column < place:
			f.nested[i], err = t.newFormula(term.Column)
		case input.Expression != "" || !values.CanSpell(input):
			err = errTypeInFormula(input)
		default:
			f.codecs[i] = t.newCodec(&input)
		}
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

func errTypeInFormula(c ddl.Column) error {
	return fmt.Errorf("it depends on the time zone of whoever writes the row, and lakesync cannot compute it again with the %s column %s", c.Type, c.Name)
}

// inputs returns the codecs of the columns whose logged values the formula needs, by their places.
func (f *formula) inputs() map[int]*values.Codec {
	inputs := map[int]*values.Codec{}
	for i, term := range f.terms {
		if f.nested[i] != nil {
			maps.Copy(inputs, f.nested[i].inputs())
		} else if term.Column >= 0 {
			inputs[term.Column] = f.codecs[i]
		}
	}
	return inputs
}

// loggedRow returns the cell of the column at a place, and its format.
type loggedRow func(place int) ([]byte, values.Format)

// spell returns SQL without columns for the formula's value in one row.
func (f *formula) spell(row loggedRow) (string, error) {
	var sql strings.Builder
	for i, term := range f.terms {
		var input string
		var err error
		switch {
		case f.nested[i] != nil:
			input, err = f.nested[i].spell(row)
		case term.AsEpoch:
			input = f.codecs[i].Epoch(row(term.Column))
		case term.Column >= 0:
			input, err = f.codecs[i].Literal(row(term.Column))
		}
		if err != nil {
			return "", err
		}
		sql.WriteString(term.SQL)
		sql.WriteString(input)
	}
	return values.Cast(f.column, "("+sql.String()+")"), nil
}

// inServerZone runs use with the connection in the server's time zone. After an error the connection is of no more use,
// unless the server has refused to read a stale table.
func inServerZone(ctx context.Context, conn *wire.Conn, use func() error) error {
	_, err := conn.Query(ctx, "SET time_zone = @@global.time_zone")
	if err != nil {
		return err
	}
	outcome := use()
	if outcome != nil && !isStale(outcome) {
		return outcome
	}
	_, err = conn.Query(ctx, "SET time_zone = '+00:00'")
	if err != nil {
		return err
	}
	return outcome
}

// evaluate has the server compute cells that hold what spell returned, and returns them as a result's cells.
func (s *Source) evaluate(codec *values.Codec, spelled *values.Cells) (values.Cells, error) {
	results := &answers{codec: codec, cells: map[string][]byte{}}
	var expressions []string
	for cell := range spelled.All() {
		_, seen := results.cells[string(cell)]
		if cell != nil && !seen {
			results.cells[string(cell)] = nil
			expressions = append(expressions, string(cell))
		}
	}
	if len(expressions) > 0 {
		err := s.pool.With(s.life, func(conn *wire.Conn) error {
			return inServerZone(s.life, conn, func() error { return results.ask(s.life, conn, expressions) })
		})
		if err != nil {
			return values.Cells{}, fmt.Errorf("compute it in the server's time zone: %w", err)
		}
	}
	computed := values.NewCells(values.Cells{})
	for cell := range spelled.All() {
		computed.Append(results.cells[string(cell)])
	}
	return computed, nil
}

// These bound a SELECT of expressions. The server takes 4,096 columns, and the least default of max_allowed_packet is 4 MiB.
const mostSelected, enoughSelectedBytes = 500, 256 << 10

// answers gathers the values of expressions. Each is a column of a SELECT, where it keeps its own type.
type answers struct {
	codec *values.Codec
	cells map[string][]byte // by expression
	asked []string
}

func (a *answers) ask(ctx context.Context, conn *wire.Conn, expressions []string) error {
	for len(expressions) > 0 {
		var items []string
		for size := 0; len(items) < min(len(expressions), mostSelected) && size < enoughSelectedBytes; {
			item := expressions[len(items)]
			if values.FamilyOf(*a.codec.Definition) == values.Timestamp {
				item = values.InUTC(item)
			}
			items = append(items, item+" AS v")
			size += len(item)
		}
		a.asked, expressions = expressions[:len(items)], expressions[len(items):]
		if err := conn.Stream(ctx, "SELECT "+strings.Join(items, ", "), a); err != nil {
			return err
		}
	}
	return nil
}

func (a *answers) Columns(types []byte) error {
	if len(types) != len(a.asked) {
		return wire.ErrMalformed
	}
	return nil
}

func (a *answers) Row(cells [][]byte) error {
	for i, cell := range cells {
		a.cells[a.asked[i]] = bytes.Clone(a.codec.Narrow(cell))
	}
	return nil
}

// hasFormulas reports whether some synced column is a formula.
func (t *table) hasFormulas() bool {
	return slices.ContainsFunc(t.formulas, func(f *formula) bool { return f != nil })
}

// selected returns what a copy selects for a column. A table with formulas is read in the server's zone,
// where a TIMESTAMP alone would not tell the two passes of a repeated hour apart.
func (t *table) selected(c ddl.Column) string {
	if values.FamilyOf(c) == values.Timestamp && t.hasFormulas() {
		return values.InUTC(ddl.Quote(c.Name))
	}
	return ddl.Quote(c.Name)
}
