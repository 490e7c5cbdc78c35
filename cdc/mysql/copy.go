package mysql

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

// copyBatchBytes keeps a batch in the processor's cache from the wire to Parquet.
const copyBatchBytes = 1 << 20

// Estimate implements cdc.Copyable.
func (t *table) Estimate(ctx context.Context) (rows, bytes int64, err error) {
	name := t.schema.Name.OnServer()
	result, err := t.source.pool.Query(ctx, fmt.Sprintf(
		"SELECT TABLE_ROWS, DATA_LENGTH FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s",
		wire.Literal(name.Database), wire.Literal(name.Table)))
	if len(result) > 0 { // NULL, for an engine that keeps no statistics, counts as zero
		rows, _ = strconv.ParseInt(result[0][0], 10, 64)
		bytes, _ = strconv.ParseInt(result[0][1], 10, 64)
	}
	return rows, bytes, err
}

// from returns the FROM and WHERE clauses for the rows of r.
func (t *table) from(r cdc.Range) (string, error) {
	var hint string
	if len(t.order) > 0 && t.order[0].Name == t.def.Key[0].Column {
		hint = " FORCE INDEX (" + ddl.Quote(t.def.KeyName) + ")"
	} else if len(t.order) == 0 && t.hasFormulas() {
		hint = " USE INDEX ()" // an index has a formula's value in the zone of the row's writer
	}
	where, err := t.order.where(r)
	return " FROM " + quoteName(t.schema.Name) + hint + " WHERE " + where, err
}

// Split implements cdc.Copyable.
func (t *table) Split(ctx context.Context, r cdc.Range, rows int64) (cdc.Bound, error) {
	from, err := t.from(r)
	if err != nil || len(t.order) == 0 {
		return cdc.Unbounded, err
	}
	if bound, dense, err := t.splitDense(ctx, from, rows); dense || err != nil {
		return bound, err
	}
	result, err := t.source.pool.Query(ctx,
		fmt.Sprintf("SELECT %s%s ORDER BY %s LIMIT 1 OFFSET %d", t.order.values(), from, t.order.names(), rows-1))
	if err != nil {
		return cdc.Unbounded, fmt.Errorf("split %s: %w", t.schema.Name, err)
	}
	if len(result) == 0 {
		return cdc.Unbounded, nil
	}
	// A bound that the range already has would split nothing off, for ever.
	if bound := boundOf(result[0]); bound != r.Through && bound != r.After {
		return bound, nil
	}
	return cdc.Unbounded, nil
}

// splitDense adds to an integer key of which at least half the values are in use.
// Counting the rows off would cost the server a fifth of what reading them does.
func (t *table) splitDense(ctx context.Context, from string, rows int64) (_ cdc.Bound, dense bool, err error) {
	if len(t.def.Key) != 1 || t.order[0].Name != t.def.Key[0].Column || values.FamilyOf(t.order[0]) != values.Integer {
		return cdc.Unbounded, false, nil
	}
	result, err := t.source.pool.Query(ctx, fmt.Sprintf("SELECT MIN(%s), MAX(%[1]s), (SELECT MIN(%[1]s) FROM %s), (SELECT MAX(%[1]s) FROM %[2]s)%s",
		t.order.names(), quoteName(t.schema.Name), from))
	if err != nil {
		return cdc.Unbounded, false, fmt.Errorf("split %s: %w", t.schema.Name, err)
	}
	var keys [4]int64
	for i, text := range result[0] {
		if keys[i], err = strconv.ParseInt(text, 10, 64); err != nil {
			return cdc.Unbounded, false, nil // no rows, or an unsigned key beyond a long
		}
	}
	first, last, span := keys[0], keys[1], uint64(keys[3]-keys[2])
	if uint64(last-first) < uint64(rows) {
		return cdc.Unbounded, true, nil
	}
	all, _, err := t.Estimate(ctx)
	return boundOf([]string{strconv.FormatInt(first+rows-1, 10)}), span/2 <= uint64(all), err
}

// Read implements cdc.Copyable. One SELECT sees one instant, and locks no row.
func (t *table) Read(ctx context.Context, r cdc.Range, emit func(schema.Rows) error) error {
	return t.source.pool.WithLong(ctx, func(conn *wire.Conn) error { return t.read(ctx, conn, r, emit) })
}

// read may run inside a snapshot's transaction.
func (t *table) read(ctx context.Context, conn *wire.Conn, r cdc.Range, emit func(schema.Rows) error) error {
	from, err := t.from(r)
	if err != nil {
		return err
	}
	return t.readFrom(ctx, conn, from+t.conditions, emit)
}

// readFrom selects all columns, with the given FROM clause and whatever follows that.
func (t *table) readFrom(ctx context.Context, conn *wire.Conn, from string, emit func(schema.Rows) error) error {
	names := make([]string, len(t.schema.Columns)) // SELECT * would miss invisible columns
	for i, codec := range t.codecs {
		names[i] = t.selected(*codec.Definition)
	}
	sink := &resultSink{rows: newRows(t, nil, nil), emit: emit}
	err := t.stream(ctx, conn, "SELECT "+strings.Join(names, ", ")+from, sink)
	if err == nil && sink.rows.count > 0 {
		err = sink.flush()
	}
	return err
}

func (t *table) stream(ctx context.Context, conn *wire.Conn, query string, sink wire.RowSink) error {
	if t.hasFormulas() {
		return inServerZone(ctx, conn, func() error { return conn.Stream(ctx, query, sink) })
	}
	return conn.Stream(ctx, query, sink)
}

type resultSink struct {
	rows *rows
	emit func(schema.Rows) error
}

func (s *resultSink) Columns(types []byte) error {
	for i, codec := range s.rows.table.codecs {
		fits := codec.FitsResult
		if s.rows.table.hasFormulas() {
			fits = codec.FitsInUTC
		}
		if !fits(types[i]) {
			return fmt.Errorf("%s, column %s: the type changed without a statement in the binlog; copy the table again with --recopy",
				s.rows.table.schema.Name, codec.Definition.Name)
		}
	}
	return nil
}

func (s *resultSink) Row(cells [][]byte) error {
	s.rows.append(cells)
	if s.rows.bytes < copyBatchBytes {
		return nil
	}
	clear(cells) // so that a large row's packet is garbage while the row is written
	err := s.flush()
	s.rows = newRows(s.rows.table, nil, s.rows)
	return err
}

func (s *resultSink) flush() error {
	batch, err := s.rows.decode()
	if err != nil {
		return err
	}
	return s.emit(batch)
}
