package metrics

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"lakesync/actions/engine/status"
	"lakesync/cdc"
)

type silentSource struct{ cdc.Source }

func (silentSource) Address() string { return "db" }

func (silentSource) Health() cdc.Health { return cdc.Health{} }

func TestALongComparisonIsHealthyWhileItGetsFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		progress := status.NewProgress()
		progress.Watch(silentSource{})
		time.Sleep(time.Hour)
		progress.Compared()
		assert.Empty(t, stallReason(progress, time.Minute))
		time.Sleep(2 * time.Minute)
		assert.Equal(t, "nothing applied from db for 1h2m0s", stallReason(progress, time.Minute))
	})
}
