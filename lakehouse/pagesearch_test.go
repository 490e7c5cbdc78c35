package lakehouse

import (
	"crypto/md5"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/testseed"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// keyShape makes the key of each number. The first column is of a type, and a second one is a long.
type keyShape struct {
	first  schema.Type
	spell  func(n int64) string
	second bool
}

func digestOf(n int64) string { return fmt.Sprintf("%x", md5.Sum(fmt.Append(nil, n))) }

var keyShapes = map[string]keyShape{
	"text":    {first: schema.String.Type(), spell: digestOf},
	"integer": {first: schema.Int.Type(), spell: func(n int64) string { return fmt.Sprint(3*n - 100_000) }},
	"decimal": {first: schema.DecimalType(30, 0), spell: func(n int64) string { return fmt.Sprint(n - 1000) }},
	"text whose prefixes repeat": {first: schema.String.Type(), spell: func(n int64) string {
		return digestOf(n / 50)[:8] + digestOf(n)
	}},
	"two columns": {first: schema.String.Type(), second: true, spell: func(n int64) string {
		if n%1000 < 3 { // these differ only in the second column
			n -= n % 1000
		}
		return digestOf(n)
	}},
	"NULLs": {first: schema.String.Type(), second: true, spell: func(n int64) string {
		if n%100 == 0 {
			return array.NullValueStr
		}
		return digestOf(n)
	}},
}

// pagedTable has rows whose v is the number of their key.
type pagedTable struct {
	*testing.T
	keyShape
	lake   *Lake
	target *Table
	live   map[int64]bool
}

const pagedRows = 200_000

func newPagedTable(t *testing.T, shape keyShape) *pagedTable {
	t.Helper()
	p, layout := &pagedTable{T: t, keyShape: shape, lake: testLake(t), live: map[int64]bool{}}, pairs()
	p.lake.cfg.RowGroupBytes, p.lake.indexes = 4<<20, keyindex.NewBudget(0, p.lake.cfg.Cache)
	layout.Fields[0].Type, layout.Fields[0].Required = shape.first, !shape.second
	if shape.second {
		layout.Key = []string{"k", "v"}
	}
	p.target = open(t, p.lake, layout)
	for n := range int64(pagedRows) {
		p.live[n] = true
	}
	p.apply(false, slices.Collect(maps.Keys(p.live)))
	return p
}

func (p *pagedTable) apply(deleted bool, numbers []int64) {
	keys := array.NewBuilder(memory.DefaultAllocator, p.first.Arrow())
	for _, n := range numbers {
		require.NoError(p, keys.AppendValueFromString(p.spell(n)))
		p.live[n] = !deleted
	}
	p.target.Main().Apply(append([]arrow.Array{keys.NewArray()}, longs(numbers)...), slices.Repeat([]bool{deleted}, len(numbers)), nil)
	commitNow(p.T, p.target)
}

// delete also takes some keys that the table lacks.
func (p *pagedTable) delete(random *rand.Rand, count int) {
	numbers := make([]int64, count)
	for i := range numbers {
		numbers[i] = random.Int64N(pagedRows + pagedRows/10)
	}
	p.apply(true, numbers)
}

// eachFile gives the numbers of a file's rows, in their order.
func (p *pagedTable) eachFile(visit func(f *dataFile, numbers []int64)) {
	main := p.target.Main()
	require.NoError(p, main.load())
	for _, f := range main.files.data {
		var numbers []int64
		require.NoError(p, main.loadDead(p.Context(), f))
		require.NoError(p, p.target.storage().readColumns(p.Context(), f.entry.file, main.Layout().Fields[1:], func(columns []arrow.Array) error {
			numbers = append(numbers, columns[0].(*array.Int64).Values()...)
			return nil
		}))
		visit(f, numbers)
	}
}

// check requires the rows to be right, and returns how many key indexes have been built.
func (p *pagedTable) check() int {
	p.eachFile(func(f *dataFile, numbers []int64) {
		for row, n := range numbers {
			if f.dead.Contains(uint32(row)) == p.live[n] {
				require.Fail(p, "a row is wrong", "%d should be live: %t", n, p.live[n])
			}
		}
	})
	built, _ := indexesOf(p.T, p.target)
	return built
}

// pageEdges returns the numbers in the first and the last row of each listed page.
func (p *pagedTable) pageEdges() (edges []int64) {
	p.eachFile(func(f *dataFile, numbers []int64) {
		footer, err := p.target.storage().readFooter(f.entry.file)
		require.NoError(p, err)
		for i, group := range footer.RowGroups {
			listed, _ := keyPagesOf(footer, i, p.target.Main().Layout().Fields[0])
			for _, page := range listed.decode() {
				edges = append(edges, numbers[page.firstRow], numbers[page.endRow-1])
			}
			numbers = numbers[group.NumRows:]
		}
	})
	require.Greater(p, len(edges), 20)
	return edges
}

func TestFewKeysAreFoundInTheirPages(t *testing.T) {
	for name, shape := range keyShapes {
		t.Run(name, func(t *testing.T) {
			p, random := newPagedTable(t, shape), testseed.Rand(t, 0)
			edges := p.pageEdges()
			picked := []int64{edges[0], edges[len(edges)-1], 1, 100}
			for range 12 {
				picked = append(picked, edges[random.IntN(len(edges))])
			}
			for some := range slices.Chunk(picked, 2) {
				p.target = open(t, p.lake, nil)
				p.apply(true, some)
			}
			few := p.check()
			assert.LessOrEqual(t, few, 1, "only a short last row group may get an index")
			p.delete(random, 2000)
			assert.Greater(t, p.check(), few, "many keys get indexes")
		})
	}
}

func TestRepeatedSearchesLeadToAnIndex(t *testing.T) {
	p := newPagedTable(t, keyShapes["text"])
	for range 20 {
		p.apply(true, []int64{7})
	}
	assert.Equal(t, 1, p.check())
}

func TestKeysAreFoundAfterTheirColumnWasWidened(t *testing.T) {
	p := newPagedTable(t, keyShapes["integer"])
	wider := pairs()
	require.NoError(t, p.target.Main().Evolve(t.Context(), wider))
	p.first = schema.Long.Type()
	p.apply(true, []int64{7, pagedRows - 1})
	p.check()
}

func TestARewrittenFileListsItsKeyPages(t *testing.T) {
	p := newPagedTable(t, keyShapes["text"])
	main := p.target.Main()
	r, err := main.planRewrite(t.Context(), main.files.data, main.format.keyOrder())
	require.NoError(t, err)
	defer r.close()
	require.NoError(t, r.run(t.Context()))
	footer, err := p.target.storage().readFooter(r.outputs[0])
	require.NoError(t, err)
	listed, _ := keyPagesOf(footer, 0, main.Layout().Fields[0])
	assert.NotEmpty(t, listed.decode())

	listed.list = listed.list[:len(listed.list)/2]
	assert.Nil(t, listed.decode(), "a list that is cut short is not used")
}

func TestPagesShareReadsWithinABudget(t *testing.T) {
	var wanted []keyPage
	for _, offset := range []int64{0, 10, 50, 70, 100} {
		wanted = append(wanted, keyPage{offset: offset, end: offset + 10})
	}
	for budget, lengths := range map[int64][]int{0: {2, 1, 1, 1}, 60: {2, 2, 1}, 109: {2, 3}, 110: {5}} {
		var got []int
		for _, read := range joinPages(wanted, budget) {
			got = append(got, len(read))
		}
		assert.Equal(t, lengths, got, budget)
	}
}
