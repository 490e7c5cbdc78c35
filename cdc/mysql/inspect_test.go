package mysql

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

func TestSignaturesThatShowAnUnloggedStatement(t *testing.T) {
	name := schema.Name{Database: "shop", Table: "t"}
	was := signature{Name: name, Definition: "d", Statistics: "s"}
	redefined, recounted := signature{Name: name, Definition: "other", Statistics: "s"}, signature{Name: name, Definition: "d", Statistics: "other"}
	small, uncounted := signature{Name: name, Definition: "d", Statistics: "s", Small: true}, signature{Name: name, Definition: "d"}
	logged := map[schema.Name]bool{name: true}
	unlogged := func(command ddl.Command) map[ddl.Command]bool { return map[ddl.Command]bool{command: true} }

	for title, c := range map[string]struct {
		before, now []signature
		happened    activity
		want        bool
	}{
		"no baseline":                         {nil, []signature{was}, activity{}, true},
		"dropped":                             {[]signature{was}, nil, activity{}, true},
		"dropped with its database, logged":   {[]signature{was}, nil, activity{logged: map[schema.Name]bool{{Database: "shop"}: true}}, false},
		"altered":                             {[]signature{was}, []signature{redefined}, activity{}, true},
		"altered, logged":                     {[]signature{was}, []signature{redefined}, activity{logged: logged}, false},
		"altered twice, logged once":          {[]signature{was}, []signature{redefined}, activity{logged, unlogged(ddl.AlterTable)}, true},
		"written":                             {[]signature{was}, []signature{recounted}, activity{}, false},
		"written, a temporary table dropped":  {[]signature{was}, []signature{recounted}, activity{unlogged: unlogged(ddl.DropTable)}, false},
		"truncated":                           {[]signature{was}, []signature{recounted}, activity{unlogged: unlogged(ddl.TruncateTable)}, true},
		"another table truncated":             {[]signature{small}, []signature{small}, activity{unlogged: unlogged(ddl.TruncateTable)}, false},
		"without statistics, maybe truncated": {[]signature{uncounted}, []signature{uncounted}, activity{unlogged: unlogged(ddl.TruncateTable)}, true},
		"small, maybe swapped with its like":  {[]signature{small}, []signature{small}, activity{unlogged: unlogged(ddl.RenameTable)}, true},
		"another table renamed":               {[]signature{was}, []signature{was}, activity{unlogged: unlogged(ddl.RenameTable)}, false},
	} {
		findings := suspect(c.before, c.now, c.happened, func(name schema.Name) schema.Name { return name })
		assert.Equal(t, c.want, len(findings) == 1, title)
	}
}
