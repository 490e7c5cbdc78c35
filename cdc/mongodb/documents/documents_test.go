package documents

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

func valueOf(t *testing.T, extendedJSON string) Value {
	t.Helper()
	var document bson.Raw
	require.NoError(t, bson.UnmarshalExtJSON([]byte(`{"v":`+extendedJSON+`}`), false, &document), extendedJSON)
	return bsoncore.Document(document).Lookup("v")
}

func TestIDsHaveOneTextExactlyIfTheyAreEqual(t *testing.T) {
	decimal := func(text string) string { return `{"$numberDecimal":"` + text + `"}` }
	groups := [][]string{
		{`1`, `1.0`, `{"$numberLong":"1"}`, decimal("1.00"), decimal("10E-1")},
		{`0`, `{"$numberDouble":"-0.0"}`, decimal("-0E+5")},
		{`0.5`, decimal("0.50")},
		{`0.1`},
		{decimal("0.1"), decimal("0.100")},
		{`{"$numberLong":"9007199254740993"}`, decimal("9007199254740993")},
		{`9007199254740992.0`, `{"$numberLong":"9007199254740992"}`},
		{`{"$numberLong":"9223372036854775807"}`},
		{`9223372036854775808.0`, decimal("9223372036854775808")},
		{decimal("1E+400"), decimal("10E+399")},
		{`{"$numberDouble":"NaN"}`, decimal("NaN")},
		{`{"$numberDouble":"-Infinity"}`, decimal("-Infinity")},
		{decimal("100000000000000000000101")},
		{`{"$oid":"100000000000000000000101"}`},
		{`"100000000000000000000101"`},
		{`{"$oid":"abcdefabcdefabcdefabcdef"}`},
		{`"abcdefabcdefabcdefabcdef"`},
		{`"1"`, `{"$symbol":"1"}`},
		{`"\"1\""`},
		{`"{\"_id\":1}"`},
		{`"{\"a\":1}"`},
		{`{"a":1}`, `{"a":1.0}`},
		{`{"a":"1"}`},
		{`{"a":[1],"b":2}`},
		{`{"b":2,"a":[1]}`},
		{`true`},
		{`"true"`},
		{`null`},
		{`"null"`},
		{`""`},
		{`"\"\""`},
		{`{"$date":"1970-01-01T00:00:00.001Z"}`},
	}
	for _, format := range []IDFormat{{Kind: TextIDs}, {Kind: OtherIDs}, {Kind: OtherIDs, WrapsObjectIDs: true}} {
		taken := map[string]string{}
		for _, group := range groups {
			text := string(format.Append(nil, valueOf(t, group[0])))
			assert.NotContains(t, taken, text, "%+v gives %s the text of %s", format, group[0], taken[text])
			taken[text] = group[0]
			for _, equal := range group[1:] {
				assert.Equal(t, text, string(format.Append(nil, valueOf(t, equal))), "%+v: %s", format, equal)
			}
		}
	}
}

func TestPaths(t *testing.T) {
	const document = `{"a-b":{"z":1,"y":"text","none":null},"at":{"$date":5},"x.y":2,"items":[{"n":"p","cost":9.0},{"n":"q","cost":1},{"n":"r","cost":7}]}`
	for text, want := range map[string]string{
		"$.a-b.y":                  "text",
		"a-b.y":                    "text",
		"$['a-b']":                 `{"z":1,"y":"text","none":null}`,
		"$.a-b.*":                  `[1,"text",null]`,
		"$.a-b.length()":           "3",
		"$.at.$date":               "5",
		`$["x.y"]`:                 "2",
		"$.items[0].cost":          "9.0",
		"$.items[-1].n":            "r",
		"$.items[1:].n":            `["q","r"]`,
		"$..cost":                  "[9.0,1,7]",
		"$.items[?(@.cost > 5)].n": `["p","r"]`,
		"$.items.length()":         "3",
		"$":                        document,
		"$.a-b.none":               "",
		"$.absent.y":               "",
		"$.items[3]":               "",
		"$.items[-4]":              "",
		"$.items.0":                "",
		"$.a-b.y.length()":         "",
		"$.items[?(@.cost > 50)]":  "",
	} {
		path, err := ParsePath(text)
		require.NoError(t, err, text)
		got, isFound := path.Pick(document)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want != "", isFound, text)
	}
	for text := range strings.SplitSeq("$.a[ $.a.sum() $.a[?(@.b=~/x/)]", " ") {
		_, err := ParsePath(text)
		assert.ErrorContains(t, err, "is no path", text)
	}
}
