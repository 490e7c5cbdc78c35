package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// modelTable is a source table whose rows the test keeps too, so that it knows what a filter has to find.
type modelTable struct {
	origin  *origin
	name    string
	columns []*modelColumn
	rows    map[int][]cell // by id
	lastID  int
}

type modelColumn struct {
	name string
	valueType
	// transform is the column's partition key, as in valueType.transforms, if it has one.
	transform string
	// was is its type before a promotion, if it had one.
	was valueType
}

// edges leaves out the number that truncation would take out of its type. Iceberg has no partition for it.
func (c *modelColumn) edges(source string) []cell {
	edges := c.valueType.edges(source)
	if c.transform == "truncate(10,%s)" && c.kind != "string" && c.kind != "binary" {
		return edges[1:]
	}
	return edges
}

func anyOf[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

func (m *modelTable) quoted(c *modelColumn) string {
	quote := sourceDialects[m.origin.source].quote
	return quote + c.name + quote
}

func (m *modelTable) declaration(c *modelColumn) string {
	return sourceDialects[m.origin.source].types.spell(c.valueType, "")
}

// create returns the flags that partition the table's target.
func (m *modelTable) create() (flags []string) {
	m.rows = map[int][]cell{}
	declarations := []string{"id INT PRIMARY KEY"}
	var keys []string
	for _, c := range m.columns {
		declarations = append(declarations, m.quoted(c)+" "+m.declaration(c))
		if c.transform != "" {
			keys = append(keys, fmt.Sprintf(c.transform, c.name))
		}
	}
	m.origin.sql(fmt.Sprintf("CREATE TABLE %s (%s)", m.name, strings.Join(declarations, ", ")))
	if keys == nil {
		return nil
	}
	return []string{"--multiple_table_partition_keys", m.name + "=" + strings.Join(keys, ",")}
}

func (m *modelTable) insert(rows ...[]cell) {
	var tuples []string
	for _, row := range rows {
		m.lastID++
		m.rows[m.lastID] = row
		literals := []string{fmt.Sprint(m.lastID)}
		for i, c := range m.columns {
			literals = append(literals, sourceDialects[m.origin.source].literals.literal(c.valueType, row[i]))
		}
		tuples = append(tuples, "("+strings.Join(literals, ", ")+")")
	}
	m.origin.sql(fmt.Sprintf("INSERT INTO %s VALUES %s", m.name, strings.Join(tuples, ", ")))
}

// insertRandom gives each column few values, so that the file's bounds are narrow. With many rows, it has dictionaries.
func (m *modelTable) insertRandom(random *rand.Rand) {
	rows := make([][]cell, anyOf(random, []int{2, 5, 40}))
	for _, c := range m.columns {
		edges := append(c.edges(m.origin.source), nil, nil)
		few := []cell{anyOf(random, edges), anyOf(random, edges), anyOf(random, edges)}[:1+random.IntN(3)]
		for i := range rows {
			rows[i] = append(rows[i], anyOf(random, few))
		}
	}
	m.insert(rows...)
}

func (m *modelTable) delete(id int) {
	delete(m.rows, id)
	m.origin.sql(fmt.Sprintf("DELETE FROM %s WHERE id = %d", m.name, id))
}

// changeRandom deletes one row, and updates another.
func (m *modelTable) changeRandom(random *rand.Rand) {
	m.delete(anyOf(random, m.ids()))
	id, place := anyOf(random, m.ids()), random.IntN(len(m.columns))
	c := m.columns[place]
	m.rows[id][place] = anyOf(random, c.edges(m.origin.source))
	literal := sourceDialects[m.origin.source].literals.literal(c.valueType, m.rows[id][place])
	m.origin.sql(fmt.Sprintf("UPDATE %s SET %s = %s WHERE id = %d", m.name, m.quoted(c), literal, id))
}

func (m *modelTable) promote(c *modelColumn, wider valueType) {
	c.was, c.valueType = c.valueType, wider
	m.origin.sql("ALTER TABLE " + m.name + " " + fmt.Sprintf(m.origin.retype, m.quoted(c), m.declaration(c)))
}

func (m *modelTable) ids() []int { return slices.Sorted(maps.Keys(m.rows)) }

func (m *modelTable) String() string {
	var columns []string
	for _, c := range m.columns {
		text := c.name + " " + m.declaration(c)
		if c.was.kind != "" {
			text += " once " + sourceDialects[m.origin.source].types.spell(c.was, "")
		}
		if c.transform != "" {
			text += " partitioned by " + fmt.Sprintf(c.transform, c.name)
		}
		columns = append(columns, text)
	}
	return m.name + " (" + strings.Join(columns, ", ") + ")"
}

// condition is a test of one column. Its operator is SQL's, or "starts with" or "is NaN".
type condition struct {
	*modelColumn
	place    int
	operator string
	operands []cell
}

// filter holds if all of its conditions do, or with isOr any.
type filter struct {
	conditions []condition
	isOr       bool
}

func (m *modelTable) where(place int, operator string, operands ...cell) filter {
	return filter{conditions: []condition{{m.columns[place], place, operator, operands}}}
}

// randomFilter tests the column at a place, mostly against values that some row has.
func (m *modelTable) randomFilter(random *rand.Rand, place int) filter {
	c := m.columns[place]
	operand := func() cell {
		value := m.rows[anyOf(random, m.ids())][place]
		if random.IntN(4) == 0 {
			value = nil
		}
		for value == nil || isNaNCell(value) {
			value = anyOf(random, c.edges(m.origin.source))
		}
		if value == 0.0 {
			return 0.0 // SQL has no literal for -0.0
		}
		return value
	}
	operators := []string{"=", "=", "!=", "IS NULL", "IS NOT NULL"}
	if c.kind != "boolean" {
		operators = append(operators, "<", "<=", ">", ">=", "IN")
	}
	if c.kind == "string" {
		operators = append(operators, "starts with")
	}
	if c.isFloating() && m.origin.source == "postgres" {
		operators = append(operators, "is NaN")
	}
	switch operator := anyOf(random, operators); operator {
	case "IS NULL", "IS NOT NULL", "is NaN":
		return m.where(place, operator)
	case "IN":
		return m.where(place, operator, operand(), operand())
	case "starts with":
		characters := []rune(operand().(string) + "m")
		return m.where(place, operator, string(characters[:1+random.IntN(min(len(characters), 17))]))
	default:
		return m.where(place, operator, operand())
	}
}

// holds is SQL's logic. In some engines NaN sorts last, and in the others it is neither less nor greater.
func (c condition) holds(value cell, nanSortsLast bool) bool {
	switch {
	case value == nil || c.operator == "IS NULL":
		return value == nil && c.operator == "IS NULL"
	case c.operator == "IS NOT NULL":
		return true
	case isNaNCell(value):
		return c.operator == "is NaN" || c.operator == "!=" || nanSortsLast && strings.HasPrefix(c.operator, ">")
	case c.operator == "starts with":
		return strings.HasPrefix(value.(string), c.operands[0].(string))
	}
	return slices.ContainsFunc(c.operands, func(operand cell) bool {
		order := compareCells(value, operand)
		return map[string]bool{"=": order == 0, "IN": order == 0, "!=": order != 0, "<": order < 0, "<=": order <= 0, ">": order > 0, ">=": order >= 0}[c.operator]
	})
}

// find returns the ids of the rows that pass a filter, in order.
func (m *modelTable) find(f filter, nanSortsLast bool) []int {
	return slices.DeleteFunc(m.ids(), func(id int) bool {
		held := 0
		for _, c := range f.conditions {
			if c.holds(m.rows[id][c.place], nanSortsLast) {
				held++
			}
		}
		return held < len(f.conditions) && (!f.isOr || held == 0)
	})
}
