package postgres

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"lakesync/cdc/printed"
)

// A copy asks for integers and timestamps in binary. Printing them takes the server a fifth of its time, and reading them takes as much of ours.

// unpackers has one for each type that is asked for in binary.
var unpackers = map[uint32]printed.Unpacker{
	pgtype.Int2OID:        func(cell []byte) (int64, []byte) { return int64(int16(binary.BigEndian.Uint16(cell))), nil },
	pgtype.Int4OID:        func(cell []byte) (int64, []byte) { return int64(int32(binary.BigEndian.Uint32(cell))), nil },
	pgtype.Int8OID:        func(cell []byte) (int64, []byte) { return int64(binary.BigEndian.Uint64(cell)), nil },
	pgtype.TimestampOID:   func(cell []byte) (int64, []byte) { return unpackTimestamp(cell, "") },
	pgtype.TimestamptzOID: func(cell []byte) (int64, []byte) { return unpackTimestamp(cell, "+00") },
}

func unpackTimestamp(cell []byte, zone string) (micros int64, text []byte) {
	const epochSeconds, epochMicros = 946_684_800, 946_684_800_000_000 // the server counts from 2000
	switch n := int64(binary.BigEndian.Uint64(cell)); {
	case n == math.MaxInt64:
		return 0, []byte("infinity")
	case n == math.MinInt64:
		return 0, []byte("-infinity")
	case n > math.MaxInt64-epochMicros:
		return 0, time.Unix(epochSeconds+n/1e6, n%1e6*1000).UTC().AppendFormat(nil, "2006-01-02 15:04:05.999999"+zone)
	default:
		return n + epochMicros, nil
	}
}

// binaryTypes returns for each column its type if a copy asks for it in binary, or else 0.
func (t *table) binaryTypes() []uint32 {
	types := make([]uint32, len(t.columns))
	for i, c := range t.columns {
		if unpackers[c.Base] != nil && t.schema.Columns[i].Type == kinds[c.Base].Type() {
			types[i] = c.Base
		}
	}
	return types
}

func formatsOf(binaryTypes []uint32) (formats []int16) {
	for _, oid := range binaryTypes {
		if oid == 0 {
			formats = append(formats, pgtype.TextFormatCode)
		} else {
			formats = append(formats, pgtype.BinaryFormatCode)
		}
	}
	return formats
}

// checkBinaryTypes fails after an ALTER that the job has yet to learn of. Unlike text, the bytes of another type would pass for a value.
func checkBinaryTypes(binaryTypes []uint32, fields []pgconn.FieldDescription) error {
	for i, oid := range binaryTypes {
		if oid != 0 && fields[i].DataTypeOID != oid {
			return fmt.Errorf("the type of the column %s has changed", fields[i].Name)
		}
	}
	return nil
}
