package values

import (
	"encoding/binary"
	"net/netip"
	"strconv"

	"github.com/google/uuid"
)

// addressFormats prints MariaDB's fixed-size binary types as it does.
var addressFormats = map[string]func(text, cell []byte) ([]byte, error){
	"uuid": func(text, cell []byte) ([]byte, error) {
		return append(text, uuid.UUID(appendPadded(nil, cell, 16)).String()...), nil
	},
	"inet4": func(text, cell []byte) ([]byte, error) {
		return netip.AddrFrom4([4]byte(appendPadded(nil, cell, 4))).AppendTo(text), nil
	},
	"inet6": func(text, cell []byte) ([]byte, error) {
		return appendInet6(text, [16]byte(appendPadded(nil, cell, 16))), nil
	},
}

// appendInet6 differs from RFC 5952 as MariaDB does: it shortens even a single
// zero group, and prints IPv4-compatible addresses with dots.
func appendInet6(text []byte, address [16]byte) []byte {
	const groups = 8
	group := func(i int) uint64 { return uint64(binary.BigEndian.Uint16(address[2*i:])) }
	gap, gapSize := -1, 0
	for i, run := 0, 0; i < groups; i++ {
		run++
		if group(i) != 0 {
			run = 0
		} else if run > gapSize {
			gap, gapSize = i+1-run, run
		}
	}
	for i := 0; i < groups; i++ {
		switch {
		case i == gap:
			if i == 0 {
				text = append(text, ':')
			}
			text, i = append(text, ':'), i+gapSize-1
		case i == 6 && gap == 0 && (gapSize == 6 || gapSize == 5 && group(5) == 0xFFFF):
			return netip.AddrFrom4([4]byte(address[12:])).AppendTo(text)
		default:
			text = strconv.AppendUint(text, group(i), 16)
			if i < groups-1 {
				text = append(text, ':')
			}
		}
	}
	return text
}
