package plan

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/actions/engine/config"
	"lakesync/cdc"
	"lakesync/cdc/cdctest"
	"lakesync/lakehouse"
	"lakesync/schema"
)

var orders = schema.Name{Database: "shop", Table: "orders"}

func TestAtStart(t *testing.T) {
	all, err := schema.ParsePattern("--recopy", ".*")
	require.NoError(t, err)
	usual, recopying, fixed := config.Job{}, config.Job{Recopy: all}, config.Job{FixedTables: true}
	for name, c := range map[string]struct {
		job   config.Job
		known Known
		want  Start
	}{
		"a new table":                             {usual, Known{JobHasRun: true}, Add},
		"a stored table":                          {usual, Known{Stored: true}, Resume},
		"a table that is back":                    {usual, Known{Stored: true, Detached: true}, Recopy},
		"--recopy":                                {recopying, Known{Stored: true}, Recopy},
		"--recopy ignores the startup mode":       {recopying, Known{}, Recopy},
		"--recopy after an interruption":          {recopying, Known{Stored: true, Requested: true}, ResumeRecopy},
		"--recopy that has outlived the log":      {recopying, Known{Stored: true, Requested: true, CannotResume: true}, Recopy},
		"fixed tables at the first run":           {fixed, Known{}, Add},
		"fixed tables later":                      {fixed, Known{JobHasRun: true}, LeaveOut},
		"fixed tables, with a target that's gone": {fixed, Known{JobHasRun: true, TargetDropped: true}, Add},
	} {
		assert.Equal(t, c.want, AtStart(&c.job, orders, c.known), name)
	}
}

func TestOnlyFixedTablesLeaveANewShardOut(t *testing.T) {
	for name, c := range map[string]struct {
		job            config.Job
		isShard, waits bool
	}{
		"by default":          {config.Job{NewTablesAtOnce: true}, false, false},
		"divided":             {config.Job{}, false, true},
		"divided, a shard":    {config.Job{}, true, false},
		"fixed, even a shard": {config.Job{FixedTables: true}, true, true},
	} {
		assert.Equal(t, c.waits, WaitsForNextStart(&c.job, c.isShard) != "", name)
	}
}

func TestLogStart(t *testing.T) {
	at := func(n int) cdc.Position { return cdctest.Position{Server: "a", N: n} }
	start, err := LogStart(at(9), []Needed{{"x", at(7)}, {"y", at(3)}, {"z", at(12)}})
	require.NoError(t, err)
	assert.Equal(t, at(3), start)

	_, err = LogStart(at(9), []Needed{{"x", cdctest.Position{Server: "b", N: 1}}})
	assert.ErrorIs(t, err, cdc.ErrPositionLost)
}

func TestRecipeChanges(t *testing.T) {
	type recipe = map[string]string
	for name, c := range map[string]struct {
		stored, wanted recipe
		want           string
	}{
		"none":                    {recipe{"a": "1"}, recipe{"a": "1"}, ""},
		"a value":                 {recipe{"a": "1"}, recipe{"a": "2"}, "a was '1' and is now '2'"},
		"deletes are now kept":    {nil, recipe{IgnoreDeletesOption: "true"}, ""},
		"deletes are now applied": {recipe{IgnoreDeletesOption: "true"}, nil, "ignore-delete was 'true' and is now ''"},
		"a zone comes":            {nil, recipe{schema.ZoneOption: "UTC"}, ""},
	} {
		assert.Equal(t, c.want, RecipeChanges(c.stored, c.wanted), name)
	}
}

func TestContradiction(t *testing.T) {
	mirror, lenient := config.Job{SchemaChange: config.Mirror}, config.Job{SchemaChange: config.Lenient}
	for name, c := range map[string]struct {
		job    config.Job
		stored Stored
		want   string
	}{
		"none":                       {mirror, Stored{}, ""},
		"a server is gone":           {mirror, Stored{LostServer: "b"}, "rows of the server b"},
		"the options fit no more":    {mirror, Stored{DesignError: errors.New("no such column")}, "no such column"},
		"lenient has become mirror":  {mirror, Stored{Diverged: true}, "keep to lenient"},
		"lenient stays":              {lenient, Stored{Diverged: true}, ""},
		"other options":              {mirror, Stored{RecipeChanges: "x"}, "change them back"},
		"another engine has written": {mirror, Stored{Drift: lakehouse.ErrForeignRows}, "--repair"},
		"which a new copy replaces":  {mirror, Stored{Drift: lakehouse.ErrForeignRows, Replacing: true}, ""},
	} {
		err := Contradiction(&c.job, c.stored)
		if c.want == "" {
			assert.NoError(t, err, name)
			continue
		}
		assert.ErrorContains(t, err, c.want, name)
		assert.ErrorContains(t, err, "--recopy", name)
	}
}

func TestSkips(t *testing.T) {
	found := func(key []string, isPrimary bool, unfit error) cdc.Found {
		return cdc.Found{Table: described{&schema.Table{Name: orders, Columns: []schema.Column{{Name: "id"}}, Key: key, HasPrimaryKey: isPrimary}}, Unfit: unfit}
	}
	const synced, chosen, shortfall = "synced", "chosen", "shortfall"
	verdict := func(skip Skip, skipped bool) string {
		return map[[2]bool]string{{false, false}: synced, {false, true}: synced, {true, true}: chosen, {true, false}: shortfall}[[2]bool{skipped, skip.Chosen}]
	}
	id := []string{"id"}
	for name, c := range map[string]struct {
		keyless               config.KeylessPolicy
		found                 cdc.Found
		hasRows               bool
		inTheLake, inTheTopic string
	}{
		"a primary key":              {config.SkipKeyless, found(id, true, nil), false, synced, synced},
		"a unique index":             {config.SyncKeyless, found(id, false, nil), false, synced, synced},
		"no key":                     {config.SyncKeyless, found(nil, false, nil), false, synced, shortfall},
		"no key, on request":         {config.SkipKeyless, found(nil, false, nil), false, chosen, chosen},
		"a key that was dropped":     {config.SkipKeyless, found(nil, false, nil), true, shortfall, chosen},
		"a table that can't be read": {config.SyncKeyless, found(id, true, errors.New("denied")), false, shortfall, shortfall},
	} {
		job := &config.Job{Keyless: c.keyless}
		assert.Equal(t, c.inTheLake, verdict(SkipForLake(job, c.found, c.hasRows)), name)
		assert.Equal(t, c.inTheTopic, verdict(SkipForTopic(job, c.found)), name)
	}
}

func TestRejectedShare(t *testing.T) {
	for name, c := range map[string]struct {
		rejects Rejects
		stops   bool
	}{
		"one bad row counts as 1%": {Rejects{Rows: 1, Rejected: 1}, false},
		"unless it is the table":   {Rejects{Rows: 1, Rejected: 1, Whole: true}, true},
		"at the limit":             {Rejects{Rows: 1000, Rejected: 10}, false},
		"over the limit":           {Rejects{Rows: 1000, Rejected: 11}, true},
	} {
		assert.Equal(t, c.stops, c.rejects.Check(new(0.01), "t") != nil, name)
	}
}
