package integration

import (
	"io"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMySQLProgressOnATerminal(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t SELECT n FROM "+numbers(3000), "ANALYZE TABLE t")
	screen, terminal, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	defer terminal.Close()

	cmd := f.command(binary, f.args("mysql_sync_database", slowCopy(1000)...)...)
	cmd.Stderr = terminal
	p := f.launch(cmd)
	go func() { _, _ = io.Copy(&p.stderr, screen) }()
	shows := func(pattern string) func() error { return func() error { return matches(pattern, p.stderr.String()) } }
	p.await(shows(`\r\x1b\[KCopying 1 table: [\d,]+ rows, [\d,]+ rows/s, time left \d+s`))
	p.await(shows(`\r\x1b\[KFollowing the log: 0 changes, lag \d+\.\ds`))
	assert.Regexp(t, `^Synced 1 table into ods in .*: copied 3,000 rows`, p.stop().stdout.String())

	assert.NotContains(t, f.sync().stderr.String(), "\x1b", "a pipe gets plain lines")
}
