package schema

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAlternatives(t *testing.T) {
	for text, want := range map[string]string{
		`t\.(a|b(?:c|d))|^e$`:  `t\.a t\.bc t\.bd e`,
		`log_10|log_11`:        `log_10 log_11`,
		`(?i)a|b`:              `(?i)a (?i)b`,
		`x(?i:a|b)`:            `x(?i:a) x(?i:b)`,
		`(?!a|b)[|(]\|(c|d)?`:  `(?!a|b)[|(]\|(c|d)?`,
		`\Qa|b\E|c{1,2}|\Q(d`:  `a\|b c{1,2} \(d`,
		`glob:{a,b{c,d}}*,[,]`: `a* bc* bd* [,]`,
	} {
		p, err := ParsePattern("--x", text)
		require.NoError(t, err, text)
		assert.Equal(t, want, strings.Join(each(p.alternatives(), alternative.String), " "), text)
	}
	p, err := ParsePattern("--x", strings.Repeat("(a|b)", 40))
	require.NoError(t, err)
	assert.Len(t, p.alternatives(), mostAlternatives)
}

// sourceTable reads "database.table column...", and leaves out the excluded columns as a source does.
func sourceTable(t *testing.T, options NameOptions, text string) *Table {
	words := strings.Fields(text)
	table := &Table{}
	table.Name.Database, table.Name.Table, _ = strings.Cut(words[0], ".")
	for _, column := range words[1:] {
		excluded, err := table.Exclude(options.ExcludedColumns, column, false)
		require.NoError(t, err)
		if !excluded {
			table.Columns = append(table.Columns, Column{Name: column})
		}
	}
	return table
}

func inventoryOf(t *testing.T, options NameOptions, tables ...string) Inventory {
	inv := Inventory{Listed: true}
	for _, text := range tables {
		table := sourceTable(t, options, text)
		inv.Databases = append(inv.Databases, table.Name.Database)
		if selected, _ := options.Selection.Databases.Match(table.Name.Database); selected {
			inv.Tables = append(inv.Tables, table.Name.Table)
		}
		if selected, _ := options.Selection.Match(table.Name); selected {
			inv.Selected, inv.Synced = append(inv.Selected, table.Name), append(inv.Synced, table)
		}
	}
	return inv
}

// nameOptions reads "option value; option value".
func nameOptions(t *testing.T, line string) NameOptions {
	o := NameOptions{Shape: &Shape{}}
	for flag := range strings.SplitSeq(line, "; ") {
		option, value, _ := strings.Cut(flag, " ")
		key, rest, _ := strings.Cut(value, "=")
		p, err := ParsePattern("--"+option, value)
		require.NoError(t, err)
		switch option {
		case "including_dbs":
			o.Selection.Databases.Include = []*Pattern{p}
		case "excluding_dbs":
			o.Selection.Databases.Exclude = p
		case "including_tables":
			o.Selection.Tables.Include = []*Pattern{p}
		case "excluding_tables":
			o.Selection.Tables.Exclude = p
		case "excluding_columns":
			o.ExcludedColumns = p
		case "changelog_tables":
			o.Changelog = p
		case "recopy":
			o.Recopy = p
		case "unrelated_names":
			o.Unrelated = p
		case "quality_rule":
			o.Shape.Rules = []Rule{{Tables: p}}
		case "type_mapping":
			o.Shape.Mapping.Columns = append(o.Shape.Mapping.Columns, ColumnMapping{Pattern: p})
		case "table_mapping":
			o.Naming.Mapping = map[string]string{key: rest}
		case "merge_shards":
			o.Naming.PerDatabase = true
		case "table_prefix_db":
			o.Naming.DatabasePrefix = map[string]string{key: rest}
		case "table_suffix_db":
			o.Naming.DatabaseSuffix = map[string]string{key: rest}
		case "chunk":
			o.ChunkColumns = map[string]string{key: rest}
		case "primary_keys":
			o.Shape.PrimaryKey = SplitList(value)
		case "partition_keys":
			o.Shape.Partition, err = ParsePartitions(value)
		case "multiple_table_partition_keys":
			o.Shape.TablePartition = map[string][]Partition{key: {{Column: rest}}}
		case "computed_column":
			_, input, _ := strings.Cut(strings.TrimSuffix(value, ")"), "(")
			o.Shape.Computed = []Computed{{Name: key, Input: input}}
		default:
			require.Fail(t, "unknown option", option)
		}
		require.NoError(t, err)
	}
	return o
}

var crm = []string{
	"crm.customers id email phone_number created SSN password token_count", "crm.products id name created_at category", "crm.orders id Email total",
	"crm.log_10 id", "crm.log_11 id", "crm.items_sold id", "crm.text_blocks id", "crm.categories id", "crm.订单 id 电话号码", "shop_eu.carts id", "billing.invoices id",
}

func TestMisspelledNamesAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		`excluding_columns customers\.(e_mail|password)`:          "did you mean 'customers.email'?",
		`excluding_columns customers.emial`:                       "'customers.email'",
		`excluding_columns customers\.ssn`:                        "'customers.SSN'",
		`excluding_columns customers\.ssm`:                        "'customers.SSN'",
		`excluding_columns customers\.phone`:                      "'customers.phone_number'",
		`excluding_columns Customer\.Pasword`:                     "'customers.password'",
		`excluding_columns .*\.(passwrd|total)`:                   "'customers.password'",
		`excluding_columns .*pasword.*`:                           "'customers.password'",
		`excluding_columns (?i).*\.(email|PASWORD)`:               "'customers.password'",
		`excluding_columns glob:*.total,*.{ssn,dob}`:              "'customers.SSN'",
		`excluding_columns .*\.email`:                             "does not match 'orders.Email'",
		`excluding_columns orders\.total|password`:                "as in 'customers.password'",
		`excluding_columns crm_orders\.total; merge_shards false`: "as in 'orders.total'",
		`excluding_columns crm\.customers\.password`:              "'customers.password'",
		`excluding_columns orders.totl,customers.pasword`:         "'orders.total'",
		`excluding_columns orders\.total| customers\.SSN`:         "'customers.SSN'",
		`excluding_columns 订单\.电话号玛`:                              "'订单.电话号码'",
		`including_tables customers|prodcts`:                      "did you mean 'products'?",
		`including_tables customers|Products`:                     "'products'",
		`including_tables customers|category`:                     "'categories'",
		`including_tables customers|prodcts_?\d*`:                 "'products'",
		`including_tables glob:customers,odrers`:                  "'orders'",
		`excluding_tables crm\.orders`:                            "'orders'",
		`excluding_tables .*\.orders`:                             "'orders'",
		`excluding_tables orders|log_*`:                           "write 'glob:log_*'",
		`excluding_tables LOG_.*`:                                 "'log_10'",
		`including_dbs crm|biling`:                                "'billing'",
		`excluding_dbs shop-eu`:                                   "'shop_eu'",
		`table_mapping crm.products=x`:                            "'products'",
		`table_mapping crm_products=x`:                            "as in 'products'",
		`table_mapping products=x; merge_shards false`:            "as in 'crm_products'",
		`table_mapping crm.products=x; merge_shards false`:        "'crm_products'",
		`table_prefix_db biling=b_`:                               "'billing'",
		`table_suffix_db cmr=_c`:                                  "'crm'",
		`partition_keys day(creatd)`:                              "'created'",
		`partition_keys orders.total`:                             "'total'",
		`primary_keys ID`:                                         "'id'",
		`computed_column y=year(create_at)`:                       "'created_at'",
		`multiple_table_partition_keys order=total`:               "'orders'",
		`multiple_table_partition_keys products=created`:          "'created_at'",
		`chunk =totl`:                      "'total'",
		`chunk crm.order=id`:               "'orders'",
		`changelog_tables orders|custmers`: "'customers'",
		`quality_rule orders|crm.product`:  "'products'",
		`recopy orders|prodcts`:            "'products'",
	} {
		options := nameOptions(t, line)
		_, err := NewNameCheck(options).Check(inventoryOf(t, options, crm...))
		var usage *UsageError
		assert.ErrorAs(t, err, &usage, line)
		assert.ErrorContains(t, err, want, line)
	}
}

func TestRightNamesPass(t *testing.T) {
	for line, warning := range map[string]string{
		`excluding_columns (?i).*\.(email|ssn)`:                           "",
		`excluding_columns .*\.email; unrelated_names orders\.Email`:      "",
		`excluding_columns customers\.(email|emails|fax)`:                 `matches no column with 'customers\.emails', 'customers\.fax'`,
		`excluding_columns .*\.(password|token|secret|pin)`:               `'.*\.token'`,
		`excluding_columns later\.password`:                               "later",
		`including_tables log_10|log_11|log_12`:                           "matches no table with 'log_12'",
		`including_tables orders|log_12|customers_v2`:                     "'log_12', 'customers_v2'",
		`including_tables orders|product; unrelated_names products`:       "'product'",
		`including_tables (?!.*_old).*|(o)\1`:                             "",
		`excluding_tables .*_old|test_.*|orders_tmp|_.*_(gho|del)`:        "'.*_old'",
		`excluding_dbs shop_us`:                                           "'shop_us'",
		`table_mapping orders=x; including_tables customers`:              "",
		`changelog_tables crm.orders|later`:                               "matches no selected table with 'later'",
		`partition_keys y; computed_column y=year(created)`:               "",
		`partition_keys region`:                                           "--partition_keys matches no column with 'region'",
		`chunk crm.orders=TOTAL`:                                          "",
		`multiple_table_partition_keys later=id; computed_column a=now()`: "'later'",
	} {
		options := nameOptions(t, line)
		check, inv := NewNameCheck(options), inventoryOf(t, options, crm...)
		warnings, err := check.Check(inv)
		assert.NoError(t, err, line)
		assert.Equal(t, warning == "", warnings == nil, "%s: %q", line, warnings)
		assert.Contains(t, strings.Join(warnings, "\n"), warning, line)
		for _, table := range inv.Synced {
			assert.NoError(t, check.CheckDefinition(table), line)
		}
	}
}

func TestWhatWasDroppedIsNoMistake(t *testing.T) {
	options := nameOptions(t, `excluding_tables user; excluding_columns users\.email; partition_keys created`)
	before := inventoryOf(t, options, "d.user id", "d.users id email emails created created_at")
	after := inventoryOf(t, options, "d.users id emails created_at")
	_, err := NewNameCheck(options).Check(after)
	require.Error(t, err)

	var stored AcceptedNames
	for _, inv := range []Inventory{before, after, after} {
		check := NewNameCheck(options, stored)
		_, err := check.Check(inv)
		require.NoError(t, err)
		require.NoError(t, check.CheckDefinition(inv.Synced[0]))
		stored = check.Accepted(stored)
	}

	// The lake of a job that has stored no names still shows what it had.
	options = nameOptions(t, `including_tables user|orders`)
	inv := inventoryOf(t, options, "d.users id", "d.orders id")
	inv.Former = []*Table{sourceTable(t, options, "d.user id")}
	_, err = NewNameCheck(options).Check(inv)
	assert.NoError(t, err)
}

func TestExclusionsHoldForLaterTables(t *testing.T) {
	options := nameOptions(t, `excluding_columns .*\.ssn|leads\.e_mail|users\.phone; excluding_tables secrts`)
	for later, want := range map[string]string{
		"d.leads id email":         "did you mean 'leads.email'?",
		"d.staff id SSN":           "does not match 'staff.SSN'",
		"d.secrets id":             "did you mean 'secrets'?",
		"d.leads id e_mail emails": "",
		"d.user id phone":          "",
	} {
		check := NewNameCheck(options)
		_, err := check.Check(inventoryOf(t, options, "d.users id ssn phone"))
		require.NoError(t, err)
		// A later start leaves the stop to the table, so that the others go on.
		restarted := NewNameCheck(options, check.Accepted(nil))
		_, err = restarted.Check(inventoryOf(t, options, "d.users id ssn phone", later))
		require.NoError(t, err)
		for _, c := range []*NameCheck{check, restarted} {
			if err := c.CheckDefinition(sourceTable(t, options, later)); want == "" {
				assert.NoError(t, err, later)
			} else {
				assert.ErrorContains(t, err, want, later)
			}
		}
	}
}

func TestAlternativesMatchWhatTheirPatternDoes(t *testing.T) {
	names := []string{"", "a", "b", ".", "aa", "ab", "ba", "a.", "a|", "aab", "a.b"}
	texts := []string{""}
	for range 5 {
		var longer []string
		for _, text := range texts {
			for _, lexeme := range []string{"a", "b", "|", "(", ")", "*", `\`} {
				longer = append(longer, text+lexeme)
			}
		}
		texts = longer
	}
	for _, text := range texts {
		p, err := ParsePattern("--x", text)
		if err != nil {
			continue
		}
		var union []string
		for _, a := range p.alternatives() {
			alone, err := ParsePattern("--x", a.String())
			require.NoError(t, err, text)
			matches, _ := alone.Filter(names)
			union = append(union, matches...)
		}
		want, _ := p.Filter(names)
		require.Equal(t, Distinct(want), Distinct(union), text)
	}
}
