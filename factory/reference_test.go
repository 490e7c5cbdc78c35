package factory

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var rewrite = flag.Bool("rewrite", false, "write the reference page, rather than compare it")

func TestReferencePage(t *testing.T) {
	const path, marker = "../docs/reference.md", "<!-- The rest is written by \"make docs\". -->\n"
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	byHand, _, found := strings.Cut(string(page), marker)
	require.True(t, found)
	want := byHand + marker + reference()
	if *rewrite {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o600))
	} else {
		assert.Equal(t, want, string(page), `run "make docs"`)
	}
	for _, c := range registry {
		for _, o := range documented(c.factory().options()) {
			assert.Contains(t, want, "`--"+o.name+" ")
			for _, key := range documented(cmp.Or(o.conf, &conf{}).keys) {
				assert.Contains(t, want, "`"+key.name+"=")
			}
		}
	}
}

// rows spells each option as a line of a table.
func rows(options []option, prefix, separator string) (lines []string) {
	for _, o := range documented(options) {
		lines = append(lines, fmt.Sprintf("| `%s%s%s%s` | %s |\n", prefix, o.name, separator, strings.ReplaceAll(o.value, "|", `\|`), o.describe()))
	}
	return lines
}

func optionTable(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\n| Option | Meaning |\n|---|---|\n" + strings.Join(lines, "")
}

// reference lists each flag once, with the largest family of actions that all have it.
func reference() string {
	commands := slices.DeleteFunc(slices.Clone(registry), func(c command) bool { return strings.Contains(c.name, "_verify_") || c.takesFile })
	// The actions without a lake come after those whose confs they share.
	commands = slices.DeleteFunc(commands, func(c command) bool { return c.name == mysqlSyncKafka.name || c.name == kafkaStatus.name })
	commands = append(commands, mysqlSyncKafka, kafkaStatus)
	left := map[string][]string{}
	for _, c := range commands {
		left[c.name] = rows(c.factory().options(), "--", " ")
	}
	var page string
	for _, family := range [][2]string{
		{"every action", "."}, {"every sync", "_sync_"}, {"every action with a lake", "^[^mk]|_(database|table)$"}, {"every sync into a lake", "_sync_(database|table)"},
		{"every `*_sync_database`", "_sync_database"}, {"every `*_sync_table`", "_sync_table"},
	} {
		members := slices.DeleteFunc(slices.Sorted(maps.Keys(left)), func(name string) bool { return !regexp.MustCompile(family[1]).MatchString(name) })
		shared := slices.DeleteFunc(slices.Clone(left[members[0]]), func(line string) bool {
			return slices.ContainsFunc(members, func(name string) bool { return !slices.Contains(left[name], line) })
		})
		for _, name := range members {
			left[name] = slices.DeleteFunc(left[name], func(line string) bool { return slices.Contains(shared, line) })
		}
		page += "\n## Flags of " + family[0] + "\n" + optionTable(shared)
	}
	for _, c := range commands {
		page += fmt.Sprintf("\n## `%s`\n\n%s.\n\n```sh\n%s\n```\n%s", c.name, c.summary, c.example, optionTable(left[c.name]))
	}
	page += fmt.Sprintf("\n## `%s`\n\n%s. `%s` compares its targets with their sources. Both take the flags of a sync, and these.\n\n```sh\n%s\n```\n%s",
		pipelineSync.name, pipelineSync.summary, pipelineVerify.name, pipelineSync.example, optionTable(rows(flinkOptions(), "--", " ")))
	return page + confKeys(commands)
}

// confKeys lists those of each conf. Where a later action's differ, it adds only what is new.
func confKeys(commands []command) (page string) {
	listed := map[string][]string{}
	code := func(keys []string) string { return "`" + strings.Join(keys, "`, `") + "`" }
	for _, c := range commands {
		for _, o := range c.factory().options() {
			if o.conf == nil {
				continue
			}
			fresh := slices.DeleteFunc(rows(o.conf.keys, "", "="), func(line string) bool { return slices.Contains(listed[o.name], line) })
			if listed[o.name] == nil {
				page += "\n## Keys of `--" + o.name + "`\n" + optionTable(fresh)
				if o.conf.passed != nil {
					page += fmt.Sprintf("\nPassed on to %s: %s.\n", o.conf.passedTo, code(o.conf.passed))
				}
				page += "\nAccepted with a notice, and without effect: " + code(o.conf.meaningless) + ".\n"
				if len(o.conf.refused) > 0 {
					page += "\nRefused: " + code(slices.Sorted(maps.Keys(o.conf.refused))) + ".\n"
				}
			} else if len(fresh) > 0 {
				page += "\n## Further keys of `--" + o.name + "` in `" + c.name + "`\n" + optionTable(fresh)
			}
			listed[o.name] = append(listed[o.name], fresh...)
		}
	}
	return page
}
