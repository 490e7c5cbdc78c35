package factory

import "lakesync/actions/maintain"

var dropShard = maintenanceCommand("drop_shard", "Remove the rows that a merged target keeps of a source table that is gone",
	oneTable+" --source shop_1.orders", func(m *maintenance) {
		var source string
		m.onTable(func() maintain.Task { return maintain.DropShard(source) },
			option{name: "source", value: "NAME", required: true, set: into(&source, someText), usage: "The shard, as `status` names it."},
			m.dryRunOption())
	})
