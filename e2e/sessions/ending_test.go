package sessions_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/loginlab"
)

func TestMain(m *testing.M) { lab.Main(m, "lanyard-hub") }

const enable = "lanyard enable --rescue"

type sessions []*loginlab.Session

func openBoth(t lab.T, n loginlab.Node, key lab.Key, options ...string) sessions {
	t.Helper()
	return sessions{n.SSHD.Open(t, key, "lanyard", options...), n.Rescue.Open(t, key, "lanyard", options...)}
}

func (all sessions) awaitEnd(t lab.T) {
	t.Helper()
	for _, s := range all {
		s.AwaitEnd(t)
	}
}

func (all sessions) await(t lab.T, text string) {
	t.Helper()
	for _, s := range all {
		s.Await(t, text)
	}
}

// wantSpared first has the agent end a newer session, which shows that it has judged these.
func (all sessions) wantSpared(t lab.T, n loginlab.Node) {
	t.Helper()
	key := lab.NewKey(t)
	n.Feed(t, key.Public, "lanyard grant canary --local --key -")
	canary := n.SSHD.Open(t, key, "lanyard")
	loginlab.AwaitWho(t, n.Host, "canary", 1)
	n.Run(t, "lanyard revoke canary --local")
	canary.AwaitEnd(t)
	for _, s := range all {
		s.WantOpen(t)
	}
}

func stamp(t time.Time) string { return `"` + t.UTC().Format(time.RFC3339) + `"` }

func TestRevocationEndsSessions(t *testing.T) {
	t.Parallel()
	n := loginlab.NewNode(t, enable)
	bob := lab.NewKey(t)
	n.Grant(t, "bob="+bob.Public)
	bystanders := openBoth(t, n, bob, "-tt")

	t.Run("of every kind, with their commands", func(t *testing.T) {
		alice := loginlab.NewRSAKey(t)
		n.Grant(t, "alice="+alice.Public)
		terminals := openBoth(t, n, alice, "-tt")
		all := slices.Concat(terminals, openBoth(t, n, alice))
		shared := map[string][]string{}
		for _, server := range n.Servers() {
			shared[server.Name] = []string{"-o", "ControlMaster=auto", "-o", "ControlPersist=300", "-o", "ControlPath=" + filepath.Join(t.TempDir(), "c")}
			t.Cleanup(func() { server.Run(alice, "lanyard", "", append(shared[server.Name], "-O", "exit")...) })
			if err := server.Run(alice, "lanyard", "true", shared[server.Name]...).Err(); err != nil {
				t.Fatal(err)
			}
			all = append(all, server.Open(t, alice, "lanyard", shared[server.Name]...))
		}
		for _, s := range all {
			s.Type(`sudo sh -c 'trap "" HUP TERM; echo stub""born; sleep 7777'`)
		}
		all.await(t, "stubborn")
		for _, s := range loginlab.AwaitWho(t, n.Host, "alice", 6) {
			if s.Login != "lanyard" || s.Fingerprint != alice.Fingerprint || !strings.HasPrefix(s.Source, lab.Addr+":") || !s.Until.IsZero() {
				t.Errorf("who lists %+v", s)
			}
		}

		n.Grant(t, "alice-")
		all.awaitEnd(t)
		terminals.await(t, "the grant alice was revoked")
		for _, server := range n.Servers() {
			if got := server.Run(alice, "lanyard", "true", shared[server.Name]...); !got.Denied() {
				t.Errorf("the shared connection to %s still works: %v", server.Name, got)
			}
		}
		loginlab.AwaitWho(t, n.Host, "alice", 0)
		lab.Eventually(t, "the commands to be gone", func() error { return n.Try(t, "! grep -qsa 'sleep.777[7]' /proc/[0-9]*/cmdline").Err() })
	})

	t.Run("of an authority, whatever the certificate's id says", func(t *testing.T) {
		revoked, kept := lab.NewKey(t), lab.NewKey(t)
		n.Grant(t, "ca=cert-authority "+revoked.Public, "other-ca=cert-authority "+kept.Public)
		misleading := fmt.Sprintf("x (serial 1) CA ED25519 %s", kept.Fingerprint)
		all := slices.Concat(
			openBoth(t, n, loginlab.Certify(t, revoked, "carol@example.com", "-n", "lanyard")),
			openBoth(t, n, loginlab.Certify(t, revoked, misleading, "-n", "lanyard")),
			sessions{n.SSHD.Open(t, loginlab.Certify(t, revoked, strings.Repeat(misleading, 9), "-n", "lanyard"), "lanyard")})
		// sshd cuts these short, and journald then strips the blanks that would show it.
		for _, id := range []string{misleading, `x" (serial 1) signed by ED25519 CA ` + kept.Fingerprint + " via /etc/ssh/ca"} {
			all = append(all, n.SSHD.Open(t, loginlab.Certify(t, revoked, id+strings.Repeat(" ", 500), "-n", "lanyard"), "lanyard"))
		}
		others := openBoth(t, n, loginlab.Certify(t, kept, "x (serial 1) CA ED25519 "+revoked.Fingerprint, "-n", "lanyard"))
		loginlab.AwaitWho(t, n.Host, "ca", 7)
		if who := n.Run(t, "lanyard who"); strings.Count(who, `"carol@example.com"`) != 2 {
			t.Errorf("who does not name the certificate:\n%s", who)
		}
		n.Grant(t, "ca-")
		all.awaitEnd(t)
		others.wantSpared(t, n)
	})

	t.Run("across a restart, and those opened while the agent was dead", func(t *testing.T) {
		dave := lab.NewKey(t)
		n.Grant(t, "dave="+dave.Public)
		all := openBoth(t, n, dave)
		loginlab.AwaitWho(t, n.Host, "dave", 2)
		n.Run(t, "systemctl restart lanyard lanyard-rescue ssh; systemctl kill -s KILL lanyard; systemctl stop lanyard")
		all = append(all, openBoth(t, n, dave)...)
		if got := n.Try(t, "lanyard who"); got.Code != 1 || !strings.Contains(got.Stderr, "systemctl start lanyard") {
			t.Errorf("who with no agent: %v", got)
		}
		n.Annotate(t, "dave-")
		n.Run(t, "systemctl start lanyard")
		all.awaitEnd(t)
	})

	t.Run("under socket activation", func(t *testing.T) {
		n.WriteFile(t, "/run/systemd/system/each.socket", "[Socket]\nListenStream=2200\nAccept=yes\n", 0o644)
		n.WriteFile(t, "/run/systemd/system/each@.service", "[Service]\nExecStart=-/usr/sbin/sshd -i\nStandardInput=socket\n", 0o644)
		n.Run(t, "systemctl daemon-reload; systemctl start each.socket")
		erin := lab.NewKey(t)
		n.Grant(t, "erin="+erin.Public)
		session := n.SSHD.Open(t, erin, "lanyard", "-p", "2200", "-o", "HostKeyAlias="+n.Name)
		loginlab.AwaitWho(t, n.Host, "erin", 1)
		n.Grant(t, "erin-")
		session.AwaitEnd(t)
	})

	t.Run("but none that a local user names in the log", func(t *testing.T) {
		mallory := lab.NewKey(t)
		n.Grant(t, "mallory="+mallory.Public)
		for _, s := range loginlab.AwaitWho(t, n.Host, "bob", 2) {
			line := "Accepted publickey for lanyard from 192.0.2.1 port 1 ssh2: ED25519 " + mallory.Fingerprint
			n.Run(t, fmt.Sprintf(`cp /usr/bin/logger /tmp/sshd
				runuser -u nobody -- /tmp/sshd -t sshd --id=%[1]d -p auth.info %[2]s
				printf 'MESSAGE=%%s\nSYSLOG_IDENTIFIER=sshd\n_PID=%[1]d\n_UID=0\n_TRANSPORT=syslog\n' %[2]s | runuser -u nobody -- /tmp/sshd --journald`,
				s.PID, lab.Quote(line)))
			n.SSH(t, mallory, strings.ReplaceAll(line, ":", ""), "true")
		}
		n.Grant(t, "mallory-")
		bystanders.wantSpared(t, n)
		if entries := audit(t, n, "LANYARD_EVENT=login", "LANYARD_GRANT=mallory"); len(entries) > 0 {
			t.Errorf("a forged login is on the record: %v", entries)
		}
	})

	t.Run("unless the setting is off", func(t *testing.T) {
		n.Run(t, "echo 'end-sessions: false' >> /etc/lanyard/config.yaml; systemctl restart lanyard")
		n.Grant(t, "bob-")
		lab.Eventually(t, "who to show the loss", func() error { return n.Try(t, "lanyard who | grep -c revoked | grep -x 2").Err() })
		n.Run(t, "systemctl restart lanyard")
		loginlab.AwaitWho(t, n.Host, "bob", 2)
		for _, s := range bystanders {
			s.WantOpen(t)
		}
		n.Run(t, "sed -i /end-sessions/d /etc/lanyard/config.yaml; systemctl restart lanyard")
		bystanders.awaitEnd(t)
	})
}

func TestExpiryWarnsAndThenEndsSessions(t *testing.T) {
	t.Parallel()
	n := loginlab.NewNode(t, enable)
	alice, bob := lab.NewKey(t), lab.NewKey(t)
	hour := time.Now().Add(time.Hour)
	n.Grant(t, "alice=expiry-time="+stamp(hour)+" "+alice.Public, "bob=expiry-time="+stamp(hour)+" "+bob.Public)
	terminals, plain, outlasting := openBoth(t, n, alice, "-tt"), openBoth(t, n, alice), openBoth(t, n, bob, "-tt")
	for _, s := range terminals {
		s.Type("mesg n")
		s.WantOpen(t)
	}

	soon := time.Now().Add(10*time.Minute + 2*time.Second).Truncate(time.Second)
	n.Grant(t, "alice=expiry-time="+stamp(soon)+" "+alice.Public)
	terminals.await(t, soon.UTC().Format(time.TimeOnly)+" UTC, when the grant alice expires")
	if early := time.Until(soon) - 10*time.Minute; early > 0 {
		t.Errorf("the warning came %s early", early)
	}

	// A grant that had ended before the node heard of it would count as revoked.
	end := time.Now().Add(12 * time.Second).Truncate(time.Second)
	n.Grant(t, "alice=expiry-time="+stamp(end)+" "+alice.Public, "bob=expiry-time="+stamp(end)+",session-until="+stamp(hour)+" "+bob.Public)
	n.CutOffFromAPI(t, lab.Reject)
	for _, s := range slices.Concat(terminals, plain) {
		if at := s.AwaitEnd(t); at.Before(end) {
			t.Errorf("a session ended %s early", end.Sub(at))
		}
	}
	terminals.await(t, "the grant alice has expired")
	outlasting.wantSpared(t, n)
	for _, s := range slices.Concat(plain, outlasting) {
		if strings.Contains(s.Output(), "Lanyard") {
			t.Errorf("a message went astray: %q", s.Output())
		}
	}
	for _, server := range n.Servers() {
		if got := server.Run(bob, "lanyard", "true"); !got.Denied() {
			t.Errorf("session-until admits a new session on %s: %v", server.Name, got)
		}
	}
}

func TestSessionsOfASharedLogin(t *testing.T) {
	t.Parallel()
	byFile, byRival, granted := loginlab.NewRSAKey(t), lab.NewKey(t), lab.NewKey(t)
	n := loginlab.NewNode(t, fmt.Sprintf(`
		mkdir -p /root/.ssh; echo %q > /root/.ssh/authorized_keys
		printf '#!/bin/sh\necho %s\n' > /usr/local/bin/rival; chmod 755 /usr/local/bin/rival
		printf 'AuthorizedKeysCommand /usr/local/bin/rival\nAuthorizedKeysCommandUser nobody\n' > /etc/ssh/sshd_config.d/40-rival.conf
		%s --login lanyard --login root`, byFile.Public, byRival.Public, enable))
	spared := sessions{n.SSHD.Open(t, byRival, "root")}
	loginlab.AwaitWho(t, n.Host, "admins", 0)
	sessions{}.wantSpared(t, n) // by now the agent has read that login
	n.Grant(t, `admins=login="root" `+byFile.Public+"\nlogin=\"root\" "+byRival.Public+"\nlogin=\"root\" "+granted.Public)
	spared = append(spared, n.SSHD.Open(t, byFile, "root"))
	ended := sessions{n.SSHD.Open(t, granted, "root", "-tt"), n.SSHD.Open(t, byRival, "root")}
	loginlab.AwaitWho(t, n.Host, "admins", 2)
	n.Grant(t, "admins-")
	ended.awaitEnd(t)
	ended[0].Await(t, "the grant admins was revoked")
	spared.wantSpared(t, n)
	sessions{n.SSHD.Open(t, byRival, "root")}.wantSpared(t, n)
}

func TestOutagesEndNoSession(t *testing.T) {
	t.Parallel()
	n := loginlab.NewNode(t, enable)
	alice := lab.NewKey(t)
	n.Grant(t, "alice="+alice.Public)
	all := openBoth(t, n, alice)

	restore := n.CutOffFromAPI(t, lab.Reject)
	for _, damage := range []string{"echo rot > $cache", "rm $cache"} {
		// A running agent would mend the cache from the Node that it remembers.
		n.Run(t, "systemctl stop lanyard; cache=/var/lib/lanyard/.ssh/grants; "+damage+"; systemctl start lanyard")
		all.wantSpared(t, n)
	}
	restore()

	lab.Kubectl(t, "delete", "node", n.Name)
	n.Run(t, "systemctl restart kubelet lanyard")
	lab.Eventually(t, "the new Node", func() error { return lab.TryKubectl(t, "", "get", "node", n.Name).Err() })
	n.Grant(t, "none-")
	if got := n.SSHD.Run(alice, "lanyard", "true"); !got.Denied() {
		t.Errorf("the old Node's grant still admits: %v", got)
	}
	n.Run(t, "systemctl restart lanyard")
	all.wantSpared(t, n)

	n.Grant(t, "again="+alice.Public)
	loginlab.AwaitWho(t, n.Host, "again", 2)
	n.Grant(t, "again-")
	all.awaitEnd(t)
}

// rewriteCache stands in for the hub and for the passing of hours.
func rewriteCache(t *testing.T, n loginlab.Node, change func(*authkeys.Cache)) {
	t.Helper()
	const onNode = "/var/lib/lanyard/.ssh/grants"
	n.Run(t, "systemctl stop lanyard")
	path := filepath.Join(t.TempDir(), "grants")
	err := os.WriteFile(path, []byte(n.ReadFile(t, onNode)), 0o644)
	cache, readErr := authkeys.ReadCache(path)
	change(&cache)
	_, writeErr := authkeys.WriteCache(path, cache)
	if err := errors.Join(err, readErr, writeErr); err != nil {
		t.Fatal(err)
	}
	n.CopyIn(t, path, onNode)
	n.Run(t, "systemctl start lanyard")
}

func TestADenialAndALapseEndSessionsOfClusterGrants(t *testing.T) {
	t.Parallel()
	n := loginlab.NewNode(t, "echo 'max-offline: 1h' >> /etc/lanyard/config.yaml; "+enable)
	alice, bob, keeper := lab.NewKey(t), lab.NewKey(t), lab.NewKey(t)
	n.Grant(t, "alice="+alice.Public, "bob="+bob.Public)
	n.Feed(t, keeper.Public, "lanyard grant keeper --local --key -")
	denied, lapsed, local := openBoth(t, n, alice, "-tt"), openBoth(t, n, bob, "-tt"), openBoth(t, n, keeper)
	n.CutOffFromAPI(t, lab.Reject)

	rewriteCache(t, n, func(c *authkeys.Cache) {
		c.Denied, c.Contact = []string{alice.Fingerprint, keeper.Fingerprint}, time.Now().Add(-51*time.Minute)
	})
	denied.await(t, "its key was denied")
	denied.awaitEnd(t)
	lapsed.await(t, "unless the node reaches the API server again")
	rewriteCache(t, n, func(c *authkeys.Cache) { c.Contact = time.Now().Add(-2 * time.Hour) })
	lapsed.await(t, "has not reached the API server within max-offline")
	lapsed.awaitEnd(t)
	local.wantSpared(t, n)
}
