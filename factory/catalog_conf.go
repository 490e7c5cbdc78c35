package factory

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go/table"
	"golang.org/x/net/http/httpguts"

	"lakesync/lakehouse/catalog"
	"lakesync/lakehouse/store"
)

var catalogKinds = map[string]catalog.Kind{
	"filesystem": catalog.Filesystem, "hadoop": catalog.Filesystem, "rest": catalog.REST, "hive": catalog.Hive,
	"jdbc": catalog.JDBC, "sql": catalog.JDBC, "glue": catalog.Glue,
}

const tableDefaultPrefix = "table-default."

func (l *lakeLayer) catalogConf() *conf {
	c := &l.lake.Catalog
	// of marks keys that have a meaning for some kinds only. The kind is set first.
	of := func(keys []option, kinds ...catalog.Kind) []option {
		for i := range keys {
			keys[i].applies = func() bool { return slices.Contains(kinds, c.Kind) }
		}
		return keys
	}
	return &conf{
		keys: slices.Concat([]option{
			{name: "metastore", aliases: []string{"type", "catalog-type"}, value: "filesystem|rest|hive|jdbc|glue", fallback: "filesystem",
				set: into(&c.Kind, oneOf(catalogKinds)), usage: "The kind of catalog. `filesystem` is a directory in Iceberg's Hadoop layout."},
			{name: "warehouse", value: "LOCATION", set: into(&c.Warehouse, someText),
				usage: "Where new tables go: a directory, or a location with `s3:`, `s3a:`, `oss:`, `gs:`, `abfss:`, `wasbs:` or `hdfs:`. For `rest`, its name for a warehouse."},
			{name: "case-sensitive", aliases: []string{"allow-upper-case"}, value: boolean, set: into(&l.caseSensitive, given(truth)),
				usage: "With false, the names of tables and columns are put in lower case. By default true for `filesystem` and `rest` alone."},
		}, of([]option{
			{name: "uri", value: "URI", secret: true, set: into(&c.URI, someText), usage: "The catalog's server: an HTTP URL, `thrift://HOST:PORT` or a list of those, or a JDBC URL."},
		}, catalog.REST, catalog.Hive, catalog.JDBC),
			of(restKeys(&c.REST), catalog.REST), of(hiveKeys(&c.Hive), catalog.Hive), of(jdbcKeys(&c.JDBC), catalog.JDBC), of(glueKeys(&c.Glue), catalog.Glue),
			storageKeys(&c.Storage)),
		respell: respellStorageKey,
		meaningless: []string{
			"lock.*", "lock-*", "client-pool-size", "clients", "cache-enabled", "cache.*", "table.type", "sync-all-properties", "io-impl", "py-io-impl",
			"s3.*", "fs.*", "gs.*", "azure.*", "jdbc.*", "glue.skip-*", "iceberg.hive.*", "token-refresh-enabled", "security.kerberos.login.use-ticket-cache",
		},
		refused: map[string]string{
			"dlf.*": "lakesync speaks Iceberg's REST protocol, not Paimon's", "catalog-impl": "choose the kind of catalog with the key metastore", "jdbc.*ssl*": "put the TLS settings into the JDBC URL in the key uri",
			"s3.bucket.*": "use the s3.* keys without a bucket's name, which apply to all buckets", "s3.proxy*": "set HTTPS_PROXY", "s3.acl*": "use a bucket policy",
			"s3.remote-signing-enabled": "have the catalog vend credentials", "fs.oss.server-side-encryption*": "set the bucket's default encryption",
			"s3.assumed.role.policy": "attach the policy to the role itself", "gs.auth.impersonation*": "give gcs.key-file, or impersonate in the default credentials",
			"gs.encryption*": "set the bucket's default encryption", "*azure.encryption*": "set the account's default encryption",
			"*azure.account.oauth*": "set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET",
		},
		passed:   []string{tableDefaultPrefix + "*", "header.*", "hive.*", "hadoop.*", "dfs.*", "fs.defaultFS", "fs.permissions.umask-mode"},
		passedTo: "new tables, REST requests, and the settings of Hive and Hadoop",
		pass:     l.passCatalogKey,
	}
}

func restKeys(c *catalog.RESTConfig) []option {
	return slices.Concat([]option{
		{name: "token", value: "TEXT", secret: true, set: into(&c.Token, someText), usage: "For `rest`, a bearer token."},
		{name: "token.provider", set: only("bear", "lakesync speaks Iceberg's REST protocol; give token, credential or rest.sigv4-enabled")},
		{name: "credential", value: "CLIENT:SECRET", secret: true, set: into(&c.Credential, someText), usage: "What OAuth2 tokens are got and renewed with."},
		{name: "oauth2-server-uri", value: "URL", set: into(&c.TokenURL, httpURL), usage: "Where tokens come from; by default the catalog itself."},
		{name: "scope", value: "TEXT", fallback: "catalog", set: into(&c.Scope, someText), usage: "The scope of a token."},
		{name: "audience", value: "TEXT", set: into(&c.Audience, someText), usage: "Its audience."},
		{name: "resource", value: "TEXT", set: into(&c.Resource, someText), usage: "Its resource."},
		{name: "prefix", value: "TEXT", set: into(&c.Prefix, someText), usage: "The prefix of the routes, if the catalog does not tell it."},
		{name: "rest.auth.type", set: into(&c.SigV4, oneOf(map[string]bool{"none": false, "oauth2": false, "sigv4": true}))},
		{name: "rest.sigv4-enabled", value: boolean, set: into(&c.SigV4, truth), usage: "Sign requests as AWS wants. So does `rest.auth.type=sigv4`."},
		{name: "rest.signing-name", value: "SERVICE", fallback: "execute-api", set: into(&c.SigningName, someText), usage: "The service to sign for, such as `glue` or `s3tables`."},
		{name: "rest.signing-region", value: "REGION", set: into(&c.AWS.Region, someText), usage: "The region to sign for."},
	}, awsKeys("rest", &c.AWS))
}

func awsKeys(prefix string, s *store.AWSSettings) []option {
	return []option{
		{name: prefix + ".access-key-id", value: "TEXT", set: into(&s.AccessKey, someText), usage: "A key in place of AWS's usual sources of credentials."},
		{name: prefix + ".secret-access-key", value: "TEXT", secret: true, set: into(&s.SecretKey, someText), usage: "Its secret."},
		{name: prefix + ".session-token", value: "TEXT", secret: true, set: into(&s.SessionToken, someText), usage: "Its token, if it is temporary."},
	}
}

func hiveKeys(c *catalog.HiveConfig) []option {
	return []option{
		{name: "hive-conf-dir", value: "DIR", set: into(&c.ConfDir, someText), usage: "For `hive`, where `hive-site.xml` is; by default `HIVE_CONF_DIR`."},
		{name: "iceberg.engine.hive.lock-enabled", value: boolean, fallback: "true", set: into(&c.NoLocks, untruth),
			usage: "Whether a commit locks its table. False is safe only with Hive 2.3.10 or 4, and if all writers do without."},
		{name: "iceberg.hive.lock-timeout-ms", value: "DURATION", fallback: "3min", set: into(&c.LockTimeout, oneSecondOrMore),
			usage: "How long a commit waits for its table's lock, before it removes any that a killed lakesync left."},
	}
}

func jdbcKeys(c *catalog.JDBCConfig) []option {
	return []option{
		{name: "catalog-key", aliases: []string{"catalog-name"}, value: "NAME", fallback: "jdbc", set: into(&c.Name, someText),
			usage: "For `jdbc`, the catalog's name, which its readers have to use too."},
		{name: "jdbc.user", value: "NAME", set: into(&c.User, someText), usage: "The user of its database."},
		{name: "jdbc.password", value: "TEXT", secret: true, set: into(&c.Password, anyText), usage: "The password."},
	}
}

func glueKeys(c *catalog.GlueConfig) []option {
	return slices.Concat([]option{
		{name: "glue.region", value: "REGION", set: into(&c.Region, someText), usage: "For `glue`, its region; by default AWS's usual one."},
		{name: "glue.id", value: "ACCOUNT", set: into(&c.ID, someText), usage: "The account that owns the catalog."},
		{name: "glue.endpoint", value: "URL", set: into(&c.Endpoint, someText), usage: "Another endpoint than the region's."},
	}, awsKeys("glue", &c.AWSSettings))
}

func httpURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		return nil, errors.New("it has to be an http: or https: URL without a user or password")
	}
	return u, nil
}

func (l *lakeLayer) passCatalogKey(key, value string) error {
	c := &l.lake.Catalog
	switch prefix, rest, _ := strings.Cut(key, "."); prefix {
	case "header":
		if !httpguts.ValidHeaderFieldName(rest) || !httpguts.ValidHeaderFieldValue(value) {
			return errors.New("this name and value make no valid HTTP header")
		}
		setProperty(&c.REST.Headers, rest, value)
	case "hive":
		setProperty(&c.Hive.Overrides, key, value)
	case "hadoop", "dfs", "fs": // Paimon takes the prefix off, and some of Hadoop's own keys begin so
		setProperty(&c.Storage.HDFS.Overrides, key, value)
		setProperty(&c.Storage.HDFS.Overrides, strings.TrimPrefix(key, "hadoop."), value)
	default:
		return l.setTableDefault(rest, value)
	}
	return nil
}

// setTableDefault takes only what is stored with a table.
func (l *lakeLayer) setTableDefault(key, value string) error {
	var defaults lakeLayer
	if problems := defaults.tableConf().apply("as a default,", []string{key + "=" + value}, &notes{}); problems != nil {
		return errors.New(problems[0])
	} else if defaults.lake.IgnoreDeletes || defaults.tags.mode != "" {
		return errors.New("give it to --table_conf instead")
	} else if version := defaults.lake.FormatVersion; version != 0 {
		setProperty(&l.lake.Defaults, table.PropertyFormatVersion, strconv.Itoa(version))
	}
	for property, value := range defaults.lake.Properties {
		setProperty(&l.lake.Defaults, property, value)
	}
	return nil
}

// finishCatalog checks what takes several keys.
func (l *lakeLayer) finishCatalog() (err error) {
	c := &l.lake.Catalog
	c.Warehouse, c.Glue.Region = cmp.Or(c.Warehouse, l.warehouse), cmp.Or(c.Glue.Region, c.Storage.S3.Region)
	l.lowerCase = c.Kind != catalog.Filesystem && c.Kind != catalog.REST
	if l.caseSensitive != nil {
		l.lowerCase = !*l.caseSensitive
	}
	problems := []error{checkStorage(c.Storage), checkKeyPair("rest", c.REST.AWS), checkKeyPair("glue", c.Glue.AWSSettings)}
	switch {
	case c.Warehouse == "" && (c.Kind == catalog.Filesystem || c.Kind == catalog.JDBC):
		err = errors.New("--warehouse is required")
	case c.URI == "" && (c.Kind == catalog.REST || c.Kind == catalog.JDBC):
		err = fmt.Errorf("metastore=%s needs --catalog_conf uri", c.Kind)
	case c.Kind == catalog.REST:
		if _, err = httpURL(c.URI); err != nil {
			err = fmt.Errorf("--catalog_conf uri: %w", err)
		}
	case c.Warehouse != "":
		if c.Warehouse, err = store.Clean(c.Warehouse); err != nil {
			err = fmt.Errorf("--warehouse: %w", err)
		}
	}
	return errors.Join(append(problems, err)...)
}
