package values

import (
	"errors"
	"math"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc/mysql/wire"
)

// The geometry types of WKB.
const (
	wkbPoint = iota + 1
	wkbLineString
	wkbPolygon
	wkbMultiPoint
	wkbMultiLineString
	wkbMultiPolygon
	wkbCollection
)

var geoJSONTypes = [...]string{
	"", "Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection",
}

const maxGeometryDepth = 100

var errNoGeoJSON = errors.New("it is no geometry of finite, two-dimensional points in little-endian WKB")

func (c *Codec) geometry(out array.Builder) decoder {
	asGeoJSON := via(store(out), appendGeoJSON)
	return func(cell []byte) error {
		if len(cell) == 0 { // what a NOT NULL column gets when it is given nothing
			out.AppendNull()
			return nil
		}
		if asGeoJSON(cell) != nil { // MariaDB stores whatever begins like a geometry
			return c.nulled(errNoGeoJSON, hexLiteral(cell))
		}
		return nil
	}
}

// appendGeoJSON prints a stored geometry, an SRID and little-endian WKB, with
// its keys in Paimon's order. Storage has longitude first, as GeoJSON does.
func appendGeoJSON(text, cell []byte) ([]byte, error) {
	p := geoPrinter{in: wire.Cursor{Rest: cell}, text: text}
	srid := p.in.Uint(4)
	kind := p.header()
	p.write("{")
	p.body(kind, 0)
	p.write(`,"type":"`, geoJSONTypes[kind], `","srid":`, strconv.FormatUint(srid, 10), "}")
	return p.text, p.in.Err()
}

type geoPrinter struct {
	in   wire.Cursor
	text []byte
}

func (p *geoPrinter) write(parts ...string) {
	for _, part := range parts {
		p.text = append(p.text, part...)
	}
}

func (p *geoPrinter) fail() { p.in.Bytes(-1) }

func (p *geoPrinter) header() uint64 {
	const littleEndianMark = 1
	order, kind := p.in.Uint(1), p.in.Uint(4)
	if order != littleEndianMark || kind < wkbPoint || kind > wkbCollection {
		p.fail()
		return wkbPoint
	}
	return kind
}

func (p *geoPrinter) list(item func()) {
	p.write("[")
	for i, count := uint64(0), p.in.Uint(4); i < count && p.in.Err() == nil; i++ {
		if i > 0 {
			p.write(",")
		}
		item()
	}
	p.write("]")
}

func (p *geoPrinter) body(kind uint64, depth int) {
	if kind != wkbCollection {
		p.write(`"coordinates":`)
		p.coordinates(kind)
		return
	}
	if depth > maxGeometryDepth {
		p.fail()
	}
	p.write(`"geometries":`)
	p.list(func() {
		member := p.header()
		p.write(`{"type":"`, geoJSONTypes[member], `",`)
		p.body(member, depth+1)
		p.write("}")
	})
}

func (p *geoPrinter) coordinates(kind uint64) {
	switch kind {
	case wkbPoint:
		for _, before := range []string{"[", ","} {
			p.write(before)
			number := math.Float64frombits(p.in.Uint(8))
			if math.IsNaN(number) || math.IsInf(number, 0) {
				p.fail()
			}
			p.text = strconv.AppendFloat(p.text, number, 'f', -1, 64)
		}
		p.write("]")
	case wkbLineString, wkbPolygon: // a list of points, a list of those
		p.list(func() { p.coordinates(kind - 1) })
	default:
		p.list(func() {
			if member := p.header(); member == kind-wkbPolygon {
				p.coordinates(member)
			} else {
				p.fail()
			}
		})
	}
}

// GeoJSON prints a geometry as MySQL stores it.
func GeoJSON(stored []byte) (string, error) {
	text, err := appendGeoJSON(nil, stored)
	if err != nil {
		return "", errNoGeoJSON
	}
	return string(text), nil
}
