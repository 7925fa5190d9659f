package nodegrants

import (
	"maps"
	"slices"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
)

// A Revocation takes away one of: the grant of a name, some keys under every name, or all of a person's.
type Revocation struct {
	Name         string
	Fingerprints []string
	User         string
}

// Edit returns what is left of a grant.
func (v Revocation) Edit(name, text string) granttext.Edit {
	switch {
	case v.User != "":
		return granttext.WithoutOwner(name, text, v.User)
	case v.Name == "":
		return granttext.WithoutKeys(text, v.Fingerprints)
	case v.Name == name:
		grants, _ := authkeys.Parse([]byte(text))
		return granttext.Edit{Changed: true, Removed: grants}
	}
	return granttext.Edit{Rest: text}
}

// Covers reports whether the revocation is meant for a line of this name and key. It knows a
// person's lines by the grant's name alone.
func (v Revocation) Covers(name, fingerprint string) bool {
	if v.User != "" {
		return granttext.SameOwner(granttext.Line{}.Owner(name), v.User)
	}
	return (v.Name != "" && name == v.Name) || slices.Contains(v.Fingerprints, fingerprint)
}

// Notice returns what the node's agent must be told of the revocation, if anything.
func (v Revocation) Notice(node kube.Meta, now time.Time) (n Notice, needed bool) {
	n = Notice{At: NextTime(node, now), Grant: v.Name, User: v.User, Keys: map[string][]string{}}
	grants := receipt.Grants(node.Annotations)
	authorityStays := false
	for _, name := range slices.Sorted(maps.Keys(grants)) {
		removed := map[int]bool{}
		for _, g := range v.Edit(name, grants[name]).Removed {
			removed[g.Line] = true
		}
		lines, _ := granttext.Lines(grants[name])
		for _, l := range lines {
			if !removed[l.Line] {
				authorityStays = authorityStays || (l.IsAuthority() && (l.SessionEnd().IsZero() || l.SessionEnd().After(now)))
				continue
			}
			if n.list(name, l); len(v.Fingerprints) > 0 {
				n.Keys[l.Fingerprint()] = nil
			}
		}
	}
	r, _ := receipt.Of(node)
	// A key's bar has no end, so it is set only where it is needed now. A person's covers only the past.
	n.Certificates = v.Name == "" && (authorityStays || (v.User != "" && r.Remembers))
	if n.Certificates {
		for _, key := range v.Fingerprints {
			n.Keys[key] = nil
		}
	}
	_, hasAgent := node.Annotations[receipt.Annotation]
	return n, n.Certificates || (hasAgent && len(n.Lines) > 0)
}

// Restate prepares the new lines of a grant that a controller keeps. A key that gains no login keeps
// its record, so that editing the grant does not grant a revoked key anew. The notice, if needed, has
// what the grant loses before its time.
func Restate(node kube.Meta, name string, grants []authkeys.Grant, now time.Time) (_ []granttext.Line, n Notice, needed bool) {
	n = Notice{At: NextTime(node, now), Grant: name, Keys: map[string][]string{}}
	old, _ := granttext.Lines(node.Annotations[receipt.GrantPrefix+name])
	had, has, records := map[string][]string{}, map[string][]string{}, map[string]granttext.Record{}
	for _, g := range grants {
		has[g.Fingerprint()] = append(has[g.Fingerprint()], g.Accounts()...)
	}
	lacking := func(logins, in []string) []string {
		return slices.DeleteFunc(slices.Clone(logins), func(login string) bool { return slices.Contains(in, login) })
	}
	for _, l := range old {
		key := l.Fingerprint()
		had[key], records[key] = append(had[key], l.Accounts()...), l.Record
		lost := lacking(l.Accounts(), has[key])
		if end := l.SessionEnd(); len(lost) == 0 || (!end.IsZero() && !end.After(now)) {
			continue
		}
		l.Logins = lost
		if n.list(name, l); len(has[key]) == 0 {
			lost = nil
		}
		n.Keys[key] = append(n.Keys[key], lost...)
	}
	fresh := granttext.Record{At: n.At.Add(time.Nanosecond)}
	lines := fresh.Cover(grants)
	for i, l := range lines {
		if key := l.Fingerprint(); !records[key].At.IsZero() && len(lacking(has[key], had[key])) == 0 {
			lines[i].Record = records[key]
		}
	}
	_, hasAgent := node.Annotations[receipt.Annotation]
	needed = hasAgent && len(n.Keys) > 0
	if len(grants) == 0 {
		n.Keys = nil
	}
	return lines, n, needed
}
