package join_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// signingRequest returns the manifest of a request for a node's client certificate, or for a
// serving one if it has addresses.
func signingRequest(t *testing.T, node string, addresses ...net.IP) (name, manifest string) {
	t.Helper()
	_, key, _ := ed25519.GenerateKey(rand.Reader)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, IPAddresses: addresses,
	}, key)
	if err != nil {
		t.Fatal(err)
	}
	signer, usage := "kube-apiserver-client-kubelet", "client auth"
	if len(addresses) > 0 {
		signer, usage = "kubelet-serving", "server auth"
	}
	name = "test-" + strings.ToLower(rand.Text())
	return name, fmt.Sprintf(`{"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": %q},
		"spec": {"request": %q, "signerName": "kubernetes.io/%s", "usages": ["digital signature", %q]}}`,
		name, base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})), signer, usage)
}

func awaitVerdict(t *testing.T, request, verdict string) {
	t.Helper()
	awaitOutput(t, verdict, "get", "csr", request, "-o", "jsonpath={.status.conditions[*].type}")
}

func TestQueue(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	h := bareHost(t, lab.OwnDisk)
	alice := lab.NewKey(t)
	grantAlice := func(t *testing.T) {
		lab.Lock(t, "nodeaccess")
		lab.Apply(t, fmt.Sprintf(`{"apiVersion": "lanyard.dev/v1", "kind": "NodeAccess", "metadata": {"name": %q},
			"spec": {"keys": [%q], "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": %q}}}}`, c.namespace, alice.Public, h.Name))
	}

	t.Run("the machine verifies the hub", func(t *testing.T) {
		plain, _, _ := strings.Cut(c.command(t), " --ca-hash")
		refused(t, h.Try(t, plain+" --ca-hash sha256:"+strings.Repeat("0", 64)), "no CA with the hash")
		refused(t, h.Try(t, plain), "unknown authority")
	})
	t.Run("a denied machine hears why", func(t *testing.T) {
		wait := start(h, c.command(t)+" --node-name "+h.Name+"-denied"+kubeadmArgs)
		c.Lanyard(t, "joins", "deny", c.await(t, h.Name+"-denied", hubapi.JoinPending, "").ID)
		refused(t, wait(), "an admin denied it")
	})
	t.Run("a machine waits over a reboot, joins, and has its grants", func(t *testing.T) {
		grantAlice(t)
		wait := start(h, c.command(t)+kubeadmArgs)
		asked := c.await(t, h.Name, hubapi.JoinPending, "")
		lab.Eventually(t, "the machine to print its fingerprint", func() error { return h.Try(t, "grep -F "+asked.Fingerprint+" /run/join.log").Err() })
		h.Run(t, "sync")
		h.Reboot(t)
		wait()
		tab := c.approveOnPage(t, asked)
		awaitReady(t, h.Name)
		c.await(t, h.Name, hubapi.JoinJoined, "")
		c.awaitNoTokens(t)
		lab.Eventually(t, "a login by the NodeAccess", func() error { return h.SSH(t, alice, "lanyard", "sudo true").Err() })
		if got := h.SSH(t, lab.NewKey(t), "lanyard", "true"); !got.Denied() {
			t.Errorf("a stranger: %v", got)
		}
		lab.Eventually(t, "the join to be forgotten", func() error { return h.Try(t, "test ! -e /var/lib/lanyard/private/join/state.json").Err() })
		refused(t, h.Try(t, c.command(t)), "in a cluster already")
		c.followOnPage(t, tab, h)
	})
	t.Run("a serving certificate is for the approved addresses alone", func(t *testing.T) {
		h.Run(t, "echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet")
		// Only after the handshake, which the cluster's CA verifies, can there be an HTTP status.
		lab.Eventually(t, "the kubelet's certificate", func() error {
			return h.Try(t, "curl -sS --cacert /etc/kubernetes/pki/ca.crt https://"+h.Addr+":10250/healthz").Err()
		})
		name, manifest := signingRequest(t, h.Name, net.ParseIP(h.Addr), net.ParseIP(lab.Addr))
		h.Feed(t, manifest, "kubectl --kubeconfig /etc/kubernetes/kubelet.conf create --validate=false -f -")
		awaitVerdict(t, name, "Denied")
		c.awaitAudit(t, "the address "+lab.Addr+" was not approved")
	})
	t.Run("an existing Node's name needs an explicit approval", func(t *testing.T) {
		other := bareHost(t)
		before := lab.Kubectl(t, "get", "node", h.Name, "-o", "jsonpath={.metadata.uid}")
		h.PowerCut(t)
		c.Lanyard(t, "joins", "policy", "prod", "insecure-always-approve")
		wait := start(other, c.command(t)+" --node-name "+h.Name+kubeadmArgs)
		asked := c.await(t, h.Name, hubapi.JoinPending, "in use")
		id := asked.ID
		refused(t, lab.Capture(c.Command(t, "joins", "approve", id)), "--replace")
		awaitOutput(t, before, "get", "node", h.Name, "-o", "jsonpath={.metadata.uid}")
		c.Lanyard(t, "joins", "approve", asked.Fingerprint, "--replace")
		if got := wait(); !got.OK() {
			t.Fatal(got)
		}
		awaitOutput(t, other.Addr, "get", "node", h.Name, "-o", `jsonpath={.status.addresses[?(@.type=="InternalIP")].address}`)

		t.Log("removing a machine withdraws its grants first")
		grantAlice(t)
		lab.Eventually(t, "the NodeAccess", func() error { return other.SSH(t, alice, "lanyard", "true").Err() })
		lab.Kubectl(t, "wait", "--for=jsonpath={.status.confirmed}=1", "--timeout=3m", "nodeaccess", c.namespace)
		c.await(t, h.Name, hubapi.JoinJoined, "")
		c.Lanyard(t, "joins", "remove", id, "--wait", "3m")
		if got := other.SSH(t, alice, "lanyard", "true"); !got.Denied() {
			t.Errorf("the removed machine: %v", got)
		}
	})
}

func TestTokenIsGoodForOneNameOnce(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	h := bareHost(t)
	c.Lanyard(t, "joins", "policy", "prod", "insecure-always-approve")
	newToken := func(t *testing.T, node string) (submit func(node string) (request string)) {
		token := regexp.MustCompile(`token: (\S+)`).FindStringSubmatch(h.Run(t, c.command(t)+" --print --node-name "+node))[1]
		return func(node string) string {
			name, manifest := signingRequest(t, node)
			lab.Eventually(t, "the token to be known", func() error {
				return lab.TryKubectl(t, manifest, "--kubeconfig=/dev/null", "--server", lab.APIServer, "--token", token,
					"--certificate-authority", fmt.Sprintf("/proc/%d/root/etc/kubernetes/pki/ca.crt", lab.ControlPlane(t).PID()), "create", "--validate=false", "-f", "-").Err()
			})
			return name
		}
	}

	t.Run("another name, and a second use, are denied", func(t *testing.T) {
		node := h.Name + "-a"
		submit := newToken(t, node)
		awaitVerdict(t, submit("cp1"), "Denied")
		c.awaitAudit(t, "only the name "+node+" was approved")
		awaitVerdict(t, submit(node), "Approved")
		awaitVerdict(t, submit(node), "Denied")
		c.Lanyard(t, "joins", "deny", c.await(t, node, hubapi.JoinApproved, "").ID)
		c.awaitNoTokens(t)
	})
	t.Run("the printed configuration joins, and printing ran nothing", func(t *testing.T) {
		h.Run(t, c.command(t)+" --print >/root/kubeadm.yaml")
		if got := h.Try(t, "systemctl is-active lanyard kubelet"); got.OK() {
			t.Errorf("--print started something: %v", got)
		}
		h.Run(t, "kubeadm join --config /root/kubeadm.yaml --skip-phases=preflight")
		awaitReady(t, h.Name)
		c.awaitNoTokens(t)
		c.await(t, h.Name, hubapi.JoinJoined, "")
		refused(t, h.Try(t, c.command(t)+" --print"), "is over")
	})
}

// It is not parallel, as its binding would keep every other scenario from joining.
func TestNoTokenWhereAnyNameWouldBeApproved(t *testing.T) {
	c := newCluster(t)
	h := bareHost(t)
	c.Lanyard(t, "joins", "policy", "prod", "insecure-always-approve")
	binding := "approve-all-" + c.namespace // its name has it deleted with the namespace
	lab.Kubectl(t, "create", "clusterrolebinding", binding, "--group=system:bootstrappers", "--clusterrole=system:certificates.k8s.io:certificatesigningrequests:nodeclient")
	wait := start(h, c.command(t)+" --print")
	c.await(t, h.Name, hubapi.JoinApproved, binding)
	c.awaitNoTokens(t)
	lab.Kubectl(t, "delete", "clusterrolebinding", binding)
	if got := wait(); !got.OK() {
		t.Error(got)
	}
	c.Lanyard(t, "joins", "policy", "prod", "always-reject")
	c.awaitNoTokens(t)
}

func TestKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	h := bareHost(t, lab.OwnDisk)
	// kubeadm waits while this file exists, once it has run the file. Its help, which lists the phases, does not wait.
	h.Run(t, `mv "$(command -v kubeadm)" /usr/bin/kubeadm.real`)
	h.WriteFile(t, "/usr/bin/kubeadm", "#!/bin/sh\nif [ -e /run/hold ] && [ \"$2\" != --help ]; then sh /run/hold \"$@\"; touch /run/held; sleep 1d; fi\nexec kubeadm.real \"$@\"\n", 0o755)
	hold := func(script string) { h.WriteFile(t, "/run/hold", script, 0o644); h.Run(t, "rm -f /run/held") }
	awaitHeld := func() {
		lab.Eventually(t, "kubeadm to be held", func() error { return h.Try(t, "test -e /run/held").Err() })
	}
	awaitOneToken := func() {
		lab.Eventually(t, "exactly one token", func() error {
			if names := lab.Kubectl(t, "-n", "kube-system", "get", "secrets", "-l", "lanyard.dev/cluster-role="+c.namespace, "-o", "name"); len(strings.Fields(names)) != 1 {
				return errors.New(names)
			}
			return nil
		})
	}

	hold("")
	wait := start(h, "echo $$ >/run/join.pid; exec "+c.command(t)+kubeadmArgs)
	id := c.await(t, h.Name, hubapi.JoinPending, "").ID
	c.Kill()
	c.scale(t, 0)
	c.Restart(t)
	c.Lanyard(t, "joins", "approve", id)
	c.await(t, h.Name, hubapi.JoinApproved, "make a token")
	c.Kill()
	c.scale(t, 1)
	c.Restart(t)
	awaitHeld()
	awaitOneToken()

	t.Log("the command is killed with a token in hand; its retry gets another, and the first goes")
	h.Run(t, "kill -9 $(cat /run/join.pid)")
	wait()
	hold(`kubeadm.real "$@"`)
	c.scale(t, 0)
	wait = start(h, c.command(t)+kubeadmArgs)
	c.scale(t, 1)
	awaitHeld()
	awaitReady(t, h.Name)
	c.awaitNoTokens(t)

	t.Log("the power is cut just as kubeadm has ended, with its files not yet on disk")
	h.Reboot(t)
	wait()
	lab.Eventually(t, "the join to be completed", func() error { return h.Try(t, "test ! -e /var/lib/lanyard/private/join/state.json").Err() })
	lab.Eventually(t, "the kubelet", func() error { return h.Try(t, "curl -fsS http://127.0.0.1:10248/healthz").Err() })
	awaitReady(t, h.Name)
	c.await(t, h.Name, hubapi.JoinJoined, "")
	c.awaitNoTokens(t)
}

func TestBundleJoinsWithNoHub(t *testing.T) {
	t.Parallel()
	h := bareHost(t)
	issue := func(node string) lab.Result {
		return lab.Capture(exec.CommandContext(t.Context(), lab.Binary(t, "lanyard"), "joins", "bundle", node))
	}
	refused(t, issue("cp1"), "--replace")
	bundle := issue(h.Name)
	h.WriteFile(t, "/root/bundle", "\ufeff"+strings.ReplaceAll(bundle.Stdout, "\n", "\r\n"), 0o600)
	refused(t, h.Try(t, "head -c 900 /root/bundle | lanyard join --bundle -"), "not a bundle")
	if got := h.Try(t, "kubectl --kubeconfig /root/bundle annotate node cp1 a=b"); !strings.Contains(got.Stderr, "Forbidden") {
		t.Errorf("the bundle as another node: %v", got)
	}
	h.Run(t, "lanyard join --bundle /root/bundle"+kubeadmArgs)
	awaitReady(t, h.Name)
}
