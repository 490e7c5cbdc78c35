package mysql

import (
	"slices"
	"strings"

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
}

// readSession finds the settings, which come first among a statement's status variables, and in this order.
func readSession(status []byte) (s session) {
	const flags, mode, autoIncrement, charsets, zone, catalog = 0, 1, 3, 4, 5, 6
	const timeNames, databaseCharset, updatedTables, writtenBytes, invoker, databases = 7, 8, 9, 10, 11, 12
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
			return s
		case flags, autoIncrement, writtenBytes:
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
	return names[:count]
}

// dialectOf returns how to read a session's statement.
func (s *Source) dialectOf(session session) ddl.Dialect {
	dialect, zone := s.dialect(session.sqlMode), session.zone
	if zone == "SYSTEM" && s.variables["system_time_zone"] == "UTC" { // "GMT" may be London's winter
		zone = "UTC"
	}
	switch {
	case zone == "":
	case strings.HasPrefix(zone, "+"), strings.HasPrefix(zone, "-"), slices.Contains([]string{"UTC", "ETC/UTC", "GMT"}, strings.ToUpper(zone)):
		dialect.Zone = ddl.ZoneFixed
	default:
		dialect.Zone = ddl.ZoneShifting
	}
	return dialect
}
