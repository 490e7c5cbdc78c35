// Demo syncs a small shop from a throw-away server, changes it, and syncs again.
// It runs from the root of the repository, through "make demo".
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"lakesync/integration/rig"
)

//go:embed shop.sql
var shop string

const changes = `UPDATE shop.orders SET status = 'shipped' WHERE id = 1;
DELETE FROM shop.orders WHERE id = 2;
UPDATE shop.orders SET amount = amount * 2, id = 0 WHERE id = 3;
ALTER TABLE shop.orders ADD COLUMN note VARCHAR(40);
UPDATE shop.orders SET note = 'leave it at the door' WHERE id = 4;
UPDATE shop.customers SET name = UPPER(name) WHERE country = 'DE';`

const wideTable = "sales=SELECT o.id, o.amount, c.name AS customer, c.country, p.price " +
	"FROM orders o JOIN customers c ON c.id = o.customer_id LEFT JOIN products p ON p.sku = o.sku"

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: demo PATH-OF-MYSQLD")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo(ctx, os.Args[1])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func step(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

func demo(ctx context.Context, program string) error {
	step("Starting %s, and loading a shop", program)
	server, err := rig.StartServer(ctx, program)
	if err != nil {
		return err
	}
	defer server.Remove()
	if _, err := server.ExecContext(ctx, shop); err != nil {
		return err
	}
	warehouse, err := os.MkdirTemp("", "lakesync-demo-")
	if err != nil {
		return err
	}
	orders := filepath.Join(warehouse, "ods", "orders")
	lakesync := func(action string, flags ...string) error {
		args := slices.Concat([]string{action, "--warehouse", warehouse, "--database", "ods"}, flags)
		fmt.Println("$ bin/lakesync", strings.Replace(strings.Join(args, " "), wideTable, "'"+wideTable+"'", 1))
		cmd := exec.CommandContext(ctx, "bin/lakesync", args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		return cmd.Run()
	}
	job := append(server.Flags("shop"), "--wide_table", wideTable)
	sync := func() error {
		if err := lakesync("mysql_sync_database", slices.Concat(job, []string{"--until", "caught_up"})...); err != nil {
			return err
		}
		if err := lakesync("show", "--table", "orders", "--limit", "5"); err != nil {
			return err
		}
		return lakesync("show", "--table", "sales", "--limit", "5")
	}

	step("The first run copies the database, and joins three of its tables into a wide table")
	if err := sync(); err != nil {
		return err
	}
	step("Changing the source")
	fmt.Println(changes)
	if _, err := server.ExecContext(ctx, changes); err != nil {
		return err
	}
	step("The same command again applies just those changes")
	if err := sync(); err != nil {
		return err
	}

	step("Comparing every value with the source")
	if err := lakesync("mysql_verify_database", job...); err != nil {
		return err
	}

	step("The server is gone, and the lake stays in %s. To query it:", warehouse)
	fmt.Printf(`pip install 'pyiceberg[pyarrow]'
python -c "from pyiceberg.table import StaticTable as T; print(T.from_metadata('%s').scan().to_arrow())"
`, orders)
	return nil
}
