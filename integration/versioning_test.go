package integration

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMariaDBSystemVersionedTablesSyncTheirCurrentRows(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	const period = "since TIMESTAMP(6) AS ROW START, till TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (since, till)"
	f.flags = []string{"--keyless_tables", "sync", "--excluding_columns", `trimmed\.till`, "--changelog_tables", "implicit"}
	f.sql("CREATE TABLE implicit (id INT PRIMARY KEY, v INT, seen INT WITHOUT SYSTEM VERSIONING, body TEXT, UNIQUE (body)) WITH SYSTEM VERSIONING",
		"CREATE TABLE explicit (id INT PRIMARY KEY, "+period+", v INT, seen INT) WITH SYSTEM VERSIONING PARTITION BY SYSTEM_TIME",
		"CREATE TABLE trimmed LIKE explicit", "CREATE TABLE bag (id INT, v INT, seen INT) WITH SYSTEM VERSIONING",
		"CREATE TABLE later (id INT PRIMARY KEY, v INT, seen INT)")
	tables := []string{"implicit", "explicit", "bag", "later"}
	each := func(statements ...string) {
		for _, table := range append(tables, "trimmed") {
			for _, statement := range statements {
				f.sql("SET system_versioning_alter_history = KEEP", fmt.Sprintf(statement, table))
			}
		}
	}
	each("INSERT INTO %s (id, v) VALUES (1, 1), (2, 2), (3, 3), (4, 4)", "UPDATE %s SET v = 20 WHERE id = 2", "DELETE FROM %s WHERE id = 3")
	f.sync(chunkSize(1)...)
	f.requireEqual(tables...)
	assert.Equal(t, []string{"id"}, f.read("explicit").Key)

	f.sql("ALTER TABLE later ADD SYSTEM VERSIONING")
	assert.Equal(t, []string{"later"}, f.sync().copiedAgain())

	each("UPDATE %s SET v = 10 WHERE id = 1", "UPDATE %s SET seen = 1 WHERE id = 2", "DELETE FROM %s WHERE id = 4", "INSERT INTO %s (id, v) VALUES (3, 30)",
		"DELETE HISTORY FROM %s", "ALTER TABLE %s ADD w INT", "UPDATE %s SET id = 5, w = 5 WHERE id = 2", "REPLACE INTO %s (id, v) VALUES (3, 31)")
	f.sql("SET system_versioning_insert_history = ON", "INSERT INTO implicit (id, v, row_start, row_end) VALUES (1, -1, '2001-01-01', '2002-01-01')")
	assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
	f.requireEqual(tables...)
	f.requireCells("trimmed", []string{"id", "v"}, "1|10", "3|31", "5|20")
	f.requireCells("implicit_changelog", []string{"sequence", "operation"}, "1|update", "2|update", "3|delete", "4|insert", "5|update", "6|delete", "7|insert")
	f.verify().exits(0)

	f.sql("SET system_versioning_alter_history = KEEP", "ALTER TABLE later DROP SYSTEM VERSIONING", "UPDATE later SET v = 0",
		"ALTER TABLE bag DROP SYSTEM VERSIONING", "ALTER TABLE bag ADD since TIMESTAMP(6) AS ROW START, ADD till TIMESTAMP(6) AS ROW END, ADD PERIOD FOR SYSTEM_TIME (since, till), ADD SYSTEM VERSIONING")
	f.sync("--recopy", "bag") // to confirm that its new column till is wanted, although trimmed excludes one
	each("DELETE FROM %s WHERE id = 1", "UPDATE %s SET v = 7")
	assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
	f.requireEqual(tables...)
}

func TestMariaDBVersionsByTransactionAreRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.private(t)) // or every other test would meet its statements in the binlog
	f.sql(`CREATE TABLE t (id INT PRIMARY KEY, since BIGINT UNSIGNED AS ROW START, till BIGINT UNSIGNED AS ROW END,
		PERIOD FOR SYSTEM_TIME (since, till)) WITH SYSTEM VERSIONING`, "INSERT INTO t (id) VALUES (1)")
	assert.Contains(t, f.startBounded().exits(1).stderr.String(), "version it by TIMESTAMP(6) columns instead")
	f.sql("SET system_versioning_alter_history = KEEP",
		"ALTER TABLE t DROP SYSTEM VERSIONING, DROP PERIOD FOR SYSTEM_TIME, DROP since, DROP till", "ALTER TABLE t ADD SYSTEM VERSIONING")
	f.sync()
	f.requireEqual("t")
}

func TestMariaDBKeyWithoutOverlaps(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.shared(t))
	f.flags = []string{"--keyless_tables", "sync"}
	const columns = "room INT NOT NULL, since DATE, till DATE, guest TEXT, PERIOD FOR stay (since, till)"
	f.sql("CREATE TABLE t ("+columns+", PRIMARY KEY (room, stay WITHOUT OVERLAPS))",
		"CREATE TABLE audited ("+columns+", UNIQUE (room, stay WITHOUT OVERLAPS)) WITH SYSTEM VERSIONING")
	each := func(statement string) {
		f.sql("SET system_versioning_alter_history = KEEP", fmt.Sprintf(statement, "t"), fmt.Sprintf(statement, "audited"))
	}
	each("INSERT INTO %s VALUES (1, '2031-01-01', '2031-02-01', 'a'), (1, '2031-02-01', '2031-03-01', 'b'), (2, '2031-01-01', '2031-03-01', 'c')")
	f.sync(chunkSize(1)...)
	f.requireEqual("t", "audited")
	assert.ElementsMatch(t, []string{"room", "since", "till"}, f.read("t").Key)

	each("UPDATE %s FOR PORTION OF stay FROM '2031-01-10' TO '2031-02-10' SET guest = 'd' WHERE room = 1")
	each("DELETE FROM %s FOR PORTION OF stay FROM '2031-01-20' TO '2031-01-25'")
	each("ALTER TABLE %s ADD paid INT")
	each("UPDATE %s SET paid = 1 WHERE room = 2")
	assert.Zero(t, f.sync("--output", "json").summary().CopiedRows)
	f.requireEqual("t", "audited")
	f.verify().exits(0)
}

// copiedAgain returns the tables that a run says it has copied again.
func (p *process) copiedAgain() (tables []string) {
	for _, match := range regexp.MustCompile(`copying the table again" table=\S+?\.(\w+)`).FindAllStringSubmatch(p.stderr.String(), -1) {
		tables = append(tables, match[1])
	}
	return tables
}
