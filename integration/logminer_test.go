package integration

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

func TestLogMinerMixedChanges(t *testing.T) {
	onMines(t, func(t *testing.T, m *mine) {
		s := m.openShop()
		s.work(600) // so the copy begins while transactions are open
		p := m.start(m.conf("scan.snapshot.max-rows-per-second=200", "chunk.size=7")...)
		p.awaitLog("is experimental, and not yet run against a real server")
		for range 12 {
			s.work(100)
			p.await(func() error { _, err := m.tryRead(m.db + "ITEMS"); return err })
		}
		p.await(s.isEqual)
		s.endAll(true)
		p.await(s.isEqual)
		p.stop()

		for range 2 { // as from cron, with transactions that span the runs
			s.work(400)
			m.sync()
			require.NoError(t, s.isEqual())
		}
		s.work(100)
		// Under some seeds a transaction moves one row's key twice. Dameng's log has no row ids to follow that by, so the table needs a copy.
		behind := m.verify()
		if behind.ends(); m.source == "dameng" && strings.Contains(behind.stdout.String(), "rows may have shared one on the way; run its sync first") {
			m.sync()
			behind = m.verify()
		}
		behind.exits(0)
		s.requireBoundaries()
	})
}

func TestLogMinerKills(t *testing.T) {
	onMines(t, func(t *testing.T, m *mine) {
		s := m.openShop()
		s.work(1500)
		p := m.start(m.conf("scan.snapshot.max-rows-per-second=40", "chunk.size=5")...)
		p.await(m.hasRows(m.db+"ITEMS", 10))
		p.kill()
		for range 6 {
			before, p := m.status().Positions, m.start("--commit_transactions", "3")
			s.work(300)
			p.await(func() error { return expect(!maps.Equal(m.status().Positions, before), "it has committed nothing") })
			p.kill()
		}
		s.endAll(true)
		m.sync()
		require.NoError(t, s.isEqual())
		s.requireBoundaries()
	})
}

func TestLogMinerLargeTransaction(t *testing.T) {
	onMines(t, func(t *testing.T, m *mine) {
		const width = 3990 // each statement is in two pieces
		rows := map[bool]int{false: 10_000, true: 250_000}[*soak]
		m.create("T", "ID NUMBER(9), V VARCHAR2(4000), PRIMARY KEY (ID)")
		p := watch(m.start)
		if *soak {
			p.within(5 * patience)
		}
		p.await(m.holds("T"))

		tx := m.begin()
		insert := func(from, count int) string {
			return fmt.Sprintf("INSERT INTO @T (ID, V) SELECT LEVEL + %d, RPAD(TO_CHAR(LEVEL), %d, 'x') FROM DUAL CONNECT BY LEVEL <= %d", from, width, count)
		}
		for _, statement := range []string{insert(0, rows), "SAVEPOINT HERE", insert(rows, 2000), "ROLLBACK TO SAVEPOINT HERE"} {
			require.NoError(t, m.exec(tx, statement))
		}
		p.awaitMetric("spill_bytes", float64(rows*width/2), math.MaxInt64)
		require.NoError(t, tx.Commit())
		var lake *rig.Table
		p.await(func() (err error) {
			lake, err = m.scan(m.db+"T", rig.Scan{Mode: rig.Checksum})
			return expect(err == nil && lake.Count > 0, "it has not arrived: %v", err)
		})
		var sum int64
		for id := 1; id <= rows; id++ {
			sum += int64(crc32.ChecksumIEEE([]byte(fmt.Sprint(id, "|") + (fmt.Sprint(id) + strings.Repeat("x", width))[:width])))
		}
		assert.Equal(t, []int64{int64(rows), sum}, []int64{lake.Count, lake.Checksum})

		peak := peakMemory(t, string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)))))
		t.Logf("%d MiB of redo in %d MiB of memory", rows*width>>20, peak>>20)
		assert.Less(t, peak, int64(512<<20))
		assert.NotContains(t, p.stop().stderr.String(), "copying the table again")
	})
}

func TestLogMinerPurgedArchive(t *testing.T) {
	onMines(t, func(t *testing.T, m *mine) {
		m.create("T", "ID NUMBER(9), PRIMARY KEY (ID)")
		m.sql("INSERT INTO @T (ID) VALUES (1)")
		m.sync()
		m.sql("UPDATE @T SET ID = 2 WHERE ID = 1")
		m.purge()
		for range 2 {
			m.bounded().fails(1, "cannot resume from the saved position", "has the SCNs from", "--recopy '.*'")
		}
		require.NoError(t, m.holds("T", "1")())
		m.sync("--recopy", ".*")
		m.sql("INSERT INTO @T (ID) VALUES (3)")
		m.follows("2", "3")

		// An idle table's position moves on, so that older logs can go.
		m.ageLogs()
		before := m.read(m.db + "T").Refs["main"]
		m.follows("2", "3")
		assert.Equal(t, before, m.read(m.db + "T").Refs["main"])
		if m.isSimulated {
			m.sql("UPDATE FILES SET FATE = 'purged' WHERE AGE > 0")
			m.follows("2", "3")
		}
	})
}

func TestLogMinerDDL(t *testing.T) {
	onMines(t, func(t *testing.T, m *mine) {
		m.create("T", "ID NUMBER(9), A NUMBER(9), PRIMARY KEY (ID)")
		m.sql("INSERT INTO @T (ID, A) VALUES (1, 1)")
		m.sync()
		m.sql("CREATE INDEX "+m.db+"I ON @T (A)", "ALTER TABLE @T ADD B VARCHAR2(9)", "INSERT INTO @T (ID, A, B) VALUES (2, 2, 'b')")
		m.follows("1|1|NULL", "2|2|b")
		m.sql("TRUNCATE TABLE @T", "INSERT INTO @T (ID, A) VALUES (3, 3)")
		m.follows("3|3|NULL")

		// Each is run while the job is behind, and then while it is not.
		steps := [][]string{
			{"ALTER TABLE @T ADD C NUMBER(9) DEFAULT 7", "3|4|NULL|7"},
			{"ALTER TABLE @T RENAME COLUMN B TO D", "3|5|NULL|7"},
			{"ALTER TABLE @T DROP COLUMN D", "3|6|7"},
			{"ALTER TABLE @T ADD B CLOB", "3|7|7|NULL"},
			{"ALTER TABLE @T DROP COLUMN C", "3|8|NULL"},
			{"ALTER TABLE @T RENAME COLUMN B TO D", "3|9|NULL"},
			{"ALTER TABLE @T ADD C NUMBER(9) DEFAULT 8", "3|10|NULL|8"},
		}
		for _, step := range steps[:4] {
			m.sql("UPDATE @T SET A = A + 1 WHERE ID = 3", step[0])
			m.sync()
			require.NoError(t, m.holds("T", step[1])(), step[0])
		}
		p := m.start("--mode", "combined")
		for _, step := range steps[4:] {
			m.sql("UPDATE @T SET A = A + 1 WHERE ID = 3", step[0])
			p.await(m.holds("T", step[1]))
		}
		m.create("N", "ID NUMBER(9), PRIMARY KEY (ID)")
		m.sql("INSERT INTO @N (ID) VALUES (1)")
		p.await(m.holds("N", "1"))
		p.stop()

		m.sql("UPDATE @N SET ID = 2 WHERE ID = 1", "DROP TABLE @T", `ALTER TABLE @N RENAME TO "`+m.db+`T"`, "INSERT INTO @T (ID) VALUES (4)")
		m.sync()
		require.NoError(t, m.holds("T", "2", "4")())
		m.sql("UPDATE @T SET ID = ID + 2 WHERE ID > 0") // for a moment, two rows have the key 4
		m.sync()
		require.NoError(t, m.holds("T", "4", "6")())
	})
}

func TestLogMinerTypes(t *testing.T) {
	onMines(t, func(t *testing.T, m *mine) {
		cases := [][4]string{ // the type, a value, and the lake's type and text
			{"NUMBER(18)", "-999999999999999999", "long", "-999999999999999999"},
			{"NUMBER(38)", "TO_NUMBER('" + strings.Repeat("9", 38) + "')", "decimal(38, 0)", strings.Repeat("9", 38)},
			{"NUMBER(5,4)", "TO_NUMBER('-0.05')", "decimal(5, 4)", "-0.0500"},
			{"TIMESTAMP(9)", "TIMESTAMP '1969-12-31 23:59:59.123456789'", "string", "1969-12-31 23:59:59.123456789"},
			{"TIMESTAMP(3) WITH TIME ZONE", "TIMESTAMP '2031-05-06 01:08:09 +02:30'", "timestamptz", "2031-05-05 22:38:09.000000"},
			{"NVARCHAR2(9)", `'\水😀'`, "string", `\水😀`},
			{"CHAR(3)", "'a'", "string", m.either("a  ", "a")},
			{"VARCHAR2(3)", "''", "string", m.either("NULL", "")},
		}
		if m.isOracle() {
			cases = append(cases, [][4]string{
				{"NUMBER", "TO_NUMBER('0.50')", "string", "0.5"},
				{"NUMBER(8,-2)", "1200", "long", "1200"},
				{"DATE", "TO_DATE('2031-05-06 07:08:09')", "timestamp", "2031-05-06 07:08:09.000000"},
				{"DATE", "TO_DATE('-0044-03-15 00:00:00')", "timestamp", "-0043-03-15 00:00:00.000000"},
				{"BINARY_DOUBLE", "TO_BINARY_DOUBLE('1.5E+000')", "double", "1.5"},
			}...)
		} else {
			cases = append(cases, [][4]string{
				{"BIGINT", "9007199254740993", "long", "9007199254740993"},
				{"DATE", "DATE '1969-05-06'", "date", "1969-05-06"},
				{"TIME(6)", "TIME '07:08:09.250000'", "string", "07:08:09.250000"},
			}...)
		}
		var definitions, names, values, shown string
		for i, c := range cases {
			name := fmt.Sprint(", C", i)
			definitions, names, values, shown = definitions+name+" "+c[0], names+name, values+", "+c[1], shown+"|"+c[3]
		}
		m.create("T", "ID NUMBER(9)"+definitions+", PRIMARY KEY (ID)")
		m.create("F", "ID TIMESTAMP(3), V "+m.either("BINARY_DOUBLE", "DOUBLE")+", B CLOB, PRIMARY KEY (ID)")
		insert := func(id int) {
			m.sql(fmt.Sprintf("INSERT INTO @T (ID%s) VALUES (%d%s)", names, id, values),
				fmt.Sprintf("INSERT INTO @F (ID, V, B) VALUES (TIMESTAMP '2031-05-06 07:08:0%d.5', %s, EMPTY_CLOB())", id, m.either("TO_BINARY_DOUBLE('0.123456789')", "0.123456789")))
		}
		insert(1)
		m.sync()
		insert(2)
		m.follows("1"+shown, "2"+shown)
		for i, column := range m.read(m.db + "T").Columns[1:] {
			assert.Equal(t, cases[i][2], column.Type, cases[i][0])
		}
		require.NoError(t, m.holds("F", "2031-05-06 07:08:01.500000|0.123456789|", "2031-05-06 07:08:02.500000|0.123456789|")())
		m.sql("UPDATE @T SET ID = 3 WHERE ID = 1", "DELETE FROM @T WHERE ID = 2")
		m.follows("3" + shown)
	})
}
