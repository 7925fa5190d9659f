package setup

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
)

// TestDoctor holds each finding against a real login: it is blocking exactly if that fails.
func TestDoctor(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.Run(t, "lanyard enable --login deploy")
	const (
		reload = "; systemctl reset-failed; systemctl restart ssh"
		first  = "/etc/ssh/sshd_config.d/00-first.conf"
		unset  = "rm " + first + reload
		cache  = "/var/lib/lanyard/.ssh/grants"
	)
	set := func(lines string) string { return "printf '" + lines + "\\n' >" + first + reload }
	for _, c := range []struct{ code, mentions, login, fault, mend string }{
		{"path-mode", "/usr/bin", "lanyard", "chgrp alice /usr/bin; chmod g+w /usr/bin", "chgrp root /usr/bin"},
		{"path-mode", "mode 0750", "lanyard", "chmod 750 /var/lib", "chmod 755 /var/lib"},
		{"rival-command", "/bin/true", "deploy", set(`Match all\nAuthorizedKeysCommand /bin/true\nAuthorizedKeysCommandUser nobody`), unset},
		{"login-not-confined", "AuthorizedKeysFile", "lanyard", set(`Match all\nAuthorizedKeysFile .ssh/keys`), unset},
		{"login-not-allowed", "AllowUsers", "lanyard", set("AllowUsers alice de*"), unset},
		{"login-not-allowed", "AllowGroups", "deploy", set("AllowGroups lanyard"), unset},
		{"login-not-allowed", "DenyUsers", "lanyard", set("DenyUsers l?nyard"), unset},
		{"keys-refused", "PubkeyAuthentication", "deploy", set("PubkeyAuthentication no"), unset},
		{"sshd-config-invalid", "for lanyard", "lanyard", "echo AuthenticationMethods any >>/etc/ssh/sshd_config" + reload, "lanyard enable"},
		{"keys-refused", "RevokedKeys", "lanyard", set("RevokedKeys /nowhere"), unset},
		{"not-enabled", "does not ask", "lanyard", "rm /etc/ssh/sshd_config.d/00-lanyard.conf" + reload, "lanyard enable"},
		{"account-locked", "expired", "lanyard", "chage -E 1 lanyard", "lanyard enable"},
		{"account-locked", "password", "deploy", "chage -d 0 deploy", "chage -d -1 -M -1 deploy"},
		{"account-locked", "without PAM", "deploy", "usermod -L deploy; " + set("UsePAM no"), "usermod -p '*' deploy; " + unset},
		{"account-shell", "nologin", "deploy", "usermod -s /usr/sbin/nologin deploy", "usermod -s /bin/sh deploy"},
		{"account-missing", "lanyard-keys", "lanyard", "userdel lanyard-keys", "lanyard enable"},
		{"account-missing", "/etc/shadow", "lanyard", "sed -i /^lanyard:/d /etc/shadow", "lanyard enable"},
		{"account-ageing", "maximum age", "lanyard", "chage -M 60 -I 30 lanyard", "lanyard enable"},
		{"home-missing", "/home/lanyard", "lanyard", "rm -r /home/lanyard", "lanyard enable"},
		{"sudo-missing", "changed", "lanyard", ": >/etc/sudoers.d/zz-lanyard", "lanyard enable"},
		{"sudo-missing", "ignores", "lanyard", "chmod 666 /etc/sudoers.d/zz-lanyard", "lanyard enable"},
		{"boot-lockout", "out of date", "lanyard", ": >/etc/pam.d/sshd-lanyard", "lanyard enable"},
		{"nologin", "/etc/nologin", "lanyard", "touch /etc/nologin", "rm /etc/nologin"},
		{"boot-lockout", "pam_nologin", "lanyard", "sed -i /pam_nologin/d /etc/pam.d/sshd", "lanyard enable"},
		{"pam-rules-missing", "sshd-lanyard", "lanyard", "rm /etc/pam.d/sshd-lanyard", "lanyard enable"},
		{"wrong-cache", "/var/lib/lanyard/new", "lanyard", "echo 'state-dir: /var/lib/lanyard/new' >>/etc/lanyard/config.yaml; systemctl restart lanyard; rm " + cache,
			"sed -i /state-dir/d /etc/lanyard/config.yaml; lanyard enable"},
		{"sudo-missing", "does not honour", "lanyard", "sed -i 's/^@includedir/# &/' /etc/sudoers", "sed -i 's/^# @includedir/@includedir/' /etc/sudoers"},
		{"sshd-config-invalid", "00-first.conf", "lanyard", "echo Nonsense yes >" + first, "rm " + first},
		{"sshd-down", "not running", "lanyard", "systemctl stop ssh", "true" + reload},
		{"sshd-down", "masked", "lanyard", "systemctl mask --now ssh", "systemctl unmask ssh" + reload},
		{"config-invalid", "nonsense", "lanyard", "echo 'nonsense: 1' >>/etc/lanyard/config.yaml", "sed -i /nonsense/d /etc/lanyard/config.yaml"},
		{"agent-down", "not running", "lanyard", "systemctl stop lanyard", "true"},
		{"credential-unusable", "kubelet.conf", "lanyard", "mkdir -p /etc/kubernetes; echo '{' >/etc/kubernetes/kubelet.conf", "rm /etc/kubernetes/kubelet.conf"},
		{"path-mode", "admits nobody", "lanyard", "chown alice " + cache, "rm " + cache + "; lanyard enable"},
	} {
		t.Run(c.code+" "+c.mentions, func(t *testing.T) {
			m.Run(t, c.fault)
			defer m.Run(t, c.mend)
			problem, err := find(m.problems(t), c.code)
			if err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(problem.Message, c.mentions) || problem.Remedy == "" {
				t.Errorf("want a remedy, and a word of %q: %+v", c.mentions, problem)
			}
			if result := m.SSH(t, m.granted, c.login, "true"); result.OK() == problem.Blocking {
				t.Errorf("doctor says %+v, but the login ends with %v", problem, result)
			}
		})
	}
	m.isHealthy(t)
	m.honoursGrants(t)
}

func (m machine) awaitReceipt(t *testing.T, what string, check func(receipt.Receipt) bool) (found receipt.Receipt) {
	t.Helper()
	lab.Eventually(t, what, func() (err error) {
		var node kube.Node
		if err := json.Unmarshal([]byte(lab.Kubectl(t, "get", "node", m.Name, "-o", "json")), &node); err != nil {
			return err
		}
		if found, err = receipt.Of(node.Meta); err == nil && !check(found) {
			err = fmt.Errorf("the receipt is %+v", found)
		}
		return err
	})
	return found
}

func (m machine) ask(t *testing.T, nonce string) receipt.Receipt {
	t.Helper()
	lab.Kubectl(t, "annotate", "--overwrite", "node", m.Name, receipt.AskAnnotation+"="+nonce)
	return m.awaitReceipt(t, "the nonce", func(r receipt.Receipt) bool { return r.Nonce == nonce })
}

func TestReceiptTellsOfSSHD(t *testing.T) {
	t.Parallel()
	m := prepare(t, lab.NewWorker(t))
	m.WriteFile(t, "/usr/local/bin/getent", `#!/bin/sh
if [ "$*" = 'shadow deploy' ] && [ -e /run/slow ] && grep -q lanyard.service /proc/self/cgroup; then sleep 3; fi
exec /usr/bin/getent "$@"
`, 0o755)
	enable := func(t *testing.T) {
		m.Run(t, "touch /run/slow; lanyard enable --login deploy; rm /run/slow")
		accesslab.Expect(t, accesslab.Admin(t).Try("known-hosts", m.Name), 0, strings.Fields(m.HostKey(t))[1])
	}

	t.Run("the host keys are known once enable has ended, though the agent is slow", enable)
	t.Run("and so are those of a reinstalled machine, whose Node has its old ones", func(t *testing.T) {
		m.Run(t, "systemctl stop lanyard")
		old := m.awaitReceipt(t, "a receipt", func(r receipt.Receipt) bool { return len(r.SSH.HostKeys) > 0 })
		old.SSH.HostKeys = []string{lab.NewKey(t).Public}
		lab.Kubectl(t, "annotate", "--overwrite", "--as=system:node:"+m.Name, "--as-group=system:nodes", "node", m.Name, receipt.Annotation+"="+old.Encode())
		enable(t)
	})
	t.Run("ports and host keys, from inside the hardened unit", func(t *testing.T) {
		r := m.ask(t, "first")
		if !slices.Equal(r.SSH.Ports, []int{22}) || len(r.SSH.HostKeys) != 2 || !slices.Contains(r.SSH.HostKeys, m.HostKey(t)) || len(r.Problems) > 0 {
			t.Errorf("%+v", r)
		}
		m.Run(t, "lanyard doctor")
	})
	t.Run("a nonce is answered with fresh findings", func(t *testing.T) {
		m.Run(t, "chage -E 1 deploy")
		if p, err := find(m.ask(t, "second").Problems, "account-locked"); err != nil || !p.Blocking || p.Login != "deploy" {
			t.Error(p, err)
		}
		m.Run(t, "chage -E -1 deploy")
		if r := m.ask(t, "third"); len(r.Problems) > 0 {
			t.Errorf("%+v", r.Problems)
		}
	})
	t.Run("neither a restart nor an inspection that finds the same writes", func(t *testing.T) {
		m.WriteFile(t, "/usr/local/bin/getent", "#!/bin/sh\n[ \"$*\" != 'shadow deploy' ] || echo >>/run/lanyard/inspections\nexec /usr/bin/getent \"$@\"\n", 0o755)
		m.Run(t, "echo 'inspect-every: 1s' >>/etc/lanyard/config.yaml; systemctl restart lanyard")
		lab.Eventually(t, "three inspections", func() error { return m.Try(t, "test $(wc -l </run/lanyard/inspections) -ge 3").Err() })
		if writes := m.Run(t, "curl -s 127.0.0.1:9922/metrics | grep '^lanyard_receipt_writes_total'"); !strings.HasSuffix(writes, " 0") {
			t.Error(writes)
		}
	})
	t.Run("a socket's ports are found unasked", func(t *testing.T) {
		m.WriteFile(t, "/etc/systemd/system/ssh.socket.d/port.conf", "[Socket]\nListenStream=\nListenStream=127.0.0.1:2201\nListenStream=2200\n", 0o644)
		m.Run(t, "systemctl disable --now ssh.service; systemctl enable --now ssh.socket")
		m.awaitReceipt(t, "the socket's ports", func(r receipt.Receipt) bool { return slices.Equal(r.SSH.Ports, []int{2200, 2201}) })
	})
	t.Run("a ruined configuration loses no host key", func(t *testing.T) {
		m.Run(t, "echo Nonsense yes >>/etc/ssh/sshd_config; systemctl restart lanyard")
		r := m.ask(t, "fourth")
		if _, err := find(r.Problems, "sshd-config-invalid"); err != nil || !slices.Contains(r.SSH.HostKeys, m.HostKey(t)) {
			t.Errorf("%+v", r)
		}
	})
	t.Run("disable withdraws the receipt, even so", func(t *testing.T) {
		m.Run(t, "lanyard disable; test ! -e /etc/ssh/sshd_config.d/00-lanyard.conf")
		if node := lab.Kubectl(t, "get", "node", m.Name, "-o", "jsonpath={.metadata.annotations}"); strings.Contains(node, receipt.Annotation) {
			t.Error(node)
		}
	})
}
