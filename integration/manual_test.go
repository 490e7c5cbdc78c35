package integration

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

var codeBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")

// walkthrough is a reader who follows some of the manual in an empty directory.
type walkthrough struct {
	*fixture
	// own turns the manual's hosts and paths into the test's.
	own *strings.Replacer
	env []string
	// runSQL runs a block on the server that it is meant for.
	runSQL func(block string)
}

func newWalkthrough(f *fixture, replacements ...string) *walkthrough {
	return &walkthrough{
		fixture: f, own: strings.NewReplacer(append(replacements, "db.example.com", f.server.Address(), "/srv/", f.dir+"/")...),
		env:    []string{"PATH=" + binaries + ":" + os.Getenv("PATH"), "MYSQL_PWD=" + rig.Password},
		runSQL: func(block string) { must(f.server.ExecContext(context.Background(), block)) },
	}
}

// follow carries out each block of some text. A block of the kind text has lines that the last commands have to print.
func (w *walkthrough) follow(text string) {
	var printed string
	blocks := codeBlock.FindAllStringSubmatch(text, -1)
	require.NotEmpty(w.t, blocks)
	for _, block := range blocks {
		switch kind, content := block[1], w.own.Replace(block[2]); kind {
		case "sql":
			w.runSQL(content)
		case "yaml":
			name := strings.Fields(content)[1] // of its first line, a comment
			require.NoError(w.t, os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600))
		case "sh":
			printed = w.shell(content)
		case "crontab":
			assert.Empty(w.t, w.shell(regexp.MustCompile(`(?m)^(\S+ ){5}`).ReplaceAllString(content, "")), "cron would mail that")
		case "text":
			for line := range strings.Lines(content) {
				require.Contains(w.t, printed, strings.TrimSpace(line))
			}
		default:
			require.Fail(w.t, "no reader knows what to do with a block of the kind "+kind)
		}
	}
}

func (w *walkthrough) shell(script string) (printed string) {
	cmd := w.command("sh", "-ec", script)
	cmd.Env = append(cmd.Env, w.env...)
	p := w.launch(cmd).exits(0)
	return p.stdout.String() + p.stderr.String()
}

func page(name string) string { return string(must(os.ReadFile("../docs/" + name))) }

func TestInteropTheTutorialWorks(t *testing.T) {
	t.Parallel()
	f, bucket := newFixture(t, mysql84.private(t)), use(t, minio)
	w := newWalkthrough(f, "my-bucket", rig.Bucket+"/tutorial", "9464", strconv.Itoa(must(rig.FreePort())))
	w.env = slices.Concat(w.env[:1], awsChain, []string{"AWS_ENDPOINT_URL=" + bucket.URL()})
	t.Cleanup(func() {
		if text, err := os.ReadFile(filepath.Join(f.dir, "job.pid")); err == nil {
			_ = syscall.Kill(must(strconv.Atoi(strings.TrimSpace(string(text)))), syscall.SIGKILL) // it has been asked to end
		}
	})
	w.follow(page("tutorial.md"))
	lake := must(inDirectory("s3://"+rig.Bucket+"/tutorial/lake", s3Properties(t))("ods", "orders", rig.Scan{}))
	require.NoError(t, f.server.Compare(t.Context(), "store", "orders", lake))
}

// recipes has what each leaves in the lake, by its heading.
var recipes = map[string]func(*fixture) error{
	"Move from Paimon": func(f *fixture) error { return f.compare("ods_orders", "shop", "orders") },
	"Move from Flink CDC": func(f *fixture) error {
		return f.server.CompareWhere(context.Background(), "shop", "orders", "amount >= 100", f.read("orders"))
	},
	"Merge shards": func(f *fixture) error {
		return f.checkCells("orders", "id,_source", "1|tenant_1.orders", "2|tenant_1.orders", "3|tenant_1.orders", "1|tenant_2.orders", "2|tenant_2.orders")
	},
	"Mask personal data": func(f *fixture) error { return f.lacks("Customer ") },
	"Keep history, and erase a person": func(f *fixture) error {
		versions := must(f.cells("customers_history", "id"))
		return expect(len(versions) == 499 && !slices.ContainsFunc(versions, func(id []string) bool { return id[0] == "17" }), "the history has %d versions", len(versions))
	},
	"Keep a wide table": func(f *fixture) error { return expect(f.read("sales").Count == 10_000, "it lacks orders") },
	"Run from cron":     func(f *fixture) error { return f.compare("orders", "shop", "orders") },
	"Fail over":         func(f *fixture) error { return f.compare("orders", "shop", "orders") },
}

func TestMySQLEveryRecipeWorks(t *testing.T) {
	t.Parallel()
	sections := strings.Split(page("recipes.md"), "\n## ")[1:]
	require.Len(t, sections, len(recipes))
	for _, section := range sections {
		heading, text, _ := strings.Cut(section, "\n")
		require.Contains(t, recipes, heading)
		t.Run(heading, func(t *testing.T) {
			f := newFixture(t, mysql84GTID.private(t))
			require.NoError(t, os.WriteFile(filepath.Join(f.dir, "password"), []byte(rig.Password), 0o600))
			w := newWalkthrough(f)
			if strings.Contains(text, "replica.example.com") {
				w = f.walkthroughWithReplica(t)
			}
			w.runSQL(string(must(os.ReadFile("demo/shop.sql"))))
			w.follow(text)
			require.NoError(t, recipes[heading](w.fixture))
		})
	}
}

// walkthroughWithReplica kills the primary at the first statement for its replica.
func (f *fixture) walkthroughWithReplica(t *testing.T) *walkthrough {
	replica, catchUp := f.replicate(mysql84GTID.private(t))
	w := newWalkthrough(f, "replica.example.com", replica.server.Address())
	w.runSQL = func(block string) {
		if strings.Contains(block, replica.server.Address()) {
			catchUp()
			require.NoError(t, f.server.Stop(syscall.SIGKILL))
			w.fixture = replica
		}
		must(w.server.ExecContext(context.Background(), block))
	}
	return w
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	link, heading := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	prose := func(path string) string { return codeBlock.ReplaceAllString(string(must(os.ReadFile(path))), "") }
	anchorsOf := func(path string) (anchors []string) {
		for _, title := range heading.FindAllStringSubmatch(prose(path), -1) {
			anchors = append(anchors, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
		}
		return anchors
	}
	pages := must(filepath.Glob("../docs/*.md"))
	for _, path := range append(pages, "../README.md", "../CHANGELOG.md") {
		for _, match := range link.FindAllStringSubmatch(regexp.MustCompile("`[^`\n]*`").ReplaceAllString(prose(path), ""), -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, path) && match[2] != "" {
				assert.Contains(t, anchorsOf(target), match[2], "%s links to %s", path, match[0])
			}
		}
	}
	for _, path := range pages {
		if name := filepath.Base(path); name != "README.md" {
			assert.Contains(t, page("README.md"), "("+name+")", "the index lacks a page")
		}
	}
}
