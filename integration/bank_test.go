package integration

import (
	"encoding/json"
	"fmt"
	"hash/crc64"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// bank moves money between three tables, one transaction at a time, and
// remembers what each table held at every boundary.
type bank struct {
	*fixture
	random *rand.Rand
	books  [3][]account
	lastID int

	mu      sync.Mutex
	history [][3]ledger

	audited  map[int64]ledger // by snapshot
	cuts     map[string]bool
	rewrites map[int64]bool
}

var bankTables = []string{"checking", "savings", "coins"}

type account struct{ id, balance int }

// ledger sums a table up.
type ledger struct {
	digest uint64
	money  int
}

var crcTable = crc64.MakeTable(crc64.ECMA)

func (l *ledger) add(a account) {
	sum := crc64.Checksum(fmt.Append(nil, a.id, a.balance), crcTable)
	l.digest, l.money = l.digest+sum*(sum>>17), l.money+a.balance
}

// newBank opens accounts under an integer key, under a text key, and under none.
func newBank(f *fixture, random *rand.Rand, accounts int) *bank {
	b := &bank{fixture: f, random: random, lastID: accounts, audited: map[int64]ledger{}, cuts: map[string]bool{}, rewrites: map[int64]bool{}}
	for i, id := range []string{"BIGINT PRIMARY KEY", "VARCHAR(20) PRIMARY KEY", "INT"} {
		f.sql(fmt.Sprintf("CREATE TABLE %s (id %s, balance INT)", bankTables[i], id), "INSERT INTO "+bankTables[i]+" SELECT n, 100 FROM "+numbers(accounts))
		for id := range accounts {
			b.books[i] = append(b.books[i], account{id + 1, 100})
		}
	}
	b.remember()
	return b
}

func (b *bank) remember() {
	var now [3]ledger
	for i, book := range b.books {
		for _, a := range book {
			now[i].add(a)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.history = append(b.history, now)
}

// transaction returns the next one, which the bank already counts as done.
func (b *bank) transaction() string {
	statements := []string{"BEGIN"}
	run := func(format string, args ...any) { statements = append(statements, fmt.Sprintf(format, args...)) }
	for range 1 + b.random.IntN(3) {
		table := b.random.IntN(3)
		i, amount := b.random.IntN(len(b.books[table])), 1+b.random.IntN(50)
		switch from := &b.books[table][i]; b.random.IntN(6) {
		case 0:
			run("DELETE FROM %s WHERE id = '%d'", bankTables[table], from.id)
			amount, b.books[table] = from.balance, slices.Delete(b.books[table], i, i+1)
		case 1:
			b.lastID++
			run("UPDATE %s SET id = '%d', balance = balance - %d WHERE id = '%d'", bankTables[table], b.lastID, amount, from.id)
			*from = account{b.lastID, from.balance - amount}
		default:
			run("UPDATE %s SET balance = balance - %d WHERE id = '%d'", bankTables[table], amount, from.id)
			from.balance -= amount
		}
		table = b.random.IntN(3)
		if b.random.IntN(5) == 0 {
			b.lastID++
			run("INSERT INTO %s VALUES ('%d', %d)", bankTables[table], b.lastID, amount)
			b.books[table] = append(b.books[table], account{b.lastID, amount})
		} else {
			to := &b.books[table][b.random.IntN(len(b.books[table]))]
			run("UPDATE %s SET balance = balance + %d WHERE id = '%d'", bankTables[table], amount, to.id)
			to.balance += amount
		}
	}
	run("COMMIT")
	if b.random.IntN(300) == 0 { // this changes no row, and has the table copied again
		run("RENAME TABLE %s TO away, away TO %[1]s", bankTables[b.random.IntN(3)])
	}
	b.remember()
	return strings.Join(statements, ";")
}

func (b *bank) trade() (stop func()) { return b.keepRunning(b.transaction) }

// keepRunning runs one transaction after another until stop is called.
func (f *fixture) keepRunning(next func() string) (stop func()) {
	s, done := f.session(), make(chan struct{})
	var trader sync.WaitGroup
	trader.Go(func() {
		for assert.NoError(f.t, s.try(next())) {
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		trader.Wait()
	})
	f.defers(stop)
	return stop
}

func (b *bank) was(state func([3]ledger) bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.history, state)
}

func (b *bank) ledgerAt(table string, snapshot int64) ledger {
	l, known := b.audited[snapshot]
	if !known {
		lake, err := reader.Read(rig.Scan{Location: b.location(table), Snapshot: snapshot})
		require.NoError(b.t, err)
		for _, row := range lake.Rows {
			l.add(account{must(strconv.Atoi(row[0])), must(strconv.Atoi(row[1]))})
		}
		b.audited[snapshot] = l
	}
	return l
}

// audit requires, of a lake that nothing is writing, that its tables are whole, that
// each consistent snapshot is a state of its source, and that each cut is one of the bank.
func (b *bank) audit() {
	present := map[int64]bool{}
	for i, name := range bankTables {
		if _, err := os.Stat(filepath.Join(b.location(name), "metadata", "version-hint.text")); err != nil {
			continue // it has not been announced to readers yet
		}
		missing, _ := b.inventory(name)
		require.Empty(b.t, missing, "a kept snapshot has lost files")
		for _, snapshot := range b.read(name).Snapshots {
			present[snapshot.ID] = true
			if snapshot.Summary["lakesync.consistent"] == "true" {
				l := b.ledgerAt(name, snapshot.ID)
				require.True(b.t, b.was(func(state [3]ledger) bool { return state[i] == l }),
					"snapshot %d of %s is no transaction boundary: %v", snapshot.ID, name, snapshot.Summary)
				if snapshot.Summary["operation"] == "replace" {
					b.rewrites[snapshot.ID] = true
				}
			}
		}
	}
	for _, path := range must(filepath.Glob(b.location("lakesync_job_*/metadata/v*.metadata.json"))) {
		if cut := b.readCut(path); len(cut) == len(bankTables) && !b.cuts[fmt.Sprint(cut)] &&
			!slices.ContainsFunc(bankTables, func(name string) bool { return !present[cut[name]] }) {
			var at [3]ledger
			for i, name := range bankTables {
				at[i] = b.ledgerAt(name, cut[name])
			}
			b.cuts[fmt.Sprint(cut)] = true
			require.True(b.t, b.was(func(state [3]ledger) bool { return state == at }), "the cut in %s is no transaction boundary", path)
			require.True(b.t, b.was(func(state [3]ledger) bool { return money(state) == money(at) }), "money was lost or made")
		}
	}
}

func money(state [3]ledger) int { return state[0].money + state[1].money + state[2].money }

// jobRecord is the part of a job's stored record that tests look at.
type jobRecord struct {
	Epoch   int
	Holders []struct{ Host string }
	State   struct {
		Positions map[string]struct {
			File   string
			Offset int
		}
		Tables map[string]struct {
			Snapshot int64
			Outside  string
		}
	}
}

func (f *fixture) readRecord(metadataFile string) (record jobRecord) {
	var metadata struct{ Properties map[string]string }
	require.NoError(f.t, json.Unmarshal(must(os.ReadFile(metadataFile)), &metadata), metadataFile)
	require.NoError(f.t, json.Unmarshal([]byte(metadata.Properties["lakesync.state"]), &record))
	return record
}

// readCut returns the bank's snapshots that are inside the checkpoint of one version of the job record.
func (b *bank) readCut(metadataFile string) map[string]int64 {
	cut := map[string]int64{}
	for name, table := range b.readRecord(metadataFile).State.Tables {
		if table.Outside == "" && slices.Contains(bankTables, name) {
			cut[name] = table.Snapshot
		}
	}
	return cut
}
