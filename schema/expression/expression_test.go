package expression

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/schema"
)

var sample = &schema.Table{Name: schema.Name{Database: "shop", Table: "orders"}, Columns: []schema.Column{
	{Name: "id", Type: longType}, {Name: "qty", Type: intType}, {Name: "amount", Type: schema.DecimalType(10, 2)}, {Name: "huge", Type: schema.DecimalType(38, 18)},
	{Name: "ratio", Type: schema.Float.Type()}, {Name: "paid", Type: booleanType}, {Name: "email", Type: textType}, {Name: "note", Type: textType},
	{Name: "raw", Type: binaryType}, {Name: "day", Type: dateType}, {Name: "at", Type: timestampType}, {Name: "seen", Type: instantType},
	{Name: "tags", Type: schema.StringList.Type()}, {Name: "doc", Type: textType}, {Name: "end", Type: intType}, {Name: "absent", Type: intType},
}}

const sampleRow = `[{"id": 7, "qty": -3, "amount": "12.35", "huge": "99999999999999999999.000000000000000001", "ratio": 0.1, "paid": true, "email": "Åsa.B9@例.se",
	"note": null, "raw": "/wA=", "day": "2024-01-31", "at": "2024-10-27T02:30:00.5", "seen": "2024-03-30T23:30:00Z",
	"tags": ["a", null, "c"], "doc": "{\"a\": {\"b.c\": [1, \"two\", null]}, \"n\": 1.50}", "end": 1, "absent": null}]`

func sampleScope(t *testing.T) Scope {
	t.Helper()
	zone, err := time.LoadLocation("Europe/Oslo")
	require.NoError(t, err)
	scope := Scope{Settings: Settings{Zone: zone, Key: []byte("key")}, Table: sample.Name}
	for place, column := range sample.Columns {
		scope.Columns = append(scope.Columns, Named{Name: column.Name, Value: Column(place, column)})
	}
	return scope
}

func bind(scope Scope, text string) (*Value, error) {
	e, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return e.Bind(scope)
}

func sampleBatch(t *testing.T) Batch {
	t.Helper()
	rows, _, err := array.RecordFromJSON(memory.DefaultAllocator, sample.Arrow(), strings.NewReader(sampleRow))
	require.NoError(t, err)
	return Batch{Columns: rows.Columns()}
}

// outcomeOf returns "value type", or "bad row: cause", or "mistake: cause".
func outcomeOf(t *testing.T, scope Scope, text string) string {
	t.Helper()
	v, err := bind(scope, text)
	if err != nil {
		return "mistake: " + err.Error()
	}
	values, failed := v.Evaluate(sampleBatch(t), AllRows(1))
	if failed != nil {
		return "bad row: " + failed.Error()
	}
	if values.IsNull(0) {
		return "NULL " + v.ResultType().String()
	}
	return fmt.Sprint(schema.Value(values, 0), " ", v.ResultType())
}

// The functions that MySQL has too are also held against MySQL, in the integration tests.
const outcomes = `
1 + 2 * 3 - -4                                => 11 long
2147483647 + qty * -1                         => 2147483650 long
id * 9223372036854775807                      => bad row: the value does not fit long
id / 2                                        => 3 long
qty % 2                                       => -1 int
id / (qty + 3)                                => bad row: division by zero
amount * 1.1                                  => 13.585 decimal(13, 3)
amount / 3                                    => 4.116667 decimal(14, 6)
amount + qty                                  => 9.35 decimal(13, 2)
amount % 0.5                                  => 0.35 decimal(3, 2)
huge - 1                                      => 99999999999999999998.000000000000000001 decimal(38, 18)
huge + 1                                      => bad row: the value does not fit decimal(38, 18)
huge > 99999999999999999999                   => true boolean
0.1 + 0.2 = 0.3                               => true boolean
ratio * 2e0                                   => 0.20000000298023224 double
ROUND(amount, 1)                              => 12.4 decimal(10, 1)
ROUND(-amount)                                => -12 decimal(9, 0)
ROUND(1250, -2)                               => 1300 long
ROUND(2.5e0)                                  => 3 double
CEILING(amount) + FLOOR(-amount)              => 0 decimal(10, 0)
ABS(qty)                                      => 3 long
paid + 1                                      => 2 long
paid = 1 AND qty                              => true boolean
id = 7.0                                      => true boolean
absent = 1                                    => NULL boolean
NOT (absent = 1)                              => NULL boolean
absent = 1 OR paid                            => true boolean
absent = 1 AND NOT paid                       => false boolean
id NOT IN (1, absent)                         => NULL boolean
id IN (absent, 7)                             => true boolean
id NOT BETWEEN 1 AND 6 AND paid               => true boolean
absent IS NOT DISTINCT FROM NULL              => true boolean
id IS DISTINCT FROM absent                    => true boolean
(absent = 1) IS UNKNOWN                       => true boolean
(absent = 1) IS NOT TRUE                      => true boolean
NOT paid AND 1 / (qty + 3) > 0                => false boolean
CASE WHEN qty = -3 THEN 0 ELSE 1 / (qty + 3) END => 0 long
CASE id WHEN 1, 7 THEN amount WHEN 2 THEN 100 END => 12.35 decimal(10, 2)
CASE WHEN absent = 1 THEN 'a' END             => NULL string
IF(paid, 1, 0.5)                              => 1.0 decimal(2, 1)
COALESCE(absent, NULL, id)                    => 7 long
IFNULL(note, 'none')                          => none string
NULLIF(id, 7)                                 => NULL long
'it''s ' || id || ' ' || amount               => it's 7 12.35 string
email || note                                 => NULL string
CONCAT_WS('-', note, id, day)                 => 7-2024-01-31 string
__namespace_name__ || '.' || __schema_name__ || '.' || __table_name__ => null.shop.orders string
__data_event_type__ || op_ts                  => +I0 string
UPPER(Email)                                  => ÅSA.B9@例.SE string
CHAR_LENGTH(email)                            => 11 int
SUBSTRING(email FROM 5 FOR 4)                 => B9@例 string
SUBSTR(email, -4)                             => 例.se string
OVERLAY(email PLACING '**' FROM 2 FOR 5)      => Å**@例.se string
POSITION('.' IN email FROM 5)                 => 9 int
TRIM(BOTH 'Åe' FROM email)                    => sa.B9@例.s string
TRIM('  a ')                                  => a string
LPAD(CAST(id AS STRING), 4, 'ab')             => aba7 string
REPEAT(email, id * 1000000)                   => bad row: the text would have more than
STARTSWITH(email, 'Å') AND ENDSWITH(email, 'se') => true boolean
FROM_BASE64(TO_BASE64(email))                 => Åsa.B9@例.se string
FROM_BASE64(TO_BASE64(raw))                   => bad row: the bytes are not UTF-8 text
email LIKE '_sa%.se'                          => true boolean
email LIKE 'åsa%'                             => false boolean
'a%' LIKE 'a!%' ESCAPE '!'                    => true boolean
email NOT SIMILAR TO '%(se|no)'               => false boolean
email REGEXP '\d@' AND REGEXP(email, '^Å')    => true boolean
REGEXP_REPLACE(email, '(\w)\.(?=B)', '$1\$')  => Åsa$B9@例.se string
REGEXP_EXTRACT(email, '@(.+)\.', 1)           => 例 string
REGEXP_SUBSTR(email, 'x')                     => NULL string
REGEXP_COUNT(email, '\.') + REGEXP_INSTR(email, '例') => 10 long
MASK(email)                                   => Xxx.Xn@x.xx string
MASK(email, '*', '*', NULL, '-')              => ***-*9-*-** string
MD5(id)                                       => 8f14e45fceea167a5a36dedd4bea2543 string
SHA256('abc')                                 => ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad string
HMAC_SHA256('The quick brown fox jumps over the lazy dog') => f7bc83f430538424b13298e6aa6fb143ef4d59a14946175997479dbc2d1a3cd8 string
SHA256(note)                                  => NULL string
JSON_VALUE(doc, '$.a."b.c"[1]')               => two string
JSON_VALUE(doc, '$.a."b.c"[2]')               => NULL string
CAST(JSON_VALUE(doc, '$.n') AS DECIMAL(4, 1)) => 1.5 decimal(4, 1)
JSON_VALUE(email, '$.a')                      => bad row: the text is not JSON
TRY_PARSE_JSON(email)                         => NULL string
PARSE_JSON(doc)['a']['b.c'][2]                => "two" string
CAST(PARSE_JSON(doc)['a']['b.c'][1] AS INT)   => 1 int
tags[3] || CARDINALITY(tags)                  => c3 string
tags[2] IS NULL AND tags[4] IS NULL           => true boolean
ARRAY_POSITION(tags, 'c')                     => 3 int
ARRAY_CONTAINS(tags, 'b')                     => false boolean
ELEMENT(tags)                                 => bad row: the list has more than one element
COALESCE(NULL, tags)                          => [a <nil> c] list<string>
CAST(amount AS INT)                           => 12 int
CAST(id * 100 AS TINYINT)                     => bad row: the value does not fit TINYINT
CAST(email AS INT)                            => bad row: the text is no int
TRY_CAST(email AS INT)                        => NULL int
TRY_CAST(id / (qty + 3) AS INT)               => bad row: division by zero
TRY_CAST('x' AS DATE)                         => NULL date
CAST(' 1e2 ' AS BIGINT)                       => 100 long
CAST(qty AS BOOLEAN)                          => true boolean
CAST(ratio AS DECIMAL(20, 10))                => 0.1000000000 decimal(20, 10)
CAST(seen AS VARCHAR(30))                     => 2024-03-31 00:30:00 string
CAST(at AS TIMESTAMP_LTZ)                     => 2024-10-27T00:30:00.5Z timestamptz
CAST('2024-05-09T07:08:09' AS TIMESTAMP(3))   => 2024-05-09T07:08:09 timestamp
day < '2024-01-31 00:00:01' AND seen >= DATE '2024-03-31' => true boolean
DAYOFMONTH(seen) * 100 + DAYOFWEEK(seen)      => 3101 long
EXTRACT(WEEK FROM day) + QUARTER(at)          => 9 long
day + INTERVAL '1' MONTH                      => 2024-02-29 date
day - INTERVAL 90 MINUTE                      => 2024-01-30T22:30:00 timestamp
TIMESTAMPADD(HOUR, 3, seen)                   => 2024-03-31T02:30:00Z timestamptz
TIMESTAMPADD(YEAR, id * 10000, day)           => bad row: the year is not from 0 to 9999
TIMESTAMPDIFF(MONTH, at, day)                 => -8 long
DATE_ADD(at, 5)                               => 2024-11-01 string
DATE_FORMAT(seen, 'yyyy-MM-dd''T''HH:mmXXX')  => 2024-03-31T00:30+01:00 string
DATE_FORMAT_TZ(seen, 'd MMM HH:mm', '+08:00') => 31 Mar 07:30 string
DATE_FORMAT_TZ(at, 'Asia/Tokyo')              => 2024-10-27 02:30:00 string
TO_TIMESTAMP('2024-05-09 07:08:09.25')        => 2024-05-09T07:08:09.25 timestamp
FROM_UNIXTIME(44)                             => 1970-01-01 01:00:44 string
UNIX_TIMESTAMP('1970-01-01 08:00:01.001 +0800', 'yyyy-MM-dd HH:mm:ss.SSS X') => 1 long
UNIX_TIMESTAMP(email)                         => bad row: the text is no time of the pattern's form
TO_DATE('9/5/2024', 'dd/MM/yyyy')             => 2024-05-09 date
TO_TIMESTAMP('20240509 07', 'yyyyMMdd HH')    => 2024-05-09T07:00:00 timestamp
TO_TIMESTAMP_LTZ(1500, 3)                     => 1970-01-01T00:00:01.5Z timestamptz
CURRENT_DATE > day AND CHAR_LENGTH(UUID()) = 36 => true boolean
emial                                         => mistake: shop.orders has no column emial; did you mean email?
SHA265(email)                                 => mistake: there is no function SHA265; did you mean SHA256?
UPPER(id)                                     => mistake: UPPER takes (text), and its argument 1 is of type long
UPPER()                                       => mistake: UPPER takes (text), and has 0 arguments here
email = 1                                     => mistake: a value of type string does not go with one of type int
day > 'soon'                                  => mistake: the text is no date
1 / 0                                         => mistake: division by zero
REGEXP(email, '(')                            => mistake: error parsing regexp
DATE_FORMAT(day, '%Y')                        => mistake: '%Y' is a pattern as MySQL has them
CAST(day AS INT)                              => mistake: a value of type date cannot be converted to int
CAST(id AS WORD)                              => mistake: unknown type WORD
INTERVAL '1' DAY                              => mistake: an INTERVAL can only be added
ROW(1)                                        => mistake: lakesync has no ROW
email = "x"                                   => mistake: a text goes in single quotes
email = 'x                                    => mistake: this quote is not closed
orders.id                                     => mistake: a column is named without its table
id +                                          => mistake: the expression ends too soon
(id                                           => mistake: the expression ends too soon
id 7                                          => mistake: 7 is not expected here
id > 7;                                       => mistake: ; is not expected here
id + end                                      => mistake: end is not expected here; a column of that name
`

func TestOutcomes(t *testing.T) {
	scope := sampleScope(t)
	for line := range strings.Lines(strings.TrimPrefix(outcomes, "\n")) {
		text, want, _ := strings.Cut(line, " => ")
		got, want := outcomeOf(t, scope, text), strings.TrimSpace(want)
		if strings.HasPrefix(want, "mistake") || strings.HasPrefix(want, "bad row") {
			got = got[:min(len(got), len(want))]
		}
		assert.Equal(t, want, got, text)
	}
}

func TestAMistakeShowsItsPlace(t *testing.T) {
	assert.Equal(t, "mistake: shop.orders has no column amuont; did you mean amount?\n    AND 'é' <> email AND amuont > 0\n                         ^",
		outcomeOf(t, sampleScope(t), "`end` = 1 -- a comment\nAND 'é' <> email AND amuont > 0\nAND paid"))
}

func TestEveryUnicodeSpaceSeparatesWords(t *testing.T) {
	scope := sampleScope(t)
	for space := range unicode.MaxRune {
		if unicode.IsSpace(space) {
			assert.Equal(t, "10 long", outcomeOf(t, scope, strings.ReplaceAll(" id + CHAR_LENGTH( 'a b' ) ", " ", string(space))), "%U", space)
		}
	}
}

func TestACommentEndsWithItsLine(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		assert.Equal(t, "8 long", outcomeOf(t, sampleScope(t), "id -- a comment"+end+"+ 1"), "%q", end)
	}
}

func TestLimits(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("(", 101) + "1" + strings.Repeat(")", 101): "nested more than 100 deep",
		strings.Repeat("1 + ", 20_000) + "1":                      "may have 65536",
	} {
		assert.Contains(t, outcomeOf(t, sampleScope(t), text), want)
	}
	assert.Equal(t, "7 long", outcomeOf(t, sampleScope(t), strings.Repeat("ABS(", 100)+"id"+strings.Repeat(")", 100)))
}

func TestLikeOfAPipelineFile(t *testing.T) {
	scope := sampleScope(t)
	scope.LikeWasRegex = true
	assert.Contains(t, outcomeOf(t, scope, "email LIKE 'sa'"), "LIKE '%sa%' for SQL's meaning, or REGEXP(text, 'sa')")
	assert.Equal(t, "true boolean", outcomeOf(t, scope, "email LIKE '%sa%' AND 'a' LIKE 'a' ESCAPE '!'"))
}

func TestAColumnThatHasNotAppearedIsNull(t *testing.T) {
	scope := sampleScope(t)
	scope.ColumnsAppear = true
	assert.Equal(t, "NULL string", outcomeOf(t, scope, "SHA256(phone)"))
	assert.Contains(t, outcomeOf(t, scope, "SHA256(emial)"), "did you mean email?")
}

func TestLineage(t *testing.T) {
	scope := sampleScope(t)
	lineage := func(text string) Lineage {
		v, err := bind(scope, text)
		require.NoError(t, err, text)
		return v.Lineage
	}
	for text, want := range map[string]bool{
		"SHA256(email)": true, "'a' || MD5(id + 1)": true, "CAST(id AS STRING)": true, "-id": true, "MD5(UPPER(email))": false, "MASK(email)": false,
		"id + id": false, "id % 2": false, "CAST(amount AS INT)": false, "CAST(seen AS STRING)": false, "email || UUID()": false, "ROUND(id)": false,
	} {
		assert.Equal(t, want, lineage(text).OneToOne, text)
	}
	assert.Equal(t, lineage("sha256( `email` )").Digest, lineage("SHA256(EMAIL)").Digest)
	assert.NotEqual(t, lineage("id + 1").Digest, lineage("id + 1.0").Digest)

	keyed, zoned, plain := lineage("HMAC_SHA256(id)"), lineage("seen BETWEEN day AND at"), lineage("YEAR(at)")
	scope.Key, scope.Zone = []byte("other"), time.UTC
	assert.NotEqual(t, keyed.Digest, lineage("HMAC_SHA256(id)").Digest)
	assert.NotEqual(t, zoned.Digest, lineage("seen BETWEEN day AND at").Digest)
	assert.Equal(t, plain, lineage("YEAR(at)"))
}

func TestAFalseConjunctOutweighsAFailure(t *testing.T) {
	for text, fails := range map[string]bool{"id / (qty + 3) > 0 AND absent = 1": false, "absent = 1 AND id / (qty + 3) > 0": false, "paid AND id / (qty + 3) > 0": true} {
		v, err := bind(sampleScope(t), text)
		require.NoError(t, err)
		holds, err := Test(v.Conjuncts(), sampleBatch(t))(0)
		assert.False(t, holds, text)
		assert.Equal(t, fails, err != nil, text)
	}
}

func TestComparisonsThatASourceCanMake(t *testing.T) {
	v, err := bind(sampleScope(t), "id BETWEEN -1 AND 5 AND email IN ('a', 'b') AND email > 'a' AND qty + 1 = 2 AND amount > 1.5 AND paid = 1 AND (id = 1 OR id = 2) AND NOT id = 3")
	require.NoError(t, err)
	var got []schema.Comparison
	for _, conjunct := range v.Conjuncts() {
		if c := conjunct.Comparison(); c != nil {
			got = append(got, *c)
		}
	}
	assert.Equal(t, []schema.Comparison{
		{Column: "id", Operator: ">=", Integers: []int64{-1}}, {Column: "id", Operator: "<=", Integers: []int64{5}}, {Column: "email", Operator: "IN", Texts: []string{"a", "b"}},
	}, got)
}

func TestSelectLists(t *testing.T) {
	items, err := ParseSelectList("id, *, UPPER(email) `E mail`, qty AS n")
	require.NoError(t, err)
	var got []string
	for _, item := range items[2:] {
		got = append(got, item.Name+"="+item.Expression.String())
	}
	assert.Equal(t, []string{"E mail=UPPER(email)", "n=qty"}, got)
	for text, want := range map[string]string{"id + 1": "needs a name", "id, qty AS id": "two columns named id", "*, *": "* twice", "id,": "ends too soon", "": "ends too soon"} {
		_, err := ParseSelectList(text)
		assert.ErrorContains(t, err, want, text)
	}
}

// Any text gives a value, a bad row or a mistake. An expression means the same in parentheses, and as an item of a select list.
func FuzzExpressions(f *testing.F) {
	for line := range strings.Lines(strings.TrimPrefix(outcomes, "\n")) {
		text, _, _ := strings.Cut(line, " => ")
		f.Add(strings.TrimSpace(text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		scope := sampleScope(t)
		want := outcomeOf(t, scope, text)
		if v, err := bind(scope, text); err != nil || v.Volatile {
			return
		}
		// The line's end closes a comment.
		items, err := ParseSelectList("id, (" + text + "\n) AS x")
		require.NoError(t, err)
		require.Equal(t, want, outcomeOf(t, scope, items[1].Expression.String()))
	})
}
