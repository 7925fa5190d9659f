package granttext_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func TestRecordsReadBackAndGrantNothing(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.Just("x\n"+testkeys.Line("smuggled")), rapid.Just("\r\u2028\"}"))
	rapid.Check(t, func(r *rapid.T) {
		var lines []granttext.Line
		var grants []authkeys.Grant
		for _, key := range []string{"a", "b", "c"} {
			var record granttext.Record
			if rapid.Bool().Draw(r, "recorded") {
				record = granttext.Record{
					At: time.Unix(0, rapid.Int64Range(1, 1<<62).Draw(r, "at")).UTC(),
					By: text.Draw(r, "by"), User: text.Draw(r, "user"), Reason: text.Draw(r, "reason"),
				}
			}
			grants = append(grants, authkeys.Grant{Key: testkeys.Signer(key).PublicKey()})
			lines = append(lines, granttext.Line{Grant: grants[len(grants)-1], Record: record})
		}
		joined := granttext.JoinLines(lines)
		read, refused := granttext.Lines(joined)
		same := func(a, b granttext.Line) bool { return a.Record == b.Record && a.String() == b.String() }
		if len(refused) > 0 || !slices.EqualFunc(read, lines, same) || granttext.WithoutRecords(joined) != granttext.Join(grants) {
			r.Fatalf("%q reads as %v, %v", joined, read, refused)
		}
	})
}

func TestWhoseGrantItIs(t *testing.T) {
	key := testkeys.Line("a")
	recorded := func(user string) string {
		return `# lanyard-grant {"at":"2026-01-01T00:00:00Z","user":"` + user + `"}` + "\n" + key
	}
	for _, c := range []struct {
		name, text string
		alices     bool
	}{
		{"alice", key, true},
		{"alice2", key, false},
		{"debug", recorded("alice"), true},
		{"debug", recorded("lanyard:user:alice"), true},
		{"alice", recorded("bob"), false},
		{"tmp.alice.x", key + " lanyard ssh by alice", true},
		{"tmp.alice.x", key + " lanyard ssh by alice.b", false},
		{"team", key + " lanyard ssh by alice", false},
	} {
		if edit := granttext.WithoutOwner(c.name, c.text, "alice"); edit.Changed != c.alices || (edit.Rest == "") != c.alices {
			t.Errorf("%s, %q: %+v", c.name, c.text, edit)
		}
	}
}

func TestAnOwnersAddressMayDifferInCase(t *testing.T) {
	text := `# lanyard-grant {"at":"2026-01-01T00:00:00Z","user":"Ann@Example.com"}` + "\n" + testkeys.Line("a")
	for user, owns := range map[string]bool{"ann@example.com": true, "lanyard:user:ANN@example.com": true, "anna@example.com": false} {
		if edit := granttext.WithoutOwner("debug", text, user); edit.Changed != owns {
			t.Errorf("revoking %s: %+v", user, edit)
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add(`# lanyard-grant {"at":"2026-01-01T00:00:00+02:00","by":"x"}` + "\r\n" + testkeys.Line("a"))
	f.Fuzz(func(t *testing.T, text string) {
		lines, _ := granttext.Lines(text)
		for _, l := range lines {
			if !l.Record.At.IsZero() && !granttext.Plausible(l.Record.At) {
				t.Fatalf("%q has the record %+v", text, l.Record)
			}
		}
	})
}
