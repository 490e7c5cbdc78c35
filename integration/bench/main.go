// Bench measures whole lakesync processes against a real server. It runs from
// the root of the repository, through "make bench".
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"lakesync/integration/rig"
)

var benchmarks = map[string]func(context.Context, *stage) error{"copy": benchCopy, "upkeep": benchUpkeep}

var (
	runs = flag.Int("runs", 5, "how often each thing is timed")
	keep = flag.Bool("keep", false, "leave the lakes in the temporary directory")
)

func main() {
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(benchmarks))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	for _, name := range names {
		if err == nil {
			err = perform(ctx, name)
		}
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// stage is a server, a reader and a directory that one benchmark has to itself.
type stage struct {
	server  *rig.Server
	reader  *rig.Reader
	scratch string
}

func perform(ctx context.Context, name string) (err error) {
	if benchmarks[name] == nil {
		return fmt.Errorf("there is no benchmark %s, only %v", name, slices.Sorted(maps.Keys(benchmarks)))
	}
	s := &stage{}
	if s.server, err = rig.StartServer(ctx, rig.Program("mysql-8.4"), "--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=4G", "--local-infile=ON"); err != nil {
		return err
	}
	defer s.server.Remove()
	if s.reader, err = rig.StartReader(ctx, "integration/reader/reader.py"); err != nil {
		return err
	}
	defer s.reader.Close()
	if s.scratch, err = os.MkdirTemp("", "lakesync-bench-"); err != nil {
		return err
	}
	if !*keep {
		defer os.RemoveAll(s.scratch)
	}
	fmt.Printf("\n== %s: %d processors, TLS off\n", name, runtime.NumCPU())
	return benchmarks[name](ctx, s)
}

// sync returns lakesync's command line for the lake of that name.
func (s *stage) sync(lake string, flags ...string) []string {
	return slices.Concat([]string{
		"bin/lakesync", "mysql_sync_database", "--warehouse", filepath.Join(s.scratch, lake), "--database", "ods",
		"--cache_dir", filepath.Join(s.scratch, lake, "cache"), "--mysql_conf", "jdbc.properties.sslMode=DISABLED",
	}, s.server.Flags("shop"), flags)
}

func (s *stage) orders(lake string) string { return filepath.Join(s.scratch, lake, "ods", "orders") }

// check fails unless PyIceberg finds the source's orders in each lake.
func (s *stage) check(ctx context.Context, lakes ...string) error {
	want, err := s.server.Rows(ctx, checksumOrders)
	if err != nil {
		return err
	}
	for _, lake := range lakes {
		table, err := s.reader.Read(rig.Scan{Location: s.orders(lake), Mode: rig.Checksum})
		if err != nil {
			return err
		}
		if got := []string{strconv.FormatInt(table.Count, 10), strconv.FormatInt(table.Checksum, 10)}; !slices.Equal(got, want[0]) {
			return fmt.Errorf("the source has the row count and checksum %v, and the lake %v", want[0], got)
		}
	}
	fmt.Println("PyIceberg finds the source's row count and checksum in every lake")
	return nil
}
