package lakehouse

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/twmb/avro"
)

// An Avro container begins with this, and then with a map that has its schema.
const avroMagic = "Obj\x01"

var avroHeader = avro.MustParse(`{"type": "map", "values": "bytes"}`)

// withCompleteSchema adds to the schema of an Avro container what iceberg-go leaves out: the default null of each
// optional field, which Iceberg demands, and a decimal's scale of zero, without which PyIceberg fails and DuckDB crashes.
func withCompleteSchema(container []byte) ([]byte, error) {
	var header map[string][]byte
	blocks, err := avroHeader.Decode(container[len(avroMagic):], &header)
	if err != nil {
		return nil, fmt.Errorf("read an Avro header: %w", err)
	}
	var schema any
	err = json.Unmarshal(header["avro.schema"], &schema)
	if err != nil {
		return nil, fmt.Errorf("read an Avro schema: %w", err)
	}
	completeSchema(schema)
	header["avro.schema"], err = json.Marshal(schema)
	if err != nil {
		return nil, err
	}
	head, err := avroHeader.AppendEncode([]byte(avroMagic), header)
	return slices.Concat(head, blocks), err
}

func completeSchema(node any) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			completeSchema(child)
		}
	case map[string]any:
		union, _ := node["type"].([]any)
		if len(union) > 0 && union[0] == "null" {
			node["default"] = nil
		}
		if node["logicalType"] == "decimal" && node["scale"] == nil {
			node["scale"] = 0
		}
		for _, child := range node {
			completeSchema(child)
		}
	}
}
