package factory

import (
	"slices"
	"time"

	"lakesync/actions"
	"lakesync/lakehouse"
)

var lakeStatus = command{
	name: "status", summary: "Tell how each job and its tables stand, from the lake alone",
	example: "lakesync status --warehouse ./lake --database ods --max_lag 15min",
	factory: func() factory {
		action := &actions.Status{}
		l := &look{action: func(lake lakehouse.Config, out actions.Output) actions.Action {
			action.Lake, action.Output = lake, out
			return action
		}}
		l.own = []option{
			{name: "job_name", value: "NAME", set: into(&action.Job, jobName), usage: "The only job to tell of."},
			maxLagOption(&action.MaxLag),
		}
		return l
	},
}

func maxLagOption(maxLag *time.Duration) option {
	return option{name: "max_lag", value: "DURATION", set: into(maxLag, duration), usage: "Exit with 1 if a table is further behind its source, or is being copied."}
}

var show = command{
	name: "show", summary: "Print a table's columns, snapshots and first rows",
	example: "lakesync show --warehouse ./lake --database ods --table orders",
	factory: func() factory {
		action := &actions.Show{}
		l := &look{action: func(lake lakehouse.Config, out actions.Output) actions.Action {
			action.Lake, action.Output = lake, out
			return action
		}}
		l.own = []option{
			{name: "table", value: "NAME", required: true, set: into(&action.Table, someText), usage: "The table."},
			{name: "limit", value: "N", fallback: "10", set: into(&action.Limit, number(0, 10_000)), usage: "How many rows to print."},
		}
		return l
	},
}

// look is the factory of an action that only reads the lake.
type look struct {
	lakeLayer
	own    []option
	action func(lakehouse.Config, actions.Output) actions.Action
}

func (l *look) options() []option {
	return slices.Concat(l.warehouseOptions(), []option{l.databaseOption()}, l.own, l.processOptions())
}

func (l *look) build(out *actions.Output, _ *actions.Console) (actions.Action, error) {
	if err := l.finish(); err != nil {
		return nil, err
	}
	l.shareMemory(1)
	l.lake.ReadOnly, l.lake.Cores, out.JSON = true, usualCores(), l.asJSON
	return l.action(l.lake, *out), nil
}
