package sessions

import (
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/keycommand"
	"lanyard.dev/lanyard/internal/node/loginspool"
)

// An origin is where sshd found a key.
type origin string

const (
	unstated   origin = "" // sshd tells it at LogLevel VERBOSE
	keyCommand origin = "command"
	// shared is Lanyard's key command where it may have asked another, and any source where the log is silent.
	shared    origin = "shared"
	elsewhere origin = "elsewhere"
)

// A proof is a login with what is known of its origin.
type proof struct {
	loginspool.Login
	Origin origin
	// Serial is the certificate's, in decimal, if the log tells it.
	Serial string
}

const (
	// cutLength is where sshd cuts a message. A certificate's id is free text, so the end of a
	// message this long may be a part of it that only looks like the authority's fingerprint.
	cutLength        = 500
	unknownAuthority = "unknown"

	fingerprint = `(?:SHA\d+|MD5):[A-Za-z0-9+/:]+`
)

// Each pattern is anchored at both ends, and takes what follows the free text from the far end.
var (
	foundKey         = regexp.MustCompile(`^Accepted key \S+ ` + fingerprint + ` found at (.*):(\d+)$`)
	foundCertificate = regexp.MustCompile(`^Accepted certificate ID ".*" \(serial \d+\) signed by (?:CA \S+ ` + fingerprint + ` found at (.*):(\d+)|\S+ CA ` + fingerprint + ` via .*)$`)
	passedMethod     = regexp.MustCompile(`^(Accepted|Partial) (\S+) for (\S+) from (\S+) port (\d+) ssh2(?:: (.*))?$`)
	usedKey          = regexp.MustCompile(`^(\S+) (` + fingerprint + `)(?: ID ?(.*))?$`)
	signedBy         = regexp.MustCompile(`^(.*) \(serial (\d+)\) CA \S+ (` + fingerprint + `)$`)
)

// An attempt is what one sshd process has logged on its way to a login.
type attempt struct {
	// Found is the message about the last key found, at FoundAt. Origin and Line are what it says.
	Found   string
	Origin  origin
	Line    int
	FoundAt time.Duration
	// Proof is of a key that has signed. More steps may follow it.
	Proof *proof
}

// read takes the process's next message, and returns the login if the message completes it.
func (a *attempt) read(at time.Duration, message string) (proof, bool) {
	switch {
	case strings.HasPrefix(message, "Failed publickey "):
		*a = attempt{Proof: a.Proof}
	case strings.HasPrefix(message, "Connection "), strings.HasPrefix(message, "Disconnect"):
		*a = attempt{}
	}
	cut := len(message) >= cutLength
	if strings.HasPrefix(message, "Accepted key ") || strings.HasPrefix(message, "Accepted certificate ") {
		a.Found, a.Origin, a.Line, a.FoundAt = message, unstated, 0, at
		if !cut {
			a.Origin, a.Line = originOf(message)
		}
		return proof{}, false
	}
	step := passedMethod.FindStringSubmatch(message)
	if step == nil {
		return proof{}, false
	}
	// Of several keys, the first that may be a grant's counts.
	if key := usedKey.FindStringSubmatch(step[6]); step[2] == "publickey" && key != nil && (a.Proof == nil || a.Proof.Origin == elsewhere) {
		p := proof{Origin: a.Origin, Login: loginspool.Login{Server: loginspool.SSHD, At: at, Account: step[3], Key: key[2], Line: a.Line}}
		if a.FoundAt != 0 {
			p.At = a.FoundAt
		}
		address, _ := netip.ParseAddr(step[4])
		port, _ := strconv.ParseUint(step[5], 10, 16)
		p.Source = netip.AddrPortFrom(address, uint16(port))
		if strings.HasSuffix(key[1], "-CERT") {
			p.Authority, p.CertificateID = unknownAuthority, key[3]
			if signed := signedBy.FindStringSubmatch(key[3]); signed != nil && !cut && a.bearsOut(signed[1]) {
				p.CertificateID, p.Serial, p.Authority = signed[1], signed[2], signed[3]
			} else {
				p.Origin, p.Line = unstated, 0 // they too may be a part of the id
			}
		}
		*a = attempt{Proof: &p}
	}
	if step[1] == "Partial" {
		return proof{}, false
	}
	if a.Proof == nil {
		return proof{Origin: elsewhere, Login: loginspool.Login{Server: loginspool.SSHD, At: at, Account: step[3], Keyless: true}}, true
	}
	return *a.Proof, true
}

// bearsOut reports whether the earlier message ends the certificate's id at the same place. Length
// alone does not show a cut, since journald strips the blanks that an id may have there. The two
// messages go on differently after an id, so no id can pass for a shorter one in both.
func (a *attempt) bearsOut(id string) bool {
	return a.Found == "" || strings.HasPrefix(a.Found, `Accepted certificate ID "`+id+`" (serial `)
}

func originOf(message string) (origin, int) {
	found := foundKey.FindStringSubmatch(message)
	if found == nil {
		found = foundCertificate.FindStringSubmatch(message)
	}
	if found == nil {
		return unstated, 0
	}
	// The place is a file, or a command with or without its arguments.
	words := strings.Fields(found[1])
	if len(words) == 0 || (filepath.Base(words[0]) != "lanyard" && !slices.Contains(words, keycommand.Name)) {
		return elsewhere, 0
	}
	line, _ := strconv.Atoi(found[2])
	if len(words) == 1 || slices.Contains(words, "--") {
		return shared, line
	}
	return keyCommand, line
}
