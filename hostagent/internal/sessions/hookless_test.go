package sessions

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/hostagent/internal/audit"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/procfs"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/loginspool"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func TestASessionThatOnlyTheLogTellsOfIsRecordedOnce(t *testing.T) {
	const noSuchPID = 1 << 30
	var kinds []audit.Kind
	tracker := newTracker(t, nil, func(e audit.Entry) {
		if e.PID == noSuchPID {
			kinds = append(kinds, e.Kind)
		}
	})
	p := aliceAt(procfs.Uptime())
	p.Process = procfs.ID{PID: noSuchPID}
	for range 2 {
		tracker.takeLogged(p, p.At)
		tracker.step()
	}
	fromKeyFile := p
	fromKeyFile.Origin, fromKeyFile.At = elsewhere, procfs.Uptime()
	tracker.takeLogged(fromKeyFile, fromKeyFile.At)
	if !slices.Equal(kinds, []audit.Kind{audit.Login, audit.Logout}) {
		t.Errorf("recorded %v", kinds)
	}
}

func TestACertificateFromTheLogIsNewerThanTheBarsThatItPassed(t *testing.T) {
	open := cacheOf("ca cert-authority")
	barred, barredAgain := with(open, bar("bob", noon)), with(open, bar("bob", noon.Add(time.Second)))
	for name, c := range map[string]struct {
		atLogin, whenRead, later authkeys.Cache
		ends                     bool
	}{
		"admitted after the bar":  {barred, barred, barred, false},
		"barred again":            {barred, barred, barredAgain, true},
		"barred before it's read": {open, barred, barred, true},
		"barred later":            {open, open, barred, true},
	} {
		var g story
		g.step(c.atLogin)
		g.step(c.atLogin)
		p := aliceAt(2 * time.Second)
		p.Authority, p.Key, p.CertificateID = p.Key, testkeys.Fingerprint("bob"), "bob"
		g.step(c.whenRead)
		s := &session{Login: p.Login, Claims: g.claimsOf(p, g.now.wall, 0)}
		g.dateCertificate(s)
		g.step(c.later)
		if s.verdict = g.judge(s, g.now.wall, time.Time{}); s.over(g.now.wall) != c.ends {
			t.Errorf("%s: %+v", name, s.verdict)
		}
	}
}

func TestOffersAreLoggedUntilTheHookIsKnownToRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		tracker := &Tracker{log: log, health: health.NewBoard(log)}
		tracker.config.StateDir = t.TempDir()
		after := func(wait time.Duration, want bool) {
			t.Helper()
			time.Sleep(wait)
			if _, err := os.Stat(tracker.offersSwitch()); (err == nil) != want {
				t.Fatalf("want offers %v: %v", want, err)
			}
		}
		asking, stop := context.WithCancel(t.Context())
		go tracker.askForOffers(asking)
		after(time.Second, false) // the folder is missing
		if err := os.Mkdir(filepath.Dir(tracker.offersSwitch()), 0o755); err != nil {
			t.Fatal(err)
		}
		after(time.Minute, true)
		stop()

		go tracker.awaitHookLoss(t.Context())
		after(inspectionLag-time.Second, true)
		after(2*time.Second, false)
	})
}

func TestAProbeIsNotListed(t *testing.T) {
	var cfg config.Config
	cfg.StateDir, cfg.RuntimeDir = t.TempDir(), t.TempDir()
	log := slog.New(slog.DiscardHandler)
	self, _ := procfs.Find(os.Getpid())
	for _, isProbe := range []bool{true, false} {
		records := Records{Node: func() *kube.Meta { return nil }, IsProbe: func(string) bool { return isProbe }}
		login := aliceAt(procfs.Uptime()).Login
		login.Process = self.ID
		if err := loginspool.SpoolIn(cfg.RuntimeDir).Add(login); err != nil {
			t.Fatal(err)
		}
		open := New(cfg, log, health.NewBoard(log), records, func(audit.Entry) {}).Open()
		if listed := slices.ContainsFunc(open, func(s receipt.Session) bool { return s.PID == self.PID }); listed == isProbe {
			t.Errorf("probe %v: listed %v", isProbe, listed)
		}
	}
}
