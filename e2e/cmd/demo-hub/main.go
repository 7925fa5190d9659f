// Command demo-hub imports the lab's cluster at a hub, breaks Flux and the control plane, and logs in
// through the tunnel. make demo-hub runs it.
package main

import (
	"fmt"

	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/stage"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func main() {
	stage.Main(play, func() error { return lab.Build("lanyard", "lanyard-hub") }, func() error {
		_, err := hublab.BuildFlux()
		return err
	})
}

const asRoot = "uid=0(root)"

func play(s *stage.Stage) {
	lab.Program(s, "gitea")
	hublab.ReserveFlux(s)
	image := lab.LoadProductImage(s, "lanyard", lab.SharedWorker(s), lab.ControlPlane(s))
	gitea := hublab.StartGitea(s)
	hub := hublab.Start(s, "--git-hosts", gitea.HostsFile, "--agent-image", image)
	catalog := gitea.NewRepository(s, "prod")
	catalog.Commit(s, map[string]string{
		"hello.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-git, namespace: flux-system}}\n",
	})
	s.Boot("alice", "mallory")
	s.Must(s, "ln -s "+lab.Quote(gitea.HostKeysFile)+" host-keys")
	for _, variable := range hub.Env() {
		s.Must(s, "export "+lab.Quote(variable))
	}

	s.Step("Opt a node in, and grant alice's key")
	s.Root("lanyard enable")
	s.Operator("lanyard grant alice --key alice.pub --for 2h NODE", "granted on 1 of 1")

	s.Step("Import the cluster at a hub, with a Git catalog")
	namespace := hublab.Namespace(s)
	lab.Kubectl(s, "label", "node", s.Node.Name, hublab.NodeLabel(namespace))
	s.Say("lanyard-hub serve runs at %s, beside a Gitea with one commit", hub.URL)
	s.Operator("lanyard cluster create prod --catalog " + catalog.URL + " --host-keys host-keys")
	s.Operator(fmt.Sprintf("lanyard cluster install prod --namespace %s --set tunnel-nodes=%s",
		namespace, hublab.NodeLabel(namespace)) + " | kubectl apply -f - | tail -n 3")
	ready := func(c hubapi.Cluster) bool { return c.Flux != nil && c.Flux.State == hubapi.FluxReady }
	hub.Await(s, "prod", "Flux to apply the catalog", ready)
	s.Operator("lanyard cluster list")
	s.Operator("kubectl -n flux-system get configmap from-git")

	s.Step("Break Flux, and see it repaired")
	s.Operator("kubectl -n flux-system delete configmap from-git")
	s.Operator("kubectl -n flux-system delete deployment kustomize-controller")
	hub.Await(s, "prod", "the repair", func(c hubapi.Cluster) bool {
		return ready(c) && c.Flux.LastRepair != (hubapi.FluxRepair{})
	})
	const look = "kubectl -n flux-system get deployment/kustomize-controller configmap/from-git"
	lab.Eventually(s, "Flux to apply the catalog again", func() error { return s.Try(look).Err() })
	s.Operator(look)

	s.Step("Break the cluster, close the node's SSH port, and log in through the hub")
	lab.Eventually(s, "the node's tunnel", func() error {
		return s.Node.Try(s, `curl -fsS 127.0.0.1:9922/metrics | grep '^lanyard_tunnel_up.* 1$'`).Err()
	})
	lab.StopAPI(s)
	s.Say("the API server is killed")
	s.Root("systemctl stop kubelet containerd")
	s.Root("nft add table ip closed; " +
		"nft 'add chain ip closed in { type filter hook input priority 0; iif eth0 tcp dport 22 drop; }'")
	s.Ends(1, "kubectl get nodes", "refused")
	s.Operator("lanyard known-hosts --cluster prod --all > hub_known_hosts")
	const through = "ssh -i %s -o UserKnownHostsFile=hub_known_hosts " +
		"-o ProxyCommand='lanyard proxy -i %[1]s %%h %%p' lanyard@NODE.prod.lanyard sudo id"
	s.Operator(fmt.Sprintf(through, "alice"), asRoot)
	s.Ends(255, fmt.Sprintf(through, "mallory"), "grant")

	s.Step("Kill the hub and the agent too, and log in directly")
	hub.Kill()
	s.Root("nft delete table ip closed; systemctl stop lanyard")
	s.Operator("ssh -i alice lanyard@NODE sudo id", asRoot)
	s.Refused("ssh -i mallory lanyard@NODE true")
}
