package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"lakesync/cdc"
)

// The server's error codes.
const (
	unauthorized           = 13
	authenticationFailed   = 18
	namespaceNotFound      = 26
	invalidOptions         = 72
	snapshotTooOld         = 239
	snapshotUnavailable    = 246
	changeStreamFatal      = 280
	changeStreamHistory    = 286
	collectionUUIDMismatch = 361
)

// passingCodes are those of an election, a restart, a shard that is away, and a cursor or a snapshot that has been kept too long.
var passingCodes = []int{6, 7, 43, 50, 89, 91, 133, 134, 136, 189, 202, 211, 237, snapshotTooOld, snapshotUnavailable, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436}

func hasCode(err error, codes ...int) bool {
	ofServer, ok := errors.AsType[mongo.ServerError](err)
	return ok && slices.ContainsFunc(codes, ofServer.HasErrorCode)
}

// classify marks an error of the driver, which may be nil, with what the engine has to know of it.
func (s *Source) classify(err error) error {
	_, isUnselected := errors.AsType[topology.ServerSelectionError](err)
	_, isDisconnected := errors.AsType[topology.ConnectionError](err)
	switch {
	case err == nil, errors.Is(err, context.Canceled), isRefusedLogin(err):
		return err
	case hasCode(err, changeStreamHistory, changeStreamFatal):
		return fmt.Errorf("%w: the oplog of %s does not have that position: %w", cdc.ErrPositionLost, s.Address(), err)
	case hasCode(err, unauthorized):
		return fmt.Errorf("%w\ngive a username, and grant that user %s", err, s.leastRoles())
	case isUnselected, isDisconnected, mongo.IsNetworkError(err), mongo.IsTimeout(err), hasCode(err, passingCodes...), isPoolCleared(err):
		return fmt.Errorf("%w: %w", cdc.ErrUnavailable, err)
	}
	return err
}

func isPoolCleared(err error) bool {
	cause, ok := errors.AsType[interface {
		error
		Retryable() bool
	}](err)
	return ok && cause.Retryable()
}

// isRefusedLogin looks for the driver's own error, which a failed handshake does not wrap in a mongo.ServerError.
func isRefusedLogin(err error) bool {
	cause, ok := errors.AsType[driver.Error](err)
	return ok && cause.Code == authenticationFailed
}

func (s *Source) leastRoles() string {
	roles := fmt.Sprintf("the role read on the database %s", s.cfg.Database)
	if s.isSharded {
		roles += ", and on the database config"
	}
	return roles
}
