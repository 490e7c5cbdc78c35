package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// A topic shows its columns only in its messages, so the mistake is found at the first of them.
func TestKafkaMisspelledExclusion(t *testing.T) {
	k := newTopics(t)
	k.create("all", 1)
	k.send("all", 0, change("pet", "c", 1, `,"email":"a@example.org"`))
	k.consume("--excluding_columns", `pet\.e_mail`, "--on_table_error", "stop").fails(2, "did you mean 'pet.email'?")
	assert.Empty(t, k.targets())
	k.consume("--excluding_columns", `pet\.email`).exits(0)
	k.requireRows("pet", "1")
}

func TestMySQLToKafkaWithMisspelledNames(t *testing.T) {
	k := newTopics(t)
	k.sql("CREATE TABLE users (id INT PRIMARY KEY)", "CREATE TABLE user (id INT PRIMARY KEY)")
	k.produce("--until", "caught_up", "--excluding_tables", "usres").fails(2, "did you mean 'users'?")
	assert.NotContains(t, must(k.admin.ListTopics(t.Context())).Names(), k.name(k.db+".users"))

	flags := []string{"--until", "caught_up", "--excluding_tables", "user", "--excluding_columns", `.*\.e_mail`}
	k.produce(flags...).exits(0)
	k.sql("DROP TABLE user")
	k.produce(flags...).exits(0)

	k.sql("ALTER TABLE users ADD email TEXT", "INSERT INTO users VALUES (1, 'a@example.org')")
	k.produce(flags...).fails(2, "did you mean 'users.email'?")
	assert.Empty(t, k.story("users"))
}
