package postgres

import (
	"encoding/binary"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/assert"
)

func TestATimestampThatIcebergCannotHoldComesAsText(t *testing.T) {
	const latest = 9223371331199999999 // that the server takes
	_, text := unpackTimestamp(binary.BigEndian.AppendUint64(nil, latest), "+00")
	assert.Equal(t, "294276-12-31 23:59:59.999999+00", string(text))
}

func TestTheBytesOfAnotherTypeAreNotTakenForAValue(t *testing.T) {
	fields := []pgconn.FieldDescription{{Name: "a", DataTypeOID: pgtype.TextOID}, {Name: "b", DataTypeOID: pgtype.Float4OID}}
	assert.EqualError(t, checkBinaryTypes([]uint32{0, pgtype.Int4OID}, fields), "the type of the column b has changed")
}
