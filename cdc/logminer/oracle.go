package logminer

import (
	"regexp"
	"strings"

	_ "github.com/sijms/go-ora/v2" // registers "oracle"

	"lakesync/schema"
)

// oracleDriver is set by the linker, in the build that is tested against a simulator.
var oracleDriver = "oracle"

// Oracle is the dialect of Oracle Database 12c and later.
var Oracle = &Dialect{
	Name: "Oracle", scheme: "oracle", driver: oracleDriver, numbersBinds: true, fewRows: "&PREFETCH_ROWS=8",
	// Redo, TO_CHAR and TO_DATE all follow these, and keys are to sort as they compare.
	session: []string{
		`ALTER SESSION SET NLS_CALENDAR = 'GREGORIAN' NLS_DATE_FORMAT = 'SYYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9'
			NLS_TIMESTAMP_TZ_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = 'BINARY' NLS_COMP = 'BINARY'`,
		`ALTER SESSION SET TIME_ZONE = '00:00'`,
		`ALTER SESSION SET ROW ARCHIVAL VISIBILITY = ACTIVE`,
	},

	errorCode: regexp.MustCompile(`ORA-(\d{5})`),
	passing: []int{
		310, 334, 1289, 1291, 1368, // a log switch has outdated the list of files
		604, 1001, 1327, 1333, 1343, 1371, 4030, // mining has tripped over the dictionary, a log that is being written, or its memory
		18, 20, 28, 257, 1012, 1033, 1034, 1089, 1092, 1109, 2396, 3113, 3114, 3135, 4036, 25408,
		12505, 12514, 12516, 12519, 12520, 12521, 12526, 12527, 12528, 12537, 12541, 12543, 12564, // the listener has no instance to offer
	},
	passingText: regexp.MustCompile(`ORA-00600.*\[krvrd(?:GetUID|ccs[13]0)`), // DDL has run during the mining
	lost:        []int{308, 1284, 1285}, refused: []int{1017, 28000, 28001},

	checks: []check{
		{query: "SELECT LOG_MODE FROM V$DATABASE", good: "ARCHIVELOG",
			problem: "the database does not archive its log; run SHUTDOWN IMMEDIATE; STARTUP MOUNT; ALTER DATABASE ARCHIVELOG; ALTER DATABASE OPEN"},
		{query: "SELECT SUPPLEMENTAL_LOG_DATA_MIN FROM V$DATABASE", good: "YES|IMPLICIT", problem: "the database does not log rows; run ALTER DATABASE ADD SUPPLEMENTAL LOG DATA"},
		{query: "SELECT DATABASE_ROLE FROM V$DATABASE", good: "PRIMARY", problem: "the server is a standby; connect to the primary"},
		{query: "SELECT SYS_CONTEXT('USERENV', 'CON_ID') FROM DUAL", good: "0|1",
			problem: "the service is a pluggable database; give the service of CDB$ROOT as database-name, and the pluggable database as debezium.database.pdb.name"},
		{query: "SELECT CDB FROM V$DATABASE", good: "NO", withoutContainer: true,
			problem: "the service is a container database; name the pluggable one that has the tables as debezium.database.pdb.name"},
		{query: "SELECT FORCE_LOGGING FROM V$DATABASE", good: "YES", problem: "the database does not log a load with NOLOGGING; run ALTER DATABASE FORCE LOGGING"},
	},
	views: strings.Fields(`V$DATABASE V$THREAD V$LOG V$LOGFILE V$ARCHIVED_LOG V$ARCHIVE_DEST_STATUS V$RECOVERY_FILE_DEST GV$TRANSACTION`),
	grant: func(view, user string) string {
		return "GRANT SELECT ON " + strings.Replace(view, "$", "_$", 1) + " TO " + user
	},
	miningRemedy: "GRANT LOGMINING, SELECT ANY TRANSACTION TO %[1]s; GRANT EXECUTE ON DBMS_LOGMNR TO %[1]s; GRANT SELECT ON V_$LOGMNR_CONTENTS TO %[1]s",

	now:              "SELECT TO_CHAR(DBID) || '/' || TO_CHAR(RESETLOGS_CHANGE#), CURRENT_SCN, TO_CHAR(SYSDATE, 'YYYY-MM-DD HH24:MI:SS') FROM V$DATABASE",
	openTransactions: "SELECT RAWTOHEX(XID), START_SCN FROM GV$TRANSACTION",
	// More may yet be written at an open thread's last SCN.
	threads: `SELECT THREAD#, ENABLE_CHANGE#, LAST_REDO_CHANGE# - 1, CASE STATUS WHEN 'OPEN' THEN 1 ELSE 0 END FROM V$THREAD WHERE LAST_REDO_CHANGE# > 0`,
	// The current log ends at an SCN that no integer of ours holds.
	files: `SELECT NAME, THREAD#, FIRST_CHANGE#, NEXT_SCN - 1 FROM (
			SELECT NAME, THREAD#, FIRST_CHANGE#, NEXT_CHANGE# NEXT_SCN, DEST_ID PREFERENCE FROM V$ARCHIVED_LOG
			WHERE NAME IS NOT NULL AND STATUS = 'A' AND RESETLOGS_CHANGE# = (SELECT RESETLOGS_CHANGE# FROM V$DATABASE)
				AND DEST_ID IN (SELECT DEST_ID FROM V$ARCHIVE_DEST_STATUS WHERE STATUS = 'VALID' AND TYPE = 'LOCAL')
			UNION ALL
			SELECT f.MEMBER, l.THREAD#, l.FIRST_CHANGE#, CASE l.STATUS WHEN 'CURRENT' THEN 9000000000000000000 ELSE l.NEXT_CHANGE# END, 99
			FROM V$LOG l JOIN V$LOGFILE f ON f.GROUP# = l.GROUP# WHERE l.STATUS IN ('CURRENT', 'ACTIVE', 'INACTIVE') AND f.STATUS IS NULL
		) WHERE NEXT_SCN - 1 > ? ORDER BY FIRST_CHANGE#, PREFERENCE`,
	archiveUse:  "SELECT SUM(SPACE_USED - SPACE_RECLAIMABLE), SUM(SPACE_LIMIT) FROM V$RECOVERY_FILE_DEST",
	archiveRisk: "the database halts when that room is full; remove the archives that every job has already read",

	columns: `SELECT COLUMN_NAME, DATA_TYPE, DATA_LENGTH, DATA_PRECISION, DATA_SCALE, VIRTUAL_COLUMN FROM ALL_TAB_COLS
		WHERE OWNER = ? AND TABLE_NAME = ? AND (USER_GENERATED = 'YES' OR COLUMN_NAME = '` + archiveState + `') ORDER BY INTERNAL_COLUMN_ID`,
	// The attributes of an object are hidden columns. An array among those is mined, as in a geometry.
	ignored: `SELECT 'for its column ' || c.COLUMN_NAME FROM ALL_TAB_COLS c WHERE c.OWNER = ? AND c.TABLE_NAME = ? AND (c.DATA_TYPE = 'BFILE' OR c.DATA_TYPE_MOD = 'REF'
			OR c.USER_GENERATED = 'YES' AND EXISTS (SELECT 1 FROM ALL_COLL_TYPES k WHERE k.OWNER = c.DATA_TYPE_OWNER AND k.TYPE_NAME = c.DATA_TYPE))
		UNION ALL SELECT 'for its column ' || PARENT_TABLE_COLUMN FROM ALL_NESTED_TABLES WHERE OWNER = ? AND PARENT_TABLE_NAME = ?
		UNION ALL SELECT 'as it is external' FROM ALL_EXTERNAL_TABLES WHERE OWNER = ? AND TABLE_NAME = ?`,
	reaches: []reach{
		{regexp.MustCompile(`(?is)\bTRUNCATE\s.*\bCASCADE\b`), "SELECT OWNER, TABLE_NAME FROM ALL_CONSTRAINTS WHERE CONSTRAINT_TYPE = 'R' AND DELETE_RULE = 'CASCADE'"},
		{regexp.MustCompile(`(?i)\b(?:DROP|EXCHANGE)\s+(?:SUB)?PARTITIONS?\b`), "SELECT OWNER, TABLE_NAME FROM ALL_PART_TABLES WHERE PARTITIONING_TYPE = 'REFERENCE'"},
	},
	fullRows: `SELECT COUNT(*) FROM (SELECT 1 FROM V$DATABASE WHERE SUPPLEMENTAL_LOG_DATA_ALL = 'YES'
		UNION ALL SELECT 1 FROM ALL_LOG_GROUPS WHERE OWNER = ? AND TABLE_NAME = ? AND LOG_GROUP_TYPE = 'ALL COLUMN LOGGING')`,
	longestName: 30,
	codec:       oracleCodec,

	addFile:  "BEGIN DBMS_LOGMNR.ADD_LOGFILE(LOGFILENAME => ?, OPTIONS => DBMS_LOGMNR.ADDFILE); END;",
	start:    "BEGIN DBMS_LOGMNR.START_LOGMNR(STARTSCN => ?, ENDSCN => ?, OPTIONS => DBMS_LOGMNR.DICT_FROM_ONLINE_CATALOG + DBMS_LOGMNR.NO_ROWID_IN_STMT); END;",
	contents: `THREAD#, "ROLLBACK", STATUS, INFO`,
}

// longestInline is the most bytes that a VARCHAR2 has without being stored as a LOB.
const longestInline = 4000

func oracleCodec(c column) (codec, bool) {
	switch name := c.bareType(); name {
	case "NUMBER":
		return numberCodec(c), true
	case "FLOAT": // a NUMBER whose precision counts bits
		return numberCodec(column{}), true
	case "BINARY_FLOAT":
		return plainCodec(schema.Float).boundAs("TO_BINARY_FLOAT(?)"), true
	case "BINARY_DOUBLE":
		return plainCodec(schema.Double).boundAs("TO_BINARY_DOUBLE(?)"), true
	case "CHAR", "VARCHAR2":
		return textCodec.fetchedIf(c.Length > longestInline), true
	case "NCHAR", "NVARCHAR2":
		return nationalCodec.fetchedIf(c.Length > longestInline), true
	case "RAW":
		return bytesCodec.fetchedIf(c.Length > longestInline/2), true
	case "CLOB", "NCLOB":
		return oracleLOB(textCodec), true
	case "BLOB":
		return oracleLOB(bytesCodec), true
	case "DATE":
		return timeCodec(schema.Timestamp, 0).boundAs("TO_DATE(?)"), true
	case "TIMESTAMP":
		return timeCodec(schema.Timestamp, c.scale()).boundAs("TO_TIMESTAMP(?)"), true
	case "TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH LOCAL TIME ZONE":
		return timeCodec(schema.Instant, c.scale()).boundAs("TO_TIMESTAMP(?)"), true // only the local kind can be a key
	default:
		return intervalCodec, strings.HasPrefix(name, "INTERVAL")
	}
}

// oracleLOB asks for the length too, since the driver gives an empty one as NULL.
func oracleLOB(c codec) codec {
	c.fetched, c.length = true, "DBMS_LOB.GETLENGTH(@)"
	return c
}
