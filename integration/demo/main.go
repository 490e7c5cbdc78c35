// Demo syncs a small shop from a throw-away server, changes it, and syncs again.
// It runs from the root of the repository, through "make demo".
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"lakesync/integration/rig"
)

//go:embed shop.sql
var shop string

const changes = `UPDATE shop.orders SET status = 'shipped' WHERE id = 1;
DELETE FROM shop.orders WHERE id = 2;
UPDATE shop.orders SET amount = amount * 2, id = 0 WHERE id = 3;
ALTER TABLE shop.orders ADD COLUMN note VARCHAR(40);
UPDATE shop.orders SET note = 'leave it at the door' WHERE id = 4;`

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: demo PATH-OF-MYSQLD")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo(ctx, os.Args[1])
	if stop(); err != nil {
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
	sync := func() error {
		args := slices.Concat([]string{"mysql_sync_database", "--warehouse", warehouse, "--database", "ods"}, server.Flags("shop"), []string{"--until", "caught_up"})
		fmt.Println("$ bin/lakesync", strings.Join(args, " "))
		cmd := exec.CommandContext(ctx, "bin/lakesync", args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
		step("The first orders in the lake")
		return show(ctx, orders)
	}

	step("The first run copies the database")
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

	step("The server is gone, and the lake stays in %s. To query it:", warehouse)
	fmt.Printf(`pip install 'pyiceberg[pyarrow]'
python -c "from pyiceberg.table import StaticTable as T; print(T.from_metadata('%s').scan().to_arrow())"
`, orders)
	return nil
}

// show prints a few rows, as iceberg-go's own scanner reads them.
func show(ctx context.Context, location string) error {
	hint, err := os.ReadFile(filepath.Join(location, "metadata", "version-hint.text"))
	if err != nil {
		return err
	}
	metadata := filepath.Join(location, "metadata", "v"+string(hint)+".metadata.json")
	orders, err := table.NewFromLocation(ctx, []string{"orders"}, metadata, icebergio.LoadFSFunc(nil, metadata), nil)
	if err != nil {
		return err
	}
	columns, batches, err := orders.Scan(table.WithRowFilter(iceberg.LessThanEqual(iceberg.Reference("id"), int64(5)))).ToArrowRecords(ctx)
	if err != nil {
		return err
	}
	var header string
	for _, field := range columns.Fields() {
		header += field.Name + "\t"
	}
	var lines []string
	for batch, err := range batches {
		if err != nil {
			return err
		}
		for row := range int(batch.NumRows()) {
			var line string
			for _, column := range batch.Columns() {
				line += column.ValueStr(row) + "\t"
			}
			lines = append(lines, line)
		}
	}
	slices.Sort(lines)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err = fmt.Fprintln(out, header+"\n"+strings.Join(lines, "\n"))
	return errors.Join(err, out.Flush())
}
