package factory

import (
	"errors"
	"os"
	"strings"

	"lakesync/schema"
	"lakesync/schema/transform"
)

const keyVariable = "LAKESYNC_HMAC_KEY"

func (s *syncLayer) stageOptions() []option {
	stages := &s.job.Stages
	return []option{
		{name: "projection", value: "PATTERN=SELECT-LIST", repeats: true, set: appending(&stages.Projections, transform.ParseProjection),
			usage: "The columns of the matching tables, in SQL, such as `'people=*, SHA256(email) AS email'`. An alias that names a column replaces it."},
		{name: "filter", value: "PATTERN=CONDITION", repeats: true, set: appending(&stages.Filters, transform.ParseFilter),
			usage: "Sync only those rows of the matching tables that meet a condition in SQL, such as `'orders=tenant = 7'`."},
		{name: "route", value: "PATTERN=TARGET", repeats: true, set: appending(&s.job.Naming.Routes, schema.ParseRoute),
			usage: "Write the matching tables to `TABLE` or `DATABASE.TABLE`, which may have the pattern's groups as `$1`. A table goes to every route that matches it."},
		keyOption(&stages.Key),
	}
}

func keyOption(key *[]byte) option {
	return option{name: "hmac_key_file", value: "FILE", set: into(key, readKey),
		usage: "A file that holds the key of `HMAC_SHA256`. Without it, the variable `" + keyVariable + "` may give one."}
}

func readKey(file string) ([]byte, error) {
	key, err := readSecret(file)
	if err == nil && key == "" {
		err = errors.New("the file is empty")
	}
	return []byte(key), err
}

// finishStages follows the source's layer, which has the zone and tells whether the tables are a topic's.
func (s *syncLayer) finishStages() {
	stages := &s.job.Stages
	if stages.Key == nil {
		stages.Key = []byte(os.Getenv(keyVariable))
	}
	if stages.Zone == nil {
		stages.Zone = s.shape.Zone
	}
	stages.ColumnsAppear = stages.ColumnsAppear || s.job.Streams != nil
}

// withMasks has a database's conf take the keys by which Debezium masks columns.
func (s *syncLayer) withMasks(c *conf) *conf {
	c.passed, c.passedTo = []string{"debezium.column.mask.*", "debezium.column.truncate.*"}, "the [masks](transforms.md#debeziums-keys)"
	c.pass = func(key, columns string) error {
		mask, err := transform.ParseMask(strings.TrimPrefix(key, "debezium."), columns)
		s.job.Stages.Masks = append(s.job.Stages.Masks, mask)
		return err
	}
	return c
}
