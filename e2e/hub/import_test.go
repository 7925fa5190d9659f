package hub

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/registration"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func TestMain(m *testing.M) { lab.Main(m, "lanyard-hub") }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lacks(text, want string) error {
	if !strings.Contains(text, want) {
		return fmt.Errorf("no %q in:\n%s", want, text)
	}
	return nil
}

func storedRecord(t *testing.T, namespace string) registration.Record {
	t.Helper()
	client, err := kube.ForDaemon(lab.Kubeconfig())
	must(t, err)
	defer client.Close()
	record, err := registration.InSecrets(client, namespace).Update(t.Context(), func(*registration.Record) {})
	must(t, err)
	return record
}

func awaitContact(t *testing.T, h *hublab.Hub, id string) {
	t.Helper()
	since := time.Now()
	h.Await(t, id, "a later heartbeat", func(c hubapi.Cluster) bool { return c.LastContact.After(since) })
}

func TestImportByManifest(t *testing.T) {
	t.Parallel()
	h := hublab.Start(t)
	h.Lanyard(t, "cluster", "create", "by-manifest")
	settings := []string{"--set", "heartbeat=1s", "--set", "key-rotation=3s", "--set", "leader-lease=2s", "--set", "fact-region=eu-west,b", "--set", "tunnel-nodes=" + hublab.NodeLabel("none")}
	namespace := h.Import(t, "by-manifest", settings...)
	// kubectl logs fails for a pod that has yet to start, and only the leader is known to run.
	lab.Kubectl(t, "-n", namespace, "rollout", "status", "deployment/lanyard-cluster", "--timeout="+lab.Patience.String())
	logs := func() string {
		return lab.Kubectl(t, "-n", namespace, "logs", "-l", "app.kubernetes.io/name=lanyard-cluster", "--tail=-1")
	}

	t.Run("the hub has the facts and the nodes", func(t *testing.T) {
		kubelet := lab.Kubectl(t, "get", "node", "cp1", "-o", "jsonpath={.status.nodeInfo.kubeletVersion}")
		cpus, err := strconv.Atoi(lab.Kubectl(t, "get", "node", "cp1", "-o", "jsonpath={.status.capacity.cpu}"))
		must(t, err)
		// The lab's two kubelets see the same processors. Other scenarios add Nodes that have none.
		facts := h.AwaitHeartbeat(t, "by-manifest").Facts
		if facts.KubernetesVersion != kubelet || facts.Nodes < 2 || facts.CPUs < 2*cpus || facts.Region != "eu-west,b" {
			t.Errorf("facts: %+v", facts)
		}
		lab.Eventually(t, "cp1 at the hub", func() error {
			nodes, err := h.Admin.Nodes(t.Context(), "by-manifest")
			if !slices.ContainsFunc(nodes, func(n hubapi.Node) bool {
				return n.Name == "cp1" && n.ControlPlane && n.Ready && n.Address == lab.ControlPlane(t).Addr && n.KubeletVersion == kubelet && n.CPUs == cpus
			}) {
				return errors.Join(err, fmt.Errorf("nodes: %+v", nodes))
			}
			return nil
		})
		must(t, lacks(h.Lanyard(t, "cluster", "show", "by-manifest"), "cp1"))
	})

	t.Run("the key rotates and heartbeats go on", func(t *testing.T) {
		first := storedRecord(t, namespace).Key
		lab.Eventually(t, "another key", func() error {
			if storedRecord(t, namespace).Key == first {
				return errors.New("the key is the same")
			}
			return nil
		})
		awaitContact(t, h, "by-manifest")
		must(t, lacks(h.Lanyard(t, "hub", "audit"), "cluster.rotate-key"))
	})

	t.Run("deleting the cluster cuts it off, and a new manifest brings it back", func(t *testing.T) {
		h.Lanyard(t, "cluster", "delete", "by-manifest")
		h.Lanyard(t, "cluster", "create", "by-manifest")
		lab.Eventually(t, "the agent to be refused", func() error { return lacks(logs(), "hub-refused") })
		if cluster, err := h.Admin.Cluster(t.Context(), "by-manifest"); err != nil || !cluster.LastContact.IsZero() {
			t.Fatalf("the old agent reached its namesake: %+v, %v", cluster, err)
		}
		image := lab.Kubectl(t, "-n", namespace, "get", "deployment", "lanyard-cluster", "-o", "jsonpath={..image}")
		lab.FeedKubectl(t, h.Lanyard(t, append([]string{"cluster", "install", "by-manifest", "--namespace", namespace, "--image", image}, settings...)...), "apply", "-f", "-")
		h.AwaitHeartbeat(t, "by-manifest")
	})

	for _, secret := range []string{"lyi_", "lyt_", "PRIVATE KEY"} {
		if strings.Contains(logs()+h.Log(), secret) {
			t.Errorf("a log holds %q", secret)
		}
	}
}

func TestRegisterWithNoPod(t *testing.T) {
	t.Parallel()
	h := hublab.Start(t)
	namespace := hublab.Namespace(t)
	first, second := lab.NewHost(t), lab.NewHost(t)
	for _, host := range []*lab.Host{first, second} {
		host.InstallPackage(t)
		host.WriteFile(t, "/etc/lanyard/config.yaml", "node-role: false\nheartbeat: 1s\nleader-lease: 2s\ncluster-namespace: "+namespace+"\ntunnel-nodes: "+hublab.NodeLabel(namespace)+"\n", 0o644)
	}
	h.Lanyard(t, "cluster", "create", "by-register")
	register := "lanyard register " + lab.Quote(h.Lanyard(t, "cluster", "install", "by-register", "--url"))
	refused := func(host *lab.Host, script, want string) {
		t.Helper()
		if result := host.Try(t, script); result.Code != 1 || lacks(result.Stderr, want) != nil || strings.Contains(result.Stderr, "lyi_") {
			t.Fatalf("want status 1, %q and no token: %s", want, result)
		}
	}

	refused(first, register, "control-plane node")
	h.MakeControlPlane(t, first)
	h.MakeControlPlane(t, second)
	refused(second, "lanyard register", "not registered yet")
	refused(first, register, "--ca")
	register += " --ca " + hublab.CAPath
	for range 2 {
		must(t, lacks(first.Run(t, register), "registered as by-register"))
	}
	h.AwaitHeartbeat(t, "by-register")
	if pods := lab.Kubectl(t, "-n", namespace, "get", "deployments,pods", "-o", "name"); pods != "" {
		t.Errorf("register made %s", pods)
	}
	refused(second, register+" --cluster-namespace "+hublab.Namespace(t), "has been used")

	second.Run(t, "lanyard register")
	const copyPath = "/var/lib/lanyard/private/registration.json"
	lab.Eventually(t, "the second agent's copy", func() error { return lacks(second.Try(t, "stat -c %a "+copyPath).Stdout, "600") })
	first.PowerCut(t)
	awaitContact(t, h, "by-register")
}
