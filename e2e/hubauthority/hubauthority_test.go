package hubauthority_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/playbook"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/testutil/oidctest"
)

func TestMain(m *testing.M) { lab.Main(m, "lanyard-hub") }

var expect = accesslab.Expect

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A laptop starts with nothing: no kubeconfig, no key and no saved node.
type laptop struct {
	home, binary string
	env          []string
}

func newLaptop(t *testing.T, env ...string) laptop {
	return laptop{accesslab.Admin(t).Home, lab.Binary(t, "lanyard"), env}
}

func (l laptop) command(args ...string) *exec.Cmd {
	cmd := exec.Command(l.binary, args...)
	cmd.Env = slices.Concat([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.home, "LANYARD_WAIT=2m"}, l.env)
	return cmd
}

func (l laptop) try(args ...string) lab.Result { return lab.Capture(l.command(args...)) }

// start returns once the command has printed a match of pattern, with that match and a wait for its end.
func (l laptop) start(t *testing.T, pattern string, args ...string) (match string, wait func() lab.Result) {
	t.Helper()
	cmd := l.command(args...)
	out, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	overdue := time.AfterFunc(4*time.Minute, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() { overdue.Stop(); _ = cmd.Process.Kill() })
	lines, said := bufio.NewReader(out), ""
	for match == "" {
		line, err := lines.ReadString('\n')
		if said += line; err != nil {
			t.Fatalf("lanyard %v ended with: %s", args, said)
		}
		match = regexp.MustCompile(pattern).FindString(line)
	}
	return match, func() lab.Result {
		rest, _ := io.ReadAll(lines)
		_ = cmd.Wait()
		return lab.Result{Code: cmd.ProcessState.ExitCode(), Stdout: said + string(rest)}
	}
}

func (l laptop) newKey(t *testing.T) string {
	key := filepath.Join(l.home, "key")
	must(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	return key
}

// runAnsible enters every node of the inventory that these arguments give.
func (l laptop) runAnsible(t *testing.T, args ...string) {
	t.Helper()
	nodes, inventory := l.try(append([]string{"inventory"}, args...)...), filepath.Join(l.home, "nodes.yaml")
	must(t, errors.Join(nodes.Err(), os.WriteFile(inventory, []byte(nodes.Stdout), 0o600)))
	ansible := exec.Command("ansible", "all", "-i", inventory, "-m", "raw", "-a", "echo in as $USER")
	expect(t, lab.Capture(ansible), 0, "in as lanyard")
}

func TestHubAuthority(t *testing.T) {
	playbook.Install(t)
	lab.Lock(t, "authority")
	provider, released := oidctest.Start(t), lab.FirstRelease(t).Deb(t, "lanyard")
	hub := hublab.Start(t, "--oidc-issuer", provider.URL, "--oidc-client-id", oidctest.ClientID,
		"--oidc-client-secret-file", provider.SecretFile, "--oidc-ca", provider.CAFile,
		"--github-issuer", provider.URL, "--ci-ca", provider.CAFile)
	signIn := func(t *testing.T, email string, groups ...string) laptop {
		l := newLaptop(t)
		provider.Seat(oidctest.Person{Email: email, Groups: groups})
		url, wait := l.start(t, `https://\S+`, "login", "--hub", hub.URL, "--ca", hub.CAFile)
		page, err := provider.Browser(t, hub.Admin.CA()).Get(url)
		must(t, err)
		must(t, page.Body.Close())
		expect(t, wait(), 0, "Signed in as "+email)
		return l
	}

	// w1 also runs the cluster role. old has the first release's agent.
	w1, old := lab.NewWorker(t, lab.Slim(lab.Debian12)), lab.NewWorker(t, lab.Slim(lab.Debian12))
	w1.InstallPackage(t)
	old.CopyIn(t, released, "/root/lanyard.deb")
	old.Run(t, "dpkg -i /root/lanyard.deb")
	for _, host := range []*lab.Host{w1, old} {
		host.Run(t, "echo 'tunnel-hub: "+hub.URL+"' >> /etc/lanyard/config.yaml; lanyard enable --rescue")
	}
	hub.Lanyard(t, "cluster", "create", "prod")
	hub.Lanyard(t, "cluster", "create", "dev")
	namespace := hub.Register(t, w1, "prod")
	lab.Kubectl(t, "label", "node", w1.Name, old.Name, hublab.NodeLabel(namespace))
	lab.Eventually(t, "both tunnels", func() error {
		routes, err := hub.Admin.Routes(t.Context(), "prod")
		if routes = slices.DeleteFunc(routes, func(r hubapi.NodeRoute) bool { return r.Path != hubapi.PathOwn }); len(routes) != 2 {
			return errors.Join(err, fmt.Errorf("%+v", routes))
		}
		return nil
	})
	hubAdmin, owner := newLaptop(t, hub.Env()...), newLaptop(t, append(hub.Env(), "KUBECONFIG="+lab.Kubeconfig())...)
	for _, rule := range []string{"group:sre --role ssh", "group:dev --role requester", "group:sre --role approver"} {
		hub.Lanyard(t, strings.Fields("rules add --cluster prod "+rule)...)
	}
	ann := signIn(t, "ann@example.com", "sre")

	expect(t, hubAdmin.try("authority", "enable", "--at-hub", "prod"), 1, "kubeconfig")
	expect(t, owner.try("authority", "enable", "--at-hub", "dev"), 1, `is for the cluster "prod"`)
	expect(t, ann.try("ssh", w1.Name, "--", "true"), 1, "no rule")
	t.Cleanup(func() { lab.TryKubectl(t, "", "delete", "--ignore-not-found", "authority", "hub") })
	expect(t, owner.try("authority", "enable", "--at-hub", "prod", "--cluster-namespace", namespace, w1.Name, old.Name), 0, "2 of 2; signs: yes")
	if t.Failed() {
		t.FailNow()
	}
	key := ann.newKey(t)
	expect(t, ann.try("cert", "--key", key, "--for", "20h", "--all"), 0, "lets ann@example.com in", "it lasts 12h0m0s")
	expect(t, owner.try("authority", "rotate", "--at-hub", "prod"), 0, "2 of 2; signs: yes")

	// With the cluster role and both agents cut off, nothing of the control plane answers any of them.
	reconnect := []func(){w1.CutOffFromAPI(t, lab.Drop), old.CutOffFromAPI(t, lab.Drop)}
	t.Run("a new laptop", func(t *testing.T) {
		bob := signIn(t, "bob@example.com", "sre")
		for _, args := range [][]string{{w1.Name}, {old.Name + ".prod"}, {"--rescue", w1.Name}, {"--rescue", old.Name}} {
			began := time.Now()
			expect(t, bob.try(slices.Concat([]string{"ssh"}, args, []string{"--", "echo in as $USER"})...), 0, "in as lanyard")
			t.Logf("%v took %s", args, time.Since(began))
		}
		expect(t, bob.try("ssh", "root@"+w1.Name, "--", "true"), 255, "no rule gives user:bob@example.com")
		stranger := signIn(t, "mallory@example.com", "sales")
		expect(t, stranger.try("ssh", w1.Name, "--", "true"), 1, "no rule")
		expect(t, stranger.try("cert", "--key", stranger.newKey(t), "--cluster", "prod", w1.Name), 1, "no rule")
	})
	t.Run("with a kubeconfig too", func(t *testing.T) {
		kim := signIn(t, "kim@example.com", "sre")
		kim.env = []string{"KUBECONFIG=" + lab.Kubeconfig(), "LANYARD_API_TIMEOUT=1m"}
		// The API server answers kim, and the node does not hear it.
		expect(t, kim.try("ssh", w1.Name, "--", "true"), 0, "certificate of the hub's authority")
		dead := accesslab.Admin(t).With(t, func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.Server = "https://" + hublab.FreeAddr(t) })
		kim.env = []string{"KUBECONFIG=" + dead.Kubeconfig}
		expect(t, kim.try("ssh", w1.Name, "--", "true"), 0, "certificate of the hub's authority")
		expect(t, kim.try("cert", "--key", kim.newKey(t), w1.Name), 0, "asking the hub")
		// With nothing saved, nothing says which cluster that kubeconfig is for.
		lee := signIn(t, "lee@example.com", "sre")
		lee.env = kim.env
		expect(t, lee.try("ssh", w1.Name, "--", "true"), 1, "--cluster")
		expect(t, lee.try("exec", "--cluster", "prod", "--all", "--", "echo in as $USER"), 0, "in as lanyard")
	})
	t.Run("a client that cannot use Ed25519", func(t *testing.T) {
		known := filepath.Join(ann.home, "known_hosts")
		must(t, os.WriteFile(known, []byte(ann.try("known-hosts", w1.Name).Stdout), 0o600))
		host, port, _ := strings.Cut(hub.SSHAddr, ":")
		for _, algorithms := range []string{"ecdsa-sha2-nistp256", "ssh-ed25519"} {
			expect(t, lab.Capture(exec.Command("ssh", "-F", "none", "-o", "BatchMode=yes", "-o", "UserKnownHostsFile="+known, "-i", key,
				"-o", "HostKeyAlgorithms="+algorithms, "-p", port, host, "-W", w1.Name+".prod:22")), 0, "SSH-2.0-OpenSSH")
		}
	})
	t.Run("a CI job runs Ansible", func(t *testing.T) {
		hub.Lanyard(t, "rules", "add", "github:42", "--cluster", "prod", "--role", "ssh", "--ref", "refs/heads/main", "--node", w1.Name)
		jobAt := func(ref string) laptop {
			claims := map[string]any{"aud": hub.URL, "repository_id": "42", "ref": ref, "event_name": "push"}
			token := provider.JobToken(t, claims)
			return newLaptop(t, "LANYARD_HUB="+hub.URL, "LANYARD_CA="+hub.CAFile, "LANYARD_TOKEN="+token)
		}
		job := jobAt("refs/heads/main")
		key := job.newKey(t)
		expect(t, jobAt("refs/heads/other").try("inventory", "--cluster", "prod", "-i", key), 1, "no rule")
		expect(t, jobAt("refs/heads/other").try("cert", "--key", key, "--cluster", "prod", "--all"), 1, "no rule")
		expect(t, job.try("cert", "--key", key, "--cluster", "prod", "--for", "1h", "--all"), 0, "lets github:42 in as lanyard on "+w1.Name)
		job.runAnsible(t, "--cluster", "prod", "-i", key)
	})
	t.Run("a request", func(t *testing.T) {
		dan := signIn(t, "dan@example.com", "dev")
		key := dan.newKey(t)
		expect(t, dan.try("ssh", w1.Name, "--", "true"), 255, "no rule")
		hint, wait := dan.start(t, `requests approve .*`, "request", "--key", key, "--reason", "disk full", w1.Name)
		expect(t, dan.try(strings.Fields(hint)...), 1, "their own request")
		expect(t, ann.try("requests", "list"), 0, "dan@example.com", "disk full")
		expect(t, ann.try(strings.Fields(hint)...), 0, "approved by ann@example.com")
		expect(t, wait(), 0, "lets dan@example.com in")
		expect(t, dan.try("ssh", "-i", key, w1.Name, "--", "true"), 0)
		expect(t, dan.try("ssh", "-i", key, old.Name, "--", "true"), 255)
		expect(t, hubAdmin.try("revoke", "--user", "dan@example.com", "--cluster", "prod", w1.Name), 1, "on 1 of 1 nodes", "any grants of")
		expect(t, dan.try("ssh", "-i", key, "--direct", "--offline", w1.Name, "--", "true"), 255)
	})
	t.Run("logout", func(t *testing.T) {
		eve := signIn(t, "eve@example.com", "sre")
		key := eve.newKey(t)
		expect(t, eve.try("cert", "--key", key, w1.Name, old.Name), 0)
		_, direct := eve.start(t, "^inside", "ssh", "--direct", "--offline", "-i", key, w1.Name, "--", "echo inside; sleep 600")
		_, jumped := eve.start(t, "^inside", "ssh", old.Name, "--", "echo inside; sleep 600")
		expect(t, hubAdmin.try("logout", "--user", "eve@example.com", "--wait", "8s"), 1, "at the jump host", "still work there: "+old.Name+".prod")
		expect(t, direct(), 255)
		expect(t, jumped(), 255)
		expect(t, eve.try("ssh", "--direct", "--offline", "-i", key, w1.Name, "--", "true"), 255)
		expect(t, eve.try("proxy", "-i", key, old.Name+".prod"), 1, "is barred")
		expect(t, signIn(t, "eve@example.com", "sre").try("ssh", w1.Name, "--", "true"), 0)
	})
	t.Run("an admin logs themselves out", func(t *testing.T) {
		hub.Lanyard(t, "rules", "add", "user:ada@example.com", "--role", "admin")
		ada := signIn(t, "ada@example.com")
		expect(t, ada.try("logout", "--user", "ada@example.com", "--wait", "1s"), 1, "barred at the jump host", "Logins ended: 1.")
	})
	t.Run("the hub is dead too", func(t *testing.T) {
		hub.Kill()
		expect(t, ann.try("ssh", "-i", key, w1.Name, "--", "true"), 0, "connecting directly")
		expect(t, old.SSH(t, lab.Key{Path: key}, "lanyard", "true"), 0)
		expect(t, ann.try("ssh", "--direct", "-i", key, w1.Name, "--", "true"), 0)
		expect(t, ann.try("inventory", "-i", key), 0, "--direct leaves it out")
		ann.runAnsible(t, "--direct", "-i", key)
	})
	hub.Restart(t)
	for _, restore := range reconnect {
		restore()
	}
	for _, host := range []*lab.Host{w1, old} {
		host.Run(t, "systemctl restart lanyard") // sooner than their watches time out
	}

	expect(t, owner.try("authority", "rotate", "--now", "--at-hub", "prod"), 0, "2 of 2; signs: yes")
	expect(t, w1.SSH(t, lab.Key{Path: key}, "lanyard", "true"), 255)
	expect(t, ann.try("cert", "--key", key, "--all"), 0)
	expect(t, w1.SSH(t, lab.Key{Path: key}, "lanyard", "true"), 0)
	expect(t, owner.try("authority", "disable", "--at-hub", "prod"), 0)
	expect(t, w1.SSH(t, lab.Key{Path: key}, "lanyard", "true"), 255)

	// The nodes still announce the id, which now belongs to another cluster.
	w1.Run(t, "systemctl stop lanyard")
	old.Run(t, "systemctl stop lanyard")
	must(t, hub.Admin.DeleteCluster(t.Context(), "prod"))
	hub.Lanyard(t, "cluster", "create", "prod")
	expect(t, owner.try("authority", "enable", "--at-hub", "prod", "--wait", "1s"), 1, "may be another")
}
