package factory

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
)

// printVersion tells what Go has stamped from git: the tag, or else the commit's time and hash.
func printVersion(out io.Writer) error {
	build, _ := debug.ReadBuildInfo() // every build of a module has it
	_, err := fmt.Fprintf(out, "lakesync %s (%s, %s/%s)\n", build.Main.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

// documented returns the options that users are told of. The others exist only
// to be accepted from Paimon's command lines, or to be refused with advice.
func documented(options []option) []option {
	return slices.DeleteFunc(slices.Clone(options), func(o option) bool { return o.usage == "" })
}

// describe returns the option's usage, with all that its declaration adds.
func (o option) describe() string {
	text := o.usage
	if o.required {
		text += " Required."
	}
	if o.repeats {
		text += " Repeatable."
	}
	if o.secret {
		text += " Or `" + o.name + fileSuffix + "`."
	}
	if o.fallback != "" {
		text += " Default `" + o.fallback + "`."
	}
	for _, alias := range o.aliases {
		text += " Also `" + alias + "`."
	}
	return text
}

// commonFlags are those that most command lines have.
var commonFlags = []string{
	"warehouse", "database", "table", "including_tables", "excluding_tables", "until", "dry_run", "repair", "commit_interval", "recopy", "catalog_conf", "metrics_addr", "max_lag", "output",
}

// commonFirst also counts the required flags, and those that the action's example has, as common.
func commonFirst(options []option, example string) (common, others []option) {
	for _, o := range options {
		if o.required || slices.Contains(commonFlags, o.name) || slices.Contains(strings.Fields(example), "--"+o.name) {
			common = append(common, o)
		} else {
			others = append(others, o)
		}
	}
	return common, others
}

// helpTemplate returns an action's help, as a template for urfave/cli.
func helpTemplate(c command, options []option) string {
	var help strings.Builder
	section := func(title, prefix, separator string, options []option) {
		if len(options) > 0 {
			fmt.Fprintf(&help, "\n%s:\n", title)
		}
		for _, o := range documented(options) {
			text := wordwrap.WrapString(strings.ReplaceAll(o.describe(), "`", ""), 90)
			fmt.Fprintf(&help, "  %s%s%s%s\n      %s\n", prefix, o.name, separator, o.value, strings.ReplaceAll(text, "\n", "\n      "))
		}
	}
	fmt.Fprintf(&help, "%s.\n\nExample:\n  %s\n", c.summary, strings.ReplaceAll(c.example, "\n", "\n  "))
	common, others := commonFirst(documented(options), c.example)
	section("Common flags", "--", " ", common)
	section("Other flags", "--", " ", others)
	for _, o := range options {
		if o.conf != nil && (o.name == "catalog_conf" || c.readsSource()) {
			section("Keys of --"+o.name, "", "=", o.conf.keys)
		}
	}
	return help.String()
}
