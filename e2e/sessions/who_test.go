package sessions_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/loginlab"
	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/cluster/nodegrants"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/keycommand"
)

type nodeSession struct {
	Node string
	receipt.Session
}

func decode[T any](t *testing.T, got lab.Result) (items []T) {
	t.Helper()
	if err := json.Unmarshal([]byte(got.Stdout), &items); err != nil {
		t.Fatal(got)
	}
	return items
}

func TestWhoIsIn(t *testing.T) {
	t.Parallel()
	n, admin := loginlab.NewNode(t, enable), accesslab.Admin(t)
	who := func(t *testing.T) []nodeSession {
		return decode[nodeSession](t, admin.Must(t, "who", n.Name, "-o", "json"))
	}
	awaitEvent := func(t *testing.T, text string) {
		accesslab.Await(t, "the Event", text, "get", "events", "--field-selector", "reason=SSHLogin,involvedObject.name="+n.Name)
	}
	alice := lab.NewKey(t)
	admin.Must(t, "grant", "oncall", "--key", alice.Path+".pub", "--user", "alice@example.com", n.Name)

	t.Run("from a laptop, with the person", func(t *testing.T) {
		openBoth(t, n, alice)
		listed := who(t)
		if len(listed) != 2 || listed[0].Server == listed[1].Server {
			t.Fatalf("who lists %+v", listed)
		}
		for _, s := range listed {
			if s.Node != n.Name || s.Grant != "oncall" || s.User != "alice@example.com" || s.Fingerprint != alice.Fingerprint {
				t.Errorf("who lists %+v", s)
			}
		}
		accesslab.Expect(t, admin.Try("who", n.Name+",no-such-node"), 1, `(for "alice@example.com")`, "no-such-node: no Node has this name")
		awaitAudit(t, n, 2, entry{alice.Fingerprint, "lanyard", lab.Addr, ""}, "LANYARD_EVENT=login", "LANYARD_USER=alice@example.com")
		awaitEvent(t, "user=alice@example.com")
	})

	t.Run("more than one receipt holds", func(t *testing.T) {
		const count = 16
		key := lab.NewKey(t)
		admin.Must(t, "grant", "crowd", "--key", key.Path+".pub", "--user", strings.Repeat("u", 250), n.Name)
		for range count {
			n.SSHD.Open(t, key, "lanyard")
		}
		if listed := slices.DeleteFunc(who(t), func(s nodeSession) bool { return s.Grant != "crowd" }); len(listed) != count {
			t.Errorf("who lists %d sessions", len(listed))
		}
		admin.Must(t, "revoke", "crowd", n.Name)
	})

	t.Run("through a hub, with no kubeconfig", func(t *testing.T) {
		hub := hublab.Start(t)
		hub.Lanyard(t, "cluster", "create", "prod")
		hub.Import(t, "prod", "--set", "leader-lease=2s")
		lab.Apply(t, fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s},
 rules: [{apiGroups: [""], resources: [nodes], resourceNames: [%[2]s], verbs: [list, watch, patch, grant-ssh]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: "lanyard:admin"}]}
`, accesslab.Unique("who"), n.Name))
		n.SSHD.Open(t, alice, "lanyard")
		lab.Eventually(t, "the session", func() error {
			ask := hub.Command(t, "who", "--cluster", "prod", n.Name)
			ask.Env = append(ask.Env, "KUBECONFIG=/nonexistent")
			if got := lab.Capture(ask); !got.OK() || !strings.Contains(got.Stdout, alice.Fingerprint) {
				return errors.New(got.String())
			}
			return nil
		})
	})

	t.Run("lanyard ssh sees itself", func(t *testing.T) {
		listed := decode[nodeSession](t, admin.Must(t, "ssh", n.Name, "--", "lanyard", "who", "-o", "json"))
		if !slices.ContainsFunc(listed, func(s nodeSession) bool { return strings.HasPrefix(s.Grant, "tmp.") && s.User != "" }) {
			t.Errorf("who lists %+v", listed)
		}
	})

	t.Run("a throw-away grant is open while it holds a session", func(t *testing.T) {
		key, hour := lab.NewKey(t), time.Now().Add(time.Hour)
		line := func(expiry time.Time) string {
			return "tmp.bob.1=expiry-time=" + stamp(expiry) + ",session-until=" + stamp(hour) + " " + key.Public
		}
		awaitState := func(want nodegrants.State) {
			lab.Eventually(t, "the state "+string(want), func() error {
				got := admin.Must(t, "list", n.Name, "-o", "json")
				if !slices.ContainsFunc(decode[nodegrants.Entry](t, got), func(e nodegrants.Entry) bool { return e.Name == "tmp.bob.1" && e.State == want }) {
					return errors.New(got.String())
				}
				return nil
			})
		}
		n.Grant(t, line(hour))
		session := n.SSHD.Open(t, key, "lanyard")
		n.Grant(t, line(time.Now().Add(-time.Minute)))
		session.WantOpen(t)
		awaitState(nodegrants.Open)
		session.Type("exit")
		awaitState(nodegrants.Expired)
	})

	t.Run("a certificate names its person, and may set a deadline", func(t *testing.T) {
		authority := lab.NewKey(t)
		n.Grant(t, "ca=cert-authority "+authority.Public)
		certify := func(id string, end time.Time) lab.Key {
			return loginlab.Certify(t, authority, id, "-n", "lanyard", "-O", fmt.Sprintf("extension:%s=%d", admission.SessionUntilExtension, end.Unix()))
		}
		hour := time.Now().Add(time.Hour).Truncate(time.Second)
		lasting, plain := openBoth(t, n, certify("carol", hour), "-tt"), openBoth(t, n, loginlab.Certify(t, authority, "dave", "-n", "lanyard"))
		for _, s := range loginlab.AwaitWho(t, n.Host, "ca", 4) {
			if want := map[string]time.Time{"carol": hour, "dave": {}}; s.User != s.CertificateID || !s.Until.Equal(want[s.User]) {
				t.Errorf("who lists %+v", s)
			}
		}
		awaitEvent(t, "user=carol")
		if logged := n.Journal(t, "-t", keycommand.CertificateTag); logged != "" {
			t.Errorf("the hook runs, yet certificates are logged: %s", logged)
		}

		end := time.Now().Add(10 * time.Second).Truncate(time.Second) // both logins must come first
		brief := certify("erin", end)
		ended := make(chan time.Time, 2)
		for _, server := range n.Servers() {
			go func() {
				server.Run(brief, "lanyard", "sleep 9999")
				ended <- time.Now()
			}()
		}
		awaitAudit(t, n, 2, entry{brief.Fingerprint, "lanyard", lab.Addr, "expired"}, "LANYARD_EVENT=logout", "LANYARD_USER=erin")
		for range n.Servers() {
			if at := <-ended; at.Before(end) {
				t.Errorf("a session ended %s early", end.Sub(at))
			}
		}

		admin.Must(t, "revoke", "--user", "carol", n.Name)
		if slices.ContainsFunc(who(t), func(s nodeSession) bool { return s.User == "carol" }) {
			t.Error("revoke returned before the sessions had ended")
		}
		lasting.awaitEnd(t)
		plain.wantSpared(t, n)
	})

	t.Run("revoke fails while a session did not end", func(t *testing.T) {
		keeper := lab.NewKey(t)
		n.Feed(t, keeper.Public, "lanyard grant keeper --local --key -")
		n.Run(t, "echo 'end-sessions: false' >> /etc/lanyard/config.yaml; systemctl restart lanyard")
		all := sessions{n.SSHD.Open(t, alice, "lanyard"), n.SSHD.Open(t, keeper, "lanyard")}
		for range 2 {
			accesslab.Expect(t, admin.Try("revoke", "oncall", n.Name), 1, "did not end")
		}
		deny := "lanyard deny --local --key " + alice.Fingerprint
		accesslab.Expect(t, n.Try(t, deny), 1, "did not end; 'kill")
		n.Run(t, "systemctl stop lanyard")
		accesslab.Expect(t, n.Try(t, deny), 1, "did not end, as the agent does not answer")
		accesslab.Expect(t, n.Try(t, "lanyard revoke keeper --local"), 1, "did not end, as the agent does not answer")
		accesslab.Expect(t, admin.Try("who", n.Name, "--wait", "1s"), 1, n.Name+": its agent did not answer")
		n.Run(t, "systemctl start lanyard")
		loginlab.AwaitWho(t, n.Host, "keeper", 1)
		accesslab.Expect(t, n.Try(t, "lanyard revoke keeper --local"), 1, "did not end; 'kill")

		n.Run(t, "sed -i /end-sessions/d /etc/lanyard/config.yaml; systemctl restart lanyard")
		all.awaitEnd(t)
		lab.Eventually(t, "revoke to succeed", func() error { return admin.Try("revoke", "oncall", n.Name).Err() })
		n.Run(t, "lanyard revoke keeper --local")
		n.Run(t, deny)
		n.Run(t, deny+" --lift")
	})

	t.Run("the person is known after a reboot with no API", func(t *testing.T) {
		admin.Must(t, "grant", "standby", "--key", alice.Path+".pub", "--user", "alice@example.com", n.Name)
		lab.Eventually(t, "the record on disk", func() error { return n.Try(t, "grep standby /var/lib/lanyard/private/people.json").Err() })
		n.CutOffFromAPI(t, lab.Reject)
		n.Run(t, "systemctl stop lanyard; rm /run/lanyard/sessions.json; systemctl start lanyard") // all that a reboot does to it
		n.SSHD.Open(t, alice, "lanyard")
		if s := loginlab.AwaitWho(t, n.Host, "standby", 1)[0]; s.User != "alice@example.com" {
			t.Errorf("who lists %+v", s)
		}
	})
}
