// Bench times lakesync's copy beside the mysql client printing the same rows.
// It runs from the root of the repository, through "make bench".
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"lakesync/integration/rig"
)

func main() {
	rows := flag.Int("rows", 2_000_000, "rows in the orders table")
	runs := flag.Int("runs", 5, "runs of each program, in turns")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := bench(ctx, *rows, *runs)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func bench(ctx context.Context, rows, runs int) error {
	server, err := rig.StartServer(ctx, rig.Program("mysql-8.4"), "--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=4G", "--local-infile=ON")
	if err != nil {
		return err
	}
	defer server.Remove()
	scratch, err := os.MkdirTemp("", "lakesync-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	bytes, err := loadOrders(ctx, server, rows)
	if err != nil {
		return err
	}
	fmt.Printf("%d orders of %d bytes, %d processors, TLS off, medians of %d runs\n\n", rows, bytes/int64(rows), runtime.NumCPU(), runs)
	if err := settle(ctx, server); err != nil {
		return err
	}

	var client, lakesync []measurement
	lake := func(run int) string { return filepath.Join(scratch, strconv.Itoa(run)) }
	for run := range runs {
		m, err := measure(ctx, rig.Tool("mysql-8.4", "bin", "mysql"), "--no-defaults", "--quick", "--ssl-mode=DISABLED", "--get-server-public-key",
			"-h127.0.0.1", "-P"+strconv.Itoa(server.Port), "-u"+rig.User, "-p"+rig.Password, "-e", "SELECT * FROM shop.orders")
		if client = append(client, m); err != nil {
			return err
		}
		m, err = measure(ctx, "bin/lakesync", append([]string{
			"mysql_sync_database", "--warehouse", lake(run), "--database", "ods", "--until", "caught_up",
			"--cache_dir", filepath.Join(lake(run), "cache"), "--mysql_conf", "jdbc.properties.sslMode=DISABLED",
		}, server.Flags("shop")...)...)
		if lakesync = append(lakesync, m); err != nil {
			return err
		}
	}
	fmt.Printf("%-16s %8s %15s %8s %12s\n", "", "seconds", "range", "CPU s", "peak MiB")
	baseline := report("mysql --quick", client)
	fmt.Printf("\nlakesync takes %.2fx the time of mysql --quick\n", report("lakesync", lakesync)/baseline)

	reader, err := rig.StartReader(ctx, "integration/reader/reader.py")
	if err != nil {
		return err
	}
	defer reader.Close()
	for run := range runs {
		if err := check(ctx, server, reader, filepath.Join(lake(run), "ods", "orders")); err != nil {
			return err
		}
	}
	fmt.Println("PyIceberg finds the source's row count and checksum in the lake of every run")
	return nil
}

// settle waits until the server has written out the load, which would otherwise compete with the runs.
func settle(ctx context.Context, server *rig.Server) error {
	_, err := server.ExecContext(ctx, "FLUSH TABLES shop.orders FOR EXPORT; UNLOCK TABLES")
	return err
}

type measurement struct {
	wall, cpu time.Duration
	peakBytes int64
}

// measure runs a whole process, with its output discarded.
func measure(ctx context.Context, program string, args ...string) (measurement, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	complaints := &strings.Builder{}
	cmd.Stderr = complaints
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return measurement{}, fmt.Errorf("%s: %w\n%s", program, err, complaints)
	}
	state := cmd.ProcessState
	peak := state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS == "linux" {
		peak *= 1024
	}
	return measurement{time.Since(began), state.UserTime() + state.SystemTime(), peak}, nil
}

// report prints the median times and the highest peak, and returns the median seconds.
func report(name string, runs []measurement) float64 {
	slices.SortFunc(runs, func(a, b measurement) int { return cmp.Compare(a.wall, b.wall) })
	median := runs[len(runs)/2]
	peak := slices.MaxFunc(runs, func(a, b measurement) int { return cmp.Compare(a.peakBytes, b.peakBytes) }).peakBytes
	fmt.Printf("%-16s %8.2f %7.2f to %4.2f %8.2f %12d\n",
		name, median.wall.Seconds(), runs[0].wall.Seconds(), runs[len(runs)-1].wall.Seconds(), median.cpu.Seconds(), peak>>20)
	return median.wall.Seconds()
}

func check(ctx context.Context, server *rig.Server, reader *rig.Reader, location string) error {
	want, err := server.Rows(ctx, checksumOrders)
	if err != nil {
		return err
	}
	lake, err := reader.Read(rig.Scan{Location: location, Mode: rig.Checksum})
	if err != nil {
		return err
	}
	if got := []string{strconv.FormatInt(lake.Count, 10), strconv.FormatInt(lake.Checksum, 10)}; !slices.Equal(got, want[0]) {
		return fmt.Errorf("the source has the row count and checksum %v, and the lake %v", want[0], got)
	}
	return nil
}
