package factory

import (
	"context"

	"lakesync/actions/maintain"
	"lakesync/cdc/postgres"
)

var dropJob = maintenanceCommand("drop_job", "Remove a job's record, cache and replication slot; its tables stay",
	"--database ods --job_name shop", func(m *maintenance) {
		var name string
		source := &postgresLayer{sync: &syncLayer{}}
		sourceConf := source.options()[0]
		sourceConf.required, sourceConf.conf.isOptional = false, true
		sourceConf.usage = "As the job had it. The slot is then dropped too, and the publication unless `publication.name` names it."
		m.own = []option{
			m.databaseOption(), {name: "job_name", value: "NAME", required: true, set: into(&name, jobName), usage: "The job, as `status` names it."}, sourceConf,
		}
		m.job = func() (maintain.Job, error) {
			if source.host == "" {
				return maintain.DropJob(name, nil), nil
			}
			source.sync.job.Log = m.console.Log
			err := source.finish()
			drop := func(ctx context.Context) ([]string, error) { return postgres.DropSlot(ctx, source.source) }
			return maintain.DropJob(name, &maintain.Slot{Name: source.source.Slot, Drop: drop}), err
		}
	})
