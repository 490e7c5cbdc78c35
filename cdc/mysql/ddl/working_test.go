package ddl

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/schema"
)

func TestOnlyAnEmptyCopyOfTheOriginalIsAWorkingTable(t *testing.T) {
	const (
		columns = "(`id` int NOT NULL, `user` int DEFAULT NULL, PRIMARY KEY (`id`)"
		key     = ", CONSTRAINT `fk` FOREIGN KEY (`user`) REFERENCES `users` (`id`) ON DELETE CASCADE"
		options = ") ENGINE=InnoDB DEFAULT CHARSET=latin1"
	)
	original, err := ParseCreateTable("CREATE TABLE `t` "+columns+key+options, Dialect{})
	require.NoError(t, err)
	copyOf := func(sql string) *Table {
		return Parse(sql, "shop", Dialect{}).EmptyCopyOf(original, func(name schema.Name) bool { return name == schema.Name{Database: "shop", Table: "t"} })
	}

	assert.Equal(t, original, copyOf("CREATE TABLE `shop`.`_t_new` "+columns+key+options))
	like := copyOf("create /* gh-ost */ table `shop`.`_t_gho` like t")
	require.NotNil(t, like)
	assert.Equal(t, original.Columns, like.Columns)
	assert.Empty(t, like.ForeignKeys, "LIKE leaves them out")

	for _, sql := range []string{
		"CREATE TABLE _t_gho LIKE other.t",
		"CREATE TABLE IF NOT EXISTS _t_gho LIKE t",
		"CREATE OR REPLACE TABLE _t_gho LIKE t",
		"CREATE TABLE _t_new " + columns + options + " SELECT * FROM t",
		"CREATE TABLE _t_new " + columns + ", `more` int" + options,
		"CREATE TABLE _t_new " + columns + ")",
		"CREATE TABLE _t_new " + columns + ") ENGINE=MEMORY DEFAULT CHARSET=latin1",
		"CREATE TABLE _t_new (id INT PRIMARY KEY, user INT) DEFAULT CHARSET=latin1",
	} {
		assert.Nil(t, copyOf(sql), sql)
	}
}
