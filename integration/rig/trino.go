package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// Trino is a server with the Iceberg connector, as the catalog "lake". It is safe for concurrent use.
type Trino struct {
	*Daemon
	registered atomic.Int64
}

// StartTrino starts one node, which keeps its catalog in files.
func StartTrino() (*Trino, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	t := &Trino{Daemon: d}
	home := Tool("trino", "opt", "trino-server")
	err = t.configure(home)
	if err != nil {
		return t, err
	}
	line := append([]string{Tool("trino", "bin", "java")}, brief...)
	line = append(line, "-Duser.timezone=UTC", "-Dfile.encoding=UTF-8", "-Djdk.attach.allowAttachSelf=true", "-Dconfig=etc/config.properties",
		"-cp", filepath.Join(home, "lib", "*"), "io.trino.server.TrinoServer")
	return t, d.serve(d.command(nil, line...), func() error {
		_, err := t.Query("CREATE SCHEMA IF NOT EXISTS lake.ods")
		return err
	}, func() error {
		_, err := t.Query("SELECT count(*) FROM system.runtime.nodes") // fails until the node has announced itself
		return err
	})
}

func (t *Trino) configure(home string) error {
	files := map[string][]string{
		"config.properties": {
			"node.environment=test", "node.bind-ip=127.0.0.1", "node.internal-address=127.0.0.1",
			"http-server.http.port=" + t.Port, "discovery.uri=" + t.URL(), "http-server.log.enabled=false", "web-ui.enabled=false",
			"plugin.dir=plugin", "query.max-history=5", "query.min-expire-age=10s", "query.stage-count-warning-threshold=150",
		},
		"catalog/lake.properties": {
			"connector.name=iceberg", "iceberg.catalog.type=TESTING_FILE_METASTORE", "hive.metastore.catalog.dir=file://" + t.Dir + "/metastore",
			"iceberg.register-table-procedure.enabled=true",
		},
	}
	err := errors.Join(os.MkdirAll(filepath.Join(t.Dir, "etc", "catalog"), 0o700), os.Mkdir(filepath.Join(t.Dir, "plugin"), 0o700))
	for name, lines := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(t.Dir, "etc", name), []byte(strings.Join(lines, "\n")), 0o600))
	}
	// Each of the other plugins would add to the start.
	return errors.Join(err, os.Symlink(filepath.Join(home, "plugin", "iceberg"), filepath.Join(t.Dir, "plugin", "iceberg")))
}

// Register returns a name in SQL for the table in a directory, as it now is.
func (t *Trino) Register(location string) (string, error) {
	name := fmt.Sprint("t", t.registered.Add(1))
	_, err := t.Query(fmt.Sprintf("CALL lake.system.register_table('ods', '%s', '%s')", name, location))
	return "lake.ods." + name, err
}

// trinoPage is one answer of the client protocol.
type trinoPage struct {
	NextURI string
	Data    [][]any
	Error   *struct{ Message string }
}

// Query runs a statement, and fills in the Rows and the Count. The cells are as Trino's JSON has them.
func (t *Trino) Query(statement string) (*Table, error) {
	result := &Table{}
	page, err := askTrino(http.MethodPost, t.URL()+"/v1/statement", statement)
	for err == nil {
		if page.Error != nil {
			return nil, readerError(page.Error.Message)
		}
		for _, cells := range page.Data {
			row := make([]string, len(cells))
			for i, cell := range cells {
				row[i] = cellText("", cell)
			}
			result.Rows = append(result.Rows, row)
			result.Count++
		}
		if page.NextURI == "" {
			return result, nil
		}
		page, err = askTrino(http.MethodGet, page.NextURI, "")
	}
	return nil, err
}

func askTrino(method, url, body string) (page trinoPage, err error) {
	request, err := http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body))
	if err != nil {
		return page, err
	}
	request.Header.Set("X-Trino-User", User)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return page, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return page, fmt.Errorf("%s %s: %s", method, url, response.Status)
	}
	decoder := json.NewDecoder(response.Body)
	decoder.UseNumber()
	err = decoder.Decode(&page)
	return page, err
}
