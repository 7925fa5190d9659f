package probe

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/pam"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func addresses(list string) (parsed []netip.Addr) {
	for text := range strings.FieldsSeq(list) {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

func TestANodesAddressesOnlyOrderTheMachinesOwn(t *testing.T) {
	own := addresses("127.0.0.1 169.254.20.10 192.0.2.1 192.0.2.2 fe80::1")
	for claimed, want := range map[string]string{
		"":                    "[192.0.2.1 192.0.2.2 127.0.0.1]",
		"192.0.2.2 192.0.2.2": "[192.0.2.2 192.0.2.1 127.0.0.1]",
		"198.51.100.9 169.254.20.10 127.0.0.2 0.0.0.0 224.0.0.1": "[192.0.2.1 192.0.2.2 127.0.0.1]",
	} {
		if got := fmt.Sprint(rankAddresses(own, addresses(claimed))); got != want {
			t.Errorf("%q: got %s, want %s", claimed, got, want)
		}
	}
}

func TestOnlyGrantedKeysAreOffered(t *testing.T) {
	var cache authkeys.Cache
	var q receipt.Question
	for _, name := range []string{"stranger", "expired", "root", "alice"} {
		q.Keys = append(q.Keys, receipt.KeyID(testkeys.Fingerprint(name)))
		e := authkeys.Entry{Grant: authkeys.Grant{Key: testkeys.Signer(name).PublicKey()}, Allowed: []string{"lanyard"}}
		switch name {
		case "stranger":
			continue
		case "expired":
			e.Expiry = time.Unix(1, 0)
		case "root":
			e.Allowed = []string{"root"}
		}
		cache.Entries = append(cache.Entries, e)
	}
	if keys := keysInQuestion(cache, q, "lanyard"); len(keys) != 1 || keys[0].index != 3 {
		t.Errorf("got %+v", keys)
	}
	tried := trial{Trial: receipt.Trial{Login: "lanyard", Offers: "----"}, keys: keysInQuestion(cache, q, "lanyard")}
	if tried.noteEnded(cache, q, time.Now()); tried.Offers != "-n--" || !strings.Contains(tried.Rejection, "expired by the node's clock") {
		t.Errorf("got %+v", tried.Trial)
	}
}

func TestOnlyTheProbesOwnConnectionIsQuoted(t *testing.T) {
	journal := `{"_PID":"1","MESSAGE":"Invalid user hunter2 from 192.0.2.1 port 40001"}
{"_PID":"2","MESSAGE":[0]}
{"_PID":"3","MESSAGE":"error: key revoked\u001b"}
{"_PID":"3","MESSAGE":"Failed publickey for lanyard from 192.0.2.1 port 4000 ssh2"}`
	for client, want := range map[string]string{"192.0.2.1 port 4000": "error: key revoked?", "192.0.2.1 port 5": ""} {
		if got := reasonIn(journal, client); got != want {
			t.Errorf("%s: got %q, want %q", client, got, want)
		}
	}
}

func TestFailuresAreSpacedOut(t *testing.T) {
	h := &history{folder: t.TempDir()}
	for range maxFailures {
		if wait := h.untilSafe(time.Hour); wait != 0 {
			t.Fatalf("waits %s too early", wait)
		}
		h.addFailure()
	}
	if long, short := h.untilSafe(time.Hour), h.untilSafe(time.Nanosecond); long < 30*time.Minute || short != 0 {
		t.Errorf("got %s and %s", long, short)
	}
}

func TestWrapperRulesThatNameClients(t *testing.T) {
	for rules, want := range map[string]bool{
		"# sshd: 10.0.0.1\nALL: ALL\r\n": false,
		"rpcbind: 10.0.0.1\nsshd: ALL":   false,
		"sshd : ALL : deny":              false,
		"sshd: 10.0.0.1\nALL: ALL":       true,
		"ALL: ALL EXCEPT 10.0.0.1":       true,
		"ftpd, sshd: [2001:db8::]/32":    true,
	} {
		if got := namesClients(rules); got != want {
			t.Errorf("%q: got %v", rules, got)
		}
	}
}

func TestRevokedKeysWithASpaceInItsPath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "revoked keys")
	if err := os.WriteFile(path, []byte(testkeys.Line("authority")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	atSSHD := trial{settings: sshd.Settings{"revokedkeys": {path}}}
	if got := atSSHD.objection(t.Context(), askedKey{key: testkeys.Signer("authority").PublicKey()}); !strings.Contains(got, path) {
		t.Errorf("got %q", got)
	}
}

func TestSettingsForTheCallersAddress(t *testing.T) {
	tried := sshd.Settings{"forcecommand": {"/bin/record"}}
	for lines, want := range map[string]receipt.Outcome{
		"forcecommand /bin/record":                     "",
		"forcecommand none":                            "",
		"permitrootlogin no":                           "",
		"allowusers root;allowusers lan*@192.0.2.0/24": "",
		"denyusers lanyard@10.*":                       "",
		"allowusers lanyard@10.*":                      receipt.Failed,
		"denyusers *":                                  receipt.Failed,
		"denyusers lanyard@*,!10.*":                    receipt.Failed,
		"pubkeyauthentication no":                      receipt.Failed,
		"refuseconnection yes":                         receipt.Failed,
		"allowusers lanyard@*.example.test;usedns yes": receipt.Unproven,
		"authenticationmethods publickey,password":     receipt.Unproven,
		"forcecommand /bin/false":                      receipt.Unproven,
	} {
		callers := sshd.Settings{}
		for line := range strings.SplitSeq(lines, ";") {
			keyword, value, _ := strings.Cut(line, " ")
			callers[keyword] = append(callers[keyword], value)
		}
		if got, cause := compareSettings(tried, callers, "lanyard", netip.MustParseAddr("192.0.2.7")); got != want {
			t.Errorf("%s: got %q, %s", lines, got, cause)
		}
	}
}

func TestARuleOnAddressesIsReportedWithoutTheCallersAddress(t *testing.T) {
	if wrapped() || pam.ReadAccess("lanyard", nil).NamesOrigins() {
		t.Skip("this machine has rules of its own")
	}
	for _, c := range []struct{ config, allowUsers, want string }{
		{"", "", ""},
		{"", "lanyard root@10.*", ""},
		{"", "lanyard@10.*", "AllowUsers"},
		{"Match Address 10.0.0.0/8\nPasswordAuthentication yes\nPermitRootLogin yes", "", ""},
		{"Match Group sftp\nForceCommand internal-sftp", "", ""},
		{"Match User git,backup Address 10.*\nForceCommand x", "", ""},
		{"Match Address 10.*\nBanner none\nMatch all\nDenyUsers x", "", ""},
		{"Match Address *,!10.*\nDenyUsers *", "", "DenyUsers"},
		{"match user git,lan* host=*.test\npubkeyauthentication no", "", "PubkeyAuthentication"},
		{"Match LocalAddress 127.0.0.1\nForceCommand x", "", "ForceCommand"},
	} {
		atSSHD := trial{
			Trial: receipt.Trial{Login: "lanyard", Outcome: receipt.Entered, Address: "192.0.2.2:22"},
			sshd:  sshd.Server{Config: filepath.Join(t.TempDir(), "config")}, settings: sshd.Settings{"allowusers": {c.allowUsers}},
		}
		if err := os.WriteFile(atSSHD.sshd.Config, []byte(c.config+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		atSSHD.judgeSource(t.Context(), netip.Addr{})
		if got := atSSHD.AddressRule; !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
