package probe_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
)

func start(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), lab.Program(t, program), args...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
}

// The guard is installed and in force here, on an API server of the test's own that is set up as MicroK8s's.
func TestGuardUnderAlwaysAllow(t *testing.T) {
	t.Parallel()
	admin, folder := accesslab.Admin(t), t.TempDir()
	in := func(name string) string { return filepath.Join(folder, name) }
	accesslab.Expect(t, lab.Capture(exec.Command("ssh-keygen", "-q", "-N", "", "-t", "ecdsa", "-m", "PEM", "-f", in("key"))), 0)
	if err := os.WriteFile(in("tokens"), []byte("secret,nobody,1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	etcd, port := "http://127.0.0.1:"+lab.FreePort(t), lab.FreePort(t)
	start(t, "etcd", "--data-dir", in("etcd"), "--unsafe-no-fsync", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", "http://127.0.0.1:"+lab.FreePort(t))
	start(t, "kube-apiserver", "--authorization-mode=AlwaysAllow", "--etcd-servers="+etcd, "--bind-address=127.0.0.1", "--secure-port="+port,
		"--advertise-address=10.99.0.1", "--cert-dir="+folder, "--token-auth-file="+in("tokens"), "--service-cluster-ip-range=10.96.0.0/24",
		"--service-account-issuer=https://test.lab", "--service-account-key-file="+in("key"), "--service-account-signing-key-file="+in("key"))
	nobody := admin.With(t, func(cluster *clientcmdapi.Cluster, auth *clientcmdapi.AuthInfo) {
		*cluster = clientcmdapi.Cluster{Server: "https://127.0.0.1:" + port, CertificateAuthority: in("apiserver.crt")}
		*auth = clientcmdapi.AuthInfo{Token: "secret"}
	})
	manifest := admin.Must(t, "manifests", "guard").Stdout + "\n---\n{apiVersion: v1, kind: Node, metadata: {name: open}}"
	lab.Eventually(t, "the guard applied", func() error { return nobody.Kubectl(manifest, "apply", "--validate=false", "-f", "-").Err() })
	lab.Eventually(t, "the guard in force, and the warning", func() error {
		got := nobody.Try("check", "--wait", "1ms", "open")
		if strings.Contains(got.Stdout, "guard is missing") || !strings.Contains(got.Stdout, "the guard stops nobody") {
			return fmt.Errorf("%v", got)
		}
		return nil
	})
	accesslab.Expect(t, nobody.Kubectl("", "annotate", "node", "open", "ssh.lanyard.dev/anyone=x"), 0)
}
