package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// A target's history has every version of its rows: the columns that the target has or has had, and then these.
const (
	VersionColumn   = "_version"
	ValidFromColumn = "_valid_from"
	ValidToColumn   = "_valid_to"
	PositionColumn  = "_position"
)

var versionFields = []Field{
	{Name: VersionColumn, Type: Long.Type(), Required: true, Comment: "Counts the versions of one key, from 1"},
	{Name: ValidFromColumn, Type: Instant.Type(), Required: true, Comment: "When the source got this version"},
	{Name: ValidToColumn, Type: Instant.Type(), Comment: "When the source lost it; NULL while it is current"},
	{Name: PositionColumn, Type: String.Type(), Comment: "The place in the source's log from which it holds"},
}

// HistoryMonths keeps the current versions apart from the ended ones, whose files never change again.
var HistoryMonths = Partition{Column: ValidToColumn, Transform: "month"}

// historyBuckets lets a query for one key skip most files. Each bucket costs every commit some files of its own.
const historyBuckets = "bucket[4]"

// History is the layout of a history, with the way into it from its target's.
type History struct {
	// Layout is append-only. Its key is the target's, and then VersionColumn.
	Layout *Layout
	// FieldOf has the history's field for each of the target's, so that a renamed column stays one column.
	FieldOf map[FieldID]FieldID
}

// CheckHistory fails unless a target of some layout can have a history.
func CheckHistory(target *Layout, name string) error {
	if target.Mode != Upsert {
		return Usagef("a history needs a key, and %s has none; give it one with --primary_keys, or leave the table out of --history_tables", name)
	}
	for _, field := range target.Fields {
		if isVersionField(field.Name) {
			return Usagef("a history needs the column name %s, which %s has taken; give that column another name with --projection", field.Name, name)
		}
	}
	return nil
}

func isVersionField(name string) bool {
	return slices.ContainsFunc(versionFields, func(f Field) bool { return strings.EqualFold(f.Name, name) })
}

// HistoryChange is how a history follows its target to a layout.
type HistoryChange struct {
	Next History
	// Convert is nil if the present files can be read by the next layout. Otherwise it makes the next rows of theirs.
	Convert func([]arrow.Array) ([]arrow.Array, error)
	// MayDiffer means that the current versions may now differ from the target's rows.
	MayDiffer bool
}

// Follow returns the change to a history that holds its old versions and the rows of a target's layout. h is zero for a new one.
// No column goes, and no type narrows. lastID is as in Evolution.Evolve, and label is the value of a new SourceColumn.
func (h History) Follow(target *Layout, lastID FieldID, label string) HistoryChange {
	current := &Layout{}
	if h.Layout != nil {
		current = h.Layout
	}
	f := historyFollower{lastID: lastID, fieldOf: map[FieldID]FieldID{}}
	f.fields = slices.DeleteFunc(slices.Clone(current.Fields), func(field Field) bool { return isVersionField(field.Name) })
	f.stored = len(f.fields)
	wanted := slices.DeleteFunc(slices.Clone(target.Fields), func(field Field) bool { return target.IsTombstoneField(field.Name) })
	for i, place := range f.match(wanted, h.FieldOf) {
		f.follow(wanted[i], place)
	}
	f.renameDropped()

	next := &Layout{Key: append(slices.Clone(target.Key), VersionColumn), Mode: Append, Comment: "Every version of each row."}
	next.Fields = slices.Concat(f.fields, f.versionFields(current))
	f.numberElements(next)
	next.Partition = historyPartitions(next)
	change := HistoryChange{Next: History{next, f.fieldOf}, MayDiffer: f.isReused || h.Layout != nil && !slices.Equal(keyIDs(current), keyIDs(next))}
	if h.Layout != nil && (f.isRetyped || !samePartitions(current, next) || next.HasSourceField() && !current.HasSourceField()) {
		change.Convert, change.MayDiffer = historyConversion(current, next, label), true
	}
	return change
}

func keyIDs(l *Layout) (ids []FieldID) {
	for _, field := range l.KeyFields() {
		ids = append(ids, field.ID)
	}
	return ids
}

// historyFollower is a Follow under way.
type historyFollower struct {
	// fields lacks the versionFields. The first, so many as stored, keep their places.
	fields  []Field
	stored  int
	lastID  FieldID
	fieldOf map[FieldID]FieldID
	// isReused means that a column is back under the name of a dropped one, and isRetyped that one needs another field id.
	isReused, isRetyped bool
}

// match returns the place of each wanted field, or -1. It goes by the ids, and else by the names that no other field has taken.
func (f *historyFollower) match(wanted []Field, known map[FieldID]FieldID) []int {
	places := make([]int, len(wanted))
	for i, field := range wanted {
		places[i] = slices.IndexFunc(f.fields, func(own Field) bool { return own.ID == known[field.ID] })
	}
	for i, field := range wanted {
		namesake := slices.IndexFunc(f.fields, func(own Field) bool { return own.Name == field.Name })
		if places[i] < 0 && namesake >= 0 && !slices.Contains(places, namesake) {
			places[i], f.isReused = namesake, true
		}
	}
	return places
}

func (f *historyFollower) newID() FieldID {
	f.lastID++
	return f.lastID
}

func (f *historyFollower) follow(wanted Field, place int) {
	if place < 0 {
		place, f.fields = len(f.fields), append(f.fields, Field{ID: f.newID(), Type: wanted.Type})
	}
	field := &f.fields[place]
	widest := holdingBoth(field.Type, wanted.Type)
	if !field.Type.Promotes(widest) {
		field.ID, field.ElementID, f.isRetyped = f.newID(), 0, true
	}
	field.Name, field.Type, field.Comment = wanted.Name, widest, wanted.Comment
	f.fieldOf[wanted.ID] = field.ID
}

// holdingBoth is WidestOfColumn, but takes a text only where no number or time will do.
func holdingBoth(a, b Type) Type {
	digits := map[Kind]int32{Boolean: 1, Int: 10, Long: 19}
	for _, pair := range [][2]Type{{a, b}, {b, a}} {
		switch narrow, wide := pair[0], pair[1]; {
		case digits[narrow.Kind] > 0 && wide.Kind == Decimal:
			widest, _ := Widest(DecimalType(digits[narrow.Kind], 0), wide)
			return widest
		case narrow.Kind == Int && (wide.Kind == Float || wide.Kind == Double):
			return Double.Type()
		case narrow.Kind == Date && wide.Kind == Timestamp:
			return wide
		}
	}
	widest, _ := WidestOfColumn(a, b)
	return widest
}

// renameDropped moves a dropped column aside when another is renamed to its name. Some readers ignore the case of names.
func (f *historyFollower) renameDropped() {
	followed := slices.Collect(maps.Values(f.fieldOf))
	for i, dropped := range f.fields[:f.stored] {
		isTaken := func(other Field) bool {
			return other.ID != dropped.ID && strings.EqualFold(other.Name, f.fields[i].Name)
		}
		for n := 1; !slices.Contains(followed, dropped.ID) && slices.ContainsFunc(f.fields, isTaken); n++ {
			f.fields[i].Name = fmt.Sprint(dropped.Name, "_dropped_", n)
		}
	}
}

func (f *historyFollower) versionFields(current *Layout) []Field {
	fields := slices.Clone(versionFields)
	for i, field := range fields {
		if place := current.Index(field.Name); place >= 0 {
			fields[i].ID = current.Fields[place].ID
		} else {
			fields[i].ID = f.newID()
		}
	}
	return fields
}

// numberElements comes last, as it does when a catalog numbers a new table.
func (f *historyFollower) numberElements(l *Layout) {
	for i, field := range l.Fields {
		if field.Type.IsList() && field.ElementID == 0 {
			l.Fields[i].ElementID = f.newID()
		}
	}
}

func historyPartitions(l *Layout) []Partition {
	partitions := []Partition{HistoryMonths}
	for _, name := range l.Key[:len(l.Key)-1] {
		bucket := Partition{Column: name, Transform: historyBuckets}
		if bucket.accepts(l.Field(name).Type) && l.Index(bucket.FieldName()) < 0 {
			return append(partitions, bucket)
		}
	}
	return partitions
}

// historyConversion relies on the columns having kept their places, and on the versionFields being the last.
func historyConversion(from, to *Layout, label string) func([]arrow.Array) ([]arrow.Array, error) {
	stored := len(from.Fields) - len(versionFields)
	return func(columns []arrow.Array) (converted []arrow.Array, err error) {
		converted = make([]arrow.Array, len(to.Fields)-len(versionFields))
		for i, field := range to.Fields[:len(converted)] {
			switch {
			case i < stored:
				converted[i], err = recast(columns[i], Column{Type: from.Fields[i].Type}, field.Type, time.UTC)
			case field.Name == SourceColumn && to.HasSourceField():
				converted[i] = repeatText(label, columns[0].Len())
			default:
				converted[i], err = field.Fill(columns[0].Len())
			}
			if err != nil {
				return nil, fmt.Errorf("column %s: %w", field.Name, err)
			}
		}
		return append(converted, columns[stored:]...), nil
	}
}

// Places returns, for each field of a target's layout that the history has, its place there. It has -1 for the others.
func (h History) Places(target *Layout) []int {
	places := make([]int, len(target.Fields))
	for i, field := range target.Fields {
		places[i] = slices.IndexFunc(h.Layout.Fields, func(own Field) bool { return own.ID == h.FieldOf[field.ID] })
	}
	return places
}

// Values converts a target's rows. The result has an array for each field of the history, but nil for the four that tell of a version.
func (h History) Values(target *Layout, columns []arrow.Array) (values []arrow.Array, err error) {
	values = make([]arrow.Array, len(h.Layout.Fields))
	for i, place := range h.Places(target) {
		if place < 0 {
			continue
		}
		values[place], err = recast(columns[i], Column{Type: target.Fields[i].Type}, h.Layout.Fields[place].Type, time.UTC)
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", target.Fields[i].Name, err)
		}
	}
	for i, field := range h.Layout.Fields[:len(values)-len(versionFields)] {
		if values[i] == nil {
			values[i] = array.MakeArrayOfNull(memory.DefaultAllocator, field.Type.Arrow(), columns[0].Len())
		}
	}
	return values, nil
}
