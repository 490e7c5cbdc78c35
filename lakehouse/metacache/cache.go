// Package metacache bounds the memory that the metadata of open tables takes, however many they are and however many snapshots they list.
//
// Parsed metadata takes some 2 KB for each snapshot. So only that of the tables which were used last stays parsed. Of the others
// a few facts stay at hand, and the rest is kept as compressed JSON: in memory up to a budget, and then in a scratch file.
package metacache

import (
	"container/list"
	"encoding/json"
	"fmt"
	"os"
	"sync"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
)

// Config sizes a Cache.
type Config struct {
	// ParsedBytes is the memory for parsed metadata, and PackedBytes that for compressed JSON.
	ParsedBytes, PackedBytes int64
	// InUse is how many tables may be worked on at once. So many stay parsed whatever their size.
	InUse int
	// Scratch opens a file that has no name.
	Scratch func() (*os.File, error)
}

// Cache decides whose metadata stays parsed. It is safe for concurrent use.
type Cache struct {
	cfg    Config
	packer *packer

	mu sync.Mutex
	// recent has a *parsed for each table in places, the most recently used first. bytes is their memory.
	recent list.List
	places map[uuid.UUID]*list.Element
	bytes  int64
}

// parsed is one version of a table's metadata, as the library has it.
type parsed struct {
	table.Metadata
	bytes int64
}

// New returns an empty cache.
func New(cfg Config) *Cache {
	return &Cache{cfg: cfg, packer: newPacker(cfg.PackedBytes, cfg.Scratch), places: map[uuid.UUID]*list.Element{}}
}

// Hold returns metadata that answers as the given one does, and that takes little memory while it is not used.
// encoded is its JSON, or nil if the caller lacks that. A nil cache returns the metadata itself.
func (c *Cache) Hold(metadata table.Metadata, encoded []byte) (_ table.Metadata, err error) {
	if c == nil {
		return metadata, nil
	}
	if encoded == nil {
		if encoded, err = json.Marshal(metadata); err != nil {
			return nil, fmt.Errorf("encode the metadata of %s: %w", metadata.Location(), err)
		}
	}
	h := &held{
		cache: c, packed: c.packer.pack(encoded),
		version: metadata.Version(), id: metadata.TableUUID(), location: metadata.Location(), lastUpdated: metadata.LastUpdatedMillis(),
		lastColumn: metadata.LastColumnID(), properties: metadata.Properties(),
	}
	for name, ref := range metadata.Refs() {
		h.refs = append(h.refs, namedRef{name, ref})
	}
	c.use(h.adopt(metadata, len(encoded)))
	return h, nil
}

// use keeps a version parsed in place of any other of its table, and lets go of the least recently used that exceed the budget.
func (c *Cache) use(p *parsed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.places[p.TableUUID()]; place != nil {
		c.remove(place)
	}
	c.places[p.TableUUID()] = c.recent.PushFront(p)
	c.bytes += p.bytes
	for c.bytes > c.cfg.ParsedBytes && c.recent.Len() > c.cfg.InUse {
		c.remove(c.recent.Back())
	}
}

func (c *Cache) remove(place *list.Element) {
	p := c.recent.Remove(place).(*parsed)
	delete(c.places, p.TableUUID())
	c.bytes -= p.bytes
}
