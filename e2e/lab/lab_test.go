package lab_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/lab"
)

// These tests hold the lab to what scenarios assume of it: a fault that did not happen would let
// them pass for nothing.

func TestMain(m *testing.M) { lab.Main(m) }

func TestHostWithOwnDisk(t *testing.T) {
	t.Parallel()
	h := lab.NewHost(t, lab.OwnDisk)
	known, stranger := lab.NewKey(t), lab.NewKey(t)
	h.WriteFile(t, "/root/.ssh/authorized_keys", known.Public+"\n", 0o600)

	t.Run("ssh admits a known key alone", func(t *testing.T) {
		if got := h.SSH(t, known, "root", "hostname"); got.Stdout != h.Name+"\n" {
			t.Errorf("known key: %v", got)
		}
		if got := h.SSH(t, stranger, "root", "true"); !got.Denied() {
			t.Errorf("stranger: %v", got)
		}
	})
	t.Run("it adds no address where the tests run, which would make Chromium abort a page", func(t *testing.T) {
		if got := lab.Capture(exec.Command("ip", "-oneline", "address")); !strings.Contains(got.Stdout, lab.Addr) || strings.Contains(got.Stdout, ": host") {
			t.Error(got)
		}
	})
	t.Run("a power cut loses only what was not synced", func(t *testing.T) {
		h.Run(t, "echo kept >/synced; sync /synced /; echo lost >/unsynced")
		h.Reboot(t)
		if got := h.Try(t, "cat /synced /unsynced").Stdout; got != "kept\n" {
			t.Errorf("the files hold %q", got)
		}
	})
	t.Run("a full disk stays full over a reboot", func(t *testing.T) {
		const write = "head -c 65536 /dev/zero >/var/lib/probe"
		h.Run(t, "head -c 4M /dev/zero >/var/tmp/systemd-private-old") // which the next boot deletes
		h.FillDisk(t)
		for _, when := range []string{"before", "after"} {
			if got := h.Try(t, write); !strings.Contains(got.Stderr, "No space left") {
				t.Errorf("writing %s the reboot: %v", when, got)
			}
			if when == "before" {
				h.Reboot(t)
			}
		}
		h.FreeDisk(t)
		h.Run(t, write)
	})
}

func TestWorker(t *testing.T) {
	t.Parallel()
	began := time.Now()
	h := lab.NewWorker(t)
	reachAPI := "curl -sS --max-time 2 --cacert /etc/kubernetes/pki/ca.crt " + lab.APIServer + "/readyz"

	t.Run("its pods reach Services and the test by name", func(t *testing.T) {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
		listener, err := net.Listen("tcp", lab.Addr+":0")
		if err != nil {
			t.Fatal(err)
		}
		server.Listener = listener
		server.Start()
		defer server.Close()

		lab.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %[1]q}, "spec": {"nodeName": %[1]q,
			"containers": [{"name": "c", "image": %[2]q, "args": ["-c", "sleep 1d"], "securityContext": {"privileged": true}}]}}`,
			h.Name, lab.LoadBusybox(t, h)))
		script := "nc -w 2 kubernetes.default.svc.cluster.local 443 </dev/null && wget -qO- " + strings.Replace(server.URL, lab.Addr, "hub.lab", 1)
		lab.Eventually(t, "the pod's request", func() error {
			if got := lab.TryKubectl(t, "", "exec", h.Name, "--", "sh", "-c", script); got.Stdout != "hello" {
				return errors.New(got.String())
			}
			return nil
		})
	})
	t.Run("its requests are in the audit log", func(t *testing.T) {
		events := lab.Audit(t, began, `"system:node:`+h.Name+`"`)
		if len(events) == 0 || events[0].SourceIPs[0] != h.Addr {
			t.Errorf("events: %v", events)
		}
	})
	for cut, curlStatus := range map[lab.Cut]int{lab.Drop: 28, lab.Reject: 7} {
		t.Run("cut off with packets "+string(cut), func(t *testing.T) {
			restore := h.CutOffFromAPI(t, cut)
			if got := h.Try(t, reachAPI); got.Code != curlStatus {
				t.Errorf("want status %d, have %v", curlStatus, got)
			}
			lab.Kubectl(t, "get", "node", h.Name)
			restore()
			lab.Eventually(t, "the API", func() error { return h.Try(t, reachAPI).Err() })
		})
	}
}

// Both scenarios hold the control plane when they ask to stop it, which must not deadlock, and
// neither may see the other's outage.
func TestStopAPI(t *testing.T)              { stopAPI(t) }
func TestStopAPIAtTheSameTime(t *testing.T) { stopAPI(t) }

func stopAPI(t *testing.T) {
	t.Parallel()
	lab.Kubectl(t, "get", "node", "w1")
	restore := lab.StopAPI(t)
	if got := lab.TryKubectl(t, "", "get", "node", "w1"); !strings.Contains(got.Stderr, "refused") {
		t.Errorf("with the API stopped: %v", got)
	}
	restore()
	lab.Kubectl(t, "get", "node", "w1")
}

func TestWhatAKilledProcessLeftIsMended(t *testing.T) {
	const victimVar = "LAB_TEST_VICTIM"
	if report := os.Getenv(victimVar); report != "" {
		h := lab.NewHost(t)
		for _, shared := range lab.Borrow(t, "rm -f /run/borrowed") {
			shared.Run(t, "touch /run/borrowed")
		}
		lab.Firewall(t, "443")
		lab.StopAPI(t)
		_ = os.WriteFile(report, []byte(h.Name), 0o600)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	lab.Need(t)
	report := filepath.Join(t.TempDir(), "host")
	victim := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
	victim.Env = append(os.Environ(), victimVar+"="+report)
	output, _ := victim.CombinedOutput()
	abandoned, err := os.ReadFile(report)
	if err != nil {
		t.Fatalf("the victim did not get far enough: %s", output)
	}

	lab.Kubectl(t, "get", "node", "w1")
	if err := lab.Capture(exec.Command("kubectl", "get", "node", "w1")).Err(); err != nil {
		t.Errorf("from outside the firewall: %v", err)
	}
	for _, shared := range []*lab.Host{lab.ControlPlane(t), lab.SharedWorker(t)} {
		shared.Run(t, "test ! -e /run/borrowed")
	}
	lab.NewHost(t)
	lab.Eventually(t, "the abandoned host to go", func() error {
		if slices.ContainsFunc(lab.Hosts(), func(h *lab.Host) bool { return h.Name == string(abandoned) }) {
			return fmt.Errorf("%s is still there", abandoned)
		}
		return nil
	})
}
