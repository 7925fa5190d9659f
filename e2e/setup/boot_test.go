package setup

import (
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/lab"
)

const stalled = "test -e /run/nologin; systemctl list-jobs | grep -q 'stall.service *start *running'"

// stall reboots into a boot that waits, before the named unit, until /run/go-on exists.
func (m machine) stall(t *testing.T, before string) {
	t.Helper()
	m.WriteFile(t, "/etc/systemd/system/stall.service", "[Unit]\nDefaultDependencies=no\nAfter=systemd-tmpfiles-setup.service\nBefore="+before+"\nWants="+before+
		"\n[Service]\nType=oneshot\nExecStart=/bin/sh -c 'until test -e /run/go-on; do sleep 0.3; done'\n[Install]\nWantedBy=multi-user.target\n", 0o644)
	m.Run(t, "systemctl enable stall.service")
	m.PowerCut(t)
	m.PowerOn(t)
	lab.Eventually(t, "the boot to stall", func() error { return m.Try(t, stalled).Err() })
}

func (m machine) awaitGrants(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "a login by grant", func() error { return m.SSH(t, m.granted, "lanyard", "sudo -n true").Err() })
	m.refuses(t, m.stranger, "lanyard")
}

func (m machine) isStalled(t *testing.T) {
	t.Helper()
	m.Run(t, stalled)
}

func (m machine) finishBoot(t *testing.T) {
	t.Helper()
	m.Run(t, "touch /run/go-on; systemctl is-system-running --wait")
	lab.Eventually(t, "the end of lanyard-boot", func() error {
		return m.Try(t, `test "$(systemctl show --value -p ActiveState lanyard-boot)" = inactive`).Err()
	})
}

func TestStalledBoot(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	alices := lab.NewKey(t)
	m.Run(t, authorize("alice", alices)+"; echo 'boot-grace: 1s' >>/etc/lanyard/config.yaml; lanyard enable")

	for _, before := range []string{"systemd-user-sessions.service", "network.target", "sysinit.target"} {
		t.Run("before "+before, func(t *testing.T) {
			m.stall(t, before)
			m.awaitGrants(t)
			if result := m.SSH(t, alices, "alice", "true"); result.OK() || !strings.Contains(result.Stderr, "System is booting up") {
				t.Errorf("pam_nologin no longer holds for others: %v", result)
			}
			m.isStalled(t)
		})
	}
	t.Run("the administrator's own nologin still holds", func(t *testing.T) {
		m.Run(t, "echo closed for repairs >/etc/nologin")
		defer m.Run(t, "rm /etc/nologin")
		if result := m.SSH(t, m.granted, "lanyard", "true"); result.OK() || !strings.Contains(result.Stderr, "closed for repairs") {
			t.Error(result)
		}
	})
	t.Run("a rule that the site adds beside ours is not skipped", func(t *testing.T) {
		m.Run(t, "sed -i '/^account substack/a account required pam_deny.so' /etc/pam.d/sshd")
		defer m.Run(t, "sed -i /pam_deny/d /etc/pam.d/sshd")
		if result := m.SSH(t, m.granted, "lanyard", "true"); result.Code != 255 {
			t.Error(result)
		}
	})
	t.Run("all is as usual once the boot ends", func(t *testing.T) {
		m.finishBoot(t)
		m.awaitGrants(t)
		m.admits(t, alices, "alice")
	})
	t.Run("an sshd that cannot start early still starts in its turn", func(t *testing.T) {
		m.WriteFile(t, "/etc/systemd/system/ssh.service.d/late.conf", "[Service]\nRestart=no\nExecStartPre=/bin/test -e /run/go-on\n", 0o644)
		defer m.Run(t, "rm -r /etc/systemd/system/ssh.service.d")
		m.stall(t, "network.target")
		lab.Eventually(t, "a failed early start", func() error {
			return m.Try(t, "journalctl -b -u lanyard-boot --since @$(stat -c %Y /run/nologin) | grep -q 'cannot start yet'").Err()
		})
		m.finishBoot(t)
		m.awaitGrants(t)
	})
	t.Run("socket activation", func(t *testing.T) {
		m.Run(t, "systemctl disable ssh.service; systemctl enable ssh.socket")
		m.stall(t, "sysinit.target")
		m.awaitGrants(t)
		m.isStalled(t)
		m.finishBoot(t)
		m.awaitGrants(t)
	})
}
