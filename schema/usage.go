package schema

import "fmt"

// UsageError is a fault in what the user asked for, as opposed to a failure
// while doing it. Some only show once the source's tables are known.
type UsageError struct{ cause error }

// Usagef formats a UsageError as fmt.Errorf would.
func Usagef(format string, args ...any) error {
	return &UsageError{fmt.Errorf(format, args...)}
}

func (e *UsageError) Error() string { return e.cause.Error() }
func (e *UsageError) Unwrap() error { return e.cause }
