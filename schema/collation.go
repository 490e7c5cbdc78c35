package schema

import (
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Collation says which texts are equal. It is safe for concurrent use.
type Collation interface {
	// ID is the same only for collations that give the same keys, in any process. Cached indexes are named by it.
	ID() string
	// Keys returns a key for each text, and NULL for NULL. Two texts are equal exactly if their keys are.
	Keys(texts *array.String) (*array.Binary, error)
}

// Matching is how a source compares the texts of a column. Under the zero value only identical texts are equal.
type Matching struct {
	// Collation is nil if only identical texts are equal.
	Collation Collation
	// IsWeak means that it yields to that of any other column, as one that ignores case does.
	IsWeak bool
	// IsUnknown means that only the source can tell which texts are equal.
	IsUnknown bool
}

// With returns the collation by which the texts of two columns are compared, if that is known.
func (m Matching) With(other Matching) (shared Collation, isKnown bool) {
	switch {
	case m.IsUnknown || other.IsUnknown:
		return nil, false
	case m.IsWeak && other.IsWeak:
		return m.Collation, m.Collation.ID() == other.Collation.ID()
	case m.IsWeak || !other.IsWeak && m.Collation == nil:
		return other.Collation, true
	}
	return m.Collation, true
}

// The collations that need no server.
var (
	// IgnoringPadding takes no notice of spaces at a text's end.
	IgnoringPadding Collation = &folding{"without padding", func(text string) string { return strings.TrimRight(text, " ") }}
	// IgnoringCase compares texts in lower case.
	IgnoringCase Collation = &folding{"in lower case", strings.ToLower}
	// IgnoringScale is for numbers. It takes no notice of zeros at the end of a fraction.
	IgnoringScale Collation = &folding{"without scale", withoutScale}
)

func withoutScale(number string) string {
	if !strings.Contains(number, ".") {
		return number
	}
	return strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
}

type folding struct {
	name string
	fold func(string) string
}

func (f *folding) ID() string { return f.name }

func (f *folding) Keys(texts *array.String) (*array.Binary, error) {
	keys := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	for row := range texts.Len() {
		if texts.IsNull(row) {
			keys.AppendNull()
		} else {
			keys.AppendString(f.fold(texts.Value(row)))
		}
	}
	return keys.NewBinaryArray(), nil
}
