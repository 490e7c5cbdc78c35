package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"lakesync/integration/rig"
)

// checksumPostgreSQL is checksumOrders in PostgreSQL's SQL.
const checksumPostgreSQL = `SELECT count(*) || ' ' || sum(crc32(convert_to(concat_ws('|', id, customer_id, reference, status, currency, quantity, amount,
	email, address, note, (extract(epoch FROM created) * 1000000)::bigint, (extract(epoch FROM updated) * 1000000)::bigint), 'UTF8'))) FROM orders`

// benchPostgreSQL sets the copy beside psql's.
func benchPostgreSQL(ctx context.Context, s *stage) error {
	server, err := rig.StartPostgreSQL("postgresql-18", "--shared_buffers=2GB", "--max_wal_size=8GB")
	if server != nil {
		defer server.Remove()
	}
	if err != nil {
		return err
	}
	sh := &shop{orders: newOrders(integerKey)}
	if sh.checksum, err = loadPostgreSQL(ctx, server, sh.orders); err != nil {
		return err
	}
	lake := &tool{dir: filepath.Join(s.scratch, "lake")}
	sync := []string{"bin/lakesync", "postgres_sync_database", "--warehouse", lake.dir, "--database", "ods", "--cache_dir", lake.cache(), "--until", "caught_up"}
	for _, pair := range []string{
		"hostname=127.0.0.1", "port=" + server.Port, "username=" + rig.User, "password=" + rig.SecretKey, "database-name=postgres", "slot.name=bench", "sslmode=disable",
	} {
		sync = append(sync, "--postgres_conf", pair)
	}
	lines := [][]string{{server.Programs + "/psql", "-X", "-c", "COPY orders TO STDOUT", server.URL("postgres")}, sync}
	results := []result{{name: "psql", rows: sh.made}, {name: "lakesync", rows: sh.made}}
	for range *runs {
		if err := errors.Join(os.RemoveAll(lake.dir), os.RemoveAll(lake.cache())); err != nil {
			return err
		}
		for i, line := range lines {
			syscall.Sync()
			p, err := start(ctx, line)
			if err != nil {
				return err
			}
			m, err := p.wait()
			results[i].runs = append(results[i].runs, m)
			if err != nil {
				return err
			}
		}
		checksum, err := s.checksum(rig.Scan{Location: lake.table("orders"), Mode: rig.Checksum})
		if err := errors.Join(err, sh.expect(checksum), server.Exec(ctx, "postgres", "SELECT pg_drop_replication_slot('bench'); DROP PUBLICATION bench")); err != nil {
			return err
		}
	}
	reportCosts("Copy from PostgreSQL", results...)
	return nil
}

// loadPostgreSQL makes the table of orders, and returns their count and checksum.
func loadPostgreSQL(ctx context.Context, server *rig.PostgreSQL, o *orders) (checksum string, err error) {
	conn, err := server.Connect(ctx, "postgres")
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	columns := strings.NewReplacer("DATETIME", "TIMESTAMP", "TIMESTAMP", "TIMESTAMPTZ").Replace(orderColumns)
	if _, err := conn.Exec(ctx, fmt.Sprintf("CREATE TABLE orders (id %s PRIMARY KEY, %s)", o.sqlType, columns)); err != nil {
		return "", err
	}
	lines := o.lines(*rows)
	defer lines.Close()
	if _, err := conn.PgConn().CopyFrom(ctx, lines, "COPY orders FROM STDIN (FORMAT csv, QUOTE '''', NULL 'NULL')"); err != nil {
		return "", err
	}
	if err := server.Exec(ctx, "postgres", "VACUUM (FREEZE, ANALYZE)", "CHECKPOINT"); err != nil {
		return "", err
	}
	err = conn.QueryRow(ctx, checksumPostgreSQL).Scan(&checksum)
	return checksum, err
}
