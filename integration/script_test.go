package integration

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

func TestMySQLFlags(t *testing.T) {
	t.Parallel()
	runScripts(t, mysql84, nil, "testdata/flags")
}

func TestMySQLTransforms(t *testing.T) {
	onOne(t, []*flavor{mysql84, mariaDB}, func(t *testing.T, f *flavor) { runScripts(t, f, nil, "testdata/transforms") })
}

func TestMySQLUpkeepAndActions(t *testing.T) {
	t.Parallel()
	runScripts(t, mysql84, nil, "testdata/upkeep")
}

func TestMySQLVerificationRulesAndStatus(t *testing.T) {
	onOne(t, []*flavor{mysql84, mysql84GTID}, func(t *testing.T, f *flavor) { runScripts(t, f, nil, "testdata/trust") })
}

// Java checks each commit, and gives out the ids of fields, schemas and specs itself.
func TestInteropJavaRESTSchemaChanges(t *testing.T) {
	t.Parallel()
	runScripts(t, mysql84, restOnJava(t), "testdata/ddl")
}

func TestMySQLSchemaChanges(t *testing.T) {
	onEach(t, append(sample(t, []*flavor{mysql84, mysql84GTID, mysql57, mysql80, mysql9}, 1), mariaDB), func(t *testing.T, f *flavor) { runScripts(t, f, nil, "testdata/ddl") })
}

// A script has its own database, $DB, and these commands beside testscript's:
//
//	sql STATEMENT...       run in one session; @FILE stands for a file's content
//	sync FLAG...           mysql_sync_database until caught up; sync_table likewise
//	verify FLAG...         mysql_verify_database; verify_table likewise
//	lakesync ARG...        just these arguments; the server is at $PORT
//	act ACTION FLAG...     an action on the database ods of the warehouse
//	exits N COMMAND...     one of those, with another exit code than 0
//	now VARIABLE           note the time in milliseconds, and as VARIABLE_TIME on the clock
//	start FLAG..., halt    a continuous run; start_table and crash likewise; "ends N" awaits its own exit
//	orphan TARGET          add a file that a killed sync might have left
//	untag TARGET           delete_tag for each of its tags
//	await CHECK...         repeat a check until it passes
//
// and these checks:
//
//	equal TARGET[=DATABASE.TABLE]...   the lake equals the source
//	rows TARGET ROW...                 cells are joined by |
//	cells TARGET COLUMNS ROW...        the same for a comma list of columns
//	current TARGET ROW...              the same for the current versions in its history
//	where FILTER TARGET ROW...         the same through a filter
//	reads FILTER TARGET SHARE          the filter leaves at most that share of the files to read
//	at REF TARGET ROW...               the same at a tag or branch; REF is a regexp
//	tidy TARGET...                     it has the files that its snapshots need, and no others
//	columns TARGET 'NAME TYPE, ...'    required ones end in !
//	lake TARGET REGEXP                 matches its key, partitions, counts, refs, docs, properties and summary
//	targets NAME...
//	absent TEXT                        no file of the lake or the cache has it, and no run has printed it
//	log REGEXP                         of the continuous run
type script struct {
	*fixture
	test    testscript.T
	ts      *testscript.TestScript // once a command has run
	running *process
	// launched has every run so far.
	launched []*process
}

type scriptKey struct{}

func runScripts(t *testing.T, f *flavor, remote *backEnd, dir string) {
	server := f.shared(t)
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for _, name := range strings.Fields("sql sync sync_table verify verify_table cells current lakesync act exits now start start_table halt crash ends orphan untag await equal rows where reads at tidy columns lake absent targets log") {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			s := ts.Value(scriptKey{}).(*script)
			s.ts = ts
			if err := s.run(name, args); (err != nil) != negated {
				ts.Fatalf("%v", errors.Join(err, expect(!negated, "unexpected success")))
			}
		}
	}
	testscript.Run(t, testscript.Params{
		Dir: dir, Cmds: commands,
		Condition: func(name string) (bool, error) {
			holds, known := map[string]bool{"mariadb": server.MariaDB, "mysql57": f == mysql57, "gtid": f == mysql9 || slices.Contains(f.options, gtidOptions[0])}[name]
			return holds, expect(known, "unknown condition")
		},
		Setup: func(env *testscript.Env) error {
			s := &script{test: env.T()}
			s.fixture, env.Values[scriptKey{}] = makeFixture(s, server, env.WorkDir, env.Defer), s
			s.remote = remote
			env.Setenv("DB", s.db)
			env.Setenv("DB_USER", rig.User)
			env.Setenv("DB_PASSWORD", rig.Password)
			env.Setenv("PORT", strconv.Itoa(server.Port))
			return nil
		},
	})
}

func (s *script) Errorf(format string, args ...any) { s.test.Log(fmt.Sprintf(format, args...)) }

func (s *script) FailNow() {
	if s.ts != nil {
		s.ts.Fatalf("failed") // which names the line
	}
	s.test.FailNow()
}

func (s *script) run(name string, args []string) error {
	for i, arg := range args {
		if file, isFile := strings.CutPrefix(arg, "@"); isFile && name == "sql" {
			arg = s.ts.ReadFile(file)
		}
		args[i] = strings.ReplaceAll(arg, "$DB", s.db)
	}
	switch name {
	case "sql":
		s.sql(args...)
	case "sync", "sync_table", "verify", "verify_table", "lakesync", "act":
		s.show(s.launchAs(name, args).exits(0))
	case "now":
		now := time.Now()
		s.ts.Setenv(args[0], fmt.Sprint(now.UnixMilli()))
		s.ts.Setenv(args[0]+"_TIME", now.In(must(time.LoadLocation(processZone))).Format(time.DateTime+".000"))
	case "exits":
		s.show(s.launchAs(args[1], args[2:]).exits(s.number(args[0])))
	case "start", "start_table":
		s.running = s.launchAs(name, args)
		s.running.awaitLog("msg=syncing")
	case "halt":
		s.show(s.running.stop())
	case "crash":
		s.running.kill()
	case "ends":
		s.show(s.running.exits(s.number(args[0])))
	case "orphan":
		ours := s.read(args[0]).Files[0]
		return os.WriteFile(regexp.MustCompile(`sync[0-9a-f]{8}`).ReplaceAllString(ours, "sync0123abcd"), nil, 0o600)
	case "untag":
		for tag := range s.read(args[0]).Refs {
			if tag != "main" {
				s.launchAs("act", []string{"delete_tag", "--table", args[0], "--tag_name", tag}).exits(0)
			}
		}
	case "await":
		s.running.await(func() error { return s.check(args[0], args[1:]) })
	default:
		return s.check(name, args)
	}
	return nil
}

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(s, err)
	return n
}

func (s *script) launchAs(command string, args []string) *process {
	action := "mysql_sync_database"
	if strings.HasSuffix(command, "_table") {
		action = "mysql_sync_table"
	}
	switch {
	case command == "act":
		args = s.actionArgs(args[0], args[1:]...)
	case strings.HasPrefix(command, "verify"):
		args = s.args(strings.Replace(action, "sync", "verify", 1), args...)
	case strings.HasPrefix(command, "sync"):
		args = append(s.args(action, args...), "--until", "caught_up")
	case strings.HasPrefix(command, "start") && !slices.Contains(args, "--commit_interval"):
		args = append(s.args(action, args...), "--commit_interval", "100ms")
	case strings.HasPrefix(command, "start"):
		args = s.args(action, args...)
	}
	cmd := s.command(binary, args...)
	for _, name := range []string{"MYSQL_PWD", "LAKESYNC_HMAC_KEY", "DB", "PORT", "DB_USER", "DB_PASSWORD"} {
		if value := s.ts.Getenv(name); value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	s.launched = append(s.launched, s.launch(cmd))
	return s.launched[len(s.launched)-1]
}

func (s *script) show(p *process) {
	_, _ = fmt.Fprint(s.ts.Stdout(), &p.stdout)
	_, _ = fmt.Fprint(s.ts.Stderr(), &p.stderr)
}

func (s *script) check(name string, args []string) error {
	switch name {
	case "equal":
		var errs []error
		for _, arg := range args {
			target, source, named := strings.Cut(arg, "=")
			database, table, _ := strings.Cut(source, ".")
			if !named {
				database, table = s.db, target
			}
			errs = append(errs, s.compare(target, database, table))
		}
		return errors.Join(errs...)
	case "tidy":
		return s.tidy(args...)()
	case "absent":
		return s.lacks(args[0], s.launched...)
	case "targets":
		return expect(slices.Equal(s.targets(), args), "the targets are %q", s.targets())
	case "log":
		return matches(args[0], s.running.stderr.String())
	case "cells":
		return s.checkCells(args[0], args[1], args[2:]...)
	case "current":
		return s.checkCurrent(args[0], args[1:]...)
	case "where":
		return s.checkRows(args[1], rig.Scan{Filter: args[0]}, args[2:])
	case "reads":
		some, all := must(s.scan(args[1], rig.Scan{Filter: args[0]})).Files, s.read(args[1]).Files
		return expect(float64(len(some)) <= must(strconv.ParseFloat(args[2], 64))*float64(len(all)), "it reads %d of %d files", len(some), len(all))
	case "rows":
		return s.checkRows(args[0], rig.Scan{}, args[1:])
	}

	var ref string
	if name == "at" {
		ref, args = args[0], args[1:]
	}
	table, err := s.tryRead(args[0])
	if err != nil {
		return err
	}
	var columns []string
	about := fmt.Sprintf("key %v\npartition %v\nformat %d\nfiles %d\ndeletes %d\nmanifests %d\nsnapshots %d\nrefs %v\n%s\n", table.Key, table.Partition, table.Format,
		len(table.Files), len(table.Deletes), table.Manifests, len(table.Snapshots), slices.Sorted(maps.Keys(table.Refs)), strings.Join(table.Deletes, "\n"))
	for _, c := range table.Columns {
		columns, about = append(columns, c.Name+" "+c.Type+map[bool]string{true: "!"}[c.Required]), about+"doc "+c.Name+" "+c.Doc+"\n"
	}
	for _, pairs := range []map[string]string{table.Properties, head(table)} {
		for key, value := range pairs {
			about += key + "=" + value + "\n"
		}
	}
	switch name {
	case "columns":
		return expect(strings.Join(columns, ", ") == args[1], "the columns are '%s'", strings.Join(columns, ", "))
	case "lake":
		return matches(args[1], about)
	}
	for _, snapshot := range slices.Backward(table.Snapshots) {
		for name, id := range table.Refs {
			if id == snapshot.ID && matches(ref, name) == nil {
				return s.checkRows(args[0], rig.Scan{Snapshot: id}, args[1:])
			}
		}
	}
	return fmt.Errorf("no tag or branch matches %s", ref)
}

func matches(pattern, text string) error {
	return expect(regexp.MustCompile("(?m)"+pattern).MatchString(text), "no match for %q in:\n%s", pattern, text)
}

func (f *fixture) checkRows(target string, scan rig.Scan, want []string) error {
	table, err := f.scan(target, scan)
	if err != nil {
		return err
	}
	return sameRows(want, table.Rows)
}

// cells returns some columns of a table.
func (f *fixture) cells(target string, columns ...string) (rows [][]string, err error) {
	table, err := f.tryRead(target)
	if err != nil {
		return nil, err
	}
	for _, row := range table.Rows {
		var picked []string
		for _, name := range columns {
			picked = append(picked, row[slices.IndexFunc(table.Columns, func(c rig.Column) bool { return c.Name == name })])
		}
		rows = append(rows, picked)
	}
	return rows, nil
}

func sameRows(want []string, got [][]string) error {
	var rows [][]string
	for _, row := range want {
		rows = append(rows, strings.Split(strings.ReplaceAll(row, "NULL", rig.Null), "|"))
	}
	difference := rig.DiffRows(rows, got)
	return expect(difference == "", "the rows differ:%s", difference)
}
