package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// market is the fault harness's workload for what lakesync derives: cascades, a mask, a filter, soft deletes, histories and a wide table.
type market struct {
	*fixture
	random *rand.Rand
}

var marketFlags = []string{
	"--projection", "users=*, MD5(email) AS email", "--filter", "orders=amount > 1", "--soft_delete_tables", "users", "--history_tables", "clock|enriched",
	"--wide_table", "enriched=SELECT o.id, o.amount, b.lvl, s.lvl AS seller_lvl FROM orders o JOIN users b ON b.id = o.buyer LEFT JOIN users s ON s.id = o.seller",
}

func newMarket(f *fixture, random *rand.Rand) *market {
	f.sql("CREATE TABLE users (id INT PRIMARY KEY, lvl INT, email VARCHAR(20))", "INSERT INTO users SELECT n, 0, CONCAT('secret-', n) FROM "+numbers(20),
		"CREATE TABLE orders (id INT PRIMARY KEY, buyer INT, seller INT, amount INT, "+
			"FOREIGN KEY (buyer) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE, FOREIGN KEY (seller) REFERENCES users (id) ON DELETE SET NULL ON UPDATE CASCADE)",
		"INSERT INTO orders SELECT n, 1 + n % 20, 1 + n % 7, n % 5 FROM "+numbers(100),
		"CREATE TABLE clock (id INT PRIMARY KEY, n INT)", "INSERT INTO clock VALUES (1, 0)")
	return &market{f, random}
}

// transaction returns the next one. Each advances the clock by one, and IGNORE skips a change that would break a constraint.
func (m *market) transaction() string {
	user, order, small := func() int { return m.random.IntN(30) }, m.random.IntN(150), m.random.IntN(5)
	change := pick(m.random,
		fmt.Sprintf("INSERT IGNORE INTO orders VALUES (%d, %d, %d, %d)", order, user(), user(), small),
		fmt.Sprintf("INSERT IGNORE INTO orders VALUES (%d, %d, NULL, %d)", order, user(), small),
		fmt.Sprintf("UPDATE orders SET amount = %d WHERE id = %d", small, order),
		fmt.Sprintf("UPDATE IGNORE orders SET buyer = %d WHERE id = %d", user(), order),
		fmt.Sprintf("INSERT IGNORE INTO users VALUES (%d, %d, 'secret-%d')", user(), small, order),
		fmt.Sprintf("UPDATE users SET lvl = %d WHERE id = %d", small, user()),
		fmt.Sprintf("UPDATE IGNORE users SET id = %d WHERE id = %d", user(), user()),
		fmt.Sprintf("DELETE FROM users WHERE id = %d AND lvl = %d", user(), small))
	return "BEGIN;" + change + ";UPDATE clock SET n = n + 1;COMMIT"
}

// audit requires, of a lake that has caught up, that each derived table has what the server's own SQL gives.
func (m *market) audit() {
	enriched := m.rowsOf("SELECT o.id, o.amount, b.lvl, COALESCE(s.lvl, '" + rig.Null + "') FROM $DB.orders o " +
		"JOIN $DB.users b ON b.id = o.buyer LEFT JOIN $DB.users s ON s.id = o.seller WHERE o.amount > 1")
	orders := m.rowsOf("SELECT id, buyer, COALESCE(seller, '" + rig.Null + "'), amount FROM $DB.orders WHERE amount > 1")
	require.NoError(m.t, m.checkCells("orders", "id,buyer,seller,amount", orders...))
	require.NoError(m.t, m.checkCells("enriched", "id,amount,lvl,seller_lvl", enriched...))
	require.NoError(m.t, m.checkCurrent("enriched", enriched...))

	users := slices.DeleteFunc(must(m.cells("users", "id", "lvl", "email", "_deleted")), func(row []string) bool { return row[3] == "true" })
	require.NoError(m.t, sameRows(m.rowsOf("SELECT id, lvl, MD5(email), 'false' FROM $DB.users"), users))
	require.NoError(m.t, m.lacks("secret-"))

	// The history begins wherever the copy found the clock. From then on it has each value once.
	ticks := m.versions("clock", "n")["1"]
	require.NotEmpty(m.t, ticks)
	last := must(strconv.Atoi(m.rowsOf("SELECT n FROM $DB.clock")[0]))
	for i, version := range ticks {
		require.Equal(m.t, strconv.Itoa(last-len(ticks)+1+i), version[0], "version %d of %d of the clock", i+1, len(ticks))
	}
}

func (m *market) rowsOf(query string) (rows []string) {
	for _, row := range m.query(query) {
		rows = append(rows, strings.Join(row, "|"))
	}
	return rows
}
