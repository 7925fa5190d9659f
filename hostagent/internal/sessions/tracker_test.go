package sessions

import (
	"log/slog"
	"os"
	"sync"
	"testing"
	"testing/synctest"

	"lanyard.dev/lanyard/hostagent/internal/audit"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func newTracker(t *testing.T, node *kube.Meta, record func(audit.Entry)) *Tracker {
	t.Helper()
	var cfg config.Config
	cfg.StateDir, cfg.RuntimeDir = t.TempDir(), t.TempDir()
	if err := os.MkdirAll(cfg.PrivateDir(), 0o700); err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	records := Records{Node: func() *kube.Meta { return node }, IsProbe: func(string) bool { return false }}
	return New(cfg, log, health.NewBoard(log), records, record)
}

func TestTheRecorderCanNameAPersonOnceTheirGrantIsConfirmed(t *testing.T) {
	// The bubble's clock stands still during a write, however slow the disk.
	synctest.Test(t, func(t *testing.T) {
		node := new(kube.Meta)
		tracker := newTracker(t, node, func(audit.Entry) {})
		grant := `# lanyard-grant {"at":"2026-01-01T00:00:00Z","user":"alice@example.com"}` + "\n" + testkeys.Line("alice")
		node.ResourceVersion, node.Annotations = "1", map[string]string{receipt.GrantPrefix + "team": grant}
		var reporting sync.WaitGroup
		for range 4 { // the receipt and the tunnel report side by side
			reporting.Go(func() {
				tracker.Report(0)
				if got := recallPeople(tracker.peoplePath()).Users["team"][testkeys.Fingerprint("alice")]; got != "alice@example.com" {
					t.Errorf("the key is on disk as that of %q", got)
				}
			})
		}
		reporting.Wait()
	})
}
