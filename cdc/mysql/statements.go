package mysql

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/cdc/mysql/wire"
)

// statement is a logged statement.
type statement struct {
	ddl.Statement
	// cause tells people of it. It holds no data and no password.
	cause   string
	session session
	// began is when it did, to the second.
	began time.Time
}

// remoteOption matches from where a table on another server names its login.
var remoteOption = regexp.MustCompile(`(?i)\b(CONNECTION|OPTION_LIST) ?=? ?['"].*`)

const loggedAsStatement = "a session logged a change as a statement, which may have written it; keep binlog_format=ROW in every session"

// lostChanges stands for changes to tables unknown.
func lostChanges(cause string) statement {
	return statement{Statement: ddl.Statement{Kind: ddl.Write, MayWriteOthers: true}, cause: cause}
}

func (s statement) repeats(other statement) bool {
	return s.Kind == ddl.Write && other.Kind == ddl.Write && s.MayWriteOthers == other.MayWriteOthers &&
		slices.Equal(s.Tables, other.Tables) && slices.Equal(s.session.databases, other.session.databases)
}

func (s *Source) readStatement(e event) (statement, error) {
	in := wire.Cursor{Rest: e.body}
	in.Bytes(8)
	databaseSize, failure, statusSize := int(in.Uint(1)), in.Uint(2), int(in.Uint(2))
	if e.kind == replication.EXECUTE_LOAD_QUERY_EVENT {
		in.Bytes(13)
	}
	status, database := in.Bytes(statusSize), in.Bytes(databaseSize)
	in.Bytes(1)
	sql, err := in.Rest, in.Err()
	if string(sql) == "BEGIN" {
		return statement{Statement: ddl.Statement{Kind: ddl.Begin}}, nil
	}
	if err == nil && e.kind == replication.MARIADB_QUERY_COMPRESSED_EVENT {
		sql, err = values.Inflate(nil, sql)
	}
	if err != nil {
		return statement{}, err
	}
	session := readSession(status)
	text, err := s.statementText(sql, session.collation)
	if err != nil {
		return statement{}, err
	}

	parsed := statement{Statement: ddl.Parse(text, string(database), s.dialectOf(session)), session: session, began: time.Unix(int64(e.seconds), 0).UTC()}
	switch parsed.Kind {
	case ddl.Write:
		parsed.cause = loggedAsStatement
	case ddl.Alter, ddl.Truncate, ddl.Create, ddl.Replace, ddl.DropDatabase:
		parsed.cause = fmt.Sprintf("%.200s", remoteOption.ReplaceAllString(strings.Join(strings.Fields(text), " "), "$1 ..."))
		if failure != 0 && parsed.Tables != nil {
			parsed.Kind, parsed.Renames, parsed.Failed = ddl.Replace, nil, true
		}
	default:
	}
	return parsed, nil
}
