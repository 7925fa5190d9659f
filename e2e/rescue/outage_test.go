package rescue_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/loginlab"
)

const (
	ruinSSHD = "echo 'Ruined yes' > /etc/ssh/sshd_config; systemctl stop ssh"
	// These two are the manual's recipe for a full disk.
	makeRoom = "install -d -o lanyard -m 700 /run/ansible"
	inMemory = `{"ansible_remote_tmp": "/run/ansible", "ansible_python_interpreter": "env TMPDIR=/run/ansible python3"}`
)

func TestRescueWhenSSHDIsRuined(t *testing.T) {
	t.Parallel()
	lab.Debian(t, "ansible-core")
	n := loginlab.NewNode(t, enable, lab.OwnDisk)
	key, home := lab.NewKey(t), t.TempDir()
	n.Grant(t, "alice="+key.Public)
	run := func(program string, args ...string) lab.Result {
		cmd := exec.Command(program, args...)
		cmd.Env = append(os.Environ(), "HOME="+home, "XDG_CACHE_HOME=", "XDG_CONFIG_HOME=", "XDG_STATE_HOME=", "LC_ALL=C.UTF-8", "ANSIBLE_SSH_ARGS=-o KexAlgorithms=curve25519-sha256",
			"LANYARD_WAIT=2m", "LANYARD_API_TIMEOUT=1m")
		return lab.Capture(cmd)
	}
	inventory := run(lab.Binary(t, "lanyard"), "inventory", "--rescue", "-i", key.Path, n.Name)
	inventoryPath := filepath.Join(home, "inventory.yaml")
	if err := os.WriteFile(inventoryPath, []byte(inventory.Stdout), 0o600); err != nil || !inventory.OK() {
		t.Fatal(inventory, err)
	}
	play := func(text string, args ...string) {
		t.Helper()
		args = append([]string{"-i", inventoryPath, "-e", "text=" + text, lab.Source("e2e/rescue/testdata/playbook.yaml")}, args...)
		if err := run("ansible-playbook", args...).Err(); err != nil {
			t.Fatal(err)
		}
		wantOutput(t, n.Try(t, "stat -c %U /run/played; cat /run/played"), "root\n"+text)
	}
	playInMemory := func(text string, args ...string) {
		t.Helper()
		if err := run("ansible", "-i", inventoryPath, "all", "--become", "-m", "raw", "-a", makeRoom).Err(); err != nil {
			t.Fatal(err)
		}
		play(text, append(args, "-e", inMemory)...)
	}

	n.SSHD.Open(t, key, "lanyard") // for the playbook to end
	n.Run(t, ruinSSHD+"; sync")
	got := run(lab.Binary(t, "lanyard"), "ssh", n.Name, "--", "whoami; exit 5")
	if got.Stdout != "lanyard\n" || got.Code != 5 || !strings.Contains(got.Stderr, "falling back to rescue SSH") {
		t.Errorf("lanyard ssh: %v", got)
	}
	play("ruined")
	// The next boot never gets as far as ordinary services, let alone the network's being "online".
	n.WriteFile(t, "/etc/systemd/system/stall.service", "[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n[Service]\nType=oneshot\nExecStart=sleep infinity\n", 0o644)
	n.Run(t, "systemctl add-wants sysinit.target stall.service; sync")
	n.FillDisk(t)
	playInMemory("full", "-e", "logout=yes")

	n.CutOffFromAPI(t, lab.Reject)
	n.PowerCut(t)
	n.PowerOn(t)
	lab.Eventually(t, "rescue SSH", func() error { return n.Rescue.Run(key, "lanyard", "true").Err() })
	wantOutput(t, n.Try(t, "systemctl is-active sysinit.target dbus systemd-logind ssh | sort -u; ! echo x 2>/dev/null >/var/tmp/x"), "inactive")
	wantOutput(t, n.Rescue.Run(lab.NewKey(t), "lanyard", "true"), denied)
	playInMemory("rebooted")

	n.Rescue.Open(t, key, "lanyard", "-tt")
	loginlab.AwaitWho(t, n.Host, "alice", 1)
}

func TestRescueSessionsEndWhenRunIsFull(t *testing.T) {
	t.Parallel()
	n := loginlab.NewNode(t, "mkdir /run/lanyard; mount -t tmpfs -o size=64k,mode=755 tmpfs /run/lanyard; "+enable)
	key := lab.NewKey(t)
	n.Grant(t, "alice="+key.Public)
	n.Run(t, "! cat /dev/zero > /run/lanyard/filler")
	session := n.Rescue.Open(t, key, "lanyard")
	n.Grant(t, "alice-")
	session.AwaitEnd(t)
}
