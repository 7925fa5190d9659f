package flux

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
)

// hubThatKnowsGit returns a program that runs the hub with the lab's name for Gitea, in a mount namespace of its own.
func hubThatKnowsGit(t testing.TB) (program string) {
	hosts := write(t, lab.Addr+" "+hublab.GitHost+"\n")
	program = write(t, fmt.Sprintf(`#!/bin/sh
exec unshare --mount sh -ec 'mount --bind "$0" /etc/hosts; exec "$@"' %s %s "$@"
`, lab.Quote(hosts), lab.Quote(lab.Binary(t, "lanyard-hub"))))
	if err := os.Chmod(program, 0o700); err != nil {
		t.Fatal(err)
	}
	return program
}

func (w *world) raiseFirewall(t *testing.T) (lower func()) {
	_, port, _ := net.SplitHostPort(w.hub.Addr)
	return lab.Firewall(t, port)
}

// behindFirewall starts from an import that was made behind it.
func (w *world) behindFirewall(t *testing.T) {
	knock := "bash -c ': </dev/tcp/" + lab.Addr + "/" + w.gitea.SSHPort + "'"
	if result := lab.Capture(w.hosts[0].Command(knock)); !strings.Contains(result.Stderr, "Connection refused") {
		t.Fatalf("the worker reaches the Git host: %s", result)
	}
	expect(t, "flux-system", "service/git-host", "{.spec.type}", "ClusterIP")
	w.commit(t)
	w.awaitApplied(t)

	// With the hub down Flux is repaired, and says why it cannot fetch.
	skip := len(w.events(t))
	w.hub.Kill()
	flux(t, "delete", "--wait=false", "service/git-host", "endpointslice/git-host",
		"secret/lanyard-git-relay", "deployment/source-controller")
	w.awaitEvents(t, skip, "Service/git-host is missing", "FluxFailing: Git cannot go through the hub")
	w.hub.Restart(t)
	w.commit(t)
	w.awaitApplied(t)

	// The relay moves with the leader.
	const port = "{.ports[0].port}"
	before := get(t, "flux-system", "endpointslice/git-host", port)
	leader, _ := w.leader(t)
	leader.host.Run(t, "ctr -n k8s.io tasks kill --signal TERM "+leader.container)
	lab.Eventually(t, "the next leader's relay", func() error {
		if get(t, "flux-system", "endpointslice/git-host", port) == before {
			return fmt.Errorf("the port is still %s", before)
		}
		return nil
	})
	w.commit(t)
	w.awaitApplied(t)
}

func (w *world) stopRelaying(t *testing.T) {
	w.hub.Lanyard(t, "cluster", "set", cluster, "--no-git-via-hub")
	await(t, "flux-system", "gitrepository/flux-system", "{.spec.proxySecretRef}", "")
	relayed := w.relayed(t)
	w.commit(t)
	w.awaitApplied(t)
	if w.relayed(t) != relayed {
		t.Error("Git still goes through the hub")
	}
}

// declaredSourceIsRelayed is for a catalog that names the Git host itself.
func (w *world) declaredSourceIsRelayed(t *testing.T) {
	w.hub.Lanyard(t, "cluster", "set", cluster, "--git-via-hub")
	await(t, "flux-system", "gitrepository/flux-system", "{.spec.proxySecretRef.name}", "lanyard-git-relay")
	for range 2 { // the second is fetched after Flux has applied its own GitRepository again
		relayed := w.relayed(t)
		w.commit(t)
		w.awaitApplied(t)
		if w.relayed(t) == relayed {
			t.Error("Git does not go through the hub")
		}
	}
	expect(t, "flux-system", "gitrepository/flux-system", "{.spec.url}", w.catalog.URL)
	w.stopRelaying(t)
}

func (w *world) relayed(t *testing.T) string {
	metrics, err := w.hub.Admin.Do(t.Context(), http.MethodGet, "/metrics", nil)
	if err != nil {
		t.Fatal(err)
	}
	return string(regexp.MustCompile(`git_connections_total\{result="relayed"\} \d+`).Find(metrics))
}

func (w *world) rotatedDeployKey(t *testing.T) {
	const publicKey = `go-template={{index .data "identity.pub" | base64decode}}`
	old := flux(t, "get", "secret/flux-system", "-o", publicKey)
	printed := w.hub.Lanyard(t, "cluster", "rotate-deploy-key", cluster)
	var key string
	lab.Eventually(t, "the new key in Flux", func() error { // which gets it just after the hub
		if key = strings.TrimSpace(flux(t, "get", "secret/flux-system", "-o", publicKey)); key == strings.TrimSpace(old) || !strings.Contains(printed, key) {
			return fmt.Errorf("Flux had %s and has %s, and the command printed %s", old, key, printed)
		}
		return nil
	})
	w.awaitDeployKey(t, key)
}
