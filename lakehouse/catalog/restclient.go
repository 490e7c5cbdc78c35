package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog/rest"

	"lakesync/lakehouse/store"
)

// RESTConfig says how to log in to a REST catalog.
type RESTConfig struct {
	Token string
	// Credential is "client:secret", for OAuth2.
	Credential                string
	TokenURL                  *url.URL
	Scope, Audience, Resource string

	SigV4       bool
	SigningName string
	AWS         store.AWSSettings

	Prefix  string
	Headers map[string]string
}

func (c RESTConfig) connect(ctx context.Context, uri, warehouse string, transport *http.Transport) (*rest.Catalog, error) {
	registerVending()
	options := []rest.Option{
		rest.WithWarehouseLocation(warehouse), rest.WithPrefix(c.Prefix), rest.WithHeaders(c.Headers), rest.WithOAuthToken(c.Token),
		rest.WithAdditionalProps(iceberg.Properties{"snapshot-loading-mode": string(rest.SnapshotModeAll)}),
	}
	var next http.RoundTripper = passingStatuses{transport}
	if c.Credential != "" && !c.SigV4 { // a signature takes the same header
		login, err := c.newOAuthTransport(uri, next)
		if err != nil {
			return nil, err
		}
		next = login
	}
	options = append(options, rest.WithCustomTransport(refusals{next}))
	if c.SigV4 {
		sdk, err := c.AWS.Config(ctx)
		if err != nil {
			return nil, err
		} else if sdk.Region == "" {
			return nil, errors.New("no AWS region is set for SigV4; give rest.signing-region in --catalog_conf, or set AWS_REGION")
		}
		options = append(options, rest.WithAwsConfig(sdk), rest.WithSigV4RegionSvc(sdk.Region, c.SigningName))
	}
	return rest.NewCatalog(ctx, "lakesync", uri, options...)
}

// passingStatuses turns the answers that may be different later into errors.
// The library hides their status, and takes a proxy's page for a broken protocol.
type passingStatuses struct{ http.RoundTripper }

func (t passingStatuses) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Get("snapshots") == string(rest.SnapshotModeRefs) {
		return nil, errors.New("the catalog forces snapshot-loading-mode=refs, under which the files of older snapshots would pass for orphans; take that override out")
	}
	ctx, cancel := context.WithTimeout(request.Context(), store.RequestTime)
	defer cancel()
	response, err := t.RoundTripper.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, store.Unavailable(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusBadRequest && store.IsPassing(response.StatusCode) {
		err = fmt.Errorf("the catalog answered %s: %.300q", response.Status, body)
	}
	if err != nil {
		return nil, store.Unavailable(err)
	}
	whole := *response
	whole.Body = io.NopCloser(bytes.NewReader(body))
	return &whole, nil
}

// refusals ends a request whose answer shows that lakesync cannot use the catalog.
type refusals struct{ http.RoundTripper }

// errNessie is a refusal because Nessie takes any new snapshot for the current one, whichever branch it is for.
var errNessie = errors.New("the catalog is Nessie, which keeps no Iceberg branches and no earlier snapshots, so readers would see unfinished copies; use another catalog")

func (t refusals) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	isDenied := response.StatusCode == http.StatusUnauthorized
	if !isDenied && !strings.HasSuffix(request.URL.Path, "/v1/config") {
		return response, nil
	}
	body, _ := io.ReadAll(response.Body) // it is in memory
	if isDenied {                        // the library would take a gateway's page for a broken protocol
		return nil, fmt.Errorf("%w: %.300q", rest.ErrUnauthorized, body)
	}
	var config struct{ Defaults, Overrides map[string]string }
	_ = json.Unmarshal(body, &config) // the library reports what is no configuration
	const marker = "nessie.is-nessie-catalog"
	if config.Defaults[marker] == "true" || config.Overrides[marker] == "true" {
		return nil, errNessie
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

func isDenial(err error) bool {
	return errors.Is(err, rest.ErrUnauthorized) || errors.Is(err, rest.ErrForbidden)
}

func restFailure(err error) error {
	switch {
	case errors.Is(err, rest.ErrAuthorizationExpired):
		return store.Unavailable(err)
	case isDenial(err):
		return fmt.Errorf("access is denied; check token, credential or the keys for SigV4, and their permissions: %w", err)
	}
	return err
}
