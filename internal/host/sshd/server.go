// Package sshd finds the machine's OpenSSH server, asks it what its configuration means, and works
// out the smallest change that makes it honour grants. It writes none of the server's files.
package sshd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"lanyard.dev/lanyard/internal/host/program"
	"lanyard.dev/lanyard/internal/host/systemctl"
)

// ErrNotInstalled says that the machine has no sshd.
var ErrNotInstalled = errors.New("sshd is not installed")

// DefaultConfig is sshd's file unless -f names another.
const DefaultConfig = "/etc/ssh/sshd_config"

// A Server is sshd as this machine starts it.
type Server struct {
	Program, Config string
	// Args are those of its arguments that change settings, as flag and value.
	Args []string
	// Service is not Loaded without systemd, and Socket only if it is in use.
	Service, Socket systemctl.Unit
	// PID is that of a listener which systemd does not run, or 0.
	PID int
}

// usual returns the server as it is started with no flags.
func usual() Server {
	s := Server{Program: program.Find("sshd"), Config: DefaultConfig}
	if vendors := "/usr" + DefaultConfig; !exists(s.Config) && exists(vendors) {
		s.Config = vendors
	}
	return s
}

// Listening returns the server with the flags of its running listener, if it has one. It does not
// need systemd to answer.
func Listening() Server {
	s := usual()
	s.findProcess()
	return s
}

// Find returns the machine's server, whether or not it runs.
func Find(ctx context.Context) (Server, error) {
	s := usual()
	if systemctl.Running() {
		if err := s.findUnits(ctx); err != nil {
			return Server{}, fmt.Errorf("find sshd's unit: %w", err)
		}
	}
	if !s.Running() {
		s.findProcess()
	}
	if !exists(s.Program) {
		return Server{}, ErrNotInstalled
	}
	return s, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Running reports whether something waits for connections.
func (s Server) Running() bool { return s.Service.Active() || s.Socket.Active() || s.PID != 0 }

// Failed reports whether the server should run, and has ended by an error.
func (s Server) Failed() bool {
	return s.Service.State == "failed" && s.Service.Enabled && !s.Running()
}

// CheckVersion refuses an OpenSSH before 7.7, which does not know the expiry-time of a grant.
func (s Server) CheckVersion(ctx context.Context) error {
	// Old releases tell their version only in their usage.
	_, usage := program.Run(ctx, s.Program, "-?")
	_, version, _ := strings.Cut(fmt.Sprint(usage), "OpenSSH_")
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < 7 || major == 7 && minor < 7) {
		return fmt.Errorf("this machine has OpenSSH %d.%d, and Lanyard needs 7.7 or later", major, minor)
	}
	return nil
}

// UnitName is what an administrator starts the server by.
func (s Server) UnitName() string { return cmp.Or(s.Socket.Name, s.Service.Name) }

func (s *Server) findUnits(ctx context.Context) error {
	units, err := systemctl.Show(ctx, "ssh.service", "sshd.service", "ssh.socket", "sshd.socket")
	if err != nil {
		return err
	}
	s.Service = mostUsed(units[:2])
	if socket := mostUsed(units[2:]); socket.Active() || socket.Enabled && !s.Service.Active() {
		s.Socket = socket
	}
	name := s.Service.Name
	if s.Socket.Accept {
		name = strings.TrimSuffix(s.Socket.Name, ".socket") + "@.service"
	} else if !s.Service.Loaded {
		return nil
	}
	argv, err := systemctl.CommandLine(ctx, name)
	s.takeCommandLine(argv)
	return err
}

func mostUsed(units []systemctl.Unit) systemctl.Unit {
	for _, used := range []func(systemctl.Unit) bool{
		systemctl.Unit.Active,
		func(u systemctl.Unit) bool { return u.Enabled },
		func(u systemctl.Unit) bool { return u.Loaded },
		func(u systemctl.Unit) bool { return u.Masked },
	} {
		if i := slices.IndexFunc(units, used); i >= 0 {
			return units[i]
		}
	}
	return systemctl.Unit{}
}

func (s *Server) findProcess() {
	for _, path := range []string{pidFile, "/var" + pidFile} {
		text, _ := os.ReadFile(path)
		pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) != "sshd\n" {
			continue
		}
		title, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if len(title) == 0 {
			continue // it has exited
		}
		s.PID, s.Args = pid, nil
		s.takeCommandLine(parseTitle(string(title)))
		return
	}
}

// parseTitle recovers the arguments from a listener's title, "sshd: ARGUMENTS [listener] …". The
// quotes are lost there, so a value is taken to reach up to sshd's next flag.
func parseTitle(title string) []string {
	title, rewritten := strings.CutPrefix(strings.TrimRight(title, "\x00"), "sshd: ")
	if !rewritten {
		return strings.Split(title, "\x00")
	}
	title, _, _ = strings.Cut(title, " [listener]")
	var argv []string
	inValue := false
	for word := range strings.FieldsSeq(title) {
		isFlag := len(word) > 1 && word[0] == '-' && word[1] != '-'
		if inValue && !isFlag {
			argv[len(argv)-1] += " " + word
			continue
		}
		inValue = len(argv) > 0 && argv[len(argv)-1] == "-o" || strings.HasPrefix(word, "-o") && len(word) > 2
		argv = append(argv, word)
	}
	return argv
}

func (s *Server) takeCommandLine(argv []string) {
	// A wrapper may come first. One that hides sshd altogether leaves the defaults.
	start := slices.IndexFunc(argv, func(word string) bool { return filepath.Base(word) == "sshd" })
	if start < 0 {
		return
	}
	if filepath.IsAbs(argv[start]) {
		s.Program = argv[start]
	}
	for rest := argv[start+1:]; len(rest) > 0; rest = rest[1:] {
		at := strings.IndexAny(rest[0], "CEbcfghkopu") // the flags that take a value
		if at < 0 || !strings.HasPrefix(rest[0], "-") {
			continue
		}
		flag, value := rest[0][at], rest[0][at+1:]
		if value == "" && len(rest) > 1 {
			rest = rest[1:]
			value = rest[0]
		}
		switch flag {
		case 'f':
			s.Config = filepath.Join("/", cmp.Or(value, s.Config))
		case 'c', 'g', 'h', 'o', 'p':
			s.Args = append(s.Args, "-"+string(flag), value)
		}
	}
}
