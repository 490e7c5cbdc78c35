package formats

import (
	"bytes"
	"io"
	"slices"
	"strconv"

	"github.com/go-faster/jx"
)

// Value is valid JSON, or nil for a member that is absent.
type Value []byte

// IsNull reports whether it is null or absent.
func (v Value) IsNull() bool { return len(v) == 0 || v[0] == 'n' }

func (v Value) isString() bool { return len(v) > 0 && v[0] == '"' }

func (v Value) isObjectOrNull() bool { return len(v) > 0 && (v[0] == '{' || v[0] == 'n') }

// Text returns what a string stands for, nothing for null, and any other value as it is written.
func (v Value) Text() []byte {
	switch {
	case v.IsNull():
		return nil
	case !v.isString():
		return v
	case bytes.IndexByte(v, '\\') < 0:
		return v[1 : len(v)-1]
	}
	text, _ := jx.DecodeBytes(v).StrAppend(make([]byte, 0, len(v))) // it is valid
	return text
}

// millis reads a time that is only for information, and so may be anything.
func (v Value) millis(unit int64) int64 {
	const year9999 = 253402300800000
	if n, err := strconv.ParseInt(string(v.Text()), 10, 64); err == nil && 0 < n && n < year9999/unit {
		return n * unit
	}
	return 0
}

// Field is a member of an object.
type Field struct {
	Name  []byte
	Value Value
}

// Row is an object. Of two fields with one name, the later counts.
type Row []Field

func (r Row) get(name string) Value {
	for _, f := range slices.Backward(r) {
		if string(f.Name) == name {
			return f.Value
		}
	}
	return nil
}

// overlaid returns the row with some fields changed.
func (r Row) overlaid(changed Row) Row { return slices.Concat(r, changed) }

// object reads a whole text. Null has no fields.
func (p *Parser) object(text []byte) (row Row) {
	if text == nil || p.err != nil {
		return nil
	}
	if row, end := p.compactObject(text, 0); end == len(text) {
		return row
	}
	p.decode(text, func(d *jx.Decoder) (err error) {
		row, err = p.nextObject(d)
		return err
	})
	return row
}

func (p *Parser) decode(text []byte, read func(*jx.Decoder) error) {
	if p.err != nil {
		return
	}
	d := &p.decoder
	d.ResetBytes(text)
	p.check(read(d))
	if p.err == nil && d.Skip() != io.EOF { //nolint:errorlint // a wrapped one is from within a value
		p.failf("it goes on after its JSON object")
	}
}

func (p *Parser) nextObject(d *jx.Decoder) (Row, error) {
	if d.Next() == jx.Null {
		return nil, d.Null()
	}
	first := len(p.fields)
	err := d.ObjBytes(func(d *jx.Decoder, name []byte) error {
		if len(p.fields)-first == MaxColumns {
			p.failf("it has an object of more than %d fields", MaxColumns)
			return p.err
		}
		value, err := d.Raw()
		p.fields = append(p.fields, Field{name, Value(value)})
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.Clip(p.fields[first:]), nil
}

func (p *Parser) items(list Value) []Value {
	items, err := itemsOf(list)
	if err != nil {
		p.failf("it has %.40s in place of a list", list)
	}
	return items
}

func itemsOf(list Value) (items []Value, err error) {
	if list.IsNull() {
		return nil, nil
	}
	err = jx.DecodeBytes(list).Arr(func(d *jx.Decoder) error {
		d.Next() // past any space
		item, err := d.Raw()
		items = append(items, Value(item))
		return err
	})
	if err != nil {
		return nil, err
	}
	return items, nil
}
