package schema

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPatternsMatchWholeNames(t *testing.T) {
	names := []string{"orders", "orders_1", "old_orders", "a.b", "axb", "订单", "orders\n"}
	for text, want := range map[string][]string{
		`orders`:              {"orders"},
		`orders|a.b`:          {"orders", "a.b", "axb"},
		`(?!old).*orders.*`:   {"orders", "orders_1"},
		`orders_[\p{Digit}x]`: {"orders_1"},
		`\Qa.b`:               {"a.b"},
		`orders_\d++`:         {"orders_1"},
		`\w{2}`:               nil, // ASCII only, as in Java
		`glob:orders_?, a.*`:  {"orders_1", "a.b"},
		`glob:{old,new}_*,订单`: {"old_orders", "订单"},
		QuotePattern("a.b"):   {"a.b"},
	} {
		p, err := ParsePattern("--x", text)
		require.NoError(t, err, text)
		got, err := p.Filter(names)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
}

func TestInvalidPatterns(t *testing.T) {
	for text, want := range map[string]string{`a)|(b`: "not a valid regular expression", `*x`: "write 'glob:*x'", `glob:[a`: "not a valid glob", `[a-z&&[^x]]`: "look-ahead"} {
		_, err := ParsePattern("--x", text)
		assert.ErrorContains(t, err, want)
	}
}

func TestRunawayPatternIsRefused(t *testing.T) {
	p, err := ParsePattern("--x", `(?=(a|aa|a?)+\1+b)(.*)*c`)
	require.NoError(t, err)
	_, err = p.Match(strings.Repeat("a", 63) + "c")
	assert.ErrorContains(t, err, "too costly")
}
