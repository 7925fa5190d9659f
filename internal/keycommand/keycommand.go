// Package keycommand is what sshd runs at each login: `lanyard authorized-keys`.
//
// It reads the cache and the two settings files beside it, and nothing else, not even the config.
// Like package lookup it must import only what Go initialises early.
package keycommand

import (
	"io"
	"os"
	"time"

	"lanyard.dev/lanyard/authkeys/lookup"
	"lanyard.dev/lanyard/internal/keycommand/digest"
	"lanyard.dev/lanyard/internal/keycommand/recordhook"
)

const (
	// Name is the subcommand's.
	Name = "authorized-keys"
	// DefaultStateDir holds the cache unless --state-dir or LANYARD_STATE_DIR names another folder.
	DefaultStateDir = "/var/lib/lanyard"
	// CertificateTag is the syslog tag of a logged certificate. The message is the certificate in base64.
	CertificateTag = "lanyard-certificate"
)

// CachePath returns the cache's file. SELinux labels a .ssh folder there so that sshd may read it.
func CachePath(stateDir string) string { return stateDir + "/.ssh/grants" }

// LogCertificatesPath returns the file whose presence has the key command log each certificate that it
// answers for. The agent creates it where no PAM hook tells it of them.
func LogCertificatesPath(stateDir string) string { return stateDir + "/.ssh/log-certificates" }

// A Request asks for a login's lines that can match Key, or for all of them if Key is empty.
type Request struct {
	// StateDir is empty for the default.
	StateDir   string
	Login, Key string
	keyType    string
}

// ParseArgs reads `[--state-dir DIR] USER [KEYTYPE KEY]`. ok is false for any other form.
func ParseArgs(args []string) (r Request, ok bool) {
	if len(args) >= 2 && args[0] == "--state-dir" {
		r.StateDir, args = args[1], args[2:]
	}
	for _, arg := range args {
		if arg == "" || arg[0] == '-' {
			return Request{}, false
		}
	}
	switch len(args) {
	case 3:
		r.keyType, r.Key = args[1], args[2]
	case 1:
	default:
		return Request{}, false
	}
	r.Login = args[0]
	return r, true
}

func (r Request) isCertificate() bool {
	const suffix = "-cert-v01@openssh.com"
	return r.keyType[max(0, len(r.keyType)-len(suffix)):] == suffix
}

// Answer prints the matching lines, and reports whether there were any.
func (r Request) Answer(w io.Writer) (matched bool, err error) {
	if r.StateDir == "" {
		r.StateDir = os.Getenv("LANYARD_STATE_DIR")
	}
	if r.StateDir == "" {
		r.StateDir = DefaultStateDir
	}
	lines, err := lookup.Lines(CachePath(r.StateDir), r.Login, r.Key, time.Now(), digest.Sum256)
	if len(lines) == 0 {
		return false, err
	}
	if r.isCertificate() {
		if _, err := os.Stat(LogCertificatesPath(r.StateDir)); err == nil {
			logCertificate(r.Key)
		}
	}
	if settings, recorded := recordhook.Load(r.StateDir); recorded {
		lines = settings.Lines(r.StateDir, r.Login, lines)
	}
	var text []byte
	for _, line := range lines {
		text = append(append(text, line...), '\n')
	}
	_, err = w.Write(text)
	return true, err
}
