package postgres

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"math/big"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/jackc/pgx/v5/pgtype"

	"lakesync/cdc/printed"
)

var errNotUTF8 = errors.New("it is not UTF-8, and a database in SQL_ASCII does not tell its encoding; " +
	"write the value again as UTF-8, or leave the column out with --excluding_columns")

// newRows serves the copy and the log, which print values alike.
func (t *table) newRows() *printed.Rows {
	syntax := printed.Syntax{Bytes: parseBytes, List: listAppender, Nulled: func(column int) { t.nulled[column]() }}
	if t.source.isRaw {
		syntax.NotUTF8 = errNotUTF8
	}
	return syntax.NewRows(t.schema)
}

// listAppender is for the arrays that checkArrays lets through.
func listAppender(out *array.ListBuilder, element printed.Appender) printed.Appender {
	var parsed pgtype.Array[[]byte]
	plan := pgtype.NewMap().PlanScan(pgtype.TextArrayOID, pgtype.TextFormatCode, &parsed)
	return func(text []byte) error {
		err := plan.Scan(text, &parsed)
		out.Append(text != nil && err == nil)
		if text == nil || err != nil {
			return err
		}
		for _, item := range parsed.Elements {
			failure := element(item) // each item takes its place, also after one that has failed
			err = cmp.Or(err, failure)
		}
		return err
	}
}

// parseBytes reads a bytea, or the digits of a bit string, which it fills from the right.
func parseBytes(text []byte) ([]byte, error) {
	if digits, isHex := bytes.CutPrefix(text, []byte(`\x`)); isHex {
		return hex.AppendDecode([]byte{}, digits)
	} else if n, ok := new(big.Int).SetString("0"+string(text), 2); ok {
		return n.FillBytes(make([]byte, (len(text)+7)/8)), nil
	}
	return nil, errors.New("it is neither hexadecimal nor bits")
}
