package lakehouse

import (
	"encoding/json"
	"fmt"

	"github.com/apache/iceberg-go/table"
)

const (
	stateProperty = "lakesync.state"
	// stateVersion covers all that is stored, the caller's state included.
	stateVersion = 2
)

type versioned struct {
	Version int `json:"version"`
}

// readState decodes a table's state property into v, which embeds versioned.
func readState(metadata table.Metadata, v any) (found bool, err error) {
	text, found := metadata.Properties()[stateProperty]
	if !found {
		return false, nil
	}
	var header versioned
	err = json.Unmarshal([]byte(text), &header)
	if err == nil {
		if header.Version > stateVersion {
			return true, fmt.Errorf("a newer lakesync wrote it (state version %d; this one reads up to %d); upgrade lakesync", header.Version, stateVersion)
		}
		err = json.Unmarshal([]byte(text), v)
	}
	if err != nil {
		return true, fmt.Errorf("its property %s is damaged: %w", stateProperty, err)
	}
	return true, nil
}
