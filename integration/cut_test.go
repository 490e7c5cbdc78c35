package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// Snapshots expire almost at once, and the sync commits all the while.
func TestMySQLTagsOfAJobAreOneInstant(t *testing.T) {
	t.Parallel()
	b := newBank(newFixture(t, mysql84.shared(t)), rand.New(rand.NewPCG(*seed, 0)), 100)
	p := b.start(slices.Concat([]string{"--keyless_tables", "sync", "--mode", "combined", "--excluding_tables", "away"},
		tableConf("snapshot.num-retained.max=3"), tableConf("tag.automatic-creation=process-time"), tableConf("tag.creation-period-duration=2s"))...)
	p.await(b.equal(bankTables...))
	stopTrading := b.trade()
	for i := range 6 {
		p.await(func() error { // it is refused while a table is being copied again
			action := b.launch(b.command(binary, b.actionArgs("create_tag", "--tag_name", fmt.Sprint("report", i))...))
			action.ends()
			return expect(action.cmd.ProcessState.Success(), "%s", &action.stderr)
		})
		b.sql("DO SLEEP(0.5)")
	}
	stopTrading()
	p.await(b.equal(bankTables...))
	p.stop()

	var refs [3]map[string]int64
	for i, name := range bankTables {
		refs[i] = b.read(name).Refs
	}
	instants := map[[3]ledger]bool{}
	for tag := range refs[0] {
		if matches(`^(report\d|\d{14})$`, tag) != nil {
			continue
		}
		var at [3]ledger
		for i, name := range bankTables {
			require.Contains(t, refs[i], tag)
			at[i] = b.ledgerAt(name, refs[i][tag])
		}
		require.True(t, b.was(func(state [3]ledger) bool { return state == at }), "%s is no transaction boundary", tag)
		instants[at] = true
	}
	require.Greater(t, len(instants), 2)
}
