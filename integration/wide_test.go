package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
	"lakesync/integration/testseed"
)

func TestMySQLWideTables(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID, mariaDB}, func(t *testing.T, f *flavor) { runScripts(t, f, nil, "testdata/wide") })
}

// wideQueries are in SQL that the servers take too.
var wideQueries = map[string]string{
	"star": "SELECT o.id, o.amount, b.lvl AS buyer_level, s.lvl AS seller_level, r.name AS region FROM orders o JOIN users b ON o.buyer = b.id " +
		"LEFT JOIN users s ON s.id = o.seller LEFT JOIN regions r ON b.region = r.code WHERE o.amount > 1",
	"priced": "SELECT o.id, o.amount * p.price AS total, r.name FROM orders o LEFT JOIN users b ON b.id = o.buyer " +
		"JOIN prices p ON p.product = o.product AND p.region = b.region LEFT JOIN regions r ON r.code = p.region",
	"bosses":   "SELECT u.id, m.id AS boss, mm.lvl FROM users u LEFT JOIN users m ON m.id = u.boss LEFT JOIN users mm ON mm.id = m.boss WHERE COALESCE(m.lvl, 0) <> 2",
	"unpriced": "SELECT o.id FROM orders o LEFT JOIN prices p ON p.product = o.product AND p.region = 'r1' WHERE p.product IS NULL",
}

// wideStatement returns one that may break a constraint. MySQL's collation takes the regions r1 and R1 for one.
func wideStatement(random *rand.Rand) string {
	n := func(limit int) int { return random.IntN(limit) }
	region := func() string { return fmt.Sprintf("'%c%d'", "rrR"[n(3)], n(3)) }
	statements := []string{
		fmt.Sprintf("INSERT INTO orders VALUES (%d, %d, %d, %d, %d, 0)", n(60), n(12), n(12), n(3), n(5)),
		fmt.Sprintf("INSERT INTO orders VALUES (%d, %d, NULL, %d, %d, 0)", n(60), n(12), n(3), n(5)),
		fmt.Sprintf("UPDATE orders SET amount = %d, buyer = %d WHERE id %% 7 = %d", n(5), n(12), n(7)),
		fmt.Sprintf("UPDATE orders SET id = %d, unused = unused + 1 WHERE id = %d", n(60), n(60)),
		fmt.Sprintf("DELETE FROM orders WHERE id = %d", n(60)),
		fmt.Sprintf("INSERT INTO users VALUES (%d, %d, %s, %d)", n(12), n(4), region(), n(12)),
		fmt.Sprintf("INSERT INTO users VALUES (%d, %d, %s, NULL)", n(12), n(4), region()),
		fmt.Sprintf("UPDATE users SET lvl = %d, region = %s, boss = %d WHERE id = %d", n(4), region(), n(12), n(12)),
		fmt.Sprintf("UPDATE users SET id = %d WHERE id = %d", n(12), n(12)),
		fmt.Sprintf("DELETE FROM users WHERE id = %d", n(24)),
		fmt.Sprintf("INSERT INTO regions VALUES (%s, 'n%d')", region(), n(9)),
		fmt.Sprintf("UPDATE regions SET code = %s, name = 'n%d' WHERE code = %s", region(), n(9), region()),
		fmt.Sprintf("INSERT INTO prices VALUES (%d, %s, %d)", n(3), region(), n(9)),
		fmt.Sprintf("DELETE FROM prices WHERE product = %d AND region = %s", n(3), region()),
	}
	if n(150) == 0 {
		return "TRUNCATE TABLE " + []string{"regions", "prices"}[n(2)]
	}
	return statements[n(len(statements))]
}

// The server runs the same SQL into a table, which a last run syncs. So the two results are read alike.
func TestConformanceWideTablesEqualTheServersOwnJoinThroughKills(t *testing.T) {
	conform(t, func(t *testing.T, o *origin) {
		o.sql("CREATE TABLE regions (code VARCHAR(4) PRIMARY KEY, name VARCHAR(9))", "CREATE TABLE users (id INT PRIMARY KEY, lvl INT, region VARCHAR(4), boss BIGINT)",
			"CREATE TABLE prices (product INT, region VARCHAR(4), price INT, PRIMARY KEY (product, region))",
			"CREATE TABLE orders (id INT PRIMARY KEY, buyer BIGINT, seller INT, product INT, amount INT, unused INT, FOREIGN KEY (seller) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE)")
		flags := []string{"--history_tables", "star", "--changelog_tables", "priced"}
		for name, query := range wideQueries {
			flags = append(flags, "--wide_table", name+"="+query)
		}
		random := testseed.Rand(t, 0)
		for round := range 3 {
			for range 2 {
				p := o.start(flags...)
				p.awaitLog("msg=syncing")
				for range 100 + random.IntN(50) {
					_ = o.try(wideStatement(random)) // one that breaks a constraint changes nothing
					time.Sleep(2 * time.Millisecond)
				}
				p.kill()
			}
			for name, query := range wideQueries {
				table := fmt.Sprint(name, "_", round)
				o.sql("CREATE TABLE "+table+" AS "+query, "ALTER TABLE "+table+" ADD PRIMARY KEY (id)")
			}
			o.sync(flags...)
			for name := range wideQueries {
				lake := o.read(name)
				assert.Empty(t, rig.DiffRows(o.read(fmt.Sprint(name, "_", round)).Rows, lake.Rows), name)
				assert.Equal(t, "true", head(lake)["lakesync.consistent"], name)
			}
		}
		require.NotEmpty(t, o.read("star_history").Rows)
		assert.Contains(t, o.verify(flags...).exits(0).stdout.String(), "star: equal")
	})
}

// Neither the users nor the rows of the one region fit in the least memory.
func TestMySQLAWideTableOfTablesThatDoNotFitInMemory(t *testing.T) {
	t.Parallel()
	const rows = 100_000
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE regions (id INT PRIMARY KEY, name VARCHAR(9))", "INSERT INTO regions VALUES (1, 'north')",
		"CREATE TABLE users (id INT PRIMARY KEY, region INT, bio TEXT)", "INSERT INTO users SELECT n, 1, REPEAT(MD5(n), 16) FROM "+numbers(rows),
		"CREATE TABLE orders (id INT PRIMARY KEY, buyer INT)", fmt.Sprintf("INSERT INTO orders SELECT n, 1 + n * 7919 %% %d FROM %s", rows, numbers(rows)))
	f.sync()
	flags := []string{"--memory_limit", "128MiB", "--wide_table",
		"w=SELECT o.id, SUBSTRING(u.bio, 1, 4) AS bio, r.name FROM orders o JOIN users u ON u.id = o.buyer JOIN regions r ON r.id = u.region"}
	assert.Contains(t, f.sync(flags...).stdout.String(), "opied 0 rows")
	f.sql("UPDATE regions SET name = 'south'")
	f.sync(flags...)

	var want []string
	for _, row := range f.query("SELECT o.id, LEFT(u.bio, 4), 'south' FROM " + f.db + ".orders o JOIN " + f.db + ".users u ON u.id = o.buyer") {
		want = append(want, strings.Join(row, "|"))
	}
	require.Len(t, want, rows)
	require.NoError(t, sameRows(want, f.read("w").Rows))
}

// One run meets all of the changes. PostgreSQL has the new users in the truncation's own transaction.
func TestConformanceALookupJoinFindsWhatATruncatedTableHadAtTheTime(t *testing.T) {
	conform(t, func(t *testing.T, o *origin) {
		flags := []string{"--wide_table", "w=SELECT o.id, u.lvl FROM orders o JOIN users FOR SYSTEM_TIME AS OF o.proc_time u ON u.id = o.buyer"}
		o.sql("CREATE TABLE users (id INT PRIMARY KEY, lvl INT)", "CREATE TABLE orders (id INT PRIMARY KEY, buyer INT)", "INSERT INTO users VALUES (1, 1)")
		o.sync(flags...)
		o.sql("INSERT INTO orders VALUES (1, 1)")
		o.sql("BEGIN", "TRUNCATE TABLE users", "INSERT INTO users VALUES (1, 2)", "COMMIT")
		o.sql("INSERT INTO orders VALUES (2, 1), (3, 2)")
		o.sql("INSERT INTO users VALUES (2, 3)")
		o.sync(flags...)
		require.NoError(t, o.checkCells("w", "id,lvl", "1|1", "2|2"))
	})
}
