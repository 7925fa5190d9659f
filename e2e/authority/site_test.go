package authority_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/loginlab"
	"lanyard.dev/lanyard/e2e/playbook"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func TestMain(m *testing.M) { lab.Main(m) }

// A site is one worker, a hub, and a cluster role that has the shipped rights and runs as a process, to be stopped.
type site struct {
	loginlab.Node
	hub                *hublab.Hub
	namespace, metrics string
	// other is a Node with no machine, which the authority selects too.
	other           string
	admin, operator accesslab.User
	role            accesslab.User
	stopRole        func()
}

// newSite leaves the first release on the worker.
func newSite(t testing.TB) *site {
	playbook.Install(t)
	lab.Lock(t, "authority")
	deb := lab.FirstRelease(t).Deb(t, "lanyard")
	s := &site{hub: hublab.Start(t), namespace: hublab.Namespace(t), metrics: hublab.FreeAddr(t)}
	s.hub.Lanyard(t, "cluster", "create", "prod")
	manifest := s.hub.Lanyard(t, "cluster", "install", "prod", "--namespace", s.namespace)
	lab.FeedKubectl(t, manifest[:strings.LastIndex(manifest, "\n---\n")], "apply", "-f", "-")
	t.Cleanup(func() {
		lab.TryKubectl(t, "", "delete", "authority", "cluster")
		lab.TryKubectl(t, "", "delete", "accessrequests,sshcertificates", "--all")
	})
	s.role = accesslab.Admin(t).WithToken(t, lab.Kubectl(t, "-n", s.namespace, "create", "token", "lanyard-cluster"))
	s.startRole(t)

	host := lab.NewWorker(t)
	host.InstallDeb(t, deb)
	host.Run(t, "echo 'tunnel-hub: "+s.hub.URL+"' >> /etc/lanyard/config.yaml; lanyard enable --rescue")
	s.Node = loginlab.NodeOf(t, host)
	s.other = accesslab.BareNodes(t, s.namespace, 1, nil)[0]
	lab.Kubectl(t, "label", "node", s.Name, hublab.NodeLabel(s.namespace), s.selector())
	accesslab.InstallGuard(t)
	s.admin, s.operator = accesslab.NewUser(t, "lanyard-access-admin"), accesslab.NewUser(t, "lanyard-operator")
	return s
}

func (s *site) selector() string { return accesslab.BatchLabel + "=" + s.namespace }

// startRole runs the cluster role until stopRole is called or t ends.
func (s *site) startRole(t testing.TB) {
	folder := t.TempDir()
	log, err := os.Create(filepath.Join(folder, "log"))
	must(t, err)
	cmd := s.role.Command("agent")
	cmd.Env = append(cmd.Env, "LANYARD_NODE_ROLE=false", "LANYARD_CLUSTER_KUBECONFIG="+s.role.Kubeconfig, "LANYARD_CLUSTER_NAMESPACE="+s.namespace,
		"LANYARD_STATE_DIR="+folder+"/state", "LANYARD_RUNTIME_DIR="+folder+"/run", "LANYARD_METRICS_LISTEN="+s.metrics,
		"LANYARD_TUNNEL_NODES="+hublab.NodeLabel(s.namespace), "LANYARD_LEADER_LEASE=1m")
	cmd.Stderr = log
	must(t, cmd.Start())
	s.stopRole = sync.OnceFunc(func() {
		must(t, errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait(), log.Close()))
	})
	stop := s.stopRole
	t.Cleanup(func() {
		if stop(); t.Failed() {
			text, _ := os.ReadFile(log.Name())
			t.Logf("the cluster role:\n%s", text)
		}
	})
}

func (s *site) enable(t testing.TB, flags ...string) {
	t.Helper()
	got := s.admin.Must(t, append([]string{"authority", "enable", "--cluster-namespace", s.namespace}, flags...)...)
	accesslab.Expect(t, got, 0, "confirmed on 1 of 1; signs: yes")
}

// certified returns a new key with the user's certificate beside it.
func certified(t *testing.T, user accesslab.User, args ...string) lab.Key {
	t.Helper()
	key := lab.NewKey(t)
	user.Must(t, append([]string{"cert", "--key", key.Path}, args...)...)
	return key
}

func (s *site) admits(t *testing.T, key lab.Key) {
	t.Helper()
	for _, server := range s.Servers() {
		if got := server.Run(key, "lanyard", "sudo id -un"); strings.TrimSpace(got.Stdout) != "root" {
			t.Errorf("%s: %v", server.Name, got)
		}
	}
}

func (s *site) refuses(t *testing.T, key lab.Key) {
	t.Helper()
	for _, server := range s.Servers() {
		if got := server.Run(key, "lanyard", "true"); !got.Denied() {
			t.Errorf("%s did not refuse: %v", server.Name, got)
		}
	}
}

// jump logs in with stock ssh through the hub's jump host.
func (s *site) jump(t *testing.T, key lab.Key) lab.Result {
	known := s.hub.Lanyard(t, "known-hosts", "--cluster", "prod", s.Name)
	config := fmt.Sprintf("IdentityFile %s\nIdentitiesOnly yes\nBatchMode yes\nStrictHostKeyChecking yes\nUserKnownHostsFile %[1]s.known\n", key.Path)
	must(t, errors.Join(os.WriteFile(key.Path+".known", []byte(known+"\n"), 0o600), os.WriteFile(key.Path+".conf", []byte(config), 0o600)))
	return lab.Capture(exec.Command("ssh", "-F", key.Path+".conf", "-J", "anyone@"+s.hub.SSHAddr, "lanyard@"+s.Name+".prod"+hubapi.HostSuffix, "true"))
}

func (s *site) awaitMetric(t *testing.T, sample string) {
	t.Helper()
	lab.Eventually(t, sample, func() error {
		response, err := http.Get("http://" + s.metrics + "/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if text, _ := io.ReadAll(response.Body); !strings.Contains(string(text), "\n"+sample+"\n") {
			return errors.New(string(text))
		}
		return nil
	})
}

func awaitEvent(t *testing.T, reason, phrase string) {
	t.Helper()
	accesslab.Await(t, "the Event "+reason, phrase, "get", "events", "-n", "default", "--field-selector", "reason="+reason,
		"-o", `jsonpath={range .items[*]}{.type} {.message}{"\n"}{end}`)
}

func nameOf(user accesslab.User) string { return "system:serviceaccount:default:" + user.Name }

// withoutPolicy runs do while the policy is not in force, as a forged object shows, and then brings it back.
func withoutPolicy(t *testing.T, policy, forgery string, do func()) {
	t.Helper()
	inForce := func(want bool) {
		lab.Eventually(t, fmt.Sprintf("%s in force: %t", policy, want), func() error {
			if got := lab.TryKubectl(t, forgery, "create", "--dry-run=server", "-o", "name", "-f", "-"); strings.Contains(got.Stderr, "own name") != want {
				return errors.New(got.String())
			}
			return nil
		})
	}
	defer func() {
		lab.FeedKubectl(t, accesslab.Admin(t).Must(t, "manifests", "authority").Stdout, "apply", "-f", "-")
		inForce(true)
	}()
	lab.Kubectl(t, "delete", "validatingadmissionpolicybinding", policy)
	inForce(false)
	do()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
