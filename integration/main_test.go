// Package integration runs the real binary against real servers, and reads the
// lake back with PyIceberg. "make test" installs what it needs.
package integration

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
	"lakesync/integration/testseed"
)

var (
	binaries string // the directory
	binary   string
	reader   *rig.Reader
	seed     = testseed.Seed
	full     = flag.Bool("full", false, "run every case on every server, and not a sample that the seed chooses")
)

func TestMain(m *testing.M) {
	flag.Parse()
	fmt.Println(testseed.Notice())
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	if code != 0 { // where the reader of a long log begins
		fmt.Println(testseed.Notice())
	}
	os.Exit(code)
}

func runTests(m *testing.M) (int, error) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "lakesync-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)

	binaries = dir
	if binary, err = build("lakesync", raceFlag(), ".."); err != nil {
		return 0, err
	}
	if reader, err = rig.StartReader(ctx, "reader/reader.py"); err != nil {
		return 0, err
	}
	defer reader.Close()
	defer func() {
		for _, f := range flavors {
			if f.server != nil {
				f.server.Remove()
			}
		}
	}()
	defer removeServices()
	return m.Run(), nil
}

// raceFlag builds a program with the detector if the tests have it.
func raceFlag() string {
	info, _ := debug.ReadBuildInfo()
	return fmt.Sprint("-race=", slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

func build(name string, args ...string) (string, error) {
	path := filepath.Join(binaries, name)
	output, err := exec.CommandContext(context.Background(), "go", append([]string{"build", "-ldflags=-s -w", "-o", path}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, output)
	}
	return path, nil
}

// flavor is a kind of server. Tests that leave its settings alone share one.
type flavor struct {
	name    string
	program string
	options []string

	once   sync.Once
	server *rig.Server
	err    error
}

var gtidOptions = []string{"--gtid-mode=ON", "--enforce-gtid-consistency=ON"}

var (
	mysql84     = &flavor{name: "MySQL8.4", program: "mysql-8.4"}
	mysql84GTID = &flavor{name: "MySQL8.4-GTID-FULL", program: "mysql-8.4", options: append([]string{"--binlog-row-metadata=FULL"}, gtidOptions...)}
	mysql57     = &flavor{name: "MySQL5.7", program: "mysql-5.7"}
	mysql80     = &flavor{name: "MySQL8.0-GTID", program: "mysql-8.0", options: gtidOptions}
	mysql9      = &flavor{name: "MySQL9", program: "mysql-9"}
	mariaDB     = &flavor{name: "MariaDB", program: "mariadb"}

	flavors = []*flavor{mysql84, mysql84GTID, mysql57, mysql80, mysql9, mariaDB}
)

func (f *flavor) shared(t testing.TB) *rig.Server {
	t.Helper()
	f.once.Do(func() { f.server, f.err = rig.StartServer(context.Background(), rig.Program(f.program), f.options...) })
	require.NoError(t, f.err)
	return f.server
}

// private starts a server for one test alone.
func (f *flavor) private(t *testing.T, options ...string) *rig.Server {
	t.Helper()
	server, err := rig.StartServer(t.Context(), rig.Program(f.program), slices.Concat(f.options, options)...)
	require.NoError(t, err)
	t.Cleanup(server.Remove)
	return server
}

// onEach runs a test on each flavor, in parallel.
func onEach(t *testing.T, flavors []*flavor, test func(*testing.T, *flavor)) {
	t.Helper()
	t.Parallel()
	for _, f := range flavors {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			test(t, f)
		})
	}
}

// onOne is onEach for a costly test, whose outcome hardly depends on the flavor.
func onOne(t *testing.T, flavors []*flavor, test func(*testing.T, *flavor)) {
	t.Helper()
	onEach(t, sample(t, flavors, 1), test)
}

// sample returns that many of some cases, in their order, or all in a full run.
func sample[T any](t *testing.T, cases []T, count int) (chosen []T) {
	t.Helper()
	if *full {
		return cases
	}
	places := rand.New(rand.NewPCG(*seed, uint64(crc32.ChecksumIEEE([]byte(t.Name()))))).Perm(len(cases))
	for _, place := range slices.Sorted(slices.Values(places[:count])) {
		chosen = append(chosen, cases[place])
	}
	return chosen
}
