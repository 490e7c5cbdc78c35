package integration

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// MySQL 9.6 logs what its foreign keys do, so its changelog owes nothing to lakesync's idea of them.
func TestMySQLCascadesGiveTheChangelogOfAServerThatLogsThem(t *testing.T) {
	t.Parallel()
	silent, logging, tally := mysql84.private(t, unsyncedCommits...), mysql9.private(t, unsyncedCommits...), map[string]int{}
	for number := range graphCount() {
		kind := []graphKind{treeGraph, tangledGraph}[number%2]
		t.Run(fmt.Sprint(kind, number), func(t *testing.T) {
			// The servers may differ even on which inserts a constraint refuses. Another graph is then drawn.
			random := rand.New(rand.NewPCG(*seed, ^uint64(number)))
			for range 5 {
				w := &witness{graph: newGraph(newFixture(t, silent), mysql9, kind, random), other: newFixture(t, logging).session(), tally: tally}
				w.reportFailure(t)
				require.NoError(t, w.repeat())
				if reflect.DeepEqual(w.rowsIn(w.root), w.rowsIn(w.other)) {
					w.run()
					return
				}
			}
			t.Error("the servers disagree on the first rows of every graph")
		})
	}
	t.Log(tally)
	assert.Greater(t, tally["changes compared"], *cascadeSteps/2)
	assert.Less(t, tally["statements on which the servers differ"], *cascadeSteps/2, "it depends on the graphs, and is a fifth for some seeds")
}

// witness makes a graph's changes on a second server too.
type witness struct {
	*graph
	other session
	// repeated is how much of the history the second server has had.
	repeated int
	tally    map[string]int
}

func (w *witness) run() {
	second := w.other.fixture
	w.flags = append(w.syncFlags(w.db), "--changelog_tables", ".*")
	second.flags = append(w.syncFlags(second.db), "--changelog_tables", ".*")
	w.sync()
	second.sync()
	var log string
	for range 2 {
		for range stepsPerGraph() / 2 {
			w.step()
		}
		log += w.sync().stderr.String()
	}
	second.sync()
	require.NoError(w.t, w.compareTargets())
	if w.kind == treeGraph {
		require.NotContains(w.t, log, reconciliationMessage)
	}

	for target, tables := range w.targetTables() {
		logged, derived := second.changelog(target), w.changelog(target)
		for _, table := range tables {
			if wasReconciled(log, w.sourceName(table)) {
				w.tally["tables that reconciled"]++
				continue
			}
			want := byTransaction(changesOf(logged, strings.Replace(table.String(), "$DB", second.db, 1)))
			got := byTransaction(changesOf(derived, w.sourceName(table)))
			for i := range min(len(want), len(got)) {
				w.compareStatement(withoutOrigin(want[i], second.db), withoutOrigin(got[i], w.db))
			}
			require.Len(w.t, got, len(want), table)
		}
	}
}

func (w *witness) repeat() error {
	statements := w.history[w.repeated:]
	w.repeated = len(w.history)
	for _, statement := range statements {
		err := w.other.try(statement)
		if err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// step commits one statement on both servers, if both make the same of it. MySQL 9.6 follows constraints in another order than InnoDB.
func (w *witness) step() {
	w.require("BEGIN")
	w.write()
	err := w.repeat()
	if err == nil && reflect.DeepEqual(w.rowsIn(w.root), w.rowsIn(w.other)) {
		w.require("COMMIT")
	} else {
		w.require("ROLLBACK")
		w.tally["statements on which the servers differ"]++
	}
	require.NoError(w.t, w.repeat())
	w.readRows()
}

// withoutOrigin returns changes without what tells the servers apart.
func withoutOrigin(changes []loggedChange, database string) (bare []loggedChange) {
	general := strings.NewReplacer(database, "$DB").Replace
	for _, c := range changes {
		bare = append(bare, loggedChange{operation: c.operation, table: general(c.table), old: general(c.old), new: general(c.new)})
	}
	return bare
}

// compareStatement requires the same changes, in any order. But where two constraints reach one row, their order shows:
// the row is set to NULL and then deleted, or deleted at once. So the changes of such a row are compared as one.
func (w *witness) compareStatement(want, got []loggedChange) {
	w.tally["changes compared"] += len(want)
	if slices.Equal(sortedChanges(want), sortedChanges(got)) {
		return
	}
	w.tally["statements that changed a row twice"]++
	require.ElementsMatch(w.t, joinChangesOfARow(want), joinChangesOfARow(got), "MySQL 9.6 gives\n%v\nand 8.4\n%v", want, got)
}

func sortedChanges(changes []loggedChange) (texts []string) {
	for _, change := range changes {
		texts = append(texts, fmt.Sprint(change))
	}
	slices.Sort(texts)
	return texts
}

func joinChangesOfARow(changes []loggedChange) (joined []loggedChange) {
	for _, change := range changes {
		earlier := slices.IndexFunc(joined, func(c loggedChange) bool {
			return c.operation == "update" && c.table == change.table && c.new == change.old && change.old != rig.Null
		})
		if earlier < 0 {
			joined = append(joined, change)
			continue
		}
		joined[earlier].operation, joined[earlier].new = change.operation, change.new
	}
	return joined
}

// With innodb_native_foreign_keys, MySQL 9.6 leaves cascades out like older servers. A run may read a log of both kinds.
func TestMySQLCascadesOnAServerThatStopsAndStartsLoggingThem(t *testing.T) {
	t.Parallel()
	server := mysql9.private(t, append(unsyncedCommits, "--innodb-native-foreign-keys=ON")...)
	f := newFixture(t, server)
	f.flags = []string{"--changelog_tables", "posts"}
	f.sql("CREATE TABLE users (id INT PRIMARY KEY)",
		"CREATE TABLE posts (id INT PRIMARY KEY, user INT, FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE replies (id INT PRIMARY KEY, post INT, FOREIGN KEY (post) REFERENCES posts (id) ON DELETE SET NULL)",
		"INSERT INTO users SELECT n FROM "+numbers(10), "INSERT INTO posts SELECT id, id FROM users", "INSERT INTO replies SELECT id, id FROM posts")
	f.sync()
	var want []string
	cascade := func() {
		f.session().sql("DELETE FROM users ORDER BY id LIMIT 1", "UPDATE users SET id = id + 100 ORDER BY id LIMIT 1")
		want = append(want, "delete", "update")
	}
	for _, native := range []string{"OFF", "ON"} {
		cascade()
		require.NoError(t, server.Restart(t.Context(), "--innodb-native-foreign-keys="+native))
		cascade()
		assert.NotContains(t, f.sync().stderr.String(), reconciliationMessage)
		f.requireEqual("users", "posts", "replies")
	}
	var got []string
	for _, change := range f.changelog("posts") {
		got = append(got, change.operation)
	}
	assert.Equal(t, want, got)
}
