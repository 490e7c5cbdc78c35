package logminer

import (
	"bytes"
	"regexp"
	"strings"

	"lakesync/schema"
)

func damengParameter(name, value, problem string) check {
	return check{
		query: "SELECT PARA_VALUE FROM V$DM_INI WHERE PARA_NAME = '" + name + "'", good: value,
		problem: problem + "; run SP_SET_PARA_VALUE(1, '" + name + "', " + value + "), which some builds take only after a restart",
	}
}

// Dameng is the dialect of DM8, whose LSNs take the place of SCNs. Its driver is the user's to link.
var Dameng = &Dialect{
	Name: "Dameng", scheme: "dm", driver: "dm",

	errorCode: regexp.MustCompile(`Error (-?\d{1,6}):`),
	passing:   []int{-510, -515, -517, -522, -608, -2082, 6001},
	refused:   []int{-2501},

	checks: []check{
		{query: "SELECT ARCH_MODE FROM V$DATABASE", good: "Y", problem: "the database does not archive its log; run ALTER DATABASE MOUNT; ALTER DATABASE ARCHIVELOG; " +
			"ALTER DATABASE ADD ARCHIVELOG 'TYPE=LOCAL, DEST=<dir>, FILE_SIZE=<MB>, SPACE_LIMIT=<MB>'; ALTER DATABASE OPEN"},
		damengParameter("RLOG_APPEND_LOGIC", "2", "the database does not log whole rows"),
		damengParameter("RLOG_IGNORE_TABLE_SET", "1", "the database logs the rows of some tables only"),
		damengParameter("RLOG_LLOG_COMPRESS", "0", "the database compresses the rows in its log"),
		{query: "SELECT MODE$ FROM V$INSTANCE", good: "NORMAL|PRIMARY", problem: "the server is a standby; connect to the primary"},
		{query: "SELECT DSC_NODES FROM V$DATABASE", good: "0|1", problem: "the server is a DSC cluster, whose nodes' logs have no common order"},
		{query: "SELECT PARA_VALUE FROM V$DM_INI WHERE PARA_NAME = 'MPP_INI'", good: "0", problem: "the server is an MPP cluster, which cannot be mined"},
		{query: "SELECT PARA_VALUE FROM V$DM_INI WHERE PARA_NAME = 'DPC_MODE'", good: "0", problem: "the server is a DPC cluster, which cannot be mined as one"},
		{query: "SELECT PARA_VALUE FROM V$DM_INI WHERE PARA_NAME = 'ENABLE_FLASHBACK'", good: "1", mild: true,
			problem: "without flashback, a row with a LOB can reach the lake ahead of its transaction; run SP_SET_PARA_VALUE(1, 'ENABLE_FLASHBACK', 1)"},
		{query: "SELECT SF_GET_CASE_SENSITIVE_FLAG() FROM DUAL", good: "1", mild: true,
			problem: "the database ignores the case of names, and lakesync does not; spell schemas and tables as ALL_TABLES does"},
	},
	views:        strings.Fields(`V$DATABASE V$INSTANCE V$DM_INI V$DM_ARCH_INI V$RLOG V$ARCH_FILE V$TRX`),
	grant:        func(view, user string) string { return "GRANT SELECT ON " + view + " TO " + user },
	miningRemedy: "SP_CREATE_SYSTEM_PACKAGES(1, 'DBMS_LOGMNR'); GRANT EXECUTE ON DBMS_LOGMNR TO %[1]s; GRANT SELECT ON V$LOGMNR_CONTENTS TO %[1]s",

	now:              "SELECT TO_CHAR(DB_MAGIC), CUR_LSN, TO_CHAR(SYSDATE, 'YYYY-MM-DD HH24:MI:SS') FROM V$RLOG",
	openTransactions: "SELECT NULL, START_LSN FROM V$TRX",
	// Only archives can be mined. The newest grows as the log does.
	threads: "SELECT 0, 0, COALESCE(MAX(CLSN), 0), 1 FROM V$ARCH_FILE WHERE DB_MAGIC = (SELECT DB_MAGIC FROM V$RLOG)",
	// LSNs may jump from one file to the next, which then tells where the last one ended.
	files: `SELECT PATH, 0, CASE WHEN PREV_LSN > 0 AND PREV_LSN < ARCH_LSN THEN PREV_LSN + 1 ELSE ARCH_LSN END, CLSN FROM V$ARCH_FILE
		WHERE DB_MAGIC = (SELECT DB_MAGIC FROM V$RLOG) AND CLSN > ? ORDER BY ARCH_LSN, PATH`,
	archiveUse:  "SELECT (SELECT SUM(LEN) / 1048576.0 FROM V$ARCH_FILE), SUM(ARCH_SPACE_LIMIT) FROM V$DM_ARCH_INI WHERE ARCH_TYPE = 'LOCAL'",
	archiveRisk: "the server then deletes the oldest archives, even those that lakesync has not read; set SPACE_LIMIT high enough to outlast an outage",

	columns: `SELECT COLUMN_NAME, DATA_TYPE, DATA_LENGTH, DATA_PRECISION, DATA_SCALE, VIRTUAL_COLUMN FROM ALL_TAB_COLS
		WHERE OWNER = ? AND TABLE_NAME = ? ORDER BY COLUMN_ID`,
	timedDates: "SELECT 1 FROM V$DM_INI WHERE PARA_NAME = 'COMPATIBLE_MODE' AND PARA_VALUE = '2'",
	codec:      damengCodec,

	addFile:     "BEGIN DBMS_LOGMNR.ADD_LOGFILE(LOGFILENAME => ?, OPTIONS => DBMS_LOGMNR.ADDFILE); END;",
	start:       "BEGIN DBMS_LOGMNR.START_LOGMNR(STARTSCN => ?, ENDSCN => ?, OPTIONS => 2064); END;", // the online catalog, and no ROWID
	contents:    "0, ROLL_BACK, 0, RS_ID",
	order:       " ORDER BY SCN, RBASQN, RBABLK, RBABYTE, SSN",
	flagsUndone: true,
}

// damengCodec has those values fetched that the redo rounds, or shows in an unknown zone.
func damengCodec(c column) (codec, bool) {
	const loggedPlaces, timestamp = 9, "TO_CHAR(@, 'YYYY-MM-DD HH24:MI:SS.FF9"
	switch name := c.bareType(); name {
	case "BIT":
		return plainCodec(schema.Boolean), true
	case "TINYINT", "BYTE", "SMALLINT", "INT", "INTEGER", "PLS_INTEGER":
		return plainCodec(schema.Int), true
	case "BIGINT":
		return plainCodec(schema.Long), true
	case "NUMBER", "NUMERIC", "DECIMAL", "DEC":
		return numberCodec(c).fetchedIf(c.Precision == 0 || c.scale() > loggedPlaces), true
	case "REAL":
		return plainCodec(schema.Float).readAs("@").fetchedIf(true), true
	case "FLOAT", "DOUBLE", "DOUBLE PRECISION":
		return plainCodec(schema.Double).readAs("@").fetchedIf(true), true
	case "CHAR", "CHARACTER", "NCHAR": // the redo has no padding
		padded := textCodec
		padded.canonical = func(text []byte) ([]byte, error) { return text[:len(bytes.TrimRight(text, " "))], nil }
		return padded, true
	case "VARCHAR", "VARCHAR2", "NVARCHAR", "NVARCHAR2":
		return textCodec, true
	case "BINARY", "VARBINARY", "RAW":
		return bytesCodec, true
	case "CLOB", "TEXT", "LONGVARCHAR":
		return textCodec.fetchedIf(true), true
	case "BLOB", "IMAGE", "LONGVARBINARY":
		return bytesCodec.fetchedIf(true), true
	case "DATE":
		return timeCodec(schema.Date, 0).readAs("TO_CHAR(@, 'YYYY-MM-DD')"), true
	case "TIME":
		return timeCodec(schema.Time, 0).readAs("TO_CHAR(@, 'HH24:MI:SS.FF6')"), true
	case "TIMESTAMP", "DATETIME":
		return timeCodec(schema.Timestamp, c.scale()).readAs(timestamp + "')"), true
	case "TIMESTAMP WITH TIME ZONE", "DATETIME WITH TIME ZONE":
		return timeCodec(schema.Instant, c.scale()).readAs(timestamp + " TZH:TZM')"), true
	case "TIMESTAMP WITH LOCAL TIME ZONE", "DATETIME WITH LOCAL TIME ZONE":
		const zoned = "TO_CHAR(CAST(@ AS TIMESTAMP(9) WITH TIME ZONE), 'YYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM')"
		return timeCodec(schema.Instant, c.scale()).readAs(zoned).fetchedIf(true), true
	default:
		return intervalCodec, strings.HasPrefix(name, "INTERVAL")
	}
}
