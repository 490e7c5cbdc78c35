package factory

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/url"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"lakesync/lakehouse/store"
)

// keyStore is a file of certificates, and perhaps a key, as Java users have them.
type keyStore struct{ location, password, keyPassword string }

func (k keyStore) authorities() (*x509.CertPool, error) {
	blocks, err := k.asPEM()
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(blocks) {
		err = errors.New("the file holds no certificate")
	}
	return pool, err
}

func (k keyStore) identity() (tls.Certificate, error) {
	blocks, err := k.asPEM()
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(blocks, blocks)
}

// asPEM goes by the file's first bytes, as Java does: keytool writes PKCS#12
// into files that everyone still names and declares as JKS.
func (k keyStore) asPEM() ([]byte, error) {
	const jksMagic, derSequence = "\xfe\xed\xfe\xed", "\x30"
	path := k.location
	if u, err := url.Parse(path); err == nil && u.Scheme == "file" {
		path = u.Path + u.Opaque
	}
	content, err := store.ReadUserFile(path)
	switch {
	case bytes.HasPrefix(content, []byte(jksMagic)):
		return k.fromJKS(content)
	case bytes.HasPrefix(content, []byte(derSequence)):
		return k.fromPKCS12(content)
	}
	// The PEM files that MySQL makes end in a zero byte, which hides whatever is appended.
	return bytes.ReplaceAll(content, []byte{0}, nil), err
}

func appendPEM(blocks []byte, kind string, der []byte) []byte {
	return append(blocks, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
}

func (k keyStore) fromJKS(content []byte) (blocks []byte, err error) {
	jks := keystore.New()
	if err := jks.Load(bytes.NewReader(content), []byte(k.password)); err != nil {
		return nil, err
	}
	var trusted []byte // after the key's own chain, which has to come first
	for _, alias := range jks.Aliases() {
		if entry, err := jks.GetTrustedCertificateEntry(alias); err == nil {
			trusted = appendPEM(trusted, "CERTIFICATE", entry.Certificate.Content)
			continue
		}
		entry, err := jks.GetPrivateKeyEntry(alias, []byte(cmp.Or(k.keyPassword, k.password)))
		if err != nil {
			return nil, err
		}
		blocks = appendPEM(blocks, "PRIVATE KEY", entry.PrivateKey)
		for _, certificate := range entry.CertificateChain {
			blocks = appendPEM(blocks, "CERTIFICATE", certificate.Content)
		}
	}
	return append(blocks, trusted...), nil
}

func (k keyStore) fromPKCS12(content []byte) (blocks []byte, err error) {
	certificates, err := pkcs12.DecodeTrustStore(content, k.password)
	if err != nil { // then it is one with a key
		key, leaf, chain, err := pkcs12.DecodeChain(content, k.password)
		if err != nil {
			return nil, err
		}
		der, err := x509.MarshalPKCS8PrivateKey(key)
		if err != nil {
			return nil, err
		}
		blocks, certificates = appendPEM(nil, "PRIVATE KEY", der), append([]*x509.Certificate{leaf}, chain...)
	}
	for _, certificate := range certificates {
		blocks = appendPEM(blocks, "CERTIFICATE", certificate.Raw)
	}
	return blocks, nil
}

// storeType only checks its value: a store's content tells its type.
func storeType(text string) error {
	_, err := oneOf(map[string]bool{"jks": true, "pkcs12": true, "pem": true})(text)
	return err
}

// verifyChain checks who signed the server's certificate, and not whom it names.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		if len(chain) == 0 {
			return errors.New("the server sent no certificate")
		}
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range chain[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if _, err := chain[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return nil
	}
}
