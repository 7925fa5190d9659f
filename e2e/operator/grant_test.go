package operator_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/nodegrants"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func (d day) grantAndRevoke(t *testing.T) {
	bob := lab.NewKey(t)
	refuses(t, d.a, bob, "lanyard")
	accesslab.Expect(t, d.Feed(bob.Public, "grant", "bob", "--key", "-", d.both), 0, "granted on 2 of 2", bob.Fingerprint)
	admits(t, d.a, bob, "lanyard")
	admits(t, d.b, bob, "lanyard")
	refuses(t, d.a, bob, "root")

	entries := decode[[]nodegrants.Entry](t, d.Must(t, "list", "-o", "json", d.b.Name))
	if i := slices.IndexFunc(entries, func(e nodegrants.Entry) bool { return e.Name == "bob" }); i < 0 ||
		entries[i].State != nodegrants.Active || (time.Until(entries[i].Expiry)-8*time.Hour).Abs() > lab.Patience {
		t.Errorf("want bob active for 8 hours: %+v", entries)
	}

	accesslab.Expect(t, d.Try("revoke", "bob", d.both), 0, "revoked on 2 of 2")
	refuses(t, d.a, bob, "lanyard")
	refuses(t, d.b, bob, "lanyard")
	admits(t, d.b, d.alice, "lanyard")
	accesslab.Expect(t, d.Try("revoke", "bob", d.both), 0, "nothing to revoke")
	accesslab.Expect(t, d.Try("revoke", "bob", d.a.Name, "no-such-node"), 1, "no-such-node: no Node has this name")
}

func (d day) nodeRefuses(t *testing.T) {
	carol := lab.NewKey(t)
	accesslab.Expect(t, d.Try("grant", "carol", "--key", carol.Path+".pub", "--login", "root", d.both), 1,
		"granted on 1 of 2", d.b.Name+": the node does not allow the login root")
	admits(t, d.a, carol, "root")
	refuses(t, d.b, carol, "root")
	d.Must(t, "revoke", "carol", d.both)

	d.b.Run(t, "cp /etc/lanyard/config.yaml /run/config.yaml; echo 'max-expiry: 1h' >>/etc/lanyard/config.yaml; systemctl restart lanyard")
	defer d.b.Run(t, "cp /run/config.yaml /etc/lanyard/config.yaml; systemctl restart lanyard")
	accesslab.Expect(t, d.Try("grant", "carol", "--key", carol.Path+".pub", d.b.Name), 1, "granted on 0 of 1", "max-expiry")
	refuses(t, d.b, carol, "lanyard")
	accesslab.Expect(t, d.Try("ssh", d.b.Name, "--", "echo within the limit"), 0, "within the limit")
	d.Must(t, "revoke", "carol", d.both)
}

func (d day) offboarding(t *testing.T) {
	dave, erin := lab.NewKey(t), lab.NewKey(t)
	d.Must(t, "grant", "dave", "--key", dave.Path+".pub", d.both)
	d.Must(t, "grant", "team", "--key", dave.Path+".pub", "--key", erin.Path+".pub", d.both)
	accesslab.Expect(t, d.Try("revoke", "dave", d.b.Name), 0, "the grant team still admits "+dave.Fingerprint)
	d.a.Feed(t, dave.Public, "lanyard grant --local spare --key -")
	accesslab.Await(t, "the local grant in the receipt", "spare", "get", "node", d.a.Name, "-o", "jsonpath={.metadata.annotations}")

	accesslab.Expect(t, d.Try("revoke", "--key", dave.Fingerprint, d.both), 1, "revoked on 1 of 2", d.a.Name+": the local grant spare still admits")
	refuses(t, d.b, dave, "lanyard")
	admits(t, d.b, erin, "lanyard")
	admits(t, d.a, dave, "lanyard")
	accesslab.Expect(t, d.a.Try(t, "lanyard revoke --local --key "+dave.Fingerprint), 0, "spare")
	refuses(t, d.a, dave, "lanyard")
	accesslab.Expect(t, d.a.Try(t, "lanyard revoke --local --key "+erin.Fingerprint), 1, "the cluster's grant team still admits")
	d.Must(t, "revoke", "team", d.both)
}

func (d day) silentNode(t *testing.T) {
	frank, grace := lab.NewKey(t), lab.NewKey(t)
	until := time.Now().Add(48 * time.Hour).UTC()
	d.Must(t, "grant", "frank", "--key", frank.Path+".pub", "--until", until.Format(time.RFC3339), d.both)
	d.Must(t, "revoke", "frank", d.a.Name)
	t.Run("while it is silent", func(t *testing.T) {
		d.stopUnit(t, d.b, "lanyard")
		accesslab.Expect(t, d.Try("revoke", "frank", "--wait", "500ms", d.both), 1,
			"revoked on 1 of 2; "+d.b.Name+" has not answered and loses it at "+until.Format("2006-01-02 15:04"))
		admits(t, d.b, frank, "lanyard")
		accesslab.Expect(t, d.Try("revoke", "frank", "--wait", "500ms", d.both), 1, d.b.Name+" has not answered and may still hold it")
		accesslab.Expect(t, d.Try("grant", "grace", "--key", grace.Path+".pub", "--wait", "500ms", d.b.Name), 1, d.b.Name+" has not answered")
		accesslab.Expect(t, d.Try("check", "--wait", "500ms", d.b.Name), 1, "no answer from "+d.b.Name)
		accesslab.Expect(t, d.Try("ssh", "--wait", "500ms", "-i", d.alice.Path, d.b.Name, "--", "echo", "by own key"), 0, "trying your own key", "by own key")

		// Local grants need no agent.
		local := lab.NewKey(t)
		d.b.Feed(t, local.Public, "lanyard grant --local night --key - --for 1h")
		admits(t, d.b, local, "lanyard")
		d.b.Run(t, "lanyard revoke --local night")
		refuses(t, d.b, local, "lanyard")
	})
	refuses(t, d.b, frank, "lanyard")
	admits(t, d.b, grace, "lanyard")
	d.Must(t, "revoke", "grace", d.both)
}

func TestChangesOnBareNodes(t *testing.T) {
	accesslab.InstallGuard(t)
	operator := accesslab.NewUser(t, "lanyard-operator")
	bare := func(t *testing.T, annotations map[string]string) string {
		return accesslab.BareNodes(t, accesslab.Unique("bare"), 1, annotations)[0]
	}

	t.Run("concurrent grants and offboardings lose nothing", func(t *testing.T) {
		var team []string
		want := map[string]string{"example.com/note": "kept", receipt.GrantPrefix + "team": "# the team\n" + testkeys.Line("stays")}
		for i := range 6 {
			team = append(team, testkeys.Line(fmt.Sprint("leaves", i)))
			want[fmt.Sprint(receipt.GrantPrefix, "new", i)] = testkeys.Line(fmt.Sprint("joins", i))
		}
		node := bare(t, map[string]string{"example.com/note": "kept", receipt.GrantPrefix + "team": "# the team\n" + strings.Join(append(team, testkeys.Line("stays")), "\n")})
		var running sync.WaitGroup
		for i := range team {
			running.Go(func() { accesslab.Expect(t, operator.Feed(team[i], "revoke", "--key", "-", "--wait", "0", node), 0) })
			running.Go(func() {
				accesslab.Expect(t, operator.Feed(testkeys.Line(fmt.Sprint("joins", i)), "grant", fmt.Sprint("new", i), "--key", "-", "--forever", "--wait", "0", node), 0)
			})
		}
		running.Wait()
		got := accesslab.Annotations(t, node)
		// Controllers add annotations of their own.
		maps.DeleteFunc(got, func(key, _ string) bool { return want[key] == "" && !strings.HasPrefix(key, receipt.GrantPrefix) })
		if !maps.EqualFunc(got, want, func(got, want string) bool { return granttext.WithoutRecords(got) == want }) {
			t.Errorf("got %q, want %q", got, want)
		}
	})

	t.Run("a grant that does not fit is refused, and prune makes room", func(t *testing.T) {
		line := `expiry-time="20200101" ` + testkeys.Line("old") + "\n"
		held := `expiry-time="20200101",session-until="20990101" ` + testkeys.Line("held")
		node := bare(t, map[string]string{receipt.GrantPrefix + "old": strings.Repeat(line, 250<<10/len(line)), receipt.GrantPrefix + "held": held})
		grant := func() lab.Result {
			return operator.Feed(testkeys.Line("new"), "grant", "new", "--key", "-", "--wait", "0", node)
		}
		accesslab.Expect(t, grant(), 1, "256 KiB", "lanyard prune")
		accesslab.Expect(t, operator.Try("prune", node), 0, "pruned old on 1 of 1")
		accesslab.Expect(t, grant(), 0)
		if got := slices.Sorted(maps.Keys(grantsOf(t, node))); !slices.Equal(got, []string{"held", "new"}) {
			t.Errorf("grants: %q", got)
		}
	})

	t.Run("an old receipt does not confirm a return to its grants", func(t *testing.T) {
		node := bare(t, nil)
		forgeReceipt(t, node, receipt.Receipt{Digest: receipt.Digest(nil)})
		accesslab.Expect(t, operator.Feed(testkeys.Line("x"), "grant", "x", "--key", "-", "--wait", "0", node), 0)
		for range 2 {
			accesslab.Expect(t, operator.Try("revoke", "x", "--wait", "200ms", node), 1, "has not answered")
		}
	})

	t.Run("a denied key is not reported as granted", func(t *testing.T) {
		grants := map[string]string{receipt.GrantPrefix + "x": testkeys.Line("x")}
		node := bare(t, grants)
		forgeReceipt(t, node, receipt.Receipt{Digest: receipt.Digest(grants), Logins: []string{"lanyard"}, Denied: []string{testkeys.Fingerprint("x")}})
		accesslab.Expect(t, operator.Feed(testkeys.Line("x"), "grant", "x", "--key", "-", "--forever", node), 1, "granted on 0 of 1", "denied through the hub")
	})

	t.Run("host keys that come with the confirmation are saved for an outage", func(t *testing.T) {
		node, operator := bare(t, nil), accesslab.NewUser(t, "lanyard-operator")
		lab.Kubectl(t, "patch", "node", node, "--subresource=status", "--type=merge", "-p", `{"status":{"addresses":[{"type":"InternalIP","address":"10.99.0.254"}]}}`)
		granted := make(chan lab.Result, 1)
		go func() { granted <- operator.Feed(testkeys.Line("x"), "grant", "x", "--key", "-", node) }()
		accesslab.Await(t, "the grant", receipt.GrantPrefix+"x", "get", "node", node, "-o", "yaml")
		forgeReceipt(t, node, receipt.Receipt{
			Digest: receipt.Digest(accesslab.Annotations(t, node)), Logins: []string{"lanyard"}, SSH: receipt.Server{HostKeys: []string{testkeys.Line("host")}},
		})
		accesslab.Expect(t, <-granted, 0, "granted on 1 of 1")
		accesslab.Expect(t, operator.Try("known-hosts", "--offline", node), 0, strings.Fields(testkeys.Line("host"))[1])
	})

	t.Run("a node's text reaches no terminal, ssh or Ansible", func(t *testing.T) {
		const odd = "\x1b[2J{{ 6*7 }}\n  LocalCommand echo odd"
		node := bare(t, map[string]string{receipt.GrantPrefix + "x": testkeys.Line("x") + " " + odd})
		forgeReceipt(t, node, receipt.Receipt{
			Logins: []string{odd}, SSH: receipt.Server{HostKeys: []string{testkeys.Line("host") + " " + odd}},
			Local: []receipt.LocalGrant{{Name: odd, Fingerprint: odd, Logins: []string{odd}}},
		})
		lab.Kubectl(t, "patch", "node", node, "--subresource=status", "--type=merge", "-p",
			`{"status":{"addresses":[{"type":"InternalIP","address":"{{ 6*7 }}\n  LocalCommand echo odd"},{"type":"ExternalIP","address":"10.99.0.254"}]}}`)
		for _, name := range []string{"inventory", "ssh-config", "known-hosts"} {
			if got := operator.Must(t, name, node).Stdout; strings.Contains(got, "6*7") || strings.Contains(got, "odd") || !strings.Contains(got, "10.99.0.254") {
				t.Errorf("%s:\n%s", name, got)
			}
		}
		for _, args := range [][]string{{"list"}, {"check", "--wait", "1ms"}, {"revoke", "x", "--wait", "1ms"}} {
			if got := operator.Try(append(args, node)...); strings.Contains(got.Stdout+got.Stderr, "\x1b") || !strings.Contains(got.Stdout, node) {
				t.Errorf("%s: %v", args[0], got)
			}
		}
	})
}

// forgeReceipt answers for a bare Node, as its agent would.
func forgeReceipt(t *testing.T, node string, r receipt.Receipt) {
	t.Helper()
	r.NodeUID = lab.Kubectl(t, "get", "node", node, "-o", "jsonpath={.metadata.uid}")
	lab.Kubectl(t, "annotate", "--as=system:node:"+node, "--as-group=system:nodes", "node", node, receipt.Annotation+"="+r.Encode())
}
