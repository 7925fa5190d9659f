package install

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/hub/hubtest"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// A release is one chart in one namespace, with the values that all of its upgrades keep.
type release struct{ chart, namespace, values string }

func newRelease(t *testing.T, chart, namespace, values string) release {
	t.Helper()
	path := filepath.Join(t.TempDir(), "values.yaml")
	must(t, os.WriteFile(path, []byte(values), 0o600))
	return release{chart, namespace, path}
}

// apply takes over the guard and the roles, which other scenarios have applied.
func (r release) apply(t *testing.T, args ...string) {
	t.Helper()
	helm(t, slices.Concat([]string{"upgrade", "--install", "lanyard", r.chart, "-n", r.namespace, "-f", r.values,
		"--create-namespace", "--take-ownership", "--force-conflicts", "--timeout=" + lab.Patience.String()}, args)...)
}

func (r release) uninstall(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return tryHelm(t, append([]string{"uninstall", "lanyard", "-n", r.namespace,
		"--timeout=" + lab.Patience.String()}, args...)...)
}

func (r release) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return lab.Kubectl(t, append([]string{"-n", r.namespace}, args...)...)
}

// placement keeps a workload on the scenario's own node.
func placement(node *lab.Host) string {
	return fmt.Sprintf("tolerations: [{key: %s, operator: Exists}], nodeSelector: {kubernetes.io/hostname: %s}",
		lab.Taint, node.Name)
}

func hubCA(t *testing.T, r release) string {
	t.Helper()
	r.kubectl(t, "rollout", "status", "deployment/lanyard-hub", "--timeout="+lab.Patience.String())
	var ca lab.Result
	lab.Eventually(t, "the hub's CA", func() error {
		ca = lab.TryKubectl(t, "", "-n", r.namespace, "exec", "deploy/lanyard-hub", "--", "lanyard-hub", "ca")
		return ca.Err()
	})
	return ca.Stdout
}

// installHub has clients use the node port that a load balancer would.
func installHub(t *testing.T, chart, database string, node *lab.Host) (release, *hublab.Hub) {
	t.Helper()
	r := newRelease(t, chart, hublab.Namespace(t), "{replicas: 1, service: {type: NodePort}, "+placement(node)+"}")
	r.apply(t, "--set", "existingSecret=mine")
	h := &hublab.Hub{Token: rand.Text() + rand.Text(), CAFile: filepath.Join(t.TempDir(), "ca.crt")}
	h.URL = "https://" + node.Addr + ":" +
		r.kubectl(t, "get", "service", "lanyard-hub", "-o", "jsonpath={.spec.ports[0].nodePort}")
	r.kubectl(t, "create", "secret", "generic", "mine",
		"--from-literal=url="+h.URL, "--from-literal=database="+database, "--from-literal=admin-token="+h.Token)
	r.kubectl(t, "delete", "pods", "--all", "--wait=false") // the kubelet is slow to look for a Secret again
	ca := []byte(hubCA(t, r))
	must(t, os.WriteFile(h.CAFile, ca, 0o600))
	var err error
	h.Admin, err = hubapi.New(hubapi.Config{URL: h.URL, Token: h.Token, CA: ca})
	must(t, err)
	lab.Eventually(t, "the hub's Service", func() error {
		_, err := h.Admin.CreateCluster(t.Context(), hubapi.NewCluster{ID: "prod"})
		return err
	})
	return r, h
}

func TestChartsFromInstallToUninstall(t *testing.T) {
	t.Parallel()
	lab.Program(t, "helm")
	lab.Lock(t, "authority")
	lab.Lock(t, "daemonset")
	// Pods of an earlier run would hold up the namespace's end, as their nodes are gone.
	lab.Kubectl(t, "delete", "daemonset,pods", "--all", "-n", "lanyard-node", "--force")
	lab.Kubectl(t, "delete", "namespace", "lanyard-node", "--ignore-not-found")
	chart, hubChart, _ := packed(t)
	node, key, admin := lab.NewWorker(t), lab.NewKey(t), accesslab.Admin(t)
	lab.LoadProductImage(t, "lanyard", node)
	lab.LoadProductImage(t, "lanyard-hub", node)
	doctor := func() lab.Result { return admin.Try("doctor", node.Name) }
	login := func() error { return node.SSH(t, key, "lanyard", "sudo -n true").Err() }
	accesslab.Expect(t, doctor(), 1, "lacking  agents: "+node.Name+": no agent", "unknown  second way in")

	database := hubtest.StartPostgresAt(t, lab.Addr).NewDatabase(t)
	hubRelease, hub := installHub(t, hubChart, database, node)
	namespace := hublab.Namespace(t)
	r := newRelease(t, chart, namespace, fmt.Sprintf(`{hub: {existingSecret: mine},
  daemonset: {nodeSelector: {kubernetes.io/hostname: %s}},
  cluster: {replicas: 1, settings: {heartbeat: 1s, leader-lease: 2s, tunnel-nodes: %q}, %s}}`,
		node.Name, hublab.NodeLabel(namespace), placement(node)))
	t.Cleanup(func() {
		if t.Failed() {
			r.uninstall(t, "--no-hooks")
		}
	})
	lab.Kubectl(t, "create", "namespace", namespace)
	r.kubectl(t, "create", "secret", "generic", "mine", "--from-file=ca.crt="+hub.CAFile,
		"--from-literal=url="+hub.Lanyard(t, "cluster", "install", "prod", "--url"))

	t.Log("install")
	r.apply(t, "--wait")
	hub.AwaitHeartbeat(t, "prod")
	admin.Must(t, "grant", "oncall", "--key", key.Path+".pub", node.Name)
	must(t, login())
	accesslab.Expect(t, doctor(), 1, "ok       agents", "ok       guard",
		"lanyard authority enable", "daemonset.settings.rescue=true")

	t.Log("upgrade, by doctor's remedies")
	admin.Must(t, "authority", "enable", "--cluster-namespace", namespace, node.Name)
	t.Cleanup(func() { lab.Kubectl(t, "delete", "authority", "cluster", "--ignore-not-found") })
	const rescue = "--set=daemonset.settings.rescue=true"
	r.apply(t, "--wait", rescue)
	lab.Eventually(t, "doctor to find nothing lacking", func() error { return doctor().Err() })
	seen := accesslab.NewUser(t, "lanyard-viewer").Try("doctor", node.Name)
	accesslab.Expect(t, seen, 1, "unknown  agents", "unknown  guard", "unknown  authority")
	if strings.Contains(seen.Stdout, "\nok ") {
		t.Errorf("a viewer cannot know this: %v", seen)
	}
	// From a Secret of yours to one of the chart's.
	hubValues := []string{"--set-literal=url=" + hub.URL, "--set-literal=database=" + database,
		"--set-literal=adminToken=" + hub.Token, "--set=settings.audit-days=400"}
	hubRelease.apply(t, hubValues...)

	t.Log("uninstall while people depend on it")
	secrets := func() string {
		return r.kubectl(t, "get", "secret", "lanyard-authority", "lanyard-registration", "-o", "jsonpath={..uid}")
	}
	before, keys := secrets(), r.kubectl(t, "get", "authority", "cluster", "-o", "jsonpath={.status.keys[*].fingerprint}")
	accesslab.Expect(t, r.uninstall(t), 1,
		"would sign no certificate", "The hub would lose", "The nodes would stay enabled")
	r.kubectl(t, "get", "deployment/lanyard-cluster")
	must(t, r.uninstall(t, "--no-hooks", "--wait").Err())
	left := r.kubectl(t, "get", "deployments,roles", "-o", "name") +
		lab.Kubectl(t, "get", "daemonsets", "-n", "lanyard-node", "-o", "name")
	if left != "" {
		t.Errorf("uninstalling left %s", left)
	}
	must(t, login())
	accesslab.Expect(t, admin.Try("doctor", "--wait=5s", node.Name), 1, "ok       guard", "it does not sign")

	t.Log("install again")
	r.apply(t, "--wait", rescue)
	status := admin.Must(t, "authority", "status").Stdout
	if keys == "" || !strings.Contains(status, keys) || secrets() != before {
		t.Errorf("the key %q or the registration is gone:\n%s", keys, status)
	}

	t.Log("the hub's data outlasts its release")
	ca := hubCA(t, hubRelease)
	must(t, hubRelease.uninstall(t).Err())
	hubRelease.apply(t, "--set", "existingSecret=lanyard-hub")

	t.Log("uninstall as the refusal said")
	lab.Lock(t, "nodeaccess") // another scenario's would be a reason to refuse
	admin.Must(t, "authority", "disable")
	r.kubectl(t, "delete", "secret", "mine", "lanyard-registration")
	r.apply(t, "--wait", "--set=daemonset.uninstall=true")
	must(t, r.uninstall(t).Err())
	if err := login(); err == nil {
		t.Error("the node is still open")
	}
	if hubCA(t, hubRelease) != ca {
		t.Error("the hub came back with another CA")
	}
}
