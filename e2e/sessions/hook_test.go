package sessions_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/loginlab"
	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/node/nodestatus"
)

func TestSessionsWithoutTheLog(t *testing.T) {
	t.Parallel()
	n := loginlab.NewNode(t, `echo "rescue-logins: [lanyard, root]" >> /etc/lanyard/config.yaml
		`+enable+` --login root
		echo 'SSHD_OPTS=-e' > /etc/default/ssh; systemctl restart ssh`)
	grant := func(name string) lab.Key {
		key := lab.NewKey(t)
		n.Grant(t, name+`=login="lanyard,root" `+key.Public)
		return key
	}
	open := func(t *testing.T, key lab.Key) sessions {
		return sessions{n.SSHD.Open(t, key, "lanyard"), n.SSHD.Open(t, key, "root")}
	}
	bob := grant("bob")
	bystanders := open(t, bob)

	t.Run("who shows its own session at once", func(t *testing.T) {
		key := grant("self")
		for _, server := range n.Servers() {
			for _, login := range []string{"lanyard", "root"} {
				var listed []nodestatus.Session
				got := server.Run(key, login, "lanyard who -o json")
				if err := json.Unmarshal([]byte(got.Stdout), &listed); err != nil {
					t.Fatal(got)
				}
				if own := listed[len(listed)-1]; own.Grant != "self" || own.Login != login || own.Server != server.Name ||
					own.Fingerprint != key.Fingerprint || !strings.HasPrefix(own.Source, lab.Addr+":") {
					t.Errorf("%s on %s: %+v", login, server.Name, listed)
				}
			}
		}
	})

	t.Run("a revocation ends them, and they are on the record", func(t *testing.T) {
		alice := grant("alice")
		all := open(t, alice)
		accesslab.Admin(t).Must(t, "revoke", "alice", n.Name)
		if who := n.Run(t, "lanyard who"); strings.Contains(who, alice.Fingerprint) {
			t.Errorf("revoke returned before the sessions had ended:\n%s", who)
		}
		all.awaitEnd(t)
		awaitAudit(t, n, 1, entry{alice.Fingerprint, "root", lab.Addr, "revoked"}, "LANYARD_EVENT=logout", "LANYARD_GRANT=alice", "LANYARD_LOGIN=root")
	})

	t.Run("also those opened while journald was stopped", func(t *testing.T) {
		erin := grant("erin")
		const journald = "systemd-journald.socket systemd-journald-dev-log.socket systemd-journald.service"
		n.Run(t, "systemctl stop "+journald)
		all := open(t, erin)
		n.Run(t, "systemctl start "+journald)
		n.Grant(t, "erin-")
		all.awaitEnd(t)
	})

	t.Run("with no agent and no room", func(t *testing.T) {
		authority := lab.NewKey(t)
		n.Grant(t, `ca=cert-authority,login="lanyard,root" `+authority.Public)
		n.Run(t, `systemctl stop lanyard
			mount -t tmpfs -o size=4k,mode=700 full /run/lanyard/sshd-logins; head -c 4096 /dev/zero > /run/lanyard/sshd-logins/filler`)
		all := open(t, loginlab.Certify(t, authority, "carol@example.com", "-n", "lanyard,root"))
		n.Run(t, "! ls /run/lanyard/sshd-logins | grep ^note || exit 1; systemctl start lanyard")
		for _, s := range loginlab.AwaitWho(t, n.Host, "ca", 2) {
			if s.CertificateID != "carol@example.com" || s.Authority != authority.Fingerprint {
				t.Errorf("who lists %+v", s)
			}
		}
		n.Grant(t, "ca-")
		all.awaitEnd(t)
		n.Run(t, "umount /run/lanyard/sshd-logins; systemctl restart lanyard")
	})

	lab.Eventually(t, "the idle agent to have no child", func() error {
		return n.Try(t, "! ps -o args= --ppid $(systemctl show --value -p MainPID lanyard)").Err()
	})

	t.Run("a hook that hangs or is missing refuses nobody", func(t *testing.T) {
		// The hook's open of a pipe that nobody reads never returns.
		n.Run(t, "systemctl stop lanyard; cd /run/lanyard; mv sshd-logins kept; mkfifo sshd-logins")
		if got := n.SSHD.Run(bob, "lanyard", "true"); !got.OK() || got.Stderr != "" {
			t.Errorf("with a hook that hangs: %v", got)
		}
		n.Run(t, "cd /run/lanyard; rm sshd-logins; mv kept sshd-logins; systemctl start lanyard")
		for _, broken := range []string{"s,/usr/bin/lanyard,/nowhere,", "s,pam_exec.so,pam_none.so,"} {
			n.Run(t, fmt.Sprintf("sed -i '%s' /etc/pam.d/sshd-lanyard", broken))
			if got := n.SSHD.Run(bob, "lanyard", "true"); !got.OK() || got.Stderr != "" {
				t.Errorf("after %s: %v", broken, got)
			}
		}
	})

	t.Run("one that nothing tells of ends with the last grant that may be its own", func(t *testing.T) {
		n.Run(t, "sed -i /type=open_session/s/^.*$/'session optional pam_permit.so'/ /etc/pam.d/sshd-lanyard")
		for _, s := range bystanders {
			s.WantOpen(t)
		}
		n.Grant(t, "self-")
		unknown := open(t, grant("dave"))
		admin := accesslab.Admin(t)
		accesslab.Expect(t, admin.Try("revoke", "bob", n.Name), 1, "a session of lanyard cannot be identified", "a session of root cannot be identified")
		bystanders.awaitEnd(t)
		lab.Eventually(t, "the problem", func() error { return n.Try(t, "lanyard status | grep session-unidentified").Err() })
		unknown[0].WantOpen(t)
		accesslab.Expect(t, admin.Try("revoke", "dave", n.Name), 1, "a session of root cannot be identified")
		unknown[0].AwaitEnd(t)
		unknown[1].WantOpen(t) // a key file or a password may have opened it
	})

	t.Run("without PAM the log tells of a short session", func(t *testing.T) {
		frank := grant("frank")
		n.Run(t, "echo 'UsePAM no' > /etc/ssh/sshd_config.d/50-test.conf; : > /etc/default/ssh; systemctl restart ssh")
		for logins := 1; logins <= 2; logins++ {
			if got := n.SSHD.Run(frank, "lanyard", "true"); !got.OK() {
				t.Fatal(got)
			}
			if logins == 2 {
				n.Run(t, "systemctl start lanyard")
			}
			awaitAudit(t, n, logins, entry{frank.Fingerprint, "lanyard", lab.Addr, "closed"}, "LANYARD_EVENT=logout", "LANYARD_GRANT=frank")
			n.Run(t, "systemctl stop lanyard")
		}
		n.SSHD.Open(t, frank, "lanyard")
		accesslab.Expect(t, n.Try(t, "lanyard deny --local --key "+frank.Fingerprint), 1, "did not end, as the agent does not answer")
	})

	t.Run("without PAM a certificate's deadline and person are known", func(t *testing.T) {
		n.Run(t, "systemctl start lanyard")
		authority := lab.NewKey(t)
		n.Grant(t, "ca=cert-authority "+authority.Public)
		// The journal treats a message of over 4,096 bytes apart, and sshd's log escapes the name.
		principals := "lanyard" + strings.Repeat(",lanyard@a-node-with-a-name-as-long-as-this", 100)
		certify := func(end time.Time) lab.Key {
			return loginlab.Certify(t, authority, "zoë", "-n", principals, "-O", fmt.Sprintf("extension:%s=%d", admission.SessionUntilExtension, end.Unix()))
		}
		hour := time.Now().Add(time.Hour).Truncate(time.Second)
		lasting := n.SSHD.Open(t, certify(hour), "lanyard")
		if listed := loginlab.AwaitWho(t, n.Host, "ca", 1)[0]; !listed.Until.Equal(hour) || listed.User != "zoë" {
			t.Errorf("who lists %+v", listed)
		}
		n.Run(t, "systemctl stop lanyard; echo FingerprintHash md5 >>/etc/ssh/sshd_config.d/50-test.conf; systemctl restart ssh")
		overdue := n.SSHD.Open(t, certify(time.Now()), "lanyard")
		n.Run(t, "systemctl start lanyard")
		overdue.AwaitEnd(t)
		lasting.WantOpen(t)
		accesslab.Admin(t).Must(t, "revoke", "--user", "zoë", n.Name)
		lasting.AwaitEnd(t)
	})
}
