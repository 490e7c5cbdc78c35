package main

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
)

var millions = flag.String("millions", "30,300", "large: the sizes to which the table grows, in millions of rows")

const million = 1_000_000

// readings is a table of narrow rows, shop.readings. Their keys count from 0.
type readings struct {
	*shop
	next int64
}

// benchLarge syncs one table at each of some sizes, so that each cost can be held against its work. A verification checks each size.
func benchLarge(ctx context.Context, s *stage) error {
	sh, err := s.loadShop(ctx, newOrders(integerKey), 0)
	if err != nil {
		return err
	}
	r := &readings{shop: sh}
	_, err = sh.ExecContext(ctx, `SET sql_log_bin = 0; ALTER INSTANCE DISABLE INNODB REDO_LOG; DROP TABLE shop.orders;
		CREATE TABLE shop.readings (id BIGINT PRIMARY KEY, sensor INT NOT NULL, value INT NOT NULL)`)
	if err != nil {
		return err
	}
	for size := range strings.SplitSeq(*millions, ",") {
		count, err := strconv.ParseInt(size, 10, 64)
		if err != nil {
			return fmt.Errorf("-millions: %w", err)
		}
		if err := r.growTo(ctx, count*million); err != nil {
			return err
		}
		if err := r.measureAll(ctx, s.lakesync(size+" million", sh)); err != nil {
			return err
		}
	}
	return nil
}

// growTo adds rows outside the binlog, a million in each statement.
func (r *readings) growTo(ctx context.Context, rows int64) error {
	const thousand = "(WITH RECURSIVE c (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM c WHERE n < 999) SELECT n FROM c)"
	for ; r.next < rows; r.next += million {
		statement := fmt.Sprintf(`SET sql_log_bin = 0; INSERT INTO shop.readings SELECT id, CRC32(id) %% 100000, CRC32(-id) %% 1000000
			FROM (SELECT %d + 1000 * a.n + b.n AS id FROM %s a, %[2]s b) AS keyed ORDER BY id`, r.next, thousand)
		if _, err := r.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return r.flush(ctx)
}

func (r *readings) flush(ctx context.Context) error {
	_, err := r.ExecContext(ctx, "SET sql_log_bin = 0; ANALYZE TABLE shop.readings; FLUSH TABLES shop.readings FOR EXPORT; UNLOCK TABLES")
	return err
}

// change logs transactions that each update 5 scattered rows, delete 2 and insert 3. A few of them meet a row that is gone.
func (r *readings) change(ctx context.Context, changes int) error {
	some := func(count int) string {
		keys := make([]string, count)
		for i := range keys {
			keys[i] = strconv.FormatInt(r.random.Int64N(r.next), 10)
		}
		return strings.Join(keys, ",")
	}
	for left := changes / changesPerTransaction; left > 0; {
		var batch strings.Builder
		for ; left > 0 && batch.Len() < 1<<18; left-- {
			fmt.Fprintf(&batch, `BEGIN; UPDATE shop.readings SET value = value + 1 WHERE id IN (%s); DELETE FROM shop.readings WHERE id IN (%s);
				INSERT INTO shop.readings VALUES (%d, 1, 1), (%d, 2, 2), (%d, 3, 3); COMMIT;`, some(5), some(2), r.next, r.next+1, r.next+2)
			r.next += 3
		}
		if _, err := r.ExecContext(ctx, batch.String()); err != nil {
			return err
		}
	}
	return r.flush(ctx)
}

func (r *readings) measureAll(ctx context.Context, t *tool) error {
	t.checksum = nil
	copied := result{name: "copy", rows: int(r.next)}
	if err := t.afresh(ctx, &copied); err != nil {
		return err
	}
	results, sizes := []result{copied}, []string{t.sizes("the copy")}
	for _, step := range []struct {
		name    string
		changes int
		isCold  bool
	}{{"1 million changes, cold cache", million, true}, {"100 changes, warm cache", 100, false}, {"100 changes, cold cache", 100, true}} {
		timed := result{name: step.name, rows: step.changes}
		err := r.change(ctx, step.changes)
		if err == nil && step.isCold {
			err = t.forget()
		}
		if err == nil {
			err = t.time(ctx, t.catchUp(), &timed)
		}
		if err != nil {
			return err
		}
		results, sizes = append(results, timed), append(sizes, t.sizes(step.name))
	}
	verify, verified := t.sync(), result{name: "verification", rows: int(r.next)}
	verify[1] = "mysql_verify_database" // which fails on any difference
	if err := t.time(ctx, verify, &verified); err != nil {
		return err
	}
	reportCosts(t.name, append(results, verified)...)
	fmt.Println(strings.Join(sizes, "\n"))
	return nil
}

// sizes tells how large the lake and the cache are.
func (t *tool) sizes(after string) string {
	files, _ := filepath.Glob(filepath.Join(t.table("readings"), "data", "*")) // the pattern is sound
	return fmt.Sprintf("after %s: %d data and delete files, %d MB of lake, %d MB of cache", after, len(files), bytesUnder(t.dir)/million, bytesUnder(t.cache())/million)
}

func bytesUnder(dir string) (bytes int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error { // a missing directory has none
		if err == nil && !info.IsDir() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}
