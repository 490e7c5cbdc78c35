package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/cdc/mongodb/documents"
)

const (
	sampleSize = 1000
	// MongoDB reads all of a collection for a sample of more than a twentieth.
	leastSampled = 25 * sampleSize
)

// sample tells the inventory the fields of some documents: the first, the last and some at random.
// The copy would find them too, but has to read a chunk again for each new one. A definition gets the excluded fields.
func (s *Source) sample(ctx context.Context, name string, def *definition) error {
	stage := func(name string, value any) bson.D { return command(name, value) }
	fromEnd := func(direction int) bson.A {
		return bson.A{stage("$sort", command("_id", direction)), stage("$limit", sampleSize)}
	}
	samples := []bson.A{fromEnd(1)}
	count, _, err := s.estimate(ctx, name)
	if count > sampleSize {
		samples = append(samples, fromEnd(-1))
	}
	if count > leastSampled {
		samples = append(samples, bson.A{stage("$sample", command("size", sampleSize))})
	}
	onlyNames := stage("$project", command("names", command("$map", command("input", command("$objectToArray", "$$ROOT"), "in", "$$this.k"))))
	met := map[string]bool{}
	for i := 0; i < len(samples) && err == nil; i++ {
		err = s.query(ctx, command("aggregate", name, "pipeline", append(samples[i], onlyNames), "cursor", bson.D{}), func(document bson.Raw) error {
			var fields []string
			for _, value := range documents.Fields(document.Lookup("names").Value) {
				if field := value.StringValue(); !met[field] {
					met[field], fields = true, append(fields, field)
				}
			}
			return s.noteSampled(name, def, documents.KindOf(idOf(document)), fields)
		})
	}
	if err != nil {
		return fmt.Errorf("sample %s: %w", s.nameOf(name), err)
	}
	slices.Sort(def.Excluded)
	return nil
}

func (s *Source) noteSampled(name string, def *definition, ids documents.IDKind, fields []string) error {
	var kept []string
	for _, field := range fields {
		switch isExcluded, err := s.excludes(name, field); {
		case err != nil:
			return err
		case field == IDColumn, def.Mode == Specified:
		case isExcluded && len(def.Excluded) < MostFields:
			def.Excluded = append(def.Excluded, field)
		case !isExcluded && def.Mode == Dynamic:
			kept = append(kept, field)
		}
	}
	return s.inventory.add(s.nameOf(name), ids, kept)
}
