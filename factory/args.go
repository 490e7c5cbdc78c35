package factory

import (
	"slices"
	"strings"

	"lakesync/schema"
)

// flagName returns the name in "-name", "--name" or "--name=value" with
// underscores for hyphens, or "" if arg is no flag.
func flagName(arg string) string {
	name, isFlag := strings.CutPrefix(arg, "-")
	if !isFlag {
		return ""
	}
	name, _, _ = strings.Cut(strings.TrimPrefix(name, "-"), "=")
	return strings.ReplaceAll(name, "-", "_")
}

// canonical rewrites each flag, however Paimon lets it be spelled, as --name=value.
func canonical(args []string, options []option) ([]string, error) {
	find := func(arg string) int {
		return slices.IndexFunc(options, func(o option) bool { return o.isCalled(flagName(arg)) })
	}
	var flags []string
	for previous := "the action"; len(args) > 0; args = args[1:] {
		i := find(args[0])
		switch {
		case flagName(args[0]) == "":
			// Not quoted back: it may be the rest of a password.
			return nil, schema.Usagef("a stray argument follows %s; quote a value that has spaces, and give each key=value its own flag", previous)
		case i < 0:
			name, _, _ := strings.Cut(args[0], "=")
			return nil, schema.Usagef("unknown flag %s%s", name, suggest("--", flagName(name), names(options)))
		}
		o := options[i]
		previous = "--" + o.name
		_, value, joined := strings.Cut(args[0], "=")
		switch valueFollows := len(args) > 1 && find(args[1]) < 0 && !strings.HasPrefix(args[1], "--"); {
		case joined:
		case valueFollows:
			value, args = args[1], args[1:]
		case o.value == boolean:
			value = "true"
		default:
			return nil, schema.Usagef("%s needs a value: %s", previous, o.value)
		}
		flags = append(flags, previous+"="+value)
	}
	return flags, nil
}

// suggest names the candidate nearest to a misspelled name, if any is near.
func suggest(prefix, name string, candidates []string) string {
	nearest := schema.Nearest(name, candidates)
	if nearest == "" {
		return ""
	}
	return " (did you mean " + prefix + nearest + "?)"
}
