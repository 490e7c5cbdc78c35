package recount

import (
	"cmp"
	"time"
)

// doubt rates the window of a snapshot. It only decides which snapshot is scanned, and never a count.
type doubt struct {
	// stubborn counts the values that a scan will probably leave unsettled.
	stubborn int
	// transactions counts those in the window that change an unsettled value. With none, a scan settles all.
	transactions int
}

func (d doubt) compare(other doubt) int {
	return cmp.Or(cmp.Compare(d.stubborn, other.stubborn), cmp.Compare(d.transactions, other.transactions))
}

// doubtOf expects a scan to see none of the transactions, since a commit is logged well before it shows.
// The scan then rules out bases below a value's likely one unless the window adds rows, and those above unless it removes some.
func doubtOf(doubtful []transaction) (d doubt) {
	added, stubborn := map[*value]int64{}, map[*value]bool{}
	for _, txn := range doubtful {
		d.transactions += min(len(txn), 1)
		for v, rows := range txn {
			added[v] += rows
			if added[v] > 0 && v.least < v.likely || added[v] < 0 && v.most > v.likely {
				stubborn[v] = true
			}
		}
	}
	d.stubborn = len(stubborn)
	return d
}

// search chooses among snapshots that come one after another.
type search struct {
	began time.Time
	limit time.Duration
	best  doubt
}

func newSearch(limit time.Duration) *search {
	return &search{began: time.Now(), limit: limit, best: doubt{stubborn: unbounded}}
}

// accepts takes a snapshot without doubt at once. Of others, it asks the less, the nearer its time limit comes.
func (s *search) accepts(d doubt) bool {
	if d.compare(s.best) < 0 {
		s.best = d
	}
	switch elapsed := time.Since(s.began); {
	case d.transactions == 0, elapsed >= s.limit:
		return true
	case elapsed >= s.limit*3/4:
		return d.stubborn == s.best.stubborn
	default:
		return elapsed >= s.limit/2 && d == s.best
	}
}
