package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
)

// benchAlters counts what schema changes cost a catch-up.
func benchAlters(ctx context.Context, s *stage) error {
	fmt.Print("\n| Catch-up | Commits, with the job record's | MB written | CPU seconds |\n|---|---|---|---|\n")
	tables, err := s.newSmallTables(ctx, 31, inShop)
	if err != nil {
		return err
	}
	err = s.lakesync("tables", tables.shop).countCommits(ctx, "31 tables, with 10 ALTERs of one", func() error {
		for i := range 10 {
			if err := tables.onEach(ctx, changeOneOrder); err != nil {
				return err
			}
			if _, err := tables.ExecContext(ctx, fmt.Sprintf("SET sql_log_bin = 1; ALTER TABLE %s ADD extra_%d INT", tables.names[0], i)); err != nil {
				return err
			}
		}
		return tables.onEach(ctx, changeOneOrder)
	})
	if err != nil {
		return err
	}

	shards, err := s.newSmallTables(ctx, 512, func(i int) (string, string) { return fmt.Sprint("shop_", i), "orders" })
	if err != nil {
		return err
	}
	t := s.lakesync("shards", shards.shop)
	line := t.copy()
	line[slices.Index(line, "database-name=shop")] = `database-name=shop_\d+`
	t.copy = func() []string { return slices.Clone(line) }
	return t.countCommits(ctx, "A change and an ADD COLUMN in each of 512 shards", func() error {
		return shards.onEach(ctx, changeOneOrder+"; ALTER TABLE $T ADD extra INT")
	})
}

// countCommits makes the first copy, and prints a row for the catch-up on some changes.
func (t *tool) countCommits(ctx context.Context, name string, change func() error) error {
	var before int
	results, err := t.runSteps(ctx, 1, step{"copy", nothing}, step{name, func() (err error) {
		if before, err = t.commits(); err != nil {
			return err
		}
		return change()
	}})
	if err != nil {
		return err
	}
	after, err := t.commits()
	if err != nil {
		return err
	}
	m := results[1].runs[0]
	fmt.Printf("| %s | %d | %.1f | %.2f |\n", name, after-before, float64(m.writtenBytes)/1e6, m.cpu.Seconds())
	return t.verifyAll(ctx)
}

// commits counts those of all tables so far.
func (t *tool) commits() (commits int, err error) {
	tables, err := filepath.Glob(t.table("*"))
	for _, location := range tables {
		version, err := currentVersion(location)
		if err != nil {
			return 0, err
		}
		commits += version
	}
	return commits, err
}
