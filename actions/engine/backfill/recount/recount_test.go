package recount

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/integration/testseed"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// place is a number of transactions.
type place int

func (p place) Covers(other cdc.Position) bool { return p >= other.(place) }
func (p place) String() string                 { return fmt.Sprint(int(p)) }

// edit gives a row a value, or with absent deletes it.
type edit struct {
	row           int
	before, after int64
}

const absent = -1

func keyOf(value int64) keyindex.Key { return keyindex.Key{Prefix: keyindex.IntegerPrefix(value)} }

// server says how a simulated server commits, and what it tells of a read.
type server struct {
	name                      string
	ordered, snapshots, exact bool
}

var servers = []server{
	{name: "exact position", ordered: true, snapshots: true, exact: true},
	{name: "ordered window", ordered: true, snapshots: true},
	{name: "unordered window", snapshots: true},
	{name: "no snapshots"},
}

// world is a server with one table of one column, its writers, and the client of a read.
// A transaction is logged first and visible later, and keeps its rows locked in between.
type world struct {
	cdc.Database
	cdc.Copyable
	server
	random *rand.Rand
	// write returns the next transaction's edits, without their old values.
	write func(w *world) []edit
	// least is the fewest transactions that are logged during any call to the server.
	least int
	// slowCommits keeps the last transaction from becoming visible by itself.
	slowCommits bool
	searchTime  time.Duration

	logged, visible map[int]int64 // the rows
	log             [][]edit
	inFlight        []int // places in log, in order

	tally *Tally
	told  int
	kept  map[keyindex.Key]int64
	scans int
}

func applyEdits(rows map[int]int64, edits []edit) {
	for _, e := range edits {
		rows[e.row] = e.after
		if e.after == absent {
			delete(rows, e.row)
		}
	}
}

func (w *world) value(row int) int64 {
	if value, present := w.logged[row]; present {
		return value
	}
	return absent
}

func (w *world) finishCommit(i int) {
	applyEdits(w.visible, w.log[w.inFlight[i]])
	w.inFlight = slices.Delete(w.inFlight, i, i+1)
}

func (w *world) finishAnyCommit() {
	if w.ordered {
		w.finishCommit(0)
	} else {
		w.finishCommit(w.random.IntN(len(w.inFlight)))
	}
}

func (w *world) isLocked(row int) bool {
	return slices.ContainsFunc(w.inFlight, func(txn int) bool {
		return slices.ContainsFunc(w.log[txn], func(e edit) bool { return e.row == row })
	})
}

// pass lets the writers work for a while.
func (w *world) pass() {
	time.Sleep(5 * time.Millisecond)
	for range w.least + w.random.IntN(2) {
		edits := w.write(w)
		for i, e := range edits {
			for w.isLocked(e.row) {
				w.finishAnyCommit()
			}
			edits[i].before = w.value(e.row)
			applyEdits(w.logged, edits[i:i+1])
		}
		w.inFlight, w.log = append(w.inFlight, len(w.log)), append(w.log, edits)
	}
	for !w.slowCommits && len(w.inFlight) > 0 && w.random.IntN(4) > 0 {
		w.finishAnyCommit()
	}
}

func (w *world) visiblePlace() place {
	if len(w.inFlight) > 0 {
		return place(w.inFlight[0])
	}
	return place(len(w.log))
}

func (*world) AwaitCapacity(context.Context) error { return nil }

func (w *world) End(context.Context) (cdc.Position, error) {
	w.pass()
	return place(len(w.log)), nil
}

func (w *world) AwaitVisible(_ context.Context, position cdc.Position) error {
	for !w.visiblePlace().Covers(position) {
		w.finishAnyCommit()
	}
	return nil
}

func (w *world) Read(_ context.Context, _ cdc.Range, emit func(schema.Rows) error) error {
	w.pass()
	return w.scan(maps.Clone(w.visible), emit)
}

func (w *world) WithSnapshot(_ context.Context, use func(cdc.Snapshot) error) error {
	if !w.snapshots {
		return cdc.ErrNoSnapshot
	}
	window := cdc.Window{Low: w.visiblePlace(), Ordered: w.ordered}
	w.pass()
	rows, exact := maps.Clone(w.visible), w.visiblePlace()
	window.High = place(len(w.log))
	if w.exact {
		window.Low, window.High = exact, exact
	}
	return use(cdc.Snapshot{Window: window, Read: func(emit func(schema.Rows) error) error { return w.scan(rows, emit) }})
}

func (w *world) scan(rows map[int]int64, emit func(schema.Rows) error) error {
	w.scans++
	fields := arrow.NewSchema([]arrow.Field{{Name: "v", Type: arrow.PrimitiveTypes.Int64}}, nil)
	for values := range slices.Chunk(slices.Collect(maps.Values(rows)), 1+len(rows)/3) {
		builder := array.NewInt64Builder(memory.DefaultAllocator)
		builder.AppendValues(values, nil)
		err := emit(schema.Rows{RecordBatch: array.NewRecordBatch(fields, []arrow.Array{builder.NewArray()}, int64(len(values)))})
		if err != nil {
			return err
		}
		w.pass()
	}
	return nil
}

func (w *world) AfterLog(_ context.Context, position cdc.Position, do func(cdc.Position)) error {
	w.pass()
	until := w.told + w.random.IntN(len(w.log)-w.told+1)
	if position != nil {
		until = max(until, int(position.(place)))
	}
	for ; w.told < until; w.told++ {
		commit := []cdc.Position{place(w.told + 1)}
		for _, e := range w.log[w.told] {
			if e.before != absent {
				w.tally.Observe([]keyindex.Key{keyOf(e.before)}, []bool{true}, commit)
			}
			if e.after != absent {
				w.tally.Observe([]keyindex.Key{keyOf(e.after)}, []bool{false}, commit)
			}
		}
	}
	do(place(w.told))
	return nil
}

func (w *world) Keep(_ context.Context, rows schema.Rows) ([]arrow.Array, error) {
	for _, key := range keyindex.Append(nil, rows.Columns()) {
		w.kept[key]++
	}
	return rows.Columns(), nil
}

func (*world) Skim(_ context.Context, rows schema.Rows) ([]arrow.Array, error) {
	return rows.Columns(), nil
}

// read requires a read that succeeds to be exact.
func (w *world) read(t *testing.T, rows ...int64) (err error) {
	w.logged, w.kept = map[int]int64{}, map[keyindex.Key]int64{}
	maps.Insert(w.logged, slices.All(rows))
	w.visible = maps.Clone(w.logged)
	w.pass()
	w.tally, w.told = NewTally(), len(w.log)
	want := map[keyindex.Key]int64{}
	for _, value := range w.logged {
		want[keyOf(value)]++
	}

	surplus, err := Read{Source: w, Table: w, Tally: w.tally, Client: w, SearchTime: w.searchTime}.Run(t.Context())
	if err != nil {
		return err
	}
	for key, rows := range surplus {
		w.kept[key] -= rows
	}
	maps.DeleteFunc(w.kept, func(_ keyindex.Key, rows int64) bool { return rows == 0 })
	require.Equal(t, want, w.kept)
	return nil
}

// onEachServer runs a case many times, on a simulated clock.
func onEachServer(t *testing.T, times int, test func(*testing.T, *world)) {
	for i, s := range servers {
		t.Run(s.name, func(t *testing.T) {
			random := testseed.Rand(t, uint64(i))
			synctest.Test(t, func(t *testing.T) {
				for range times {
					test(t, &world{server: s, random: random, searchTime: 20 * time.Millisecond})
				}
			})
		})
	}
}

func TestAReadIsExactOrFails(t *testing.T) {
	settled := map[string]int{}
	onEachServer(t, 400, func(t *testing.T, w *world) {
		rows, values, longest := 1+w.random.IntN(8), 1+w.random.Int64N(5), 1+w.random.IntN(3)
		lowest := absent * w.random.Int64N(2) // some tables only have updates
		draw := func() int64 { return lowest + w.random.Int64N(values-lowest) }
		w.least = w.random.IntN(3)
		w.write = func(w *world) (edits []edit) {
			for range 1 + w.random.IntN(longest) {
				edits = append(edits, edit{row: w.random.IntN(rows), after: draw()})
			}
			return edits
		}
		initial := make([]int64, rows+w.random.IntN(3))
		for i := range initial {
			initial[i] = w.random.Int64N(values)
		}
		err := w.read(t, initial...)
		if err != nil {
			require.ErrorIs(t, err, ErrUnsettled)
			require.False(t, w.exact)
		} else {
			settled[w.name]++
		}
		require.LessOrEqual(t, w.scans, maxScans)
	})
	for _, s := range servers {
		assert.Greater(t, settled[s.name], 200, s.name)
	}
	t.Log(settled)
}

// In these cases every window has changes to the hot row.
func TestARowThatIsNeverAtRest(t *testing.T) {
	for name, write := range map[string]func(w *world) []edit{
		"a counter":          func(w *world) []edit { return []edit{{row: 0, after: w.value(0) + 1}} },
		"a toggle":           func(w *world) []edit { return []edit{{row: 0, after: 21 - w.value(0)}} },
		"an excluded column": func(w *world) []edit { return []edit{{row: 1, after: w.value(1)}} },
		"a queue of jobs": func(w *world) []edit {
			job := 100 + len(w.log)
			return []edit{{row: job, after: int64(job)}, {row: job - 3, after: absent}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachServer(t, 20, func(t *testing.T, w *world) {
				w.write, w.least = write, 2
				require.NoError(t, w.read(t, 10, 5, 5, 7))
				require.LessOrEqual(t, w.scans, 2)
			})
		})
	}
}

// No window is free of the toggle, and each count may be one more or one less. A logged commit mostly takes a while to show.
func TestAToggleAmongEqualRows(t *testing.T) {
	random := testseed.Rand(t, 0)
	synctest.Test(t, func(t *testing.T) {
		const reads = 200
		var scans int
		for range reads {
			w := &world{server: servers[1], random: random, least: 1, slowCommits: true, searchTime: 2 * SearchTime}
			w.write = func(w *world) []edit { return []edit{{row: 0, after: 1 - w.value(0)}} }
			if err := w.read(t, 0, 0, 0, 1, 1); err != nil {
				require.ErrorIs(t, err, ErrUnsettled)
			}
			scans += w.scans
		}
		t.Log("scans:", scans)
		assert.Less(t, float64(scans)/reads, 2.6, "snapshots taken at random need three scans on average")
	})
}

func TestEqualRowsAreCountedInAPause(t *testing.T) {
	onEachServer(t, 20, func(t *testing.T, w *world) {
		w.least = 2
		w.write = func(w *world) []edit {
			if w.scans > 0 {
				return nil
			}
			return []edit{{row: 100 + len(w.log), after: 5}}
		}
		require.NoError(t, w.read(t, 5, 5))
		if w.ordered { // otherwise a write from before the pause may stay in flight through further scans
			require.LessOrEqual(t, w.scans, 2)
		}
	})
}

func TestAScanThatTheLogCannotExplainIsRefused(t *testing.T) {
	for _, ordered := range []bool{true, false} {
		tally, key := NewTally(), keyOf(5)
		tally.Observe([]keyindex.Key{key}, []bool{true}, []cdc.Position{place(1)})
		tally.assess(cdc.Window{Low: place(0), High: place(1), Ordered: ordered})
		counts := tally.beginScan()
		tally.Observe([]keyindex.Key{key}, []bool{true}, []cdc.Position{place(2)})
		assert.False(t, tally.endScan(counts), "the scan found no row, and one was deleted after it")
	}
}
