package main

import (
	"context"
	"fmt"
)

// benchLargeRows measures the memory that rows of 60 MB take: bytes that do not compress, and text that does.
// The text's files are small, so the sync merges them while it applies further changes.
func benchLargeRows(ctx context.Context, s *stage) error {
	const rows, bytes = 6, 60_000_000
	server, err := s.newServer(ctx, "--max-allowed-packet=1G", "--block-encryption-mode=aes-128-cbc")
	if err != nil {
		return err
	}
	sh := &shop{Server: server}
	run := func(statements string) error {
		_, err := sh.ExecContext(ctx, statements)
		return err
	}
	insert := func(first int) error {
		for id := first; id < first+rows; id++ {
			err := run(fmt.Sprintf(`INSERT INTO shop.blobs VALUES (%d, 0, AES_ENCRYPT(REPEAT('x', %d), %[1]d, '0123456789abcdef'));
				INSERT INTO shop.texts VALUES (%[1]d, 0, REPEAT(MD5(%[1]d), %[2]d / 32))`, id, bytes))
			if err != nil {
				return err
			}
		}
		return nil
	}
	err = run(`CREATE DATABASE shop; CREATE TABLE shop.blobs (id INT PRIMARY KEY, version INT, content LONGBLOB);
		CREATE TABLE shop.texts (id INT PRIMARY KEY, version INT, content LONGTEXT)`)
	if err != nil {
		return err
	}

	t := s.lakesync("lakesync", sh)
	results, err := t.runSteps(ctx, 2*rows,
		step{"copy", func() error { return insert(0) }},
		step{"inserts", func() error { return insert(rows) }},
		step{"updates, and their compaction", func() error {
			return run("UPDATE shop.texts SET version = 1 WHERE id % 2 = 0; UPDATE shop.blobs SET version = 1 WHERE id % 2 = 0")
		}})
	if err != nil {
		return err
	}
	for _, table := range []string{"blobs", "texts"} {
		m, err := sh.measure(ctx, t.action("compact", "--table", table))
		if err != nil {
			return err
		}
		results = append(results, result{name: "compact the " + table, rows: 2 * rows, runs: []measurement{m}})
	}
	reportCosts("Rows of 60 MB", results...)
	return t.verifyAll(ctx)
}
