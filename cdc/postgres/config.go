// Package postgres is the source for PostgreSQL: a copy in key ranges, and a
// logical replication slot that speaks pgoutput.
//
// The log has no DDL. So the source looks at the catalog now and then, and the
// log takes in each poll once it has got to where that was made.
package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"lakesync/cdc"
	"lakesync/schema"
)

// Config describes one database and what to read from it. Its schemas take the place of a server's databases.
type Config struct {
	Connection        *pgxpool.Config
	Slot, Publication string
	// OwnsPublication allows removing tables from it.
	OwnsPublication bool

	Selection schema.Selection
	// NamesOtherSchemas has a listing tell of the tables that are left out for their schema alone.
	NamesOtherSchemas bool
	// ExcludeColumns matches "table.column".
	ExcludeColumns *schema.Pattern
	Mapping        schema.TypeMapping
	// WithoutCopy has a table with no saved position begin at the end of the log.
	WithoutCopy bool

	// Scratch is for the transactions that outgrow memory.
	Scratch cdc.Scratch
	Log     *slog.Logger
}

// settings have the copy and the log print values alike, whatever the server's and the user's are.
var settings = map[string]string{
	"application_name": "lakesync", "client_encoding": "UTF8", "DateStyle": "ISO", "IntervalStyle": "iso_8601", "TimeZone": "UTC",
	"extra_float_digits": "3", "bytea_output": "hex", "statement_timeout": "0", "lock_timeout": "0", "jit": "off",
	"default_transaction_isolation": "read committed", "idle_in_transaction_session_timeout": "0",
	"row_security": "off", // an error, where a policy would hide rows from the copy
}

// The SQLSTATEs that have a remedy of their own.
const (
	wrongPassword         = "28P01"
	insufficientPrivilege = "42501"
	tooManySlots          = "53400"
	readOnly              = "25006"
	lockNotAvailable      = "55P03"
	undefinedFile         = "58P01"
	untranslatable        = "22P05"
)

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// classify marks an error of the driver that may pass.
func classify(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch state := sqlState(err); {
	case err == nil, untrusted, errors.Is(err, context.Canceled):
		return err
	case state == tooManySlots:
		return fmt.Errorf("%w; raise max_replication_slots, or drop a slot that nothing uses", err)
	case state == untranslatable:
		return fmt.Errorf("%w; correct the source value that has this character, and if the value came through the log, run once with --recopy '.*'", err)
	// A lost connection, a conflict, a shutdown, too many connections, and a slot that the last run still has.
	case state == "", strings.HasPrefix(state, "08"), strings.HasPrefix(state, "40"), strings.HasPrefix(state, "57P"), state == "53300", state == "55006":
		return fmt.Errorf("%w: %w", cdc.ErrUnavailable, err)
	}
	return err
}
