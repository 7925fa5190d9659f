package admission

import (
	"testing"
	"time"
)

// The hub writes an e-mail address in lower case, and a cluster as its provider does.
func TestABarCoversEverySpellingOfAnAddress(t *testing.T) {
	at := time.Unix(1e9, 0)
	for _, test := range []struct {
		barred, holder string
		want           bool
	}{
		{"ann@example.com", "Ann@Example.com", true},
		{"Ann@Example.com", "ann@example.com", true},
		{"ann@example.com", "anna@example.com", false},
		{"kim@example.com", "\u212aim@example.com", false},
		{"ann", "Ann", false},
	} {
		bar := Revocation{At: at, User: test.barred, Grant: ThrowAwayGrants, Certificates: true}
		certificate := Node{Revoked: []Revocation{bar}}.Bars(Line{Certificate: &Certificate{ID: test.holder, Issued: at}})
		if got := (Revocation{At: at, User: test.barred}).Names("debug", "key", "lanyard", test.holder); got != test.want {
			t.Errorf("a revocation of %s covers %s's grant: %t", test.barred, test.holder, got)
		}
		if key := bar.Names("tmp.1", "key", "lanyard", test.holder); certificate != test.want || key != test.want {
			t.Errorf("a bar of %s covers %s's certificate: %t, and throw-away key: %t", test.barred, test.holder, certificate, key)
		}
	}
}
