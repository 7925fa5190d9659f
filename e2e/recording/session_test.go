package recording_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/e2e/accesslab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/loginlab"
	"lanyard.dev/lanyard/e2e/playbook"
	"lanyard.dev/lanyard/internal/recording"
)

func (n node) terminal(t *testing.T, w way) {
	// The character é is written in two halves.
	const command = `printf 'caf\303'; sleep 0.1; printf '\251\n\377'; echo err >&2; exit 7`
	got := w.Run(n.alice, w.login, command, "-tt", "-o", "LogLevel=ERROR")
	want(t, got, lab.Result{Stdout: notice + "café\r\n\xfferr\r\n", Code: 7})
	i := n.ended(t, w, command)
	if i.Kind != recording.KindTerminal || i.State != recording.StateFinished || *i.End.Status != 7 || i.Node != n.Name ||
		i.Grant != "alice" || i.Key != n.alice.Fingerprint || !strings.HasPrefix(i.Source, lab.Addr+":") {
		t.Errorf("got %+v, %+v", i, i.End)
	}
	wantIn(t, n.played(t, i.ID), "café\r\n\ufffderr")

	// Input that is there before the session starts is echoed once, and its end stays one.
	ahead := w.Command(n.alice, w.login, "tr a-z A-Z", "-tt")
	ahead.Stdin = strings.NewReader("ahead\n\x04")
	if got := lab.Capture(ahead); !got.OK() || strings.Count(got.Stdout, "ahead") != 1 || !strings.Contains(got.Stdout, "AHEAD") {
		t.Error(got)
	}
}

// A client can ask for what OpenSSH's cannot from a script: a resize, and a signal.
type client struct {
	*ssh.Session
	input  io.Writer
	output *bufio.Reader
}

func (n node) dial(t lab.T, w way, onTerminal bool) client {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
	private, err := os.ReadFile(n.alice.Path)
	check(err)
	signer, err := ssh.ParsePrivateKey(private)
	check(err)
	port, hostKey := ":22", n.HostKey(t)
	if w.Name == "rescue" {
		port, hostKey = ":2022", n.Run(t, "ssh-keygen -yf /var/lib/lanyard/private/rescue_host_ed25519_key")
	}
	known, _, _, _, err := ssh.ParseAuthorizedKey([]byte(hostKey))
	check(err)
	conn, err := ssh.Dial("tcp", n.Addr+port, &ssh.ClientConfig{
		User: w.login, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.FixedHostKey(known), HostKeyAlgorithms: []string{known.Type()},
	})
	check(err)
	limit := time.AfterFunc(lab.Patience, func() { _ = conn.Close() })
	t.Cleanup(func() { _, _ = limit.Stop(), conn.Close() })
	var c client
	c.Session, err = conn.NewSession()
	check(err)
	c.input, err = c.StdinPipe()
	check(err)
	output, err := c.StdoutPipe()
	check(err)
	if c.output = bufio.NewReader(output); onTerminal {
		check(c.RequestPty("xterm", 24, 80, nil))
	}
	return c
}

func (c client) expect(t lab.T, typed, text string) {
	t.Helper()
	_, _ = io.WriteString(c.input, typed)
	for seen := []byte{}; !bytes.HasSuffix(seen, []byte(text)); {
		b, err := c.output.ReadByte()
		if err != nil {
			t.Fatalf("no %q in %q: %v", text, seen, err)
		}
		seen = append(seen, b)
	}
}

func (n node) loginShell(t *testing.T, w way) {
	c := n.dial(t, w, true)
	if err := c.Shell(); err != nil {
		t.Fatal(err)
	}
	c.expect(t, "", notice)
	c.expect(t, `echo "$0 $SHELL ${SSH_ORIGINAL_COMMAND-none} $(stty size) $([ $SSH_TTY = $(tty) ] && echo own)"`+"\n",
		"-bash /bin/bash none 24 80 own")
	_ = c.WindowChange(50, 132)
	c.expect(t, `until [ "$(stty size)" = "50 132" ]; do sleep 0.05; done; echo re''sized`+"\n", "resized")
	c.expect(t, `read -rs -p "pass""word: " secret; echo "${#secret} letters"`+"\n", "password: ")
	c.expect(t, "hunter2\n", "7 letters")
	c.expect(t, "sh -c 'echo sle\"\"eping; exec sleep 600'\n", "sleeping")
	c.expect(t, "\x03", "^C")
	c.expect(t, "echo status $?\n", "status 130")
	_, _ = io.WriteString(c.input, "exit 3\n")
	if exit, ok := errors.AsType[*ssh.ExitError](c.Wait()); !ok || exit.ExitStatus() != 3 {
		t.Errorf("got %v", exit)
	}
	i := n.await(t, "the shell", func(i recording.Info) bool {
		return i.Server == w.Name && i.Login == w.login && i.Command == "" && i.State == recording.StateFinished
	})
	stored := n.stored(t, i.ID)
	if wantIn(t, stored, `"r","132x50"`, "7 letters"); strings.Contains(stored, "hunter2") {
		t.Error("a typed secret was stored")
	}
}

func (n node) streams(t *testing.T, w way) {
	data := make([]byte, 5<<20)
	_, _ = rand.Read(data)
	const command = "cat; echo err >&2; exit 42"
	cmd := w.Command(n.alice, w.login, command)
	cmd.Stdin = bytes.NewReader(data)
	if got := lab.Capture(cmd); got != (lab.Result{Stdout: string(data), Stderr: "err\n", Code: 42}) {
		t.Errorf("got %d bytes, %q and %d", len(got.Stdout), got.Stderr, got.Code)
	}
	i := n.ended(t, w, command)
	if e := i.End; i.Kind != recording.KindCommand || i.Size > 1024 || *e.Status != 42 ||
		e.BytesIn != 5<<20 || e.BytesOut != 5<<20 || e.BytesErr != 4 {
		t.Errorf("got %+v, %+v", i, e)
	}
	want(t, w.Run(n.alice, w.login, "(sleep 0.2; echo late) & cat; echo out", "-n"), lab.Result{Stdout: "out\nlate\n"})
	want(t, w.Run(n.alice, w.login, "nohup sleep 600 >/dev/null 2>&1 </dev/null &"), lab.Result{})
	// A lab that make has started ignores a signal of glibc's own in every process, so any service is the baseline.
	ignored := n.Run(t, "systemd-run -qP --wait -p IgnoreSIGPIPE=no grep ^SigIgn /proc/self/status | cut -f2")
	want(t, w.Run(n.alice, w.login, "ls /proc/self/fd; grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -f2"),
		lab.Result{Stdout: "0\n1\n2\n3\n0000000000000000\n" + ignored + "\n"})
}

func (n node) signals(t *testing.T, w way) {
	for _, onTerminal := range []bool{false, true} {
		exit, _ := errors.AsType[*ssh.ExitError](n.dial(t, w, onTerminal).Run("kill -USR1 $$"))
		if exit == nil || exit.Signal() != "USR1" {
			t.Errorf("got %v", exit)
		}
		if w.login == "app" {
			continue // sshd passes no client's signal to a key's command
		}
		c := n.dial(t, w, onTerminal)
		if err := c.Start("trap 'echo caught; exit' TERM; echo ready; while :; do sleep 0.1; done"); err != nil {
			t.Fatal(err)
		}
		c.expect(t, "", "ready")
		_ = c.Signal(ssh.SIGTERM)
		c.expect(t, "", "caught")
	}
}

func (n node) copies(t *testing.T, w way) {
	data, folder := make([]byte, 2<<20), t.TempDir()
	_, _ = rand.Read(data)
	if err := os.WriteFile(filepath.Join(folder, "sent"), data, 0o600); err != nil {
		t.Fatal(err)
	}
	options := slices.Concat(w.Options, n.SSHOptions(n.alice))
	for name, program := range map[string][]string{
		"sftp": append([]string{"scp", "-s"}, options...), "scp -t": append([]string{"scp", "-O"}, options...),
		"rsync --server": {"rsync", "-e", "ssh " + strings.Join(options, " ")},
	} {
		remote := fmt.Sprintf("%s@%s:%s", w.login, n.Addr, rand.Text())
		for _, paths := range [][]string{{"sent", remote}, {remote, name}} {
			cmd := exec.Command(program[0], slices.Concat(program[1:], paths)...)
			cmd.Dir = folder
			want(t, lab.Capture(cmd), lab.Result{})
		}
		if back, _ := os.ReadFile(filepath.Join(folder, name)); !bytes.Equal(back, data) {
			t.Errorf("%s changed the file", name)
		}
		i := n.ended(t, w, name)
		if i.Size > 1024 || i.End.BytesIn+i.End.BytesOut < 2<<20 || (i.Kind == recording.KindSFTP) != (name == "sftp") {
			t.Errorf("got %+v, %+v", i, i.End)
		}
	}
}

func (n node) forwards(t *testing.T, w way) {
	cmd := w.Command(n.alice, w.login, "", "-W", "127.0.0.1:22")
	input, _ := cmd.StdinPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = input.Close(), cmd.Wait() }()
	n.await(t, "the forward", func(i recording.Info) bool {
		return i.Kind == recording.KindForward && i.Server == w.Name && i.Login == w.login && i.Command == "127.0.0.1:22"
	})
}

func (n node) unprivileged(t *testing.T, w way) {
	const script = `exec 2>/dev/null
		ls /var/lib/lanyard/recordings && echo listed
		touch /var/lib/lanyard/recordings/x /run/lanyard/recorder/sshd-logins/x && echo wrote
		lanyard recordings list --local && echo listed
		ls /proc/$PPID/fd && echo looked
		for t in /dev/pts/[0-9]*; do [ -O $t ] && [ $t != $SSH_TTY ] && ps -o tty= -p $PPID | grep -qx ${t#/dev/} && echo own; done
		lanyard record-session /var/lib/lanyard --shell /bin/sh -c "echo nested-$((1+1))"`
	got := w.Run(n.alice, w.login, script, "-tt", "-o", "LogLevel=ERROR")
	want(t, got, lab.Result{Stdout: notice + "nested-2\r\n"})
	wantIn(t, n.played(t, n.ended(t, w, script).ID), "nested-2")
	if slices.ContainsFunc(n.list(t, ""), func(i recording.Info) bool { return i.Command == "echo nested-2" }) {
		t.Error("a session made a recording of its own")
	}
}

func (n node) ansible(t *testing.T) {
	inventory := filepath.Join(t.TempDir(), "inventory")
	var text string
	var hosts []string
	for _, server := range n.Servers() {
		for _, pipelining := range []bool{true, false} {
			host := fmt.Sprint(server.Name, "-", pipelining)
			hosts = append(hosts, host)
			text += fmt.Sprintf("%s ansible_host=%s ansible_user=lanyard pipelining=%t ansible_ssh_common_args='%s %s'\n",
				host, n.Addr, pipelining, "-o ControlPath="+filepath.Join(os.TempDir(), n.Name+host),
				strings.Join(slices.Concat(server.Options, n.SSHOptions(n.alice)), " "))
		}
	}
	if err := os.WriteFile(inventory, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	playbook.Play{Inventory: inventory, Args: []string{"-e", `{"ansible_pipelining": "{{ pipelining }}"}`}}.Run(t, hosts...)
	for _, server := range n.Servers() {
		if i := n.ended(t, way{server, "lanyard"}, "AnsiballZ"); i.State != recording.StateFinished {
			t.Errorf("got %+v", i)
		}
	}
}

// startUpFiles are the user's own, and so must not come before the recorder, or else must leave a gap.
func (n node) startUpFiles(t *testing.T) {
	n.Run(t, `for u in lanyard app; do cp /home/$u/.bashrc /root/$u.bashrc; echo 'exec sh' >/home/$u/.bashrc; done
		mkdir -p /home/lanyard/.ssh; echo 'echo from-rc' >/home/lanyard/.ssh/rc`)
	defer n.Run(t, `for u in lanyard app; do cp /root/$u.bashrc /home/$u/.bashrc; done; rm /home/lanyard/.ssh/rc`)
	own := n.SSHD.Open(t, n.alice, "lanyard", "-tt")
	i := n.await(t, "the shell", func(i recording.Info) bool { return i.Command == "exec sh" && i.Login == "lanyard" })
	if wantIn(t, n.played(t, i.ID), "answer 1."); strings.Contains(own.Output(), "from-rc") {
		t.Error("~/.ssh/rc ran outside the recording")
	}
	n.SSHD.Open(t, n.alice, "app", "-tt")
	n.await(t, "the gap", func(i recording.Info) bool {
		return i.Login == "app" && i.Kind == recording.KindTerminal && i.State == recording.StateGap && i.Grant == "alice"
	})
}

func (n node) confined(t *testing.T) {
	forced, authority := lab.NewKey(t), lab.NewKey(t)
	n.Grant(t, `forced=login="lanyard,app",command="echo \"only, $SSH_ORIGINAL_COMMAND\"" `+forced.Public,
		`ca=login="lanyard,app",cert-authority `+authority.Public)
	plain := loginlab.Certify(t, authority, "bob@example.com", "-n", "lanyard,app")
	bound := loginlab.Certify(t, authority, "carol@example.com", "-n", "lanyard,app", "-O", "force-command=echo bound")
	for _, w := range n.ways() {
		want(t, w.Run(forced, w.login, "id"), lab.Result{Stdout: "only, id\n"})
		if i := n.ended(t, w, "only, "); i.Requested != "id" || i.Grant != "forced" {
			t.Errorf("got %+v", i)
		}
		want(t, w.Run(plain, w.login, "echo certified"), lab.Result{Stdout: "certified\n"})
		if i := n.ended(t, w, "certified"); i.User != "bob@example.com" || i.Grant != "ca" || i.Key != plain.Fingerprint {
			t.Errorf("got %+v", i)
		}
		want(t, w.Run(bound, w.login, "id"), lab.Result{Stdout: "bound\n"})
		if i := n.ended(t, w, "echo bound"); i.User != "carol@example.com" || (i.State == recording.StateGap) != (w.login == "app") {
			t.Errorf("got %+v", i)
		}
	}
	if infos := n.list(t, "--user bob@example.com --since 1h"); len(infos) != len(n.ways()) {
		t.Errorf("got %+v", infos)
	}
}

func (n node) internalSFTP(t *testing.T) {
	n.Run(t, `sed -i 's/^Subsystem.*/Subsystem sftp internal-sftp/' /etc/ssh/sshd_config; systemctl restart ssh`)
	for _, w := range n.ways()[:2] {
		cmd := exec.Command("sftp", append(n.SSHOptions(n.alice), "-b", "-", w.login+"@"+n.Addr)...)
		input, _ := cmd.StdinPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		n.await(t, "internal-sftp", func(i recording.Info) bool {
			return i.Kind == recording.KindSFTP && i.Server == w.Name && i.Login == w.login && i.Command == "internal-sftp"
		})
		_, _ = io.WriteString(input, "ls /\n")
		if err := errors.Join(input.Close(), cmd.Wait()); err != nil {
			t.Errorf("%s: %v", w, err)
		}
	}

	// A grant for sftp alone can write the login's start-up files, so they must not run.
	files := lab.NewKey(t)
	n.Grant(t, `files=login="app",restrict,command="internal-sftp" `+files.Public)
	n.Run(t, "cp /home/app/.bashrc /root/app.bashrc; echo 'touch ~/ran' >/home/app/.bashrc")
	defer n.Run(t, "cp /root/app.bashrc /home/app/.bashrc")
	cmd := exec.Command("sftp", append(n.SSHOptions(files), "-b", "-", "app@"+n.Addr)...)
	cmd.Stdin = strings.NewReader("ls /\n")
	accesslab.Expect(t, lab.Capture(cmd), 0, "/home")
	n.Run(t, "[ ! -e /home/app/ran ]")
}
