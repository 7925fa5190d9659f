package deploykeys_test

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/hub"
	"lanyard.dev/lanyard/hub/hubtest"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

const apiToken = "git-host-secret"

type storedKey struct {
	ID       int    `json:"id"`
	Title    string `json:"title"`
	Key      string `json:"key"`
	ReadOnly *bool  `json:"read_only,omitempty"`
	CanPush  *bool  `json:"can_push,omitempty"`

	repository string
}

// gitHost stands in for the deploy key APIs of GitHub and GitLab, from their documentation.
// Gitea's is tested for real, in the lab.
type gitHost struct {
	mu    sync.Mutex
	keys  []storedKey
	calls int
	// refuse, if set, answers every call.
	refuse http.HandlerFunc
}

func (g *gitHost) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calls++
	if g.refuse != nil {
		g.refuse(w, r)
		return
	}
	if r.Header.Get("Authorization") != "Bearer "+apiToken {
		http.Error(w, "bad credentials: "+r.Header.Get("Authorization"), http.StatusUnauthorized)
		return
	}
	routes := http.NewServeMux()
	for _, keys := range []string{"/github/repos/{owner}/{name}/keys", "/gitlab/projects/{name}/deploy_keys"} {
		routes.HandleFunc("GET "+keys, g.list)
		routes.HandleFunc("POST "+keys, g.add)
		routes.HandleFunc("DELETE "+keys+"/{id}", func(w http.ResponseWriter, r *http.Request) {
			g.keys = slices.DeleteFunc(g.keys, func(k storedKey) bool {
				return k.repository == repositoryOf(r) && strconv.Itoa(k.ID) == r.PathValue("id")
			})
			w.WriteHeader(http.StatusNoContent)
		})
	}
	routes.ServeHTTP(w, r)
}

func repositoryOf(r *http.Request) string {
	return strings.TrimPrefix(r.PathValue("owner")+"/"+r.PathValue("name"), "/")
}

// list gives one key a page, whatever is asked for.
func (g *gitHost) list(w http.ResponseWriter, r *http.Request) {
	keys := slices.DeleteFunc(append([]storedKey{}, g.keys...), func(k storedKey) bool { return k.repository != repositoryOf(r) })
	page, _ := strconv.Atoi(r.FormValue("page"))
	_ = json.NewEncoder(w).Encode(keys[min(page-1, len(keys)):min(page, len(keys))])
}

func (g *gitHost) add(w http.ResponseWriter, r *http.Request) {
	key := storedKey{ID: g.calls, repository: repositoryOf(r)}
	if json.NewDecoder(r.Body).Decode(&key) != nil || slices.ContainsFunc(g.keys, func(k storedKey) bool { return k.Key == key.Key }) {
		http.Error(w, `{"message":"key is already in use"}`, http.StatusUnprocessableEntity)
		return
	}
	// Each ignores the other's field, and GitHub's default is to allow writes.
	if github := r.PathValue("owner") != ""; github {
		key.ReadOnly, key.CanPush = new(key.ReadOnly != nil && *key.ReadOnly), nil
	} else {
		key.ReadOnly, key.CanPush = nil, new(key.CanPush != nil && *key.CanPush)
	}
	g.keys = append(g.keys, key)
	w.WriteHeader(http.StatusCreated)
}

// state lists "repository:first word of the title", with a "!" for a key that can write.
func (g *gitHost) state() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	var words []string
	for _, k := range g.keys {
		word := k.repository + ":" + strings.Fields(k.Title)[0]
		if k.ReadOnly != nil && !*k.ReadOnly || k.CanPush != nil && *k.CanPush {
			word += "!"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func newKey() string {
	public, _, _ := ed25519.GenerateKey(nil)
	key, _ := ssh.NewPublicKey(public)
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

type world struct {
	*testing.T
	*hubtest.Hub

	git   *gitHost
	dir   string
	ahead *atomic.Int64
}

func newWorld(t *testing.T, kind string, existing ...storedKey) world {
	w := world{T: t, git: &gitHost{keys: existing}, dir: t.TempDir(), ahead: new(atomic.Int64)}
	server := httptest.NewTLSServer(w.git)
	t.Cleanup(server.Close)
	w.write("token", "\ufeff"+apiToken+"\r\n")
	w.write("ca", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	w.write("hosts", fmt.Sprintf("version: 1\nhosts:\n- {kind: %s, repositories: git/org, api: %s/%[1]s, tokenFile: token, caFile: ca}\n", kind, server.URL))
	w.Hub = hubtest.Start(t, func(c *hub.Config) {
		c.GitHosts = filepath.Join(w.dir, "hosts")
		c.Now = func() time.Time { return time.Now().Add(time.Duration(w.ahead.Load())) }
	})
	return w
}

func (w world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w world) write(name, text string) {
	w.must(os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
}

func (w world) setCatalog(id, repository string) {
	_, err := w.Admin.ChangeCluster(w.Context(), id, hubapi.ClusterChange{Catalog: hubapi.CatalogChange{URL: new("git@git:" + repository + ".git"), HostKeys: new(newKey())}})
	w.must(err)
}

func (w world) add(tenant, id, repository, key string) {
	agent := w.AddCluster(w, tenant, id)
	w.setCatalog(id, repository)
	_, err := agent.Heartbeat(w.Context(), hubapi.Heartbeat{DeployKey: key})
	w.must(err)
}

func (w world) await(get func() string, wanted func(got, want string) bool, want string) {
	w.Helper()
	for deadline := time.Now().Add(time.Minute); !wanted(get(), want); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("got %q, want %q", get(), want)
		}
	}
}

func (w world) awaitState(id, want string) (state string) {
	w.Helper()
	w.await(func() string {
		cluster, err := w.Admin.Cluster(w.Context(), id)
		w.must(err)
		state = string(cluster.DeployKey.State) + " " + cluster.DeployKey.Message
		return state
	}, strings.Contains, want)
	return state
}

func (w world) awaitHost(want string) {
	w.Helper()
	w.await(w.git.state, func(got, want string) bool { return got == want }, want)
}

func TestKeyFollowsTheCatalog(t *testing.T) {
	for kind, repository := range map[string]string{"github": "org/prod", "gitlab": "org/team/prod"} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t, kind, storedKey{Title: "other", Key: newKey(), repository: repository})
			w.add(hubapi.DefaultTenant, "prod", repository, newKey())
			w.awaitState("prod", "installed")
			w.awaitHost(repository + ":other " + repository + ":lanyard")
			w.setCatalog("prod", "org/next")
			w.awaitHost(repository + ":other org/next:lanyard")
			w.must(w.Admin.DeleteCluster(t.Context(), "prod"))
			w.awaitHost(repository + ":other")
		})
	}
}

func TestCredentialServesOnlyItsTenantAndRepositories(t *testing.T) {
	w := newWorld(t, "github")
	w.AddTenant(t, "rival")
	w.add("rival", "spy", "org/prod", newKey())
	w.add(hubapi.DefaultTenant, "near", "org-2/prod", newKey())
	w.awaitState("spy", "manual add it to git/org/prod")
	w.awaitState("near", "manual")
	if state := w.git.state(); state != "" {
		t.Errorf("the host has %s", state)
	}
}

func TestSomeoneElsesKeyIsLeftAlone(t *testing.T) {
	reader, writer := newKey(), newKey()
	w := newWorld(t, "github",
		storedKey{ID: 1001, Title: "reader", Key: reader + " ci", ReadOnly: new(true), repository: "org/prod"},
		storedKey{ID: 1002, Title: "writer", Key: writer, ReadOnly: new(false), repository: "org/prod"})
	w.add(hubapi.DefaultTenant, "a", "org/prod", reader)
	w.add(hubapi.DefaultTenant, "b", "org/prod", writer)
	w.awaitState("a", "installed")
	w.awaitState("b", "failed the key is on the repository with write access")
	w.must(w.Admin.DeleteCluster(t.Context(), "a"))
	w.add(hubapi.DefaultTenant, "c", "org/prod", newKey()) // each pass removes before it adds
	w.awaitHost("org/prod:reader org/prod:writer! org/prod:lanyard")
}

func TestFailureIsShownAndTriedAgain(t *testing.T) {
	w := newWorld(t, "gitlab")
	w.write("token", "stale-secret")
	w.add(hubapi.DefaultTenant, "prod", "org/prod", newKey())
	if state := w.awaitState("prod", "401 Unauthorized"); strings.Contains(state, "secret") {
		t.Errorf("the state shows the token: %s", state)
	}
	w.write("token", apiToken)
	w.ahead.Store(int64(time.Minute))
	w.setCatalog("prod", "org/prod") // only to save waiting for the next pass
	w.awaitState("prod", "installed")
}

// refuseWith returns how many calls there have been so far.
func (g *gitHost) refuseWith(refuse http.HandlerFunc) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refuse = refuse
	return g.calls
}

func (w world) audit() string {
	entries, err := w.Admin.Audit(w.Context(), "", "", 100)
	w.must(err)
	return fmt.Sprint(entries)
}

func TestKeyIsKeptOnRecordUntilTheHostShowsItGone(t *testing.T) {
	w := newWorld(t, "github")
	w.add(hubapi.DefaultTenant, "prod", "org/prod", newKey())
	w.awaitState("prod", "installed")
	w.git.refuseWith(http.NotFound)
	w.must(w.Admin.DeleteCluster(t.Context(), "prod"))
	w.await(w.audit, strings.Contains, "deploy-key.kept")
	w.add(hubapi.DefaultTenant, "next", "org/next", newKey())
	w.awaitState("next", "failed") // by now the pass that kept the key has ended
	w.git.refuseWith(nil)
	w.ahead.Store(int64(time.Hour))
	w.setCatalog("next", "org/next")
	w.awaitHost("org/next:lanyard")
	w.await(w.audit, strings.Contains, "deploy-key.remove")
	if count := strings.Count(w.audit(), "deploy-key.kept"); count != 1 {
		t.Errorf("audited %d times", count)
	}
}

func TestKeyIsRemovedThoughAnotherGoesBetweenTwoPages(t *testing.T) {
	w := newWorld(t, "github", storedKey{ID: 1001, Title: "other", Key: newKey(), repository: "org/prod"})
	w.add(hubapi.DefaultTenant, "prod", "org/prod", newKey())
	w.awaitState("prod", "installed")
	w.git.refuseWith(func(reply http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(reply).Encode(w.git.keys[:1])
		w.git.keys, w.git.refuse = w.git.keys[1:], nil
	})
	w.must(w.Admin.DeleteCluster(t.Context(), "prod"))
	w.awaitHost("")
}

func TestHostsPauseIsObeyedForAllOfATokensRepositories(t *testing.T) {
	until := time.Now().Add(20 * time.Minute)
	for name, header := range map[string]http.Header{
		"seconds": {"Retry-After": {"1200"}},
		"date":    {"Retry-After": {until.UTC().Format(http.TimeFormat)}},
		"reset":   {"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {fmt.Sprint(until.Unix())}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "github")
			other := w.AddCluster(t, hubapi.DefaultTenant, "other")
			_, err := other.Heartbeat(t.Context(), hubapi.Heartbeat{DeployKey: newKey()})
			w.must(err)
			w.git.refuseWith(func(reply http.ResponseWriter, _ *http.Request) {
				maps.Copy(reply.Header(), header)
				reply.WriteHeader(http.StatusForbidden)
			})
			w.add(hubapi.DefaultTenant, "prod", "org/prod", newKey())
			w.awaitState("prod", "limits the token's rate")
			calls := w.git.refuseWith(nil)
			w.ahead.Store(int64(10 * time.Minute))
			w.setCatalog("other", "org/other")
			w.awaitState("other", "limits the token's rate")
			if now := w.git.refuseWith(nil); now != calls {
				t.Errorf("%d calls during the pause", now-calls)
			}
			w.ahead.Store(int64(21 * time.Minute))
			w.setCatalog("prod", "org/prod")
			w.awaitState("prod", "installed")
		})
	}
}

func TestLostEntryIsShownBeforeTheNextKey(t *testing.T) {
	w := newWorld(t, "github")
	w.add(hubapi.DefaultTenant, "prod", "org/prod", newKey())
	w.awaitState("prod", "installed")
	w.write("hosts", "version: 1\n")
	w.setCatalog("prod", "org/prod")
	w.awaitState("prod", "installed no entry in git-hosts.yaml")
}

func TestBadHostsFileStopsTheHubWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"hosts: []":                        "version: 1",
		"version: 1\nhost: []":             `unknown field "host"`,
		"version: 1\nhosts: [{kind: cvs}]": "host 1: kind",
		"version: 1\nhosts: [{kind: gitea, repositories: 'ssh://git/org'}]": "no scheme",
		"version: 1\nhosts: [{kind: gitea, repositories: git}]":             "tokenFile",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "git-hosts.yaml"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := hub.New(t.Context(), hub.Config{DataDir: dir, URL: "https://hub", Listen: "127.0.0.1:0"}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}
