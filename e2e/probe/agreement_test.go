package probe_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/operator/fleet"
)

func TestCheckAgreesWithSSH(t *testing.T) {
	t.Parallel()
	released := lab.FirstRelease(t).Deb(t, "lanyard")
	accesslab.InstallGuard(t)
	n := node{Host: lab.NewWorker(t), operator: accesslab.NewUser(t, "lanyard-operator")}
	n.InstallDeb(t, released)
	n.Run(t, "lanyard enable")
	alice, ecdsa, rsa, authority := newKey(t, "ed25519"), newKey(t, "ecdsa"), newKey(t, "rsa"), newKey(t, "ed25519")
	n.grant(t, "team", strings.Join([]string{alice.Public, ecdsa.Public, rsa.Public, "cert-authority " + authority.Public}, "\n"))

	t.Run("a released agent", func(t *testing.T) {
		n.expect(t, alice, fleet.Unknown, "too old to try a login")
		// This question is longer than the agent repeats, and must leave it confirming grants.
		n.expect(t, certify(t, authority), fleet.Unknown, "too old to try a login")
		n.grant(t, "later", newKey(t, "ed25519").Public)
		n.expect(t, newKey(t, "ed25519"), fleet.No, "no grant names this key")
	})
	n.InstallPackage(t)
	t.Run("a healthy node", func(t *testing.T) {
		n.agrees(t, alice, fleet.Yes, "sshd is the one way in")
		n.agrees(t, rsa, fleet.Yes)
		if finding, said := n.check(t); len(finding.Warnings) != 1 || len(finding.Trials) != 1 || finding.Trials[0].Address != n.Addr+":22" {
			t.Errorf("want one trial at the Node's address, and one warning: %+v: %s", finding.Trials, said)
		}
	})
	t.Run("FIPS algorithms", func(t *testing.T) {
		n.configure(t, read(t, "testdata/fips.conf"))
		n.agrees(t, alice, fleet.No, "PubkeyAcceptedAlgorithms")
		n.agrees(t, ecdsa, fleet.Yes)
		n.agrees(t, rsa, fleet.Yes)
	})
	t.Run("Ed25519 alone, and one try", func(t *testing.T) {
		n.configure(t, "PubkeyAcceptedAlgorithms ssh-ed25519\nMaxAuthTries 1")
		n.agrees(t, alice, fleet.Yes)
		n.agrees(t, ecdsa, fleet.No, "PubkeyAcceptedAlgorithms")
	})
	t.Run("one RSA algorithm alone", func(t *testing.T) {
		n.configure(t, "PubkeyAcceptedAlgorithms rsa-sha2-512")
		n.agrees(t, rsa, fleet.Yes)
	})
	t.Run("RevokedKeys", func(t *testing.T) {
		n.WriteFile(t, "/etc/ssh/revoked", alice.Public+"\n", 0o644)
		n.configure(t, "RevokedKeys /etc/ssh/revoked")
		n.agrees(t, alice, fleet.No, "RevokedKeys")
		n.Feed(t, rsa.Public+"\n"+authority.Public, "cat >/run/keys; ssh-keygen -k -f /etc/ssh/revoked /run/keys")
		n.agrees(t, rsa, fleet.No, "RevokedKeys")
		n.agrees(t, certify(t, authority), fleet.No, "RevokedKeys")
		n.agrees(t, alice, fleet.Yes)
	})
	t.Run("a setting that nothing reads", func(t *testing.T) {
		n.configure(t, "RequiredRSASize 4096")
		n.agrees(t, rsa, fleet.No, "its log says", "key length")
	})
	t.Run("pam_access", func(t *testing.T) {
		n.change(t, "sed -i '1i account required pam_access.so' /etc/pam.d/sshd; echo -:ALL:ALL >/etc/security/access.conf", "sed -i 1d /etc/pam.d/sshd")
		n.agrees(t, alice, fleet.No, "refuses the account", "pam_access")
		n.Run(t, "sed -i '1i +:lanyard:10.99.0.1' /etc/security/access.conf")
		n.expect(t, alice, fleet.Unknown, "may admit other addresses")

		n.WriteFile(t, "/etc/security/access.conf", "+:(lanyard):10.99.0.0/255.255.255.0\n-:ALL:ALL\n", 0o644)
		n.agrees(t, alice, fleet.Yes)
		for _, rules := range []string{"-:root,lanyard:10.99.0.1", "+:ALL:" + n.Addr + "\n-:ALL EXCEPT root:ALL"} {
			n.WriteFile(t, "/etc/security/access.conf", rules+"\n", 0o644)
			n.agrees(t, alice, fleet.Unknown, "may refuse lanyard from your address, 10.99.0.1")
		}
	})
	t.Run("a session that runs nothing", func(t *testing.T) {
		n.configure(t, "ForceCommand echo Closed for maintenance")
		n.agrees(t, alice, fleet.No, "runs no command", "Closed for maintenance")
	})
	t.Run("a program cut short", func(t *testing.T) {
		n.change(t, "mv /usr/bin/lanyard /usr/bin/whole; head -c 100000 /usr/bin/whole >/usr/bin/lanyard; chmod 755 /usr/bin/lanyard", "mv /usr/bin/whole /usr/bin/lanyard")
		n.agrees(t, alice, fleet.No, "its key command fails")
	})
	t.Run("an option that sshd refuses", func(t *testing.T) {
		key := newKey(t, "ed25519")
		options, _, _ := strings.Cut(read(t, "testdata/permitopen-typo.pub"), " ")
		lab.Kubectl(t, "annotate", "node", n.Name, "ssh.lanyard.dev/typo="+options+" "+key.Public)
		defer lab.Kubectl(t, "annotate", "node", n.Name, "ssh.lanyard.dev/typo-")
		n.agrees(t, key, fleet.No)
	})
	t.Run("sshd on loopback alone", func(t *testing.T) {
		n.configure(t, "ListenAddress 127.0.0.1")
		n.expect(t, alice, fleet.No, "answers only on loopback")
	})
	t.Run("sudo", func(t *testing.T) {
		n.change(t, "echo 'lanyard ALL=(ALL) ALL' >/etc/sudoers.d/zzz", "rm /etc/sudoers.d/zzz")
		n.agrees(t, alice, fleet.Yes, "cannot become root", "a password is required")
		n.Run(t, "echo 'Defaults requiretty' >/etc/sudoers.d/zzz")
		if _, said := n.check(t); strings.Contains(said, "root") {
			t.Error(said)
		}
	})
	t.Run("no path from here", func(t *testing.T) {
		const rule = " INPUT -s 10.99.0.1 -p tcp --dport 22 -j REJECT"
		n.change(t, "iptables -I"+rule, "iptables -D"+rule)
		n.expect(t, alice, fleet.Yes, "no path from here to sshd", "Connection refused")
	})
	t.Run("a grant for other addresses", func(t *testing.T) {
		key := newKey(t, "ed25519")
		n.grant(t, "office", `from="10.99.0.1" `+key.Public)
		n.agrees(t, key, fleet.Yes, "admits only from 10.99.0.1")
		n.grant(t, "office", `from="192.0.2.1" `+key.Public)
		n.agrees(t, key, fleet.No, "not from here")
	})
	t.Run("sshd refuses the caller alone", func(t *testing.T) {
		n.configure(t, "Match Address 10.99.0.1\nDenyUsers lanyard")
		n.agrees(t, alice, fleet.No, "from your address, 10.99.0.1", "DenyUsers")
	})
	t.Run("hosts.deny", func(t *testing.T) {
		n.change(t, "echo 'sshd: ALL EXCEPT 10.99.0.1' >>/etc/hosts.deny", "sed -i /^sshd/d /etc/hosts.deny")
		n.expect(t, alice, fleet.Unknown, "hosts.allow", "may admit other addresses")
	})
	t.Run("a second factor", func(t *testing.T) {
		n.configure(t, "Match User lanyard\nPasswordAuthentication yes\nAuthenticationMethods publickey,password")
		n.agrees(t, alice, fleet.Unknown, "wants a second factor")
	})
	t.Run("a cache that the key command cannot read", func(t *testing.T) {
		const cache = " /var/lib/lanyard/.ssh"
		n.change(t, "systemctl stop lanyard; chmod 700"+cache, "chmod 755"+cache+"; systemctl start lanyard")
		for _, chained := range []string{"", " -- /usr/bin/true"} {
			n.Try(t, "runuser -u lanyard-keys -- lanyard authorized-keys lanyard"+chained)
		}
		lab.Eventually(t, "both errors in the journal", func() error {
			return n.Try(t, `test "$(journalctl -t lanyard | grep -c 'key command failed.*permission denied')" = 2`).Err()
		})
	})
	t.Run("certificates", func(t *testing.T) { n.certificates(t, authority) })
	t.Run("leaves nothing", func(t *testing.T) { n.leavesNothing(t, alice) })
	t.Run("spares the node's address", func(t *testing.T) { n.sparesAddress(t, alice) })
	t.Run("two callers at once", func(t *testing.T) {
		other := make(chan lab.Result)
		go func() { other <- n.operator.Try("check", "--key", rsa.Path+".pub", n.Name) }()
		defer func() { accesslab.Expect(t, <-other, 0) }()
		n.expect(t, alice, fleet.Yes)
	})
	t.Run("rescue SSH", func(t *testing.T) {
		accesslab.Expect(t, n.Try(t, "lanyard enable --rescue"), 0, "logged in as lanyard at sshd", "logged in as lanyard at rescue SSH")
		accesslab.Await(t, "rescue SSH in the receipt", `"rescue":{`, "get", "node", n.Name, "-o", `jsonpath={.metadata.annotations.status\.lanyard\.dev/agent}`)
		if finding, said := n.check(t, "--key", certify(t, authority).Path+"-cert.pub"); said != "" || len(finding.Trials) != 2 {
			t.Errorf("want two ways in, and no warning: %+v", finding)
		}
		n.change(t, "sed -i '1i account required pam_deny.so' /etc/pam.d/sshd", "sed -i 1d /etc/pam.d/sshd")
		n.expect(t, alice, fleet.Yes, "only through rescue SSH", "refuses the account")
		accesslab.Expect(t, n.Try(t, "lanyard doctor"), 1, "BLOCKING login-failed", "logged in as lanyard at rescue SSH")
		if got := n.Try(t, "lanyard enable"); !strings.Contains(got.Stderr, "BLOCKING login-failed") {
			t.Errorf("enable misses that PAM refuses everyone: %v", got)
		}
	})
}

func certify(t *testing.T, authority lab.Key, options ...string) lab.Key {
	t.Helper()
	key := newKey(t, "ed25519")
	args := append([]string{"-s", authority.Path, "-I", "test", "-n", "lanyard", "-V", "-5m:+1h"}, options...)
	accesslab.Expect(t, lab.Capture(exec.Command("ssh-keygen", append(args, key.Path+".pub")...)), 0)
	return key
}

func (n node) certificates(t *testing.T, authority lab.Key) {
	n.agrees(t, certify(t, authority), fleet.Yes)
	n.agrees(t, certify(t, authority, "-O", "critical:unheard-of@example.test"), fleet.No, "unknown critical option")
	n.agrees(t, certify(t, authority, "-O", "source-address=192.0.2.0/24"), fleet.No, "source-address")
	n.agrees(t, certify(t, authority, "-O", "source-address="+n.Addr), fleet.No, "source-address")
	n.agrees(t, certify(t, authority, "-O", "source-address=10.99.0.1"), fleet.Yes)

	forcing := newKey(t, "ed25519")
	n.grant(t, "forcing", `cert-authority,command="echo in" `+forcing.Public)
	n.agrees(t, certify(t, forcing, "-O", "force-command=id"), fleet.No, "forces another command")
	n.agrees(t, certify(t, forcing, "-O", "force-command=echo in"), fleet.Yes)

	forged := certify(t, authority)
	parsed, _, _, _, err := ssh.ParseAuthorizedKey([]byte(read(t, forged.Path+"-cert.pub")))
	certificate, ok := parsed.(*ssh.Certificate)
	if !ok {
		t.Fatal(err)
	}
	certificate.KeyId = "another"
	if err := os.WriteFile(forged.Path+"-cert.pub", ssh.MarshalAuthorizedKey(certificate), 0o600); err != nil {
		t.Fatal(err)
	}
	n.agrees(t, forged, fleet.No, "signature")

	n.configure(t, "CASignatureAlgorithms ecdsa-sha2-nistp256")
	n.agrees(t, certify(t, authority), fleet.No, "sshd rejects the key")
}
