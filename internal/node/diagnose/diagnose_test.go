package diagnose

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"lanyard.dev/lanyard/internal/cluster/diagnosis"
)

// These tests plant faults in made-up files. e2e/diagnose plants others on real nodes and runs the printed
// remedies, with kubeadm 1.34, containerd 1.6 and etcd 3.4 as a unit, on Debian 12. Neither covers:
//
//   - disk-full: a deleted file that is still open
//   - out-of-memory: the kubelet's or the runtime's unit killed
//   - runtime-config: no runc; runtime-down: hung, or its socket gone
//   - cgroup-driver: a runtime that tells the kubelet its driver
//   - cni-config: not valid, or not loaded
//   - kubelet-unit; kubelet-config: no client CA; kubelet-down: hung
//   - api-unreachable: a proxy, or a server that is not ready
//   - control-plane-certificate: damaged; static-pod-manifest: missing, or its host path is
//   - etcd-down and etcd-member
//   - CRI-O, and the crictl remedy that restarts static pods

var today = time.Date(2030, 6, 1, 0, 0, 0, 0, time.UTC)

// A fake is a machine made of files, on which one unit runs.
type fake struct {
	machine
	t         *testing.T
	kernelLog string
}

const configPath = "/var/lib/kubelet/config.yaml"

func newFake(t *testing.T, unit string) *fake {
	f := &fake{t: t}
	f.machine = machine{
		root: t.TempDir(), now: func() time.Time { return today }, monotonic: func() time.Duration { return 5 * time.Hour },
		commandLine: func(context.Context, string) ([]string, error) { return []string{unit, "--config", configPath}, nil },
		run: func(_ context.Context, name string, args ...string) (string, error) {
			if name == "journalctl" {
				return f.kernelLog, nil
			} else if name != "systemctl" || args[0] != "show" {
				return "", errors.New("not installed")
			}
			var shown []string
			for _, asked := range args[2:] {
				if shown = append(shown, "LoadState=not-found\nActiveState=inactive"); asked == unit {
					shown[len(shown)-1] = "LoadState=loaded\nActiveState=active"
				}
			}
			return strings.Join(shown, "\n\n"), nil
		},
	}
	f.write(configPath, "kind: KubeletConfiguration\n")
	return f
}

func (f *fake) write(path, text string) {
	f.t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(f.path(path)), 0o755), os.WriteFile(f.path(path), []byte(text), 0o600)); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fake) node() *node {
	f.t.Helper()
	n, err := f.survey(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	return n
}

type look = func(*node, context.Context, *notes) error

// want holds probes to one finding with these phrases, or to none if the code is empty.
func (f *fake) want(looks []look, code diagnosis.Code, phrases ...string) {
	f.t.Helper()
	var chosen []probe
	for _, l := range looks {
		chosen = append(chosen, probe{"probe", l})
	}
	report := f.node().examine(f.t.Context(), chosen, time.Minute)
	if code == "" && report.Healthy() {
		return
	} else if len(report.Findings) != 1 || report.Findings[0].Code != code {
		f.t.Fatalf("want %q, got %+v", code, report)
	}
	for _, phrase := range phrases {
		if text := fmt.Sprint(report.Findings[0]); !strings.Contains(text, phrase) {
			f.t.Errorf("no %q in %s", phrase, text)
		}
	}
}

// selfSigned returns a certificate that lasts a year, with its key.
func selfSigned(end time.Time) string {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "system:node:edge"}, NotBefore: end.AddDate(-1, 0, 0), NotAfter: end,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certificate, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func (f *fake) writeKubeconfig(path, server, pair string) {
	f.write(filepath.Dir(path)+"/client.pem", pair)
	f.write(path, `{contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "`+server+`", certificate-authority: /ca.pem}}],
users: [{name: u, user: {client-certificate: client.pem, client-key: client.pem}}]}`)
}

func TestEachDistribution(t *testing.T) {
	for unit, c := range map[string]struct{ kubeconfig, remedy, certificate, renewal string }{
		"kubelet": {"/etc/kubernetes/kubelet.conf", "lanyard repair edge",
			"/etc/kubernetes/pki/apiserver.crt", "kubeadm certs renew apiserver && crictl"},
		"k3s": {"/var/lib/rancher/k3s/agent/kubelet.kubeconfig", "systemctl restart k3s",
			"/var/lib/rancher/k3s/server/tls/serving-kube-apiserver.crt", "systemctl restart k3s"},
		"rke2-server": {"/var/lib/rancher/rke2/agent/kubelet.kubeconfig", "systemctl restart rke2-server",
			"/var/lib/rancher/rke2/server/tls/serving-kube-apiserver.crt", "systemctl restart rke2-server"},
		"k0sworker": {"/var/lib/k0s/kubelet.conf", "lanyard repair edge", "/var/lib/k0s/pki/server.crt", "systemctl restart k0s"},
	} {
		f, looks := newFake(t, unit), []look{(*node).checkKubeletCertificate, (*node).checkControlPlaneCertificates}
		valid, expired := selfSigned(today.AddDate(0, 1, 0)), selfSigned(today.AddDate(0, -1, 0))
		f.writeKubeconfig(c.kubeconfig, "", valid)
		f.write(c.certificate, valid)
		f.want(looks, "")
		f.write(c.certificate, expired)
		f.want(looks, diagnosis.ControlPlaneCertificate, c.certificate, c.renewal)
		f.write(c.certificate, valid)
		f.writeKubeconfig(c.kubeconfig, "", expired)
		f.want(looks, diagnosis.KubeletCertificate, "has expired", c.remedy)
	}
}

func TestSwap(t *testing.T) {
	f, looks := newFake(t, "kubelet"), []look{(*node).checkSwap}
	f.write("/proc/swaps", "Filename Type\n")
	f.want(looks, "")
	f.write("/proc/swaps", "Filename Type\n/swap.img file\n")
	f.write("/etc/fstab", "# /old none swap sw\n/swap.img none swap sw 0 0\n")
	f.want(looks, diagnosis.Swap, "/etc/fstab:2:", "'2s/^/# /' /etc/fstab && swapoff -a")
	f.write(configPath, "\ufeffkind: KubeletConfiguration\r\nfailSwapOn: false\r\n")
	f.want(append(looks, (*node).checkKubeletConfig), "")
}

func TestOnlyRecentKillsOfTheWholeNodeCount(t *testing.T) {
	f, looks := newFake(t, "kubelet"), []look{(*node).checkOOMKills}
	f.kernelLog = "[  100.0] n kernel: Out of memory: Killed process 1 (old)\n" +
		"[17900.0] n kernel: Memory cgroup out of memory: Killed process 2 (pod)\n"
	f.want(looks, "")
	f.kernelLog += "[17950.0] n kernel: Out of memory: Killed process 3 (java)\n"
	f.want(looks, diagnosis.OutOfMemory, "1 kills", "(java)")
}

func TestWrongClockIsToldFromExpiredCertificates(t *testing.T) {
	f, looks := newFake(t, "kubelet"), []look{(*node).checkAPI, (*node).checkKubeletCertificate}
	serve := func(date time.Time, clientEnd time.Time) {
		text := selfSigned(today.AddDate(0, 1, 0))
		pair, _ := tls.X509KeyPair([]byte(text), []byte(text))
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", date.Format(http.TimeFormat))
		}))
		server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}}, log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		f.write("/ca.pem", text)
		f.writeKubeconfig("/etc/kubernetes/kubelet.conf", server.URL, selfSigned(clientEnd))
	}
	serve(today, today.AddDate(0, 1, 0))
	f.want(looks, "")
	f.now = func() time.Time { return today.Add(-5 * time.Minute) }
	f.want(looks, diagnosis.Clock, "behind")
	later := today.AddDate(2, 0, 0)
	f.now = func() time.Time { return later }
	f.want(looks, diagnosis.Clock, "ahead", "client certificate has expired")
	serve(later, later.AddDate(0, 1, 0))
	f.want(looks, diagnosis.APIUnreachable, "API server's certificate has expired")
}

func TestDisks(t *testing.T) {
	f, looks := newFake(t, "kubelet"), []look{(*node).checkDisks}
	f.write("/proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n")
	f.write("/var/lib/etcd/member/db", strings.Repeat("x", 2<<20))
	free := uint64(50)
	f.statfs = func(_ string, stat *unix.Statfs_t) error {
		*stat = unix.Statfs_t{Bsize: 1 << 30, Blocks: 100, Bavail: free}
		return nil
	}
	f.want(looks, "")
	free = 7
	f.want(looks, diagnosis.DiskFull, "evicts pods", "/var/lib/etcd/member/db", "move or delete") // no command loses data
	f.write("/proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 ro,errors=remount-ro\n")
	f.kernelLog = "[1.0] n kernel: EXT4-fs (sda1): Remounting filesystem read-only\n"
	f.want(looks, diagnosis.ReadOnly, "EXT4-fs", "fsck")
}

func TestStaticPods(t *testing.T) {
	f, looks := newFake(t, "kubelet"), []look{(*node).checkStaticPods}
	f.write("/etc/kubernetes/pki/apiserver.crt", "")
	for i, name := range components[1:] {
		f.write("/etc/kubernetes/manifests/"+name+".yaml", "{kind: Pod, metadata: {name: "+name+"}, spec: {containers: [{name: c}]}}")
		f.write(fmt.Sprintf("/proc/%d/comm", i+1), name[:min(15, len(name))]+"\n")
	}
	f.want(looks, "")
	f.write("/proc/1/comm", "sh\n")
	f.write("/var/log/pods/kube-system_kube-apiserver-n_1/kube-apiserver/3.log", "stderr F Error: unknown flag: --x\n")
	f.want(looks, diagnosis.ControlPlaneDown, "unknown flag: --x")
	f.write("/etc/kubernetes/manifests/kube-apiserver.yaml.bak", f.text("/etc/kubernetes/manifests/kube-apiserver.yaml"))
	f.want(looks, diagnosis.StaticPodManifest, "numbered /etc/kubernetes/manifests/kube-apiserver.yaml.bak", "is not running")
}

func TestAWorkersFaultDoesNotHideADeadAPIServer(t *testing.T) {
	f := newFake(t, "kubelet")
	both := []probe{{"", func(_ *node, _ context.Context, noted *notes) error {
		noted.add(finding{code: diagnosis.APIUnreachable, symptomOf: apiPart})
		noted.add(finding{code: diagnosis.RuntimeDown, breaks: runtimeBreaks})
		return nil
	}}}
	if report := f.node().examine(t.Context(), both, time.Minute); len(report.Findings) != 2 {
		t.Errorf("on a worker: %+v", report.Findings)
	}
	f.write("/etc/kubernetes/pki/apiserver.crt", "")
	if report := f.node().examine(t.Context(), both, time.Minute); len(report.Findings) != 1 {
		t.Errorf("on the control plane: %+v", report.Findings)
	}
}

func TestProbeThatHangsIsNamedAndIsNotHealth(t *testing.T) {
	hang := probe{"stuck", func(*node, context.Context, *notes) error { <-t.Context().Done(); return nil }}
	report := newFake(t, "kubelet").node().examine(t.Context(), []probe{hang}, time.Millisecond)
	if report.Healthy() || len(report.Skipped) != 1 || report.Skipped[0].Probe != "stuck" {
		t.Errorf("got %+v", report)
	}
}

func TestFirewallRulesForOtherTrafficAreNotBlamed(t *testing.T) {
	for rule, blamed := range map[string]bool{
		"-A OUTPUT -d 10.0.0.0/24 -j DROP":                           true,
		"-A ufw-user-output -m multiport --dports 22,6443 -j REJECT": true,
		"-A INPUT -p tcp --dport 6443 -j DROP":                       false,
		"-A OUTPUT -d 10.0.0.9/32 --dport 6443 -j DROP":              false,
		"-A OUTPUT -p tcp --dport 64430 -j DROP":                     false,
		"-A OUTPUT ! -d 10.0.0.1/32 -j DROP":                         false,
	} {
		if found, _ := blockingIptablesRule(rule, "10.0.0.1", "6443"); (found != "") != blamed {
			t.Errorf("%s: got %q", rule, found)
		}
	}
}

func TestRedact(t *testing.T) {
	for _, text := range []string{
		"--token=hunter2", "'--token' \\\n\t'hunter2'", "K3S_TOKEN=hunter2", `password = "a hunter2"`, "password: a hunter2",
		"AWS_SECRET_ACCESS_KEY=hunter2", "client-key-data: hunter2", `{\"auth\":\"hunter2\"}`, "https://me:hunter2@proxy",
		"- Bearer hunter2", "abcdef.hunter2000000000", "eyJhbGciOiJSUzI1.hunter2.c2ln", "secret: |\n  a\n  hunter2",
		`body={\"kind\":\"Secret\",\"x\":\"hunter2\"}`, "log: hunter2\nlog: -----END EC PRIVATE KEY-----",
		"-----BEGIN RSA PRIVATE KEY-----\nhunter2", "log: Ahunter2" + strings.Repeat("A", 56),
	} {
		if got := redact(text); strings.Contains(got, "hunter2") {
			t.Errorf("%q became %q", text, got)
		}
	}
	for _, text := range []string{"--authorization-mode=Node", "--tls-private-key-file=/a.key", "id " + strings.Repeat("0f", 32)} {
		if got := redact(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestBundleLeavesOutFilesThatHoldSecrets(t *testing.T) {
	f := newFake(t, "kubelet")
	f.write("/etc/kubernetes/kubelet.conf", "hunter2")
	f.write("/etc/kubernetes/pki/sa.key", "hunter2")
	f.write("/etc/kubernetes/manifests/secret.yaml", "{kind: Secret, stringData: {a: hunter2}}")
	f.write("/etc/kubernetes/manifests/app.yaml",
		"{kind: Pod, metadata: {name: a}, spec: {containers: [{image: app-image, args: [hunter2], env: [{name: A, value: hunter2}]}]}}")
	var bundle bytes.Buffer
	n := f.node()
	report := n.examine(t.Context(), []probe{{"", (*node).checkStaticPods}, {"", (*node).checkKubeletCertificate}}, time.Minute)
	if err := n.writeBundle(t.Context(), &bundle, report); err != nil {
		t.Fatal(err)
	}
	unzipped, err := gzip.NewReader(&bundle)
	if err != nil {
		t.Fatal(err)
	}
	var all strings.Builder
	for files := tar.NewReader(unzipped); err == nil; _, err = files.Next() {
		_, _ = io.Copy(&all, files)
	}
	if text := all.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, "app-image") {
		t.Errorf("got %s", text)
	}
}

func FuzzReaders(f *testing.F) {
	f.Add("\x0a\x02\x08\x01\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")
	f.Add("table inet a {\n chain b {\n tcp dport 6443 drop # handle 2\n-A OUTPUT --dport 6443 -j DROP")
	f.Fuzz(func(t *testing.T, text string) {
		parseMessage([]byte(text)).nested(1)
		parseUnit("a", text)
		parseFlags(strings.Fields(text))
		blockingNftRule(text, "10.0.0.1", "6443")
		blockingIptablesRule(text, "10.0.0.1", "6443")
		if line := excerpt(text); strings.ContainsAny(line, "\n\x1b") {
			t.Errorf("got %q", line)
		}
	})
}
