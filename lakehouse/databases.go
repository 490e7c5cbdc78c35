package lakehouse

import (
	"cmp"
	"strings"

	"lakesync/schema"
)

// A job's record and its dead letters are in one database, its home. Routes may put its targets into others.

// locate returns the database of a table, and its name in that. lakesync's own tables are at home, whatever dots their names have.
func (c Config) locate(name string) (database, table string) {
	if database, table, isQualified := strings.Cut(name, "."); isQualified && c.Qualified && !strings.HasPrefix(name, schema.ReservedPrefix) {
		return database, table
	}
	return c.Database, name
}

// FullName returns a table's, with its database.
func (c Config) FullName(name string) string {
	database, table := c.locate(name)
	return database + "." + table
}

// In returns the lake at another database, and with qualified as Config.Qualified has it. It is closed with l.
func (l *Lake) In(database string, qualified bool) (*Lake, error) {
	home, err := l.databases.Of(database)
	if err != nil {
		return nil, err
	}
	moved := *l
	moved.cfg.Database, moved.cfg.Qualified, moved.home, moved.catalog = database, qualified, home, home
	if qualified {
		moved.catalog = l.databases.Across(home, moved.cfg.locate)
	}
	return &moved, nil
}

// FullName is as in Config.
func (l *Lake) FullName(name string) string { return l.cfg.FullName(name) }

// Database returns the lake's own.
func (l *Lake) Database() string { return l.cfg.Database }

// ownerSeparator is in no job's name.
const ownerSeparator = "/"

// Owner returns how the lake's database knows the job of some name that has last synced the table. One at home in another is "database/job".
func (t *Table) Owner(job string) string {
	job = job[strings.LastIndex(job, ownerSeparator)+1:]
	if home := t.home(); job != "" && home != t.lake.cfg.Database {
		return home + ownerSeparator + job
	}
	return job
}

// home returns that of the job which has last synced the table.
func (t *Table) home() string {
	database, _ := t.lake.cfg.locate(t.name)
	return cmp.Or(t.stored.Home, database)
}

// noteHome precedes a commit.
func (t *Table) noteHome() {
	if t.lake.cfg.Writer == Action {
		return
	}
	t.stored.Home = t.lake.cfg.Database
	if database, _ := t.lake.cfg.locate(t.name); database == t.stored.Home {
		t.stored.Home = ""
	}
}

// HomeOf returns the lake at the home of a job that Table.Owner has named, and the job's name there.
func (l *Lake) HomeOf(owner string) (home *Lake, job string, err error) {
	at := strings.LastIndex(owner, ownerSeparator)
	if at < 0 {
		return l, owner, nil
	}
	home, err = l.In(owner[:at], false)
	return home, owner[at+1:], err
}

// OwnerJob is Job for one that Table.Owner has named.
func (l *Lake) OwnerJob(owner string) (*Job, error) {
	home, job, err := l.HomeOf(owner)
	if err != nil {
		return nil, err
	}
	return home.Job(job), nil
}
