package schema

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAHistoryFollowsItsTargetAndLosesNoColumn(t *testing.T) {
	target := func(fields ...Field) *Layout {
		return &Layout{Fields: append([]Field{{ID: 1, Name: "id", Type: Int.Type()}}, fields...), Key: []string{"id"}, Mode: Upsert}
	}
	field := func(id FieldID, name string, t Type) Field { return Field{ID: id, Name: name, Type: t} }
	first := History{}.Follow(target(field(2, "a", Int.Type()), field(3, "b", Date.Type())), 0, "").Next

	for name, c := range map[string]struct {
		next                 *Layout
		want                 string
		rewrites, isCompared bool
	}{
		"a dropped column stays":  {next: target(field(3, "b", Date.Type())), want: "2 a int, 3 b date"},
		"two columns swap names":  {next: target(field(2, "b", Int.Type()), field(3, "a", Date.Type())), want: "2 b int, 3 a date"},
		"a dropped name is taken": {next: target(field(2, "B", Int.Type())), want: "2 B int, 3 b_dropped_1 date"},
		"a name comes back":       {next: target(field(9, "a", Long.Type())), want: "2 a long, 3 b date", isCompared: true},
		"types that both fit": {
			next: target(field(8, "a", DecimalType(4, 2)), field(9, "b", Timestamp.Type())), want: "8 a decimal(12, 2), 9 b timestamp", rewrites: true, isCompared: true,
		},
		"unrelated types": {next: target(field(8, "b", Int.Type())), want: "2 a int, 8 b string", rewrites: true, isCompared: true},
	} {
		change := first.Follow(c.next, 7, "")
		var got []string
		for _, f := range change.Next.Layout.Fields[1 : len(change.Next.Layout.Fields)-len(versionFields)] {
			got = append(got, fmt.Sprint(f.ID, " ", f.Name, " ", f.Type))
		}
		assert.Equal(t, c.want, strings.Join(got, ", "), name)
		assert.Equal(t, []bool{c.rewrites, c.isCompared}, []bool{change.Convert != nil, change.MayDiffer}, name)
		assert.Equal(t, HistoryChange{Next: change.Next}, change.Next.Follow(c.next, 20, ""), "%s, and then nothing changes", name)
	}
}
