package catalog

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lakesync/lakehouse/store"
)

// loginServer is a catalog that accepts only its latest token, and echoes what it is sent.
type loginServer struct {
	*httptest.Server

	mu     sync.Mutex
	issued int
	valid  string
	// refusal is the status for a request without that token, and tokenStatus the one of the token endpoint.
	refusal, tokenStatus int
	refusesAll           bool
}

func startLoginServer(t *testing.T) *loginServer {
	s := &loginServer{refusal: http.StatusUnauthorized, tokenStatus: http.StatusOK}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/v1/oauth/tokens":
			assert.Equal(t, "audience=lake&client_id=id&client_secret=secret&grant_type=client_credentials&scope=catalog", formOf(r))
			assert.Equal(t, "one", r.Header.Get("Realm"))
			s.issued++
			s.valid = fmt.Sprint("token", s.issued)
			w.WriteHeader(s.tokenStatus)
			_, _ = fmt.Fprintf(w, `{"access_token": %q, "token_type": "bearer", "expires_in": 3600}`, s.valid)
		case s.refusesAll || r.Header.Get("Authorization") != "Bearer "+s.valid:
			http.Error(w, "<html>who are you?</html>", s.refusal)
		case r.Method == http.MethodPost:
			_, _ = io.Copy(w, r.Body)
		default:
			_, _ = fmt.Fprint(w, `{"defaults": {}, "overrides": {}, "namespaces": [["ods"]]}`)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func formOf(r *http.Request) string {
	_ = r.ParseForm()
	return r.PostForm.Encode()
}

func (s *loginServer) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

var testLogin = RESTConfig{Credential: "id:secret", Audience: "lake", Headers: map[string]string{"Realm": "one"}}

func (s *loginServer) open(t *testing.T, login RESTConfig) Catalog {
	c, err := Open(t.Context(), Config{Kind: REST, URI: s.URL, REST: login}, "ods", false)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestARevokedTokenIsRenewedOnceForAllRequests(t *testing.T) {
	for _, status := range []int{http.StatusUnauthorized, statusExpired} {
		s := startLoginServer(t)
		c := s.open(t, testLogin)
		s.change(func() { s.valid, s.refusal = "none", status })
		var requests sync.WaitGroup
		for range 8 {
			requests.Go(func() {
				names, err := c.Databases(t.Context())
				assert.NoError(t, err)
				assert.Equal(t, []string{"ods"}, names)
			})
		}
		requests.Wait()
		assert.Equal(t, 2, s.issued)
	}
}

func TestARepeatedRequestHasItsBody(t *testing.T) {
	s := startLoginServer(t)
	login := testLogin
	login.Token = "revoked"
	transport, err := login.newOAuthTransport(s.URL, s.Client().Transport)
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL, strings.NewReader("a commit"))
	require.NoError(t, err)
	response, err := transport.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "a commit", string(body))
	assert.Equal(t, 1, s.issued)
}

func TestALoginThatStaysRefusedIsAnError(t *testing.T) {
	for name, c := range map[string]struct {
		tokenStatus int
		want        string
		mayPass     bool
	}{
		"the new token is refused too": {http.StatusOK, "access is denied; check token", false},
		"the credential is revoked":    {http.StatusUnauthorized, "get an OAuth2 token; check credential", false},
		"the token endpoint is away":   {http.StatusServiceUnavailable, "get an OAuth2 token", true},
	} {
		t.Run(name, func(t *testing.T) {
			s := startLoginServer(t)
			opened := s.open(t, testLogin)
			s.change(func() { s.refusesAll, s.tokenStatus = true, c.tokenStatus })
			_, err := opened.Databases(t.Context())
			require.ErrorContains(t, err, c.want)
			assert.Equal(t, c.mayPass, errors.Is(err, store.ErrUnavailable))
			assert.Equal(t, 2, s.issued)
		})
	}
}

func TestNessieIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `{"defaults": {}, "overrides": {"nessie.is-nessie-catalog": "true"}}`)
	}))
	defer server.Close()
	_, err := Open(t.Context(), Config{Kind: REST, URI: server.URL}, "ods", false)
	assert.ErrorIs(t, err, errNessie)
}

func TestHostedCatalogsAreRecognised(t *testing.T) {
	tableBucket := Limits{OwnsFiles: true, NoTags: true}
	for warehouse, want := range map[string]Limits{
		"arn:aws:s3tables:eu-north-1:111122223333:bucket/lake":    tableBucket,
		"arn:aws-cn:s3tables:cn-north-1:111122223333:bucket/lake": tableBucket,
		"111122223333:s3tablescatalog/lake":                       tableBucket,
		"111122223333":                                            {},
		"s3://s3tables/lake":                                      {},
	} {
		assert.Equal(t, want, Config{Kind: REST, Warehouse: warehouse}.Limits(), warehouse)
	}
	assert.True(t, Config{Kind: REST, URI: "https://workspace.example/api/2.1/unity-catalog/iceberg-rest"}.Limits().NoPositionDeletes)
}

// The client is iceberg-go's, with a transport of ours. Once this test fails, the library has been mended, and that transport can go.
func TestTheLibraryAloneKeepsARevokedToken(t *testing.T) {
	s := startLoginServer(t)
	library, err := rest.NewCatalog(t.Context(), "library", s.URL, rest.WithCredential(testLogin.Credential), rest.WithAudience(testLogin.Audience), rest.WithHeaders(testLogin.Headers))
	require.NoError(t, err)
	_, err = library.ListNamespaces(t.Context(), nil)
	require.NoError(t, err)

	s.change(func() { s.valid, s.issued = "none", 0 })
	for range 2 {
		_, err = library.ListNamespaces(t.Context(), nil)
		require.Error(t, err)
	}
	assert.Zero(t, s.issued)
}
