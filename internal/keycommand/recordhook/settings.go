// Package recordhook is how a session reaches the recorder: the settings that `lanyard enable` leaves,
// the options that make sshd start `lanyard record-session`, and the client of the recorder's socket.
//
// It is on the path of every login, so it must import only what Go initialises early.
package recordhook

import (
	"os"
	"strconv"
)

// The hidden subcommands that a session runs.
const (
	// SessionCommand runs the session, and passes its output to the recorder.
	SessionCommand = "record-session"
	// ExemptCommand succeeds if strict recording must not refuse the session of its parent process.
	ExemptCommand = "record-exempt"
	// RootCommand exits with RootBarredStatus if sshd lets root run only forced commands.
	RootCommand = "record-root"
)

// RootBarredStatus differs from the status of a program that crashed or could not start.
const RootBarredStatus = 77

// Settings are what `lanyard enable --record` set up. Recording is on while their file exists.
type Settings struct {
	Strict bool
	// Limit is the most that the node's recordings may take, in bytes.
	Limit               int64
	Program, RuntimeDir string
	// HookedLogin has HookPath for its shell, a script that records Shell. All three may be empty.
	HookedLogin, HookPath, Shell string
	// Unwrapped are the other logins whose sessions could not start Program, between commas.
	Unwrapped string
}

// SettingsPath is beside the key cache, where SELinux lets sshd read.
func SettingsPath(stateDir string) string { return stateDir + "/.ssh/record" }

// Folder has the recorder's socket, and its copies of the notes of logins.
func Folder(runtimeDir string) string { return runtimeDir + "/recorder" }

// SocketPath is where the recorder listens.
func SocketPath(runtimeDir string) string { return Folder(runtimeDir) + "/socket" }

const settingsVersion = "1"

// Text returns the content of the file.
func (s Settings) Text() string {
	return join('\n', settingsVersion, strconv.FormatBool(s.Strict), strconv.FormatInt(s.Limit, 10),
		s.Program, s.RuntimeDir, s.HookedLogin, s.HookPath, s.Shell, s.Unwrapped) + "\n"
}

// Load returns the settings, and whether recording is on. A damaged file turns it off, and locks nobody out.
func Load(stateDir string) (Settings, bool) {
	text, err := os.ReadFile(SettingsPath(stateDir))
	f := split(string(text), '\n')
	if err != nil || len(f) < 10 || f[0] != settingsVersion {
		return Settings{}, false
	}
	limit, err := strconv.ParseInt(f[2], 10, 64)
	return Settings{
		Strict: f[1] == "true", Limit: limit, Program: f[3], RuntimeDir: f[4],
		HookedLogin: f[5], HookPath: f[6], Shell: f[7], Unwrapped: f[8],
	}, err == nil
}

// split and join stand in for package strings, which Go initialises late.
func split(text string, separator byte) []string {
	var parts []string
	start := 0
	for i := range len(text) {
		if text[i] == separator {
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}

func join(separator byte, parts ...string) string {
	var text []byte
	for i, part := range parts {
		if i > 0 {
			text = append(text, separator)
		}
		text = append(text, part...)
	}
	return string(text)
}

// Words splits a command line at its blanks.
func Words(line string) []string { return split(line, ' ') }

// BaseName returns the last part of a path.
func BaseName(path string) string {
	parts := split(path, '/')
	return parts[len(parts)-1]
}

// CutPrefix is strings.CutPrefix.
func CutPrefix(text, prefix string) (rest string, found bool) {
	if len(text) < len(prefix) || text[:len(prefix)] != prefix {
		return text, false
	}
	return text[len(prefix):], true
}
