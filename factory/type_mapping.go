package factory

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/schema"
)

// typeOptions sets each option of --type_mapping. The last three ask for what lakesync does anyway.
var typeOptions = map[string]func(*schema.TypeOptions){
	"tinyint1-not-bool":          func(o *schema.TypeOptions) { o.TinyIntAsNumber = true },
	"longtext-to-bytes":          func(o *schema.TypeOptions) { o.LongTextAsBytes = true },
	"bigint-unsigned-to-bigint":  func(o *schema.TypeOptions) { o.UnsignedBigIntAsLong = true },
	"time-of-day":                func(o *schema.TypeOptions) { o.TimeOfDay = true },
	"array-to-string":            func(o *schema.TypeOptions) { o.ArraysAsText = true },
	"json-to-variant":            func(o *schema.TypeOptions) { o.JSONToVariant = true },
	"to-string":                  func(o *schema.TypeOptions) { o.ToString = true },
	"timestamp-to-local":         func(o *schema.TypeOptions) { o.TimestampToLocal = true },
	"decimal-no-change":          func(o *schema.TypeOptions) { o.KeepDecimals = true },
	"allow-non-string-to-string": func(o *schema.TypeOptions) { o.AllowToString = true },
	"to-nullable":                func(*schema.TypeOptions) {},
	"char-to-string":             func(*schema.TypeOptions) {},
	schema.DefaultMapping:        func(*schema.TypeOptions) {},
}

var typeOptionNames = slices.Sorted(maps.Keys(typeOptions))

func typeMappingOption(mapping *schema.TypeMapping) option {
	return option{
		name: "type_mapping", value: "[PATTERN=]OPTIONS", repeats: true,
		set: func(text string) error { return addTypeMapping(mapping, text) },
		usage: "A comma list of `" + strings.Join(typeOptionNames, "`, `") + "`. " +
			"With a pattern, the columns whose `table.column` matches get these options and no others. The last pattern that matches counts.",
	}
}

func addTypeMapping(mapping *schema.TypeMapping, text string) error {
	at := strings.LastIndex(text, "=") // a pattern may have one too, and no option has
	if at < 0 {
		return setTypeOptions(&mapping.General, text)
	}
	columns, list := strings.TrimSpace(text[:at]), strings.TrimSpace(text[at+1:])
	if columns == "" || list == "" {
		return fmt.Errorf(`%q is not of the form PATTERN=OPTIONS, as in 'orders\.note=to-string'`, text)
	}
	pattern, err := schema.ParsePattern("--type_mapping", columns)
	if err != nil {
		return err
	}
	column := schema.ColumnMapping{Pattern: pattern}
	if err := setTypeOptions(&column.Options, list); err != nil {
		return err
	}
	mapping.Columns = append(mapping.Columns, column)
	return nil
}

func setTypeOptions(options *schema.TypeOptions, list string) error {
	for _, name := range schema.SplitList(strings.ReplaceAll(strings.ToLower(list), "_", "-")) {
		set, known := typeOptions[name]
		if !known {
			return fmt.Errorf("%q is unknown%s; there are %s", name, suggest("", name, typeOptionNames), strings.Join(typeOptionNames, ", "))
		}
		set(options)
	}
	return nil
}
