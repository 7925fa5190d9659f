package diagnose_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/cluster/diagnosis"
)

func TestMain(m *testing.M) { lab.Main(m, "lanyard-hub") }

var expect = accesslab.Expect

// A site has two nodes, and an operator whose own key has a grant on both.
type site struct {
	operator, repairer accesslab.User
	key                lab.Key
	// a has a small disk of its own, and rescue SSH.
	a, b *lab.Host
}

// repairRules are those that the manual lists.
var repairRules = []string{
	"{apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get]}",
	"{apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch]}",
	"{apiGroups: [certificates.k8s.io], resources: [signers], verbs: [approve], " +
		"resourceNames: [kubernetes.io/kube-apiserver-client-kubelet]}",
	"{apiGroups: [''], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}",
}

func TestDiagnose(t *testing.T) {
	released := lab.FirstRelease(t).Deb(t, "lanyard")
	accesslab.InstallGuard(t)
	s := site{
		operator: accesslab.NewUser(t, "lanyard-operator"), key: lab.NewKey(t),
		repairer: accesslab.NewUser(t, "lanyard-operator", repairRules...),
		a:        lab.NewWorker(t, lab.OwnDisk), b: lab.NewWorker(t),
	}
	s.a.InstallPackage(t)
	s.a.Run(t, "lanyard enable --rescue")
	s.b.InstallDeb(t, released)
	s.b.Run(t, "lanyard enable")
	for h, want := range map[*lab.Host]string{s.a: `"rescue":{`, s.b: "hostKeys"} {
		accesslab.Await(t, "the receipt", want, "get", "node", h.Name, "-o", `jsonpath={.metadata.annotations.status\.lanyard\.dev/agent}`)
	}
	s.operator.Must(t, "grant", "alice", "--key", s.key.Path+".pub", s.a.Name, s.b.Name)
	s.repairer.Must(t, "list", s.a.Name, s.b.Name) // saves the nodes for --offline
	expect(t, s.operator.Try("diagnose", s.b.Name), 1, "no verdict on 1", "too old")
	s.b.InstallPackage(t)
	s.awaitHealth(t, s.a)
	s.awaitHealth(t, s.b)

	t.Run("healthy", s.healthy)
	t.Run("faults", func(t *testing.T) {
		t.Run("a", func(t *testing.T) {
			t.Parallel()
			s.plantEach(t, s.a, machineFaults)
			s.plantEach(t, s.a, runtimeFaults)
			t.Run("bundle", s.bundle)
			t.Run("limited grant", s.limitedGrant)
		})
		t.Run("b", func(t *testing.T) {
			t.Parallel()
			s.plantEach(t, s.b, kubeletFaults)
			t.Run("repair", s.repair)
			t.Run("control plane", s.controlPlane)
		})
	})
	t.Run("nodes are compared", s.compared)
	t.Run("through the hub with sshd dead", s.throughHub)
}

// offline runs a command with the operator's own key, as with the API server down.
func (s site) offline(args ...string) lab.Result {
	return s.operator.Try(append(args, "--offline", "-i", s.key.Path)...)
}

func (s site) diagnose(t *testing.T, h *lab.Host) (diagnosis.Report, lab.Result) {
	t.Helper()
	got := s.offline("diagnose", "-o", "json", h.Name)
	var reports []diagnosis.Report
	if err := json.Unmarshal([]byte(got.Stdout), &reports); err != nil || len(reports) != 1 {
		t.Fatalf("%v: %v", err, got)
	}
	got.Stdout, _, _ = strings.Cut(got.Stdout, `"facts"`)
	return reports[0], got
}

// awaitHealth does not take the diagnosis's word alone.
func (s site) awaitHealth(t *testing.T, h *lab.Host) {
	t.Helper()
	lab.Eventually(t, h.Name+" to be well", func() error {
		const script = "curl -fsS -m 10 127.0.0.1:10248/healthz; ctr version; curl -fsSk -m 10 " + lab.APIServer + "/version"
		if err := h.Try(t, script).Err(); err != nil {
			return err
		}
		if report, got := s.diagnose(t, h); !got.OK() || len(report.Findings) > 0 {
			return errors.New(got.String())
		}
		return nil
	})
}

func (s site) healthy(t *testing.T) {
	expect(t, s.operator.Try("diagnose", s.a.Name, s.b.Name), 0, "faults on 0 of 2", "not checked")
	expect(t, s.operator.Try("diagnose", s.a.Name, "no-such-node"), 1, "no verdict on 1", "no such Node")
	expect(t, s.a.Try(t, "lanyard doctor"), 0, "lanyard diagnose --local")
	expect(t, s.a.Try(t, "setpriv --reuid 65534 lanyard diagnose --local"), 1, "use sudo")
	// Run directly, since a login writes logs. The journal and the agent go on writing by themselves.
	changed := s.b.Run(t, `touch /run/before; lanyard diagnose --local >/dev/null
		find / /tmp -xdev -newer /run/before ! -path '/var/log/*' ! -path '/var/lib/lanyard*'`)
	if changed != "" {
		t.Errorf("a diagnosis changed %s", changed)
	}
}

func (s site) compared(t *testing.T) {
	restore := s.a.CutOffFromAPI(t, lab.Reject)
	s.a.Run(t, "echo 'maxPods: 77' >>/var/lib/kubelet/config.yaml")
	for _, h := range []*lab.Host{s.a, s.b} {
		h.Run(t, "systemctl stop kubelet")
	}
	got := s.offline("diagnose", s.a.Name, s.b.Name)
	t.Logf("%s", got.Stdout)
	expect(t, got, 1, "faults on 2 of 2", "refuses connections", "this one alone cannot reach",
		s.a.Name+": kubelet config maxPods is 77 here, and not set on 1 of 2 nodes")
	if strings.Count(got.Stdout, "the kubelet is stopped") != 1 {
		t.Errorf("the same cause is not folded: %v", got)
	}
	restore()
}

func (s site) throughHub(t *testing.T) {
	lab.Lock(t, "authority") // registering would restore the bindings that its scenario deletes
	hub, cluster := hublab.Start(t), accesslab.Unique("diagnose")
	hub.Lanyard(t, "cluster", "create", cluster)
	namespace := hub.Register(t, s.a, cluster)
	lab.Kubectl(t, "label", "node", s.a.Name, hublab.NodeLabel(namespace))
	s.a.Run(t, "systemctl stop kubelet ssh.socket ssh")
	lab.Eventually(t, "a diagnosis through the hub", func() error {
		cmd := hub.Command(t, "diagnose", "--cluster", cluster, "-i", s.key.Path, s.a.Name)
		cmd.Env = append(cmd.Env, "KUBECONFIG="+filepath.Join(t.TempDir(), "none"))
		got := lab.Capture(cmd)
		if !strings.Contains(got.Stdout, "the kubelet is stopped") || !strings.Contains(got.Stderr, "rescue SSH") {
			return errors.New(got.String())
		}
		return nil
	})
}

func (s site) limitedGrant(t *testing.T) {
	key := lab.NewKey(t)
	line := `restrict,command="lanyard diagnose --forced" ` + key.Public
	expect(t, s.operator.Feed(line, "grant", "support", "--key", "-", s.a.Name), 0)
	expect(t, s.a.SSH(t, key, "lanyard", ""), 0, "faults on 0 of 1")
	expect(t, s.operator.Try("diagnose", "--offline", "-i", key.Path, s.a.Name), 0, "faults on 0 of 1")
	expect(t, s.a.SSH(t, key, "lanyard", "touch /tmp/ran"), 1, "a diagnosis and nothing else")
	expect(t, s.a.SSH(t, key, "lanyard", "touch /tmp/ran; lanyard diagnose --local -o json"), 0, `"findings"`)
	bundle := filepath.Join(t.TempDir(), "bundle")
	expect(t, s.operator.Try("diagnose", "--offline", "-i", key.Path, "--bundle", bundle, s.a.Name), 1, "a diagnosis and nothing else")
	if _, err := os.Stat(bundle); err == nil || s.a.Try(t, "test -e /tmp/ran").OK() {
		t.Error("the grant gave more than a diagnosis")
	}
}

func (s site) bundle(t *testing.T) {
	key := s.a.Run(t, "sed -n '/BEGIN.*PRIVATE/,/END.*PRIVATE/p' /var/lib/kubelet/pki/kubelet-client-current.pem")
	s.a.WriteFile(t, "/run/leak", key+`
joining with abcdef.planted012345678 and Authorization: Bearer planted-bearer
{"kind":"Secret","data":{"x":"planted-secret"}}
the last harmless line
`, 0o644)
	s.a.Run(t, `printf '[Service]\nType=oneshot\nExecStart=cat /run/leak\nExecStart=sleep 1\n' >/run/systemd/system/etcd.service
		systemctl daemon-reload; systemctl start etcd; journalctl --sync; rm /run/systemd/system/etcd.service; systemctl daemon-reload
		printf '# password = "planted-password"\n' >>/etc/containerd/config.toml
		echo planted-link >/run/token; ln -s /run/token /etc/cni/net.d/zz.json`)
	s.a.FillDisk(t)
	folder := t.TempDir()
	got := s.offline("diagnose", "--bundle", folder+"/b.tar.gz", s.a.Name)
	s.a.FreeDisk(t)
	s.a.Run(t, "rm /etc/cni/net.d/zz.json")
	expect(t, got, 1, "is full", "/lab-filler/big", "saved")
	content := lab.Capture(exec.Command("tar", "-xzOf", folder+"/b.tar.gz"))
	expect(t, content, 0, "the last harmless line", "disk-full", "Started kubelet", "sandbox_image", "system:node:"+s.a.Name)
	for _, secret := range append(strings.Split(key, "\n"), "planted") {
		if i := strings.Index(content.Stdout, secret); i >= 0 {
			t.Errorf("the bundle holds %q", content.Stdout[max(0, i-80):i+len(secret)])
		}
	}
	s.awaitHealth(t, s.a)
}
