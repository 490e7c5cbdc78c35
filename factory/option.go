package factory

import (
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"

	"lakesync/schema"
)

// option declares a flag, or a key of a *_conf flag.
type option struct {
	name    string
	aliases []string
	// value stands for the value in help.
	value    string
	usage    string
	fallback string // is set when the option is not given
	required bool
	repeats  bool
	// secret lets a key's value come from a file, which the key with fileSuffix names.
	secret bool
	// applies, if set, says whether the option has a meaning, given those before it.
	applies func() bool
	// set takes one value. Without it and conf, the option has no meaning here.
	set  func(value string) error
	conf *conf
}

// boolean is the value of an option that may stand alone.
const boolean = "BOOL"

const fileSuffix = "-file"

// conf declares the keys of a *_conf flag. Its patterns are path.Match's.
type conf struct {
	keys []option
	// respell, if set, turns the other spellings of a family of keys into ours.
	respell func(key string) string
	// meaningless are the keys that Paimon knows and that make no difference here.
	meaningless []string
	// refused maps the keys that would change contents or security to advice.
	// They are matched in lower case.
	refused map[string]string
	// passed are handed to pass as they are.
	passed   []string
	passedTo string
	pass     func(key, value string) error
	// commaList lets one value hold several pairs.
	commaList bool
	// isOptional means that keys are required only once any is given.
	isOptional bool
}

// notes is what the user should know about options that were accepted.
type notes struct {
	meaningless []string
	unknown     []unknownKey
	notices     []string
}

// unknownKey is one of a conf flag. Its suggestion is as suggest gives it.
type unknownKey struct{ flag, key, suggestion string }

func (n *notes) log(log *slog.Logger) {
	if n.meaningless != nil {
		log.Info("these options have no meaning here", "options", strings.Join(n.meaningless, ", "))
	}
	for _, u := range n.unknown {
		log.Warn("ignoring the unknown key " + u.key + " of " + u.flag + u.suggestion)
	}
	for _, notice := range n.notices {
		log.Warn(notice)
	}
}

func (o option) isCalled(name string) bool { return name == o.name || slices.Contains(o.aliases, name) }

func names(options []option) []string {
	list := make([]string, len(options))
	for i, o := range options {
		list[i] = o.name
	}
	return list
}

// apply sets the option, which messages call label, and returns the problems.
func (o option) apply(label string, values []string, notes *notes) (problems []string) {
	switch {
	case len(values) == 0 && o.required:
		return []string{label + " is required"}
	case o.conf != nil && o.conf.isOptional && len(values) == 0:
		return nil
	case o.conf != nil:
		return o.conf.apply(label, values, notes)
	case len(values) > 1 && !o.repeats:
		return []string{label + " is given more than once"}
	case o.set == nil, o.applies != nil && !o.applies():
		if len(values) > 0 {
			notes.meaningless = append(notes.meaningless, o.name)
		}
		return nil
	case len(values) == 0 && o.fallback != "":
		values = []string{o.fallback}
	}
	for _, value := range values {
		if err := o.set(value); err != nil {
			problems = append(problems, strings.Replace(fmt.Sprintf("%s: %v", label, err), label+": "+label, label, 1))
		}
	}
	return problems
}

func splitPair(pair string) (key, value string, ok bool) {
	key, value, ok = strings.Cut(pair, "=")
	key = strings.TrimSpace(key)
	return key, strings.TrimSpace(value), ok && key != ""
}

func matchesAny(patterns []string, key string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, strings.ReplaceAll(key, "/", "."))
		return matched
	})
}

func (c *conf) apply(flag string, pairs []string, notes *notes) (problems []string) {
	if c.commaList && len(pairs) > 0 {
		pairs = strings.Split(strings.Join(pairs, ","), ",")
	}
	given := map[string]string{} // the last value of a key wins
	for _, pair := range pairs {
		key, value, ok := splitPair(pair)
		if !ok {
			problems = append(problems, flag+" takes key=value")
			continue
		}
		key, value, err := c.resolve(key, value)
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s %s: %v", flag, key, err))
			continue
		}
		given[key] = value
	}
	for _, o := range c.keys {
		var values []string
		if value, ok := given[o.name]; ok {
			values = []string{value}
		}
		delete(given, o.name)
		problems = append(problems, o.apply(flag+" "+o.name, values, notes)...)
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if err := c.applyUndeclared(flag, key, given[key], notes); err != nil {
			problems = append(problems, fmt.Sprintf("%s %s: %v", flag, key, err))
		}
	}
	return problems
}

// resolve returns a key by its own name, and reads the file of a secret.
func (c *conf) resolve(key, value string) (string, string, error) {
	if c.respell != nil {
		key = c.respell(key)
	}
	for _, o := range c.keys {
		stem, fromFile := strings.CutSuffix(key, fileSuffix)
		switch {
		case o.isCalled(key) && o.value == "DURATION":
			return o.name, withUnitOfKey(key, value), nil
		case o.isCalled(key):
			return o.name, value, nil
		case fromFile && o.secret && o.isCalled(stem):
			secret, err := readSecret(value)
			return o.name, secret, err
		}
	}
	return key, value, nil
}

func (c *conf) applyUndeclared(flag, key, value string, notes *notes) error {
	for _, pattern := range slices.Sorted(maps.Keys(c.refused)) {
		if matchesAny([]string{pattern}, strings.ToLower(key)) {
			return fmt.Errorf("lakesync does not implement it, and ignoring the key could change the result, so remove the key; %s", c.refused[pattern])
		}
	}
	// Before the wildcards, which would take in a misspelled key of their family.
	if meant := c.nearKey(key); meant != "" {
		return fmt.Errorf("there is no such key; did you mean %s?", meant)
	}
	switch {
	case matchesAny(c.passed, key):
		return c.pass(key, value)
	case matchesAny(c.meaningless, key):
		notes.meaningless = append(notes.meaningless, key)
	default:
		known := append(names(c.keys), slices.DeleteFunc(slices.Clone(c.meaningless), func(k string) bool { return strings.Contains(k, "*") })...)
		notes.unknown = append(notes.unknown, unknownKey{flag, key, suggest("", key, known)})
	}
	return nil
}

// nearKey returns the key with an effect that an undeclared one is a misspelling of, or "".
func (c *conf) nearKey(key string) string {
	if slices.Contains(c.meaningless, key) || slices.Contains(c.passed, key) {
		return ""
	}
	var known []string
	for _, o := range c.keys {
		known = append(append(known, o.name), o.aliases...)
		if o.secret {
			known = append(known, o.name+fileSuffix)
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(c.refused)) {
		if !strings.Contains(pattern, "*") {
			known = append(known, pattern)
		}
	}
	inFamily := matchesAny(c.passed, key) || matchesAny(c.meaningless, key)
	for _, name := range known {
		// sslMode is meant as jdbc.properties.sslMode.
		lacksPrefix := !inFamily && strings.HasSuffix(strings.ToLower(name), "."+strings.ToLower(key))
		if lacksPrefix || schema.IsNear(key, name) {
			return name
		}
	}
	return ""
}
