package admission

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"
)

// A Revocation is what a node remembers of a deliberate removal. It covers the lines that match all
// of its non-empty names, and that were granted no later than At.
type Revocation struct {
	At    time.Time `json:"at"`
	Grant string    `json:"grant,omitempty"`
	// Key is a fingerprint.
	Key   string `json:"key,omitempty"`
	Login string `json:"login,omitempty"`
	User  string `json:"user,omitempty"`
	// Certificates also bars every certificate of Key, or those issued to User no later than At.
	Certificates bool `json:"certificates,omitempty"`
	// Local says that root made it on the node. It then applies to local lines, and otherwise to the cluster's.
	Local bool `json:"local,omitempty"`
}

// ThrowAwayGrants, as a Revocation's Grant, stands for every grant that lanyard ssh has made.
const ThrowAwayGrants = "tmp.*"

// FoldUser puts an e-mail address in lower case, as the hub spells it, and leaves any other name as it is.
func FoldUser(name string) string {
	if !strings.Contains(name, "@") {
		return name
	}
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r // or the Kelvin sign would pass for a k
		}
		return unicode.ToLower(r)
	}, name)
}

// SameUser reports whether a bar of one name covers the other. The hub and a cluster may spell an address differently.
func SameUser(a, b string) bool { return FoldUser(a) == FoldUser(b) }

// Names reports whether the revocation is about this use of a key, whenever it was granted.
func (r Revocation) Names(grant, key, login, user string) bool {
	matches := func(named, actual string) bool { return named == "" || named == actual }
	if r.Grant == ThrowAwayGrants && strings.HasPrefix(grant, strings.TrimSuffix(ThrowAwayGrants, "*")) {
		grant = ThrowAwayGrants
	}
	return matches(r.Grant, grant) && matches(r.Key, key) && matches(r.Login, login) &&
		matches(FoldUser(r.User), FoldUser(user))
}

// A Certificate is as much of one as a Revocation can bar it by, beside its key.
type Certificate struct {
	// ID is the key id, which names the person.
	ID     string
	Issued time.Time
}

// CertificateOf reads when a certificate was issued. Lanyard backdates its own, and puts the time of
// issue in the serial, in Unix nanoseconds. Any other counts as issued when it became valid.
func CertificateOf(c *ssh.Certificate) *Certificate {
	const longestBackdating, lastSecond = 3600, 1 << 33
	issued := time.Unix(int64(min(c.ValidAfter, lastSecond)), 0)
	if second := c.Serial / 1e9; second >= c.ValidAfter && second-c.ValidAfter <= longestBackdating && second < lastSecond {
		issued = time.Unix(0, int64(c.Serial))
	}
	return &Certificate{ID: c.KeyId, Issued: issued.UTC()}
}

// Bars reports whether a revocation shuts out the certificate with which the line is used.
func (n Node) Bars(l Line) bool {
	return l.Certificate != nil && slices.ContainsFunc(n.Revoked, func(r Revocation) bool {
		if !r.Certificates || r.Local != l.Local {
			return false
		}
		if r.Key != "" {
			return r.Key == l.Certified
		}
		return SameUser(r.User, l.Certificate.ID) && !l.Certificate.Issued.After(r.At)
	})
}
