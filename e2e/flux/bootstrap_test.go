package flux

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func (w *world) lockedDown(t *testing.T) {
	if health := w.awaitHealth(t, hubapi.FluxReady, ""); health.Revision != "main@sha1:"+w.catalog.Git(t, "rev-parse", "HEAD") {
		t.Errorf("the hub has the revision %q", health.Revision)
	}
	expect(t, "flux-system", "service/git-host", "{.spec.type} {.spec.externalName}", "ExternalName "+hublab.GitHost)
	expect(t, "flux-system", "gitrepository/flux-system", "{.spec.url}", strings.Replace(w.catalog.URL, hublab.GitHost, "git-host.flux-system.svc", 1))
	expect(t, "flux-system", "networkpolicies", "{.items[*].metadata.name}", "allow-egress allow-scraping")
	w.awaitDeployKey(t, flux(t, "get", "secret/flux-system", "-o", `go-template={{index .data "identity.pub" | base64decode}}`))

	source, agent := "flux-system:source-controller", w.namespace+":lanyard-cluster"
	for _, right := range [][3]string{{source, "list", "secrets"}, {source, "create", "pods"}, {agent, "delete", "deployments"}, {agent, "delete", "kustomizations"}} {
		answer := lab.TryKubectl(t, "", "-n", "flux-system", "auth", "can-i", right[1], right[2], "--as", "system:serviceaccount:"+right[0])
		if strings.TrimSpace(answer.Stdout) != "no" {
			t.Errorf("may %v: %v", right, answer)
		}
	}
}

// awaitDeployKey waits until the repository has this key alone, read-only.
func (w *world) awaitDeployKey(t *testing.T, publicKey string) {
	t.Helper()
	want := strings.Fields(publicKey)[1]
	w.hub.Await(t, cluster, "the deploy key to be installed", func(c hubapi.Cluster) bool {
		return c.DeployKey.State == hubapi.DeployKeyInstalled && strings.Contains(c.DeployKey.PublicKey, want)
	})
	w.gitea.AwaitDeployKeys(t, w.catalog, publicKey)
}

func fingerprint(t *testing.T, file string) string {
	t.Helper()
	result := lab.Capture(exec.Command("ssh-keygen", "-lf", file))
	if !result.OK() {
		t.Fatal(result)
	}
	return strings.Fields(result.Stdout)[1]
}

func (w *world) wrongHostKey(t *testing.T) {
	wrong := write(t, lab.NewKey(t).Public)
	w.hub.Lanyard(t, "cluster", "set", cluster, "--host-keys", wrong)
	message := w.awaitHealth(t, hubapi.FluxFailing, "WrongHostKey").Message
	for _, name := range []string{hublab.GitHost, fingerprint(t, wrong), fingerprint(t, w.gitea.HostKeysFile)} {
		if !strings.Contains(message, name) {
			t.Errorf("%q does not name %s", message, name)
		}
	}
	applied := get(t, apps, "configmap/marker", "{.data.commit}")
	w.commit(t)
	lab.Eventually(t, "Flux to try the commit", func() error { return answered(t, "gitrepository/flux-system") })
	expect(t, "flux-system", "gitrepository/flux-system", `{.status.conditions[?(@.type=="FetchFailed")].status}`, "True")
	expect(t, apps, "configmap/marker", "{.data.commit}", applied)

	w.hub.Lanyard(t, "cluster", "set", cluster, "--host-keys", w.gitea.HostKeysFile)
	w.awaitApplied(t)
}

func (w *world) changedDeployKey(t *testing.T) {
	putKey := func(key lab.Key) {
		patch, _ := json.Marshal(map[string]map[string]string{"stringData": {"identity": read(t, key.Path)}})
		flux(t, "patch", "secret/flux-system", "--patch-file", write(t, string(patch)))
	}
	followed := lab.NewKey(t)
	putKey(followed)
	w.awaitDeployKey(t, followed.Public)

	w.settings(t, "deploy-key="+followed.Public)
	skip := len(w.events(t))
	putKey(lab.NewKey(t))
	w.awaitEvents(t, skip, "FluxRepaired: restored Flux: Secret/flux-system has the wrong keys")
	w.awaitDeployKey(t, followed.Public)
	w.settings(t)
	w.commit(t)
	w.awaitApplied(t)
}

func (w *world) changedCatalog(t *testing.T) {
	// Each repository has, at the other's path, a catalog that would prune every workload.
	decoy := "{apiVersion: v1, kind: ConfigMap, metadata: {name: decoy, namespace: " + apps + "}}\n"
	w.commit(t, map[string]string{"moved/decoy.yaml": decoy})
	w.awaitApplied(t)
	moved := w.gitea.NewRepository(t, "moved")
	moved.Commit(t, map[string]string{
		"moved/apps.yaml": workloads["cluster/apps.yaml"], "nested/app.yaml": workloads["nested/app.yaml"],
		"moved/marker.yaml": w.marker(), "cluster/decoy.yaml": decoy,
	})

	w.settings(t, "url="+w.catalog.URL)
	w.hub.Lanyard(t, "cluster", "set", cluster, "--catalog", moved.URL, "--path", "moved")
	w.awaitHealth(t, hubapi.FluxReady, "Pinned")
	expect(t, "flux-system", "kustomization/flux-system", "{.spec.path}", "./cluster")
	if url := get(t, "flux-system", "gitrepository/flux-system", "{.spec.url}"); !strings.HasSuffix(url, "/prod.git") {
		t.Errorf("the pinned URL became %s", url)
	}

	w.settings(t)
	w.awaitApplied(t)
	w.hub.Lanyard(t, "cluster", "set", cluster, "--catalog", w.catalog.URL, "--path", "cluster")
	w.commit(t)
	w.awaitApplied(t)
}

func (w *world) adoption(t *testing.T) {
	const generations = "{.items[*].metadata.uid} {.items[*].metadata.generation}"
	before, key := get(t, "flux-system", "deployments", generations), get(t, "flux-system", "secret/flux-system", "{.data.identity}")
	// With nothing stored, the agent is in the place of one that has just been installed.
	lab.Kubectl(t, "-n", w.namespace, "delete", "secret/lanyard-flux")
	w.awaitHealth(t, hubapi.FluxUnmanaged, "NotAdopted")

	w.settings(t, "adopt=true", "path=elsewhere")
	w.awaitHealth(t, hubapi.FluxUnmanaged, "CannotAdopt")
	skip := len(w.events(t))
	w.settings(t, "adopt=true")
	w.awaitEvents(t, skip, "FluxAdopted", "FluxStored")
	w.awaitHealth(t, hubapi.FluxReady, "")
	expect(t, "flux-system", "deployments", generations, before)
	if get(t, "flux-system", "secret/flux-system", "{.data.identity}") != key {
		t.Error("adoption replaced the deploy key")
	}
}
