package plan

import (
	"fmt"

	"lakesync/actions/engine/retry"
	"lakesync/actions/engine/state"
	"lakesync/schema"
)

// Rejects counts a target's new rows since it last had enough of them to tell the share that is rejected.
type Rejects struct {
	Rows, Rejected int64
	// Whole means that they are all the rows that the table has.
	Whole bool
}

// Check stops a commit whose share of rejected rows is over a limit, which may be nil. The share is computed
// over at least 100 rows, so a single bad row counts as 1%. A smaller table is judged by its own size.
func (r *Rejects) Check(limit *float64, table string) error {
	const enough = 100
	among := r.Rows
	if !r.Whole {
		among = max(among, enough)
	}
	if limit != nil && float64(r.Rejected) > *limit*float64(among) {
		return retry.Requested(fmt.Errorf("%s would reject %d of %s, which is over --max_rejected_share; none of them is committed. "+
			"Correct the rule, or run once with a higher limit and read the rejected rows in %s", table, r.Rejected, schema.Count(r.Rows, "new row"), state.DeadLetterTable))
	}
	if r.Whole || r.Rows >= enough {
		*r = Rejects{}
	}
	return nil
}
