package mysql

import (
	"encoding/binary"
	"math"

	"github.com/go-mysql-org/go-mysql/mysql"

	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
)

// A system-versioned table keeps the past versions of its rows beside the current ones, and the binlog
// has the changes of both. A SELECT sees only the current ones, whose row end is the greatest TIMESTAMP.
// So an UPDATE is logged with the insert of a past version, and a DELETE as an update of the row end.

// hiddenPeriodColumns returns how many columns for the start and end of a version row events add to the defined ones.
func hiddenPeriodColumns(def *ddl.Table) int {
	if def.Versioned && def.RowEnd == "" {
		return 2
	}
	return 0
}

// rowEndPlace returns the place of a versioned table's row end among the logged columns.
func rowEndPlace(def *ddl.Table) int {
	if def.RowEnd == "" {
		return len(def.Columns) + 1
	}
	return def.Index(def.RowEnd)
}

func fitsRowEnd(f values.Format) bool { return f.Type == mysql.MYSQL_TYPE_TIMESTAMP2 && f.Length == 6 }

// isCurrent reports whether a logged row end is the greatest TIMESTAMP, which MariaDB 11.5 has moved from 2038 to 2106.
func isCurrent(rowEnd []byte) bool {
	const lastMicrosecond = "\x0f\x42\x3f"
	if len(rowEnd) != 4+len(lastMicrosecond) {
		return false
	}
	seconds := binary.BigEndian.Uint32(rowEnd)
	return (seconds == math.MaxInt32 || seconds == math.MaxUint32) && string(rowEnd[4:]) == lastMicrosecond
}
