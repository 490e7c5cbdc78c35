package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"lakesync/cdc"
	"lakesync/cdc/printed"
	"lakesync/schema"
)

// firstUserOID is that of the first object that a server does not come with.
const firstUserOID = 16384

// order returns the places of the key's columns, unless the search path may decide how some compare.
func (t *table) order() []int {
	if slices.ContainsFunc(t.key, func(place int) bool { return t.columns[place].Base >= firstUserOID }) {
		return nil
	}
	return t.key
}

// Order implements cdc.Copyable.
func (t *table) Order() string {
	var parts []string
	for _, place := range t.order() {
		c := t.columns[place]
		parts = append(parts, fmt.Sprint(c.Number, ":", c.Type, ":", c.Collation))
	}
	return strings.Join(parts, ",")
}

// names spells the columns at some places.
func (t *table) names(places []int) string {
	quoted := make([]string, len(places))
	for i, place := range places {
		quoted[i] = quote(t.columns[place].Name)
	}
	return strings.Join(quoted, ", ")
}

// Estimate implements cdc.Copyable.
func (t *table) Estimate(ctx context.Context) (rows, bytes int64, err error) {
	if len(t.withheld) > 0 {
		t.source.cfg.Log.Info("leaving out the columns that are generated from excluded ones", "table", t.schema.Name, "columns", schema.Enumerate(t.withheld))
	}
	err = t.source.row(ctx, `SELECT coalesce(sum(greatest(reltuples, 0)), 0)::bigint, coalesce(sum(relpages), 0) * current_setting('block_size')::bigint
		FROM pg_class WHERE oid IN (SELECT unnest(ARRAY[oid, reltoastrelid]) FROM pg_class WHERE oid = ANY($1))`,
		[]any{slices.Collect(maps.Keys(t.def.Parts))}, &rows, &bytes)
	return rows, bytes, err
}

// parameters are those of a query, as text. The server gives each the type of the column that it is compared with.
type parameters [][]byte

// add returns the placeholders of a row.
func (p *parameters) add(values ...[]byte) string {
	placeholders := make([]string, len(values))
	for i, value := range values {
		*p = append(*p, value)
		placeholders[i] = "$" + strconv.Itoa(len(*p))
	}
	return "(" + strings.Join(placeholders, ", ") + ")"
}

// query delivers rows as text, whose cells are valid during the call.
func (s *Source) query(ctx context.Context, query string, args parameters, visit func(cells [][]byte) error) error {
	return s.run(ctx, selection{query: query, args: args}, visit)
}

// selection is a query. binaryTypes is as table.binaryTypes returns it, or nil if all columns are to come as text.
type selection struct {
	query       string
	args        parameters
	binaryTypes []uint32
}

func (s *Source) run(ctx context.Context, q selection, visit func(cells [][]byte) error) error {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return classify(err)
	}
	defer conn.Release() // which closes one that is left in the middle of a result
	return q.runOn(ctx, conn.Conn().PgConn(), visit)
}

func (q selection) runOn(ctx context.Context, conn *pgconn.PgConn, visit func(cells [][]byte) error) (err error) {
	result := conn.ExecParams(ctx, q.query, q.args, nil, nil, formatsOf(q.binaryTypes))
	for isFirst := true; result.NextRow(); isFirst = false {
		if isFirst {
			err = checkBinaryTypes(q.binaryTypes, result.FieldDescriptions())
		}
		if err == nil {
			err = visit(result.Values())
		}
		if err != nil {
			_ = conn.Conn().Close() // so that the rest is not read
			_, _ = result.Close()
			_ = conn.Close(ctx) // the rest may have been in its buffer, and it would then pass for open
			return err
		}
	}
	_, err = result.Close()
	return classify(err)
}

// from returns the clauses for the rows of r, in order.
func (t *table) from(r cdc.Range) (clauses string, args parameters, err error) {
	clauses = " FROM " + t.relation() + " WHERE true" + t.conditions
	for i, bound := range []cdc.Bound{r.After, r.Through} {
		values, err := printed.Key(bound)
		if err != nil {
			return "", nil, err
		} else if values == nil {
			continue
		}
		clauses += " AND (" + t.names(t.order()) + ") " + []string{">", "<="}[i] + args.add(values...)
	}
	if t.order() != nil {
		clauses += " ORDER BY " + t.names(t.order())
	}
	return clauses, args, nil
}

// Split implements cdc.Copyable.
func (t *table) Split(ctx context.Context, r cdc.Range, rows int64) (bound cdc.Bound, err error) {
	from, args, err := t.from(r)
	if err != nil || t.order() == nil {
		return cdc.Unbounded, err
	}
	err = t.source.query(ctx, fmt.Sprintf("SELECT %s%s LIMIT 1 OFFSET %d", t.names(t.order()), from, rows-1), args, func(cells [][]byte) error {
		bound = printed.Split(r, cells)
		return nil
	})
	return bound, t.explain(err)
}

// Read implements cdc.Copyable.
func (t *table) Read(ctx context.Context, r cdc.Range, emit func(schema.Rows) error) error {
	return t.read(r, emit, func(q selection, visit func([][]byte) error) error { return t.source.run(ctx, q, visit) })
}

func (t *table) read(r cdc.Range, emit func(schema.Rows) error, run func(selection, func([][]byte) error) error) error {
	from, args, err := t.from(r)
	if err != nil {
		return err
	}
	all := make([]int, len(t.columns))
	for place := range all {
		all[place] = place
	}
	q, rows := selection{"SELECT " + t.names(all) + from, args, t.binaryTypes()}, t.newRows()
	for column, oid := range q.binaryTypes {
		if oid != 0 {
			rows.Unpack(column, unpackers[oid])
		}
	}
	read := func(visit func([][]byte) error) error {
		return run(q, func(cells [][]byte) error {
			if err := t.checkArrays(cells); err != nil {
				return err
			}
			return visit(cells)
		})
	}
	return t.explain(rows.Batches(read, emit))
}

func (t *table) explain(err error) error {
	if sqlState(err) == insufficientPrivilege {
		return fmt.Errorf("%w; grant USAGE on the schema and SELECT on %s, and BYPASSRLS if it has row security", err, t.schema.Name)
	}
	return err
}
