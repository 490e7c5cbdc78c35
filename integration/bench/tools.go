package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"lakesync/integration/rig"
)

// tool is a program that reads a shop.
type tool struct {
	name string
	shop *shop
	// dir has all that it writes.
	dir string
	// copy and catchUp return its command lines, unless it cannot do that.
	copy, catchUp func() []string
	// checksum returns the count and checksum of what it wrote, unless it writes nothing.
	checksum func(context.Context) (string, error)
	// verify, if set, is a command line that checks what it wrote in place of that.
	verify []string
}

func (s *stage) newTool(name string, sh *shop) *tool {
	return &tool{name: name, shop: sh, dir: filepath.Join(s.scratch, strconv.Itoa(sh.Port), strings.Fields(name)[0])}
}

func (t *tool) table(name string) string { return filepath.Join(t.dir, "ods", name) }

func (t *tool) cache() string { return t.dir + ".cache" }

// action returns the command line of a maintenance action.
func (t *tool) action(name string, flags ...string) []string {
	return append([]string{"bin/lakesync", name, "--warehouse", t.dir, "--database", "ods", "--cache_dir", t.cache()}, flags...)
}

// sync returns lakesync's command line.
func (t *tool) sync(flags ...string) []string {
	return slices.Concat([]string{
		"bin/lakesync", "mysql_sync_database", "--warehouse", t.dir, "--database", "ods",
		"--cache_dir", t.cache(), "--mysql_conf", "jdbc.properties.sslMode=DISABLED",
	}, t.shop.Flags("shop"), flags)
}

func (s *stage) lakesync(name string, sh *shop, flags ...string) *tool {
	t := s.newTool(name, sh)
	t.copy = func() []string { return t.sync(slices.Concat(flags, []string{"--until", "caught_up"})...) }
	t.catchUp, t.checksum = t.copy, func(context.Context) (string, error) {
		return s.checksum(rig.Scan{Location: t.table("orders"), Mode: rig.Checksum})
	}
	return t
}

func (s *stage) checksum(scan rig.Scan) (string, error) {
	table, err := s.reader.Read(scan)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(table.Count, table.Checksum), nil
}

func (s *stage) mysql(sh *shop) *tool {
	t := s.newTool("mysql --quick", sh)
	t.copy = func() []string { return sh.client("mysql", "--quick", "-e", "SELECT * FROM shop.orders") }
	return t
}

func (s *stage) mysqlbinlog(sh *shop) *tool {
	t := s.newTool("mysqlbinlog -v", sh)
	t.catchUp = func() []string {
		return sh.client("mysqlbinlog", "-v", "--read-from-remote-server", "--to-last-log", "--start-position="+sh.offset, sh.file)
	}
	return t
}

func (sh *shop) client(program string, args ...string) []string {
	return append([]string{
		rig.Tool("mysql-8.4", "bin", program), "--no-defaults", "--ssl-mode=DISABLED", "--get-server-public-key",
		"-h127.0.0.1", "-P" + strconv.Itoa(sh.Port), "-u" + rig.User, "-p" + rig.Password,
	}, args...)
}

func (s *stage) duckDB(sh *shop) *tool {
	t := s.newTool("DuckDB", sh)
	file := filepath.Join(t.dir, "orders.parquet")
	t.copy = func() []string {
		source := fmt.Sprintf("host=127.0.0.1 port=%d user=%s password=%s ssl_mode=disabled", sh.Port, rig.User, rig.Password)
		return []string{rig.Tool("python", "bin", "python"), "integration/reader/duck.py", source, "shop.orders", file}
	}
	t.checksum = func(context.Context) (string, error) {
		return s.checksum(rig.Scan{Location: file, Mode: rig.FileChecksum})
	}
	return t
}

// peerJVM are the options of a peer's JVM.
var peerJVM = []string{"-Xmx2g", "-XX:+UseParallelGC"}

// debezium writes nothing but its position, and checks the number of its records itself.
func (s *stage) debezium(sh *shop) *tool {
	t := s.newTool("Debezium, discarding", sh)
	line := func(records int) []string {
		properties := rig.DebeziumProperties(sh.Server, t.dir)
		maps.Copy(properties, map[string]any{
			"topic.prefix": "bench", "table.include.list": "shop.orders", "include.schema.changes": false, "tombstones.on.delete": false,
			"snapshot.max.threads": runtime.NumCPU(), "max.batch.size": 8192, "max.queue.size": 32768, "poll.interval.ms": 10,
		})
		return rig.Java("debezium", peerJVM, "Discard", properties, strconv.Itoa(records))
	}
	t.copy, t.catchUp = func() []string { return line(sh.made) }, func() []string { return line(sh.changes) }
	return t
}

func (s *stage) paimon(sh *shop) *tool {
	t := s.newTool("Paimon on Flink", sh)
	table, cores := filepath.Join(t.dir, "ods.db", "orders"), runtime.NumCPU()
	line := func(lastOrder int, checkpoints string, source ...string) []string {
		args := []string{
			table, strconv.Itoa(lastOrder), "mysql_sync_database", "--warehouse", t.dir, "--database", "ods",
			"--table_conf", fmt.Sprint("bucket=", cores), "--table_conf", fmt.Sprint("sink.parallelism=", cores),
		}
		for _, pair := range append(source,
			"hostname=127.0.0.1", fmt.Sprint("port=", sh.Port), "username="+rig.User, "password="+rig.Password, "database-name=shop",
			"server-time-zone=UTC", fmt.Sprint("server-id=5400-", 5400+cores), "debezium.database.ssl.mode=disabled",
			"jdbc.properties.useSSL=false", "jdbc.properties.allowPublicKeyRetrieval=true",
		) {
			args = append(args, "--mysql_conf", pair)
		}
		return rig.Java("paimon", peerJVM, "Sync", map[string]any{
			"parallelism.default": cores, "execution.checkpointing.interval": checkpoints, "execution.checkpointing.max-concurrent-checkpoints": 3,
			"restart-strategy.type": "none", "rest.bind-address": "127.0.0.1", "jobmanager.bind-host": "127.0.0.1", "taskmanager.bind-host": "127.0.0.1",
			"pipeline.object-reuse": true, "java.io.tmpdir": t.dir,
		}, args...)
	}
	t.copy = func() []string {
		return line(0, "10s", "scan.startup.mode=snapshot", "scan.incremental.snapshot.chunk.size=50000")
	}
	t.catchUp = func() []string {
		return line(sh.made, "5s", "scan.startup.mode=specific-offset", "scan.startup.specific-offset.file="+sh.file, "scan.startup.specific-offset.pos="+sh.offset)
	}
	t.checksum = func(ctx context.Context) (string, error) {
		line := rig.Java("paimon", peerJVM, "Orders", nil, table)
		reader := exec.CommandContext(ctx, line[0], line[1:]...)
		reader.Stderr = os.Stderr
		output, err := reader.Output()
		return string(output), err
	}
	return t
}
