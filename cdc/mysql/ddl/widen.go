package ddl

import (
	"slices"
	"strings"

	"lakesync/schema"
)

// SameType reports whether two columns hold the same values, NULL aside.
func SameType(a, b Column) bool {
	return a.Type == b.Type && a.Length == b.Length && a.Scale == b.Scale && a.Unsigned == b.Unsigned &&
		a.Charset == b.Charset && slices.Equal(a.Labels, b.Labels)
}

// keepsValues reports whether redefining a column is known to leave every value
// as it reads. Widening does not always: BINARY is padded, TIME prints more digits.
func keepsValues(old, next Column) bool {
	switch {
	case next.NotNull && !old.NotNull:
		return false
	case SameType(old, next):
		return true
	case old.Charset != next.Charset && (old.Charset != "utf8mb3" || next.Charset != "utf8mb4"),
		next.Unsigned && !old.Unsigned:
		return false
	}

	if from, to := slices.Index(integerTypes, old.Type), slices.Index(integerTypes, next.Type); from >= 0 {
		return to > from || to == from && old.Unsigned == next.Unsigned
	}
	switch old.Type {
	case "decimal":
		return next.Type == old.Type && next.Scale == old.Scale && next.Length >= old.Length && isNumber(old) == isNumber(next)
	case "float", "double":
		return next.Type == "double" && next.Length == 0
	case "datetime", "timestamp":
		return next.Type == old.Type && next.Length >= old.Length
	case "enum", "set":
		return next.Type == old.Type && len(next.Labels) >= len(old.Labels) && slices.Equal(next.Labels[:len(old.Labels)], old.Labels)
	case "char":
		return (next.Type == "char" || next.Type == "varchar") && next.Length >= old.Length
	case "varchar", "varbinary":
		if next.Type == old.Type {
			return next.Length >= old.Length
		}
		return Capacity(next) >= int64(old.Length*WidestChar(old.Charset))
	}
	return Capacity(old) > 0 && Capacity(next) >= Capacity(old)
}

// isNumber reports whether a DECIMAL has few enough digits to be synced as a number, and not as text.
func isNumber(c Column) bool { return c.Length <= schema.MaxPrecision }

// keepsValuesOrFails reports whether a strict session refuses the statement, rather than change a value.
func keepsValuesOrFails(old, next Column) bool {
	switch {
	case next.Type == "timestamp": // a NULL may become the time
		return false
	case slices.Contains(integerTypes, old.Type):
		return slices.Contains(integerTypes, next.Type)
	case old.Type == "decimal" && next.Type == "decimal":
		return old.Scale == next.Scale && isNumber(old) == isNumber(next)
	}
	old.NotNull = true
	return keepsValues(old, next)
}

// Capacity returns the bytes that a TEXT or BLOB column holds, else zero.
func Capacity(c Column) int64 {
	rank := max(slices.Index(textTypes, c.Type), slices.Index(blobTypes, c.Type))
	return 1<<(8*(rank+1)) - 1
}

// WidestChar bounds the bytes of one character.
func WidestChar(charset string) int {
	switch {
	case charset == "", charset == "ascii", strings.HasPrefix(charset, "latin"):
		return 1
	case charset == "utf8mb3":
		return 3
	}
	return 4
}
