package integration

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"
)

func jdbc(pairs ...string) (flags []string) {
	for _, pair := range pairs {
		flags = append(flags, conf("jdbc.properties."+pair)...)
	}
	return flags
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// writeKeyStores saves the authority and the client certificate that the server
// made for itself, as trust.X and client.X in each format.
func (f *fixture) writeKeyStores(password string) {
	read := func(name string) []byte { return must(os.ReadFile(f.server.Path(name))) }
	block, _ := pem.Decode(read("ca.pem"))
	authority := must(x509.ParseCertificate(block.Bytes))
	client := must(tls.X509KeyPair(read("client-cert.pem"), read("client-key.pem")))

	trust, own := keystore.New(), keystore.New()
	require.NoError(f.t, trust.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X509", Content: authority.Raw}}))
	require.NoError(f.t, own.SetPrivateKeyEntry("me", keystore.PrivateKeyEntry{
		PrivateKey: must(x509.MarshalPKCS8PrivateKey(client.PrivateKey)), CertificateChain: []keystore.Certificate{{Type: "X509", Content: client.Leaf.Raw}},
	}, []byte(password)))
	jks := func(store keystore.KeyStore) []byte {
		var out bytes.Buffer
		require.NoError(f.t, store.Store(&out, []byte(password)))
		return out.Bytes()
	}
	for name, content := range map[string][]byte{
		"trust.pem": read("ca.pem"), "client.pem": append(read("client-cert.pem"), read("client-key.pem")...),
		"trust.jks": jks(trust), "client.jks": jks(own),
		"trust.p12":  must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{authority}, password)),
		"client.p12": must(pkcs12.Modern.Encode(client.PrivateKey, client.Leaf, nil, password)),
	} {
		require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), content, 0o600))
	}
}

func TestMySQLOverTLS(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mysql84.shared(t))
	f.writeKeyStores("changeit")
	for user, requirement := range map[string]string{"$DB_ssl": "SSL", "$DB_x509": "X509"} {
		f.sql("CREATE USER "+user+" IDENTIFIED BY 'secret' REQUIRE "+requirement, "GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO "+user)
	}
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (0)")
	as := func(user string, pairs ...string) []string {
		return append(jdbc(pairs...), conf("username="+f.db+user)...)
	}

	assert.Contains(t, f.refusal(1, as("_ssl", "useSSL=false")...), "refused the login")
	assert.Contains(t, f.refusal(1, as("_x509")...), "refused the login")
	assert.Contains(t, f.refusal(1, jdbc("verifyServerCertificate=true")...), "unknown authority")
	assert.Contains(t, f.refusal(1, jdbc("sslMode=VERIFY_IDENTITY", "trustCertificateKeyStoreUrl=trust.pem")...), "cannot validate certificate for 127.0.0.1")
	assert.Contains(t, f.refusal(2, jdbc("sslMode=VERIFY_CA", "trustCertificateKeyStoreUrl=trust.p12", "trustCertificateKeyStorePassword=wrong")...), "password incorrect")

	f.sync(as("_ssl")...) // TLS is the default
	f.sync(as("_ssl", "requireSSL=true", "enabledTLSProtocols=TLSv1.2")...)
	for _, format := range []string{"pem", "jks", "p12"} {
		f.sql("UPDATE t SET id = id + 1")
		f.sync(as("_x509", "sslMode=VERIFY_CA", "trustCertificateKeyStoreType=JKS",
			"trustCertificateKeyStoreUrl=file:"+filepath.Join(f.dir, "trust."+format), "trustCertificateKeyStorePassword=changeit",
			"clientCertificateKeyStoreUrl=client."+format, "clientCertificateKeyStorePassword=changeit")...)
		f.requireEqual("t")
	}
}

func TestMariaDBWithoutTLS(t *testing.T) {
	t.Parallel()
	f := newFixture(t, mariaDB.private(t, "--skip-ssl"))
	f.sql("CREATE TABLE t (id INT PRIMARY KEY)")
	assert.Contains(t, f.refusal(1, jdbc("sslMode=REQUIRED")...), "TLS is required, and the server does not offer it")
	f.sync()
}
