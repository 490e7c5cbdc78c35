package wire

import (
	"context"
	"encoding/binary"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// RowSink takes a result set.
type RowSink interface {
	// Columns gets the protocol type of each column.
	Columns(types []byte) error
	// Row gets each cell in the binary protocol's form, without its length
	// prefix; nil is NULL. The cells are valid only during the call, which may clear them.
	Row(cells [][]byte) error
}

// Stream runs a SELECT as a prepared statement, whose binary results keep every
// bit of a FLOAT and spare both sides the printing of numbers. After an error
// the connection is of no more use.
func (c *Conn) Stream(ctx context.Context, sql string, sink RowSink) error {
	defer c.closeOn(ctx)()
	var turn largeRowTurn
	c.beforeSplit = func([]byte) int {
		turn.take(ctx)
		return 0
	}
	defer func() {
		c.beforeSplit = nil
		turn.end()
	}()
	statement, err := c.client.Prepare(sql)
	if err != nil {
		return classify(ctx, err)
	}
	types, packet, err := c.execute(statement.ID)
	if err != nil {
		return classify(ctx, err)
	}
	if err := sink.Columns(types); err != nil {
		return err
	}
	sizes := make([]int, len(types))
	for i, t := range types {
		sizes[i] = fixedSizes[t]
	}
	cells := make([][]byte, len(types))
	for packet[0] != mysql.EOF_HEADER {
		if err := splitRow(packet, sizes, cells); err != nil {
			return err
		}
		if err := sink.Row(cells); err != nil {
			return err
		}
		turn.end()
		if packet, err = c.packet(); err != nil {
			return classify(ctx, err)
		}
	}
	if err := statement.Close(); err != nil {
		return classify(ctx, err)
	}
	return nil
}

// execute starts a statement, and returns its column types and the packet after them.
func (c *Conn) execute(id uint32) (types, packet []byte, err error) {
	const noCursor, once = 0, 1
	arguments := binary.LittleEndian.AppendUint32(append(binary.LittleEndian.AppendUint32(nil, id), noCursor), once)
	if err := c.command(mysql.COM_STMT_EXECUTE, arguments); err != nil {
		return nil, nil, err
	}
	if packet, err = c.packet(); err != nil {
		return nil, nil, err
	}
	for range (&Cursor{Rest: packet}).Length() {
		if packet, err = c.packet(); err != nil {
			return nil, nil, err
		}
		var field mysql.Field
		if err := field.Parse(packet); err != nil {
			return nil, nil, err
		}
		types = append(types, field.Type)
	}
	// Older servers mark the end of the columns; the end of the rows is longer on newer ones.
	const markerSize = 5
	packet, err = c.packet()
	if err == nil && packet[0] == mysql.EOF_HEADER && len(packet) == markerSize {
		packet, err = c.packet()
	}
	return types, packet, err
}

// fixedSizes holds the types whose cells have no length prefix.
var fixedSizes = map[byte]int{
	mysql.MYSQL_TYPE_TINY: 1, mysql.MYSQL_TYPE_SHORT: 2, mysql.MYSQL_TYPE_YEAR: 2, mysql.MYSQL_TYPE_INT24: 4,
	mysql.MYSQL_TYPE_LONG: 4, mysql.MYSQL_TYPE_FLOAT: 4, mysql.MYSQL_TYPE_LONGLONG: 8, mysql.MYSQL_TYPE_DOUBLE: 8,
}

func splitRow(packet []byte, sizes []int, cells [][]byte) error {
	const reservedBits, longestShortLength = 2, 250
	row := Cursor{Rest: packet[1:]}
	nulls := row.Bytes((len(cells) + reservedBits + 7) / 8)
	if nulls == nil {
		return ErrMalformed
	}
	for i, size := range sizes {
		switch bit := i + reservedBits; {
		case nulls[bit/8]&(1<<(bit%8)) != 0:
			cells[i] = nil
		case size > 0:
			cells[i] = row.Bytes(size)
		case len(row.Rest) > 0 && row.Rest[0] <= longestShortLength: // spares most cells a call
			cells[i] = row.Bytes(int(row.Bytes(1)[0]))
		default:
			cells[i] = row.Bytes(row.Length())
		}
	}
	return row.Err()
}
