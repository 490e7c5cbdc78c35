package stats

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// Metrics is what a manifest says about the columns of a file, by field id.
type Metrics struct {
	Sizes, Values, Nulls, NaNs map[int]int64
	Lower, Upper               map[int][]byte
	Splits                     []int64
}

// Of returns a copy of a file's metrics.
func Of(file iceberg.DataFile) *Metrics {
	return &Metrics{
		Sizes: file.ColumnSizes(), Values: file.ValueCounts(), Nulls: file.NullValueCounts(), NaNs: file.NaNValueCounts(),
		Lower: file.LowerBoundValues(), Upper: file.UpperBoundValues(), Splits: file.SplitOffsets(),
	}
}

// AddTo gives the metrics to a file that is being described.
func (m *Metrics) AddTo(file *iceberg.DataFileBuilder) {
	file.ColumnSizes(m.Sizes).ValueCounts(m.Values).NullValueCounts(m.Nulls).NaNValueCounts(m.NaNs).
		LowerBoundValues(m.Lower).UpperBoundValues(m.Upper).SplitOffsets(m.Splits)
}

// DropDoubtfulBounds removes the bounds that could mislead a reader of a file that stays as it is, and
// reports whether there were any: an upper bound of -0.0, and those of a double that has been a float.
func (m *Metrics) DropDoubtfulBounds(schema *iceberg.Schema, allSchemas []*iceberg.Schema) (dropped bool) {
	for id, upper := range m.Upper {
		t, _ := schema.FindTypeByID(id)
		if !isFloating(t) || !isWellFormed(t, upper) {
			continue
		}
		isNegativeZero := decodeFloat(upper) == 0 && math.Signbit(decodeFloat(upper))
		wasFloat := t.Equals(iceberg.PrimitiveTypes.Float64) && slices.ContainsFunc(allSchemas, func(other *iceberg.Schema) bool {
			earlier, found := other.FindTypeByID(id)
			return found && earlier.Equals(iceberg.PrimitiveTypes.Float32)
		})
		if isNegativeZero || wasFloat {
			delete(m.Lower, id)
			delete(m.Upper, id)
			dropped = true
		}
	}
	return dropped
}

// FromFooter returns the metrics of a Parquet file that lakesync wrote, for the
// columns of a schema, and as far as the table's properties ask for them.
//
// iceberg-go can do this too, but it finds columns by name, so that one with a dot
// has no bounds. It also takes the bounds of some row groups for those of all.
func FromFooter(footer *metadata.FileMetaData, schema *iceberg.Schema, properties iceberg.Properties) (*Metrics, error) {
	m := &Metrics{Sizes: map[int]int64{}, Values: map[int]int64{}, Nulls: map[int]int64{}, Lower: map[int][]byte{}, Upper: map[int][]byte{}}
	for _, group := range footer.RowGroups {
		first := group.Columns[0].MetaData
		m.Splits = append(m.Splits, cmp.Or(first.GetDictionaryPageOffset(), first.DataPageOffset))
	}
	for leaf := range footer.Schema.NumColumns() {
		field, known := schema.FindFieldByID(int(footer.Schema.Column(leaf).SchemaNode().FieldID()))
		if !known {
			continue
		}
		field.Name, _ = schema.FindColumnName(field.ID) // which for an element has its list's name too
		err := m.addColumn(footer, leaf, field, properties)
		if err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *Metrics) addColumn(footer *metadata.FileMetaData, leaf int, field iceberg.NestedField, properties iceberg.Properties) error {
	mode, err := modeOf(field.Name, properties)
	if err != nil || !mode.counts {
		return err
	}
	for _, group := range footer.RowGroups {
		m.Sizes[field.ID] += group.Columns[leaf].MetaData.TotalCompressedSize
	}
	if footer.Schema.Column(leaf).MaxRepetitionLevel() > 0 {
		return nil // Parquet counts an empty list as a NULL element
	}
	for _, group := range footer.RowGroups {
		chunk := group.Columns[leaf].MetaData
		m.Values[field.ID] += chunk.NumValues
		m.Nulls[field.ID] += chunk.Statistics.GetNullCount()
	}
	b := boundsOfLeaf(footer, leaf, field.Type)
	if b.lower == nil || mode.boundLength == 0 {
		return nil
	}
	b = b.withBothZeros(field.Type).truncated(field.Type, mode.boundLength)
	m.Lower[field.ID] = slices.Clone(b.lower) // a part of a long value would keep all of it in memory
	if b.upper != nil {
		m.Upper[field.ID] = slices.Clone(b.upper)
	}
	return nil
}

// boundsOfLeaf returns none if a row group has values without bounds: a very long one, or NaN.
// Bounds that left NaN out would have the engines that sort it last skip it under "x > 0".
func boundsOfLeaf(footer *metadata.FileMetaData, leaf int, t iceberg.Type) bounds {
	var all bounds
	for _, group := range footer.RowGroups {
		chunk := group.Columns[leaf].MetaData
		stored := chunk.Statistics
		if stored.GetNullCount() == chunk.NumValues {
			continue
		}
		if !stored.IsSetMinValue() || !stored.IsSetMaxValue() {
			return bounds{}
		}
		physical := footer.Schema.Column(leaf).PhysicalType()
		all.include(t, bounds{fromParquet(t, physical, stored.MinValue), fromParquet(t, physical, stored.MaxValue)})
	}
	return all
}

// fromParquet converts a bound. Only decimals are serialized otherwise than in Iceberg.
func fromParquet(t iceberg.Type, physical parquet.Type, value []byte) []byte {
	_, isDecimal := t.(iceberg.DecimalType)
	if !isDecimal {
		return value
	}
	if physical == parquet.Types.FixedLenByteArray {
		return encodeDecimal(decimal128.FromBigInt(decodeUnscaled(value)))
	}
	return encodeDecimal(decimal128.FromI64(decodeInteger(value)))
}

func encodeDecimal(unscaled decimal128.Num) []byte {
	encoded, _ := iceberg.DecimalLiteral{Val: unscaled}.MarshalBinary() // it has no way to fail
	return encoded
}

// mode is a value of the properties write.metadata.metrics.*.
type mode struct {
	counts bool
	// boundLength is zero for no bounds.
	boundLength int
}

var truncateMode = regexp.MustCompile(`^truncate\(([1-9]\d{0,8})\)$`)

func modeOf(column string, properties iceberg.Properties) (mode, error) {
	key := table.MetricsModeColumnConfPrefix + "." + column
	if properties[key] == "" {
		key = table.DefaultWriteMetricsModeKey
	}
	text := strings.ToLower(strings.TrimSpace(properties.Get(key, table.DefaultWriteMetricsModeDefault)))
	switch text {
	case "none":
		return mode{}, nil
	case "counts":
		return mode{counts: true}, nil
	case "full":
		return mode{counts: true, boundLength: math.MaxInt}, nil
	}
	match := truncateMode.FindStringSubmatch(text)
	if match == nil {
		return mode{}, fmt.Errorf("%s is %s; set it to none, counts, truncate(N) or full with --table_conf", key, properties[key])
	}
	length, err := strconv.Atoi(match[1])
	return mode{counts: true, boundLength: length}, err
}
