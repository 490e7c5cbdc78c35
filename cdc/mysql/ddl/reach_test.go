package ddl

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"lakesync/cdc"
	"lakesync/schema"
)

func TestStatementsThatMayWriteOtherTables(t *testing.T) {
	for sql, want := range map[string]bool{
		"INSERT INTO mysql.rds_heartbeat2(id, value) values (1,1539) ON DUPLICATE KEY UPDATE value = 1539": false,
		"DELETE FROM mysql.rds_sysinfo WHERE name IN ('a', 'f(')":                                          false,
		"UPDATE mysql.beat SET at = NOW()":                                                                 false,
		"UPDATE mysql.beat SET at = shop.f()":                                                              true,
		"UPDATE mysql.beat SET at = beat()":                                                                true,
		"INSERT INTO mysql.beat SELECT * FROM shop.v":                                                      true,
		"UPDATE mysql.beat, shop.t SET v = 1":                                                              true,
		"INSERT INTO t VALUES (1)":                                                                         true,
		"CREATE TABLE t (id INT)":                                                                          false,
		"CREATE TABLE t (SELECT f())":                                                                      true,
	} {
		assert.Equal(t, want, Parse(sql, "shop", Dialect{MariaDB: true}).MayWriteOthers, sql)
	}
}

func TestRenamesGoFromATablesFirstNameToItsLast(t *testing.T) {
	name := func(table string) schema.Name { return schema.Name{Database: "shop", Table: table} }
	renamed := func(from, to string) cdc.Rename { return cdc.Rename{From: name(from), To: name(to), Intact: true} }
	for sql, want := range map[string][]cdc.Rename{
		"RENAME TABLE a TO b, c TO a":                       {renamed("a", "b"), renamed("c", "a")},
		"RENAME TABLE a TO x, b TO a, x TO b":               {renamed("a", "b"), renamed("b", "a")},
		"RENAME TABLE a TO x, x TO a":                       nil,
		"ALTER TABLE a ADD v INT, RENAME TO b":              {{From: name("a"), To: name("b")}},
		"ALTER TABLE a RENAME COLUMN v TO w":                nil,
		"ALTER TABLE a EXCHANGE PARTITION p WITH TABLE b":   nil,
		"CREATE TABLE IF NOT EXISTS a (id INT PRIMARY KEY)": {{To: name("a")}},
	} {
		assert.ElementsMatch(t, want, Parse(sql, "shop", Dialect{}).Renames, sql)
	}
}
