package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/stretchr/testify/require"

	"lakesync/integration/rig"
)

// releasedCommit wrote the oldest lakes that users have.
const releasedCommit = "b236db7a5445166b542317a1b7ed529266f153c6"

// releasedBinary returns the path of lakesync as of releasedCommit. The first call on a machine builds it into the tools cache.
func releasedBinary(t require.TestingT) string {
	path, err := buildReleasedOnce()
	require.NoError(t, err)
	return path
}

var buildReleasedOnce = sync.OnceValues(buildReleased)

func buildReleased() (string, error) {
	path := rig.Tool("lakesync-" + releasedCommit[:7])
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	// Beside its final place, the binary can be renamed, so no other run of the tests sees half of it.
	work, err := os.MkdirTemp(filepath.Dir(path), "building-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	archive := filepath.Join(work, "source.tar")
	if err := runIn("..", "git", "archive", "--output", archive, releasedCommit); err != nil {
		return "", fmt.Errorf("this test needs commit %s in the repository's history; in a shallow clone, run git fetch --unshallow: %w", releasedCommit, err)
	}
	if err := runIn(work, "tar", "-xf", archive); err != nil {
		return "", err
	}
	// With the flags of the binary under test, the dependencies come from the build cache.
	if err := runIn(work, "go", "build", "-ldflags=-s -w", "-buildvcs=false", "-o", "built", "."); err != nil {
		return "", err
	}
	return path, os.Rename(filepath.Join(work, "built"), path)
}

func runIn(dir, program string, args ...string) error {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// released starts the released binary with a command line, such as one of args or actionArgs.
func (f *fixture) released(args ...string) *process {
	return f.launch(f.command(releasedBinary(f.t), args...))
}

// syncReleased is sync by the released binary, with the fixture's flags.
func (f *fixture) syncReleased() {
	f.released(f.args("mysql_sync_database", "--until", "caught_up")...).exits(0)
}
