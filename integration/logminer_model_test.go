package integration

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// shop is a seeded workload of interleaved transactions, which knows the rows that they leave.
// No two of its clerks touch one row, so that none waits for another.
type shop struct {
	*mine
	random *rand.Rand
	clerks [4]clerk
	lastID int
	// states has each set of rows that a commit has left a table with.
	states map[string]bool
}

type clerk struct {
	conn                          *sql.Conn
	tx                            *sql.Tx
	committed, pending, savepoint stock
}

// stock has each row as the lake is to show it. Its first cell is its id.
type stock map[shopKey][]string

type shopKey struct {
	table string
	id    int
}

// BAG has no key.
var shopTables = map[string][]string{"ITEMS": {"KIND", "NAME", "PRICE", "SEEN", "TAG"}, "DOCS": {"NAME", "BODY", "PICTURE"}, "BAG": {"PRICE"}}

var shopTableNames = slices.Sorted(maps.Keys(shopTables))

func (m *mine) openShop() *shop {
	m.create("ITEMS", "ID NUMBER(9), KIND VARCHAR2(9), NAME VARCHAR2(4000), PRICE NUMBER(12,2), SEEN TIMESTAMP(6), TAG "+m.either("RAW", "VARBINARY")+"(9), PRIMARY KEY (KIND, ID)")
	m.create("DOCS", "ID NUMBER(9), NAME VARCHAR2(4000), BODY CLOB, PICTURE BLOB, PRIMARY KEY (ID)")
	m.create("BAG", "ID NUMBER(9), PRICE NUMBER(12,2)")
	s := &shop{mine: m, random: rand.New(rand.NewPCG(*seed, 12)), states: map[string]bool{}}
	for i := range s.clerks {
		s.clerks[i] = clerk{conn: m.connect(), committed: stock{}}
	}
	m.defers(func() { s.endAll(false) })
	s.note()
	return s
}

// value returns one for a column: as SQL, as its parameter if it has one, and as the lake shows it.
func (s *shop) value(column string) (expression string, args []any, shown string) {
	n := s.random.IntN(1000)
	// Some are long enough for the log to cut them, at times inside a character.
	text := strings.Repeat("it's é水, and ", 1+[]int{0, 0, 1, 230}[s.random.IntN(4)]) + fmt.Sprint(n)
	switch {
	case column == "KIND":
		return "?", []any{fmt.Sprint("k", n%3)}, fmt.Sprint("k", n%3)
	case n%7 == 0:
		return "NULL", nil, "NULL"
	case column == "PRICE":
		shown = fmt.Sprintf("%s%d.%02d", []string{"", "-"}[n%2], n%3*n, 10+n%90)
		return "TO_NUMBER('" + shown + "')", nil, shown
	case column == "SEEN":
		shown = fmt.Sprintf("2031-05-06 07:08:09.%03d000", n%4*250)
		return "TIMESTAMP '" + shown + "'", nil, shown
	case column == "TAG":
		text = text[len(text)-5:]
		fallthrough
	case column == "PICTURE":
		return "?", []any{[]byte(text)}, hex.EncodeToString([]byte(text))
	}
	return "?", []any{text}, text
}

// work takes some steps, each by any clerk. It leaves transactions open.
func (s *shop) work(steps int) {
	for range steps {
		c := &s.clerks[s.random.IntN(len(s.clerks))]
		if c.tx == nil {
			c.tx, c.pending, c.savepoint = must(c.conn.BeginTx(context.Background(), nil)), maps.Clone(c.committed), nil
		}
		switch n := s.random.IntN(100); {
		case n < 12:
			s.end(c, true)
		case n < 14:
			s.end(c, false)
		case n < 22:
			s.do(c, "SAVEPOINT HERE")
			c.savepoint = maps.Clone(c.pending)
		case n < 30 && c.savepoint != nil:
			s.do(c, "ROLLBACK TO SAVEPOINT HERE")
			c.pending = maps.Clone(c.savepoint)
		default:
			s.change(c)
		}
	}
}

func (s *shop) do(c *clerk, statement string, args ...any) {
	require.NoError(s.t, s.exec(c.tx, statement, args...))
}

func (s *shop) change(c *clerk) {
	keys := slices.SortedFunc(maps.Keys(c.pending), func(a, b shopKey) int { return cmp.Compare(a.id, b.id) })
	s.lastID++
	n := s.random.IntN(10)
	if n < 4 || keys == nil {
		table := shopTableNames[s.random.IntN(len(shopTables))]
		row, expressions, args := []string{fmt.Sprint(s.lastID)}, "", []any{}
		for _, column := range shopTables[table] {
			expression, arg, shown := s.value(column)
			row, expressions, args = append(row, shown), expressions+", "+expression, append(args, arg...)
		}
		s.do(c, fmt.Sprintf("INSERT INTO @%s (ID, %s) VALUES (%d%s)", table, strings.Join(shopTables[table], ", "), s.lastID, expressions), args...)
		c.pending[shopKey{table, s.lastID}] = row
		return
	}
	key := keys[s.random.IntN(len(keys))]
	row, where := slices.Clone(c.pending[key]), fmt.Sprint(" WHERE ID = ", key.id)
	delete(c.pending, key)
	switch n {
	case 4:
		s.do(c, "DELETE FROM @"+key.table+where)
		return
	case 5:
		key.id, row[0] = s.lastID, fmt.Sprint(s.lastID)
		s.do(c, "UPDATE @"+key.table+" SET ID = "+row[0]+where)
	default:
		i := s.random.IntN(len(row) - 1)
		expression, args, shown := s.value(shopTables[key.table][i])
		s.do(c, "UPDATE @"+key.table+" SET "+shopTables[key.table][i]+" = "+expression+where, args...)
		row[1+i] = shown
	}
	c.pending[key] = row
}

func (s *shop) end(c *clerk, commit bool) {
	if commit {
		require.NoError(s.t, c.tx.Commit())
		c.committed = c.pending
		s.note()
	} else {
		require.NoError(s.t, c.tx.Rollback())
	}
	c.tx = nil
}

func (s *shop) endAll(commit bool) {
	for i := range s.clerks {
		if s.clerks[i].tx != nil {
			s.end(&s.clerks[i], commit)
		}
	}
}

func (s *shop) rows(table string) (rows []string) {
	for _, c := range s.clerks {
		for key, row := range c.committed {
			if key.table == table {
				rows = append(rows, strings.Join(row, "|"))
			}
		}
	}
	return rows
}

func stateOf(table string, rows []string) string {
	return fmt.Sprintf("%s %x", table, sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(rows)), "\n"))))
}

func (s *shop) note() {
	for table := range shopTables {
		s.states[stateOf(table, s.rows(table))] = true
	}
}

func (s *shop) isEqual() (err error) {
	for table := range shopTables {
		err = errors.Join(err, s.holds(table, s.rows(table)...)())
	}
	return err
}

// requireBoundaries checks that the latest snapshots which say they are consistent are each as some commit left the table.
func (s *shop) requireBoundaries() {
	for table := range shopTables {
		var checked int
		for _, snapshot := range slices.Backward(s.read(s.db + table).Snapshots) {
			if snapshot.Summary["lakesync.consistent"] == "true" && checked < 8 {
				var rows []string
				for _, row := range must(s.scan(s.db+table, rig.Scan{Snapshot: snapshot.ID})).Rows {
					rows = append(rows, strings.ReplaceAll(strings.Join(row, "|"), rig.Null, "NULL"))
				}
				require.True(s.t, s.states[stateOf(table, rows)], "no commit left %s as it is at %v", table, snapshot.Summary)
				checked++
			}
		}
		require.Positive(s.t, checked)
	}
}
