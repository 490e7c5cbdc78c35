package stats

import (
	"fmt"
	"math"

	"github.com/apache/iceberg-go"
)

// summary is what some partition values have in one field.
type summary struct {
	bounds
	hasNull, hasNaN bool
}

func summarize(field iceberg.NestedField, partitions []map[int]any) (summary, error) {
	var s summary
	for _, partition := range partitions {
		value, err := encode(field.Type, partition[field.ID])
		switch {
		case err != nil:
			return s, fmt.Errorf("partition field %s: %w", field.Name, err)
		case value == nil:
			s.hasNull = true
		case isNaN(field.Type, value):
			s.hasNaN = true
		default:
			s.include(field.Type, bounds{value, value})
		}
	}
	return s, nil
}

// Summarize returns what a manifest list has to say about the partitions of a manifest's files.
//
// iceberg-go's own summary has NULL for a bound that is the empty string, and
// readers take that to mean that all values are NULL.
func Summarize(fields []iceberg.NestedField, partitions []map[int]any) ([]iceberg.FieldSummary, error) {
	summaries := make([]iceberg.FieldSummary, len(fields))
	for i, field := range fields {
		s, err := summarize(field, partitions)
		if err != nil {
			return nil, err
		}
		if s.hasNaN { // for the engines that sort it last
			infinity := encodeFloat(field.Type, math.Inf(1))
			s.include(field.Type, bounds{infinity, infinity})
		}
		summaries[i] = iceberg.FieldSummary{ContainsNull: s.hasNull, ContainsNaN: &s.hasNaN}
		if s.lower != nil {
			b := s.withBothZeros(field.Type)
			summaries[i].LowerBound = &b.lower
			summaries[i].UpperBound = &b.upper
		}
	}
	return summaries, nil
}

// CheckSummaries fails if the summaries could have a reader skip one of the partitions.
func CheckSummaries(summaries []iceberg.FieldSummary, fields []iceberg.NestedField, partitions []map[int]any) error {
	if summaries == nil {
		return nil // they are optional
	}
	if len(summaries) != len(fields) {
		return fmt.Errorf("the manifest list has %d partition summaries for %d fields", len(summaries), len(fields))
	}
	for i, field := range fields {
		actual, err := summarize(field, partitions)
		if err != nil {
			return err
		}
		if !actual.isAdmittedBy(field.Type, summaries[i]) {
			return fmt.Errorf("the manifest list's summary of the partition field %s leaves out some of its values", field.Name)
		}
	}
	return nil
}

func (s summary) isAdmittedBy(t iceberg.Type, stored iceberg.FieldSummary) bool {
	switch {
	case s.hasNull && !stored.ContainsNull:
		return false
	case s.hasNaN && stored.ContainsNaN != nil && !*stored.ContainsNaN:
		return false
	case s.lower == nil:
		return true
	case stored.LowerBound == nil || stored.UpperBound == nil: // here a missing bound says that there is no value
		return false
	}
	return bounds{append([]byte{}, *stored.LowerBound...), append([]byte{}, *stored.UpperBound...)}.admit(t, s.bounds)
}
