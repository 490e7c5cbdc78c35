package cdc

import (
	"errors"
	"fmt"
	"strings"

	"lakesync/schema"
)

var (
	// ErrUnavailable marks a failure that may pass, such as a lost connection.
	ErrUnavailable = errors.New("source unavailable")
	// ErrPositionLost means that the log no longer leads on from a position.
	ErrPositionLost = errors.New("cannot resume from the saved position")
	// ErrOtherSource is the ErrPositionLost of a position from another server or database. Its tables may be quite other ones.
	ErrOtherSource = fmt.Errorf("%w", ErrPositionLost)
	// ErrRetyped means that a value did not fit its column's type, and that the source has given the
	// column a wider type, which holds every earlier value too. Nothing of the value's transaction or
	// chunk was delivered. Once the source is opened again, it describes and restores the table with that type.
	ErrRetyped = errors.New("a column needs a wider type")
)

// TableError is a failure to read the changes of one table. The log could be
// followed past it without that table.
type TableError struct {
	Table schema.Name
	Err   error
}

func (e *TableError) Error() string { return e.Err.Error() }
func (e *TableError) Unwrap() error { return e.Err }

// ExplainLogin adds the remedy to the error of a first connection, if there is one.
func ExplainLogin(address string, err error, wasRefused bool) error {
	switch {
	case err == nil:
		return nil
	case wasRefused:
		return fmt.Errorf("%s refused the login; check the username and password: %w", address, err)
	case errors.Is(err, ErrUnavailable):
		return fmt.Errorf("cannot reach %s; check the hostname and port, and that the server runs: %w", address, err)
	}
	return fmt.Errorf("connect to %s: %w", address, err)
}

// SettingsError reports all that is wrong with a server's settings, if anything is.
func SettingsError(address string, problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("cannot sync from %s:\n  - %s", address, strings.Join(problems, "\n  - "))
}

// CheckCopyRestarts fails once Unreadable events have set one copy back so often that their cause counts as lasting.
func CheckCopyRestarts(table string, restarts int, e Event) error {
	const most = 3
	if restarts > most {
		return fmt.Errorf("cannot follow %s, and its copy has had to start over %d times: %s", table, most, e.Cause)
	}
	return nil
}
