package integration

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/cdc/mysql/wire"
	"lakesync/integration/rig"
)

// loggedOrders is a stretch of a binlog, in which each transaction inserts ten orders with a statement each.
type loggedOrders struct {
	*fixture
	file     string
	from, to uint32
}

const loggedRows = 100_000

func (f *fixture) logOrders() loggedOrders {
	f.sql(`CREATE PROCEDURE fill() BEGIN DECLARE n INT DEFAULT 0; WHILE n < ` + strconv.Itoa(loggedRows) + ` DO
		IF n % 10 = 0 THEN START TRANSACTION; END IF;
		INSERT INTO orders VALUES (n, n * 7 % 5000, n % 9, n / 100, n / 300, 'paid', 'EUR', CONCAT('user', n, '@example.com'), MD5(n), REPEAT(MD5(-n), 2), NOW(6), NOW());
		IF n % 10 = 9 THEN COMMIT; END IF; SET n = n + 1; END WHILE; END`)
	end := func() (string, uint32) {
		status := f.query("SHOW BINARY LOG STATUS")[0]
		return status[0], uint32(must(strconv.Atoi(status[1])))
	}
	l := loggedOrders{fixture: f}
	l.file, l.from = end()
	f.sql("CALL fill()")
	_, l.to = end()
	return l
}

// BenchmarkBinlog compares our binlog reader, and that together with our row decoder, with go-mysql's.
func BenchmarkBinlog(b *testing.B) {
	f := makeFixture(b, mysql84.shared(b), b.TempDir(), b.Cleanup)
	f.sql(`CREATE TABLE orders (id BIGINT PRIMARY KEY, customer INT, quantity INT, price DECIMAL(12,2), tax DECIMAL(12,2), status VARCHAR(16), currency CHAR(3),
		email VARCHAR(64), reference VARCHAR(32), note VARCHAR(200), created DATETIME(6), updated DATETIME)`)
	source := f.openSource(b)
	orders := f.describe(b, source, "orders")
	l := f.logOrders()

	perRow(b, "events/ours", l.readEvents)
	perRow(b, "events/go-mysql", func(b *testing.B) { l.syncWithLibrary(b, true, func(*replication.BinlogEvent) {}) })
	perRow(b, "rows/ours", func(b *testing.B) {
		log := must(source.OpenSideLog(b.Context(), orders.Since))
		defer log.Close()
		log.Follow(orders.Table, orders.Since, cdc.Interest{Identity: make([]bool, len(orders.Table.Schema().Columns))})
		for rows := 0; rows < loggedRows; {
			for _, changes := range must(must(log.Next()).Decode()) {
				rows += len(changes.Ops)
			}
		}
	})
	perRow(b, "rows/go-mysql", func(b *testing.B) {
		builder := array.NewRecordBuilder(memory.DefaultAllocator, orders.Table.Schema().Arrow())
		l.syncWithLibrary(b, false, func(e *replication.BinlogEvent) {
			if event, ok := e.Event.(*replication.RowsEvent); ok {
				appendLibraryRows(builder, event.Rows)
			}
		})
		require.EqualValues(b, loggedRows, builder.NewRecordBatch().NumRows())
	})
}

// perRow reports this process's processor time, since the server shares the machine.
func perRow(b *testing.B, name string, read func(*testing.B)) {
	used := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.Run(name, func(b *testing.B) {
		before := used()
		for b.Loop() {
			read(b)
		}
		b.ReportMetric(float64(used()-before)/float64(b.N*loggedRows), "cpu-ns/row")
	})
}

func (l loggedOrders) readEvents(b *testing.B) {
	pool := wire.NewPool(wire.Config{Address: l.server.Address(), User: rig.User, Password: rig.Password, ConnectTimeout: patience, ReadTimeout: patience})
	defer pool.Close()
	dump := must(pool.OpenDump(b.Context(), wire.DumpRequest{File: l.file, Offset: l.from}))
	defer dump.Close()
	var err error
	for err == nil {
		_, err = dump.Event()
	}
	require.ErrorIs(b, err, io.EOF)
}

func (l loggedOrders) syncWithLibrary(b *testing.B, raw bool, take func(*replication.BinlogEvent)) {
	host, port, err := net.SplitHostPort(l.server.Address())
	require.NoError(b, err)
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 1 << 29, Host: host, Port: uint16(must(strconv.Atoi(port))), User: rig.User, Password: rig.Password,
		RawModeEnabled: raw, DisableRetrySync: true, UseDecimal: true, ParseTime: true, Logger: slog.New(slog.DiscardHandler),
	})
	defer syncer.Close()
	stream := must(syncer.StartSync(gomysql.Position{Name: l.file, Pos: l.from}))
	for at := l.from; at < l.to; {
		event := must(stream.GetEvent(b.Context()))
		take(event)
		at = event.Header.LogPos
	}
}

func appendLibraryRows(builder *array.RecordBuilder, rows [][]any) {
	for _, row := range rows {
		for i, value := range row {
			switch out := builder.Field(i).(type) {
			case *array.Int32Builder:
				out.Append(value.(int32))
			case *array.Int64Builder:
				out.Append(value.(int64))
			case *array.StringBuilder:
				out.Append(value.(string))
			case *array.Decimal128Builder:
				out.Append(decimal128.FromBigInt(value.(decimal.Decimal).Coefficient()))
			case *array.TimestampBuilder:
				out.Append(arrow.Timestamp(value.(time.Time).UnixMicro()))
			default:
				panic(fmt.Sprintf("the orders have no column of %T", out))
			}
		}
	}
}
