package granttext

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/admission"
)

const (
	// recordMark begins the comment line that holds a Record.
	recordMark = "# lanyard-grant "
	// SessionComment and the caller's name are the comment of the throw-away key of lanyard ssh.
	SessionComment = "lanyard ssh by "
	// hubUserPrefix is what the cluster sees before the name of someone who comes through the hub.
	hubUserPrefix = "lanyard:user:"

	maxUser, maxReason = 256, 500
)

// A Record says who granted the key lines that follow it, for whom and why. It is the word of
// whoever wrote the grant, which nothing verifies.
type Record struct {
	// At orders the grant against revocations. It is zero for a line that no Record covers.
	At     time.Time `json:"at"`
	By     string    `json:"by,omitempty"`
	User   string    `json:"user,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// Check refuses a user or a reason that is not one short line.
func (r Record) Check() error {
	for _, field := range []struct {
		name, text string
		limit      int
	}{{"user", r.User, maxUser}, {"reason", r.Reason, maxReason}} {
		if len(field.text) > field.limit || !utf8.ValidString(field.text) || strings.ContainsFunc(field.text, unicode.IsControl) {
			return fmt.Errorf("the %s must be one line of at most %d bytes", field.name, field.limit)
		}
	}
	return nil
}

// Cover returns the grants as lines under this record.
func (r Record) Cover(grants []authkeys.Grant) []Line {
	lines := make([]Line, len(grants))
	for i, g := range grants {
		lines[i] = Line{Grant: g, Record: r}
	}
	return lines
}

// Person returns the one name of someone who comes to the cluster both directly and through the hub.
func Person(name string) string { return cmp.Or(strings.TrimPrefix(name, hubUserPrefix), name) }

// SameOwner reports whether two names stand for one person. An e-mail address may differ in letter case.
func SameOwner(a, b string) bool { return admission.SameUser(Person(a), Person(b)) }

// A Line is a key line of a grant, with the Record that covers it.
type Line struct {
	authkeys.Grant
	Record Record
}

// Owner returns the Person whom the line of this grant is for. With no user on record, that is the
// caller of lanyard ssh, or else the grant's name.
func (l Line) Owner(grant string) string {
	caller, isSession := strings.CutPrefix(l.Comment, SessionComment)
	if l.Record.User == "" && isSession && strings.HasPrefix(grant, TemporaryPrefix) {
		return Person(caller)
	}
	return Person(cmp.Or(l.Record.User, strings.TrimPrefix(grant, AccessPrefix)))
}

// Lines is authkeys.Parse with records.
func Lines(text string) ([]Line, []authkeys.Refusal) {
	grants, refused := authkeys.Parse([]byte(text))
	lines := Record{}.Cover(grants)
	if !strings.Contains(text, recordMark) {
		return lines, refused
	}
	var current Record
	next := 0
	for i, raw := range splitLines(text) {
		if encoded, ok := strings.CutPrefix(strings.TrimSpace(raw), recordMark); ok {
			if current = (Record{}); json.Unmarshal([]byte(encoded), &current) != nil || !Plausible(current.At) {
				current = Record{}
			}
		}
		if next < len(lines) && lines[next].Line == i+1 {
			lines[next].Record = current
			next++
		}
	}
	return lines, refused
}

// Plausible reports whether a time can be that of a grant or a revocation, and fits Unix nanoseconds.
func Plausible(t time.Time) bool { return t.Year() >= 1970 && t.Year() < 2200 }

// JoinLines returns the text of a grant with these lines and their records.
func JoinLines(lines []Line) string {
	var text []string
	var current Record
	for _, l := range lines {
		if l.Record.At = l.Record.At.UTC(); l.Record != current {
			current = l.Record
			encoded, _ := json.Marshal(current) // its time is Plausible
			text = append(text, recordMark+string(encoded))
		}
		text = append(text, l.String())
	}
	return strings.Join(text, "\n")
}

// WithoutRecords returns a grant's text less its records.
func WithoutRecords(text string) string {
	var rest strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, recordMark) {
			rest.WriteString(line)
		}
	}
	return rest.String()
}

// WithoutOwner takes a person's lines out of the grant of this name.
func WithoutOwner(name, text, user string) Edit {
	lines, _ := Lines(text)
	owned := map[int]bool{}
	for _, l := range lines {
		owned[l.Line] = SameOwner(l.Owner(name), user)
	}
	return without(text,
		func(g authkeys.Grant) bool { return owned[g.Line] },
		func(string) bool { return SameOwner(Line{}.Owner(name), user) })
}
