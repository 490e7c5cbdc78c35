package wire

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// A connection idle for longer may have been dropped on the way, and another client may need its place.
const maxIdle = 5 * time.Second

// borrowed is how long a connection is borrowed for.
type borrowed int

const (
	shortLoan borrowed = iota
	longLoan
)

// redialAfter is how long a refusal keeps each kind of borrower from asking the server again.
// A long one can wait for its turn, and so leaves the places that come free to the server's other clients.
var redialAfter = [...]time.Duration{shortLoan: 200 * time.Millisecond, longLoan: 30 * time.Second}

const (
	// patienceAlone is the wait for a connection when none is lent. The server takes a moment to notice that one has ended.
	patienceAlone = 5 * time.Second
	// patienceInLine is a short borrower's wait for a long loan to end. That loan may in turn be waiting for the borrower.
	patienceInLine = time.Minute
)

// Pool lends connections to one server. If the server refuses another, borrowers
// take turns on those that are open. It is safe for concurrent use.
type Pool struct {
	cfg Config

	mu   sync.Mutex
	idle []idleConn // the oldest first
	lent [2]int     // by loan
	// refusal is the server's latest, which came at refusedAt.
	refusal   error
	refusedAt time.Time
	// returned is closed, and replaced, whenever a loan ends.
	returned chan struct{}
	reaper   *time.Timer
}

type idleConn struct {
	*Conn
	since time.Time
}

// NewPool returns a pool that connects when first asked.
func NewPool(cfg Config) *Pool {
	p := &Pool{cfg: cfg, returned: make(chan struct{})}
	p.reaper = time.AfterFunc(maxIdle, p.reap)
	return p
}

// With lends a connection for a few quick statements. It is kept for later unless use fails.
func (p *Pool) With(ctx context.Context, use func(*Conn) error) error {
	return p.lend(ctx, shortLoan, use)
}

// WithLong is With for reading rows. Such loans leave one connection to the quick
// statements, which a reader may need itself, or be waiting for.
func (p *Pool) WithLong(ctx context.Context, use func(*Conn) error) error {
	return p.lend(ctx, longLoan, use)
}

func (p *Pool) lend(ctx context.Context, kind borrowed, use func(*Conn) error) error {
	conn, err := p.borrow(ctx, kind)
	if err != nil {
		return err
	}
	err = use(conn)
	if err != nil || ctx.Err() != nil {
		conn.quit()
		conn = nil
	}
	p.endLoan(kind, conn)
	return err
}

func (p *Pool) borrow(ctx context.Context, kind borrowed) (*Conn, error) {
	began, hasDialled := time.Now(), false
	for {
		p.mu.Lock()
		conn := p.take(kind, hasDialled)
		lent, refusal, returned := p.lent, p.refusal, p.returned
		mayDial := p.mayDial(kind)
		p.mu.Unlock()

		patience := patienceAlone
		if lent != [2]int{} {
			patience = patienceInLine
		}
		switch {
		case conn != nil:
			return conn, nil
		case mayDial:
			err := p.dial(ctx)
			if err != nil {
				return nil, err
			}
			hasDialled = true
			continue
		case kind == longLoan && lent[longLoan] > 0:
			began = time.Now() // it has a turn coming, however late
		case time.Since(began) > patience:
			return nil, explainRefusal(refusal)
		}
		select {
		case <-returned:
		case <-time.After(redialAfter[shortLoan]):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// mayDial needs mu.
func (p *Pool) mayDial(kind borrowed) bool {
	if p.lent[longLoan] == 0 {
		kind = shortLoan
	}
	return time.Since(p.refusedAt) >= redialAfter[kind]
}

// take returns an idle connection, if the borrower may have one. It needs mu.
// A borrower dials for a spare only once, since the other connection may go stale during each slow dial.
func (p *Pool) take(kind borrowed, hasDialled bool) *Conn {
	p.dropStale()
	if len(p.idle) == 0 {
		return nil
	}
	isLast := len(p.idle)+p.lent[shortLoan] == 1
	if kind == longLoan && isLast && (p.lent[longLoan] > 0 || p.mayDial(kind) && !hasDialled) {
		return nil
	}
	conn := p.idle[len(p.idle)-1].Conn
	p.idle = p.idle[:len(p.idle)-1]
	p.lent[kind]++
	return conn
}

// dial adds an idle connection, or notes that the server has no room for one.
func (p *Pool) dial(ctx context.Context) error {
	conn, err := Dial(ctx, p.cfg)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		p.keep(conn)
	case IsFull(err):
		p.refusal, p.refusedAt = err, time.Now()
	default:
		return err
	}
	return nil
}

// endLoan takes back a connection, or nil for one that is of no more use.
func (p *Pool) endLoan(kind borrowed, conn *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent[kind]--
	if conn != nil {
		p.keep(conn)
	}
	close(p.returned)
	p.returned = make(chan struct{})
}

// keep needs mu.
func (p *Pool) keep(conn *Conn) {
	p.idle = append(p.idle, idleConn{conn, time.Now()})
	p.reaper.Reset(time.Until(p.idle[0].since.Add(maxIdle)))
}

func (p *Pool) reap() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropStale()
	if len(p.idle) > 0 {
		p.reaper.Reset(time.Until(p.idle[0].since.Add(maxIdle)))
	}
}

// dropStale needs mu.
func (p *Pool) dropStale() {
	for len(p.idle) > 0 && time.Since(p.idle[0].since) >= maxIdle {
		p.idle[0].quit()
		p.idle = p.idle[1:]
	}
}

// fullCodes are the refusals of a server, or of an account, that has no room for another connection.
var fullCodes = []uint16{mysql.ER_CON_COUNT_ERROR, mysql.ER_TOO_MANY_USER_CONNECTIONS, mysql.ER_USER_LIMIT_REACHED}

// IsFull reports whether an error is such a refusal.
func IsFull(err error) bool { return slices.Contains(fullCodes, Code(err)) }

const (
	connectionsNeeded = "each run of lakesync needs three connections"
	raiseUserLimit    = "raise the user's limit, as with ALTER USER ... WITH MAX_USER_CONNECTIONS 10"
)

func explainRefusal(refusal error) error {
	remedy := raiseUserLimit
	if Code(refusal) == mysql.ER_CON_COUNT_ERROR {
		remedy = "end some of the server's other connections, or raise max_connections"
	}
	return fmt.Errorf("%w; %s: %s", refusal, connectionsNeeded, remedy)
}

// Query is Conn.Query on any connection.
func (p *Pool) Query(ctx context.Context, sql string) (rows [][]string, err error) {
	err = p.With(ctx, func(conn *Conn) (err error) {
		rows, err = conn.Query(ctx, sql)
		return err
	})
	return rows, err
}

// Close ends the idle connections.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reaper.Stop()
	for _, conn := range p.idle {
		conn.quit()
	}
	p.idle = nil
}
