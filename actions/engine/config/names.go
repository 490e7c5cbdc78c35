package config

import (
	"slices"

	"lakesync/schema"
	"lakesync/schema/join"
)

// Feeds reports whether the job writes a source table to a target.
func (j *Job) Feeds(name schema.Name, target string) bool {
	selected, _ := j.Selection.Match(name) // the listing has met any error
	return selected && j.Naming.Target(name) == target && slices.Contains(j.Naming.Fanned(name), name)
}

// Label names a source table among all of the job's.
func (j *Job) Label(address string, name schema.Name) string {
	if len(j.Sources) > 1 {
		return address + "/" + name.String()
	}
	return name.String()
}

func (j *Job) spellings(name schema.Name) []string {
	return schema.Spellings(name, j.Naming.Target(name))
}

// Recopies reports whether --recopy names a table, by its own name or its target's.
func (j *Job) Recopies(name schema.Name) bool {
	matches, _ := j.Recopy.Filter(j.spellings(name.Original())) // CheckRecopy reports any error
	return len(matches) > 0
}

// HasChangelog reports whether --changelog_tables names a table, by its own name or its target's.
func (j *Job) HasChangelog(name schema.Name) bool {
	matches, _ := j.Changelog.Filter(j.spellings(name)) // CheckNames reports any error
	return len(matches) > 0 && !name.IsWorking()
}

// HasHistory reports whether --history_tables names a table, by its own name or its target's.
func (j *Job) HasHistory(name schema.Name) bool {
	matches, _ := j.History.Filter(j.spellings(name)) // CheckNames reports any error
	return len(matches) > 0 && !name.IsWorking()
}

// IsWide reports whether a name is that of a wide table.
func (j *Job) IsWide(name string) bool {
	return slices.ContainsFunc(j.Wides, func(wide join.Definition) bool { return wide.Name == name })
}

// WideHas reports whether a pattern of tables, which may be nil, matches a wide table.
func (j *Job) WideHas(pattern *schema.Pattern, name string) bool {
	matches, _ := pattern.Filter([]string{name, j.Lake.FullName(name)}) // CheckNames reports any error
	return len(matches) > 0
}

// CheckRecopy fails if --recopy is given, and matches none of the selected tables.
func (j *Job) CheckRecopy(selected []schema.Name) error {
	if j.Recopy == nil {
		return nil
	}
	var names []string
	for _, name := range selected {
		names = append(names, j.spellings(name)...)
	}
	if err := j.Recopy.CheckSpelling(names); err != nil {
		return err
	}
	matches, err := j.Recopy.Filter(names)
	if err == nil && len(matches) == 0 {
		return schema.Usagef("%s matches no selected table%s", j.Recopy, j.Recopy.Suggest(names))
	}
	return err
}

// CheckNames refuses the misspelled names in the job's options, and warns of those that match nothing.
// The check that it returns is for the tables and columns that come later.
func (j *Job) CheckNames(inventory schema.Inventory, earlier ...schema.AcceptedNames) (*schema.NameCheck, error) {
	staged, masked := j.Stages.Patterns()
	for _, wide := range j.Wides {
		inventory.Wides = append(inventory.Wides, wide.Name, j.Lake.FullName(wide.Name))
	}
	check := schema.NewNameCheck(schema.NameOptions{
		Staged: staged, Masked: masked,
		Selection: j.Selection, Naming: j.Naming, Shape: j.Shape, ExcludedColumns: j.ExcludedColumns,
		Changelog: j.Changelog, History: j.History, Recopy: j.Recopy, ChunkColumns: j.ChunkColumns, Unrelated: j.UnrelatedNames,
	}, earlier...)
	warnings, err := check.Check(inventory)
	for _, warning := range warnings {
		j.Log.Warn(warning)
	}
	return check, err
}
