package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
)

// migration is one step of the benchmark.
type migration struct {
	name, statement string
	// flags are added to the job's from this step on.
	flags []string
	// fillsGhost has the statement followed by a copy of the orders into gh-ost's working table.
	fillsGhost bool
}

// migrations follow each other, on a table of orders that is called renamed in the end.
var migrations = []migration{
	{name: "A column with a default", statement: "ALTER TABLE shop.orders ADD priority INT NOT NULL DEFAULT 3"},
	{name: "NOT NULL, with no value changed", statement: "ALTER TABLE shop.orders MODIFY note VARCHAR(255) NOT NULL"},
	{name: "A smaller scale, and a number to text", statement: "ALTER TABLE shop.orders MODIFY amount DECIMAL(12,1) NOT NULL, MODIFY quantity VARCHAR(9) NOT NULL"},
	{name: "Another primary key", statement: `ALTER TABLE shop.orders DROP PRIMARY KEY, ADD PRIMARY KEY (id, customer_id)
		PARTITION BY RANGE (id) (PARTITION old VALUES LESS THAN (100000), PARTITION rest VALUES LESS THAN MAXVALUE)`},
	{name: "A dropped partition", statement: "ALTER TABLE shop.orders DROP PARTITION old"},
	{name: "A computed column", statement: "DO 0", flags: []string{"--computed_column", "year=year(created)"}},
	{name: "gh-ost fills its table", statement: "CREATE TABLE shop._orders_gho LIKE shop.orders; ALTER TABLE shop._orders_gho MODIFY priority BIGINT NOT NULL", fillsGhost: true},
	{name: "gh-ost cuts over", statement: "RENAME TABLE shop.orders TO shop._orders_del, shop._orders_gho TO shop.orders; DROP TABLE shop._orders_del"},
	{name: "RENAME TABLE", statement: "RENAME TABLE shop.orders TO shop.renamed"},
	{name: "A second shard", statement: "CREATE DATABASE shop2; CREATE TABLE shop2.renamed LIKE shop.renamed"},
	{name: "A column dropped in one shard", statement: "ALTER TABLE shop.renamed DROP email"},
}

func (m migration) apply(ctx context.Context, sh *shop) error {
	const chunk = 10_000
	_, err := sh.ExecContext(ctx, "SET sql_log_bin = 1; "+m.statement)
	for after := 0; m.fillsGhost && after < sh.made && err == nil; after += chunk {
		_, err = sh.ExecContext(ctx, fmt.Sprintf("SET sql_log_bin = 1; INSERT INTO shop._orders_gho SELECT * FROM shop.orders WHERE id > %d AND id <= %d", after, after+chunk))
	}
	return err
}

// benchMigrations times the run that follows each migration, and counts the bytes that the server sends it beside the new part of the binlog.
func benchMigrations(ctx context.Context, s *stage) error {
	sh, err := s.loadShop(ctx, newOrders(integerKey), *rows)
	if err != nil {
		return err
	}
	if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 0; UPDATE shop.orders SET note = '' WHERE note IS NULL"); err != nil {
		return err
	}
	t, flags := s.newTool("lakesync", sh), []string{"--until", "caught_up"}
	command := func() []string {
		command := t.sync(flags...)
		command[slices.Index(command, "database-name=shop")] += "2?"
		return command
	}
	run := func(m migration) error {
		before, err := sh.traffic(ctx)
		if err != nil {
			return err
		}
		if err := m.apply(ctx, sh); err != nil {
			return err
		}
		applied, err := sh.traffic(ctx)
		if err != nil {
			return err
		}
		flags = slices.Concat(flags, m.flags)
		cost, err := sh.measure(ctx, command())
		if err != nil {
			return err
		}
		after, err := sh.traffic(ctx)
		fmt.Printf("| %s | %.2f | %.3f | %.3f | %d |\n", m.name, cost.wall.Seconds(),
			float64(after.sent-applied.sent)/1e6, float64(applied.logged-before.logged)/1e6, cost.peakBytes>>20)
		return err
	}

	fmt.Printf("\n| %d orders | Seconds | MB from the source | MB of binlog | Peak MiB |\n|---|---|---|---|---|\n", *rows)
	for _, m := range slices.Concat([]migration{{name: "The first copy", statement: "DO 0"}}, migrations) {
		if err := run(m); err != nil {
			return err
		}
	}
	verify := command()
	verify[1] = "mysql_verify_database" // which fails on any difference
	_, err = sh.measure(ctx, verify)
	return err
}

// traffic is the bytes that a server has sent to its clients, and written to its binlog.
type traffic struct{ sent, logged int64 }

func (sh *shop) traffic(ctx context.Context) (t traffic, err error) {
	logs, err := sh.Rows(ctx, "SHOW BINARY LOGS")
	if err != nil {
		return t, err
	}
	for _, log := range logs {
		size, err := strconv.ParseInt(log[1], 10, 64)
		if err != nil {
			return t, err
		}
		t.logged += size
	}
	err = sh.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Bytes_sent'").Scan(new(string), &t.sent)
	return t, err
}
