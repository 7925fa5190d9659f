package fleet

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// answering returns a Node with alice's grant and a healthy agent's receipt, after change.
func answering(options string, change func(*receipt.Receipt)) kube.Meta {
	node := kube.Meta{Name: "w1", UID: "uid", Annotations: map[string]string{receipt.GrantPrefix + "alice": options + " " + testkeys.Line("alice")}}
	r := receipt.Receipt{
		NodeUID: "uid", Digest: receipt.Digest(node.Annotations), Logins: []string{"lanyard"}, Probes: true,
		SSH: receipt.Server{Ports: []int{22}, HostKeys: []string{testkeys.Line("host")}},
	}
	if change != nil {
		change(&r)
	}
	node.Annotations[receipt.Annotation] = r.Encode()
	return node
}

// tried returns the evidence of these trials of alice's key.
func tried(trials ...receipt.Trial) evidence {
	for i := range trials {
		trials[i].Login = "lanyard"
	}
	question := receipt.Question{Keys: []string{receipt.KeyID(testkeys.Fingerprint("alice"))}, Source: netip.MustParseAddr("192.0.2.7")}
	return evidence{Proof: receipt.Proof{Trials: trials}, question: question, source: question.Source}
}

var (
	atSSHD   = receipt.Trial{Outcome: receipt.Entered, Offers: "y"}
	atRescue = receipt.Trial{Outcome: receipt.Entered, Offers: "y", Rescue: true}

	refusesCaller = receipt.Trial{Outcome: receipt.Entered, Offers: "y", AtSource: receipt.Failed, SourceCause: "DenyUsers"}
	doubtsCaller  = receipt.Trial{Outcome: receipt.Entered, Offers: "y", AtSource: receipt.Unproven, SourceCause: "ForceCommand"}
)

func TestAssess(t *testing.T) {
	alice := testkeys.Fingerprint("alice")
	blocked := func(code, login string, rescueLogins ...string) func(*receipt.Receipt) {
		return func(r *receipt.Receipt) {
			r.Problems = []health.Problem{{Code: code, Login: login, Blocking: true}}
			r.Rescue = receipt.Server{Ports: []int{2022}, Logins: rescueLogins}
		}
	}
	old := func(change func(*receipt.Receipt)) func(*receipt.Receipt) {
		return func(r *receipt.Receipt) {
			r.Probes = false
			change(r)
		}
	}
	works, failed := tried(atSSHD, atRescue), receipt.Trial{Outcome: receipt.Failed, Cause: "PAM refuses"}
	for _, c := range []struct {
		name, options string
		change        func(*receipt.Receipt)
		seen          evidence
		want          Verdict
		says          string
	}{
		{"healthy", "", nil, works, Yes, ""},
		{"expired", `expiry-time="20291231"`, nil, works, No, "it expired at 2029-12-31"},
		{"a login that the node lacks", `login="root"`, nil, works, No, "does not allow the login root"},
		{"not stored", "", func(r *receipt.Receipt) { r.Digest = "" }, works, No, "has not stored it"},
		{"denied", "", func(r *receipt.Receipt) { r.Denied = []string{alice} }, works, No, "denied through the hub"},
		{"denied, but local too", "", func(r *receipt.Receipt) {
			r.Denied, r.Local = []string{alice}, []receipt.LocalGrant{{Name: "spare", Fingerprint: alice, Logins: r.Logins}}
		}, works, Yes, ""},
		{"refused", "", func(r *receipt.Receipt) { r.Refused = []receipt.Refusal{{Grant: "alice", Line: 1, Reason: "too far"}} }, works, No, "too far"},
		{"refused, with no room to say so", "", func(r *receipt.Receipt) { r.MaxExpiry, r.Omitted = 3600, 1 }, works, No, "max-expiry"},
		{"sshd down", "", blocked("sshd-down", "", "other"), tried(failed), No, "sshd-down"},
		{"sshd down, with rescue SSH", "", blocked("sshd-down", "", "lanyard"), tried(failed, atRescue), Yes, "only through rescue SSH"},
		{"no sshd", "", func(r *receipt.Receipt) { r.SSH = receipt.Server{} }, tried(), No, "no sshd"},
		{"another login locked", "", blocked("account-locked", "root"), works, Yes, ""},
		{"a hung doctor", "", func(r *receipt.Receipt) { r.Problems = []health.Problem{{Code: "inspection-hung"}} }, tried(), Unknown, "could not examine"},
		{"only from elsewhere", `from="10.*"`, nil, works, No, "only from 10.*, so not from here (192.0.2.7)"},
		{"only from IPv6", `from="fd00::/8,10.*"`, nil, works, No, "not from here"},
		{"only from a name", `from="10.*,*.example.test"`, nil, works, Unknown, "UseDNS"},
		{"only from here", `from="192.0.2.*"`, nil, works, Yes, "only from 192.0.2.*"},
		{"sshd refuses the caller", "", nil, tried(refusesCaller), No, "DenyUsers"},
		{"sshd refuses the caller, with rescue SSH", "", nil, tried(refusesCaller, atRescue), Yes, "only through rescue SSH"},
		{"sshd treats the caller otherwise", "", nil, tried(doubtsCaller), Unknown, "ForceCommand"},
		{"ends within a week", `expiry-time="20300107"`, nil, works, Yes, "week's outage"},
		{"lapses offline within a week", "", func(r *receipt.Receipt) { r.MaxOffline = 86400 }, works, Yes, "week's outage"},

		{"one way in", "", nil, tried(atSSHD), Yes, "the one way in"},
		{"the login fails for no known reason", "", nil, tried(failed), No, "PAM refuses"},
		{"the key is rejected", "", nil, tried(receipt.Trial{Outcome: receipt.Entered, Offers: "n", Rejection: "revoked"}), No, "revoked"},
		{"the key was not offered", "", nil, tried(receipt.Trial{Outcome: receipt.Entered, Offers: "-"}), Unknown, "was not offered"},
		{"an outcome of a later release", "", nil, tried(receipt.Trial{Outcome: "new", Offers: "y", Cause: "why"}), Unknown, "why"},
		{"nothing was tried", "", nil, evidence{Proof: receipt.Proof{Error: "read-only"}}, Unknown, "read-only"},
		{"an old agent", "", old(func(*receipt.Receipt) {}), tried(), Unknown, "too old"},
		{"an old agent, with rescue SSH", "", old(blocked("sshd-down", "", "lanyard")), tried(), Unknown, "too old"},
		{"an old agent, locked for rescue SSH too", "", old(blocked("account-locked", "lanyard", "lanyard")), tried(), No, "account-locked"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := assess(answering(c.options, c.change), Question{Identities: []Identity{{Fingerprint: alice}}}, c.seen, now)
			said := strings.Join(append(got.Reasons, got.Warnings...), "\n")
			if got.Verdict != c.want || !strings.Contains(said, c.says) || (c.says == "" && said != "") {
				t.Errorf("got %s, %q; want %s, %q", got.Verdict, said, c.want, c.says)
			}
		})
	}
}

func TestEveryKeyOfAFileMustGetIn(t *testing.T) {
	identities, err := Identities(testkeys.Line("alice") + "\n" + testkeys.Line("bob"))
	got := assess(answering("", nil), Question{Identities: identities}, tried(atSSHD), now)
	if err != nil || got.Verdict != No || len(got.Reasons) != 1 || !strings.HasPrefix(got.Reasons[0], testkeys.Fingerprint("bob")) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTheCallersAddressCountsOnlyForAKeyAndOnceConfirmed(t *testing.T) {
	node, seen := answering(`from="10.*"`, nil), tried(refusesCaller)
	if got := assess(node, Question{}, seen, now); got.Verdict != Yes || !strings.Contains(strings.Join(got.Warnings, ""), "not from here") {
		t.Errorf("for anyone: %+v", got)
	}
	seen.source = netip.Addr{} // as behind a jump host
	alice := Question{Identities: []Identity{{Fingerprint: testkeys.Fingerprint("alice")}}}
	if got := assess(answering("", nil), alice, seen, now); got.Verdict != Yes {
		t.Errorf("from an unknown address: %+v", got)
	}
}

func TestARuleOnAddressesIsUnknownWhileTheCallersIsHidden(t *testing.T) {
	alice := Question{Identities: []Identity{{Fingerprint: testkeys.Fingerprint("alice")}}}
	var ruled receipt.Trial
	if err := json.Unmarshal([]byte(`{"outcome":"entered","offers":"y","addressRule":"AllowUsers"}`), &ruled); err != nil {
		t.Fatal(err)
	}
	hidden := func(trials ...receipt.Trial) evidence {
		seen := tried(trials...)
		seen.source = netip.Addr{}
		return seen
	}
	mispredicted := tried(ruled)
	mispredicted.source = netip.MustParseAddr("192.0.2.8")
	for _, c := range []struct {
		name, options string
		q             Question
		seen          evidence
		want          Verdict
		says          string
	}{
		{"no rule", "", alice, hidden(atSSHD), Yes, ""},
		{"from= anywhere", `from="*"`, alice, hidden(atSSHD), Yes, ""},
		{"from=", `from="10.*"`, alice, hidden(atSSHD, atRescue), Unknown, "only from 10.*, and the address"},
		{"from=, through the hub", `from="10.*"`, alice, hidden(atSSHD), Unknown, "it lacks 127.0.0.1"},
		{"from=, for anyone", `from="10.*"`, Question{}, hidden(atSSHD), Yes, "only from 10.*"},
		{"sshd's rule", "", alice, hidden(ruled), Unknown, "AllowUsers"},
		{"sshd's rule, for anyone", "", Question{}, hidden(ruled), Yes, ""},
		{"sshd's rule, with rescue SSH", "", alice, hidden(ruled, atRescue), Yes, "AllowUsers"},
		{"sshd's rule, judged for the caller", "", alice, tried(ruled), Yes, ""},
		{"sshd's rule, judged for another address", "", alice, mispredicted, Unknown, "AllowUsers"},
	} {
		node := answering(c.options, nil)
		node.Annotations[linkproto.Annotation] = linkproto.Announcement{URL: "https://hub", Cluster: "prod"}.String()
		got := assess(node, c.q, c.seen, now)
		if said := strings.Join(append(got.Reasons, got.Warnings...), "\n"); got.Verdict != c.want || !strings.Contains(said, c.says) {
			t.Errorf("%s: got %s, %q; want %s, %q", c.name, got.Verdict, said, c.want, c.says)
		}
	}
}
