package nodegrants

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
)

// Lingering says which sessions may have outlasted the revocation, by a receipt that confirms it.
// removed are the grants that lost lines.
func (v Revocation) Lingering(r receipt.Receipt, removed []string) (reasons []string) {
	if r.Sessions == nil {
		if slices.ContainsFunc(r.Problems, func(p health.Problem) bool { return p.Code == "session-unidentified" }) {
			return []string{"it has a session that cannot be identified, and may still be open; see 'lanyard who' there"}
		}
		return nil
	}
	meant := func(grant string) bool { return grant != "" && (grant == v.Name || slices.Contains(removed, grant)) }
	for _, s := range r.Sessions.Lingering {
		switch lost := slices.ContainsFunc(s.LostGrants, meant); {
		case s.Fingerprint == "" && (lost || v.Name == ""):
			reasons = append(reasons, fmt.Sprintf("a session of %s cannot be identified, and is still open; 'kill %d' there ends it", s.Login, s.PID))
		case s.Fingerprint == "" || (!lost && !v.CoversSession(s.Session)):
		case s.Lost == "":
			reasons = append(reasons, fmt.Sprintf("a session of %s from %s stays open under an expired local grant, "+
				"or one of an earlier Node of this name; 'kill %d' there ends it", s.Login, s.Source, s.PID))
		default:
			reasons = append(reasons, fmt.Sprintf("a session of %s from %s did not end; 'kill %d' there ends it, and see the setting end-sessions",
				s.Login, s.Source, s.PID))
		}
	}
	if r.Sessions.LingeringCut {
		reasons = append(reasons, "the receipt has no room for all sessions that did not end; see 'lanyard who' there")
	}
	return reasons
}

// CoversSession reports whether the revocation names the session's grant, key, authority or person.
func (v Revocation) CoversSession(s receipt.Session) bool {
	if v.User != "" && s.User != "" {
		return granttext.SameOwner(s.User, v.User)
	}
	return v.Covers(s.Grant, s.Fingerprint) || slices.Contains(v.Fingerprints, s.Authority)
}

// Open is a line that admits nobody new, as it has expired or is gone, but whose session is still open.
const Open State = "open"

// MarkOpen returns the Node's entries with the state Open for those that hold a session, or may.
func MarkOpen(node kube.Meta, entries []Entry, now time.Time) []Entry {
	r, err := receipt.Of(node)
	for i := range entries {
		switch e, told := &entries[i], r.Sessions; {
		case err != nil || e.State != Expired || !e.SessionUntil.After(now):
		case told != nil && slices.Contains(told.InUse, e.Name):
			e.State = Open
		case told == nil || told.InUseCut:
			e.State, e.Reasons = Open, append(e.Reasons, "the agent does not say whether a session is open, so one may be")
		}
	}
	if r.Sessions != nil {
		for _, s := range r.Sessions.Lingering {
			entries = markLingering(entries, node.Name, s.Session)
		}
	}
	return entries
}

// markLingering has the entries show a session that no line among them accounts for.
func markLingering(entries []Entry, node string, s receipt.Session) []Entry {
	if s.Fingerprint == "" {
		return entries
	}
	open := Entry{
		Node: node, Name: cmp.Or(s.Grant, "-"), Local: s.Local, State: Open, Fingerprint: cmp.Or(s.Authority, s.Fingerprint),
		Authority: s.Authority != "", Logins: []string{s.Login}, SessionUntil: s.Until, User: s.User,
		Reasons: []string{"a session is still open; see 'lanyard who'"},
	}
	same := func(e Entry) bool {
		return e.Name == open.Name && e.Local == open.Local && e.Fingerprint == open.Fingerprint
	}
	if i := slices.IndexFunc(entries, func(e Entry) bool { return same(e) && e.State == Expired }); i >= 0 {
		entries[i].State, entries[i].SessionUntil = Open, s.Until
	} else if !slices.ContainsFunc(entries, func(e Entry) bool { return same(e) && e.State == Open }) {
		entries = append(entries, open)
	}
	return entries
}
