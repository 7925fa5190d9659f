package tunnel_test

import (
	"bufio"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/playbook"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func TestFirewalledNodesThroughTheHub(t *testing.T) {
	playbook.Install(t)
	s := newSite(t)
	alice, bob, stranger, authority := lab.NewKey(t), lab.NewKey(t), lab.NewKey(t), lab.NewKey(t)
	s.grant(t, "alice", alice.Public)
	s.grant(t, "bob", bob.Public)
	s.grant(t, "ca", "cert-authority "+authority.Public)

	// Each step leaves the site more broken, so the first failure ends the test.
	step := func(name string, run func(t *testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	step("the firewall holds", func(t *testing.T) {
		if result := s.a.SSH(t, alice, "lanyard", "true"); result.OK() || result.Denied() {
			t.Fatalf("a direct connection got through: %v", result)
		}
	})
	step("stock ssh and scp", func(t *testing.T) { stockClients(t, s, alice, stranger) })
	step("over HTTPS", func(t *testing.T) { overHTTPS(t, s, alice, stranger) })
	step("from= at both places", func(t *testing.T) { fromAtBothPlaces(t, s) })
	step("lanyard ssh", func(t *testing.T) {
		for _, name := range []string{s.a.Name, s.a.Name + "." + cluster} {
			expect(t, s.try(t, "lanyard", "ssh", name, "--", "hostname; exit 7"), 7, s.a.Name)
		}
	})
	step("lanyard ssh with a grant and nothing else", func(t *testing.T) {
		enter := func(key lab.Key) lab.Result {
			cmd := s.command(t, "lanyard", "ssh", "-i", key.Path, s.a.Name+"."+cluster, "--", "hostname")
			cmd.Env = append(cmd.Env, "LANYARD_TOKEN=", "KUBECONFIG="+s.path("none"), "XDG_CONFIG_HOME="+t.TempDir())
			return lab.Capture(cmd)
		}
		expect(t, enter(alice), 0, s.a.Name)
		expect(t, enter(stranger), 1, "no live grant")
	})
	step("kubectl", func(t *testing.T) { kubectlThroughHub(t, s) })
	step("a key that floods sshd keeps nobody out", func(t *testing.T) { flood(t, s, bob, alice) })
	step("the cluster role relays to a node with no tunnel", func(t *testing.T) {
		s.a.Run(t, "echo 'tunnel: false' >> /etc/lanyard/config.yaml; systemctl restart lanyard")
		s.awaitPath(t, s.a, hubapi.PathCluster)
		if source := s.mustEnter(t, alice, s.a); source != s.b.Addr {
			t.Errorf("the login came from %s", source)
		}
		expect(t, s.try(t, "lanyard", "check", "--key", alice.Path+".pub", s.a.Name), 0, "no tunnel of its own")
		expect(t, s.try(t, "lanyard", "deny", "--timeout", "2m", "--key", stranger.Fingerprint, cluster), 0, "on 2 of 2 nodes")
		s.a.Run(t, "sed -i '/^tunnel: false/d' /etc/lanyard/config.yaml; systemctl restart lanyard")
		s.awaitPath(t, s.a, hubapi.PathOwn)
	})
	step("a lying kubelet", func(t *testing.T) { lyingKubelet(t, s, alice) })

	lab.Kubectl(t, "-n", s.namespace, "scale", "deployment", "lanyard-cluster", "--replicas=0")
	lab.Eventually(t, "the cluster role is gone", func() error {
		if pods := lab.Kubectl(t, "-n", s.namespace, "get", "pods", "--field-selector", "spec.nodeName="+s.b.Name, "-o", "name"); pods != "" {
			return errors.New(pods)
		}
		return nil
	})
	for _, host := range []*lab.Host{s.a, s.b} {
		host.CutOffFromAPI(t, lab.Reject)
		host.Run(t, "systemctl stop kubelet")
	}
	s.env = []string{"KUBECONFIG=" + s.path("none")}

	step("control plane dead, and agents and hub restarted", func(t *testing.T) {
		s.hub.Kill()
		s.a.Run(t, "systemctl restart lanyard")
		s.b.Run(t, "systemctl restart lanyard")
		s.hub.Restart(t)
		s.awaitPath(t, s.a, hubapi.PathOwn)
		s.awaitPath(t, s.b, hubapi.PathOwn)
		s.mustEnter(t, alice, s.a)
		expect(t, s.try(t, "lanyard", "ssh", "-i", alice.Path, s.b.Name+"."+cluster, "--", "hostname"), 0, s.b.Name)
	})
	step("a certificate admits someone new", func(t *testing.T) {
		newcomer, impostor := lab.NewKey(t), lab.NewKey(t)
		must(t, s.try(t, "ssh-keygen", "-s", authority.Path, "-I", "on-call", "-n", "lanyard", "-V", "-5m:+1h", newcomer.Path+".pub").Err())
		must(t, s.try(t, "ssh-keygen", "-s", stranger.Path, "-I", "on-call", "-n", "lanyard", impostor.Path+".pub").Err())
		s.mustEnter(t, newcomer, s.a)
		s.mustRefuse(t, impostor, s.a, "Permission denied")
	})
	step("Ansible", func(t *testing.T) {
		// One node over HTTPS, and one by the jump host's own port.
		inventory := t.TempDir()
		for name, args := range map[string][]string{"a.yaml": {s.a.Name}, "b.yaml": {s.b.Name, "--jump"}} {
			text := s.lanyard(t, append([]string{"inventory", "--cluster", cluster, "-i", alice.Path}, args...)...)
			must(t, os.WriteFile(inventory+"/"+name, []byte(text), 0o600))
		}
		playbook.Play{Inventory: inventory}.Run(t, s.a.Name, s.b.Name)
	})
	step("a neighbour relays to a node whose agent is dead", func(t *testing.T) {
		s.a.Run(t, "systemctl stop lanyard")
		s.awaitPath(t, s.a, hubapi.PathNeighbour)
		if source := s.mustEnter(t, alice, s.a); source != s.b.Addr {
			t.Errorf("the login came from %s", source)
		}
	})
	step("deny", func(t *testing.T) { deny(t, s, bob, alice) })
	step("rescue SSH with sshd stopped", func(t *testing.T) {
		s.await(t, s.b, "has rescue SSH", func(r hubapi.NodeRoute) bool { return len(r.Servers.Rescue.HostKeys) > 0 })
		must(t, os.WriteFile(s.path("known_hosts"), []byte(s.lanyard(t, "known-hosts", "--cluster", cluster)), 0o600))
		s.b.Run(t, "systemctl stop ssh.socket ssh")
		s.mustRefuse(t, alice, s.b, "connection refused")
		s.mustEnter(t, alice, s.b, "-p", "2022")
		expect(t, s.try(t, "lanyard", "ssh", "-i", alice.Path, hostName(s.b), "--", "hostname"), 0, s.b.Name, "falling back to rescue SSH")
	})
	step("exec, cp, rsh and nodes", func(t *testing.T) {
		asAlice := func(args ...string) lab.Result {
			return s.try(t, "lanyard", append([]string{args[0], "--cluster", cluster, "-i", alice.Path}, args[1:]...)...)
		}
		expect(t, asAlice("exec", s.a.Name, s.b.Name, "--", "echo $USER"), 0, "  | lanyard", "succeeded on 2 of 2")
		expect(t, asAlice("cp", "--sudo", s.path("known_hosts"), s.b.Name+":/root/"), 0, "copied 1 file")
		expect(t, asAlice("rsh", s.b.Name, "sudo", "cat", "/root/known_hosts"), 0, s.a.Name)
		expect(t, s.try(t, "lanyard", "nodes", "--cluster", cluster, "--wait", "1s"), 1,
			s.a.Name, " hub(own) ", "api-unreachable")
	})
}

func kubectlThroughHub(t *testing.T, s *site) {
	must(t, os.WriteFile(s.path("kubeconfig"), []byte(s.lanyard(t, "cluster", "kubeconfig", cluster, "--command", lab.Binary(t, "lanyard"))), 0o600))
	kubectl := func(args ...string) lab.Result {
		return s.try(t, "kubectl", append([]string{"--kubeconfig", s.path("kubeconfig"), "-n", s.namespace}, args...)...)
	}
	lab.Kubectl(t, "-n", s.namespace, "create", "rolebinding", "hub-admin", "--clusterrole=admin", "--user=lanyard:admin")
	lab.Eventually(t, "exec in the cluster role's own pod", func() error {
		return kubectl("exec", "deployment/lanyard-cluster", "--", "/usr/bin/lanyard", "version").Err()
	})
	expect(t, kubectl("get", "pods", "-o", "wide"), 0, s.b.Name)
	expect(t, kubectl("get", "nodes"), 1, `User "lanyard:admin" cannot list`)
}

func stockClients(t *testing.T, s *site, key, stranger lab.Key) {
	if source := s.mustEnter(t, key, s.a); source != "127.0.0.1" && source != s.b.Addr {
		t.Errorf("the login came from %s", source)
	}
	s.mustRefuse(t, stranger, s.a, "Permission denied")
	config := s.configFor(t, key)
	expect(t, s.try(t, "ssh", "-F", config, "ssh://"+s.hub.SSHAddr, "id"), 255, "no shell")
	expect(t, s.try(t, "ssh", "-F", config, "-W", s.hub.Addr, "ssh://"+s.hub.SSHAddr), 255, "no live grant")
	expect(t, s.try(t, "ssh", "-F", config, "-W", hostName(s.a)+":10250", "ssh://"+s.hub.SSHAddr), 255, "no SSH on port 10250")

	content := make([]byte, 8<<20)
	rand.Read(content)
	must(t, os.WriteFile(s.path("sent"), content, 0o600))
	remote := "lanyard@" + hostName(s.a) + ":file"
	must(t, s.try(t, "scp", "-F", config, "-J", s.hub.SSHAddr, s.path("sent"), remote).Err())
	must(t, s.try(t, "scp", "-F", config, "-J", s.hub.SSHAddr, remote, s.path("back")).Err())
	must(t, s.try(t, "cmp", s.path("sent"), s.path("back")).Err())

	entries, err := s.hub.Admin.Audit(t.Context(), cluster, "", 100)
	must(t, err)
	opened := 0
	for _, e := range entries {
		if e.Action == "ssh.open" && e.Actor == "ssh:"+key.Fingerprint && e.Address == lab.Addr && strings.Contains(e.Detail, "by grant alice") {
			opened++
		}
	}
	if opened != 3 {
		t.Errorf("%d of 3 connections are audited: %+v", opened, entries)
	}
}

func overHTTPS(t *testing.T, s *site, key, stranger lab.Key) {
	proxy, target := lab.Binary(t, "lanyard")+" proxy", "lanyard@"+hostName(s.a)
	through := func(key lab.Key) lab.Result {
		return s.try(t, "ssh", "-F", s.configFor(t, key), "-o", "ProxyCommand=env -u LANYARD_TOKEN "+proxy+" -i "+key.Path+" %h %p", target, "hostname")
	}
	expect(t, through(key), 0, s.a.Name)
	expect(t, through(stranger), 255, "no live grant for "+stranger.Fingerprint)

	// With no node, the proxy leads to the jump host, and ssh shows its own keys.
	config, err := os.ReadFile(s.configFor(t, key))
	must(t, err)
	must(t, os.WriteFile(s.path("nested"), append(config, "Host jump-host.lanyard\n  ProxyCommand "+proxy+"\n"...), 0o600))
	expect(t, s.try(t, "ssh", "-F", s.path("nested"), "-J", "jump-host.lanyard", target, "hostname"), 0, s.a.Name)

	must(t, os.WriteFile(s.path("generated"), []byte(s.lanyard(t, "ssh-config", "-i", key.Path, s.a.Name, s.b.Name)), 0o600))
	bare := s.command(t, "ssh", "-F", s.path("generated"), hostName(s.b), "hostname")
	bare.Env = []string{"PATH=/usr/bin:/bin"}
	expect(t, lab.Capture(bare), 0, s.b.Name)
}

func fromAtBothPlaces(t *testing.T, s *site) {
	both, clientOnly, relayOnly := lab.NewKey(t), lab.NewKey(t), lab.NewKey(t)
	relays := "127.0.0.1," + s.b.Addr
	s.grant(t, "from", `from="`+lab.Addr+","+relays+`" `+both.Public+"\n"+`from="`+relays+`" `+relayOnly.Public+"\n"+`from="`+lab.Addr+`" `+clientOnly.Public)
	s.mustEnter(t, both, s.a)
	s.mustRefuse(t, relayOnly, s.a, "from= does not match "+lab.Addr)
	s.mustRefuse(t, clientOnly, s.a, "lanyard@"+hostName(s.a)+": Permission denied")
	expect(t, s.try(t, "lanyard", "check", "--key", clientOnly.Path+".pub", s.a.Name), 1,
		"would see you is not known", "must match both", "it lacks 127.0.0.1")
}

// flood has one key hold all the connections it may, none logged in, which puts sshd past its MaxStartups.
func flood(t *testing.T, s *site, greedy, other lab.Key) {
	config, socket := s.configFor(t, greedy), s.path("m")
	spawn(t, s.command(t, "ssh", "-F", config, "-M", "-S", socket, "-N", "ssh://"+s.hub.SSHAddr))
	lab.Eventually(t, "the greedy key is in", func() error { return s.try(t, "ssh", "-S", socket, "-O", "check", "hub").Err() })
	for range 32 {
		idle := s.command(t, "ssh", "-F", config, "-S", socket, "-W", hostName(s.a)+":22", "ssh://"+s.hub.SSHAddr)
		stdin, err := idle.StdinPipe()
		must(t, err)
		stdout, err := idle.StdoutPipe()
		must(t, err)
		spawn(t, idle)
		t.Cleanup(func() { stdin.Close() })
		if greeting, err := bufio.NewReader(stdout).ReadString('\n'); !strings.HasPrefix(greeting, "SSH-2.0-OpenSSH") {
			t.Fatalf("the greeting is %q: %v", greeting, err)
		}
	}
	s.mustRefuse(t, greedy, s.a, "already has 32 connections")
	for range 3 {
		s.mustEnter(t, other, s.a)
	}
	if !strings.Contains(s.a.Journal(t, "-u", "ssh"), "MaxStartups") {
		t.Error("sshd dropped no connection, so this proves nothing")
	}
}

// lyingKubelet has the first worker's own credential try to turn the relay on the second against that host's loopback.
func lyingKubelet(t *testing.T, s *site, key lab.Key) {
	kubectl := "kubectl --kubeconfig /etc/kubernetes/kubelet.conf "
	expect(t, s.a.Try(t, kubectl+"annotate --overwrite node "+s.a.Name+" hub.lanyard.dev/link=mine"), 1, "link-hub")

	s.a.Run(t, "systemctl stop kubelet lanyard")
	claim := func(before, address string) {
		lab.Eventually(t, "the Node's status is written", func() error {
			return s.a.Try(t, kubectl+"get node "+s.a.Name+` -o json | sed 's/"address": "`+before+`"/"address": "`+address+`"/' | `+
				kubectl+"replace --raw /api/v1/nodes/"+s.a.Name+"/status -f -").Err()
		})
		s.await(t, s.a, "claims "+address, func(r hubapi.NodeRoute) bool { return r.Path == hubapi.PathCluster && r.Addresses[0] == address })
	}
	claim(s.a.Addr, "127.0.0.1")
	s.mustRefuse(t, key, s.a, "no address to which this agent may relay")
	claim("127.0.0.1", s.a.Addr)
	s.a.Run(t, "systemctl start kubelet lanyard")
	s.awaitPath(t, s.a, hubapi.PathOwn)
}

// deny starts with the first worker's agent dead.
func deny(t *testing.T, s *site, denied, other lab.Key) {
	session := s.jumpCommand(t, denied, s.a, "echo in; sleep 600")
	stdout, err := session.StdoutPipe()
	must(t, err)
	spawn(t, session)
	lines := bufio.NewScanner(stdout)
	if !lines.Scan() {
		t.Fatal("the session did not start")
	}
	lab.Eventually(t, "the living agent has confirmed", func() error {
		result := s.try(t, "lanyard", "deny", "--timeout", "1s", "--key", denied.Path+".pub", cluster)
		if result.Code == 1 && strings.Contains(result.Stdout, "on 1 of 2 nodes") && strings.Contains(result.Stdout, "return: "+s.a.Name) {
			return nil
		}
		return errors.New(result.String())
	})
	defer time.AfterFunc(lab.Patience, func() { t.Error("the open session was not cut"); _ = session.Process.Kill() }).Stop()
	for lines.Scan() {
	}
	s.mustRefuse(t, denied, s.a, "is denied")
	s.mustEnter(t, other, s.a)

	directly := func(from, to *lab.Host) lab.Result {
		from.CopyIn(t, denied.Path, "/root/key")
		from.WriteFile(t, "/root/known_hosts", to.Addr+" "+to.HostKey(t)+"\n", 0o600)
		return from.Try(t, "ssh -i /root/key -o BatchMode=yes -o UserKnownHostsFile=/root/known_hosts lanyard@"+to.Addr+" true")
	}
	expect(t, directly(s.a, s.b), 255, "Permission denied")
	expect(t, directly(s.b, s.a), 0)

	s.a.Run(t, "systemctl start lanyard")
	s.await(t, s.a, "has taken the denial on its return", func(r hubapi.NodeRoute) bool { return slices.Contains(r.Denied, denied.Fingerprint) })
	expect(t, directly(s.b, s.a), 255, "Permission denied")
	expect(t, s.try(t, "lanyard", "deny", cluster), 0, denied.Fingerprint)

	expect(t, s.try(t, "lanyard", "deny", "--lift", "--timeout", "2m", "--key", denied.Fingerprint, cluster), 0, "on 2 of 2 nodes")
	s.mustEnter(t, denied, s.a)
}
