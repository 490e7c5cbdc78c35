package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// keepingPast returns a sync that is checked by verifying it, since the readers' checksums would count its tombstones.
func (s *stage) keepingPast(name string, sh *shop, flags ...string) *tool {
	t := s.lakesync(name, sh, flags...)
	t.checksum, t.verify = nil, slices.Replace(t.sync(flags...), 1, 2, "mysql_verify_database")
	return t
}

// benchPast sets soft deletes and a history beside a plain sync.
func benchPast(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err == nil {
		_, _, err = contest(ctx, s.lakesync("plain", sh), s.keepingPast("soft deletes", sh, "--soft_delete_tables", "orders"), s.keepingPast("history", sh, "--history_tables", "orders"))
	}
	return err
}

// benchHistoryLength times the same run when each row has one version, and when it has ten. Random keys let no bounds help.
func benchHistoryLength(ctx context.Context, s *stage) error {
	const changes = 10_000
	sh, err := s.newShop(ctx, uuidKey, *rows/4)
	if err != nil {
		return err
	}
	t := s.keepingPast("lakesync", sh, "--history_tables", "orders")
	short, long := result{name: "1 version a row", rows: changes}, result{name: "10 versions a row", rows: changes}
	if err := t.afresh(ctx, &result{}); err != nil {
		return err
	}
	for _, r := range []*result{&short, &long} {
		for i := 1; r == &long && i < 10; i++ {
			if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 1; UPDATE shop.orders SET quantity = quantity + 1"); err != nil {
				return err
			}
			if err := t.run(ctx, t.catchUp()); err != nil {
				return err
			}
		}
		for range *runs {
			if err := errors.Join(sh.change(ctx, changes), t.forget(), t.time(ctx, t.catchUp(), r)); err != nil {
				return err
			}
		}
	}
	report("A run with a cold cache", short, long)
	return nil
}

// benchErasure erases single orders from ten times the rows.
func benchErasure(ctx context.Context, s *stage) error {
	sh, err := s.newShop(ctx, integerKey, 10**rows)
	if err != nil {
		return err
	}
	t := s.lakesync("lakesync", sh)
	t.checksum = nil
	copied, erased := result{name: "copy", rows: sh.made}, result{name: "erase one order", rows: sh.made}
	if err := t.afresh(ctx, &copied); err != nil {
		return err
	}
	for run := range *runs {
		where := fmt.Sprint("id = ", sh.made/(run+2))
		if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 1; DELETE FROM shop.orders WHERE "+where); err != nil {
			return err
		}
		if err := t.run(ctx, t.catchUp()); err != nil {
			return err
		}
		before, err := os.ReadDir(t.table("orders") + "/data")
		if err != nil {
			return err
		}
		if err := errors.Join(t.forget(), t.time(ctx, t.action("erase", "--table", "orders", "--where", where), &erased)); err != nil {
			return err
		}
		gone := slices.DeleteFunc(slices.Clone(before), func(file os.DirEntry) bool {
			_, err := os.Stat(t.table("orders") + "/data/" + file.Name())
			return err == nil || strings.HasPrefix(file.Name(), "delete")
		})
		fmt.Printf("%d of %d files were rewritten\n", len(gone), len(before))
	}
	report("Erasure", copied, erased)
	return nil
}
