package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"lakesync/integration/rig"
)

// checksumBare is checksumOrders without the TIMESTAMP, whose text Debezium's copy and log spell differently.
var checksumBare = strings.Replace(checksumOrders, ", TIMESTAMPDIFF(MICROSECOND, '1970-01-01', updated)", "", 1) + "orders"

func withKafka(run func(context.Context, *stage, *rig.Kafka) error) func(context.Context, *stage) error {
	return func(ctx context.Context, s *stage) error {
		broker, err := rig.StartKafka("-Xmx1g")
		if err != nil {
			return err
		}
		defer broker.Remove()
		return run(ctx, s, broker)
	}
}

// worker returns lakesync as the reader of the topics that match.
func (s *stage) worker(name string, sh *shop, broker *rig.Kafka, pattern string) *tool {
	t := s.lakesync(name, sh)
	t.copy = func() []string {
		return []string{
			"bin/lakesync", "kafka_sync_database", "--warehouse", t.dir, "--database", "ods", "--cache_dir", t.cache(),
			"--kafka_conf", "properties.bootstrap.servers=" + broker.Address(), "--kafka_conf", "value.format=debezium-json",
			"--kafka_conf", "properties.group.id=" + t.name, "--kafka_conf", "scan.startup.mode=earliest-offset",
			"--kafka_conf", "topic-pattern=" + pattern, "--until", "caught_up",
		}
	}
	return t
}

func (sh *shop) producer(broker *rig.Kafka, prefix string) []string {
	return append([]string{
		"bin/lakesync", "mysql_sync_kafka", "--until", "caught_up", "--mysql_conf", "jdbc.properties.sslMode=DISABLED",
		"--kafka_conf", "properties.bootstrap.servers=" + broker.Address(), "--kafka_conf", "topic.prefix=" + prefix,
	}, sh.Flags("shop")...)
}

// benchKafka has a worker read what the real Debezium and lakesync's producer have written.
func benchKafka(ctx context.Context, s *stage, broker *rig.Kafka) error {
	sh, err := s.newShop(ctx, integerKey, *rows)
	if err != nil {
		return err
	}
	sent, typed := result{name: "mysql_sync_kafka, copy", rows: sh.made}, result{name: "worker, with schemas", rows: sh.made}
	worker := s.worker("typed", sh, broker, `run0\..*`)
	for run := range *runs {
		m, err := sh.measure(ctx, sh.producer(broker, fmt.Sprint("run", run)))
		sent.runs = append(sent.runs, m)
		if err != nil {
			return err
		} else if err := worker.afresh(ctx, &typed); err != nil {
			return err
		}
	}

	debezium, err := rig.StartDebezium(sh.Server, broker, map[string]any{
		"topic.prefix": "d", "table.include.list": "shop.orders", "formats": "bare.", "decimal.handling.mode": "string", "tombstones.on.delete": false,
	})
	if err != nil {
		return err
	}
	defer debezium.Remove()
	const topic = "bare.d.shop.orders"
	results := []result{{name: "worker, Debezium's copy", rows: sh.made}, {name: "worker, its copy and changes", rows: sh.made + sh.made/2}}
	worker = s.worker("bare", sh, broker, topic)
	worker.checksum = func(context.Context) (string, error) {
		return s.checksum(rig.Scan{Location: worker.table("orders"), Mode: rig.Checksum, Omit: "updated"})
	}
	for i := range results {
		if i > 0 {
			err = sh.change(ctx, sh.made/2)
		}
		err = errors.Join(err, awaitMessages(ctx, broker, topic, results[i].rows), sh.QueryRowContext(ctx, checksumBare).Scan(&sh.checksum))
		for run := 0; run < *runs && err == nil; run++ {
			err = worker.afresh(ctx, &results[i])
		}
		if err != nil {
			return errors.Join(err, errors.New(debezium.Log()))
		}
	}
	reportCosts("Kafka", slices.Concat(results, []result{typed, sent})...)
	return nil
}

func awaitMessages(ctx context.Context, broker *rig.Kafka, topic string, count int) error {
	client, err := broker.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		ends, _ := kadm.NewClient(client).ListEndOffsets(ctx, topic) // there may be no topic yet
		if end, _ := ends.Lookup(topic, 0); end.Offset >= int64(count) {
			return nil
		}
	}
	return fmt.Errorf("wait for %d messages in %s: %w", count, topic, ctx.Err())
}

// benchTopics finds what a table costs a worker, apart from its messages.
func benchTopics(ctx context.Context, s *stage, broker *rig.Kafka) error {
	const tables, idleFor = 1000, time.Minute
	sh, err := s.newShop(ctx, integerKey, 100)
	names := []string{"orders"}
	for ; len(names) < tables && err == nil; names = append(names, fmt.Sprint("orders_", len(names))) {
		err = sh.load(ctx, fmt.Sprint("orders_", len(names)), 100)
	}
	if err != nil {
		return err
	}
	worker := s.worker("many", sh, broker, `many\..*`)
	first, round, idle := result{name: "first run", rows: tables}, result{name: "a change to each", rows: tables}, result{name: "idle rerun", rows: tables}
	waiting := result{name: "idle for a minute", rows: tables}
	if err := errors.Join(worker.run(ctx, sh.producer(broker, "many")), worker.afresh(ctx, &first)); err != nil {
		return err
	}
	for range *runs {
		for _, name := range names {
			if _, err := sh.ExecContext(ctx, "SET sql_log_bin = 1; UPDATE shop."+name+" SET amount = amount + 1 LIMIT 1"); err != nil {
				return err
			}
		}
		err := errors.Join(sh.settle(ctx), worker.run(ctx, sh.producer(broker, "many")), worker.time(ctx, worker.copy(), &round), worker.time(ctx, worker.copy(), &idle))
		if err != nil {
			return err
		}
	}
	line := worker.copy()
	p, err := start(ctx, line[:len(line)-2])
	if err != nil {
		return err
	}
	time.Sleep(idleFor)
	m, err := p.stop()
	waiting.runs = append(waiting.runs, m)
	if err == nil {
		reportCosts("1,000 topics", first, round, idle, waiting)
	}
	return err
}

func (t *tool) run(ctx context.Context, line []string) error {
	_, err := t.shop.measure(ctx, line)
	return err
}
