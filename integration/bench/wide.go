package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lakesync/integration/rig"
)

const wideQuery = `SELECT o.id, o.amount, o.quantity, o.created, b.name AS buyer, b.level AS buyer_level, r.name AS region, p.name AS product, c.name AS channel
	FROM orders o JOIN users b ON o.buyer = b.id LEFT JOIN regions r ON b.region = r.id
	LEFT JOIN products p ON o.product = p.id LEFT JOIN channels c ON o.channel = c.id WHERE o.amount > 1`

// orderOf is a row of the orders, given SQL for its id and the number of users.
const orderOf = "%[1]s, 1 + CRC32(%[1]s) %% %[2]d, 1 + CRC32(-%[1]s) %% 1000, 1 + %[1]s %% 5, CRC32(%[1]s + 7) %% 100000 / 100, 1 + %[1]s %% 9, '2025-01-01' + INTERVAL %[1]s SECOND"

// loadStar makes a shop with ten orders for each user, and three small tables.
func (s *stage) loadStar(ctx context.Context, users int) (*shop, error) {
	server, err := s.newServer(ctx)
	if err != nil {
		return nil, err
	}
	statements := []string{
		"CREATE DATABASE shop; USE shop; CREATE TABLE channels (id INT PRIMARY KEY, name VARCHAR(20)); CREATE TABLE regions LIKE channels; CREATE TABLE products LIKE channels",
		"CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), level INT, region INT, email VARCHAR(40))",
		"CREATE TABLE orders (id BIGINT PRIMARY KEY, buyer INT, product INT, channel INT, amount DECIMAL(10,2), quantity INT, created DATETIME)",
		"INSERT INTO products WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000) SELECT i, CONCAT('product ', i) FROM n",
		"INSERT INTO regions SELECT id, CONCAT('region ', id) FROM products WHERE id <= 50; INSERT INTO channels SELECT id, CONCAT('channel ', id) FROM products WHERE id <= 5",
	}
	const million = "(SELECT %d + (a.id - 1) * 1000 + b.id AS n FROM products a STRAIGHT_JOIN products b ORDER BY n LIMIT %d) numbers"
	for done := 0; done < 10*users; done += 1e6 {
		if done < users {
			statements = append(statements, "INSERT INTO users SELECT n, CONCAT('user ', n), n % 5, 1 + CRC32(n) % 50, CONCAT(n, '@example.com') FROM "+fmt.Sprintf(million, done, min(users-done, 1e6)))
		}
		statements = append(statements, "INSERT INTO orders SELECT "+fmt.Sprintf(orderOf, "n", users)+" FROM "+fmt.Sprintf(million, done, min(10*users-done, 1e6)))
	}
	_, err = server.ExecContext(ctx, "SET sql_log_bin = 0; "+strings.Join(statements, "; ")+"; FLUSH TABLES orders, users FOR EXPORT; UNLOCK TABLES")
	sh := &shop{Server: server, orders: newOrders(integerKey)}
	sh.made = 10 * users
	return sh, err
}

// changeStar logs transactions that each update 5 scattered orders, delete 1, insert 3, and change the level of a user.
func (sh *shop) changeStar(ctx context.Context, changes, users int) error {
	for left := changes / changesPerTransaction; left > 0; {
		var batch strings.Builder
		for ; left > 0 && batch.Len() < 1<<18; left-- {
			old := func() int { return 1 + sh.random.IntN(sh.made) }
			fresh := func() string {
				sh.made++
				return fmt.Sprintf(orderOf, fmt.Sprint(sh.made), users)
			}
			fmt.Fprintf(&batch, `BEGIN; UPDATE shop.orders SET amount = amount + 1 WHERE id IN (%d, %d, %d, %d, %d); DELETE FROM shop.orders WHERE id = %d;
				INSERT INTO shop.orders VALUES (%s), (%s), (%s); UPDATE shop.users SET level = level + 1 WHERE id = %d; COMMIT;`,
				old(), old(), old(), old(), old(), old(), fresh(), fresh(), fresh(), 1+sh.random.IntN(users))
		}
		if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 1; "+batch.String()); err != nil {
			return err
		}
	}
	return nil
}

// benchWide builds a wide table of ten times the orders from the lake, beside DuckDB, and then keeps it up to date.
func benchWide(ctx context.Context, s *stage) error {
	sh, err := s.loadStar(ctx, *rows)
	if err != nil {
		return err
	}
	plain, t := s.lakesync("lakesync", sh), s.lakesync("lakesync", sh, "--wide_table", "wide="+wideQuery)
	plain.checksum, t.checksum = nil, nil
	if err := errors.Join(plain.afresh(ctx, &result{}), os.Rename(t.dir, t.dir+".copied")); err != nil {
		return err
	}
	duck, built := result{name: "DuckDB", rows: sh.made}, result{name: "lakesync", rows: sh.made}
	join := []string{
		rig.Tool("python", "bin", "python"), "integration/reader/duck_join.py", filepath.Join(t.dir, "ods"), wideQuery, filepath.Join(t.dir, "wide.parquet"),
		"orders", "users", "regions", "products", "channels",
	}
	for range *runs {
		err := errors.Join(os.RemoveAll(t.dir), os.CopyFS(t.dir, os.DirFS(t.dir+".copied")), t.forget(), t.time(ctx, join, &duck), t.forget(), t.time(ctx, t.catchUp(), &built))
		if err != nil {
			return err
		}
	}
	report("The first build", duck, built)

	few, many := result{name: "100 changes", rows: 100}, result{name: "catch-up", rows: *rows / 2}
	for i, r := range slices.Concat([]*result{{rows: 10_000}}, slices.Repeat([]*result{&few}, *runs), []*result{&many}) {
		if err := errors.Join(sh.changeStar(ctx, r.rows, *rows), t.time(ctx, t.catchUp(), r)); err != nil {
			return err
		}
		if i == 0 {
			r.name = "10,000 changes, cold cache"
			reportCosts("The first changes", *r)
		}
	}
	report("Cron", built, few)
	spread := result{name: "five changes that reach every row", rows: sh.made}
	if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 1; UPDATE shop.channels SET name = UPPER(name)"); err != nil {
		return err
	}
	if err := t.time(ctx, t.catchUp(), &spread); err != nil {
		return err
	}
	reportCosts("Changes", many, spread)
	return t.run(ctx, slices.Replace(t.sync("--wide_table", "wide="+wideQuery), 1, 2, "mysql_verify_database"))
}
