package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	hms "github.com/beltran/gohive/hive_metastore"

	"lakesync/lakehouse/store"
)

// metastore is a pool of connections to a Hive metastore, each of which carries one call at a time.
type metastore struct {
	addresses []string
	// principal is the server's, if it wants Kerberos.
	principal string
	hadoop    store.HDFSSettings
	idle      chan *connection
}

type connection struct {
	*hms.ThriftHiveMetastoreClient
	socket net.Conn
}

func newMetastore(cfg Config) (*metastore, error) {
	site, err := readHiveSite(cfg.Hive.ConfDir)
	if err != nil {
		return nil, fmt.Errorf("check hive-conf-dir or HIVE_CONF_DIR: %w", err)
	}
	maps.Copy(site, cfg.Hive.Overrides)
	m := &metastore{hadoop: cfg.Storage.HDFS, idle: make(chan *connection, 16)}
	for uri := range strings.SplitSeq(cmp.Or(cfg.URI, site["hive.metastore.uris"]), ",") {
		address, isThrift := strings.CutPrefix(strings.TrimSuffix(strings.TrimSpace(uri), "/"), "thrift://")
		if !isThrift {
			return nil, errors.New("the Hive metastore has no thrift:// address; give --catalog_conf uri=thrift://HOST:9083, or hive-conf-dir")
		} else if _, _, err := net.SplitHostPort(address); err != nil {
			address += ":9083"
		}
		m.addresses = append(m.addresses, address)
	}
	if strings.EqualFold(site["hive.metastore.use.SSL"], "true") {
		return nil, errors.New("hive.metastore.use.SSL is true, and lakesync does not speak TLS to a metastore")
	}
	if strings.EqualFold(site["hive.metastore.sasl.enabled"], "true") {
		m.principal = cmp.Or(site["hive.metastore.kerberos.principal"], "hive/_HOST")
	}
	return m, nil
}

func readHiveSite(dir string) (map[string]string, error) {
	site := map[string]string{}
	dir = cmp.Or(dir, os.Getenv("HIVE_CONF_DIR"))
	if dir == "" {
		return site, nil
	}
	var file struct {
		Properties []struct {
			Name  string `xml:"name"`
			Value string `xml:"value"`
		} `xml:"property"`
	}
	content, err := store.ReadUserFile(filepath.Join(store.Path(dir), "hive-site.xml"))
	if err == nil {
		decoder := xml.NewDecoder(bytes.NewReader(content))
		// The text is UTF-8 by now, whatever its declaration says.
		decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }
		err = decoder.Decode(&file)
	}
	for _, p := range file.Properties {
		site[strings.TrimSpace(p.Name)] = strings.TrimSpace(p.Value)
	}
	return site, err
}

// errNoAnswer means that the metastore may still be at work on a call.
var errNoAnswer = errors.New("the metastore's answer broke off")

// call lends a connection to do, which returns a client's error as it is.
func (m *metastore) call(ctx context.Context, do func(*connection) error) (err error) {
	var c *connection
	select {
	case c = <-m.idle:
	default:
		if c, err = m.connect(ctx); err != nil {
			return err
		}
	}
	_ = c.socket.SetDeadline(time.Now().Add(store.RequestTime)) // a closed socket fails the call too
	detach := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	err = do(c)
	exception, _ := errors.AsType[thrift.TException](err)
	if broken := err != nil && (exception == nil || exception.TExceptionType() != thrift.TExceptionTypeCompiled); !detach() || broken {
		_ = c.socket.Close()
		m.close() // the others have probably lost their server too
		if err != nil {
			return store.Unavailable(fmt.Errorf("%w: %w", errNoAnswer, err))
		}
		return nil
	}
	select {
	case m.idle <- c:
	default:
		_ = c.socket.Close()
	}
	return err
}

func (m *metastore) close() {
	for {
		select {
		case c := <-m.idle:
			_ = c.socket.Close()
		default:
			return
		}
	}
}

func (m *metastore) connect(ctx context.Context) (_ *connection, err error) {
	for _, address := range m.addresses {
		socket, failure := (&net.Dialer{Timeout: connectTime}).DialContext(ctx, "tcp", address)
		if failure == nil {
			c := &connection{socket: socket}
			failure = m.greet(ctx, c, address)
			if failure == nil {
				return c, nil
			}
			_ = socket.Close()
		}
		err = errors.Join(err, failure)
	}
	return nil, store.Unavailable(fmt.Errorf("connect to the metastore; check uri, and hive.metastore.sasl.enabled if it wants Kerberos: %w", err))
}

func (m *metastore) greet(ctx context.Context, c *connection, address string) error {
	_ = c.socket.SetDeadline(time.Now().Add(connectTime)) // a closed socket fails the greeting too
	var transport thrift.TTransport = thrift.NewStreamTransportRW(c.socket)
	if m.principal != "" {
		if err := m.authenticate(c.socket, address); err != nil {
			return err
		}
		transport = thrift.NewTFramedTransportConf(transport, nil)
	}
	c.ThriftHiveMetastoreClient = hms.NewThriftHiveMetastoreClientFactory(transport, thrift.NewTBinaryProtocolFactoryConf(nil))
	if m.principal == "" {
		if _, err := c.SetUgi(ctx, store.HadoopUser(), nil); err != nil {
			return err
		}
	}
	// Hive compares columns by their places, and would refuse to see one dropped or moved.
	// A server that cannot set this for one client has to have it in its own configuration.
	err := c.SetMetaConf(ctx, "hive.metastore.disallow.incompatible.col.type.changes", "false")
	if _, declined := errors.AsType[*hms.MetaException](err); declined {
		return nil
	}
	return err
}
