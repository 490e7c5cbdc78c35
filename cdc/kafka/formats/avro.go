package formats

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-faster/jx"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"lakesync/cdc"
)

// ErrRegistry means that a message could not be read for want of its schema. It may be sound.
var ErrRegistry = errors.New("cannot get a schema from the registry")

// Registry is a schema registry with Confluent's interface. It is safe for concurrent use.
type Registry struct {
	Client  *sr.Client
	schemas sync.Map // of *avroSchema, by id
}

type avroSchema struct {
	decoder *avro.Schema
	connect connectSchema
}

func (r *Registry) schema(ctx context.Context, id uint32) (*avroSchema, error) {
	if known, ok := r.schemas.Load(id); ok {
		return known.(*avroSchema), nil
	}
	found, err := r.Client.SchemaByID(ctx, int(id))
	if refusal, answered := errors.AsType[*sr.ResponseError](err); answered && refusal.ErrorCode == sr.ErrSchemaNotFound.Code {
		return nil, fmt.Errorf("its schema, %d, is not in the registry", id)
	} else if answered && refusal.StatusCode < http.StatusInternalServerError && refusal.StatusCode != http.StatusTooManyRequests {
		return nil, fmt.Errorf("%w, which answers with status %d; check schema.registry.url and its login", ErrRegistry, refusal.StatusCode)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w: %w", cdc.ErrUnavailable, ErrRegistry, err)
	}
	parsed, err := parseAvro(found.Schema)
	if err != nil {
		return nil, fmt.Errorf("its schema, %d, cannot be read: %w", id, err)
	}
	r.schemas.Store(id, parsed)
	return parsed, nil
}

func parseAvro(text string) (*avroSchema, error) {
	parsed, err := avro.Parse(text)
	if err != nil {
		return nil, err
	}
	root := parsed.Root()
	s := &avroSchema{connect: toConnect(root, map[string]connectSchema{})}
	s.decoder, err = root.Schema()
	return s, err
}

// logicalNames gives Connect's name to a type that has only Avro's.
var logicalNames = map[string]string{
	"decimal": connectDecimal, "date": debeziumDate, "time-millis": "io.debezium.time.Time", "time-micros": debeziumMicroTime,
	"timestamp-millis": "io.debezium.time.Timestamp", "timestamp-micros": debeziumMicroTimestamp,
}

var avroTypes = map[string]string{"int": "int32", "long": "int64", "fixed": "bytes", "enum": "string", "record": "struct"}

// toConnect also strips the logical types from node, so that values are decoded as they were written.
func toConnect(node *avro.SchemaNode, named map[string]connectSchema) connectSchema {
	if known, isReference := named[node.Type]; isReference {
		return known
	}
	var branches []connectSchema
	for i := range node.Branches {
		if branch := toConnect(&node.Branches[i], named); branch.Type != "null" {
			branches = append(branches, branch)
		}
	}
	if len(branches) == 1 {
		return branches[0]
	}
	name, _ := node.Props["connect.name"].(string)
	narrow, _ := node.Props["connect.type"].(string) // Avro has no integers of 8 or 16 bits
	s := connectSchema{Type: cmp.Or(narrow, avroTypes[node.Type], node.Type), Name: cmp.Or(name, logicalNames[node.LogicalType])}
	s.Parameters = map[string]string{}
	if node.LogicalType == "decimal" {
		s.Parameters[scaleParameter] = fmt.Sprint(node.Scale)
		if name == "" { // Connect's converters make up a precision where there is none
			s.Parameters[precisionParameter] = fmt.Sprint(node.Precision)
		}
	}
	parameters, _ := node.Props["connect.parameters"].(map[string]any)
	for key, value := range parameters {
		s.Parameters[key] = fmt.Sprint(value)
	}
	node.LogicalType, node.Precision, node.Scale = "", 0, 0
	for i := range node.Fields {
		field := toConnect(&node.Fields[i].Type, named)
		field.Field = node.Fields[i].Name
		s.Fields = append(s.Fields, field)
	}
	if inner := cmp.Or(node.Items, node.Values); inner != nil {
		s.Items = new(toConnect(inner, named))
	}
	if node.Name != "" {
		named[node.Name], named[node.Namespace+"."+node.Name] = s, s
	}
	return s
}

const avroHeader = 5 // a zero, and the schema's id

func isFramed(data []byte) bool { return len(data) >= avroHeader && data[0] == 0 }

// fromAvro returns a record as Connect's JSON converter would have written it.
func (p *Parser) fromAvro(framed []byte) (*avroSchema, []byte) {
	if !isFramed(framed) {
		p.failf("it does not begin with a zero byte and a schema's id")
		return nil, nil
	}
	s, err := p.Registry.schema(p.ctx, binary.BigEndian.Uint32(framed[1:]))
	if err != nil {
		p.failf("%w", err)
		return nil, nil
	}
	var value any
	if rest, err := s.decoder.Decode(framed[avroHeader:], &value); err != nil {
		p.failf("it does not match its schema: %w", err)
	} else if len(rest) > 0 {
		p.failf("it is longer than its schema says")
	}
	var text jx.Encoder
	writeAvro(&text, value, &s.connect)
	if !utf8.Valid(text.Bytes()) {
		p.failf("it has a string that is not UTF-8 text")
	}
	return s, text.Bytes()
}

func writeAvro(out *jx.Encoder, value any, s *connectSchema) {
	inner := cmp.Or(s.Items, &connectSchema{})
	switch v := value.(type) {
	case map[string]any:
		out.ObjStart()
		for i, field := range s.Fields {
			out.FieldStart(field.Field)
			writeAvro(out, v[field.Field], &s.Fields[i])
		}
		if s.Fields == nil {
			for _, name := range slices.Sorted(maps.Keys(v)) {
				out.FieldStart(name)
				writeAvro(out, v[name], inner)
			}
		}
		out.ObjEnd()
	case []any:
		out.ArrStart()
		for _, item := range v {
			writeAvro(out, item, inner)
		}
		out.ArrEnd()
	case bool:
		out.Bool(v)
	case int32:
		out.Int32(v)
	case int64:
		out.Int64(v)
	case float32:
		writeFloat(out, float64(v), 32)
	case float64:
		writeFloat(out, v, 64)
	case string:
		out.Str(v)
	case []byte:
		writeBytes(out, v)
	default:
		out.Null()
	}
}

// writeFloat spells what JSON has no number for as Connect does.
func writeFloat(out *jx.Encoder, f float64, bits int) {
	switch {
	case math.IsNaN(f):
		out.Str("NaN")
	case math.IsInf(f, 1):
		out.Str("Infinity")
	case math.IsInf(f, -1):
		out.Str("-Infinity")
	case bits == 32:
		out.Float32(float32(f))
	default:
		out.Float64(f)
	}
}

// writeBytes does not take none for null, as the encoder would.
func writeBytes(out *jx.Encoder, data []byte) {
	if len(data) == 0 {
		out.Str("")
	} else {
		out.Base64(data)
	}
}

func (p *Parser) avroKey(framed []byte) Row {
	if !isFramed(framed) {
		return nil
	}
	_, text := p.fromAvro(framed)
	return p.fieldsOf(text)
}

func (p *Parser) debeziumAvro(key, value []byte) {
	s, text := p.fromAvro(value)
	fields := p.avroKey(key)
	if p.err != nil {
		return
	}
	if !s.connect.isEnvelope() {
		row := p.fieldsOf(text)
		if isUnwrapped(row, fields, func() bool { return strings.HasSuffix(s.connect.Name, rowSchemaSuffix) }) {
			p.takeUnwrapped(row, fields, value[:avroHeader], func() connectSchema { return s.connect })
			return
		}
	}
	var e envelope
	p.decode(text, func(d *jx.Decoder) error { return p.readEnvelope(d, &e, true) })
	if p.err != nil {
		return
	}
	p.takeEnvelope(&e, fields)
	if len(p.message.Changes) > 0 {
		p.message.Types = p.cachedTypes(value[:avroHeader], func() []Column { return p.rowColumns(s.connect) })
	}
}
