package integration

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

var cascadeSteps = flag.Int("cascade_steps", 450, "the steps of the differential test of cascades, on each flavor")

// graphCount and stepsPerGraph share the steps out. A long run has long graphs, since starts and comparisons take most of the time.
func graphCount() int    { return (*cascadeSteps + stepsPerGraph() - 1) / stepsPerGraph() }
func stepsPerGraph() int { return min(max(*cascadeSteps/6, 150), 500) }

// What a job logs when it reads a table's rows after the first copy.
const (
	reconciliationMessage = "comparing the table with its source"
	recopyMessage         = "copying the table again"
)

func wasReconciled(log, table string) bool {
	return strings.Contains(log, reconciliationMessage+`" table=`+table+" ")
}

// unsyncedCommits spare a private server the disk. It is never killed.
var unsyncedCommits = []string{"--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-doublewrite=0"}

// TestMySQLDifferentialCascades makes random graphs of foreign keys. A step is a transaction or some DDL.
// Now and then the lake has to equal a SELECT, and in the end the changelog has to lead through the source's rows after every step.
func TestMySQLDifferentialCascades(t *testing.T) {
	onEach(t, append([]*flavor{mysql84, mysql57, mariaDB}, sample(t, []*flavor{mysql84GTID, mysql80, mysql9}, 1)...), func(t *testing.T, flavor *flavor) {
		server, tally, began := flavor.private(t, unsyncedCommits...), map[string]int{}, time.Now()
		kinds := []graphKind{treeGraph, tangledGraph, partialGraph}
		for number := range graphCount() {
			kind := kinds[number%len(kinds)]
			t.Run(fmt.Sprint(kind, number), func(t *testing.T) {
				random := rand.New(rand.NewPCG(*seed, uint64(number<<8|slices.Index(flavors, flavor))))
				g := newGraph(newFixture(t, server), flavor, kind, random)
				g.reportFailure(t)
				j := newGraphJob(g, tally, number%7 != 1)
				for done := 0; done < stepsPerGraph(); {
					steps := min(1+random.IntN(stepsPerGraph()), stepsPerGraph()-done)
					j.stretch(steps)
					done += steps
				}
				j.finish()
			})
		}
		t.Log(time.Since(began).Round(time.Second), tally)
		assert.Greater(t, tally["cascaded rows"], tally["steps"]/10, "the statements hardly cascade")
	})
}

func (g *graph) reportFailure(t *testing.T) {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("-seed %#x, with %q, after:\n%s;", *seed, g.flags, strings.Join(g.history, ";\n"))
		}
	})
}

// graphJob syncs a graph while it changes, by one run after another.
type graphJob struct {
	*graph
	tally   map[string]int
	running *process
	// laterRuns are all after the one that made the first copy.
	laterRuns []*process
	// states has each table's synced rows, from the first copy on, after each step that changed them.
	states       map[*graphTable][]tableState
	hasChangelog bool
}

// tableState is a table's rows, and the statements of the step that left them.
type tableState struct {
	rows       rowCounts
	statements []string
}

// newGraphJob makes the first copy.
func newGraphJob(g *graph, tally map[string]int, hasChangelog bool) *graphJob {
	j := &graphJob{graph: g, tally: tally, states: map[*graphTable][]tableState{}, hasChangelog: hasChangelog}
	g.root.sql("CREATE TABLE marker (id INT PRIMARY KEY, a INT, n INT)", "INSERT INTO marker VALUES (0, 0, 0)")
	g.flags = append(g.syncFlags(g.db), tableConf(pick(g, "format-version=2", "format-version=3"))...)
	if j.hasChangelog {
		g.flags = append(g.flags, "--changelog_tables", `t\d.*`)
	}
	j.sync()
	j.noteStates(nil)
	return j
}

func (j *graphJob) log() (log string) {
	for _, p := range j.laterRuns {
		log += p.stderr.String()
	}
	return log
}

// finish checks how the job got the lake right, and what its changelogs say.
func (j *graphJob) finish() {
	j.halt()
	log := j.log()
	reconciliations := strings.Count(log, reconciliationMessage)
	j.tally[string(j.kind)+" graphs"]++
	if reconciliations > 0 {
		j.tally[string(j.kind)+" graphs that reconciled"]++
	}
	if j.kind != partialGraph {
		require.NotContains(j.t, log, recopyMessage)
	}
	if j.kind == treeGraph {
		require.Zero(j.t, reconciliations, "the source's rows were read again; the log:\n%s", log)
	}
	if j.hasChangelog && !strings.Contains(log, recopyMessage) {
		j.requireChangelogs(log)
	}
	j.sql("SET foreign_key_checks = 0", "DROP DATABASE $DB", "DROP DATABASE "+otherDatabase, "DROP DATABASE "+shardDatabase)
}

// stretch makes some steps, has the lake catch up, and compares it with the source.
func (j *graphJob) stretch(steps int) {
	if j.IntN(2) == 0 {
		j.stepWhileDown(steps)
		j.runBounded()
	} else {
		j.stepWhileRunning(steps)
	}
	j.tally["comparisons"]++
	err := j.compareTargets()
	if !assert.NoError(j.t, err, "the log:\n%s", j.log()) {
		j.finish() // a changelog may tell at which step
		j.t.FailNow()
	}
}

func (j *graphJob) stepWhileDown(steps int) {
	j.halt()
	for range steps {
		j.step()
	}
}

func (j *graphJob) runBounded() {
	j.history = append(j.history, "-- a bounded run")
	p := j.sync()
	j.laterRuns = append(j.laterRuns, p)
	if j.kind != partialGraph {
		require.Zero(j.t, p.summary().CopiedRows, "the log:\n%s", &p.stderr)
	}
}

func (j *graphJob) stepWhileRunning(steps int) {
	j.resume()
	for range steps {
		j.step()
		if j.IntN(stepsPerGraph()/2) == 0 {
			j.halt()
			j.resume()
		}
	}
	j.history = append(j.history, "-- the job catches up")
	j.running.await(j.passedThisPoint(j.flavor, slices.Collect(maps.Keys(j.targetTables()))...))
}

func (j *graphJob) resume() {
	if j.running != nil {
		return
	}
	j.history = append(j.history, "-- the job starts")
	j.running = j.start("--commit_interval", pick(j, "20ms", "100ms"))
	j.laterRuns = append(j.laterRuns, j.running)
	j.running.awaitLog("msg=syncing")
}

func (j *graphJob) halt() {
	if j.running == nil {
		return
	}
	j.history = append(j.history, "-- the job is killed")
	j.running.signal(syscall.SIGKILL).ends()
	j.running = nil
	j.tally["kills"]++
}

func (j *graphJob) step() {
	j.tally["steps"]++
	if j.IntN(40) == 0 {
		j.alter()
		j.tally["steps of DDL"]++
		return
	}
	begun := len(j.history)
	named := j.transaction()
	for i, rows := range j.rowsIn(j.root) {
		table := j.tables[i]
		// Cascades within the named tables are not told from the statements' own changes, and go uncounted.
		if !slices.Contains(named, table) && !j.isWrittenByTrigger(table) {
			j.tally["cascaded rows"] += len(countRows(table.rows).without(countRows(rows)))
		}
		table.rows = rows
	}
	j.noteStates(j.history[begun:])
}

func (j *graphJob) noteStates(statements []string) {
	for _, table := range j.tables {
		rows, states := countRows(table.syncedRows()), j.states[table]
		if len(states) == 0 || !maps.Equal(states[len(states)-1].rows, rows) {
			j.states[table] = append(states, tableState{rows, statements})
		}
	}
}

func (t *graphTable) syncedRows() (rows [][]string) {
	for _, row := range t.rows {
		rows = append(rows, t.syncedCells(row))
	}
	return rows
}

func (g *graph) compareTargets() error {
	for target, tables := range g.targetTables() {
		var want [][]string
		for _, table := range tables {
			for _, row := range table.syncedRows() {
				if table.isShard {
					row = append(row, g.sourceName(table))
				}
				want = append(want, row)
			}
		}
		lake := g.read(target)
		difference := rig.DiffRows(want, lake.Rows)
		if difference != "" || head(lake)["lakesync.consistent"] != "true" {
			return fmt.Errorf("%s differs, or is not consistent, at %s:%s", target, head(lake)["lakesync.position"], difference)
		}
	}
	return nil
}

// changedCells returns the cells of a changelog's row, in the order of the columns.
func (t *graphTable) changedCells(document string) []string {
	row := make([]string, len(graphColumnNames))
	for name, cell := range cellsByName(document) {
		if name != "_source" {
			row[graphColumnNamed(name)] = cell
		}
	}
	return t.syncedCells(row)
}

// requireChangelogs replays each table's changes on its first copy.
func (j *graphJob) requireChangelogs(log string) {
	for target, tables := range j.targetTables() {
		if strings.Contains(target, "_") {
			continue // a renamed table has a new target, with a copy of its own
		}
		changes := j.changelog(target)
		for _, table := range tables {
			own := changesOf(changes, j.sourceName(table))
			switch {
			case hasReset(own) && j.kind != treeGraph: // which a kill leaves between the commits of a changelog and its table
			case !wasReconciled(log, j.sourceName(table)):
				j.requireEveryStep(table, own)
				j.tally["changelogs checked at every step"]++
			default:
				j.requireLastStep(table, own)
				j.tally["changelogs checked at the end"]++
			}
		}
	}
}

func (j *graphJob) requireEveryStep(table *graphTable, changes []loggedChange) {
	states := j.states[table]
	rows, reached := maps.Clone(states[0].rows), 0
	for _, transaction := range byTransaction(changes) {
		err := rows.replay(transaction, table.changedCells)
		if err == nil && maps.Equal(rows, states[reached].rows) {
			continue
		}
		reached = min(reached+1, len(states)-1)
		want := states[reached]
		if err != nil || !maps.Equal(rows, want.rows) {
			require.Fail(j.t, "the changelog departs from the source", "%s lacks %q and has too many of %q (%v)\nthe source ran %s\nthe changelog has %v",
				table, want.rows.without(rows), rows.without(want.rows), err, strings.Join(want.statements, "; "), transaction)
		}
		j.tally["states found in a changelog"]++
	}
	require.Empty(j.t, states[reached+1:], "the changelog of %s ends early", table)
}

// requireLastStep is for a table that has been compared with its source, which sums up several steps.
func (j *graphJob) requireLastStep(table *graphTable, changes []loggedChange) {
	var key []int
	for _, c := range table.key {
		key = append(key, slices.Index(table.syncedCells(graphColumnNames), graphColumnNames[c]))
	}
	rows := maps.Clone(j.states[table][0].rows)
	rows.replayByKey(changes, table.changedCells, key)
	require.Equal(j.t, countRows(table.syncedRows()), rows, "%s after its changelog: %v\nthe log:\n%s", table, changes, j.log())
}
