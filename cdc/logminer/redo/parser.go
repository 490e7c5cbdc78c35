package redo

import (
	"bytes"
	"fmt"
)

// parser keeps its first error, and from then on finds nothing more to read.
type parser struct {
	sql []byte
	at  int
	// half is the first UTF-16 unit of a character whose second is yet to come.
	half rune
	err  error
}

func (p *parser) fail(expected string) {
	if p.err == nil {
		p.err = fmt.Errorf("expected %s at byte %d, before %.40q", expected, p.at, p.rest())
	}
	p.at = len(p.sql)
}

// rest returns what is left after any white space.
func (p *parser) rest() []byte {
	rest := bytes.TrimLeft(p.sql[p.at:], " \t\r\n")
	p.at = len(p.sql) - len(rest)
	return rest
}

// span returns the longest run of some bytes. Like quoted's, it cannot be appended to in place.
func (p *parser) span(belongs func(byte) bool) []byte {
	rest, n := p.rest(), 0
	for n < len(rest) && belongs(rest[n]) {
		n++
	}
	p.at += n
	return rest[:n:n]
}

func isWordByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '_'
}

func (p *parser) word() []byte { return p.span(isWordByte) }

// accept takes a keyword in any case, or a sign.
func (p *parser) accept(token string) bool {
	rest, n := p.rest(), len(token)
	if len(rest) < n || !bytes.EqualFold(rest[:n], []byte(token)) || len(rest) > n && isWordByte(token[0]) && isWordByte(rest[n]) {
		return false
	}
	p.at += n
	return true
}

func (p *parser) expect(tokens ...string) {
	for _, token := range tokens {
		if !p.accept(token) {
			p.fail(`"` + token + `"`)
		}
	}
}

// quoted returns the text between two quotes, in which one stands doubled.
func (p *parser) quoted(quote byte) []byte {
	p.expect(string(quote))
	for begin, doubled := p.at, false; ; p.at, doubled = p.at+1, true {
		n := bytes.IndexByte(p.sql[p.at:], quote)
		if n < 0 {
			p.fail("a closing quote")
			return nil
		}
		p.at += n + 1
		if p.at < len(p.sql) && p.sql[p.at] == quote {
			continue
		}
		text := p.sql[begin : p.at-1 : p.at-1]
		if doubled {
			return bytes.ReplaceAll(text, []byte{quote, quote}, []byte{quote})
		}
		return text
	}
}
