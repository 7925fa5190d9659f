package sessions

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/hostagent/internal/audit"
	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/cluster/granttext"
)

// A reason says why a line admits nobody, or why a session must end.
type reason = admission.Reason

const (
	revoked        = admission.Revoked
	expired        = admission.Expired
	denied         = admission.Denied
	lapsed         = admission.Lapsed
	changed reason = "changed"
)

// A line is a cached grant, reduced to what decides about sessions.
type line struct {
	Name  string `json:"name"`
	Local bool   `json:"local,omitempty"`
	// User is the person for whom the line was granted, if that is on record.
	User string `json:"user,omitempty"`
	// Position counts the earlier lines of the same grant and key.
	Position int `json:"position,omitempty"`
	// Key is a fingerprint, and MD5 the one that sshd logs under "FingerprintHash md5".
	Key        string    `json:"key"`
	MD5        string    `json:"md5"`
	Authority  bool      `json:"authority,omitempty"`
	Logins     []string  `json:"logins"`
	Options    string    `json:"options,omitempty"`
	Sources    string    `json:"sources,omitempty"`
	Principals string    `json:"principals,omitempty"`
	Expiry     time.Time `json:"expiry,omitzero"`
	SessionEnd time.Time `json:"sessionEnd,omitzero"`
	// Beside has the other Options with which the same grant gives this key one of these logins.
	Beside []string `json:"beside,omitempty"`

	// Admitting says that the line lets new sessions in, as it has since the uptime Since.
	Admitting bool          `json:"admitting,omitempty"`
	Since     time.Duration `json:"since,omitempty"`
}

func newLine(e authkeys.Entry) line {
	l := line{
		Name: e.Name, Local: e.Local, Key: e.Fingerprint(), MD5: md5Fingerprint(e.Key), Authority: e.IsAuthority(),
		Logins: e.Allowed, Expiry: e.Expiry, SessionEnd: e.SessionEnd(),
	}
	if caller, ok := strings.CutPrefix(e.Comment, granttext.SessionComment); ok && strings.HasPrefix(e.Name, granttext.TemporaryPrefix) {
		l.User = granttext.Person(caller)
	}
	l.Sources, _ = e.Option("from")
	l.Principals, _ = e.Option("principals")
	for _, option := range e.Options {
		if option.Name != "cert-authority" {
			l.Options += option.String() + ","
		}
	}
	return l
}

func md5Fingerprint(key ssh.PublicKey) string { return "MD5:" + ssh.FingerprintLegacyMD5(key) }

func (l line) grantID() string { return fmt.Sprint(l.Local, l.Authority, l.Key, l.Name) }

func (l line) id() string {
	return fmt.Sprint(l.grantID(), l.Logins, l.Expiry.Unix(), l.SessionEnd.Unix(), l.Options)
}

func (l line) source() string {
	if l.Local {
		return "local"
	}
	return "cluster"
}

func (l line) entry(kind audit.Kind, why reason, now time.Time) audit.Entry {
	return audit.Entry{
		Kind: kind, Time: now, Grant: l.Name, Fingerprint: l.Key, Login: strings.Join(l.Logins, ","), Source: l.source(),
		Until: l.Expiry, Reason: string(why),
	}
}

// An activeInterval is a stretch of uptime in which a line let new sessions in.
type activeInterval struct {
	Line    line   `json:"line"`
	NodeUID string `json:"nodeUID,omitempty"`
	// Until is 0 while it lasts.
	Until time.Duration `json:"until"`
}

const (
	// pastKept and maxPast bound the memory of lines, which is needed until their logins have been read.
	pastKept = 15 * time.Minute
	maxPast  = 4096
)

// A ledger is the grants as last known for sure, and those that admitted someone not long ago.
// Damage to the cache takes nothing out of it.
type ledger struct {
	Lines    []line                 `json:"lines"`
	Past     []activeInterval       `json:"past,omitempty"`
	NodeUID  string                 `json:"nodeUID,omitempty"`
	Denied   []string               `json:"denied,omitempty"`
	Revoked  []admission.Revocation `json:"revoked,omitempty"`
	Contact  time.Time              `json:"contact,omitzero"`
	LeaseEnd time.Time              `json:"leaseEnd,omitzero"`
	Proven   time.Time              `json:"proven,omitzero"`
	// BarsChanged is the uptime at which Revoked last changed.
	BarsChanged time.Duration `json:"barsChanged,omitempty"`
	// Sound says that the cache was whole when last read.
	Sound bool `json:"sound"`
	// Looked is the uptime of the last look at the cache.
	Looked time.Duration `json:"looked"`
}

// A moment is now by both clocks.
type moment struct {
	wall   time.Time
	uptime time.Duration
}

// take follows a cache that may have changed, and returns the lines that left it.
func (g *ledger) take(cache authkeys.Cache, now moment) []audit.Entry {
	// A cache that was damaged or deleted has no digest until the API server has filled it again.
	complete := !cache.Damaged && cache.Digest != ""
	before := map[string]line{}
	for _, l := range g.Lines {
		before[l.id()] = l
	}
	var lines []line
	present, grants := map[string]bool{}, map[string]bool{}
	for _, e := range cache.Entries {
		l := newLine(e)
		id := l.id()
		if len(l.Logins) == 0 {
			continue
		}
		l.Admitting, l.Since = before[id].Admitting, before[id].Since
		lines, present[id], grants[l.grantID()] = append(lines, l), true, true
	}
	noteSiblings(lines)
	var entries []audit.Entry
	for _, l := range g.Lines {
		switch {
		case present[l.id()]:
		case cache.Damaged || (!l.Local && !complete):
			lines = append(lines, l)
		case !l.Admitting:
		case admission.Passed(l.Expiry, now.wall) || admission.Passed(l.Expiry, cache.Proven):
			entries = append(entries, g.retire(l, expired, now))
		case grants[l.grantID()]:
			entries = append(entries, g.retire(l, changed, now))
		default:
			entries = append(entries, g.retire(l, revoked, now))
		}
	}
	g.Lines, g.Sound = lines, !cache.Damaged
	node, bars := cache.Admission(), slices.Clone(g.Revoked)
	if complete {
		g.NodeUID, g.Contact, g.LeaseEnd, g.Proven = cache.NodeUID, cache.Contact, cache.LeaseEnd, cache.Proven
		g.Denied, g.Revoked = node.Denied, nil
	} else {
		g.NodeUID = cmp.Or(g.NodeUID, cache.NodeUID)
		g.Denied = slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.Denied, node.Denied))))
		g.Revoked = slices.DeleteFunc(g.Revoked, func(r admission.Revocation) bool { return !cache.Damaged && r.Local })
	}
	// Other revocations end sessions by taking lines away.
	for _, r := range node.Revoked {
		if r.Certificates && (complete || !slices.Contains(g.Revoked, r)) {
			g.Revoked = append(g.Revoked, r)
		}
	}
	if !slices.Equal(bars, g.Revoked) {
		g.BarsChanged = now.uptime
	}
	return entries
}

// noteSiblings fills in Position and Beside.
func noteSiblings(lines []line) {
	earlier := map[string][]*line{}
	for i := range lines {
		l, id := &lines[i], lines[i].grantID()
		hasLogin := func(login string) bool { return slices.Contains(l.Logins, login) }
		for _, other := range earlier[id] {
			if other.Options != l.Options && slices.ContainsFunc(other.Logins, hasLogin) {
				l.Beside, other.Beside = append(l.Beside, other.Options), append(other.Beside, l.Options)
			}
		}
		l.Position, earlier[id] = len(earlier[id]), append(earlier[id], l)
	}
}

// advance returns the lines that have begun or ceased to admit new sessions.
func (g *ledger) advance(now moment) []audit.Entry {
	var entries []audit.Entry
	for i := range g.Lines {
		l := &g.Lines[i]
		switch why := g.node().Refusal(admission.Line{Key: l.Key, Local: l.Local, End: l.Expiry}, now.wall); {
		case why == "" && !l.Admitting:
			l.Admitting, l.Since = true, g.Looked
			if g.Looked == 0 {
				why = "cached"
			}
			entries = append(entries, l.entry(audit.GrantGained, why, now.wall))
		case why != "" && l.Admitting:
			entries = append(entries, g.retire(*l, why, now))
			l.Admitting = false
		case why == expired && g.Looked == 0:
			entries = append(entries, l.entry(audit.GrantExpired, why, now.wall)) // while the machine was off
		}
	}
	g.Past = slices.DeleteFunc(g.Past, func(s activeInterval) bool { return now.uptime-s.Until > pastKept })
	g.Past = g.Past[max(0, len(g.Past)-maxPast):]
	g.Looked = now.uptime
	return entries
}

func (g *ledger) node() admission.Node {
	return admission.Node{Denied: g.Denied, Revoked: g.Revoked, LeaseEnd: g.LeaseEnd, Proven: g.Proven}
}

func (g *ledger) retire(l line, why reason, now moment) audit.Entry {
	g.Past = append(g.Past, activeInterval{Line: l, NodeUID: g.NodeUID, Until: now.uptime})
	if why == expired {
		return l.entry(audit.GrantExpired, why, now.wall)
	}
	return l.entry(audit.GrantLost, why, now.wall)
}

// intervals returns the lines that let account in at some time between two uptimes, in the order in
// which the server got them.
func (g *ledger) intervals(account string, from, to time.Duration) []activeInterval {
	var intervals []activeInterval
	for _, l := range g.Lines {
		if l.Admitting && l.Since <= to && slices.Contains(l.Logins, account) {
			intervals = append(intervals, activeInterval{Line: l, NodeUID: g.NodeUID})
		}
	}
	present := len(intervals)
	for _, s := range g.Past {
		if s.Line.Since <= to && from <= s.Until && slices.Contains(s.Line.Logins, account) {
			intervals = append(intervals, s)
		}
	}
	if len(intervals) > present {
		// The cache is compiled from local grants and then the cluster's, each by name. A line that
		// has gone stood before the one that has its position now.
		slices.SortStableFunc(intervals, func(a, b activeInterval) int {
			return cmp.Or(cmp.Compare(b.Line.source(), a.Line.source()), cmp.Compare(a.Line.Name, b.Line.Name),
				cmp.Compare(a.Line.Position, b.Line.Position), cmp.Compare(b.Until, a.Until))
		})
	}
	return intervals
}
