package maintain

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"lakesync/lakehouse"
	"lakesync/schema"
)

// nullPartition is how Paimon spells NULL in a partition.
const nullPartition = "__DEFAULT_PARTITION__"

// condition is a test of partitions, with the fields that it looks at.
type condition struct {
	fields  []string
	accepts func(lakehouse.Partition) bool
}

func (c condition) choose(fields []string) (func(lakehouse.Partition) bool, error) {
	if len(fields) == 0 {
		return nil, schema.Usagef("the table is not partitioned, so no partitions can be chosen")
	}
	for _, field := range c.fields {
		if !slices.Contains(fields, field) {
			return nil, schema.Usagef("the table has no partition field %s, only %s", field, schema.Enumerate(fields))
		}
	}
	return c.accepts, nil
}

func all(parts ...condition) condition  { return combine(parts, false) }
func some(parts ...condition) condition { return combine(parts, true) }

// combine is decided by the first part that gives decisive.
func combine(parts []condition, decisive bool) (c condition) {
	for _, part := range parts {
		c.fields = append(c.fields, part.fields...)
	}
	c.accepts = func(p lakehouse.Partition) bool {
		return slices.ContainsFunc(parts, func(part condition) bool { return part.accepts(p) == decisive }) == decisive
	}
	return c
}

// Named chooses the partitions that any of the specs describes, each as "k=v,k=v".
func Named(specs []string) (lakehouse.Chooser, error) {
	var alternatives []condition
	for _, spec := range specs {
		var parts []condition
		for pair := range strings.SplitSeq(spec, ",") {
			field, want, ok := strings.Cut(pair, "=")
			field, want = strings.TrimSpace(field), strings.TrimSpace(want)
			if !ok || field == "" {
				return nil, fmt.Errorf("%q is not of the form field=value,field=value", spec)
			}
			parts = append(parts, condition{[]string{field}, func(p lakehouse.Partition) bool {
				return *cmp.Or(p.Values[field], new(nullPartition)) == want
			}})
		}
		alternatives = append(alternatives, all(parts...))
	}
	return some(alternatives...).choose, nil
}

// Idle narrows a choice, which may be nil, to the partitions last written before a time.
func Idle(choice lakehouse.Chooser, before time.Time) lakehouse.Chooser {
	return func(fields []string) (_ func(lakehouse.Partition) bool, err error) {
		chosen := all().accepts
		if choice != nil {
			chosen, err = choice(fields)
		}
		return func(p lakehouse.Partition) bool { return p.Modified.Before(before) && chosen(p) }, err
	}
}

// SparingCurrent narrows a choice to the partitions that do not hold the current versions of a history, which never get old.
func SparingCurrent(choice lakehouse.Chooser) lakehouse.Chooser {
	return func(fields []string) (func(lakehouse.Partition) bool, error) {
		end := schema.HistoryMonths.FieldName()
		chosen, err := choice(fields)
		return func(p lakehouse.Partition) bool {
			return (!slices.Contains(fields, end) || p.Values[end] != nil) && chosen(p)
		}, err
	}
}

// Partitioned chooses every partition, and fails for a table that has none.
var Partitioned lakehouse.Chooser = all().choose

// Dated chooses the partitions whose values spell a time before another. The
// pattern puts them together, as in "$year-$month"; by default it is the first field.
func Dated(pattern, layout string, before time.Time, log *slog.Logger) lakehouse.Chooser {
	return func(fields []string) (func(lakehouse.Partition) bool, error) {
		c := condition{}
		if len(fields) > 0 {
			pattern = cmp.Or(pattern, "${"+fields[0]+"}")
		}
		os.Expand(pattern, func(field string) string {
			c.fields = append(c.fields, field)
			return ""
		})
		c.accepts = func(p lakehouse.Partition) bool {
			text := os.Expand(pattern, func(field string) string { return *cmp.Or(p.Values[field], new(nullPartition)) })
			at, err := time.ParseInLocation(layout, text, time.Local)
			if err != nil {
				log.Warn("keeping a partition that --timestamp_formatter cannot read", "value", text)
			}
			return err == nil && at.Before(before)
		}
		return c.choose(fields)
	}
}

// compare orders two values as numbers if both are, and else as text.
func compare(a, b string) int {
	x, errA := decimal.NewFromString(a)
	y, errB := decimal.NewFromString(b)
	if errors.Join(errA, errB) != nil || strings.ContainsAny(a+b, "eE") {
		return strings.Compare(a, b)
	}
	return x.Cmp(y)
}
