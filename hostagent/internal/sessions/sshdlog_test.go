package sessions

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"lanyard.dev/lanyard/internal/node/loginspool"
)

const (
	accepted    = "Accepted publickey for root from 2001:db8::1 port 5 ssh2: "
	foundAt     = "Accepted key ED25519 SHA256:key found at "
	ourCommand  = "/opt/bin/lanyard authorized-keys %u %t %k"
	plainLogin  = accepted + "ED25519 SHA256:key"
	certificate = accepted + "ED25519-CERT SHA256:key ID %s (serial 7) CA RSA SHA256:ca"
)

func readAll(messages ...string) (last proof, ok bool) {
	var a attempt
	for _, message := range messages {
		last, ok = a.read(time.Second, message)
	}
	return last, ok && !last.Keyless
}

func TestReadSSHDLog(t *testing.T) {
	want := func(from origin, line int, authority, id string) *proof {
		serial := map[string]string{"SHA256:ca": "7"}[authority]
		return &proof{Origin: from, Serial: serial, Login: loginspool.Login{
			Server: loginspool.SSHD, At: time.Second, Account: "root", Source: netip.MustParseAddrPort("[2001:db8::1]:5"),
			Key: "SHA256:key", Line: line, Authority: authority, CertificateID: id,
		}}
	}
	signed := fmt.Sprintf(certificate, "a b")
	for name, c := range map[string]struct {
		messages []string
		want     *proof
	}{
		"at LogLevel INFO":   {[]string{plainLogin}, want(unstated, 0, "", "")},
		"by the key command": {[]string{foundAt + ourCommand + ":2", plainLogin}, want(keyCommand, 2, "", "")},
		"beside a rival":     {[]string{foundAt + ourCommand + " -- /rival %u:1", plainLogin}, want(shared, 1, "", "")},
		"by a rival alone":   {[]string{foundAt + "/rival %u:1", plainLogin}, want(elsewhere, 0, "", "")},
		"by a key file":      {[]string{foundAt + "/home/lanyard/.ssh/authorized_keys:1", plainLogin}, want(elsewhere, 0, "", "")},
		"a file's key is offered, and a grant's signs": {
			[]string{foundAt + "/root/.ssh/authorized_keys:1", foundAt + ourCommand + ":1", plainLogin}, want(keyCommand, 1, "", ""),
		},
		"an earlier process with the same id": {
			[]string{foundAt + "/root/.ssh/authorized_keys:1", "Connection from 10.0.0.1 port 1 on 10.0.0.2 port 22", plainLogin}, want(unstated, 0, "", ""),
		},
		"a granted authority": {
			[]string{`Accepted certificate ID "a b" (serial 7) signed by CA RSA SHA256:ca found at ` + ourCommand + ":1", signed}, want(keyCommand, 1, "SHA256:ca", "a b"),
		},
		"TrustedUserCAKeys": {
			[]string{`Accepted certificate ID "a b" (serial 7) signed by RSA CA SHA256:ca via /etc/ssh/ca.pub`, signed}, want(elsewhere, 0, "SHA256:ca", "a b"),
		},
		"a key and then a second factor": {
			[]string{foundAt + ourCommand + ":1", strings.Replace(plainLogin, "Accepted", "Partial", 1), "Accepted keyboard-interactive/pam for root from 2001:db8::1 port 5 ssh2"},
			want(keyCommand, 1, "", ""),
		},
		"a key offered, and a password used": {[]string{foundAt + ourCommand + ":1", "Accepted password for root from 10.0.0.1 port 5 ssh2"}, nil},
		"a user's name":                      {[]string{"Invalid user " + plainLogin}, nil},
		"a line after a line":                {[]string{"Accepted x\n" + plainLogin}, nil},
	} {
		if got, ok := readAll(c.messages...); ok != (c.want != nil) || (ok && got != *c.want) {
			t.Errorf("%s: got %+v, %v", name, got, ok)
		}
	}
}

func TestACertificatesIDCannotMislead(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		" ", `"`, "x", strings.Repeat("y", 40), " (serial 1) CA RSA SHA256:other", " ID ", ": ED25519 SHA256:other", " from 10.0.0.1 port 1 ssh2",
		`" (serial 1) signed by CA RSA SHA256:other found at /file:1`, `" (serial 1) signed by RSA CA SHA256:other via /file`,
	})
	rapid.Check(t, func(t *rapid.T) {
		id := strings.Join(rapid.SliceOfN(pieces, 0, 20).Draw(t, "id"), "")
		id += strings.Repeat(" ", rapid.SampledFrom([]int{0, 300, cutLength}).Draw(t, "blanks")) + pieces.Draw(t, "end")
		// sshd cuts a message, and journald strips the blanks at its end.
		cut := func(message string) string { return strings.TrimRight(message[:min(len(message), cutLength)], " ") }
		got, ok := readAll(
			cut(`Accepted certificate ID "`+id+`" (serial 7) signed by CA RSA SHA256:ca found at `+ourCommand+":1"),
			cut(fmt.Sprintf(certificate, id)))
		if !ok || got.Key != "SHA256:key" || got.Source.Port() != 5 || got.Origin == elsewhere ||
			(got.Authority != unknownAuthority && (got.Authority != "SHA256:ca" || got.CertificateID != id)) {
			t.Fatalf("got %+v, %v", got, ok)
		}
	})
}

func FuzzSSHDLog(f *testing.F) {
	f.Add(foundAt+ourCommand+":1", plainLogin)
	f.Add("Partial publickey for a from b port 1 ssh2: X MD5:00", fmt.Sprintf(certificate, ""))
	f.Fuzz(func(t *testing.T, first, second string) {
		if got, ok := readAll(first, second); ok && (!strings.HasPrefix(second, "Accepted ") || got.Key == "" || got.Account == "") {
			t.Fatalf("a login from %q: %+v", second, got)
		}
	})
}

func TestOnlyRootsSSHDIsBelieved(t *testing.T) {
	for entry, want := range map[journalEntry]bool{
		{PID: 9, UID: "0", Transport: "syslog", Program: "/usr/sbin/sshd"}:                          true,
		{PID: 9, UID: "0", Transport: "syslog", Program: "/usr/lib/openssh/sshd-session (deleted)"}: true,
		{PID: 9, UID: "0", Transport: "syslog"}:                                                     true,
		{PID: 9, UID: "1000", Transport: "syslog", Program: "/usr/sbin/sshd"}:                       false,
		{PID: 9, UID: "0", Transport: "stdout", Program: "/usr/sbin/sshd"}:                          false,
		{PID: 9, UID: "0", Transport: "syslog", Program: "/usr/bin/sudo"}:                           false,
	} {
		if entry.fromSSHD() != want {
			t.Errorf("%+v: want %v", entry, want)
		}
	}
}
