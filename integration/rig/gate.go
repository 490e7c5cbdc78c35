package rig

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/google/uuid"
)

// Gate is what a hosted catalog adds to Iceberg's REST server: logins, and the
// vending of credentials from MinIO's STS that are good for one table alone.
// It takes SecretKey as a token, and with AccessKey for OAuth2 and SigV4.
// Like Unity Catalog, it refuses a commit that adds several snapshots to a table.
type Gate struct {
	MinIO *Daemon
	// Life is how long tokens last, and how long vended credentials are said to.
	Life time.Duration
	// InConfig vends in the older way, which has no route for renewals.
	InConfig bool
	// Issued counts OAuth2's tokens, and Used the calls of IsFresh.
	Issued, Used atomic.Int64

	expiries sync.Map
}

var tableRoute = regexp.MustCompile(`/namespaces/[^/]+/tables(/[^/]+)?$`)

// Meddle is a Meddler.
func (g *Gate) Meddle(w http.ResponseWriter, r *http.Request, pass http.Handler) {
	route := strings.TrimSuffix(r.URL.Path, "/credentials")
	switch {
	case route == "/v1/oauth/tokens":
		g.issue(w, r)
	case !g.admits(r):
		reply(w, http.StatusUnauthorized, object{"error": object{"message": "who are you?", "type": "NotAuthorizedException", "code": 401}})
	case slices.ContainsFunc(Commits(r), func(c Commit) bool { return len(c.Snapshots()) > 1 }):
		RefuseCommit(w, "one snapshot a commit")
	case route == "/v1/config":
		g.amend(w, r, pass, func(config object) error {
			config["endpoints"] = append(config["endpoints"].([]any), "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}/credentials")
			return nil
		})
	case tableRoute.MatchString(route) && r.Method != http.MethodDelete && r.Header.Get("X-Iceberg-Access-Delegation") == "vended-credentials":
		r.URL.Path, r.URL.RawPath = route, ""
		g.amend(w, r, pass, func(table object) error { return g.vend(r, table) })
	default:
		pass.ServeHTTP(w, r)
	}
}

type object = map[string]any

func reply(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may have been killed
}

func (g *Gate) issue(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("client_id") != AccessKey || r.FormValue("client_secret") != SecretKey || r.FormValue("scope") != "catalog" {
		reply(w, http.StatusUnauthorized, object{"error": "invalid_client"})
		return
	}
	token := uuid.NewString()
	g.expiries.Store("Bearer "+token, time.Now().Add(g.Life))
	g.Issued.Add(1)
	reply(w, http.StatusOK, object{"access_token": token, "token_type": "bearer", "expires_in": int(g.Life.Seconds())})
}

// RevokeTokens ends those that OAuth2 has issued.
func (g *Gate) RevokeTokens() {
	g.expiries.Range(func(key, _ any) bool {
		if strings.HasPrefix(key.(string), "Bearer ") {
			g.expiries.Delete(key)
		}
		return true
	})
}

var signedHeaders = regexp.MustCompile(`SignedHeaders=([^,]+)`)

func (g *Gate) admits(r *http.Request) bool {
	claim := r.Header.Get("Authorization")
	signed := signedHeaders.FindStringSubmatch(claim)
	if expiry, issued := g.expiries.Load(claim); signed == nil {
		return claim == "Bearer "+SecretKey || issued && time.Now().Before(expiry.(time.Time))
	}
	again := r.Clone(r.Context())
	again.Header = http.Header{}
	for name := range strings.SplitSeq(signed[1], ";") {
		if name != "host" && name != "content-length" {
			again.Header.Set(name, r.Header.Get(name))
		}
	}
	at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	keys := aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}
	err := v4.NewSigner().SignHTTP(r.Context(), keys, again, fmt.Sprintf("%x", sha256.Sum256(Peek(r))), "glue", Region, at)
	return err == nil && again.Header.Get("Authorization") == claim
}

// amend changes the server's answer, if that is a success.
func (*Gate) amend(w http.ResponseWriter, r *http.Request, pass http.Handler, change func(object) error) {
	r.Header.Del("Accept-Encoding")
	answer := Hold(r, pass)
	var body object
	decoder := json.NewDecoder(answer.Body)
	decoder.UseNumber()
	err := decoder.Decode(&body)
	if err == nil && answer.Code == http.StatusOK {
		err = change(body)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	reply(w, answer.Code, body)
}

func (g *Gate) vend(r *http.Request, table object) error {
	metadata, isTable := table["metadata"].(object)
	if !isTable {
		return nil
	}
	location := metadata["location"].(string)
	policy, _ := json.Marshal(object{"Version": "2012-10-17", "Statement": []object{
		{"Effect": "Allow", "Action": []string{"s3:*"}, "Resource": []string{"arn:aws:s3:::" + strings.TrimPrefix(location, "s3://") + "/*"}},
		{"Effect": "Allow", "Action": []string{"s3:ListBucket"}, "Resource": []string{"arn:aws:s3:::" + Bucket}},
	}})
	role, err := sts.NewFromConfig(AWS(g.MinIO.URL())).AssumeRole(r.Context(), &sts.AssumeRoleInput{
		RoleArn: new("arn:aws:iam::0:role/table"), RoleSessionName: new("table"), Policy: new(string(policy)),
	})
	if err != nil {
		return err
	}
	expiry := time.Now().Add(g.Life)
	g.expiries.Store(*role.Credentials.SessionToken, expiry)
	config, credentials := object{"s3.endpoint": g.MinIO.URL(), "s3.path-style-access": "true", "client.region": Region}, object{
		"s3.access-key-id": role.Credentials.AccessKeyId, "s3.secret-access-key": role.Credentials.SecretAccessKey, "s3.session-token": role.Credentials.SessionToken,
		"s3.session-token-expires-at-ms": strconv.FormatInt(expiry.UnixMilli(), 10),
	}
	table["config"] = config
	if g.InConfig {
		maps.Copy(config, credentials)
	} else {
		table["storage-credentials"] = []object{{"prefix": location, "config": credentials}}
	}
	return nil
}

// IsFresh reports whether vended credentials are within their Life, which MinIO's cannot be as short as.
func (g *Gate) IsFresh(sessionToken string) bool {
	g.Used.Add(1)
	expiry, vended := g.expiries.Load(sessionToken)
	return vended && time.Now().Before(expiry.(time.Time))
}
