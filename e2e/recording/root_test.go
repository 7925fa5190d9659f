package recording_test

import (
	"testing"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
)

const (
	forcedOnly  = "PermitRootLogin forced-commands-only"
	restartSSHD = "\nsystemctl reset-failed ssh; systemctl restart ssh\n"
	rootIsBare  = "grep -qx root /var/lib/lanyard/.ssh/record"
)

// forcedCommandsOnly must not take the recorder's command= for one of the grant's.
func (n node) forcedCommandsOnly(t *testing.T) {
	plain, forced := lab.NewKey(t), lab.NewKey(t)
	n.Run(t, `cp /etc/lanyard/config.yaml /root/config.yaml; lanyard enable --login app --login root
		cp /etc/ssh/sshd_config /etc/default/ssh /var/lib/lanyard/.ssh/record /root`)
	const restore = "cp /root/sshd_config /etc/ssh; cp /root/ssh /etc/default; cp /root/record /var/lib/lanyard/.ssh\n"
	defer n.Run(t, restore+restartSSHD+"cp /root/config.yaml /etc/lanyard/config.yaml; lanyard enable")
	n.Grant(t, `plain=login="root" `+plain.Public, `backup=login="root",command="echo forced" `+forced.Public)
	accesslab.Expect(t, n.SSHD.Run(plain, "root", "echo in", "-tt"), 0, notice+"in")

	n.Run(t, "sed -i '1i "+forcedOnly+"' /etc/ssh/sshd_config"+restartSSHD)
	lab.Eventually(t, "the agent to notice", func() error { return n.Try(t, rootIsBare).Err() })
	accesslab.Expect(t, n.SSHD.Run(plain, "root", "echo in"), 255) // sshd takes the key, and then hangs up
	lab.Eventually(t, "sshd's reason", func() error {
		return n.Try(t, "journalctl -q | grep 'ROOT LOGIN REFUSED'").Err()
	})
	want(t, n.SSHD.Run(forced, "root", "id"), lab.Result{Stdout: "forced\n"})
	accesslab.Expect(t, n.Try(t, "lanyard enable"), 0, "only the connections of root")

	n.Run(t, "systemctl stop lanyard")
	under := func(criteria string) string {
		return `printf '%s\n' 'Match ` + criteria + `' '` + forcedOnly + `' >>/etc/ssh/sshd_config`
	}
	elsewhere := under("Address 198.51.100.1")
	const typo = "echo 'Typo yes' >>/etc/ssh/sshd_config"
	for _, c := range []struct {
		name, change string
		// refusals is how many of two sessions in a row are refused.
		refusals int
	}{
		{"for this caller", under("Address "+lab.Addr) + restartSSHD, 2},
		{"for another", elsewhere + restartSSHD, 0},
		{"by a flag", "echo 'SSHD_OPTS=-oPermitRootLogin=forced-commands-only' >/etc/default/ssh" + restartSSHD, 2},
		{"spelled oddly", "sed -i '1i =" + forcedOnly + "' /etc/ssh/sshd_config" + restartSSHD, 2},
		{"by the caller's name", "sed -i '1i UseDNS yes' /etc/ssh/sshd_config\n" + under("Host test.lab") + restartSSHD, 2},
		{"nowhere, in a broken file", restartSSHD + typo, 0},
		{"for another, in a broken file", elsewhere + restartSSHD + typo, 1},
	} {
		t.Run("with no agent, set "+c.name, func(t *testing.T) {
			n.Run(t, restore+c.change)
			want(t, n.SSHD.Run(forced, "root", "id"), lab.Result{Stdout: "forced\n"})
			for attempt := range 2 {
				got := n.SSHD.Run(plain, "root", "echo in")
				switch {
				case attempt >= c.refusals:
					want(t, got, lab.Result{Stdout: "in\n"})
				case got.Code != 255 || got.Stdout != "":
					t.Errorf("session %d was not refused: %v", attempt, got)
				case attempt == 0:
					accesslab.Expect(t, got, 255, forcedOnly)
				}
			}
			if bare := n.Try(t, rootIsBare).OK(); bare != (c.refusals > 0) {
				t.Errorf("root is left to sshd alone: %t", bare)
			}
		})
	}
	t.Run("with no agent, set for another, in a broken file that cannot be acted on", func(t *testing.T) {
		const folder = " /var/lib/lanyard/.ssh"
		n.Run(t, restore+elsewhere+restartSSHD+typo+"; mount --bind -o ro"+folder+folder)
		defer n.Run(t, "umount"+folder)
		want(t, n.SSHD.Run(plain, "root", "echo in"), lab.Result{Stdout: "in\n"})
	})
}
