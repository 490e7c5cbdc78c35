package mysql

import (
	"crypto/sha256"
	"encoding/json"
	"runtime"
	"sync"
	"weak"

	"lakesync/cdc/mysql/ddl"
)

// sharedDefinitions maps the digest of a definition's JSON to a *sharedDefinition.
// Tables with equal definitions get one copy, since a job may have thousands of shards.
var sharedDefinitions sync.Map

type sharedDefinition struct {
	def    weak.Pointer[ddl.Table]
	stored json.RawMessage
}

// share returns the one copy of a definition, and its JSON. Neither may be changed. They are kept for as long as something refers to the copy.
func share(def *ddl.Table) (*ddl.Table, json.RawMessage, error) {
	stored, err := json.Marshal(def)
	if err != nil {
		return nil, nil, err
	}
	digest := sha256.Sum256(stored)
	if entry, exists := sharedDefinitions.Load(digest); exists {
		shared := entry.(*sharedDefinition)
		if known := shared.def.Value(); known != nil {
			return known, shared.stored, nil
		}
	}
	shared := &sharedDefinition{weak.Make(def), stored}
	sharedDefinitions.Store(digest, shared)
	runtime.AddCleanup(def, func(shared *sharedDefinition) { sharedDefinitions.CompareAndDelete(digest, shared) }, shared)
	return def, stored, nil
}
