package ddl

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/schema"
)

// family has a self-reference, a cycle, a table in another database, and a constraint without an action.
var family = map[string]string{
	"db.c": "`id` int COMMENT 'own', `p` int, `boss` int, " +
		"CONSTRAINT `c_ibfk_1` FOREIGN KEY (`p`) REFERENCES `p` (`id`) ON DELETE CASCADE, " +
		"CONSTRAINT `self` FOREIGN KEY (`boss`) REFERENCES `c` (`id`) ON DELETE SET NULL ON UPDATE CASCADE, " +
		"CONSTRAINT `inert` FOREIGN KEY (`p`) REFERENCES `x` (`id`) ON DELETE SET DEFAULT ON UPDATE NO ACTION",
	"db.p": "`id` int NOT NULL COMMENT 'secret', `g` int, CONSTRAINT `p_ibfk_2` FOREIGN KEY (`g`) REFERENCES `o`.`g` (`id`) ON UPDATE CASCADE",
	"o.g":  "`id` int, `p` int, CONSTRAINT `back` FOREIGN KEY (`p`) REFERENCES `db`.`p` (`ID`) ON DELETE SET NULL",
}

func keepCase(name schema.Name) schema.Name { return name }

func lowerCase(name schema.Name) schema.Name {
	return schema.Name{Database: strings.ToLower(name.Database), Table: strings.ToLower(name.Table)}
}

var child = schema.Name{Database: "db", Table: "c"}

// storedChild returns the definition of db.c, as it comes back from the stored state.
func storedChild(t *testing.T) *Table {
	t.Helper()
	parse := func(name schema.Name) *Table {
		def, err := ParseCreateTable("CREATE TABLE t ("+family[name.String()]+") ENGINE=InnoDB", Dialect{})
		require.NoError(t, err)
		return def
	}
	lineage := NewLineage(child, parse(child), keepCase)
	require.NoError(t, lineage.Complete(func(name schema.Name) error {
		lineage.Add(name, parse(name))
		return nil
	}))
	stored, err := json.Marshal(lineage.Attach(parse(child)))
	require.NoError(t, err)
	var def Table
	require.NoError(t, json.Unmarshal(stored, &def))
	return &def
}

// spell gives each member with its columns and keys, and then the lacking ancestors.
func spell(l *Lineage) string {
	var parts []string
	members, lacking := l.Members()
	for _, member := range members {
		var columns []string
		for _, c := range member.Columns {
			columns = append(columns, c.Name)
		}
		part := fmt.Sprint(member.Name, columns)
		for _, key := range member.ForeignKeys {
			if key.Guessed {
				key.Name += "?"
			}
			part += fmt.Sprint(" ", key.Name, key.Columns, ">", key.Parent, key.Referenced)
		}
		parts = append(parts, strings.ReplaceAll(part, " [", "["))
	}
	for _, name := range lacking {
		parts = append(parts, "lacks "+name.String())
	}
	return strings.Join(parts, "; ")
}

const (
	spelledC = "db.c[id p boss] c_ibfk_1[p]>db.p[id] self[boss]>db.c[id]"
	spelledP = "db.p[id g] p_ibfk_2[g]>o.g[id]"
	spelledG = "o.g[id p] back[p]>db.p[ID]"
	spelled  = spelledC + "; " + spelledP + "; " + spelledG
)

func TestDefinitionHoldsItsAncestors(t *testing.T) {
	def := storedChild(t)
	assert.Equal(t, spelled, spell(NewLineage(child, def, keepCase)))
	stored, err := json.Marshal(def)
	require.NoError(t, err)
	assert.NotContains(t, string(stored), `"db"`, "a shard in another database has an equal definition")
	assert.NotContains(t, string(stored), "secret")

	for _, sql := range []string{
		"CREATE TABLE t (`p` int, CONSTRAINT `k` FOREIGN KEY (`p`) REFERENCES `p` (`id`) ON DELETE RESTRICT) ENGINE=InnoDB",
		"CREATE TABLE t (`p` int, CONSTRAINT `k` FOREIGN KEY (`p`) REFERENCES `p` (`id`) ON DELETE CASCADE) ENGINE=ndbcluster",
	} {
		plain, err := ParseCreateTable(sql, Dialect{})
		require.NoError(t, err)
		assert.Equal(t, &Table{Columns: []Column{{Name: "p", Type: "int"}}, Engine: plain.Engine, Detailed: true}, plain)
	}
}

func TestLineageFollowsStatements(t *testing.T) {
	const unknown = "unknown"
	with := func(oldAndNew ...string) string { return strings.NewReplacer(oldAndNew...).Replace(spelled) }
	const addUnnamed = "ALTER TABLE c ADD FOREIGN KEY i (boss) REFERENCES x (id) MATCH FULL ON DELETE CASCADE"
	for _, c := range []struct {
		statements, want string
		mariaDB          bool
	}{
		{statements: "TRUNCATE p; ALTER TABLE p ADD INDEX (g), DISABLE KEYS; DROP TABLE x, o.p; CREATE TABLE IF NOT EXISTS p (a INT)", want: spelled},
		{statements: "ALTER TABLE c DROP INDEX c_ibfk_1, DROP CHECK self, DROP FOREIGN KEY inert, ADD FOREIGN KEY (p) REFERENCES x (id)", want: spelled},
		{statements: "ALTER TABLE c DROP FOREIGN KEY C_IBFK_1", want: "db.c[id p boss] self[boss]>db.c[id]"},
		{statements: "ALTER TABLE p DROP CONSTRAINT p_ibfk_2", want: spelledC + "; db.p[id g]"},
		{statements: "ALTER TABLE p DROP CONSTRAINT p_ibfk_2", mariaDB: true, want: unknown},
		{statements: "ALTER TABLE o.g ADD CONSTRAINT k FOREIGN KEY (id) REFERENCES p (a) ON UPDATE SET NULL", want: spelled + " k[id]>o.p[a]; lacks o.p"},
		{statements: addUnnamed, want: with("db.c[id];", "db.c[id] c_ibfk_2?[boss]>db.x[id];") + "; lacks db.x"},
		{statements: addUnnamed, mariaDB: true, want: with("db.c[id];", "db.c[id] i[boss]>db.x[id];") + "; lacks db.x"},
		{statements: "ALTER TABLE o.g ADD CONSTRAINT k FOREIGN KEY i (id) REFERENCES g (p) ON DELETE CASCADE", mariaDB: true, want: spelled + " k?[id]>o.g[p]"},
		{statements: addUnnamed + "; ALTER TABLE c DROP FOREIGN KEY c_ibfk_2", want: unknown},
		{statements: "ALTER TABLE c ADD FOREIGN KEY IF NOT EXISTS k (p) REFERENCES p (id) ON DELETE CASCADE", mariaDB: true, want: unknown},
		{statements: "ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p ON DELETE CASCADE", want: unknown},
		{statements: "ALTER TABLE c ADD n INT REFERENCES p (id) ON DELETE CASCADE", want: unknown},
		{statements: "ALTER TABLE c ADD n INT REFERENCES p (id) FIRST", want: with("db.c[id p", "db.c[n id p")},

		{statements: "ALTER TABLE p CHANGE id g INT, RENAME COLUMN g TO id, ADD at TIMESTAMP FIRST",
			want: with("db.p[id]", "db.p[g]", "db.p[ID]", "db.p[g]", spelledP, "db.p[at g id] p_ibfk_2[id]>o.g[id]")},
		{statements: "ALTER TABLE c CHANGE id k INT, CHANGE boss b INT, DROP FOREIGN KEY c_ibfk_1, ADD CONSTRAINT n FOREIGN KEY (b) REFERENCES c (k) ON DELETE CASCADE",
			want: "db.c[k p b] self[b]>db.c[k] n[b]>db.c[k]"},
		{statements: "ALTER TABLE p DROP id", want: unknown},
		{statements: "ALTER TABLE o.g CONVERT TO CHARACTER SET latin1", want: unknown},
		{statements: "ALTER TABLE p ENGINE = MyISAM", want: unknown},

		{statements: "RENAME TABLE p TO n.q", want: with("db.p", "n.q", "p_ibfk", "q_ibfk")},
		{statements: "ALTER TABLE p RENAME TO q", want: with("db.p", "db.q", "p_ibfk", "q_ibfk")},
		{statements: "ALTER TABLE p RENAME TO q, ALGORITHM = COPY", want: unknown},
		{statements: "RENAME TABLE p TO _p_old, _p_new TO p", want: with("db.p", "db._p_old", "p_ibfk", "_p_old_ibfk")},
		{statements: "RENAME TABLE c TO x, p TO c, x TO p", want: with("db.p", "db.c", "db.c", "db.p", "p_ibfk", "c_ibfk", "c_ibfk", "p_ibfk")},
		{statements: "DROP TABLE p", want: spelledC + "; db.p[]"},
		{statements: "DROP TABLE p; CREATE TABLE p (id INT)", want: spelledC + "; lacks db.p"},
		{statements: "DROP TABLE p; RENAME TABLE _p_new TO p", want: spelledC + "; lacks db.p"},
		{statements: "DROP TABLE p; RENAME TABLE x TO p, p TO q", want: strings.Replace(spelledC, "db.p", "db.q", 1) + "; lacks db.q"},
		{statements: "DROP DATABASE o", want: spelledC + "; " + spelledP + "; o.g[]"},
		{statements: "CREATE OR REPLACE TABLE p (id INT)", mariaDB: true, want: unknown},
	} {
		def, name := storedChild(t), child
		lineage, got := NewLineage(name, def, keepCase), ""
		for sql := range strings.SplitSeq(c.statements, "; ") {
			lineage = NewLineage(name, def, keepCase)
			if lineage.Follow(Parse(sql, "db", Dialect{MariaDB: c.mariaDB})) != nil {
				got = unknown
				break
			}
			got, name = spell(lineage), lineage.Root().Name
			def = lineage.Attach(def)
		}
		assert.Equal(t, c.want, got, c.statements)
	}
}

func TestLineageOnAServerWhoseNamesHaveNoCase(t *testing.T) {
	lineage := NewLineage(child, storedChild(t), lowerCase)
	require.NoError(t, lineage.Follow(Parse("RENAME TABLE DB.P TO Q", "db", Dialect{})))
	assert.Equal(t, strings.NewReplacer("db.p", "db.q", "p_ibfk", "q_ibfk").Replace(spelled), spell(lineage))
}

func TestOtherEnginesIgnoreForeignKeys(t *testing.T) {
	const add = "ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE"
	lineage := NewLineage(child, &Table{Columns: []Column{{Name: "p", Type: "int"}}, Engine: "MYISAM"}, keepCase)
	require.NoError(t, lineage.Follow(Parse(add, "db", Dialect{})))
	assert.Empty(t, lineage.Root().ForeignKeys)
	assert.Error(t, lineage.Follow(Parse(add+", ENGINE = InnoDB", "db", Dialect{})))
}
