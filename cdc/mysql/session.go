package mysql

import (
	"slices"
	"strings"
	"time"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/wire"
)

// session is what the binlog tells of the session that ran a statement.
type session struct {
	sqlMode   uint64
	collation uint64 // the client's
	// zone is logged only if the statement used it.
	zone string
	// databases has those of all tables that the statement opened, through triggers, views and
	// functions too. It is nil if they are not known: MariaDB never logs them, nor MySQL beyond 16.
	databases []string
	// micros is the fraction of the statement's time, which is logged only if the statement used it.
	micros *time.Duration
	// explicitDefaults is as in ddl.Dialect.
	explicitDefaults bool
}

// readSession finds the settings, which come first among a statement's status variables, and in this order.
func readSession(status []byte) (s session) {
	const flags, mode, autoIncrement, charsets, zone, catalog = 0, 1, 3, 4, 5, 6
	const timeNames, databaseCharset, updatedTables, writtenBytes, invoker, databases = 7, 8, 9, 10, 11, 12
	const micros, explicitDefaults, mariaDBMicros = 13, 16, 128
	const explicitDefaultsFlag = 1 << 24 // from MariaDB 10.10 on
	for in := (wire.Cursor{Rest: status}); len(in.Rest) > 0 && in.Err() == nil; {
		switch in.Uint(1) {
		case timeNames, databaseCharset:
			in.Bytes(2)
		case updatedTables:
			in.Bytes(8)
		case invoker:
			in.Bytes(int(in.Uint(1))) // the user
			in.Bytes(int(in.Uint(1))) // the host
		case databases:
			s.databases = readDatabases(&in)
		case micros, mariaDBMicros:
			s.micros = new(time.Duration(in.Uint(3)) * time.Microsecond)
		case explicitDefaults:
			s.explicitDefaults = in.Uint(1) != 0
		case flags:
			s.explicitDefaults = in.Uint(4)&explicitDefaultsFlag != 0
		case autoIncrement, writtenBytes:
			in.Bytes(4)
		case catalog:
			in.Bytes(int(in.Uint(1)))
		case mode:
			s.sqlMode = in.Uint(8)
		case charsets:
			s.collation = in.Uint(2)
			in.Bytes(4) // the connection's and the server's
		case zone:
			s.zone = string(in.Bytes(int(in.Uint(1))))
		default:
			return s
		}
	}
	return s
}

// readDatabases reads a count, and that many names, which each end with a zero byte.
func readDatabases(in *wire.Cursor) []string {
	const mostDatabases = 16
	count := int(in.Uint(1))
	names := strings.SplitN(string(in.Rest), "\x00", mostDatabases+1)
	if count == 0 || count > mostDatabases || count >= len(names) {
		return nil
	}
	in.Bytes(len(strings.Join(names[:count], "\x00")) + 1)
	return names[:count]
}

// dialectOf returns how to read a session's statement.
func (s *Source) dialectOf(session session) ddl.Dialect {
	dialect, zone := s.dialect(session.sqlMode), session.zone
	if zone == "SYSTEM" && s.variables["system_time_zone"] == "UTC" { // "GMT" may be London's winter
		zone = "UTC"
	}
	dialect.ExplicitDefaults = session.explicitDefaults
	fixed, err := time.Parse("-07:00", zone)
	switch {
	case zone == "":
	case err == nil:
		_, seconds := fixed.Zone()
		dialect.Zone, dialect.Offset = ddl.ZoneFixed, time.Duration(seconds)*time.Second
	case slices.Contains([]string{"UTC", "ETC/UTC", "GMT"}, strings.ToUpper(zone)):
		dialect.Zone = ddl.ZoneFixed
	default:
		dialect.Zone = ddl.ZoneShifting
	}
	return dialect
}
