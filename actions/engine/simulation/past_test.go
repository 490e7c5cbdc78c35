package simulation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"lakesync/actions/engine/config"
	"lakesync/actions/engine/state"
	"lakesync/actions/erase"
	"lakesync/cdc/cdctest"
	"lakesync/lakehouse"
	"lakesync/schema"
	"lakesync/schema/expression"
)

// The checks in this file are of what a job keeps of the past: tombstones and histories, and of its erasure.

// keyed matches the targets that can have those.
const keyed = "(customers|orders|items|notes|memos|events)(_too)?"

func (m model) keepsPast(target string) bool { return sourceTableOf(target) != clicks.Table }

// stretch is a part of the logs over which a target has had every change from the log. It begins and ends at consistent commits.
type stretch struct {
	from, to positions
	// began is when the first was made. What a comparison has found by then may be dated as late.
	began time.Time
	// interruptions is the recorder's count, and recopies the target's, at its beginning.
	interruptions, recopies int
}

// isInterruption reports whether a line of a job's log tells that some rows will not come from the source's log.
func isInterruption(line string) bool {
	return slices.ContainsFunc([]string{"comparing the table", "copying the table again", "found a new table", "following a renamed", "moving the rows", "synced no more", "building the wide table"},
		func(text string) bool { return strings.Contains(line, text) }) || strings.Contains(line, "to_copy=") && !strings.Contains(line, "to_copy=0")
}

// extendStretch takes a consistent commit, and returns the stretch that ends with it.
func (m *monitor) extendStretch(target string, at positions) stretch {
	next := stretch{from: at, to: at, began: time.Now(), interruptions: m.log.interrupted(), recopies: storedIn[state.Target](m.lake.tables[target]).Recopies}
	if last, isKnown := m.stretches[target]; isKnown && last.interruptions == next.interruptions && last.recopies == next.recopies {
		next.from, next.began = last.from, last.began
	}
	m.stretches[target] = next
	return next
}

// checkPast takes a consistent commit of a target.
func (m *monitor) checkPast(target string, rows []row, at positions) {
	if !m.model.keepsPast(target) {
		return
	}
	s := m.extendStretch(target, at)
	origins := slices.DeleteFunc(m.model.origins(target), func(o origin) bool {
		_, isFollowed := s.from[o.server]
		return !isFollowed || o.isGoneAfter(s.from[o.server])
	})
	for _, o := range origins {
		if m.model.options.SoftDeletes && target != wideName {
			m.checkTombstones(o, rows, s)
		}
		if m.model.options.History && (target != wideName || len(m.model.servers) == 1) {
			m.checkVersions(o, m.currentRows(target+state.HistorySuffix, historyIsModel), s)
		}
	}
}

func (o origin) own(rows []row) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return cmp.Or(r["_source"], o.label) != o.label })
}

// stampsAt returns those of the rows that a target should have at a position, by key.
func (m model) stampsAt(o origin, position int) map[string]string {
	stamps := map[string]string{}
	for _, values := range o.history[position].Tables[o.name].Rows {
		if values = m.expected(o.target, values, position); values != nil {
			stamps[modelRow(values)[key]] = modelRow(values)[stamp]
		}
	}
	return stamps
}

func (m model) admits(o origin, values cdctest.Row) bool {
	return m.stages.apply(values) != nil && !m.rejects(o.target, values)
}

// checkTombstones finds a row that the stretch has taken out of a target, and that is not there with its last values and the time of that.
func (m *monitor) checkTombstones(o origin, rows []row, s stretch) {
	want, live := map[string]row{}, m.model.stampsAt(o, s.from[o.server])
	for position := s.from[o.server] + 1; position <= s.to[o.server]; position++ {
		for _, c := range o.history[position].Changes {
			if c.Table == o.name && m.model.admits(o, c.New) {
				live[modelRow(c.New)[key]] = modelRow(c.New)[stamp]
			}
		}
		next := m.model.stampsAt(o, position)
		for id, last := range live {
			want[id] = row{stamp: last, "_deleted_at": fmt.Sprint(o.history[position].Time().UnixMicro())}
		}
		maps.DeleteFunc(want, func(id string, _ row) bool { return next[id] != "" })
		live = next
	}
	got := map[string]row{}
	for _, r := range o.own(rows) {
		if got[r[key]] != nil {
			m.log.violate(deletedRowsStay, "%s has the key %s twice", o.target, r[key])
		}
		got[r[key]] = r
	}
	for id, tombstone := range want {
		if r := got[id]; r[schema.DeletedColumn] != "true" || r[stamp] != tombstone[stamp] || r["_deleted_at"] != tombstone["_deleted_at"] {
			m.log.violate(deletedRowsStay, "after %v to %v, %s has (%s) for the key %s of %s, and not (%s)", s.from, s.to, o.target, r, id, o.label, tombstone)
		}
	}
}

func number(r row, column string) int64 { return must(strconv.ParseInt(r[column], 10, 64)) }

// checkVersions holds the history against the model after each transaction of the stretch.
func (m *monitor) checkVersions(o origin, versions []row, s stretch) {
	versions = o.own(versions)
	for position := s.from[o.server] + 1; position <= s.to[o.server]; position++ {
		at := o.history[position].Time().UnixMicro()
		if at <= s.began.UnixMicro() || position+1 < len(o.history) && o.history[position+1].Time().UnixMicro() == at {
			continue
		}
		got := map[string]string{}
		for _, v := range versions {
			if number(v, schema.ValidFromColumn) <= at && (v[schema.ValidToColumn] == "" || at < number(v, schema.ValidToColumn)) {
				got[v[key]] += v[stamp]
			}
		}
		if want := m.model.stampsAt(o, position); !maps.Equal(got, want) {
			m.log.violate(historyIsModel, "as of %s:%d, at %d, the history of %s has the stamps %v of %s, and not %v\n%v", o.server, position, at, o.target, got, o.label, want, versions)
		}
	}
}

// checkHistory takes each commit of one.
func (m *monitor) checkHistory(target string) {
	byKey, labelled := map[string][]row{}, 0
	all := m.currentRows(target+state.HistorySuffix, historyIsModel)
	for _, v := range all {
		byKey[v["_source"]+" "+v[key]] = append(byKey[v["_source"]+" "+v[key]], v)
		if v["_source"] != "" {
			labelled++
		}
	}
	// A merged target that is copied again from one table loses the label from its key. The numbers are then of two keys, and may repeat.
	hasOneKey, order := labelled == 0 || labelled == len(all), schema.VersionColumn
	if !hasOneKey {
		order = schema.ValidFromColumn
	}
	for _, versions := range byKey {
		slices.SortFunc(versions, func(a, b row) int {
			return cmp.Or(cmp.Compare(number(a, order), number(b, order)), cmp.Compare(number(a, schema.VersionColumn), number(b, schema.VersionColumn)))
		})
		for i, v := range versions {
			isBackwards := v[schema.ValidToColumn] != "" && number(v, schema.ValidToColumn) < number(v, schema.ValidFromColumn)
			overlaps := i > 0 && (versions[i-1][schema.ValidToColumn] == "" || number(v, schema.ValidFromColumn) < number(versions[i-1], schema.ValidToColumn))
			if isBackwards || overlaps || hasOneKey && number(v, schema.VersionColumn) != int64(i+1) {
				m.log.violate(historyIsModel, "the history of %s has these versions of one key: %v", target, versions)
			}
		}
	}
}

// asMirror returns what a plain target would have in place of some rows of a target or a history.
func asMirror(rows []row) (mirrored []row) {
	for _, r := range rows {
		if r[schema.DeletedColumn] == "true" || r[schema.ValidToColumn] != "" {
			continue
		}
		r = maps.Clone(r)
		maps.DeleteFunc(r, func(column, _ string) bool { return strings.HasPrefix(column, "_") && column != "_source" })
		mirrored = append(mirrored, r)
	}
	return mirrored
}

// A guest is a customer who comes and goes within one step, and is then erased. The model and the reader know of none.
const firstGuest = 1000

func (w *world) eraseGuest(random *rand.Rand) string {
	if w.options.Changelog || w.options.FansOut { // a changelog would have gaps, and a second target would keep the guest
		return ""
	}
	w.stamps++
	guest, server := cdctest.Row{key: firstGuest + w.stamps, stamp: 3 * w.stamps}, w.serverOf(customers)
	server.Transact(0, func(tx cdctest.Tx) { tx.Write(customers, nil, guest) })
	time.Sleep(upTo(random, 3*commitInterval))
	server.Transact(0, func(tx cdctest.Tx) { tx.Write(customers, guest, nil) })
	if w.settle(nil) == "" {
		return ""
	}
	where := erase.Condition{Expression: must(expression.Parse(fmt.Sprint(key, " = ", guest[key])))}
	for try, isDone := 0, false; !isDone && try < 5; try++ {
		p := w.start(2, func(ctx context.Context, job config.Job) error {
			job.Lake.Writer = lakehouse.Action
			_, err := erase.Rows(customers.Table, where)(ctx, job.Lake)
			return err
		})
		if try == 0 && random.IntN(2) == 0 {
			p.crashAfterWrite(1 + upTo(random, 300*time.Millisecond))
		}
		for !p.hasExited() {
			w.transact(random)
			time.Sleep(upTo(random, 100*time.Millisecond))
		}
		p.stop()
		isDone = p.err == nil
		w.log.note("the erasure has ended with %v", p.err)
		// A restart of the job may take up a request for a new copy, which an erasure has to wait for.
		if !isDone && try > 0 && w.settle(nil) == "" {
			return ""
		}
	}
	w.monitor.checkErased(fmt.Sprint(guest[key]))
	return fmt.Sprintf("the customer %d comes, goes and is erased", guest[key])
}

func (m *monitor) checkErased(id string) {
	defer m.lake.lock()()
	for path := range m.lake.files {
		if !strings.HasSuffix(path, ".parquet") || !strings.Contains(path, "/"+customers.Table) {
			continue
		}
		if slices.ContainsFunc(must(parse(m.reader, path, readParquet)), func(r record) bool { return r[keyField] == id }) {
			m.log.violate(erasedIsGone, "%s still has the customer %s", path, id)
		}
	}
}

// keyField is the id of the customers' key, in their target and in their history.
const keyField = 1
