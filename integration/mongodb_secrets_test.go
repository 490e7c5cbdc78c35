package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMongoDBARenamedSecretIsNoticedWhereverItsNewNameIsMetFirst(t *testing.T) {
	for name, change := range map[string]func(*mongodb){
		"in a later update": func(m *mongodb) {
			m.update("t", `{}`, `{'$rename': {'ssn': 'number'}}`)
			m.update("t", `{}`, `{'$inc': {'v': 1}}`)
		},
		"in a read of the present": func(m *mongodb) {
			m.update("t", `{}`, `{'$inc': {'v': 1}}`)
			m.fill("other", 10_000) // the two updates are in different stretches
			m.update("t", `{}`, `{'$rename': {'ssn': 'number'}}`)
			m.forgetThePast()
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := privateMongoDB(t, 1, withoutSnapshots...)
			flags := []string{"--excluding_columns", `t\.ssn`}
			m.insert("t", `{'_id': 1, 'ssn': 'secret-a', 'v': 1}`)
			m.insert("other", `{'_id': -1}`)
			m.sync(flags...)
			change(m)
			run := m.bounded(flags...).fails(1, "the excluded field ssn", "may have been renamed to number")
			require.NoError(t, m.lacks("secret-", run))
		})
	}
}

func TestMongoDBARenamedSecretIsNoticedInASecondTarget(t *testing.T) {
	m := sharedMongoDB(t)
	flags := []string{"--route", "t=a", "--route", "t=b", "--projection", "b=*, MD5(email) AS email"}
	m.insert("t", `{'_id': 1, 'email': 'secret-a'}`)
	m.sync(flags...)
	m.update("t", `{}`, `{'$rename': {'email': 'contact'}}`)
	m.bounded(flags...).fails(1, "the masked column email", "may have been renamed to contact")
	m.requireCells("a", "_id,contact", "1|secret-a")
	assert.NotContains(t, m.columns("b"), "contact")
}

func TestMongoDBARenamedCollectionKeepsItsSecrets(t *testing.T) {
	for _, mode := range []string{"dynamic", "document"} {
		t.Run(mode, func(t *testing.T) {
			m := sharedMongoDB(t)
			flags := append(m.conf("schema.start.mode="+mode), "--excluding_columns", `people\.ssn`)
			m.insert("people", `{'_id': 0, 'name': 'x', 'city': 'y'}`)
			m.sync(flags...)
			m.insert("people", `{'_id': 1, 'name': 'x', 'city': 'y', 'ssn': 'secret-a'}`) // no sample has met the field
			m.sync(flags...)
			m.rename("people", "people_old")
			refused := m.bounded(flags...).fails(1, "people_old may have been renamed or copied from", "ssn")
			flags[len(flags)-1] = `people(_old)?\.ssn`
			synced := m.sync(flags...)
			m.requireCells("people_old", "_id", "0", "1")
			require.NoError(t, m.lacks("secret-", refused, synced))
		})
	}
}

func TestMongoDBANewCollectionOfWholeDocumentsIsLikeNoOther(t *testing.T) {
	m := sharedMongoDB(t)
	flags := append(m.inDocumentMode(), "--projection", "orders=_id, JSON_VALUE(document, '$.amount') AS amount")
	m.insert("orders", `{'_id': 0, 'amount': 1}`)
	m.sync(flags...)
	m.insert("users", `{'_id': 0, 'name': 'x'}`)
	m.sync(flags...)
	m.requireCells("users", "document", `{"_id":0,"name":"x"}`)
}

func TestMongoDBAnotherPatternCopiesOnlyWhatItChanges(t *testing.T) {
	m := sharedMongoDB(t)
	m.insert("orders", `{'_id': 0, 'v': 1}`)
	m.insert("people", `{'_id': 0, 'v': 1, 'ssn': 2}`)
	m.sync()
	run := m.sync("--excluding_columns", `people\.ssn`).fails(0, "copying the table again", "people")
	assert.NotRegexp(t, `copying the table again.*orders`, run.stderr.String())
}
