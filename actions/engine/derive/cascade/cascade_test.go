package cascade

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/integration/testseed"
	"lakesync/schema"
)

const (
	cascades, setsNull, restricts = schema.Cascade, schema.SetNull, schema.NoAction
	ampleMemory                   = 1 << 24
)

// randomModel has plain constraints, whose order cannot matter, unless it is tangled.
func randomModel(random *rand.Rand, tangled bool) *model {
	m := newModel(4)
	action := func() schema.ReferentialAction {
		return []schema.ReferentialAction{cascades, cascades, setsNull, restricts}[random.IntN(4)]
	}
	for child, t := range m.tables {
		if random.IntN(4) == 0 {
			t.Key, t.HasPrimaryKey = nil, false
		}
		pairs := [][2]string{{"p", "id"}, {"q", "u"}}
		if tangled {
			pairs = append(pairs, [][2]string{{"id", "id"}, {"p", "p"}, {"s", "s"}, {"p,s", "u,s"}, {"u", "q"}}...)
		}
		for _, pair := range pairs {
			onDelete, onUpdate := action(), action()
			nullsKey := slices.Contains(t.Key, pair[0]) && (onDelete == setsNull || onUpdate == setsNull) // which no server allows
			if random.IntN(len(pairs)+1) < 2 && !nullsKey {
				m.addKey(child, pair[0], random.IntN(len(m.tables)), pair[1], onDelete, onUpdate)
			}
		}
	}
	random.Shuffle(len(m.keys), func(i, j int) { m.keys[i], m.keys[j] = m.keys[j], m.keys[i] })
	return m
}

func TestTargetsEqualTheModel(t *testing.T) {
	var cascaded, reconciled int
	for round := range uint64(60) {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			random := testseed.Rand(t, round)
			tangled, partly := round%3 > 0, round%3 == 2
			m := randomModel(random, tangled && (!partly || random.IntN(2) == 0))
			c := newClient(t, m, []int64{ampleMemory, 16 << 10, 2 << 10}[random.IntN(3)])
			for _, table := range m.tables {
				if !partly || random.IntN(3) > 0 {
					c.follow(table, schema.Shape{Mapping: schema.TypeMapping{General: schema.TypeOptions{ToString: random.IntN(4) == 0}}}, random.IntN(2) == 0)
				}
			}
			for range 6 {
				for range random.IntN(120) {
					c.take(m.writeAtRandom(random))
					require.NoError(t, c.resolver.FlushIfFull(t.Context()))
					if random.IntN(40) == 0 {
						c.flush()
					}
				}
				c.flush()
				for _, followed := range c.targets {
					if followed.doubt != NoDoubt {
						require.True(t, tangled, "%s is in doubt, under %s", followed.Table.Name, m)
						reconciled++
						view := c.view()
						c.reconcile(followed, view, NewWatch(view.Window, m.at))
					}
					c.requireEqual(followed)
				}
			}
			cascaded += m.cascaded
		})
	}
	assert.Greater(t, cascaded, 500)
	assert.Greater(t, reconciled, 5)
}

// chain has three tables, in each of which p refers to the one before. Row n of each has the parent n/fanOut.
func chain(fanOut int, onDelete schema.ReferentialAction) *model {
	m := newModel(3)
	m.addKey(1, "p", 0, "id", cascades, cascades)
	m.addKey(2, "p", 1, "id", onDelete, cascades)
	rows := 2
	for _, t := range m.tables {
		for n := range rows {
			t.rows = append(t.rows, &values{strconv.Itoa(n), "", strconv.Itoa(n / fanOut), "", "", "7"})
		}
		rows *= fanOut
	}
	return m
}

func (m *model) deleteFirst(table int) logged {
	return m.write(m.tables[table], m.tables[table].rows[0], nil)
}

func TestACascadeLargerThanMemory(t *testing.T) {
	m := chain(40, cascades)
	c := newClient(t, m, 8<<10)
	middle, last := c.follow(m.tables[1], schema.Shape{}, true), c.follow(m.tables[2], schema.Shape{}, false)
	c.take(m.deleteFirst(0))
	c.take(m.write(m.tables[2], nil, &values{"0", "", "0"}))
	c.flush()
	require.Equal(t, 40+40*40, m.cascaded)
	c.requireEqual(middle)
	c.requireEqual(last)
}

func TestADeleteThatIsLoggedAfterItsCascade(t *testing.T) {
	for _, action := range []schema.ReferentialAction{cascades, setsNull} {
		for _, key := range [][]string{nil, {"id"}} {
			m := chain(3, action)
			table := m.tables[2]
			table.Key = key
			c := newClient(t, m, 0) // which has it relieved at each batch
			last := c.follow(table, schema.Shape{}, true)
			child := table.rows[0]
			before := *child
			c.take(m.deleteFirst(1))
			require.NoError(t, c.resolver.FlushIfFull(t.Context()))
			if action == cascades {
				table.rows = append(table.rows, child)
			}
			log := m.write(table, child, nil)
			log.changes[0].Rows = table.batch([]values{before})
			c.take(log)
			c.flush()
			require.Equal(t, NoDoubt, last.doubt)
			c.requireEqual(last)
		}
	}
}

func TestAMissingAncestorCostsTheFewestColumns(t *testing.T) {
	for action, columns := range map[schema.ReferentialAction][]string{cascades: {"id"}, setsNull: {"id", "p"}} {
		m := chain(3, action)
		c := newClient(t, m, ampleMemory)
		last := c.follow(m.tables[2], schema.Shape{}, true)
		c.take(m.deleteFirst(1))
		c.flush()
		require.Equal(t, NoDoubt, last.doubt, "its own parent's changes are in the log")
		c.take(m.deleteFirst(0))
		c.flush()
		view := c.view()
		c.reconcile(last, view, NewWatch(view.Window, m.at))
		assert.Equal(t, columns, c.reads["t2"])
		c.requireEqual(last)
	}
}

// A changelog that an earlier attempt has written may have the changes that this one leaves to a comparison.
func TestADoubtBeginsAtTheFirstChangeThatIsWithheld(t *testing.T) {
	m := chain(3, cascades)
	m.addKey(1, "p", 0, "u", setsNull, cascades)
	m.tables[0].rows[1][place("u")] = "1" // so that both constraints reach its children
	c := newClient(t, m, ampleMemory)
	middle := c.follow(m.tables[1], schema.Shape{}, true)
	c.take(m.deleteFirst(0))
	first := m.at
	c.take(m.deleteFirst(0))
	c.flush()
	require.Equal(t, AnyColumn, middle.doubt)
	assert.Equal(t, first, middle.suspected)
}

func TestATableAheadOfItsDescendant(t *testing.T) {
	for lastCascade, want := range map[position]Doubt{0: NoDoubt, 1: RowsRemoved} {
		m := chain(3, cascades)
		c := newClient(t, m, ampleMemory)
		last := c.follow(m.tables[2], schema.Shape{}, false)
		if lastCascade == 0 {
			m.tables[0].rows[0][0] = "9" // which has no children
		}
		log := m.deleteFirst(0)
		middle := c.follow(m.tables[1], schema.Shape{}, false)
		middle.lastCascade = lastCascade
		c.take(log)
		c.flush()
		assert.Equal(t, want, last.doubt)
		assert.Equal(t, NoDoubt, middle.doubt)
	}
}

func TestAWatchSeesADoubtedTableThatHasLostItsConstraints(t *testing.T) {
	m := chain(3, cascades)
	c := newClient(t, m, ampleMemory)
	table := m.tables[2]
	last := c.follow(table, schema.Shape{}, false)
	watch := NewWatch(c.view().Window, m.at, last.Table.Name)
	log := m.write(table, nil, &values{"100"})
	log.changes[0].Sequence = nil
	watch.Observe(&cdc.Batch{End: m.at}, log.changes)
	assert.Len(t, watch.touchedKeys(last.Table.Name, last.Table.Key), 1, "the comparison would delete the row, which its view lacks")
}

func TestTheWindowOfAView(t *testing.T) {
	m := chain(3, setsNull)
	c := newClient(t, m, ampleMemory)
	table := m.tables[2]
	last := c.follow(table, schema.Shape{}, false)
	c.take(m.deleteFirst(0))
	c.flush()

	view := c.view()
	watch := NewWatch(view.Window, m.at)
	observe := func(log logged) {
		c.take(log)
		watch.Observe(&cdc.Batch{Parents: log.parents, End: m.at}, log.changes)
	}
	observe(m.deleteFirst(2))
	observe(m.write(table, nil, &values{"100"}))
	observe(m.write(table, table.rows[0], &values{"1", "", "5"}))
	c.flush()
	require.True(t, watch.IsQuiet(last.Stored))
	c.reconcile(last, view, watch)
	c.requireEqual(last)

	observe(m.deleteFirst(0))
	assert.False(t, watch.IsQuiet(last.Stored), "a cascade has come that the view may not have seen")
	assert.False(t, NewWatch(view.Window, m.at).IsComplete(), "the log was past the window's beginning")
}
