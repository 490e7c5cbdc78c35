package simulation

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"lakesync/cdc/cdctest"
	"lakesync/schema"
	"lakesync/schema/transform"
)

// stages say what the job does to the rows of every table.
type stages struct {
	// Filters leaves out a third of the stamps, so that updates take rows out and bring them back. Computes adds a column.
	Filters, Computes bool
}

var allStages = []stages{{}, {Filters: true}, {Computes: true}, {Filters: true, Computes: true}}

// apply returns what a target has of a source's row, or nil.
func (s stages) apply(values cdctest.Row) cdctest.Row {
	switch {
	case values == nil, values[key] >= firstGuest, s.Filters && values[stamp]%3 == 1:
		return nil
	case s.Computes:
		return values.With("sum", values[stamp]+values[key])
	}
	return values
}

func (s stages) rules() (rules transform.Rules) {
	if s.Filters {
		rules.Filters = append(rules.Filters, must(transform.ParseFilter(".*=v % 3 <> 1")))
	}
	if s.Computes {
		rules.Projections = append(rules.Projections, must(transform.ParseProjection(".*=*, v + id AS `sum`")))
	}
	return rules
}

// secondSuffix ends the name of each table's second target, if the job fans out.
const secondSuffix = "_too"

func sourceTableOf(target string) string { return strings.TrimSuffix(target, secondSuffix) }

func (o options) naming() (naming schema.Naming) {
	if o.FansOut {
		naming.Routes = []schema.RouteRule{must(schema.ParseRoute(`.*\.(.*)=$1`)), must(schema.ParseRoute(`.*\.(.*)=$1` + secondSuffix))}
	}
	return naming
}

// restage starts the job again with other stages.
func (w *world) restage(random *rand.Rand) string {
	if !w.options.Restages {
		return ""
	}
	w.stopAll()
	defer w.lake.lock()()
	w.log.interrupt()
	w.monitor.model.stages = pick(random, allStages...)
	return fmt.Sprintf("the job is stopped, and gets the stages %+v", w.monitor.model.stages)
}
