package factory

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPipelineSchema(t *testing.T) {
	const path = "../docs/pipeline.schema.json"
	want, err := json.MarshalIndent(pipelineSchema(), "", " ")
	require.NoError(t, err)
	if *rewrite {
		require.NoError(t, os.WriteFile(path, append(want, '\n'), 0o600))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(stored), `run "make docs"`)
}

type jsonObject = map[string]any

// Any value may be written as a text, since it may come from the environment.
var scalar = []string{"string", "number", "boolean", "null"}

// pipelineSchema describes a pipeline file in JSON Schema, for editors.
func pipelineSchema() jsonObject {
	p := newPipeline()
	mysql, postgres := &mysqlLayer{sync: p.base}, &postgresLayer{sync: p.base}
	list := func(keys []key, required ...string) jsonObject {
		item := mapSchema(keys, nil)
		item["required"] = required
		return jsonObject{"type": []string{"array", "null"}, "items": item}
	}
	own := mapSchema(nil, slices.Concat((&publishFactory{sync: p.base, scope: p.scope, source: postgres}).options(), syncFactory{p.base, p.scope, mysql}.options()))
	return jsonObject{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "A pipeline file for lakesync", "type": "object",
		"required": []string{"source", "sink"}, "additionalProperties": false,
		"properties": jsonObject{
			"source": byType(map[string]jsonObject{
				"mysql": sourceSchema(p.mysqlKeys(mysql), mysql.options()), "postgres": sourceSchema(p.postgresKeys(postgres), postgres.options()),
			}),
			"sink": byType(map[string]jsonObject{
				"iceberg": mapSchema(p.lakeSinkKeys(), nil), "paimon": mapSchema(p.lakeSinkKeys(), nil), "kafka": mapSchema(p.kafkaSinkKeys(), nil),
			}),
			"wide-table": list(wideTableKeys(), "sink-table", "query"),
			"route":      list(routeKeys(), "source-table", "sink-table"),
			"transform":  list(p.transformKeys(), "source-table"),
			"pipeline":   mapSchema(p.settingKeys(), nil),
			"lakesync":   own,
		},
	}
}

func mapSchema(keys []key, options []option) jsonObject {
	properties, patterns := jsonObject{}, jsonObject{}
	for _, o := range documented(options) {
		property := jsonObject{"description": o.describe(), "type": scalar}
		if o.repeats || o.conf != nil {
			property["type"] = append([]string{"array", "object"}, scalar...)
		}
		if strings.Contains(o.value, "|") {
			property["examples"] = strings.Split(o.value, "|")
		}
		properties[o.name] = property
	}
	for _, k := range keys {
		property := jsonObject{}
		if k.usage != "" {
			property["description"] = k.usage
		}
		switch {
		case k.isRefused:
			delete(properties, k.name)
		case strings.HasSuffix(k.name, "."):
			patterns["^"+regexp.QuoteMeta(k.name)] = property
		default:
			properties[k.name] = property
		}
	}
	return jsonObject{"type": []string{"object", "null"}, "properties": properties, "patternProperties": patterns, "additionalProperties": false}
}

// sourceSchema allows other keys too, since a source's conf accepts whole families of them.
func sourceSchema(keys []key, options []option) jsonObject {
	source := mapSchema(keys, options[slices.IndexFunc(options, func(o option) bool { return o.conf != nil })].conf.keys)
	source["additionalProperties"], source["required"] = true, []string{"tables"}
	return source
}

func byType(schemas map[string]jsonObject) jsonObject {
	types := slices.Sorted(maps.Keys(schemas))
	var cases []jsonObject
	for _, name := range types {
		cases = append(cases, jsonObject{"if": jsonObject{"properties": jsonObject{"type": jsonObject{"const": name}}}, "then": schemas[name]})
	}
	return jsonObject{"type": "object", "required": []string{"type"}, "properties": jsonObject{"type": jsonObject{"enum": types}}, "allOf": cases}
}
