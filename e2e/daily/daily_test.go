package daily_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/operator/connect"
)

func TestMain(m *testing.M) { lab.Main(m) }

// A site has two nodes, and an operator who holds the shipped role and nothing else.
type site struct {
	accesslab.User
	// a runs rescue SSH.
	a, b *lab.Host
	both string
}

func newNode(t lab.T, arguments string) *lab.Host {
	host := lab.NewWorker(t, lab.Slim(lab.Debian12))
	host.InstallPackage(t)
	host.Run(t, "lanyard enable "+arguments)
	awaitReceipt(t, host, "hostKeys")
	return host
}

func awaitReceipt(t lab.T, host *lab.Host, text string) {
	accesslab.Await(t, text+" in the receipt", text, "get", "node", host.Name, "-o", `jsonpath={.metadata.annotations.status\.lanyard\.dev/agent}`)
}

func TestDailyWork(t *testing.T) {
	lab.Debian(t, "rsync")
	accesslab.InstallGuard(t)
	s := site{User: accesslab.NewUser(t, "lanyard-operator"), a: newNode(t, "--rescue"), b: newNode(t, "")}
	s.both = s.a.Name + "," + s.b.Name
	awaitReceipt(t, s.a, `"rescue":{`)

	t.Run("nodes", s.nodes)
	t.Run("exec", s.exec)
	t.Run("exec in series", s.execSerial)
	t.Run("exec loses the connection", s.execLosesConnection)
	t.Run("cp", s.cp)
	t.Run("cp to a full disk", s.cpToFullDisk)
	t.Run("rsync", s.rsync)
	t.Run("forwarding", s.forwarding)
	t.Run("no option turns verification off", s.verifies)
	for _, host := range []*lab.Host{s.a, s.b} {
		if left := receipt.Grants(accesslab.Annotations(t, host.Name)); len(left) > 0 {
			t.Errorf("grants are left on %s: %v", host.Name, left)
		}
	}
	t.Run("with the API and sshd down", s.outage)
}

func decode[T any](t lab.T, result lab.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%v: %v", err, result)
	}
	return value
}

func freeAddress(t lab.T) string { return "127.0.0.1:" + lab.FreePort(t) }

func (s site) nodes(t *testing.T) {
	got := s.Try("nodes", s.both)
	t.Log(got.Stdout)
	accesslab.Expect(t, got, 0, "WAYS IN", "sshd,rescue")
	for _, n := range decode[[]connect.Summary](t, s.Must(t, "nodes", s.both, "-o", "json")) {
		if n.Agent == "" || n.Sessions == nil || *n.Sessions != 0 || !n.Ways[0].Works {
			t.Errorf("got %+v", n)
		}
	}
	s.b.Run(t, "systemctl stop lanyard")
	defer s.b.Run(t, "systemctl start lanyard")
	got = s.Try("nodes", s.b.Name, "--wait", "1s")
	if accesslab.Expect(t, got, 1, "did not answer", "sshd"); strings.Contains(got.Stdout, "none") {
		t.Errorf("a silent agent is taken for well: %v", got)
	}
}

func (s site) outage(t *testing.T) {
	key := lab.NewKey(t)
	s.Must(t, "grant", "alice", "--key", key.Path+".pub", s.both)
	// On a, sshd runs, and only a caller from outside can tell that it is of no use.
	s.a.Run(t, "echo ListenAddress 127.0.0.1 >/etc/ssh/sshd_config.d/local.conf; systemctl stop ssh.socket; systemctl restart ssh")
	s.b.Run(t, "systemctl stop ssh.socket ssh")
	accesslab.Expect(t, s.Try("nodes", s.a.Name), 1, "sshd-unreachable", "Connection refused")
	accesslab.Expect(t, s.Try("nodes", s.b.Name), 1, "sshd-down")

	user := s.With(t, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		cluster.Server = "https://" + freeAddress(t)
	})
	got := user.Try("exec", s.both, "-i", key.Path, "--", "hostname")
	t.Log(got.Stderr, got.Stdout)
	accesslab.Expect(t, got, 1, "the API server is down", "rescue SSH",
		fmt.Sprintf("%s: succeeded\n  | %[1]s\n%s: unreachable", s.a.Name, s.b.Name), "Connection refused", "succeeded on 1 of 2; 1 unreachable")
	got = user.Try("nodes", s.both)
	t.Log(got.Stdout)
	accesslab.Expect(t, got, 1, " rescue ", " none ", "cannot be asked")

	t.Chdir(t.TempDir())
	user.Must(t, "cp", "-i", key.Path, s.a.Name+":/etc/hostname", ".")
	user.Must(t, "cp", "-i", key.Path, "--sudo", "hostname", s.a.Name+":/root/again")
	accesslab.Expect(t, user.Try("rsh", "-i", key.Path, s.a.Name, "sudo", "cat", "/root/again"), 0, s.a.Name+"\n")
	accesslab.Expect(t, user.Try("cp", "-i", lab.NewKey(t).Path, s.a.Name+":/etc/hostname", "."), 1, "Permission denied")
}
