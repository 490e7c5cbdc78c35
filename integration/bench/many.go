package main

import (
	"context"
	"fmt"
	"strings"
)

// smallTables is a server with many small tables, which have an order's columns.
type smallTables struct {
	*shop
	names []string // with their databases
}

// newSmallTables makes them outside the binlog, with 20 orders each. nameOf returns a table's database and name.
// GTIDs are on, and make every position longer.
func (s *stage) newSmallTables(ctx context.Context, count int, nameOf func(i int) (database, table string)) (*smallTables, error) {
	server, err := s.newServer(ctx, "--gtid-mode=ON", "--enforce-gtid-consistency", "--innodb-file-per-table=OFF")
	if err != nil {
		return nil, err
	}
	m := &smallTables{shop: &shop{Server: server, orders: newOrders(integerKey)}}
	if _, err := m.ExecContext(ctx, "CREATE DATABASE shop"); err != nil {
		return nil, err
	}
	if err := m.load(ctx, "orders", 20); err != nil {
		return nil, err
	}
	for i := range count {
		database, table := nameOf(i)
		name := database + "." + table
		_, err := m.ExecContext(ctx, fmt.Sprintf(`SET sql_log_bin = 0; CREATE DATABASE IF NOT EXISTS %s;
			CREATE TABLE %s LIKE shop.orders; INSERT INTO %[2]s SELECT * FROM shop.orders`, database, name))
		if err != nil {
			return nil, err
		}
		m.names = append(m.names, name)
	}
	_, err = m.ExecContext(ctx, "DROP TABLE shop.orders; SET sql_log_bin = 1")
	return m, err
}

func inShop(i int) (database, table string) { return "shop", fmt.Sprint("orders_", i) }

// onEach logs some statements for each table, which they call $T.
func (m *smallTables) onEach(ctx context.Context, statements string) error {
	for _, name := range m.names {
		if _, err := m.ExecContext(ctx, "SET sql_log_bin = 1; "+strings.ReplaceAll(statements, "$T", name)); err != nil {
			return err
		}
	}
	return nil
}

const changeOneOrder = "UPDATE $T SET quantity = quantity + 1 WHERE id = 1"

// benchYoungTables and benchAgedTables measure the memory of a job with very many tables.
func benchYoungTables(ctx context.Context, s *stage) error { return s.runManyTables(ctx, 10_000, 1) }
func benchAgedTables(ctx context.Context, s *stage) error  { return s.runManyTables(ctx, 3000, 100) }

// runManyTables has each table list so many snapshots after the first run.
func (s *stage) runManyTables(ctx context.Context, tables, snapshots int) error {
	m, err := s.newSmallTables(ctx, tables, inShop)
	if err != nil {
		return err
	}
	t := s.lakesync("lakesync", m.shop)
	results, err := t.runSteps(ctx, tables,
		step{"first run", nothing},
		step{"a change to each", func() error {
			for i := range tables {
				_, name := inShop(i)
				if err := padSnapshots(t.table(name), snapshots); err != nil {
					return err
				}
			}
			return m.onEach(ctx, changeOneOrder)
		}},
		step{"idle rerun", nothing})
	if err != nil {
		return err
	}
	reportCosts(fmt.Sprintf("%d tables with %d snapshots", tables, snapshots), results...)
	return t.verifyAll(ctx)
}
