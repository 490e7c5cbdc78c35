package ddl

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

// synonyms gives the type that each other spelling stands for, longest first.
var synonyms = []struct{ phrase, name string }{
	{"NATIONAL CHARACTER VARYING", "nvarchar"}, {"NATIONAL CHAR VARYING", "nvarchar"}, {"NATIONAL VARCHAR", "nvarchar"},
	{"NCHAR VARCHAR", "nvarchar"}, {"NCHAR VARYING", "nvarchar"}, {"NATIONAL CHARACTER", "nchar"}, {"NATIONAL CHAR", "nchar"},
	{"CHARACTER VARYING", "varchar"}, {"CHAR VARYING", "varchar"}, {"VARCHARACTER", "varchar"}, {"CHARACTER", "char"},
	{"LONG VARBINARY", "mediumblob"}, {"LONG VARCHAR", "mediumtext"}, {"LONG", "mediumtext"}, {"XMLTYPE", "longtext"},
	{"INTEGER", "int"}, {"INT1", "tinyint"}, {"INT2", "smallint"}, {"INT3", "mediumint"}, {"MIDDLEINT", "mediumint"},
	{"INT4", "int"}, {"INT8", "bigint"}, {"BOOLEAN", "bool"},
	{"DOUBLE PRECISION", "double"}, {"FLOAT4", "float"}, {"FLOAT8", "double"},
	{"NUMERIC", "decimal"}, {"DEC", "decimal"}, {"FIXED", "decimal"}, {"GEOMCOLLECTION", "geometrycollection"},
}

// Types of one family, narrowest first.
var (
	integerTypes = []string{"tinyint", "smallint", "mediumint", "int", "bigint"}
	textTypes    = []string{"tinytext", "text", "mediumtext", "longtext"}
	blobTypes    = []string{"tinyblob", "blob", "mediumblob", "longblob"}
)

// declaration is a column as one statement spells it.
type declaration struct {
	Column
	nullStated bool    // NULL or NOT NULL is spelled out
	hasDefault bool    // other than NULL
	initial    Initial // the default
	binary     bool    // asks for the character set's binary collation
	unique     bool
	expression string // of a generated column
	stored     bool
	rowEnd     bool
	cascades   bool // it has a REFERENCES with an action
	// unsure says why the server may have made something else of it.
	unsure string
}

// column reads a column's name, type and attributes, and stops before FIRST or
// AFTER. Its encoding is not settled until resolve.
func (p *parser) column() declaration {
	var d declaration
	d.Name = p.name()
	p.columnType(&d)
	for !p.atItemEnd() && !p.at("FIRST", "AFTER", "PARTITION") {
		p.attribute(&d)
	}
	return d
}

// ParseType reads a column's type, as far as it is one.
func ParseType(text string) Column { return newParser("c "+text, Dialect{}).column().Column }

func (p *parser) columnType(d *declaration) {
	for _, synonym := range synonyms {
		if p.accept(synonym.phrase) {
			d.Type = synonym.name
			break
		}
	}
	if d.Type == "" {
		d.Type = strings.ToLower(p.name())
	}
	var sizes []int
	if d.Type == "enum" || d.Type == "set" {
		p.list(func() { d.Labels = append(d.Labels, p.label(d)) })
	} else if p.at("(") {
		p.list(func() { sizes = append(sizes, p.number()) })
	}
	size := func(i, otherwise int) int {
		if i < len(sizes) {
			return sizes[i]
		}
		return otherwise
	}
	if d.Type == "real" {
		d.Type = "double"
		if p.SQLMode&modeRealAsFloat != 0 {
			d.Type = "float"
		}
	}

	switch d.Type {
	case "bool":
		d.Type, d.Length = "tinyint", 1
	case "serial":
		d.Type, d.Unsigned, d.NotNull, d.AutoIncrement, d.unique = "bigint", true, true, true, true
	case "tinyint":
		if size(0, 0) == 1 {
			d.Length = 1
		}
	case "year":
		if size(0, 0) == 2 {
			d.Length = 2
		}
	case "float", "double":
		if len(sizes) == 2 {
			d.Length, d.Scale = sizes[0], sizes[1]
		} else if size(0, 0) > 24 {
			d.Type = "double"
		}
	case "decimal":
		d.Length, d.Scale = cmp.Or(size(0, 0), 10), size(1, 0)
	case "nchar", "nvarchar":
		d.Type, d.Length, d.Charset = d.Type[1:], size(0, 1), "utf8mb3"
	case "bit", "char", "binary", "varchar", "varbinary":
		d.Length = size(0, 1)
	case "time", "datetime", "timestamp":
		d.Length = size(0, 0)
	case "vector":
		d.Length = size(0, 2048)
	case "json":
		if p.MariaDB {
			d.Type, d.Encoding = "longtext", Encoding{"utf8mb4", "utf8mb4_bin"}
		}
	case "text", "blob":
		if len(sizes) > 0 {
			d.unsure = "the server chooses its type by the length"
		}
	}
}

// UnknownLabel stands for a label that is not given as plain text.
const UnknownLabel = "?"

func (p *parser) label(d *declaration) string {
	label := p.advance()
	if label.kind != text || !p.atItemEnd() {
		p.skipItem()
		d.unsure = "a label is not plain text"
		return UnknownLabel
	}
	return strings.TrimRight(label.text, " ")
}

func (p *parser) attribute(d *declaration) {
	switch {
	case p.accept("ZEROFILL"):
		d.Unsigned, d.Zerofill = true, true
	case p.accept("UNSIGNED"):
		d.Unsigned = true
	case p.encoding(&d.Encoding):
	case p.accept("BINARY"):
		d.binary = true
	case p.accept("ASCII"):
		d.Charset = "latin1"
	case p.accept("UNICODE"):
		d.Charset = "ucs2"
	case p.accept("BYTE"):
		d.Charset = "binary"
	case p.accept("NOT NULL"):
		d.NotNull, d.nullStated = true, true
	case p.accept("NULL"):
		d.NotNull, d.nullStated = false, true
	case p.accept("DEFAULT NULL"):
	case p.accept("DEFAULT"):
		d.hasDefault, d.initial = true, p.peekDefault(d.Length)
		p.value()
	case p.accept("ON UPDATE"):
		p.value()
	case p.accept("AUTO_INCREMENT"):
		d.AutoIncrement, d.NotNull = true, true
	case p.accept("GENERATED ALWAYS AS", "AS"):
		d.Generated = true
		if p.accept("ROW") {
			d.rowEnd, d.unsure = p.at("END"), "it bounds the versions of rows"
			p.skip()
		} else {
			d.expression = p.group()
		}
	case p.accept("STORED", "PERSISTENT"):
		d.stored = true
	case p.accept("COMMENT"):
		d.Comment = p.name()
	case p.accept("REFERENCES"):
		d.cascades = p.references().acts()
	case p.accept("UNIQUE KEY", "UNIQUE"):
		d.unique = true
	case p.accept("CHECK", "SRID", "COLUMN_FORMAT", "STORAGE", "REF_SYSTEM_ID =", "COMPRESSED ="):
		p.skip()
	case p.accept("SIGNED", "VIRTUAL", "VISIBLE", "INVISIBLE", "COMPRESSED",
		"ENFORCED", "NOT ENFORCED", "NOT SECONDARY", "WITHOUT SYSTEM VERSIONING"):
	default:
		d.unsure = "it has " + p.token.text
		p.skip()
	}
}

// value consumes a literal, a call or an expression in parentheses.
func (p *parser) value() {
	for p.accept("-", "+", ".") {
	}
	for p.skip(); ; p.skip() {
		// What goes on: a fraction, an exponent, arguments, a string after its introducer.
		if !p.accept(".", "-", "+") && !p.at("(") && p.token.kind != text {
			return
		}
		if p.atItemEnd() || p.at("NOT", "NULL") {
			return
		}
	}
}

// encoding reads a CHARACTER SET or COLLATE option, if one is next.
func (p *parser) encoding(e *Encoding) bool {
	name := func() string {
		p.accept("=")
		if p.at("DEFAULT") {
			p.failf("it takes the database's default encoding")
		}
		name := strings.ToLower(p.name())
		if rest, isAlias := strings.CutPrefix(name+"_", "utf8_"); isAlias {
			return strings.TrimSuffix("utf8mb3_"+rest, "_")
		}
		return name
	}
	switch {
	case p.accept("CHARACTER SET", "CHAR SET", "CHARSET"):
		e.Charset = name()
	case p.accept("COLLATE"):
		e.Collation = name()
		// MariaDB's uca1400 collations belong to no one character set.
		if charset, _, _ := strings.Cut(e.Collation, "_"); e.Charset == "" && charset != "uca1400" {
			e.Charset = charset
		}
	default:
		return false
	}
	return true
}

// resolve settles the column's encoding, given the table's.
func (d *declaration) resolve(table Encoding) {
	rank := slices.Index(textTypes, d.Type)
	if rank < 0 && d.Type != "char" && d.Type != "varchar" && d.Labels == nil {
		d.Encoding = Encoding{}
		return
	}
	if d.Charset == "" {
		d.Encoding = Encoding{table.Charset, cmp.Or(d.Collation, table.Collation)}
	}
	if d.binary {
		d.Collation = d.Charset + "_bin"
	}
	for _, label := range d.Labels {
		if !holds(d.Charset, label) {
			d.unsure = "the server converts its labels to " + d.Charset
		}
	}
	if d.Charset == "binary" && d.Labels == nil {
		d.Encoding = Encoding{}
		d.Type = strings.Replace(d.Type, "char", "binary", 1)
		if rank >= 0 {
			d.Type = blobTypes[rank]
		}
	}
}

// holds reports whether the character set is known to have the label's characters.
func holds(charset, label string) bool {
	limit := rune(0x7F)
	switch charset {
	case "utf8mb4":
		limit = utf8.MaxRune
	case "utf8mb3":
		limit = 0xFFFF
	case "swe7", "binary":
		return false
	}
	return utf8.ValidString(label) && !strings.ContainsFunc(label, func(r rune) bool { return r > limit })
}
