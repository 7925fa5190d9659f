package recorder

import (
	"errors"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/host/procfs"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/keycommand/recordhook"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/loginspool"
)

// A peer is the process at the other end of the socket, as the kernel names it.
type peer struct {
	procfs.Process
	uid int
}

func peerOf(conn *net.UnixConn) (peer, bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return peer{}, false
	}
	var credential *unix.Ucred
	closed := raw.Control(func(fd uintptr) {
		credential, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if closed != nil || err != nil {
		return peer{}, false
	}
	process, alive := procfs.Find(int(credential.Pid))
	return peer{process, int(credential.Uid)}, alive
}

// runs reports whether the peer is the program's record-session, be it from before an upgrade.
func (p peer) runs(program string) bool {
	running, _ := os.Readlink("/proc/" + strconv.Itoa(p.PID) + "/exe")
	installed, _ := filepath.EvalSymlinks(program)
	words := strings.Fields(p.Title())
	return strings.TrimSuffix(running, " (deleted)") == installed &&
		len(words) > 1 && words[1] == recordhook.SessionCommand
}

// sshdAbove returns the root processes of the connection in which sshd itself started the peer,
// nearest first. The first is the peer's parent if the login is root, and otherwise that one's parent.
func (p peer) sshdAbove() []procfs.ID {
	var found []procfs.ID
	for child, steps := p.Process, 0; steps < 2; steps++ {
		parent, alive := procfs.Find(child.Parent)
		if !alive || !loginspool.IsSSHD(parent.Name) || strings.Contains(parent.Title(), "[listener]") {
			break
		}
		if child = parent; parent.IsHostRoot() {
			found = append(found, parent.ID)
		}
	}
	return found
}

// notes are the recorder's own copies of the notes of logins, which it removes when it is done with them.
func notes(runtimeDir string) [2]loginspool.Spool {
	folder := recordhook.Folder(runtimeDir)
	return [2]loginspool.Spool{loginspool.SSHDSpoolIn(folder), loginspool.SpoolIn(folder)}
}

// loginsOf returns those of the peer's connection, or none if no SSH server started it.
func (p peer) loginsOf(runtimeDir string) []loginspool.Login {
	find := func(id procfs.ID, spools ...loginspool.Spool) []loginspool.Login {
		for _, spool := range spools {
			if logins := spool.List(func(other procfs.ID) bool { return other != id }); len(logins) > 0 {
				return logins
			}
		}
		return nil
	}
	own, above := notes(runtimeDir), p.sshdAbove()
	for _, id := range above {
		// The agent's notes serve for a connection from before recording was turned on.
		if logins := find(id, own[0], loginspool.SSHDSpoolIn(runtimeDir)); logins != nil {
			return logins
		}
	}
	if len(above) == 0 {
		return find(p.ID, own[1], loginspool.SpoolIn(runtimeDir))
	}
	// PAM's hook did not run, so the key is not known.
	login := loginspool.Login{Process: above[0], Server: loginspool.SSHD, At: p.Started, Account: strconv.Itoa(p.uid)}
	if account, err := user.LookupId(login.Account); err == nil {
		login.Account = account.Username
	}
	return []loginspool.Login{login}
}

// takeTerminal gives sshd's terminal to root, so that the session cannot open it and print past the
// recording. The peer keeps the files that it has, and sshd resets the owner in the end.
func (p peer) takeTerminal() error {
	const ptsMajor = 136
	if unix.Major(p.Terminal) != ptsMajor {
		return nil
	}
	path := "/dev/pts/" + strconv.Itoa(int(unix.Minor(p.Terminal)))
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil || int(stat.Uid) != p.uid {
		return err
	}
	return os.Chown(path, 0, -1)
}

// sourceIn reads SSH_CONNECTION.
func sourceIn(connection string) string {
	source, _ := sshd.Ends(connection)
	if !source.IsValid() {
		return ""
	}
	return source.String()
}

// CheckExempt fails if strict recording may refuse the session of this process's parent. It is for a
// session that finds no recorder to ask, and needs no privilege.
func CheckExempt(stateDir string) error {
	settings, _ := recordhook.Load(stateDir)
	parent, _ := procfs.Find(os.Getppid())
	logins := peer{parent, os.Getuid()}.loginsOf(settings.RuntimeDir)
	if len(logins) == 0 { // /proc hides sshd, or something else started the shell
		logins = []loginspool.Login{{}}
		if account, err := user.Current(); err == nil {
			logins[0].Account = account.Username
		}
	}
	finder := grantFinder{config: config.Node{StateDir: stateDir, RuntimeDir: settings.RuntimeDir}}
	// SELinux may keep a confined session from the cache, and the key may then be any local grant's.
	if _, err := authkeys.ReadCache(finder.config.CachePath()); errors.Is(err, os.ErrPermission) {
		return nil
	}
	if !finder.identify(logins).exempt {
		return errors.New("no local grant opened this session")
	}
	return nil
}
