package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// Two settings of a server keep changes to selected tables out of its binlog:
//
//   - Without log_replica_updates, it leaves out what it applies as a replica.
//   - With binlog-do-db or binlog-ignore-db, it filters a statement by the session's default database,
//     whichever tables the statement names. So "USE other; TRUNCATE shop.t" is not logged.
//
// An inspection finds both from what the server shows to a user with the documented grants.

var _ cdc.Inspector = (*Source)(nil)

// baseline is the server as an inspection saw it.
type baseline struct {
	// Replicated is replicaState.applied. It is nil on a server that logs what it applies.
	Replicated *string `json:"replicated,omitempty"`
	// Server is the identity of the server that Replicated is of.
	Server string `json:"server,omitempty"`
	// Catalog is set under a filter.
	Catalog *catalogState `json:"catalog,omitempty"`
}

type catalogState struct {
	counters
	// End is where the binlog ended once the tables had been read.
	End place `json:"end"`
	signatureSet
}

// counters are the server's counts of the statements that can remove or exchange rows and keep a
// table's definition. A statement is counted when it begins, whether it is logged or not.
type counters struct {
	Started time.Time             `json:"started"`
	Counts  map[ddl.Command]int64 `json:"counts"`
}

var commandCounters = map[string]ddl.Command{
	"Com_truncate": ddl.TruncateTable, "Com_rename_table": ddl.RenameTable, "Com_alter_table": ddl.AlterTable, "Com_drop_table": ddl.DropTable,
}

// Inspect implements cdc.Inspector.
func (s *Source) Inspect(ctx context.Context, stored json.RawMessage) (cdc.Inspection, error) {
	var before baseline
	if stored != nil {
		if err := json.Unmarshal(stored, &before); err != nil {
			return cdc.Inspection{}, fmt.Errorf("read the saved inspection of %s: %w", s.cfg.Address, err)
		}
	}
	var now baseline
	inspection := cdc.Inspection{EachCommit: s.isFiltered()}
	var err error
	if now.Replicated, inspection.Findings, err = s.inspectReplica(ctx, before); err != nil {
		return inspection, fmt.Errorf("inspect %s: %w", s.cfg.Address, err)
	}
	if now.Replicated != nil {
		now.Server = s.identity()
	}
	// A filter that a restart has removed may have hidden something before that.
	if s.isFiltered() || before.Catalog != nil {
		catalog, findings, err := s.inspectCatalog(ctx, before.Catalog)
		if err != nil {
			return inspection, fmt.Errorf("inspect the tables of %s: %w", s.cfg.Address, err)
		}
		inspection.Findings = append(inspection.Findings, findings...)
		if s.isFiltered() {
			now.Catalog = catalog
		}
	}
	if now != (baseline{}) {
		inspection.Baseline, err = json.Marshal(now)
	}
	return inspection, err
}

func (s *Source) inspectReplica(ctx context.Context, before baseline) (replicated *string, findings []cdc.Event, err error) {
	if s.logsReplicaUpdates() && before.Replicated == nil {
		return nil, nil, nil
	}
	state, err := s.readReplication(ctx)
	if err != nil {
		return nil, nil, err
	}
	if !s.logsReplicaUpdates() {
		replicated = &state.applied
		if state.active {
			problem, fix := s.replicaProblem()
			return nil, nil, errors.New(problem + "; " + fix)
		}
	}
	// A server that has since become a replica may have been one before it was told to log.
	if before.Replicated == nil || state.applied == *before.Replicated && !state.active {
		return replicated, nil, nil
	}
	// After a failover the baseline is another server's. The log's reader notices a gap before this one's last transaction.
	if s.mariaDB && before.Server != "" && before.Server != s.identity() && s.logsReplicaUpdates() {
		if hasAll, err := s.endsWithApplied(ctx, state.applied); hasAll || err != nil {
			return nil, nil, err
		}
	}
	listing, err := s.Tables(ctx)
	for _, name := range listing.Selected {
		findings = append(findings, cdc.Event{Kind: cdc.Unreadable, Table: name,
			Cause: "the server may have applied changes as a replica without logging them; keep " + s.replicaUpdatesVariable() + " ON"})
	}
	return replicated, findings, err
}

func (s *Source) inspectCatalog(ctx context.Context, before *catalogState) (*catalogState, []cdc.Event, error) {
	first, err := s.readCounters(ctx)
	if err != nil {
		return nil, nil, err
	}
	if before != nil && !maps.Equal(first.Counts, before.Counts) {
		if err := s.awaitExclusiveLocks(ctx, before.Tables); err != nil {
			return nil, nil, err
		}
	}
	now := &catalogState{counters: first}
	if now.signatureSet, err = s.signatures(ctx); err != nil {
		return nil, nil, err
	}
	end, err := s.now(ctx)
	if err != nil {
		return nil, nil, err
	}
	now.End = end.place
	if before == nil {
		return now, suspect(nil, now.Tables, activity{}, s.fold), nil
	}
	// A statement that began after the first reading may show in these signatures, or only in the
	// next ones. Comparing the second reading, and keeping the first, makes it count both times.
	second, err := s.readCounters(ctx)
	if err != nil {
		return nil, nil, err
	}
	restarted := before.End.Server != now.End.Server || second.Started.Sub(before.Started).Abs() > uptimeJitter
	if !restarted {
		now.Started = before.Started
		if maps.Equal(second.Counts, before.Counts) && now.sameDefinitions(before.signatureSet) {
			return now, nil, nil
		}
	}
	happened, err := s.readActivity(ctx, before, second, now.End, restarted)
	findings := suspect(before.Tables, now.Tables, happened, s.fold)
	for _, name := range s.descendantsOf(suspectAncestors(before.Ancestors, now.Ancestors, happened)) {
		if !slices.ContainsFunc(findings, func(e cdc.Event) bool { return e.Table == name }) {
			findings = append(findings, cdc.Event{Kind: cdc.Unreadable, Table: name,
				Cause: "a statement that the binlog leaves out may have changed a table that its foreign keys cascade from; " + filterRemedy})
		}
	}
	return now, findings, err
}

const filterRemedy = "remove binlog-do-db and binlog-ignore-db from the server's configuration, so that it logs every statement"

// uptimeJitter is how far two readings of the server's start can differ, since its uptime is in whole seconds.
const uptimeJitter = 2 * time.Second

func (s *Source) readCounters(ctx context.Context) (counters, error) {
	// The server's own clock dates its start, so that neither ours nor a slow answer can move it much.
	clock, err := s.pool.Query(ctx, "SELECT UNIX_TIMESTAMP()")
	if err != nil {
		return counters{}, err
	}
	rows, err := s.pool.Query(ctx, "SHOW GLOBAL STATUS WHERE Variable_name IN ('Uptime', "+literals(slices.Sorted(maps.Keys(commandCounters)))+")")
	if err != nil {
		return counters{}, err
	}
	values := map[string]int64{}
	for _, row := range append(rows, []string{"now", clock[0][0]}) {
		if values[row[0]], err = strconv.ParseInt(row[1], 10, 64); err != nil {
			return counters{}, fmt.Errorf("read the server's %s: %w", row[0], err)
		}
	}
	c := counters{Started: time.Unix(values["now"]-values["Uptime"], 0).UTC(), Counts: map[ddl.Command]int64{}}
	for variable, command := range commandCounters {
		c.Counts[command] = values[variable]
	}
	return c, nil
}

// awaitExclusiveLocks lets the statements finish that have been counted, and still wait for their tables.
// A read queues behind them.
func (s *Source) awaitExclusiveLocks(ctx context.Context, tables []signature) error {
	for _, table := range tables {
		if err := s.openTable(ctx, table.Name); err != nil {
			return err
		}
	}
	return nil
}

// activity is the DDL that a server has run between two inspections.
type activity struct {
	// logged has the folded names of the tables that logged statements name, and of the databases that they drop.
	logged map[schema.Name]bool
	// unlogged has the commands that ran more often than they were logged.
	unlogged map[ddl.Command]bool
}

// explains reports whether a logged statement accounts for a table's new definition, and no unlogged one may hide behind it.
func (a activity) explains(folded schema.Name) bool {
	named := a.logged[folded] || a.logged[schema.Name{Database: folded.Database}]
	return named && len(a.unlogged) == 0
}

func (s *Source) readActivity(ctx context.Context, before *catalogState, now counters, end place, restarted bool) (activity, error) {
	a := activity{logged: map[schema.Name]bool{}, unlogged: map[ddl.Command]bool{}}
	counts := map[ddl.Command]int64{}
	err := s.scan(ctx, position{place: before.End}, func(_ *transactionReader, txn *transaction) (bool, error) {
		if !end.reaches(txn.end) {
			return false, nil
		}
		for _, statement := range txn.statements {
			counts[statement.Command]++
			if statement.Kind == ddl.DropDatabase {
				a.logged[s.fold(schema.Name{Database: statement.Name})] = true
			}
			for _, name := range statement.Tables {
				a.logged[s.fold(name)] = a.logged[s.fold(name)] || statement.Kind != ddl.Write
			}
		}
		return true, nil
	})
	if err != nil && !errors.Is(err, cdc.ErrPositionLost) { // a log that is gone explains nothing
		return a, err
	}
	for command, count := range now.Counts {
		if restarted || count-before.Counts[command] > counts[command] {
			a.unlogged[command] = true
		}
	}
	return a, nil
}

// suspect returns the tables whose signatures show, or may hide, a statement that is not in the log.
func suspect(before, now []signature, happened activity, fold func(schema.Name) schema.Name) (findings []cdc.Event) {
	earlier, later := map[schema.Name]signature{}, map[schema.Name]signature{}
	for _, sig := range before {
		earlier[sig.Name] = sig
	}
	for _, sig := range now {
		later[sig.Name] = sig
	}
	renamed := happened.unlogged[ddl.RenameTable]
	exchanged := renamed || happened.unlogged[ddl.TruncateTable] || happened.unlogged[ddl.AlterTable]
	all := maps.Clone(earlier)
	maps.Copy(all, later)
	for name := range all {
		was, is := earlier[name], later[name]
		redefined := was.Definition != is.Definition && !happened.explains(fold(name))
		emptied := exchanged && (was.Statistics != is.Statistics || is.Statistics == "") || renamed && is.Small
		if redefined || emptied {
			findings = append(findings, cdc.Event{Kind: cdc.Unreadable, Table: name, Cause: "a statement that the binlog leaves out may have changed it; " + filterRemedy})
		}
	}
	slices.SortFunc(findings, func(a, b cdc.Event) int { return cmp.Compare(a.Table.String(), b.Table.String()) })
	return findings
}
