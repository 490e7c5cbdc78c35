package rig

import (
	"errors"
	"os"
)

// ClickHouse is that engine as a library, in a process of its own. It is safe for concurrent use.
type ClickHouse struct {
	*Daemon
	dialogue *dialogue
}

// StartClickHouse runs clickhouse.py, which is at the absolute path script.
func StartClickHouse(script string) (*ClickHouse, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	c := &ClickHouse{Daemon: d}
	cmd := d.command([]string{"TZ=UTC", "TMPDIR=" + d.Dir}, Tool("clickhouse", "bin", "python"), "-B", script)
	cmd.Dir = os.TempDir() // it reads only tables under its working directory, and the tests' lakes are there
	c.dialogue, err = d.converse(cmd)
	return c, err
}

// Query runs a statement. Of the result it fills in the Columns, the Rows and the Count. The cells are as ClickHouse's JSON has them.
func (c *ClickHouse) Query(statement string) (*Table, error) {
	table, err := c.dialogue.table(map[string]string{"sql": statement})
	_, answered := errors.AsType[readerError](err)
	if !answered {
		err = c.explain(err)
	}
	return table, err
}
