package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

var _ cdc.Generator = (*table)(nil)

// generation is some rows whose virtual columns are being computed anew.
type generation struct {
	table  *table
	rows   schema.Rows
	arrays []arrow.Array
	// assigned names the columns whose values are not the lake's.
	assigned []string
}

// Generate implements cdc.Generator. A generated column can read only earlier generated ones, so one pass computes all.
func (t *table) Generate(ctx context.Context, rows schema.Rows, changed []string) (schema.Rows, error) {
	g := &generation{table: t, rows: rows, arrays: slices.Clone(rows.Columns()), assigned: slices.Clone(changed)}
	isChanged := func(name string) bool { return slices.Contains(changed, name) }
	for i, column := range t.schema.Columns {
		if !slices.ContainsFunc(column.Inputs, isChanged) {
			continue
		}
		err := context.Cause(ctx)
		if err == nil {
			err = g.compute(i)
		}
		if err != nil {
			return schema.Rows{}, fmt.Errorf("%s, column %s: %w", t.schema.Name, column.Name, err)
		}
	}
	g.rows.RecordBatch = array.NewRecordBatch(rows.Schema(), g.arrays, rows.NumRows())
	return g.rows, nil
}

func cannotGenerate(format string, args ...any) error {
	return fmt.Errorf("%w: %w", cdc.ErrCannotGenerate, fmt.Errorf(format, args...))
}

// compute replaces the values of the synced column at a place.
func (g *generation) compute(column int) error {
	codec := g.table.codecs[column]
	spelled, err := g.spell(g.table.kept[column])
	if err != nil {
		return err
	}
	computed, err := g.table.source.evaluate(codec, &spelled)
	if wire.Code(err) != 0 && !errors.Is(err, cdc.ErrUnavailable) {
		return cannotGenerate("%w", err)
	} else if err != nil {
		return err
	}
	// A read of the table deals with the values that the column's type does not hold.
	var unfit error
	g.arrays[column], err = codec.Decode(&computed, g.arrays[column].DataType(), nil, func(_ int, m values.CellError) { unfit = m })
	if unfit != nil || errors.Is(err, values.ErrNotBoolean) {
		return cannotGenerate("%w", errors.Join(unfit, err))
	}
	isOfColumn := func(cellError schema.ConversionError) bool { return cellError.Column == column }
	g.rows.ConversionErrors = slices.DeleteFunc(slices.Clone(g.rows.ConversionErrors), isOfColumn)
	g.rows.Nulled = slices.DeleteFunc(slices.Clone(g.rows.Nulled), isOfColumn)
	g.assigned = append(g.assigned, codec.Definition.Name)
	return err
}

// spell returns, for each row, SQL without columns for the value of the column at a place of the definition.
func (g *generation) spell(place int) (values.Cells, error) {
	spelled, column := values.NewCells(values.Cells{}), g.table.def.Columns[place]
	terms, err := g.terms(place)
	if err != nil {
		return spelled, err
	}
	inputs := make([]func(row int) string, len(terms))
	for i, term := range terms {
		inputs[i], err = g.input(term)
		if err != nil {
			return spelled, err
		}
	}
	for row := range int(g.rows.NumRows()) {
		var sql strings.Builder
		for i, term := range terms {
			sql.WriteString(term.SQL)
			sql.WriteString(inputs[i](row))
		}
		spelled.Append([]byte(values.Cast(column, "("+sql.String()+")")))
	}
	return spelled, nil
}

func (g *generation) terms(place int) ([]ddl.Term, error) {
	def := g.table.def
	column := def.Columns[place]
	// The server shows a definition in utf8mb3, and not with the character set that a literal really has.
	isDoubtful := func(r rune) bool { return r >= utf8.RuneSelf || r == '?' || r == '\\' }
	switch {
	case column.Computes == "":
		return nil, cannotGenerate("its expression is not known")
	case !values.CanSpell(column) || values.FamilyOf(column) == values.Year:
		return nil, cannotGenerate("it is a %s", column.Type)
	}
	terms, err := def.Terms(ddl.Column{Expression: column.Computes})
	if err != nil {
		return nil, cannotGenerate("%w", err)
	}
	for _, term := range terms {
		if strings.ContainsFunc(term.SQL, isDoubtful) {
			return nil, cannotGenerate("the server may show a text in its expression as another")
		}
		if term.Column >= place && def.Columns[term.Column].Generated {
			return nil, cannotGenerate("it reads a later generated column")
		}
	}
	return terms, nil
}

// input returns what spells a term's column in each row.
func (g *generation) input(term ddl.Term) (func(row int) string, error) {
	if term.Column < 0 {
		return func(int) string { return "" }, nil
	}
	def, column := g.table.def.Columns[term.Column], slices.Index(g.table.kept, term.Column)
	if column < 0 {
		return nil, cannotGenerate("it reads %s, which is excluded", def.Name)
	}
	if def.Charset != "" {
		def.Collation = g.table.source.collationOf(def.Encoding)
	}
	isOfColumn := func(cellError schema.ConversionError) bool { return cellError.Column == column }
	isFlawed := slices.ContainsFunc(g.rows.ConversionErrors, isOfColumn) || slices.ContainsFunc(g.rows.Nulled, isOfColumn)
	cells := g.arrays[column]
	if isFlawed || !g.spellsExactly(def, cells) {
		return nil, cannotGenerate("the synced values of %s do not tell how the server reads them", def.Name)
	}
	if term.AsEpoch {
		return func(row int) string { return epochOf(def, cells, row) }, nil
	}
	return func(row int) string { return values.Cast(def, literalOf(def, cells, row)) }, nil
}

// spellsExactly reports whether literals of a column's synced values behave in any expression as the column does.
func (g *generation) spellsExactly(def ddl.Column, cells arrow.Array) bool {
	switch values.FamilyOf(def) {
	case values.Integer, values.Decimal:
		return !def.Zerofill
	case values.Bytes, values.Time:
		return true
	case values.Date, values.DateTime, values.Timestamp: // a NULL may stand for a zero date
		return cells.NullN() == 0
	case values.Text: // and here for invalid text
		_, isText := cells.(*array.String)
		return isText && def.Collation != "" && isTranslatable(def.Charset) && !mayMatchOthers(def, cells) &&
			(cells.NullN() == 0 || slices.Contains(g.assigned, def.Name))
	default: // an ENUM is a number too, a FLOAT prints fewer digits than a literal, and JSON has types that its text has not
		return false
	}
}

func literalOf(def ddl.Column, cells arrow.Array, row int) string {
	if values.FamilyOf(def) == values.Timestamp {
		return "FROM_UNIXTIME(" + epochOf(def, cells, row) + ")"
	}
	switch value := schema.Value(cells, row).(type) {
	case nil:
		return "NULL"
	case []byte:
		return fmt.Sprintf("X'%x'", value)
	case string:
		return textLiteral(def.Charset, value)
	default:
		return fmt.Sprint(value)
	}
}

// epochOf spells the UNIX_TIMESTAMP of a TIMESTAMP.
func epochOf(def ddl.Column, cells arrow.Array, row int) string {
	return values.Epoch(int64(cells.(*array.Timestamp).Value(row)), def.Length)
}
