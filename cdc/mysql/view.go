package mysql

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc"
	"lakesync/cdc/mysql/wire"
	"lakesync/schema"
)

var _ cdc.ViewLog = (*binlog)(nil)

// viewSearchTime is how long new snapshots are opened for the sake of one with an empty window. The log stands still meanwhile.
const viewSearchTime = 100 * time.Millisecond

// view is a read-only transaction in which any table may be read.
type view struct {
	source *Source
	conn   *wire.Conn
	// high is the place after which the view sees nothing.
	high  place
	ahead lookAhead
	locks heldLocks
	// yielded is set once the connection is closed for the sake of DDL that waits for one of the locks.
	yielded atomic.Bool
	// failure is the error that left the connection in the middle of something.
	failure error
}

// WithView implements cdc.ViewLog.
func (l *binlog) WithView(ctx context.Context, use func(cdc.View) error) error {
	var outcome error
	var isOpen bool
	err := l.source.pool.WithLong(ctx, func(conn *wire.Conn) error {
		v := &view{source: l.source, conn: conn, ahead: lookAhead{source: l.source, forRows: true}}
		window, release, err := l.stops.open(func() (cdc.Window, error) { return v.begin(ctx, l.stops.delivered.Load()) })
		if err != nil {
			return err
		}
		defer release()
		isOpen = true
		outcome = v.lend(ctx, window, use)
		if v.failure != nil {
			return v.failure
		}
		return endSnapshot(ctx, conn)
	})
	if !isOpen {
		return fmt.Errorf("open a view of %s: %w", l.source.cfg.Address, err)
	}
	return outcome // any later error has only cost the connection, which ends the transaction too
}

// lend runs use, and meanwhile ends the transaction if it holds up DDL. Unlike reading in ranges,
// that also serves a table without a key, and MariaDB, and leaves the choice of an index to the server.
func (v *view) lend(ctx context.Context, window cdc.Window, use func(cdc.View) error) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	watcher.Go(func() {
		if v.locks.awaitContention(watching, v.source.pool) {
			v.yielded.Store(true)
			v.conn.Close()
		}
	})
	return use(cdc.View{Window: window, Read: v.read})
}

// begin opens the transaction. It sees all that the log has delivered, which may be nil.
func (v *view) begin(ctx context.Context, delivered *position) (cdc.Window, error) {
	for deadline := time.Now().Add(viewSearchTime); ; {
		low, err := v.source.visibleBeyond(ctx, delivered)
		if err != nil {
			return cdc.Window{}, err
		}
		window, err := v.source.beginSnapshot(ctx, v.conn, low)
		if err != nil {
			return cdc.Window{}, err
		}
		high := window.High.(position)
		if window.Low.(position).place == high.place || time.Now().After(deadline) {
			v.high = high.place
			_, err = v.conn.Query(ctx, "SAVEPOINT opened")
			return window, err
		}
		err = endSnapshot(ctx, v.conn)
		if err != nil {
			return cdc.Window{}, err
		}
	}
}

// visibleBeyond is visibleNow for a position that has to cover an earlier one of the log, if there is any.
// A transaction reaches the log before the server counts its GTID as executed.
func (s *Source) visibleBeyond(ctx context.Context, earlier *position) (position, error) {
	now, err := s.visibleNow(ctx)
	switch {
	case err != nil || earlier == nil || now.gtids == nil:
		return now, err
	case earlier.gtids == nil: // the log compares by place, which the GTIDs do not vouch for
		now.gtids = nil
		return now, s.AwaitVisible(ctx, now)
	case now.Covers(*earlier):
		return now, nil
	}
	err = s.AwaitVisible(ctx, *earlier)
	if err != nil {
		return now, err
	}
	return s.visibleNow(ctx)
}

func (v *view) read(ctx context.Context, of cdc.Table, columns []bool, emit func(schema.Rows) error) error {
	err := v.readLocked(ctx, of.(*table), columns, emit)
	if v.yielded.Load() && errors.Is(err, cdc.ErrUnavailable) {
		return fmt.Errorf("read %s: the view has given way to DDL: %w", of.Schema().Name, cdc.ErrStaleView)
	}
	return err
}

func (v *view) readLocked(ctx context.Context, t *table, columns []bool, emit func(schema.Rows) error) error {
	if v.failure != nil {
		return v.failure
	}
	if t.def.Engine != "" {
		return fmt.Errorf("%w, since its engine is now %s; copy it again with --recopy", cdc.ErrNoSnapshot, t.def.Engine)
	}
	err := v.lock(ctx, t.schema.Name)
	if err == nil {
		err = t.readColumns(ctx, v.conn, columns, emit)
	}
	if isStale(err) {
		err = cdc.ErrStaleView
	}
	if err != nil && !errors.Is(err, cdc.ErrStaleView) {
		v.failure = err
		return err
	}
	v.failure = v.unlock(ctx)
	if err != nil {
		return fmt.Errorf("read %s: %w", t.schema.Name, err)
	}
	return v.failure
}

// isStale reports whether the server has refused to read a table that is gone, or newer than the snapshot.
func isStale(err error) bool { return missing(err) || wire.Code(err) == mysql.ER_TABLE_DEF_CHANGED }

// lock keeps DDL off a table, and fails with cdc.ErrStaleView if some has redefined it since the view was opened.
func (v *view) lock(ctx context.Context, name schema.Name) error {
	_, err := v.conn.Query(ctx, "SELECT 1 FROM "+quoteName(name)+" LIMIT 0")
	if err != nil {
		return err
	}
	v.locks.add(name)
	// The server refuses to read a table that was rebuilt, but not one that was altered in place, renamed to stand
	// for another, or truncated on MySQL 5.7. Such DDL is logged before it gives up its own lock.
	kept, err := v.ahead.keeps(ctx, v.high, []schema.Name{name})
	if !kept && err == nil {
		return cdc.ErrStaleView
	}
	return err
}

// unlock gives up the latest table's lock. On MariaDB, a session that has a binlog keeps it until the transaction ends.
func (v *view) unlock(ctx context.Context) error {
	if v.source.mariaDB {
		return nil
	}
	v.locks.clear()
	_, err := v.conn.Query(ctx, "ROLLBACK TO SAVEPOINT opened")
	return err
}

// readColumns reads all rows, with NULL in the columns that are not marked. The server may choose any index that has the others.
func (t *table) readColumns(ctx context.Context, conn *wire.Conn, marked []bool, emit func(schema.Rows) error) error {
	var places []int
	hint := ""
	for i, isMarked := range marked {
		if isMarked {
			places = append(places, i)
		}
		if isMarked && t.codecs[i].Definition.Generated {
			hint = " USE INDEX ()" // an index has the value as the row's writer computed it
		}
	}
	read := places
	if len(read) == 0 { // a SELECT needs a column
		read = []int{0}
	}
	return t.narrowed(read).readFrom(ctx, conn, " FROM "+quoteName(t.schema.Name)+hint, func(rows schema.Rows) error {
		if len(places) == 0 {
			rows.ConversionErrors, rows.Nulled = nil, nil
		}
		return emit(t.widened(rows, places))
	})
}

// narrowed returns a table that is good only for reading some of this one's columns.
func (t *table) narrowed(places []int) *table {
	narrow := &table{source: t.source, def: t.def, schema: &schema.Table{Name: t.schema.Name}}
	for _, i := range places {
		narrow.schema.Columns = append(narrow.schema.Columns, t.schema.Columns[i])
		narrow.codecs = append(narrow.codecs, t.codecs[i])
		narrow.formulas = append(narrow.formulas, t.formulas[i])
	}
	return narrow
}

// widened puts the columns of a narrowed table's rows back in their places.
func (t *table) widened(rows schema.Rows, places []int) schema.Rows {
	shape := t.schema.Arrow()
	arrays := make([]arrow.Array, shape.NumFields())
	for i, place := range places {
		arrays[place] = rows.Column(i)
	}
	for place, values := range arrays {
		if values == nil {
			arrays[place] = array.MakeArrayOfNull(memory.DefaultAllocator, shape.Field(place).Type, int(rows.NumRows()))
		}
	}
	for _, cellErrors := range [][]schema.ConversionError{rows.ConversionErrors, rows.Nulled} {
		for i := range cellErrors {
			cellErrors[i].Column = places[cellErrors[i].Column]
		}
	}
	rows.RecordBatch = array.NewRecordBatch(shape, arrays, rows.NumRows())
	return rows
}
