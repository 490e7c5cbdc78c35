package rig

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
)

// Hadoop is an HDFS cluster with two NameNodes, as the name service "lake".
// Its Dir has core-site.xml, and anyone may write under /open.
type Hadoop struct {
	*Daemon
	Kerberos bool
	dialogue *dialogue
}

// The principals of a cluster with Kerberos.
const (
	Principal     = "etl@EXAMPLE.COM"
	HivePrincipal = "hive/localhost@EXAMPLE.COM"
)

// StartHadoop starts a cluster, and with kerberos a KDC for it.
func StartHadoop(kerberos bool) (*Hadoop, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	h, args := &Hadoop{Daemon: d, Kerberos: kerberos}, []string{d.Dir}
	if kerberos {
		args = append(args, "kerberos")
	}
	if h.dialogue, err = d.converse(d.command(nil, Java("hadoop", brief, "Cluster", nil, args...)...)); err != nil {
		return h, err
	}
	return h, d.explain(h.dialogue.answers.Decode(&struct{}{}))
}

// FailOver makes the other NameNode the active one.
func (h *Hadoop) FailOver() error { return h.explain(h.dialogue.ask("fail over", &struct{}{})) }

// Keytab returns the file that has the keys of all principals.
func (h *Hadoop) Keytab() string { return filepath.Join(h.Dir, "keytab") }

// Realms returns the path of krb5.conf.
func (h *Hadoop) Realms() string { return filepath.Join(h.Dir, "krb5.conf") }

// client returns the command line of a JVM that uses the cluster.
func (h *Hadoop) client(module, class string, properties map[string]any, args ...string) []string {
	properties = maps.Clone(properties)
	if h.Kerberos {
		properties["java.security.krb5.conf"] = h.Realms()
	}
	line := Java(module, brief, class, properties, args...)
	line[slices.Index(line, "-cp")+1] += ":" + h.Dir
	return line
}

// StartHive starts a metastore whose warehouse is in the cluster, and which wants Kerberos if that does.
func StartHive(h *Hadoop) (*Daemon, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	properties := map[string]any{
		"hive.metastore.warehouse.dir": "hdfs://lake/open/hive", "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
		"datanucleus.schema.autoCreateAll": true, "metastore.schema.verification": false, "metastore.try.direct.sql": false,
		"metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
		"metastore.expression.proxy":    "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
	}
	if h.Kerberos {
		properties["hive.metastore.kerberos.keytab.file"], properties["hive.metastore.kerberos.principal"] = h.Keytab(), HivePrincipal
	}
	return d, d.serve(d.command(nil, h.client("hive", "Metastore", properties, d.Port)...))
}

// Spark is a session with Iceberg's runtime and extensions. It is safe for concurrent use.
type Spark struct {
	*Daemon
	dialogue *dialogue
}

// StartSpark starts a session that can use the cluster.
func StartSpark(h *Hadoop) (*Spark, error) {
	d, err := newDaemon()
	if err != nil {
		return nil, err
	}
	properties := map[string]any{
		"spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
		"spark.ui.enabled":     false, "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1",
		"spark.sql.shuffle.partitions": 2, "spark.local.dir": d.Dir, "spark.hadoop.fs.defaultFS": "file:///",
	}
	var login []string
	if h.Kerberos {
		login, properties["spark.hadoop.hive.metastore.sasl.enabled"] = []string{Principal, h.Keytab()}, true
		properties["spark.hadoop.hive.metastore.kerberos.principal"] = HivePrincipal
	}
	s := &Spark{Daemon: d}
	s.dialogue, err = d.converse(d.command([]string{"SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=localhost"}, h.client("spark", "Query", properties, login...)...))
	return s, err
}

// AddCatalog makes an Iceberg catalog known by a name.
func (s *Spark) AddCatalog(name string, properties map[string]string) error {
	prefix := "spark.sql.catalog." + name
	settings := map[string]string{prefix: "org.apache.iceberg.spark.SparkCatalog", prefix + ".cache-enabled": "false"}
	for key, value := range properties {
		settings[prefix+"."+key] = value
	}
	_, err := s.run("SELECT 1", settings)
	return err
}

// Query runs a statement. Of the result it fills in the Columns, the Rows and the Count.
func (s *Spark) Query(statement string) (*Table, error) { return s.run(statement, map[string]string{}) }

func (s *Spark) run(statement string, settings map[string]string) (*Table, error) {
	table, err := s.dialogue.table(map[string]any{"sql": statement, "settings": settings})
	if _, answered := errors.AsType[readerError](err); !answered {
		err = s.explain(err)
	}
	return table, err
}
