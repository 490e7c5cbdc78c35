package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/bits-and-blooms/bitset"
	"github.com/go-sql-driver/mysql"

	"lakesync/integration/rig"
)

// shop is a server with a table of orders, shop.orders.
type shop struct {
	*rig.Server
	*orders
	deleted bitset.BitSet
	// checksum is the orders' count and checksum, as of the last settle.
	checksum string
	// The binlog's end before the last changes, and how many they were.
	file, offset string
	changes      int
	// alsoInTransaction returns statements to add to each.
	alsoInTransaction func() string
}

func (s *stage) newShop(ctx context.Context, k key, rows int) (*shop, error) {
	sh, err := s.loadShop(ctx, newOrders(k), rows)
	if err != nil {
		return nil, err
	}
	return sh, sh.settle(ctx)
}

// loadShop leaves it to the caller to settle the shop.
func (s *stage) loadShop(ctx context.Context, o *orders, rows int) (*shop, error) {
	server, err := s.newServer(ctx)
	if err != nil {
		return nil, err
	}
	sh := &shop{Server: server, orders: o, alsoInTransaction: func() string { return "" }}
	if _, err := sh.ExecContext(ctx, "CREATE DATABASE shop"); err != nil {
		return nil, err
	}
	return sh, sh.load(ctx, "orders", rows)
}

// load makes a table of new orders, outside the binlog.
func (sh *shop) load(ctx context.Context, table string, rows int) error {
	lines := sh.lines(rows)
	defer lines.Close()
	mysql.RegisterReaderHandler("orders", func() io.Reader { return lines })
	_, err := sh.ExecContext(ctx, fmt.Sprintf(`SET sql_log_bin = 0; CREATE TABLE shop.%s (id %s NOT NULL PRIMARY KEY, %s);
		LOAD DATA LOCAL INFILE 'Reader::orders' INTO TABLE shop.%[1]s FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY "'"`,
		table, sh.sqlType, orderColumns))
	return err
}

// settle waits until the server has purged and written out its rows, which
// would otherwise compete with the runs, and takes their checksum.
func (sh *shop) settle(ctx context.Context) error {
	if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 0; ANALYZE TABLE shop.orders; FLUSH TABLES shop.orders FOR EXPORT; UNLOCK TABLES"); err != nil {
		return err
	}
	return sh.takeChecksum(ctx)
}

func (sh *shop) takeChecksum(ctx context.Context) error {
	return sh.QueryRowContext(ctx, checksumOrders+"orders").Scan(&sh.checksum)
}

const changesPerTransaction = 10

// transaction returns one that updates 5 scattered orders, deletes 2 and inserts 3.
func (sh *shop) transaction() string {
	var picked []int
	for len(picked) < 7 {
		if order := 1 + sh.random.IntN(sh.made); !sh.deleted.Test(uint(order)) {
			picked = append(picked, order)
			sh.deleted.Set(uint(order)) // for now, so that none is picked twice
		}
	}
	keys := make([]string, len(picked))
	for i, order := range picked {
		keys[i] = "'" + sh.of(order) + "'"
		sh.deleted.SetTo(uint(order), i >= 5)
	}
	return fmt.Sprintf(`BEGIN; UPDATE shop.orders SET status = '%s', amount = amount + 1, updated = updated + INTERVAL 1 HOUR WHERE id IN (%s);
		DELETE FROM shop.orders WHERE id IN (%s); INSERT INTO shop.orders VALUES (%s), (%s), (%s); %s COMMIT;`,
		sh.status(), strings.Join(keys[:5], ","), strings.Join(keys[5:], ","), sh.next(), sh.next(), sh.next(), sh.alsoInTransaction())
}

// change logs so many changes.
func (sh *shop) change(ctx context.Context, changes int) error {
	logs, err := sh.Rows(ctx, "SHOW BINARY LOGS")
	if err != nil {
		return err
	}
	sh.file, sh.offset, sh.changes = logs[len(logs)-1][0], logs[len(logs)-1][1], changes
	for left := changes / changesPerTransaction; left > 0; {
		var batch strings.Builder
		for ; left > 0 && batch.Len() < 1<<18; left-- {
			batch.WriteString(sh.transaction())
		}
		if _, err := sh.ExecContext(ctx, batch.String()); err != nil {
			return err
		}
	}
	return sh.settle(ctx)
}

// expect fails unless a count and checksum are the source's.
func (sh *shop) expect(checksum string) error {
	checksum = strings.TrimSpace(checksum)
	if checksum != sh.checksum {
		return fmt.Errorf("the source has the row count and checksum %s, and the result %s", sh.checksum, checksum)
	}
	return nil
}
