// Package testseed gives randomised tests their seed. It is the start of the
// commit's hash, so each commit tries new cases and each run can be repeated.
// The flag -seed overrides it, as does $LAKESYNC_SEED, which serves several packages at once.
package testseed

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

const variable = "LAKESYNC_SEED"

// Seed is the seed of this run, once the flags are parsed.
var Seed = flag.Uint64("seed", defaultSeed(), "the seed of the randomised tests; by default $"+variable+", or else the start of the commit's hash")

func defaultSeed() uint64 {
	text := os.Getenv(variable)
	if text == "" {
		hash, err := exec.CommandContext(context.Background(), "git", "rev-parse", "HEAD").Output()
		if err != nil { // the sources are no Git checkout
			return uint64(rand.Uint32())
		}
		text = fmt.Sprintf("0x%.8s", hash)
	}
	seed, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s must be a number, such as 7 or 0x1f2e3d4c: %v\n", variable, err)
		os.Exit(2)
	}
	return seed
}

// Notice names the seed, and says how to repeat the run.
func Notice() string {
	return fmt.Sprintf("the seed is %#x; repeat this run with %s=%#[1]x", *Seed, variable)
}

// Rand returns one of the seed's random streams, and puts the Notice into the test's log.
func Rand(t testing.TB, stream uint64) *rand.Rand {
	t.Helper()
	t.Log(Notice())
	return rand.New(rand.NewPCG(*Seed, stream))
}
