package factory

import (
	"os"

	"lakesync/actions/erase"
	"lakesync/actions/maintain"
	"lakesync/schema/expression"
)

var eraseRows = maintenanceCommand("erase", "Remove every stored byte of some deleted rows from a target and all that is derived from it",
	oneTable+` --where "id = 17"`, func(m *maintenance) {
		where := erase.Condition{Key: []byte(os.Getenv(keyVariable))}
		dryRun := m.dryRunOption()
		dryRun.usage = "Count what would be erased, and change nothing."
		m.onTable(nil,
			option{name: "where", value: "CONDITION", required: true, set: into(&where.Expression, expression.Parse),
				usage: "The rows, as a condition in SQL on the target's columns. Every version of a row goes if any version meets it."},
			keyOption(&where.Key), dryRun)
		m.job = func() (maintain.Job, error) { return erase.Rows(m.table, where), nil }
	})
