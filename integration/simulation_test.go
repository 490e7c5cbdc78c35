package integration

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// overlayWith returns the file for Go's -overlay flag that puts wrong code in the place of right code.
func overlayWith(t *testing.T, file, right, wrong string) string {
	t.Helper()
	source, dir := string(must(os.ReadFile(file))), t.TempDir()
	require.Contains(t, source, right)
	mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(source, right, wrong, 1)), 0o600))
	require.NoError(t, os.WriteFile(overlay, must(json.Marshal(map[string]any{"Replace": map[string]string{must(filepath.Abs(file)): mutant}})), 0o600))
	return overlay
}

// The simulation needs no server. This test is here because it compiles the engine anew for each fault, which is too slow for make check.
// Its seed is fixed, since the time to a fault and the length of the shrunk script vary widely with that.
func TestSimulationCatchesPlantedFaults(t *testing.T) {
	t.Parallel()
	for name, plant := range map[string]struct {
		file, right, wrong, invariant string
		// scenario is the test that meets a fault which random scripts seldom do.
		scenario string
		shrinks  bool
	}{
		"writes during a round are made backwards": {
			file: "commit/committer.go", right: "b.writes = append(b.writes, write)", wrong: "b.writes = append([]func() error{write}, b.writes...)",
			invariant: "a consistent snapshot equals the model", shrinks: true,
		},
		"a checkpoint includes a table that is being copied": {
			// A job with tags is spared, since it would fail earlier, at a table that has no snapshot to tag.
			file: "commit/checkpoint.go", right: "t.Condition.Outside()", wrong: "map[bool]string{true: t.Condition.Outside()}[c.cfg.Job.Tagging.Period > 0]",
			invariant: "a checkpoint is one instant",
		},
		"a tag is finished at a later checkpoint": {
			file: "commit/tag.go", right: "SnapshotOf(saved[t.Name].Version)", wrong: "SnapshotOf(t.Table.Version())", invariant: "a tag is one instant",
			scenario: "WhileTheTablesAreTagged",
		},
		"a restart ignores the checkpoint": {
			file: "state/checkpoint.go", right: "return recorded, nil", wrong: "return own, nil", invariant: "positions never go back",
		},
		"the slot is confirmed up to the end of the log": {
			file: "commit/checkpoint.go", right: "saved.Confirmable(source, unwritten)", wrong: "source.End(ctx)", invariant: "what is acknowledged is durable",
		},
		"a changelog does not skip what it has": {
			file: "sidetable/changelog.go", right: " || c.cursor.through.Has(from.Log, changes.Commits[row])", wrong: "", invariant: "a changelog has each change once",
		},
		"the dead letters do not skip what they have": {
			file: "sidetable/deadletters.go", right: "return d.cursor.through.Has(log, commits[l.Row])", wrong: "return false", invariant: "the dead letters have each rejected row once",
		},
		"a history dates its versions late": {
			file: "rowhistory/history.go", right: "h.numbered, out.Times[row],", wrong: "h.numbered, out.Times[row]+1,", invariant: "a history equals the model",
		},
		"a wide table misses the changes of its last table": {
			file: "wide/step.go", right: "range s.timelines {", wrong: "range s.timelines[:len(s.timelines)-1] {", invariant: "a consistent snapshot equals the model",
		},
		"a truncation leaves no tombstones": {
			file: "route/apply.go", right: "Delete(ctx, r.projection.Marks(), lakehouse.DeletionAt(r.projection, at))", wrong: "Remove(ctx, r.projection.Marks())", invariant: "a deleted row stays",
		},
		"an erasure finds no row": {
			file: "../../lakehouse/erase_search.go", right: "m.rows.Add(row)", wrong: "", invariant: "an erased row is in no file",
		},
		"no round follows the first": {
			file: "rounds.go", right: "r.timer.Reset(commit.Delay(r.job.CommitInterval, time.Since(r.began)))", wrong: "", invariant: "a job gets green",
		},
		"a lake that is away counts as a table's fault": {
			file: "retry/errors.go", right: " || lakehouse.IsRetryable(err)", wrong: "", invariant: "a job or a table stops only for a fault",
		},
	} {
		t.Run(name, func(t *testing.T) {
			overlay := overlayWith(t, "../actions/engine/"+plant.file, plant.right, plant.wrong)
			simulation := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "../actions/engine/simulation", "-run", cmp.Or(plant.scenario, "KeepsItsInvariants"),
				"-seed", "0x410337de", "-steps", "100000", "-only", plant.invariant, "-shrink="+strconv.FormatBool(plant.shrinks))
			output, err := simulation.CombinedOutput()
			require.Error(t, err, "%s", output)
			require.Contains(t, string(output), "broken: "+plant.invariant)
			if plant.shrinks {
				assert.Regexp(t, `repeat it with -script \d+`, string(output))
				assert.Regexp(t, `these \d\d? steps are enough`, string(output), "of 400")
			}
		})
	}
}
