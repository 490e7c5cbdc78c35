package schema

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
)

// FieldID identifies a target column across renames.
type FieldID int

// Field is a column of a target.
type Field struct {
	ID FieldID `json:"id"`
	// ElementID is the id of a list's element.
	ElementID FieldID `json:"element_id,omitempty"`
	Name      string  `json:"name"`
	Type      Type    `json:"type"`
	Required  bool    `json:"required,omitempty"`
	Comment   string  `json:"comment,omitempty"`
	// Initial is the value in the rows that are older than the field.
	Initial Constant `json:"initial,omitempty"`
}

// Mode says what a change does to the rows that share its key.
type Mode string

const (
	// Upsert keeps one row per key.
	Upsert Mode = "upsert"
	// Multiset counts rows: the key is the whole row, and may repeat.
	Multiset Mode = "multiset"
	// Append keeps every version. The key only joins the copy to the log.
	Append Mode = "append"
)

// Layout is the shape of a target. It is stored with the target, and is never
// changed in place.
type Layout struct {
	Fields    []Field     `json:"fields"`
	Key       []string    `json:"key"`
	Mode      Mode        `json:"mode"`
	Partition []Partition `json:"partition,omitempty"`
	Comment   string      `json:"comment,omitempty"`
	// Tombstones is set for a target with soft deletes.
	Tombstones *Tombstones `json:"tombstones,omitempty"`
}

// Equal reports whether two layouts are the same in every way.
func (l *Layout) Equal(other *Layout) bool { return reflect.DeepEqual(l, other) }

// Index returns the place of the named field, or -1.
func (l *Layout) Index(name string) int {
	return slices.IndexFunc(l.Fields, func(f Field) bool { return f.Name == name })
}

// Field returns the named field, which must exist.
func (l *Layout) Field(name string) Field { return l.Fields[l.Index(name)] }

// KeyFields returns the fields of the key, in its order.
func (l *Layout) KeyFields() []Field {
	fields := make([]Field, len(l.Key))
	for i, name := range l.Key {
		fields[i] = l.Field(name)
	}
	return fields
}

// KeyColumns picks those of the key, in its order, from one array per field.
func (l *Layout) KeyColumns(columns []arrow.Array) []arrow.Array {
	key := make([]arrow.Array, len(l.Key))
	for i, name := range l.Key {
		key[i] = columns[l.Index(name)]
	}
	return key
}

// KeepsRowsApart reports whether another layout's key has all the fields of this one's.
func (l *Layout) KeepsRowsApart(next *Layout) bool {
	return !slices.ContainsFunc(l.KeyFields(), func(old Field) bool {
		return !slices.ContainsFunc(next.KeyFields(), func(f Field) bool { return f.ID == old.ID || f.Name == old.Name })
	})
}

// WidensTo reports whether some field keeps its id in another layout, and has another type there.
func (l *Layout) WidensTo(next *Layout) bool {
	return slices.ContainsFunc(next.Fields, func(field Field) bool {
		return slices.ContainsFunc(l.Fields, func(f Field) bool { return f.ID == field.ID && f.Type != field.Type })
	})
}

// Partition is one level of a target's partitioning.
type Partition struct {
	Column string `json:"column"`
	// Transform is spelled as in Iceberg's metadata: "day", "bucket[16]".
	Transform string `json:"transform"`
}

const identityTransform = "identity"

var (
	timeTransform = regexp.MustCompile(WithUnicodeSpaces(`^(?i:(year|month|day|hour)s?)\s*\(\s*(.+?)\s*\)$`))
	// Flink CDC writes bucket[16](id).
	bracketedWidth = regexp.MustCompile(`^(\w+)\[(\d+)\]\(`)
	widthTransform = regexp.MustCompile(WithUnicodeSpaces(`^(?i:(bucket|truncate))\s*\(\s*(\d+)\s*,\s*(.+?)\s*\)$`))
)

// ParsePartitions reads a comma list of columns and transforms of columns.
func ParsePartitions(list string) ([]Partition, error) {
	var partitions []Partition
	for _, item := range SplitList(list) {
		p := Partition{Column: item, Transform: identityTransform}
		if m := timeTransform.FindStringSubmatch(item); m != nil {
			p = Partition{Column: m[2], Transform: strings.ToLower(m[1])}
		} else if m := widthTransform.FindStringSubmatch(bracketedWidth.ReplaceAllString(item, "$1($2,")); m != nil {
			width, err := strconv.ParseInt(m[2], 10, 32)
			if err != nil || width == 0 {
				return nil, Usagef("%q needs a number from 1 to 2147483647", item)
			}
			p = Partition{Column: m[3], Transform: strings.ToLower(m[1]) + "[" + strconv.FormatInt(width, 10) + "]"}
		} else if strings.HasSuffix(item, ")") {
			return nil, Usagef("%q is no partition transform; there are year(c), month(c), day(c), hour(c), bucket(N,c) and truncate(N,c)", item)
		}
		if slices.Contains(partitions, p) {
			return nil, Usagef("%q is listed twice", item)
		}
		partitions = append(partitions, p)
	}
	return partitions, nil
}

// function splits the transform into its name and its width, if it has one.
func (p Partition) function() (name, width string) {
	name, width, _ = strings.Cut(strings.TrimSuffix(p.Transform, "]"), "[")
	return name, width
}

// String returns the partition as the command line spells it.
func (p Partition) String() string {
	switch name, width := p.function(); {
	case name == identityTransform:
		return p.Column
	case width != "":
		return name + "(" + width + "," + p.Column + ")"
	default:
		return name + "(" + p.Column + ")"
	}
}

// FieldName returns the name of the partition's field in Iceberg.
func (p Partition) FieldName() string {
	switch name, width := p.function(); {
	case name == identityTransform:
		return p.Column
	case width != "":
		return p.Column + "_" + name + "_" + width
	default:
		return p.Column + "_" + name
	}
}

// accepts reports whether Iceberg defines the transform for type t.
func (p Partition) accepts(t Type) bool {
	oneOf := func(kinds ...Kind) bool { return slices.Contains(kinds, t.Kind) }
	switch name, _ := p.function(); name {
	case "year", "month", "day":
		return oneOf(Date, Timestamp, Instant)
	case "hour":
		return oneOf(Timestamp, Instant)
	case "truncate":
		return oneOf(Int, Long, Decimal, String, Binary)
	case "bucket":
		return !oneOf(Boolean, Float, Double, Variant) && !t.IsList()
	}
	return !oneOf(Variant) && !t.IsList()
}
