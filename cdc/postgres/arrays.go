package postgres

import (
	"bytes"
	"fmt"
	"slices"

	"lakesync/cdc"
)

// Any array column can hold a value with several dimensions, or one that does not begin at 1, whatever it
// was declared as. A list holds neither. So the first such value makes its column text, for good.

// columnID outlasts renames.
type columnID struct {
	table  uint32
	number int
}

// fitsList reports whether a list holds an array. The server prints any other with nested braces, or after its bounds.
func fitsList(array []byte) bool {
	return !bytes.HasPrefix(array, []byte("{{")) && !bytes.HasPrefix(array, []byte("["))
}

// checkArrays fails with cdc.ErrRetyped for a row with an array that no list holds. The next poll has its column as text.
func (t *table) checkArrays(cells [][]byte) (err error) {
	for _, place := range t.lists {
		if c := t.columns[place]; !fitsList(cells[place]) {
			t.source.catalog.markAsText(columnID{t.def.OID, c.Number})
			t.source.catalog.outdate()
			err = fmt.Errorf("%w: %s of %s has an array with several dimensions, or that does not begin at 1, and becomes text", cdc.ErrRetyped, c.Name, t.schema.Name)
		}
	}
	return err
}

func (c *catalog) markAsText(id columnID) { c.textArrays.Store(id, true) }

// withTextArrays returns a definition in which the columns that are known to need it are text.
func (c *catalog) withTextArrays(d *definition) *definition {
	if d == nil {
		return nil
	}
	marked := *d
	marked.Columns = slices.Clone(d.Columns)
	for i, column := range d.Columns {
		if _, isText := c.textArrays.Load(columnID{d.OID, column.Number}); isText && column.Arrays == 1 {
			marked.Columns[i].AsText = true
		}
	}
	return &marked
}
