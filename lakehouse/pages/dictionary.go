package pages

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/parquet"
)

// dictionary numbers the distinct values of a chunk, given in their plain encoding.
type dictionary struct {
	places map[string]uint32
	plain  []byte
	seen   int
	// isHopeless means that nearly all of the first values differed, and that add has stopped there.
	isHopeless bool
}

// fairTrial is how many values, or distinct ones, a dictionary is given before it has to pay.
const fairTrial = 128

func newDictionary() *dictionary { return &dictionary{places: map[string]uint32{}} }

// add appends the places of values that are width bytes long, or have a length in front.
func (d *dictionary) add(places []uint32, plain []byte, width int) []uint32 {
	var last []byte
	var place uint32
	for size := width; len(plain) > 0; plain = plain[size:] {
		if width == 0 {
			size = 4 + int(binary.LittleEndian.Uint32(plain))
		}
		if value := plain[:size]; string(value) != string(last) {
			var known bool
			place, known = d.places[string(value)]
			if !known {
				place = uint32(len(d.places))
				d.places[string(value)], d.plain = place, append(d.plain, value...)
			}
			last = value
		}
		places = append(places, place)
		d.seen++
		if d.seen == fairTrial && len(d.places) > fairTrial*31/32 {
			d.isHopeless = true
			break
		}
	}
	return places
}

// pays reports whether values repeat. On others a dictionary costs more time than all else, and saves nothing.
func (d *dictionary) pays() bool { return !d.isHopeless && d.seen > 0 && len(d.places) <= d.seen/4 }

// hasNegativeZero reports a value for which Spark, looking in the dictionary for +0.0, would skip the row group.
func (d *dictionary) hasNegativeZero(physical parquet.Type) bool {
	_, asFloat := d.places["\x00\x00\x00\x80"]
	_, asDouble := d.places["\x00\x00\x00\x00\x00\x00\x00\x80"]
	return asFloat && physical == parquet.Types.Float || asDouble && physical == parquet.Types.Double
}

// suits reports whether it is worth going on with these values.
func (d *dictionary) suits(plain []byte) bool {
	const mostBytes = 1 << 20
	return !d.isHopeless && (len(d.places) <= fairTrial || d.pays()) && len(d.plain)+len(plain) <= mostBytes
}
