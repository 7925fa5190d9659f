package recordhook

import (
	"encoding/base64"
	"slices"
)

// ForcedFlag carries a grant's own command= to SessionCommand, in base64 so that no shell reads it.
const ForcedFlag = "--forced="

// HookSuffix follows the program's path in HookPath. Beside the program the script may be run, and
// has an SELinux label that lets sshd do so.
const HookSuffix = "-recorded-shell"

// Script returns the text of the file at HookPath. If the program is gone, or is a release that
// cannot record, the script is the plain shell.
func (s Settings) Script(stateDir string) string {
	run := s.Program + " " + SessionCommand
	return "#!/bin/sh\n" +
		"# Written by 'lanyard enable --record': the shell of " + s.HookedLogin + " while sessions are recorded.\n" +
		`if [ -n "$SSH_CONNECTION" ] && ` + run + " --check </dev/null >/dev/null 2>&1; then\n" +
		"\texec " + run + " " + stateDir + " --shell " + s.Shell + ` "$@"` + "\n" +
		"fi\n" +
		"export SHELL=" + s.Shell + "\n" +
		"[ $# -gt 0 ] || set -- -l\n" +
		"exec " + s.Shell + ` "$@"` + "\n"
}

// Wraps reports whether the login's sessions are recorded by a command= that Lines adds.
// That is also how the account lanyard is recorded if it was adopted, or if Script cannot be written.
// sshd treats such a session as a forced command: it prints no "Last login" and passes on no signal request.
func (s Settings) Wraps(login string) bool {
	return login != s.HookedLogin && !slices.Contains(split(s.Unwrapped, ','), login)
}

// Lines returns authorized_keys lines with what makes sshd record their sessions. They admit the
// same keys as before and allow nothing more, and each keeps its number, which sshd logs.
func (s Settings) Lines(stateDir, login string, lines []string) []string {
	var changed, fallbacks []string
	for _, line := range lines {
		options, key := cutOptions(line)
		with := func(more ...string) string { return join(',', slices.Concat(options, more)...) + " " + key }
		if login == s.HookedLogin {
			changed = append(changed, with("no-user-rc")) // ~/.ssh/rc would run before the shell, unrecorded
			continue
		} else if !s.Wraps(login) {
			return lines
		}
		forced := slices.IndexFunc(options, func(o string) bool { return isNamed(o, "command") })
		var own []byte
		if forced >= 0 {
			own = unquote(options[forced][len("command="):])
		}
		// sshd serves this itself. A wrapper would start the shell, and so run start-up files that sftp can write.
		if IsInternalSFTP(string(own)) {
			changed = append(changed, line)
			continue
		}
		// sshd passes over a line whose command= differs from the certificate's force-command.
		if slices.ContainsFunc(options, func(o string) bool { return isNamed(o, "cert-authority") }) {
			if s.Strict {
				line = with("no-pty")
			}
			fallbacks = append(fallbacks, line)
		}
		command := "exec " + s.Program + " " + SessionCommand + " " + stateDir
		if forced >= 0 {
			command += " " + ForcedFlag + base64.RawURLEncoding.EncodeToString(own)
			options = slices.Delete(options, forced, forced+1)
		}
		changed = append(changed, with(`command="`+command+`"`))
	}
	return append(changed, fallbacks...)
}

// IsInternalSFTP reports whether sshd takes the command for its own sftp server.
func IsInternalSFTP(command string) bool { return split(Words(command)[0], '\t')[0] == "internal-sftp" }

// cutOptions splits a line as sshd does.
func cutOptions(line string) (options []string, key string) {
	for _, keyType := range []string{"ssh-", "ecdsa-", "sk-"} {
		if _, bare := CutPrefix(line, keyType); bare {
			return nil, line
		}
	}
	start, quoted := 0, false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && i+1 < len(line) && line[i+1] == '"':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			options, start = append(options, line[start:i]), i+1
		case c == ' ' && !quoted:
			return append(options, line[start:i]), line[i+1:]
		}
	}
	return nil, line // sshd finds no key in it either
}

// isNamed ignores case, as sshd does. name is in lower case.
func isNamed(option, name string) bool {
	const lowerCase = 0x20
	given := []byte(split(option, '=')[0])
	for i := range given {
		given[i] |= lowerCase
	}
	return string(given) == name
}

func unquote(value string) []byte {
	var text []byte
	for i := 1; i < len(value)-1; i++ {
		if value[i] == '\\' && value[i+1] == '"' {
			i++
		}
		text = append(text, value[i])
	}
	return text
}
