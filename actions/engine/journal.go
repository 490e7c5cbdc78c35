package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/catalog"
	"lakesync/schema"
)

// A journal, of dead letters or of changes, is committed before the targets that
// it tells of, and stores how far it has got for each. After a crash between the
// two commits the log is read again, and the journal skips what it has.

type journal struct {
	*lakehouse.SideTable
	name string
	kind string
}

// journalState is stored in each commit of a journal.
type journalState struct {
	Kind    string                  `json:"journal"`
	Targets map[string]accountState `json:"targets"`
	Repair  repairState             `json:"repair,omitzero"`
}

type accountState struct {
	// Rows counts all that were ever added, so it also shows another run's commit.
	Rows int64 `json:"rows"`
	// Through is by address, since clones share an identity. It has several positions for one only after a failover.
	Through map[string][]json.RawMessage `json:"through,omitempty"`
	// Unaudited is the target's count of that name, as far as a changelog has marked those changes.
	Unaudited int64 `json:"unaudited,omitempty"`
}

// through allows for a job of one server reaching it under any address.
func (a accountState) through(s *server, alone bool) []json.RawMessage {
	for address, positions := range a.Through {
		if address == s.Address() || alone && len(a.Through) == 1 {
			return positions
		}
	}
	return nil
}

// account is one target's part in a journal, or one stream's.
type account struct {
	journal *journal
	name    string
	// servers returns those whose logs bring its rows.
	servers func() []*server
	// tally counts its dead letters.
	tally *tally
	// stored is accountState.Rows, and added counts the rows since.
	stored, added int64
	// nulled counts those of the added letters whose rows were synced.
	nulled    int64
	through   map[*server][]cdc.Position
	changed   bool
	unaudited int64
}

// journalLayout numbers the fields.
func journalLayout(layout schema.Layout) *schema.Layout {
	layout.Mode = schema.Append
	for i := range layout.Fields {
		layout.Fields[i].ID = schema.FieldID(i + 1)
	}
	return &layout
}

func openJournal(ctx context.Context, lake *lakehouse.Lake, name, kind string, layout *schema.Layout) (*journal, error) {
	opened, err := lake.OpenSideTable(ctx, name, layout)
	if err != nil {
		return nil, err
	}
	j := &journal{opened, name, kind}
	if j.Exists() && decodeJournal(j.State()).Kind != kind {
		return nil, fmt.Errorf("cannot write the %s into %s: another table has that name; rename or remove it", kind, j)
	}
	return j, nil
}

func decodeJournal(stored json.RawMessage) journalState {
	state := journalState{Targets: map[string]accountState{}}
	_ = json.Unmarshal(stored, &state) // any other table is of no kind
	return state
}

func (j *journal) create(ctx context.Context) error {
	state, _ := json.Marshal(journalState{Kind: j.kind, Targets: map[string]accountState{}}) // text cannot fail
	return j.Create(ctx, state)
}

// commit has change bring the latest state up to date.
func (j *journal) commit(ctx context.Context, position string, change func(map[string]accountState) error) ([]lakehouse.MaintenanceTask, error) {
	return j.Commit(ctx, position, func(stored json.RawMessage) (json.RawMessage, error) {
		state := decodeJournal(stored)
		if err := change(state.Targets); err != nil {
			return nil, err
		}
		return json.Marshal(state)
	})
}

// openAccounts opens those that a target needs and lacks. It writes nothing.
func (r *run) openAccounts(ctx context.Context, t *target) (err error) {
	if slices.ContainsFunc(t.live(), func(sh *shard) bool { return sh.projection.MayReject() }) {
		if err := r.openLetters(ctx, t); err != nil {
			return err
		}
	}
	if t.changelog == nil && slices.ContainsFunc(t.live(), r.isAudited) {
		name := t.name + changelogSuffix
		if slices.Contains(r.wanted, name) {
			return schema.Usagef("%s would be both a target and the changelog of %s; rename the former with --table_mapping", name, t.name)
		}
		t.changelog, err = r.openTargetAccount(ctx, t, name, changelogKind, changelogLayout)
	}
	return err
}

// openLetters opens a target's account of dead letters, unless it is open.
func (r *run) openLetters(ctx context.Context, t *target) error {
	if t.letters != nil {
		return nil
	}
	letters, err := r.openTargetAccount(ctx, t, DeadLetterTable, letterKind, letterLayout)
	if err != nil {
		return err
	}
	t.letters, letters.tally = letters, t.tally
	t.tally.allLetters.Store(letters.stored)
	t.tally.mayReject.Store(true)
	return nil
}

func (r *run) openTargetAccount(ctx context.Context, t *target, table, kind string, layout *schema.Layout) (*account, error) {
	a := &account{name: t.name, servers: func() (servers []*server) {
		for _, sh := range t.shards {
			servers = append(servers, sh.server)
		}
		return servers
	}}
	return a, r.openAccount(ctx, a, table, kind, layout, slices.ContainsFunc(t.shards, func(sh *shard) bool { return sh.leapt }))
}

func (r *run) openAccount(ctx context.Context, a *account, table, kind string, layout *schema.Layout, leapt bool) error {
	if r.journals[table] == nil {
		j, err := openJournal(ctx, r.lake, table, kind, layout)
		if err != nil {
			return err
		}
		r.journals[table] = j
	}
	state := decodeJournal(r.journals[table].State()).Targets[a.name]
	a.journal, a.stored, a.through = r.journals[table], state.Rows, map[*server][]cdc.Position{}
	a.changed = a.journal.Outdated()
	a.unaudited = state.Unaudited
	for _, s := range r.servers {
		for _, stored := range state.through(s, len(r.Sources) == 1) {
			position, err := s.RestorePosition(stored)
			if err != nil {
				return err
			}
			// A log that was reset would come to that position again, with other changes.
			if leapt && !s.first.Covers(position) {
				a.changed = true
			} else {
				a.through[s] = append(a.through[s], position)
			}
		}
	}
	return nil
}

// startJournals marks the gaps in the changelogs that exist, and creates the journals that are new, before any row is written into them.
func (r *run) startJournals(ctx context.Context) error {
	for _, t := range r.sortedTargets() {
		if err := t.auditGaps(); err != nil {
			return blame(t.name, err)
		}
	}
	for _, j := range r.journals {
		if err := j.create(ctx); err != nil {
			return err
		}
	}
	return nil
}

// has reports whether the journal holds what a transaction did to the target. commit is nil for a change that a comparison found.
func (a *account) has(s *server, commit cdc.Position) bool {
	return commit != nil && slices.ContainsFunc(a.through[s], func(p cdc.Position) bool { return p.Covers(commit) })
}

func (a *account) add(columns []arrow.Array) error {
	if columns == nil || columns[0].Len() == 0 {
		return nil
	}
	a.added, a.changed = a.added+int64(columns[0].Len()), true
	return a.journal.Append(columns)
}

// advance notes that the journal has all that the logs have brought.
func (a *account) advance() (accountState, error) {
	for _, s := range a.servers() {
		if s.heard && !a.has(s, s.at) {
			a.through[s] = append(slices.DeleteFunc(a.through[s], s.at.Covers), s.at)
		}
	}
	state := accountState{Rows: a.stored + a.added, Unaudited: a.unaudited, Through: map[string][]json.RawMessage{}}
	for s, positions := range a.through {
		for _, position := range positions {
			stored, err := json.Marshal(position)
			if err != nil {
				return state, err
			}
			state.Through[s.Address()] = append(state.Through[s.Address()], stored)
		}
	}
	return state, nil
}

func (r *run) commitJournals(ctx context.Context) error {
	due := map[*journal][]*account{}
	var accounts []*account
	for _, t := range r.sortedTargets() {
		accounts = append(accounts, t.letters, t.changelog)
	}
	for _, s := range r.servers {
		accounts = append(accounts, s.malformed)
	}
	for _, a := range accounts {
		if a != nil && a.changed {
			due[a.journal] = append(due[a.journal], a)
		}
	}
	journals := slices.Collect(maps.Keys(due))
	return r.errands().Each(len(journals), func(i int) error {
		err := r.commitJournal(ctx, journals[i], due[journals[i]])
		if journals[i].kind == changelogKind {
			return blame(due[journals[i]][0].name, err)
		}
		return err
	})
}

func (r *run) commitJournal(ctx context.Context, j *journal, accounts []*account) error {
	if err := r.job.Renew(ctx); err != nil {
		return err
	}
	var positions []string
	for _, a := range accounts {
		for _, s := range a.servers() {
			positions = append(positions, s.at.String())
		}
	}
	positions = schema.Distinct(positions)
	chores, err := j.commit(ctx, strings.Join(positions, " "), func(latest map[string]accountState) (err error) {
		for _, a := range accounts {
			if latest[a.name].Rows != a.stored {
				return fmt.Errorf("another run has written to %s for %s: %w", j, a.name, catalog.ErrOvertaken)
			}
			if latest[a.name], err = a.advance(); err != nil {
				break
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, a := range accounts {
		if a.tally != nil && a.added > 0 {
			r.Log.Warn("rows went to the dead letters", "target", a.name, "rows", a.added, "table", j)
			a.tally.letters.Add(a.added)
			a.tally.allLetters.Add(a.added)
			a.tally.nulledLetters.Add(a.nulled)
		}
		a.stored, a.added, a.nulled, a.changed = a.stored+a.added, 0, 0, false
	}
	r.runChores(ctx, j.name, chores)
	return nil
}
