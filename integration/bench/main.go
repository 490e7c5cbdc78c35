// Bench measures whole processes against a real server, on Linux. It runs from
// the root of the repository, through "make bench".
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"lakesync/integration/rig"
)

type benchmark struct {
	name string
	run  func(context.Context, *stage) error
}

var benchmarks = []benchmark{
	{"orders", benchOrders}, {"verify", benchVerify}, {"peers", benchPeers}, {"uuid", benchUUID}, {"scale", benchScale},
	{"tables", benchTables}, {"latency", benchLatency}, {"upkeep", benchUpkeep}, {"s3", benchS3},
	{"kafka", withKafka(benchKafka)}, {"topics", withKafka(benchTopics)}, {"postgres", benchPostgreSQL}, {"mongodb", benchMongoDB},
	{"constraints", benchConstraints}, {"cascades", benchCascades}, {"migrations", benchMigrations}, {"stages", benchStages},
	{"past", benchPast}, {"versions", benchHistoryLength}, {"erasure", benchErasure}, {"wide", benchWide},
	{"partitions", benchPartitions}, {"large", benchLarge}, {"cache", benchCache},
	{"alters", benchAlters}, {"objects", benchLargeRows}, {"young", benchYoungTables}, {"aged", benchAgedTables},
}

var (
	runs = flag.Int("runs", 5, "how often each thing is timed")
	rows = flag.Int("rows", 2_000_000, "orders to copy; the changes are half as many")
	keep = flag.Bool("keep", false, "leave the lakes in the temporary directory")
)

func main() {
	flag.Parse()
	var chosen []benchmark
	for _, name := range flag.Args() {
		i := slices.IndexFunc(benchmarks, func(b benchmark) bool { return b.name == name })
		if i < 0 {
			log.Fatalf("there is no benchmark %s; docs/benchmark.md lists them", name)
		}
		chosen = append(chosen, benchmarks[i])
	}
	if chosen == nil {
		chosen = benchmarks
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	for _, b := range chosen {
		if err == nil {
			err = b.perform(ctx)
		}
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// stage is the servers, the reader and the directory that one benchmark has to itself.
type stage struct {
	flavor  string
	servers []*rig.Server
	reader  *rig.Reader
	scratch string
}

func (b benchmark) perform(ctx context.Context) (err error) {
	s := &stage{flavor: "mysql-8.4"}
	defer func() {
		for _, server := range s.servers {
			server.Remove()
		}
	}()
	if s.reader, err = rig.StartReader(ctx, "integration/reader/reader.py"); err != nil {
		return err
	}
	defer s.reader.Close()
	if s.scratch, err = os.MkdirTemp("", "lakesync-bench-"); err != nil {
		return err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w\nthe lakes are left in %s", err, s.scratch)
		} else if !*keep {
			_ = os.RemoveAll(s.scratch) // left over, it only takes up room
		}
	}()
	fmt.Printf("\n== %s: %d processors, TLS off\n", b.name, runtime.NumCPU())
	return b.run(ctx, s)
}

// newServer starts a server that holds its data in memory. It does not wait for
// its own disk, which speeds the loading and changes nothing for a reader.
func (s *stage) newServer(ctx context.Context, options ...string) (*rig.Server, error) {
	options = append(options, "--innodb-buffer-pool-size=8G", "--innodb-redo-log-capacity=4G",
		"--local-infile=ON", "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF", "--default-time-zone=+00:00")
	server, err := rig.StartServer(ctx, rig.Program(s.flavor), options...)
	if err == nil {
		s.servers = append(s.servers, server)
	}
	return server, err
}
