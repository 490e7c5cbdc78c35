package postgres

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"lakesync/cdc"
	"lakesync/schema"
)

// The log has stored generated columns only from 18 on, and virtual ones never. Their expressions are immutable
// and read nothing but the row. So the server computes them again from the logged values, without reading the table.

// generator is the query that computes a table's generated columns, around the rows that it takes.
type generator struct {
	head, tail string
	// inputs has the places of the columns that it reads.
	inputs []int
}

// spelling is a column as SQL has it at present.
type spelling struct {
	Number          int
	Name, Type      string
	Collation       string
	Formula, Clause string
	// Varies means that some partition has another expression.
	Varies bool
}

const spellingsQuery = `SELECT json_build_object('number', attnum, 'name', attname, 'type', format_type(atttypid, atttypmod),
		'collation', nullif(attcollation, 0)::regcollation::text, 'formula', md5(adbin::text), 'clause', pg_get_expr(adbin, adrelid),
		'varies', EXISTS (
			SELECT FROM pg_partition_tree(a.attrelid) JOIN pg_attribute pa ON pa.attrelid = relid AND pa.attname = a.attname
			JOIN pg_attrdef pd ON pd.adrelid = relid AND pd.adnum = pa.attnum WHERE pg_get_expr(pd.adbin, relid) <> pg_get_expr(d.adbin, d.adrelid)))
	FROM pg_attribute a LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum AND attgenerated <> ''
	WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped`

var errFormulaGone = errors.New("the log lacks its generated columns, and DDL has changed them since")

// generate completes the changes that have whole rows.
func (l *log) generate(g *gathered) error {
	var whole []change
	for _, c := range g.changes {
		if !c.op.IsOld() || g.followed.def.logsOldRows() {
			whole = append(whole, c)
		}
	}
	if len(g.followed.computed) == 0 || len(whole) == 0 {
		return nil
	}
	err := l.compute(g.followed, whole)
	if err != nil && !errors.Is(err, cdc.ErrUnavailable) && g.followed.generator != nil {
		// DDL may have renamed or dropped a function or a type that the query names.
		g.followed.generator = nil
		err = l.compute(g.followed, whole)
	}
	switch {
	case errors.Is(err, errFormulaGone):
		l.abandon(g, err.Error())
	case errors.Is(err, cdc.ErrUnavailable):
		return err
	case err != nil:
		return fmt.Errorf("compute the generated columns %s of %s: %w; mend that, or leave them out with --excluding_columns and --recopy", g.followed.names(g.followed.computed), g.followed.schema.Name, err)
	}
	return nil
}

func (l *log) compute(f *followed, changes []change) (err error) {
	const mostParameters = 4096
	if f.generator == nil {
		f.generator, err = l.newGenerator(f.table)
		if err != nil {
			return err
		}
	}
	for some := range slices.Chunk(changes, mostParameters/(1+len(f.generator.inputs))) {
		var args parameters
		rows := make([]string, len(some))
		for i, c := range some {
			values := [][]byte{strconv.AppendInt(nil, int64(i), 10)}
			for _, place := range f.generator.inputs {
				values = append(values, c.cells[place])
			}
			rows[i] = args.add(values...)
		}
		err := l.source.query(l.ctx, f.generator.head+strings.Join(rows, ", ")+f.generator.tail, args, func(cells [][]byte) error {
			for i, place := range f.computed {
				some[0].cells[place] = bytes.Clone(cells[i])
			}
			some = some[1:]
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *log) newGenerator(t *table) (*generator, error) {
	found, err := list[spelling](l.ctx, l.source, spellingsQuery, t.def.OID)
	if err != nil {
		return nil, err
	}
	spellings := map[int]spelling{}
	for _, s := range found {
		spellings[s.Number] = s
	}
	var outputs []string
	for _, place := range t.computed {
		c := t.columns[place]
		s := spellings[c.Number]
		if s.Formula != c.Formula {
			return nil, errFormulaGone
		} else if s.Varies {
			return nil, fmt.Errorf("the partitions have different expressions for %s", c.Name)
		}
		outputs = append(outputs, "CAST("+s.Clause+" AS "+s.Type+")")
	}
	const order = `"` + schema.ReservedPrefix + `order"`
	g, typed := &generator{inputs: t.inputsOf(t.computed)}, []string{"column1::int AS " + order}
	for i, place := range g.inputs {
		s := spellings[t.columns[place].Number]
		value := fmt.Sprintf("CAST(column%d AS %s)", i+2, s.Type)
		if s.Collation != "" {
			value += " COLLATE " + s.Collation
		}
		typed = append(typed, value+" AS "+quote(s.Name))
	}
	g.head = "SELECT " + strings.Join(outputs, ", ") + " FROM (SELECT " + strings.Join(typed, ", ") + " FROM (VALUES "
	g.tail = ") texts) inputs ORDER BY " + order
	return g, nil
}

// inputsOf returns the places of the columns from which those at some places are generated.
func (t *table) inputsOf(places []int) (inputs []int) {
	for input, c := range t.columns {
		if slices.ContainsFunc(places, func(place int) bool { return slices.Contains(t.columns[place].Inputs, c.Number) }) {
			inputs = append(inputs, input)
		}
	}
	return inputs
}

// identifyByInputs has an update count as a change of a computed column if it changes an input, since that is known sooner.
func (t *table) identifyByInputs(interest cdc.Interest) cdc.Interest {
	identifying := slices.DeleteFunc(slices.Clone(t.computed), func(place int) bool { return place >= len(interest.Identity) || !interest.Identity[place] })
	interest.Identity = slices.Clone(interest.Identity)
	for _, input := range t.inputsOf(identifying) {
		interest.Identity[input] = true
	}
	return interest
}
