package main

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func TestRevokeNamesTheNodesThatReportNoSessions(t *testing.T) {
	old, current := newNode("old"), newNode("current")
	old.Annotations[receipt.GrantPrefix+"bob"] = testkeys.Line("bob")
	answer(old)
	r, _ := receipt.Of(current.Meta)
	r.Sessions = new(receipt.Sessions)
	current.Annotations[receipt.Annotation] = r.Encode()
	startAPI(t, old, current)
	const note = "note: old: its agent is too old to report sessions"
	expectRun(t, "", "revoke bob --all", 0, "revoked on 2 of 2", note, "!current")
	expectRun(t, "", "revoke bob --all", 0, "nothing to revoke", note, "!current")
}

func TestDenyNamesTheNodesThatReportNoSessions(t *testing.T) {
	key := testkeys.Fingerprint("bob")
	for _, c := range []struct {
		route  string
		status int
		want   string
	}{
		{`"lingering": []`, 0, "!session"},
		{`"path": "own"`, 0, "note: w1: its agent, the cluster role or the hub is too old to report sessions"},
		{`"status": {"problems": [{"code": "session-unidentified"}]}`, 1, "w1: a session of lanyard cannot be identified"},
	} {
		startAPI(t)
		hub := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/routes") {
				fmt.Fprintf(w, `[{"name": "w1", "denied": [%q], %s}]`, key, c.route)
			} else {
				fmt.Fprint(w, "{}")
			}
		}))
		t.Cleanup(hub.Close)
		ca := filepath.Join(t.TempDir(), "ca.pem")
		if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hub.Certificate().Raw}), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("LANYARD_TOKEN", "token")
		expectRun(t, "", "deny --timeout 1ms --hub "+hub.URL+" --ca "+ca+" --key "+key+" prod", c.status, c.want)
	}
}
