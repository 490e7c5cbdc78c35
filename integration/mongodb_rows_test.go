package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"lakesync/integration/rig"
)

// everyType has a value of each of BSON's types, and what the mode dynamic makes of it.
var everyType = [][2]string{
	{`'text'`, `text`},
	{`''`, ``},
	{`'null'`, `null`},
	{`null`, rig.Null},
	{`7`, `7`},
	{`{'$numberLong': '7'}`, `{"$numberLong":"7"}`},
	{`7.0`, `7.0`},
	{`3.14`, `3.14`},
	{`1e21`, `1.0E21`},
	{`{'$numberDouble': '-0.0'}`, `-0.0`},
	{`{'$numberDouble': '-Infinity'}`, `{"$numberDouble":"-Infinity"}`},
	{`{'$numberDecimal': '1.50'}`, `{"$numberDecimal":"1.50"}`},
	{`true`, `true`},
	{`{'$date': '2031-05-09T07:08:09.012Z'}`, `{"$date":1936076889012}`},
	{`{'$date': {'$numberLong': '-1'}}`, `{"$date":-1}`},
	{`{'$oid': '0123456789abcdef01234567'}`, `{"$oid":"0123456789abcdef01234567"}`},
	{`{'$binary': {'base64': 'AP8=', 'subType': '8a'}}`, `{"$binary":"AP8=","$type":"8A"}`},
	{`{'$regularExpression': {'pattern': 'a\\.b', 'options': 'i'}}`, `{"$regex":"a\\.b","$options":"i"}`},
	{`{'$timestamp': {'t': 5, 'i': 6}}`, `{"$timestamp":{"t":5,"i":6}}`},
	{`{'$minKey': 1}`, `{"$minKey":1}`},
	{`{'$maxKey': 1}`, `{"$maxKey":1}`},
	{`{'$undefined': true}`, `{"$undefined":true}`},
	{`{'$symbol': 's'}`, `{"$symbol":"s"}`},
	{`{'$code': 'f()'}`, `{"$code":"f()"}`},
	{`{'$code': 'f()', '$scope': {'a': 1}}`, `{"$code":"f()","$scope":{"a":1}}`},
	{`{'$dbPointer': {'$ref': 'c', '$id': {'$oid': '0123456789abcdef01234567'}}}`, `{"$ref":"c","$id":{"$oid":"0123456789abcdef01234567"}}`},
	{`{'z': [1, 'é\n\'', null, {}], 'a': []}`, `{"z":[1,"é\n\"",null,{}],"a":[]}`},
}

// insertEveryType gives each value an id, from some number on.
func (m *mongodb) insertEveryType(collection string, firstID int) {
	m.insertMany(collection, len(everyType), func(i int) any { return extended(fmt.Sprintf(`{'_id': %d, 'v': %s}`, firstID+i, everyType[i][0])) })
}

// syncEveryType has each value come by the copy, by an insert, and by an update.
func (m *mongodb) syncEveryType(flags ...string) {
	m.insertEveryType("t", 0)
	m.insertEveryType("t", 100)
	m.sync(flags...)
	m.insertEveryType("t", 200)
	m.update("t", `{'_id': {'$gte': 100, '$lt': 200}}`, `{'$set': {'w': 1}}`)
	m.sync(flags...)
	m.verify(flags...).exits(0)
}

func TestMongoDBEachTypeHasPaimonsText(t *testing.T) {
	m := sharedMongoDB(t)
	m.syncEveryType()
	var want [][]string
	for i, value := range everyType {
		want = append(want, []string{fmt.Sprint(i), value[1], rig.Null}, []string{fmt.Sprint(100 + i), value[1], "1"}, []string{fmt.Sprint(200 + i), value[1], rig.Null})
	}
	lake := m.read("t")
	assert.Empty(t, rig.DiffRows(want, lake.Rows))
	assert.Equal(t, []rig.Column{{Name: "_id", Type: "string", Required: true}, {Name: "v", Type: "string"}, {Name: "w", Type: "string"}}, lake.Columns)
}

func TestMongoDBADocumentIsReadBackByteForByte(t *testing.T) {
	m := sharedMongoDB(t)
	m.syncEveryType(m.inDocumentMode()...)
	var parsed []bson.Raw
	for _, row := range must(m.cells("t", "document")) {
		var document bson.Raw
		require.NoError(t, bson.UnmarshalExtJSON([]byte(row[0]), false, &document), row[0])
		parsed = append(parsed, document)
	}
	assert.ElementsMatch(t, must(m.documents("t")), parsed)
}

func TestMongoDBAProjectionMakesTypedColumnsOfADocument(t *testing.T) {
	m := sharedMongoDB(t)
	flags := append(m.inDocumentMode(), "--filter", "t=JSON_VALUE(document, '$.buyer.tier') <> 'none'", "--projection", `t=_id,
		CAST(JSON_VALUE(document, '$.n') AS BIGINT) AS n, CAST(JSON_VALUE(document, '$.price') AS DECIMAL(9,2)) AS price,
		CAST(JSON_VALUE(document, '$.at') AS TIMESTAMP) AS at, JSON_VALUE(document, '$.buyer.id') AS buyer`)
	const buyer = `{'id': {'$oid': '0123456789abcdef01234567'}, 'tier': 'gold'}`
	m.insert("t", `{'_id': 1, 'n': 7, 'price': 1.5, 'at': {'$date': '2031-05-09T07:08:09.012Z'}, 'buyer': `+buyer+`}`, `{'_id': 3, 'buyer': {'tier': 'gold'}}`)
	m.sync(flags...)
	m.insert("t", `{'_id': 2, 'n': {'$numberLong': '9007199254740993'}, 'price': {'$numberDecimal': '2.25'}, 'at': {'$date': {'$numberLong': '-1'}}, 'buyer': `+buyer+`}`)
	m.update("t", `{'_id': 3}`, `{'$set': {'buyer.tier': 'none'}}`)
	m.sync(flags...)
	m.requireCells("t", "_id,n,price,at,buyer",
		"1|7|1.50|2031-05-09 07:08:09.012000|0123456789abcdef01234567", "2|9007199254740993|2.25|1969-12-31 23:59:59.999000|0123456789abcdef01234567")
	m.verify(flags...).exits(0)
}

func TestMongoDBSpecifiedColumns(t *testing.T) {
	m := sharedMongoDB(t)
	flags := m.conf("collection=t_.*", "schema.start.mode=SPECIFIED", "field.name=city,_id,first,count,dear", "parser.path=$.address.city,$._id,$.items[0],$.items.length(),$.items[?(@.price > 5)].name")
	flags = append(flags, "--table", "all", "--computed_column", "initial=substring(city,0,1)", "--until", "caught_up")
	m.insert("t_1", `{'_id': {'$oid': '0123456789abcdef01234567'}, 'address': {'city': 'Oslo'}, 'items': [{'name': 'a', 'price': 9}, {'name': 'b', 'price': 1}]}`)
	m.insert("t_2", `{'_id': 1, 'secret': 'unasked'}`)
	m.run("_sync_table", flags...).exits(0)
	m.update("t_2", `{}`, `{'$set': {'items': []}}`)
	run := m.run("_sync_table", flags...).exits(0)
	m.requireCells("all", "city,_id,first,count,dear,initial", `Oslo|0123456789abcdef01234567|{"name":"a","price":9}|2|["a"]|O`, "NULL|1|NULL|0|NULL|NULL")
	require.NoError(t, m.lacks("unasked", run))

	m.run("_sync_table", append(flags, m.conf("default.id.generation=false")...)...).exits(0)
	m.requireCells("all", "_id", `{"$oid":"0123456789abcdef01234567"}`, "1")
	m.run("_verify_table", append(flags, m.conf("default.id.generation=false")...)...).exits(0)
}

// mixedIDs are in the order of an index, each with its key.
var mixedIDs = [][2]string{
	{`{'$minKey': 1}`, `{"$minKey":1}`},
	{`null`, `null`},
	{`0.1`, `0.1`},
	{`{'$numberDecimal': '0.10'}`, `{"$numberDecimal":"1E-1"}`},
	{`1`, `1`},
	{`{'$numberLong': '2'}`, `2`},
	{`3.0`, `3`},
	{`'0123456789abcdef01234567'`, `"0123456789abcdef01234567"`},
	{`'1'`, `"1"`},
	{`'null'`, `"null"`},
	{`'text'`, `text`},
	{`{'a': 1.0, 'b': '1'}`, `{"a":1,"b":"1"}`},
	{`{'$binary': {'base64': 'AAECAwQFBgcICQoLDA0ODw==', 'subType': '04'}}`, `{"$binary":{"base64":"AAECAwQFBgcICQoLDA0ODw==","subType":"04"}}`},
	{`{'$oid': '0123456789abcdef01234567'}`, `0123456789abcdef01234567`},
	{`true`, `true`},
	{`{'$date': '2031-05-09T00:00:00Z'}`, `{"$date":"2031-05-09T00:00:00Z"}`},
}

func TestMongoDBIDsOfAllTypesStayApartInChunksOfOne(t *testing.T) {
	m := sharedMongoDB(t)
	m.do(`{'create': 'clustered', 'clusteredIndex': {'key': {'_id': 1}, 'unique': true}}`, `{'create': 'folded', 'collation': {'locale': 'en', 'strength': 1}}`, `{'create': 'capped', 'capped': true, 'size': 100000}`)
	collections := []string{"plain", "clustered", "folded", "capped"}
	for _, name := range collections {
		m.insertMany(name, len(mixedIDs), func(i int) any { return extended(`{'_id': ` + mixedIDs[i][0] + `, 'v': 0}`) })
	}
	requireAll := func(v string) {
		var want []string
		for _, id := range mixedIDs {
			want = append(want, id[1]+"|"+v)
		}
		for _, name := range collections {
			m.requireCells(name, "_id,v", want...)
		}
	}
	assert.EqualValues(t, len(collections)*len(mixedIDs), m.sync(append(m.conf("chunk.size=1"), "--output", "json")...).summary().CopiedRows)
	requireAll("0")
	for _, name := range collections {
		m.update(name, `{}`, `{'$inc': {'v': 1}}`)
	}
	m.replace("plain", `{'_id': 1}`, `{'_id': 1.0, 'v': 1}`)
	m.sync()
	requireAll("1")
	m.verify(m.conf("chunk.size=3")...).exits(0)
	m.remove("plain", `{'_id': {'$ne': '1'}}`)
	m.sync()
	m.requireCells("plain", "_id", `"1"`)
}

func TestMongoDBTextIDsKeepPaimonsKeys(t *testing.T) {
	m := sharedMongoDB(t)
	m.do(`{'create': 't'}`)
	m.sync()
	m.insert("t", `{'_id': '1'}`, `{'_id': '0123456789abcdef01234567'}`, `{'_id': 1}`, `{'_id': {'$oid': '0123456789abcdef01234567'}}`)
	for _, flags := range [][]string{nil, {"--recopy", "t"}} {
		m.sync(flags...)
		m.requireCells("t", "_id", `1`, `0123456789abcdef01234567`, `{"_id":1}`, `{"_id":{"$oid":"0123456789abcdef01234567"}}`)
	}
}

func TestMongoDBFieldsThatNoSampleHas(t *testing.T) {
	m := sharedMongoDB(t)
	m.fill("t", 6000)
	m.update("t", `{'_id': 2500}`, `{'$set': {'rare': 'x'}}`)
	m.update("t", `{'_id': 4500}`, `{'$set': {'Rare': 'y', 'with space, \'quote\' and é': 1}}`)
	m.sync(m.conf("chunk.size=10")...)
	m.requireEqual("t")
	m.insert("t", `{'_id': -1, 'a.b': 1, '$c': 2}`)
	m.verify().fails(1)
	m.follows([]string{"t"})
	m.verify().exits(0)
}

func TestMongoDBFieldsThatCanBeNoColumns(t *testing.T) {
	m := sharedMongoDB(t)
	m.insert("nameless", `{'_id': 1}`)
	m.insert("many", `{'_id': 1}`)
	m.insert("other", `{'_id': 1}`)
	m.sync()
	m.insert("nameless", `{'_id': 2, '': 'x'}`)
	m.insertMany("many", 1200, func(i int) any { return bson.D{{Key: "_id", Value: 2 + i}, {Key: fmt.Sprint("user_", i), Value: 1}} })
	m.insert("other", `{'_id': 2}`)
	m.bounded().fails(1, `has the field "", which cannot be the name of a column`, "more than 1000 top-level fields", "--excluding_columns", "schema.start.mode=document")
	m.requireEqual("other")
	m.requireCells("nameless", "_id", "1")

	m.sync("--excluding_columns", `nameless\.|many\.user_\d+`)
	assert.Equal(t, []string{"_id"}, m.columns("many"))
	assert.EqualValues(t, 1201, m.read("many").Count)
	m.bounded(m.inDocumentMode()...).fails(1, "--recopy") // it would have the excluded fields
	m.sync(append(m.inDocumentMode(), "--recopy", ".*")...)
	m.requireCells("nameless", "_id,document", `1|{"_id":1}`, `2|{"_id":2,"":"x"}`)
	m.verify(m.inDocumentMode()...).exits(0)
}

func TestMongoDBValuesThatNoColumnHoldsAreDeadLetters(t *testing.T) {
	m := sharedMongoDB(t)
	m.insert("t", `{'_id': 1, 'v': 'fine'}`)
	m.sync()
	m.insertMany("t", 2, func(i int) any {
		return []bson.D{{{Key: "_id", Value: 2}, {Key: "v", Value: "first"}, {Key: "v", Value: "second"}}, {{Key: "_id", Value: 3}, {Key: "v", Value: "not\xffUTF-8"}}}[i]
	})
	m.bounded().fails(1, "key _id=2", "has that field twice", "--on_bad_row dead_letter")
	m.sync("--on_bad_row", "dead_letter")
	m.requireCells("t", "_id,v", "1|fine")
	letters := fmt.Sprint(m.read("lakesync_dead_letters").Rows)
	assert.Contains(t, letters, `[\"first\",\"second\"]`)
	assert.Contains(t, letters, `not\\xffUTF-8`)
}

func TestMongoDBLargestDocuments(t *testing.T) {
	m := sharedMongoDB(t)
	m.withImages("imaged")
	flags, text := []string{"--changelog_tables", "imaged"}, func(letter string) string { return strings.Repeat(letter, 16<<20-100) }
	for _, name := range []string{"plain", "imaged"} {
		m.insertMany(name, 3, func(i int) any { return bson.D{{Key: "_id", Value: i}, {Key: "v", Value: text("a")}} })
	}
	m.sync(flags...)
	must(m.Collection("imaged").UpdateByID(context.Background(), 0, bson.M{"$set": bson.M{"v": text("b")}}))
	must(m.Collection("plain").UpdateByID(context.Background(), 0, bson.M{"$set": bson.M{"v": text("b")}}))
	m.update("plain", `{}`, `{'$set': {'w': 1}}`) // small events, whose documents do not fit one look-up
	m.follows([]string{"plain", "imaged"}, flags...)
	change := must(m.cells("imaged_changelog", "old_row", "new_row"))
	require.Len(t, change, 1)
	assert.True(t, slices.Equal(change[0], []string{`{"_id":"0","v":"` + text("a") + `"}`, `{"_id":"0","v":"` + text("b") + `"}`}))
}

func TestMongoDBMaskedFieldsNeverReachTheLake(t *testing.T) {
	m := sharedMongoDB(t)
	flags := append(m.conf(`debezium.column.mask.with.3.chars=.*\.t\.phone`), "--excluding_columns", `t\.ssn`, "--projection", "t=*, MD5(email) AS email", "--filter", "t=tenant = '7'")
	m.insert("t", `{'_id': 1, 'tenant': 7, 'email': 'secret-a'}`, `{'_id': 2, 'tenant': 8, 'email': 'secret-b', 'note': 'secret-c'}`)
	runs := []*process{m.sync(flags...)}
	m.insert("t", `{'_id': 3, 'tenant': 7, 'ssn': 'secret-d', 'phone': 'secret-e'}`)
	runs = append(runs, m.sync(flags...))
	m.requireCells("t", "_id,phone", "1|***", "3|***")

	m.update("t", `{'_id': 1}`, `{'$rename': {'email': 'contact'}}`)
	runs = append(runs, m.bounded(flags...).fails(1, "the masked column email", "may have been renamed to contact"))
	flags = append(flags, "--projection", "t=*, MD5(contact) AS contact")
	runs = append(runs, m.sync(flags...))
	m.update("t", `{'_id': 3}`, `{'$rename': {'ssn': 'number'}}`)
	runs = append(runs, m.bounded(flags...).fails(1, "the excluded field ssn", "may have been renamed to number"))
	require.NoError(t, m.lacks("secret-", runs...))
}

func TestMongoDBADocumentLacksTheExcludedFields(t *testing.T) {
	m := sharedMongoDB(t)
	flags := append(m.inDocumentMode(), "--excluding_columns", `t\.ssn`)
	m.insert("t", `{'_id': 1, 'ssn': 'secret-a', 'v': 1}`)
	m.sync(flags...)
	m.insert("t", `{'_id': 2, 'ssn': 'secret-b'}`)
	run := m.sync(flags...)
	m.requireCells("t", "document", `{"_id":1,"v":1}`, `{"_id":2}`)
	require.NoError(t, m.lacks("secret-", run))
}
