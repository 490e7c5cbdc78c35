package mongodb

import (
	"cmp"
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"lakesync/cdc/mongodb/documents"
)

const (
	sampleSize = 1000
	// MongoDB reads all of a collection for a sample of more than a twentieth.
	leastSampled = 25 * sampleSize
)

// sample tells the inventory the fields of some documents: the first, the last and some at random.
// The copy would find them too, but has to read a chunk again for each new one.
func (s *Source) sample(ctx context.Context, name string) error {
	fromEnd := func(direction int) bson.A {
		return bson.A{command("$sort", command("_id", direction)), command("$limit", sampleSize)}
	}
	samples := []bson.A{fromEnd(1)}
	count, _, err := s.estimate(ctx, name)
	if count > sampleSize {
		samples = append(samples, fromEnd(-1))
	}
	if count > leastSampled {
		samples = append(samples, bson.A{command("$sample", command("size", sampleSize))})
	}
	onlyNames := command("$project", command("names", fieldNames("$$ROOT")))
	met := map[string]bool{}
	for i := 0; i < len(samples) && err == nil; i++ {
		err = s.query(ctx, command("aggregate", name, "pipeline", append(samples[i], onlyNames), "cursor", bson.D{}), func(document bson.Raw) error {
			var fields []string
			for _, field := range textsIn(bsoncore.Document(document).Lookup("names")) {
				if !met[field] {
					met[field], fields = true, append(fields, field)
				}
			}
			return s.noteSampled(name, documents.KindOf(idOf(document)), fields)
		})
	}
	if err != nil {
		return fmt.Errorf("sample %s: %w", s.nameOf(name), err)
	}
	if s.cfg.Mode != Document {
		return nil
	}
	// The collection may have been renamed. The engine then compares what is left out under the two names, which must not depend on a sample.
	elsewhere, err := s.classifyFields(name, s.inventory.excluded())
	return cmp.Or(err, s.inventory.add(s.nameOf(name), elsewhere))
}

func (s *Source) noteSampled(name string, ids documents.IDKind, fields []string) error {
	met, err := s.classifyFields(name, fields)
	met.IDs = ids
	return cmp.Or(err, s.inventory.add(s.nameOf(name), met))
}
