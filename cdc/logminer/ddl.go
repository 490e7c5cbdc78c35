package logminer

import (
	"context"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"lakesync/cdc"
	"lakesync/schema"
)

// DDL comes as it was typed. Whatever is not recognised here has its table copied again.

const alterTable = `^ALTER TABLE (?:"[^"]*"|[^\s"])+ `

var (
	leadingComments = regexp.MustCompile(`^(?s:\s+|/\*.*?\*/|--[^\n]*)+`)
	truncation      = regexp.MustCompile(`^TRUNCATE TABLE (?:"[^"]*"|[^\s";])+(?: (?:DROP|REUSE) (?:ALL )?STORAGE)? ?;?$`)
	harmless        = regexp.MustCompile(`^(?:GRANT|REVOKE|COMMENT|ANALYZE|AUDIT|NOAUDIT|(?:CREATE(?: UNIQUE| BITMAP)?|ALTER|DROP) INDEX|(?:CREATE(?: OR REPLACE)?|ALTER|DROP) TRIGGER) |` +
		alterTable + `(?:ADD (?:PARTITION|SUPPLEMENTAL LOG)|ADD (?:CONSTRAINT \S+ )?(?:CHECK|UNIQUE|FOREIGN KEY))\b`)
	addition = regexp.MustCompile(alterTable + `ADD\b`)
	// exchange finds the table that swaps its rows with a partition, under whose table the statement is logged.
	exchange = regexp.MustCompile(`(?is)\bEXCHANGE\s.*\sWITH\s+TABLE\s+(?:\S+\.)?"?([^\s";]+)`)
	// beyondAddition is what would fill a new column, or change others in the same statement.
	beyondAddition = regexp.MustCompile(`\b(?:DEFAULT|IDENTITY|AS|MODIFY|DROP|SET|RENAME)\b`)
)

// reach is a kind of DDL, with the query for the owner and the name of each table whose rows it may remove.
// The query does not ask for the statement's own descendants, since the user may not see the tables in between.
type reach struct {
	statement *regexp.Regexp
	tables    string
}

func (s *Source) reachedBy(ctx context.Context, statement []byte) (map[schema.Name]bool, error) {
	reached := map[schema.Name]bool{}
	for _, r := range s.reaches {
		if !r.statement.Match(statement) {
			continue
		}
		var name schema.Name
		err := s.each(ctx, s.local, r.tables, nil, []any{&name.Database, &name.Table}, func() error {
			reached[name] = true
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return reached, nil
}

// takeDDL is for the only statement of the transaction at hand.
func (l *log) takeDDL(f *followed, statement string) error {
	name, cause := f.schema.Name, strings.Join(strings.Fields(leadingComments.ReplaceAllString(statement, "")), " ")
	switch upper := strings.ToUpper(cause); {
	case harmless.MatchString(upper):
		return nil
	case truncation.MatchString(upper):
		l.miner.tell(cdc.Truncated, name, cause)
		return nil
	case addition.MatchString(upper) && !beyondAddition.MatchString(upper):
		// The catalog may be from after further DDL, which the log will bring in its turn.
		next, err := l.miner.source.define(l.miner.ctx, name)
		if err != nil {
			return err
		} else if next != nil && f.def.isExtendedBy(next) {
			return l.extend(f, *next, cause)
		}
	}
	l.miner.tell(cdc.Replaced, name, cause)
	return nil
}

func (d *definition) isExtendedBy(next *definition) bool {
	return next.ID == d.ID && slices.Equal(next.Key, d.Key) && len(next.Columns) > len(d.Columns) && reflect.DeepEqual(next.Columns[:len(d.Columns)], d.Columns)
}

// extend follows new columns that are NULL in all rows.
func (l *log) extend(f *followed, next definition, cause string) error {
	next.LastDDL = "" // so that explainUnreadable reckons with DDL which the log has yet to bring
	t, err := l.miner.source.newTable(f.schema.Name, &next)
	if err != nil {
		return err
	}
	if unfit, err := t.unfit(l.miner.ctx); err != nil {
		return err
	} else if unfit != "" || (t.fetchedFor == "") != (f.fetchedFor == "") {
		l.miner.tell(cdc.Replaced, f.schema.Name, cause)
		return nil
	}
	e := l.miner.tell(cdc.Altered, f.schema.Name, cause)
	e.Next, e.Origins = t, map[string]string{}
	for _, c := range t.schema.Columns[len(f.all):] {
		e.Origins[c.Name] = ""
	}
	return nil
}
