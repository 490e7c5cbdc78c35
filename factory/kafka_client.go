package factory

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"lakesync/cdc/kafka"
)

// kafkaClient holds the settings of a connection, under the Java client's names.
type kafkaClient struct {
	kafka.Connection
	clientID  string
	protocol  securityProtocol
	mechanism func(user, password string) sasl.Mechanism
	login     map[string]string

	trust, identity         keyStore
	authorities, chain, key string // as PEM
	anyHost                 bool
}

type securityProtocol struct{ sasl, tls bool }

var saslMechanisms = map[string]func(user, password string) sasl.Mechanism{
	"plain": func(user, password string) sasl.Mechanism {
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	},
	"scram-sha-256": func(user, password string) sasl.Mechanism {
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	},
	"scram-sha-512": func(user, password string) sasl.Mechanism {
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	},
}

// conf declares kafka_conf, with the keys that the action adds.
func (k *kafkaClient) conf(retries *int, keys []option, refused map[string]string) option {
	const prefix = "properties."
	protocols := map[string]securityProtocol{"plaintext": {}, "ssl": {tls: true}, "sasl_plaintext": {sasl: true}, "sasl_ssl": {true, true}}
	keys = append([]option{{name: prefix + "bootstrap.servers", value: "HOSTS", required: true, set: into(&k.Brokers, nameList),
		usage: "A comma list of brokers, as `host:port`."}}, keys...)
	keys = append(keys, []option{
		{name: prefix + "client.id", value: "NAME", fallback: "lakesync", set: into(&k.clientID, someText), usage: "The name that the brokers see."},
		{name: prefix + "request.timeout.ms", value: "DURATION", fallback: "30s", set: into(&k.Timeout, duration),
			usage: "How long a request is tried before the cluster counts as lost. It is then tried for `--retry_for`."},
		{name: "connect.max-retries", value: "N", fallback: "3", set: into(retries, number(0, math.MaxInt32)), usage: "How often to try again at the start."},
		{name: prefix + "security.protocol", value: "PROTOCOL", fallback: "PLAINTEXT", set: into(&k.protocol, oneOf(protocols)),
			usage: "`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`."},
		{name: prefix + "sasl.mechanism", value: "NAME", set: into(&k.mechanism, oneOf(saslMechanisms)), usage: "`PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."},
		{name: prefix + "sasl.jaas.config", value: "TEXT", secret: true, set: into(&k.login, parseJAAS),
			usage: "A login module with its `username` and `password`, as Java takes it."},
		{name: prefix + "ssl.truststore.location", value: "FILE", set: into(&k.trust.location, someText),
			usage: "The authorities to verify the brokers by, as JKS, PKCS#12 or PEM. By default the system's."},
		{name: prefix + "ssl.truststore.password", value: "TEXT", secret: true, set: into(&k.trust.password, anyText), usage: "The password of that file."},
		{name: prefix + "ssl.truststore.certificates", value: "PEM", set: into(&k.authorities, someText), usage: "The authorities themselves."},
		{name: prefix + "ssl.truststore.type", set: storeType},
		{name: prefix + "ssl.keystore.location", value: "FILE", set: into(&k.identity.location, someText),
			usage: "The client's certificate and key, in one file of those formats."},
		{name: prefix + "ssl.keystore.password", value: "TEXT", secret: true, set: into(&k.identity.password, anyText), usage: "The password of that file."},
		{name: prefix + "ssl.key.password", value: "TEXT", secret: true, set: into(&k.identity.keyPassword, anyText), usage: "That of the key in a JKS file, if it differs."},
		{name: prefix + "ssl.keystore.certificate.chain", value: "PEM", set: into(&k.chain, someText), usage: "The client's certificate itself."},
		{name: prefix + "ssl.keystore.key", value: "PEM", secret: true, set: into(&k.key, someText), usage: "Its key, not encrypted."},
		{name: prefix + "ssl.keystore.type", set: storeType},
		{name: prefix + "ssl.endpoint.identification.algorithm", value: "https|", fallback: "https", set: into(&k.anyHost, oneOf(map[string]bool{"https": false, "": true})),
			usage: "If empty, a broker's certificate need not name it."},
	}...)
	refused[prefix+"ssl.*"], refused[prefix+"sasl.*"] = "docs/reference.md lists the supported TLS settings", "use PLAIN or SCRAM"
	refused[prefix+"interceptor.classes"] = "lakesync runs no Java"
	return option{name: "kafka_conf", value: "KEY=VALUE", required: true, repeats: true, usage: "A setting of Kafka.", conf: &conf{
		keys: keys, refused: refused,
		meaningless: []string{prefix + "*", "connector", "scan.watermark.*", "scan.parallelism", "key.*", "value.fields-include", "sink.*"},
	}}
}

var jaasOption = regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))`)

// parseJAAS never quotes its text, which has a password.
func parseJAAS(text string) (map[string]string, error) {
	options, unescape := map[string]string{}, strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`)
	for _, match := range jaasOption.FindAllStringSubmatch(text, -1) {
		options[match[1]] = unescape.Replace(match[2] + match[3] + match[4])
	}
	if options["username"] == "" || options["password"] == "" {
		return nil, errors.New(`the login module needs username="..." and password="..."`)
	}
	return options, nil
}

func (k *kafkaClient) finish() error {
	k.Options = []kgo.Opt{kgo.ClientID(k.clientID)}
	switch {
	case k.protocol.sasl && (k.mechanism == nil || k.login == nil):
		return errors.New("SASL needs --kafka_conf properties.sasl.mechanism and properties.sasl.jaas.config")
	case k.protocol.sasl:
		k.Options = append(k.Options, kgo.SASL(k.mechanism(k.login["username"], k.login["password"])))
	case k.login != nil:
		return errors.New("--kafka_conf has a login, and properties.security.protocol is neither SASL_SSL nor SASL_PLAINTEXT; set one of those, or remove properties.sasl.jaas.config")
	}
	if !k.protocol.tls {
		return k.Check()
	}
	config, err := k.tlsConfig()
	if err != nil {
		return err
	}
	k.Options = append(k.Options, kgo.DialTLSConfig(config))
	return k.Check()
}

func (k *kafkaClient) tlsConfig() (config *tls.Config, err error) {
	config = &tls.Config{InsecureSkipVerify: k.anyHost}
	if k.trust.location != "" {
		config.RootCAs, err = k.trust.authorities()
	} else if k.authorities != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(k.authorities)) {
			err = errors.New("the value holds no certificate in PEM format")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("--kafka_conf properties.ssl.truststore: %w", err)
	}
	if k.identity.location != "" || k.key != "" {
		config.Certificates = make([]tls.Certificate, 1)
		if k.key != "" {
			config.Certificates[0], err = tls.X509KeyPair([]byte(k.chain), []byte(k.key))
		} else {
			config.Certificates[0], err = k.identity.identity()
		}
		if err != nil {
			return nil, fmt.Errorf("--kafka_conf properties.ssl.keystore: %w", err)
		}
	}
	if k.anyHost {
		config.VerifyConnection = verifyChain(config.RootCAs)
	}
	return config, nil
}
