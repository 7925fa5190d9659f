package hublab

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"lanyard.dev/lanyard/e2e/lab"
)

const (
	// GitHost is the name by which pods and hosts know Gitea.
	GitHost = "git.lab"
	// GitOwner is Gitea's one user, who owns every repository.
	GitOwner = "acme"

	nobody = 65534 // Gitea refuses to run as root
)

// Gitea is a real one at lab.Addr, with its own SSH server. It ends with the test.
type Gitea struct {
	// API is the base URL of its API, and Token the owner's.
	API, Token string
	SSHPort    string
	// HostKeysFile holds its known_hosts line, for --host-keys.
	HostKeysFile string
	// HostsFile lets a hub put deploy keys on it: Start(t, "--git-hosts", HostsFile).
	HostsFile string

	dir, httpAddr string
}

// StartGitea takes a few seconds, so scenarios should share one and take a Repository each.
func StartGitea(t lab.T) *Gitea {
	t.Helper()
	program := lab.Program(t, "gitea")
	dir, err := os.MkdirTemp("", "gitea") // t.TempDir is closed to other users
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	g := &Gitea{dir: dir, httpAddr: FreeAddr(t), HostKeysFile: filepath.Join(t.TempDir(), "known_hosts"), HostsFile: filepath.Join(t.TempDir(), "git-hosts.yaml")}
	g.API = "http://" + g.httpAddr + "/api/v1"
	_, g.SSHPort, _ = net.SplitHostPort(FreeAddr(t))
	_, httpPort, _ := net.SplitHostPort(g.httpAddr)

	hostKey := lab.NewKey(t)
	must(t, os.WriteFile(g.HostKeysFile, fmt.Appendf(nil, "[%s]:%s %s\n", GitHost, g.SSHPort, hostKey.Public), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "app.ini"), fmt.Appendf(nil, giteaConfig, dir, lab.Addr, httpPort, g.SSHPort), 0o600))
	must(t, lab.Capture(exec.Command("sh", "-ec", `cp "$1" "$0/host_key"; chown -R 65534:65534 "$0"; cp -L "$2" "$0/gitea"`, dir, hostKey.Path, program)).Err())

	server := newProcess(t, "Gitea")
	server.start(t, g.command("web"))
	server.await(t, func() error {
		_, err := g.try(http.MethodGet, "/version", "")
		return err
	})
	g.admin(t, "create", "--admin", "--email", "git@example.com", "--password", rand.Text(), "--must-change-password=false")
	words := strings.Fields(g.admin(t, "generate-access-token", "--scopes", "all", "--raw"))
	g.Token = words[len(words)-1]
	must(t, os.WriteFile(g.HostsFile+".token", []byte(g.Token+"\n"), 0o600))
	must(t, os.WriteFile(g.HostsFile, fmt.Appendf(nil, "version: 1\nhosts:\n  - {kind: gitea, repositories: %s/%s, api: %q, tokenFile: git-hosts.yaml.token}\n",
		GitHost, GitOwner, g.API), 0o600))
	return g
}

const giteaConfig = `RUN_USER = nobody
WORK_PATH = %[1]s
[server]
HTTP_ADDR = %[2]s
HTTP_PORT = %[3]s
ROOT_URL = http://%[2]s:%[3]s/
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = %[2]s
SSH_PORT = %[4]s
SSH_SERVER_HOST_KEYS = %[1]s/host_key
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = warn
`

func (g *Gitea) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(g.dir, "gitea"), append([]string{"--config", filepath.Join(g.dir, "app.ini")}, args...)...)
	cmd.Dir, cmd.Env = g.dir, []string{"HOME=" + g.dir, "USER=nobody", "PATH=/usr/local/bin:/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd
}

func (g *Gitea) admin(t lab.T, args ...string) string {
	t.Helper()
	output, err := g.command(append(append([]string{"admin", "user"}, args...), "--username", GitOwner)...).CombinedOutput()
	if err != nil {
		t.Fatalf("gitea admin user %s: %v\n%s", args[0], err, output)
	}
	return string(output)
}

// Call makes a request of the API that must succeed, and returns the reply.
func (g *Gitea) Call(t lab.T, method, path, body string) []byte {
	t.Helper()
	reply, err := g.try(method, path, body)
	must(t, err)
	return reply
}

func (g *Gitea) try(method, path, body string) ([]byte, error) {
	req, err := http.NewRequest(method, g.API+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if g.Token != "" {
		req.Header.Set("Authorization", "token "+g.Token)
	}
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: lab.Patience}).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if resp.StatusCode/100 != 2 {
		err = errors.Join(err, fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply))
	}
	return reply, err
}

// A Repository is a private one, with the branch main.
type Repository struct {
	// URL is its address by SSH, for --catalog. Path is its place in the API.
	URL, Path string
	// Dir is a working copy.
	Dir string
}

// NewRepository creates an empty repository.
func (g *Gitea) NewRepository(t lab.T, name string) *Repository {
	t.Helper()
	g.Call(t, http.MethodPost, "/user/repos", fmt.Sprintf(`{"name":%q,"private":true,"default_branch":"main"}`, name))
	path := GitOwner + "/" + name
	r := &Repository{URL: fmt.Sprintf("ssh://git@%s:%s/%s.git", GitHost, g.SSHPort, path), Path: "/repos/" + path, Dir: t.TempDir()}
	r.Git(t, "init", "--initial-branch=main")
	r.Git(t, "remote", "add", "origin", fmt.Sprintf("http://%s:%s@%s/%s.git", GitOwner, g.Token, g.httpAddr, path))
	return r
}

// AwaitDeployKeys waits until the repository has these public keys and no other, all read-only.
func (g *Gitea) AwaitDeployKeys(t lab.T, r *Repository, want ...string) {
	t.Helper()
	type deployKey struct {
		Key      string
		ReadOnly bool `json:"read_only"`
	}
	lab.Eventually(t, fmt.Sprint("the deploy keys ", want), func() error {
		// Gitea answers 500 if a key is removed while it lists them.
		reply, err := g.try(http.MethodGet, r.Path+"/keys", "")
		if err != nil {
			return err
		}
		var keys []deployKey
		must(t, json.Unmarshal(reply, &keys))
		if !slices.EqualFunc(keys, want, func(k deployKey, public string) bool {
			return k.ReadOnly && strings.Contains(k.Key, strings.Fields(public)[1])
		}) {
			return fmt.Errorf("the repository has %+v", keys)
		}
		return nil
	})
}

// Git runs git in the working copy, and returns its output without the blanks around it.
func (r *Repository) Git(t lab.T, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=Lab", "-c", "user.email=lab@example.com"}, args...)...)
	cmd.Dir, cmd.Env = r.Dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	result := lab.Capture(cmd)
	must(t, result.Err())
	return strings.TrimSpace(result.Stdout)
}

// Commit writes files, removes those whose text is empty, pushes, and returns the commit's hash.
func (r *Repository) Commit(t lab.T, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(r.Dir, name)
		must(t, errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o700)))
		if text != "" {
			must(t, os.WriteFile(path, []byte(text), 0o600))
		}
	}
	r.Git(t, "add", "--all")
	r.Git(t, "commit", "--allow-empty", "--message", "Change the catalog")
	r.Git(t, "push", "origin", "HEAD")
	return r.Git(t, "rev-parse", "HEAD")
}
