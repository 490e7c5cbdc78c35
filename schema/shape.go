package schema

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// SourceColumn is the key column that tells the shards of a merged target apart.
const SourceColumn = "_source"

// Shard is one source table of a target.
type Shard struct {
	*Table
	// Label is the shard's value of SourceColumn.
	Label string
	// Target is the name of its target.
	Target string
	// Merged means that the target has SourceColumn, which it keeps when it is left with one shard.
	Merged bool
	// Dropped means that the target only keeps its rows.
	Dropped bool
}

// Spellings returns the names by which a pattern may mean a table.
func Spellings(name Name, target string) []string { return []string{name.Table, name.String(), target} }

// Shape is what the command line asks of every target's columns and keys.
type Shape struct {
	PrimaryKey []string
	// NoSourceKey leaves a target without a key unless PrimaryKey applies.
	NoSourceKey bool
	// AppendKeyless makes the target of a table without a key append-only.
	AppendKeyless bool
	Partition     []Partition
	// TablePartition replaces Partition for a bare source table name.
	TablePartition map[string][]Partition
	// TargetPartition comes before all other partitions, for the target of that name.
	TargetPartition map[string][]Partition
	// Tables has the options that a pipeline file gives single tables. The first that matches a table counts.
	Tables         []TableShape
	Computed       []Computed // in the order of OrderComputed
	Metadata       []Metadata
	MetadataPrefix string
	// SoftDelete selects the tables whose deleted rows stay as tombstones.
	SoftDelete *Pattern
	// SoftDeleteColumn, if set, takes the place of DeletedColumn.
	SoftDeleteColumn string

	Rules []Rule
	// RejectUnconvertible makes a value that cannot be converted its row's fault, and not the job's.
	RejectUnconvertible bool

	Mapping TypeMapping
	// Zone is where instants are read as wall-clock time.
	Zone      *time.Location
	LowerCase bool
	// Strict makes a column that is named and missing an error. Otherwise the
	// option that names it does not apply to that table.
	Strict bool
}

// TableShape replaces PrimaryKey and Partition for some tables, as far as it has them.
type TableShape struct {
	Tables     *Pattern
	PrimaryKey []string
	Partition  []Partition
	// SoftDelete is Flink CDC's converter of that name.
	SoftDelete bool
	// Properties are those of the tables' targets.
	Properties map[string]string
}

// Of returns the options for a table alone. Those that it has must fit it.
func (s *Shape) Of(name Name) (own TableShape) {
	for _, t := range s.Tables {
		if matches, _ := t.Tables.MatchTable(name, ""); matches { // the check of names reports an error
			return t
		}
	}
	return own
}

// Design is the layout that a set of shards asks for, as yet without field ids.
type Design struct {
	*Layout
	// Conflicts says where shards disagree, and the layout is a compromise: a
	// column of text, or a key of all their key columns.
	Conflicts []string
	// Recipe holds, by option, what the options amount to for this target.
	// Under another recipe, the rows already written would be wrong.
	Recipe map[string]string
	// KeyRepeats is set when two source rows may have one key.
	KeyRepeats bool
}

// Design lays out the target of the shards, in their order.
func (s *Shape) Design(shards []Shard) (*Design, error) {
	d := &Design{Layout: &Layout{Comment: shards[0].Comment}}
	outputs := make([][]output, len(shards))
	for i, shard := range shards {
		var err error
		if outputs[i], err = s.outputs(shard); err != nil {
			return nil, err
		}
	}
	for _, group := range []origin{fromSource, fromComputed, fromMetadata, fromRecord} {
		for i, shard := range shards {
			for _, out := range outputs[i] {
				if out.origin == group {
					d.merge(Field{Name: out.name, Type: out.targetType(), Comment: out.column.Comment}, shard)
				}
			}
		}
	}
	if err := s.checkComputedInputs(d.Layout, shards[0]); err != nil {
		return nil, err
	}
	if err := s.designKey(d, shards, outputs); err != nil {
		return nil, err
	}
	if err := s.designTombstones(d, shards); err != nil {
		return nil, err
	}
	if err := s.designPartitions(d.Layout, shards[0]); err != nil {
		return nil, err
	}
	d.Recipe = s.recipe(d.Layout, shards, slices.Concat(outputs...))
	return d, nil
}

// IsKeyed reports whether a table alone would get a target whose rows replace each other by a key.
func (s *Shape) IsKeyed(t *Table) bool {
	design, err := s.Design([]Shard{{Table: t}})
	return err == nil && design.Mode == Upsert
}

func (s *Shape) recipe(l *Layout, shards []Shard, outputs []output) map[string]string {
	recipe := map[string]string{}
	note := func(option string, value any) {
		if text := fmt.Sprint(value); !slices.Contains(SplitList(recipe[option]), text) {
			recipe[option] = strings.TrimPrefix(recipe[option]+","+text, ",")
		}
	}
	if l.Mode == Upsert {
		recipe[KeyOption] = strings.Join(l.Key, ",")
	}
	if l.Tombstones != nil {
		recipe[SoftDeleteOption] = l.Tombstones.Marker
	}
	for _, p := range l.Partition {
		note(PartitionOption, p)
	}
	for _, c := range s.Computed {
		if l.Index(s.Name(c.Name)) >= 0 {
			note(ComputedOption, c)
		}
	}
	for _, m := range s.Metadata {
		note(MetadataOption, s.MetadataPrefix+string(m))
	}
	for _, shard := range shards {
		for _, name := range shard.Excluded {
			note("--excluding_columns", name)
		}
		if shard.Transform != nil && shard.Transform.Zone == s.Zone {
			recipe[ZoneOption] = s.Zone.String()
		}
	}
	for _, out := range outputs {
		if out.origin == fromRecord {
			note(MetadataOption, out.column.Name)
		}
		if out.name != out.column.Name {
			recipe["case-sensitive"] = "false"
		}
		if out.readsZone || out.column.Type.Kind == Instant && out.targetType().Kind != Instant {
			recipe[ZoneOption] = s.Zone.String()
		}
	}
	return recipe
}

// Some of the options in a recipe.
const (
	KeyOption       = "the key"
	PartitionOption = "--partition_keys"
	ComputedOption  = "--computed_column"
	MetadataOption  = "--metadata_column"
	// ZoneOption is there only while some column depends on it.
	ZoneOption = "server-time-zone"
)

func (d *Design) merge(field Field, shard Shard) {
	i := d.Index(field.Name)
	if i < 0 {
		d.Fields = append(d.Fields, field)
		return
	}
	widest, related := WidestOfColumn(d.Fields[i].Type, field.Type)
	if !related {
		d.Conflicts = append(d.Conflicts,
			fmt.Sprintf("column %s is %s in %s but %s in an earlier shard", field.Name, field.Type, shard.Name, d.Fields[i].Type))
	}
	d.Fields[i].Type = widest
}

func (out output) targetType() Type {
	switch t := out.column.Type; {
	case out.origin != fromSource:
		return t
	case out.mapping.ToString:
		return String.Type()
	case out.mapping.JSONToVariant && out.column.IsJSON:
		return Variant.Type()
	case out.mapping.TimestampToLocal && t.Kind == Instant:
		return Timestamp.Type()
	default:
		return t
	}
}

func (s *Shape) checkComputedInputs(l *Layout, shard Shard) error {
	for _, c := range s.Computed {
		if s.Strict && l.Index(s.Name(c.Name)) < 0 {
			return Usagef("--computed_column %s: %s has no column %q%s", c, shard.Name, c.Input, shard.suggest(c.Input))
		}
	}
	return nil
}

// Name returns the target's spelling of a column name.
func (s *Shape) Name(column string) string { return fold(column, s.LowerCase) }

func (s *Shape) names(columns []string) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = s.Name(column)
	}
	return names
}

func (s *Shape) designKey(d *Design, shards []Shard, outputs [][]output) error {
	chosen, err := s.chosenKey(shards, outputs)
	if err != nil {
		return err
	}
	d.Mode = Upsert
	d.Key = chosen
	if chosen != nil {
		d.KeyRepeats = slices.ContainsFunc(shards, func(shard Shard) bool {
			return len(shard.Key) == 0 || !containsAll(chosen, s.names(shard.Key))
		})
	} else {
		if err := s.sourceKey(d, shards, outputs); err != nil {
			return err
		}
		switch {
		case len(d.Key) == 0 && s.AppendKeyless:
			d.Mode, d.Key = Append, wholeRow(outputs)[:1] // a layout needs some key, though this one finds no row
		case len(d.Key) == 0:
			d.Mode, d.Key = Multiset, wholeRow(outputs)
		case s.NoSourceKey:
			d.Mode = Append
		}
	}

	if !keyTellsShardsApart(d.Key, outputs) || shards[0].Merged && len(marks(d.Key, outputs[0])) == 0 {
		if d.Index(SourceColumn) >= 0 {
			return Usagef("merging the shards of %s needs the column name %s, which is taken; add database_name and table_name to --metadata_column and --primary_keys",
				shards[0].Name, SourceColumn)
		}
		d.Fields = append(d.Fields, sourceField)
		d.Key = append(d.Key, SourceColumn)
	}
	if d.Mode == Upsert {
		for _, name := range d.Key {
			if d.Field(name).Type.Kind == Variant {
				return Usagef("%s is in the key of %s, and a variant cannot be; add %s", name, shards[0].Name, MappingFlag(shards[0].Name, name, DefaultMapping))
			}
			d.Fields[d.Index(name)].Required = name == SourceColumn || allHave(outputs, name)
		}
	}
	return nil
}

// sourceKey takes the key that the shards have. While a change of key has reached only some of
// them, the columns of both keys serve. A dropped shard will never get the change, so its rows
// may lack some of those columns, and if either side has no key, the target has none.
func (s *Shape) sourceKey(d *Design, shards []Shard, outputs [][]output) error {
	for _, shard := range shards {
		if shard.Transform != nil && shard.Transform.LostKey != nil {
			return shard.Transform.LostKey
		}
	}
	first := s.names(shards[0].Key)
	d.Key = slices.Clone(first)
	keyless, hasDropped := len(first) == 0, slices.ContainsFunc(shards, func(shard Shard) bool { return shard.Dropped })
	for _, shard := range shards[1:] {
		key := s.names(shard.Key)
		if len(key) == len(first) && containsAll(key, first) {
			continue
		}
		conflict := fmt.Sprintf("%s and %s have different keys (%s; %s), and --primary_keys does not choose one",
			shards[0].Name, shard.Name, Enumerate(first), Enumerate(key))
		keyless = keyless || len(key) == 0
		d.Key = append(d.Key, slices.DeleteFunc(key, func(name string) bool { return slices.Contains(d.Key, name) })...)
		if !hasDropped && (keyless || slices.ContainsFunc(d.Key, func(name string) bool { return !allHave(outputs, name) })) {
			return Usagef("cannot merge the shards: %s; once their keys agree, run with --recopy", conflict)
		}
		d.Conflicts = append(d.Conflicts, conflict)
	}
	if keyless {
		d.Key = nil
	}
	return nil
}

func allHave(outputs [][]output, name string) bool {
	return !slices.ContainsFunc(outputs, func(outs []output) bool { return find(outs, name) < 0 })
}

// chosenKey returns the user's key if every shard has its columns, else nil.
func (s *Shape) chosenKey(shards []Shard, outputs [][]output) ([]string, error) {
	key, option, isStrict := s.names(s.PrimaryKey), "--primary_keys", s.Strict
	if own := s.Of(shards[0].Name).PrimaryKey; own != nil {
		key, option, isStrict = s.names(own), "primary-keys", true
	}
	if len(key) == 0 {
		return nil, nil
	}
	for i, shard := range shards {
		for _, name := range key {
			switch j := find(outputs[i], name); {
			case j < 0 && isStrict:
				return nil, Usagef("%s: %s has no column %q%s", option, shard.Name, name, shard.suggest(name))
			case j < 0:
				return nil, nil
			case outputs[i][j].volatile:
				return nil, Usagef("%s: %s changes with every write of a row, so it cannot identify one", option, name)
			}
		}
	}
	return key, nil
}

// wholeRow names the source columns of all shards.
func wholeRow(outputs [][]output) []string {
	var names []string
	for _, out := range slices.Concat(outputs...) {
		if out.origin == fromSource && !out.volatile && !slices.Contains(names, out.name) {
			names = append(names, out.name)
		}
	}
	return names
}

func keyTellsShardsApart(key []string, outputs [][]output) bool {
	seen := map[string]bool{}
	for _, outs := range outputs {
		seen[fmt.Sprintf("%q", marks(key, outs))] = true
	}
	return len(seen) == len(outputs)
}

// PartitionDerived partitions the layout of a table that is made of targets, as the options have it for a target of that name.
func (s *Shape) PartitionDerived(l *Layout, name string) error {
	options := *s
	options.Tables, options.Strict = nil, false
	shard := Shard{Table: &Table{Name: Name{Table: name}}, Target: name}
	for _, field := range l.Fields {
		shard.Columns = append(shard.Columns, Column{Name: field.Name})
	}
	return options.designPartitions(l, shard)
}

func (s *Shape) designPartitions(l *Layout, shard Shard) error {
	partitions, own := s.TablePartition[shard.Name.Table]
	if !own {
		partitions = s.Partition
	}
	option, isStrict := "--partition_keys", s.Strict
	if own := s.Of(shard.Name).Partition; own != nil {
		partitions, option, isStrict = own, "partition-keys", true
	}
	if own := s.TargetPartition[shard.Target]; own != nil {
		partitions, option, isStrict = own, "partition.key", true
	}
	for _, p := range partitions {
		p.Column = s.Name(p.Column)
		switch i := l.Index(p.Column); {
		case i < 0 && isStrict:
			return Usagef("%s: %s has no column %q%s", option, shard.Name, p.Column, shard.suggest(p.Column))
		case i < 0:
			l.Partition = nil
			return nil
		case !p.accepts(l.Fields[i].Type):
			return Usagef("cannot partition %s by %s: the column is of type %s", shard.Name, p, l.Fields[i].Type)
		case p.Transform != identityTransform && l.Index(p.FieldName()) >= 0:
			return Usagef("cannot partition %s by %s: its field name %s is taken by a column", shard.Name, p, p.FieldName())
		}
		l.Partition = append(l.Partition, p)
	}
	// iceberg-go cannot write a manifest with two decimals in its partition.
	if decimals := slices.DeleteFunc(slices.Clone(l.Partition), func(p Partition) bool {
		return l.Field(p.Column).Type.Kind != Decimal || strings.HasPrefix(p.Transform, "bucket")
	}); len(decimals) > 1 {
		return Usagef("cannot partition %s by both %s and %s: only one level may be a decimal; use bucket(N,column) for the other", shard.Name, decimals[0], decimals[1])
	}
	return nil
}

func containsAll(set, items []string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(set, item) })
}
