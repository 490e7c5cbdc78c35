package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"lakesync/integration/rig"
)

const createOrders = `CREATE DATABASE shop; CREATE TABLE shop.orders (
	id BIGINT NOT NULL PRIMARY KEY, customer_id INT NOT NULL, reference CHAR(32) NOT NULL, status VARCHAR(16) NOT NULL,
	currency CHAR(3) NOT NULL, quantity SMALLINT NOT NULL, amount DECIMAL(12,2) NOT NULL, email VARCHAR(64) NOT NULL,
	address VARCHAR(128) NOT NULL, note VARCHAR(255), created DATETIME(6) NOT NULL, updated TIMESTAMP(6) NOT NULL)`

// checksumOrders is what the reader's checksum computes from the lake.
const checksumOrders = `SELECT COUNT(*), SUM(CRC32(CONCAT_WS('|', id, customer_id, reference, status, currency, quantity, amount, email,
	address, note, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', updated)))) FROM shop.orders`

// loadOrders fills the table with the same varied rows every time.
func loadOrders(ctx context.Context, server *rig.Server, rows int) error {
	r, w := io.Pipe()
	defer r.Close()
	mysql.RegisterReaderHandler("orders", func() io.Reader { return r })
	written := make(chan int64, 1)
	go func() {
		n, err := writeOrders(w, rows)
		w.CloseWithError(err)
		written <- n
	}()
	// The export waits until the server has written the rows out, which would otherwise compete with the runs.
	for _, statements := range []string{
		createOrders, "SET sql_log_bin = 0; LOAD DATA LOCAL INFILE 'Reader::orders' INTO TABLE shop.orders",
		"ANALYZE TABLE shop.orders", "FLUSH TABLES shop.orders FOR EXPORT; UNLOCK TABLES",
	} {
		if _, err := server.ExecContext(ctx, statements); err != nil {
			return err
		}
	}
	fmt.Printf("%d orders of %d bytes as text\n", rows, <-written/int64(rows))
	return nil
}

func writeOrders(w io.Writer, rows int) (bytes int64, err error) {
	random := rand.New(rand.NewPCG(1, 2))
	words := make([]string, 5000)
	for i := range words {
		for range 2 + random.IntN(3) {
			words[i] += string("bcdfghklmnprstvw"[random.IntN(16)]) + string("aeiou"[random.IntN(5)])
		}
	}
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	phrase := func(count int) string {
		picked := make([]string, count)
		for i := range picked {
			picked[i] = pick(words...)
		}
		return strings.Join(picked, " ")
	}

	out := bufio.NewWriter(w)
	const layout = time.DateTime + ".000000"
	for id := 1; id <= rows && err == nil; id++ {
		created := time.Unix(1_700_000_000+int64(id)*15, random.Int64N(15e9)).UTC()
		note := `\N`
		if random.IntN(4) > 0 {
			note = phrase(3 + random.IntN(10))
		}
		var n int
		n, err = fmt.Fprintf(out, "%d\t%d\t%016x%016x\t%s\t%s\t%d\t%d.%02d\t%s.%s@%s.example\t%d %s, %05d\t%s\t%s\t%s\n",
			id, 1+random.IntN(500_000), random.Uint64(), random.Uint64(), pick("new", "paid", "packed", "shipped", "delivered", "returned"),
			pick("EUR", "USD", "GBP", "JPY", "CNY"), 1+random.IntN(20), random.IntN(5000), random.IntN(100),
			pick(words...), pick(words...), pick(words[:50]...), 1+random.IntN(300), phrase(3), random.IntN(100_000), note,
			created.Format(layout), created.Add(time.Duration(random.Int64N(int64(240*time.Hour)))).Format(layout))
		bytes += int64(n)
	}
	if err == nil {
		err = out.Flush()
	}
	return bytes, err
}
