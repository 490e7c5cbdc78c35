package lakehouse

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/store"
)

// Partition is one partition of a target, as an action sees it.
type Partition struct {
	// Values holds, by the name of each partition field, Iceberg's text for its value, or nil for NULL.
	Values map[string]*string
	// Modified is when its newest file was written.
	Modified time.Time
}

// Chooser is given the names of a target's partition fields, and returns the test for a partition.
type Chooser func(fields []string) (func(Partition) bool, error)

// choosePartitions returns the files and the name of each partition that is chosen.
func (t *Table) choosePartitions(choose Chooser) (chosen [][]*dataFile, names []string, err error) {
	all := t.main.files.partitions(func(*dataFile) bool { return true })
	if choose == nil {
		return all, nil, nil
	}
	var fieldNames []string
	for _, p := range t.main.Layout().Partition {
		fieldNames = append(fieldNames, p.FieldName())
	}
	accepts, err := choose(fieldNames)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", t, err)
	}
	modified, err := t.modificationTimes(slices.Concat(all...))
	if err != nil {
		return nil, nil, err
	}

	for _, files := range all {
		if int(files[0].entry.file.SpecID()) != t.main.format.spec.ID() {
			return nil, nil, fmt.Errorf("another engine has changed the partitioning of %s; copy it again with --recopy", t)
		}
		p, values := Partition{Values: map[string]*string{}}, files[0].entry.file.Partition()
		var parts []string
		for i, field := range partitionFields(t.main.format.spec) {
			source := icebergField(t.main.Layout().Field(t.main.Layout().Partition[i].Column))
			text := partitionText(field.Transform, source.Type, values[field.FieldID])
			parts = append(parts, fieldNames[i]+"="+text)
			if values[field.FieldID] != nil {
				p.Values[fieldNames[i]] = &text
			}
		}
		for _, f := range files {
			for _, e := range append([]*entry{f.entry}, f.deletes...) {
				// Of a file that another engine has put elsewhere, the age is unknown.
				if at := cmp.Or(modified[store.Path(e.file.FilePath())], time.Now()); at.After(p.Modified) {
					p.Modified = at
				}
			}
		}
		if accepts(p) {
			chosen, names = append(chosen, files), append(names, strings.Join(parts, ","))
		}
	}
	slices.Sort(names)
	return chosen, slices.Compact(names), nil
}

// modificationTimes has those of some data files and their delete files, by store.Path.
func (t *Table) modificationTimes(files []*dataFile) (map[string]time.Time, error) {
	var found []store.Entry
	var err error
	if t.lake.limits.OwnsFiles { // such a store may allow no listing
		found, err = t.statFiles(files)
	} else {
		found, _, err = t.listFiles()
	}
	modified := map[string]time.Time{}
	for _, file := range found {
		modified[store.Path(file.Path)] = file.Modified
	}
	return modified, err
}

// statFiles asks the store for each of some data files, and for their delete files.
func (t *Table) statFiles(files []*dataFile) ([]store.Entry, error) {
	var entries []*entry
	for _, f := range files {
		entries = append(append(entries, f.entry), f.deletes...)
	}
	in, found := t.files(), make([]store.Entry, len(entries))
	err := t.lake.ioWorkers.Each(len(entries), func(i int) (err error) {
		found[i], err = in.Stat(entries[i].file.FilePath())
		return err
	})
	return found, err
}

// partitionText takes a value as a manifest gives it, where an int is of another Go type than when written.
func partitionText(transform iceberg.Transform, source iceberg.Type, value any) string {
	if n, isInt := value.(int); isInt {
		value = int32(n)
	}
	return transform.ToHumanStrType(source, value)
}
