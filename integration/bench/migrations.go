package main

import (
	"context"
	"fmt"
	"slices"
)

// migrations follow each other, on a table of orders that is called renamed in the end.
var migrations = []struct {
	name, statement string
	// flags are added to the job's from this step on.
	flags []string
}{
	{name: "A column with a default", statement: "ALTER TABLE shop.orders ADD priority INT NOT NULL DEFAULT 3"},
	{name: "NOT NULL, with no value changed", statement: "ALTER TABLE shop.orders MODIFY note VARCHAR(255) NOT NULL"},
	{name: "A smaller scale, and a number to text", statement: "ALTER TABLE shop.orders MODIFY amount DECIMAL(12,1) NOT NULL, MODIFY quantity VARCHAR(9) NOT NULL"},
	{name: "Another primary key", statement: `ALTER TABLE shop.orders DROP PRIMARY KEY, ADD PRIMARY KEY (id, customer_id)
		PARTITION BY RANGE (id) (PARTITION old VALUES LESS THAN (100000), PARTITION rest VALUES LESS THAN MAXVALUE)`},
	{name: "A dropped partition", statement: "ALTER TABLE shop.orders DROP PARTITION old"},
	{name: "A computed column", statement: "DO 0", flags: []string{"--computed_column", "year=year(created)"}},
	{name: "RENAME TABLE", statement: "RENAME TABLE shop.orders TO shop.renamed"},
}

// benchMigrations times the run that follows each migration, and counts the bytes that the server sends it.
func benchMigrations(ctx context.Context, s *stage) error {
	sh, err := s.loadShop(ctx, newOrders(integerKey), *rows)
	if err != nil {
		return err
	}
	if _, err := sh.ExecContext(ctx, "UPDATE shop.orders SET note = '' WHERE note IS NULL"); err != nil {
		return err
	}
	t, flags := s.newTool("lakesync", sh), []string{"--until", "caught_up"}
	run := func(name string) error {
		before, err := sh.bytesSent(ctx)
		if err != nil {
			return err
		}
		m, err := sh.measure(ctx, t.sync(flags...))
		if err != nil {
			return err
		}
		after, err := sh.bytesSent(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %.2f | %.3f | %d |\n", name, m.wall.Seconds(), float64(after-before)/1e6, m.peakBytes>>20)
		verify := t.sync(flags...)
		verify[1] = "mysql_verify_database" // which fails on any difference
		_, err = sh.measure(ctx, verify)
		return err
	}

	fmt.Printf("\n| %d orders | Seconds | MB from the source | Peak MiB |\n|---|---|---|---|\n", *rows)
	if err := run("The first copy"); err != nil {
		return err
	}
	for _, m := range migrations {
		if _, err := sh.ExecContext(ctx, m.statement); err != nil {
			return err
		}
		flags = slices.Concat(flags, m.flags)
		if err := run(m.name); err != nil {
			return err
		}
	}
	return nil
}

func (sh *shop) bytesSent(ctx context.Context) (bytes int64, err error) {
	err = sh.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Bytes_sent'").Scan(new(string), &bytes)
	return bytes, err
}
