package factory

import (
	"log/slog"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/stretchr/testify/assert"
)

func TestMemoryKeepsWithinTheContainer(t *testing.T) {
	defer func(usual func() (uint64, error)) { containerMemory = usual }(containerMemory)
	for _, c := range []struct {
		container uint64
		err       error
		want      int64
	}{
		{0, memlimit.ErrNoLimit, 512 << 20},
		{1 << 63, nil, 512 << 20},
		{256 << 20, nil, 256 << 20},
		{64 << 20, nil, leastMemory},
	} {
		containerMemory = func() (uint64, error) { return c.container, c.err }
		assert.Equal(t, c.want, fitMemory(512<<20, slog.New(slog.DiscardHandler)))
	}
}
