package verify

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/lakehouse"
)

// auditPart reads a file of the target, and notes if its metadata does not admit its rows.
func (t *table) auditPart(ctx context.Context, part lakehouse.Part, visit func([]arrow.Array) error) error {
	fault, err := part.Audit(ctx, visit)
	if fault != nil {
		t.update(func() { t.faults = append(t.faults, *fault) })
	}
	return err
}

// auditManifests notes the manifests that a reader would skip although they have rows for it.
func (t *table) auditManifests() {
	faults, err := t.snapshot.Table.AuditManifests()
	t.update(func() { t.faults = append(t.faults, faults...) })
	t.fail(err)
}

// repairMetadata follows the repair of the rows, which has vouched for those that another engine wrote.
func (c *comparison) repairMetadata(ctx context.Context) {
	for _, t := range withoutFailed(c.tables) {
		if c.Repair && len(t.faults) > 0 {
			t.fail(t.snapshot.Table.RepairMetadata(ctx, t.faults))
		}
	}
}

func describeFaults(faults []lakehouse.MetadataFault) string {
	reason := fmt.Sprint("its metadata was found to mislead filtered reads: ", faults[0])
	if len(faults) > 1 {
		reason += fmt.Sprintf(", and %d more", len(faults)-1)
	}
	return reason
}
