package transformed

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"slices"
	"sync"

	"lakesync/cdc"
	"lakesync/schema"
)

// A bound of a copy has the key of a row, and a copy's state is stored in the lake. So the bounds that could tell what the stages
// withhold are encrypted, under a key that only this process has. To any other they are of another order, and it begins the copy again.

type boundCipher struct {
	cipher.AEAD
	id string
}

var processCipher = sync.OnceValue(func() boundCipher {
	key := make([]byte, 32)
	rand.Read(key)
	block, _ := aes.NewCipher(key)                 // the key has a valid length
	aead, _ := cipher.NewGCMWithRandomNonce(block) // the block is AES
	return boundCipher{aead, rand.Text()}
})

// hasSecretBounds takes an integer for a place in an order, which tells nothing of the row that a filter may have left out there.
func (t *table) hasSecretBounds() bool {
	source := t.stages.Source
	columns := source.Key
	if inner, ok := t.inner.(cdc.Narrower); ok {
		columns = inner.OrderColumns()
	}
	return slices.ContainsFunc(columns, func(name string) bool {
		if !t.Schema().Shows(name) {
			return true
		}
		column := source.Columns[source.Column(name)].Type
		isInteger := column.Kind == schema.Int || column.Kind == schema.Long || column.Kind == schema.Decimal && column.Scale == 0
		return t.Schema().IsFiltered() && !isInteger
	})
}

func (t *table) hide(bound cdc.Bound) cdc.Bound {
	if !t.hidesBounds || bound == cdc.Unbounded {
		return bound
	}
	return cdc.Bound(base64.RawStdEncoding.EncodeToString(processCipher().Seal(nil, nil, []byte(bound), nil)))
}

func (t *table) reveal(r cdc.Range) (cdc.Range, error) {
	for _, bound := range []*cdc.Bound{&r.After, &r.Through} {
		if !t.hidesBounds || *bound == cdc.Unbounded {
			continue
		}
		plain, err := base64.RawStdEncoding.DecodeString(string(*bound))
		if err == nil {
			plain, err = processCipher().Open(nil, nil, plain, nil)
		}
		if err != nil {
			return r, fmt.Errorf("read a bound of the copy of %s: %w", t.Schema().Name, err)
		}
		*bound = cdc.Bound(plain)
	}
	return r, nil
}
