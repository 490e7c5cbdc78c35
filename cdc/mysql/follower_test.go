package mysql

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/cdc/mysql/values"
	"lakesync/schema"
)

// loggedColumns has a column of each family: how a table map describes it, a
// cell, and that cell's value.
var loggedColumns = []struct {
	declaration    string
	code           byte
	metadata, cell string
	want           string
}{
	{"mediumint", mysql.MYSQL_TYPE_INT24, "", "\xfe\xff\xff", "-2"},
	{"bigint unsigned", mysql.MYSQL_TYPE_LONGLONG, "", "\x07\x00\x00\x00\x00\x00\x00\x00", "7"},
	{"float", mysql.MYSQL_TYPE_FLOAT, "\x04", "\x00\x00\xc0\x3f", "1.5"},
	{"decimal(14,4)", mysql.MYSQL_TYPE_NEWDECIMAL, "\x0e\x04", "\x7e\xf2\x04\xc7\x2d\xfb\x2d", "-1234567890.1234"},
	{"decimal(40,0)", mysql.MYSQL_TYPE_NEWDECIMAL, "\x28\x00", "\x80" + string(make([]byte, 16)) + "\x09", "9"},
	{"bit(9)", mysql.MYSQL_TYPE_BIT, "\x01\x01", "\x01\x01", "AQE="},
	{"year", mysql.MYSQL_TYPE_YEAR, "", "\x83", "2031"},
	{"date", mysql.MYSQL_TYPE_DATE, "", "\xa9\xde\x0f", "2031-05-09"},
	// The layouts from before MySQL 5.6.4, which no current server can be made to write.
	{"datetime", mysql.MYSQL_TYPE_DATETIME, "", string(binary.LittleEndian.AppendUint64(nil, 20310509070809)), "2031-05-09T07:08:09"},
	{"timestamp", mysql.MYSQL_TYPE_TIMESTAMP, "", "\x3c\x00\x00\x00", "1970-01-01T00:01:00Z"},
	{"time", mysql.MYSQL_TYPE_TIME, "", "\x67\xeb\xfe", "-07:08:09"},
	// MariaDB 5.3's layouts, and its VECTOR.
	{"datetime(1)", mysql.MYSQL_TYPE_DATETIME, "", string(binary.BigEndian.AppendUint64(nil, (((2031*13+5)*32+9)*86400+61)*10+5)[2:]), "2031-05-09T00:01:01.5"},
	{"timestamp(3)", mysql.MYSQL_TYPE_TIMESTAMP, "", "\x00\x00\x00\x3c\x00\x07", "1970-01-01T00:01:00.007Z"},
	{"time(1)", mysql.MYSQL_TYPE_TIME, "", string(binary.BigEndian.AppendUint32(nil, 839*36000-15)), "-00:00:01.5"},
	{"vector(2)", mysql.MYSQL_TYPE_VARCHAR, "\x08\x00", "\x08\x00\x00\xc0\x3f\x00\x00\x00\xc0", "[1.5,-2]"},
	{"datetime(2)", mysql.MYSQL_TYPE_DATETIME2, "\x02", "\x99\x02\xc2\x00\x00\x32", "1970-01-01T00:00:00.5"},
	{"timestamp(6)", mysql.MYSQL_TYPE_TIMESTAMP2, "\x06", "\x00\x00\x00\x01\x00\x00\x01", "1970-01-01T00:00:01.000001Z"},
	{"time(2)", mysql.MYSQL_TYPE_TIME2, "\x02", "\x7f\xff\xff\xff", "-00:00:00.01"},
	{"char(2) charset utf16", mysql.MYSQL_TYPE_STRING, "\xfe\x08", "\x04\x04\x36\x00\x20", "ж"},
	{"varchar(300)", mysql.MYSQL_TYPE_VARCHAR, "\xb0\x04", "\x01\x00a", "a"},
	{"blob", 140, "\x02", "\x02\x00\x00a", "YQ=="},
	{"enum('a','b')", mysql.MYSQL_TYPE_STRING, "\xf7\x01", "\x02", "b"},
	{"set('a','b')", mysql.MYSQL_TYPE_STRING, "\xf8\x01", "\x03", `["a","b"]`},
	{"json", mysql.MYSQL_TYPE_JSON, "\x01", "\x14\x00\x01\x00\x13\x00\x0b\x00\x01\x00\x02\x0c\x00k\x01\x00\x07\x00\x05\x01\x00", `{"k": [1]}`},
	{"point", mysql.MYSQL_TYPE_GEOMETRY, "\x01", "\x19\x00\x00\x00\x00\x01\x01" + string(make([]byte, 19)), `{"coordinates":[0,0],"type":"Point","srid":0}`},
	{"vector(1)", mysql.MYSQL_TYPE_VECTOR, "\x01", "\x04\x00\x00\xc0\x3f", "[1.5]"},
	{"xmltype", mysql.MYSQL_TYPE_BLOB, "\x04", "\x04\x00\x00\x00<a/>", "<a/>"},
	{"inet6", mysql.MYSQL_TYPE_STRING, "\xfe\x10", "\x02\x20\x01", "2001::"},
}

// decodeOne feeds a table map and a row event to a table of one column.
func decodeOne(t *testing.T, declaration string, kind rowEvent, tableMap, event []byte) (cdc.Changes, error) {
	t.Helper()
	def, err := ddl.ParseCreateTable("CREATE TABLE t (`c` "+declaration+") CHARSET=utf8mb4", ddl.Dialect{})
	require.NoError(t, err)
	def.MayHide = true
	source := newProcess(&bytes.Buffer{})
	table, err := source.newTable(schema.Name{Database: "db", Table: "t"}, def)
	require.NoError(t, err)
	f := &follower{table: table, Interest: cdc.Interest{Identity: []bool{true}}}
	if err := f.mapColumns(tableMap); err != nil {
		return cdc.Changes{}, err
	}
	decodeWith := func(take func(rowEvent, []byte, stamp) error) (cdc.Changes, error) {
		f.open = nil
		if err := take(kind, event, stamp{}); err != nil || f.open == nil {
			return cdc.Changes{}, err
		}
		return f.open.decode()
	}
	changes, err := decodeWith(f.takeRows)
	if f.canDefer(kind, event) {
		deferred, failure := decodeWith(f.deferRows)
		require.Equal(t, err == nil, failure == nil)
		require.Equal(t, fmt.Sprintf("%d %v", changes.Ops, changes.Rows.RecordBatch), fmt.Sprintf("%d %v", deferred.Ops, deferred.Rows.RecordBatch))
	}
	return changes, err
}

func sampleEvents(i int) (tableMap, event []byte) {
	c := loggedColumns[i]
	const oneColumn, present, notNull = "\x01", "\x01", "\x00"
	return append([]byte{1, c.code, byte(len(c.metadata))}, c.metadata...), append(make([]byte, 8), oneColumn+present+notNull+c.cell...)
}

func TestLoggedCells(t *testing.T) {
	for i, c := range loggedColumns {
		tableMap, event := sampleEvents(i)
		changes, err := decodeOne(t, c.declaration, rowEvent{after: true}, tableMap, event)
		if assert.NoError(t, err, c.declaration) {
			assert.Equal(t, c.want, changes.Rows.Column(0).ValueStr(0), c.declaration)
		}
		_, err = decodeOne(t, c.declaration, rowEvent{after: true}, tableMap, event[:len(event)-1])
		assert.Error(t, err, "%s cut short", c.declaration)
	}
}

func TestDatesThatDoNotExistKeepTheirText(t *testing.T) {
	source := newProcess(&bytes.Buffer{})
	described := describe(t, source, "db", "t", "`d` date, `at` datetime(2)")
	copied := newRows(described, nil, nil)
	copied.append([][]byte{{}, []byte("\xe9\x07\x02\x1f\x01\x00\x00\x20\xa1\x07\x00")})
	copied.append([][]byte{[]byte("\xc3\x07\x00\x0f"), {}})
	logged := newRows(described, []values.Format{{Type: mysql.MYSQL_TYPE_DATE}, {Type: mysql.MYSQL_TYPE_DATETIME2, Length: 2}}, nil)
	logged.append([][]byte{make([]byte, 3), binary.BigEndian.AppendUint64(nil, (1<<39|(2025*13+2)<<22|31<<17|1<<12)<<8|50)[2:]})
	logged.append([][]byte{binary.LittleEndian.AppendUint32(nil, 1987<<9|15)[:3], []byte("\x80\x00\x00\x00\x00\x00")})
	for _, batch := range []*rows{copied, logged} {
		decoded, err := batch.decode()
		require.NoError(t, err)
		var nulled []string
		for _, cellError := range decoded.Nulled {
			nulled = append(nulled, fmt.Sprintf("%d %d %s", cellError.Row, cellError.Column, cellError.Value))
		}
		assert.Equal(t, []string{"0 1 2025-02-31 01:00:00.50", "1 0 1987-00-15"}, nulled)
		assert.Empty(t, decoded.ConversionErrors)
		assert.Equal(t, 4, decoded.Column(0).NullN()+decoded.Column(1).NullN())
	}
	assert.Equal(t, map[string]int64{"db.t.d": 4, "db.t.at": 4}, source.NulledValues())
}

// No server of Alibaba Cloud has been at hand: the events are as Canal expects them.
func TestHiddenRowIDOfAlibabaCloud(t *testing.T) {
	const tiny, big = mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_LONGLONG
	follow := func(variable, key string, types ...byte) (*follower, error) {
		source := newProcess(&bytes.Buffer{})
		source.variables = map[string]string{variable: "ON"}
		f := &follower{table: describe(t, source, "db", "t", "`v` tinyint NOT NULL"+key), Interest: cdc.Interest{Identity: []bool{true}}}
		return f, f.mapColumns(slices.Concat([]byte{byte(len(types))}, types, []byte{0}))
	}
	const alibaba = "rds_audit_log_enabled"
	f, err := follow(alibaba, "", tiny, big)
	require.NoError(t, err)
	const twoColumns, present, row = "\x02", "\x03", "\x00\x07" + "\x01\x00\x00\x00\x00\x00\x00\x00"
	require.NoError(t, f.takeRows(rowEvent{after: true}, append(make([]byte, 8), twoColumns+present+row+row...), stamp{}))
	changes, err := f.open.decode()
	require.NoError(t, err)
	assert.Equal(t, "[7 7]", changes.Rows.Column(0).String())

	_, err = follow("log_bin", "", tiny, big)
	assert.Equal(t, errOtherColumns, err, "on another server")
	_, err = follow(alibaba, ", PRIMARY KEY (`v`)", tiny, big)
	assert.Equal(t, errOtherColumns, err, "with a primary key")
	_, err = follow(alibaba, "", tiny, big, big)
	assert.Equal(t, errOtherColumns, err, "with a column added before it")
	_, err = follow(alibaba, "", tiny, tiny)
	assert.Equal(t, errOtherColumns, err, "of another type")
}

func FuzzRowEvents(f *testing.F) {
	kinds := slices.Sorted(maps.Keys(rowEvents))
	for i := range loggedColumns {
		tableMap, event := sampleEvents(i)
		f.Add(uint8(i), uint8(0), tableMap, event)
	}
	f.Fuzz(func(t *testing.T, column, kind uint8, tableMap, event []byte) {
		declaration := loggedColumns[int(column)%len(loggedColumns)].declaration
		if changes, err := decodeOne(t, declaration, rowEvents[kinds[int(kind)%len(kinds)]], tableMap, event); err == nil && changes.Ops != nil {
			require.Len(t, changes.Ops, int(changes.Rows.NumRows()))
		}
	})
}

func TestOffsetsGoOnPastFourGiB(t *testing.T) {
	s := eventStream{at: place{File: "binlog.999999", Offset: 1<<32 - 10}}
	before := s.at
	s.advance(20)
	assert.EqualValues(t, 1<<32+20, s.at.Offset)
	assert.True(t, s.at.reaches(before) && !before.reaches(s.at))
	assert.True(t, place{File: "binlog.1000000", Offset: firstOffset}.reaches(s.at))
}
