package factory

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"lakesync/lakehouse/store"
	"lakesync/schema"
)

// into returns the setter that parses a value and stores it.
func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

// appending is into for an option that repeats.
func appending[T any](list *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		item, err := parse(text)
		*list = append(*list, item)
		return err
	}
}

// byKey is into for an option that repeats as key=value.
func byKey[T any](m *map[string]T, foldKey func(string) string, parse func(string) (T, error)) func(string) error {
	return func(pair string) (err error) {
		key, value, ok := splitPair(pair)
		if !ok {
			return fmt.Errorf("%q is not of the form name=value", pair)
		}
		if *m == nil {
			*m = map[string]T{}
		}
		(*m)[foldKey(key)], err = parse(value)
		return err
	}
}

// given is parse for an option whose absence has to show.
func given[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

func anyText(text string) (string, error) { return text, nil }

func someText(text string) (string, error) {
	if text == "" {
		return "", errors.New("it cannot be empty")
	}
	return text, nil
}

func nameList(text string) ([]string, error) {
	list := schema.SplitList(text)
	if len(schema.Distinct(list)) < len(list) {
		return nil, fmt.Errorf("%q has a name twice; list each name once", text)
	}
	return list, nil
}

// oneOf parses a word, in any case.
func oneOf[T any](choices map[string]T) func(string) (T, error) {
	return func(text string) (T, error) {
		choice, ok := choices[strings.ToLower(text)]
		if !ok {
			return choice, fmt.Errorf("%q is not one of %s", text, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
		}
		return choice, nil
	}
}

var (
	truth   = oneOf(map[string]bool{"true": true, "false": false})
	untruth = oneOf(map[string]bool{"true": false, "false": true})
)

// only accepts the one value that lakesync implements.
func only(value, advice string) func(string) error {
	return func(text string) error {
		if !strings.EqualFold(text, value) {
			return fmt.Errorf("it can only be %s; %s", value, advice)
		}
		return nil
	}
}

func number[T ~int | ~int16 | ~int32 | ~int64 | ~uint32](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
		}
		return T(n), nil
	}
}

func pattern(option string) func(string) (*schema.Pattern, error) {
	return func(text string) (*schema.Pattern, error) { return schema.ParsePattern(option, text) }
}

// blankLines are those at the end of a file. Spaces on a secret's own line are part of it.
var blankLines = regexp.MustCompile(`[\r\n]\s*$`)

func readSecret(file string) (string, error) {
	content, err := store.ReadUserFile(file)
	return blankLines.ReplaceAllString(string(content), ""), err
}

// clockTime parses Paimon's spelling of a time, in the local zone.
func clockTime(text string) (time.Time, error) {
	for _, layout := range []string{time.DateTime, time.DateOnly, time.RFC3339} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time such as '2031-05-09 07:08:09'", text)
}

func listenAddress(text string) (string, error) {
	_, port, err := net.SplitHostPort(text)
	if _, failure := number(0, 65535)(port); err != nil || failure != nil {
		return "", fmt.Errorf("%q is not an address such as 127.0.0.1:9464, or :9464 for every interface", text)
	}
	return text, nil
}
