package expression

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

var errNotJSON = errors.New("the text is not JSON")

// A parsed document is its text.
func init() {
	for name, invalid := range map[string]error{"PARSE_JSON": errNotJSON, "TRY_PARSE_JSON": errNoResult} {
		define(name, "text, condition?", func(_ *binder, args []*Value) (*Value, error) { return parseJSON(args[0], invalid), nil })
	}
	define("JSON_VALUE", "text, text", func(b *binder, args []*Value) (*Value, error) {
		isExtended := b.scope.ExtendedJSON
		path, err := prepared(args[1], parsePath, errors.New("the JSON path is not valid"))
		return unquotedJSON(apply2(textType, parseJSON(args[0], errNotJSON), path, func(document string, path []step) (string, error) {
			value, err := descend(document, path...)
			if isExtended {
				value = unwrapExtended(value)
			}
			return value, err
		})), err
	})
}

func parseJSON(text *Value, invalid error) *Value {
	v := apply1(textType, text, func(s string) (string, error) {
		if !gjson.Valid(s) {
			return "", invalid
		}
		return s, nil
	})
	v.isJSON = true
	return v
}

// unquotedJSON gives a string's content, NULL for null, and the text of any other value.
func unquotedJSON(document *Value) *Value {
	return apply1(textType, document, func(s string) (string, error) {
		switch value := gjson.Parse(s); value.Type {
		case gjson.Null:
			return "", errNoResult
		case gjson.String:
			return value.Str, nil
		default:
			return strings.TrimSpace(value.Raw), nil
		}
	})
}

// unwrapExtended returns the JSON of the value that MongoDB's extended JSON wraps in an object, with a date as ISO text. Any other value stays as it is.
func unwrapExtended(value string) string {
	if !strings.HasPrefix(value, `{"$`) {
		return value
	}
	members := gjson.Parse(value).Map()
	for name, wrapped := range members {
		switch {
		case len(members) > 1:
		case name == "$date" && wrapped.Type != gjson.String:
			millis := gjson.Parse(unwrapExtended(wrapped.Raw)).Int()
			return strconv.Quote(time.UnixMilli(millis).UTC().Format(time.RFC3339Nano))
		case slices.Contains([]string{"$date", "$oid", "$numberLong", "$numberDecimal", "$numberDouble", "$symbol"}, name):
			return wrapped.Raw
		}
	}
	return value
}

// step leads to an object's member, or else to an array's element by its index from 0.
type step struct {
	member  string
	index   int64
	isIndex bool
}

func descend(document string, path ...step) (string, error) {
	value := gjson.Parse(document)
	for _, s := range path {
		switch {
		case s.isIndex && value.IsArray() && s.index >= 0:
			value = value.Get(strconv.FormatInt(s.index, 10))
		case !s.isIndex && value.IsObject():
			value = value.Get(gjson.Escape(s.member))
		default:
			return "", errNoResult
		}
	}
	if !value.Exists() {
		return "", errNoResult
	}
	return value.Raw, nil
}

var pathStep = regexp.MustCompile(`^(?:\.([\pL\pN_$]+)|\."([^"]*)"|\['([^']*)'\]|\["([^"]*)"\]|\[(\d{1,9})\])`)

func parsePath(text string) (path []step, err error) {
	rest, isRooted := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(text), "lax "), "$")
	for m := pathStep.FindStringSubmatch(rest); m != nil; m = pathStep.FindStringSubmatch(rest) {
		index, notIndex := strconv.ParseInt(m[5], 10, 64)
		path, rest = append(path, step{strings.Join(m[1:5], ""), index, notIndex == nil}), rest[len(m[0]):]
	}
	if !isRooted || rest != "" {
		return nil, fmt.Errorf(`%q is no path to one value, such as '$.tags[0]' or '$."first name"'`, text)
	}
	return path, nil
}

// subscriptJSON counts an array's elements from 1, as SQL does.
func subscriptJSON(document, index *Value, byName bool) (v *Value) {
	if byName {
		v = apply2(textType, document, index, func(s, member string) (string, error) { return descend(s, step{member: member}) })
	} else {
		v = apply2(textType, document, index, func(s string, place int64) (string, error) { return descend(s, step{index: place - 1, isIndex: true}) })
	}
	v.isJSON = true
	return v
}
