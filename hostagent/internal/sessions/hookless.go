package sessions

import (
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/host/procfs"
)

const (
	// hookHeadStart lets the hook tell of a login first, should it run after all. It knows more than the log.
	hookHeadStart = time.Second
	// inspectionLag is how long doctor may take to find that the hook does not run.
	inspectionLag = time.Minute
	maxEnded      = 4096
)

// An ended connection is remembered until the log has been read past it, so that it is recorded once.
type ended struct {
	Process procfs.ID     `json:"process"`
	At      time.Duration `json:"at"`
}

// hookless reports whether doctor doubts that the hook runs. boot-lockout says that the PAM rules are not in place.
func hookless(problems []health.Problem) bool {
	return slices.ContainsFunc(problems, func(p health.Problem) bool {
		return p.Code == "no-login-hook" || p.Code == "boot-lockout"
	})
}

// awaitHookless returns once doctor's finding about the hook is as wanted, or ctx has ended.
func (t *Tracker) awaitHookless(ctx context.Context, want bool) {
	for ctx.Err() == nil {
		problems, changed := t.health.Watch()
		if hookless(problems) == want {
			return
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

// awaitHookLoss returns true once the hook does not run, or false when ctx ends. If doctor finds no such
// fault in its usual time, the key command may stop logging offers.
func (t *Tracker) awaitHookLoss(ctx context.Context) bool {
	inspecting, cancel := context.WithTimeout(ctx, inspectionLag)
	defer cancel()
	if t.awaitHookless(inspecting, true); ctx.Err() == nil && !hookless(t.health.Problems()) {
		_ = os.Remove(t.offersSwitch()) // as a rule there is none
	}
	t.awaitHookless(ctx, true)
	return ctx.Err() == nil
}

// standInForHook follows sshd's log for as long as the hook does not run, as with UsePAM no. Nothing
// else tells of a session that ends before the next sweep.
func (t *Tracker) standInForHook(ctx context.Context) {
	retries := backoff.Backoff{First: time.Second, Longest: time.Minute}
	for t.awaitHookLoss(ctx) {
		following, stop := context.WithCancel(ctx)
		var standIns errgroup.Group
		standIns.Go(func() error { t.askForOffers(following); return nil })
		standIns.Go(func() error { defer stop(); return t.followLog(following) })
		t.awaitHookless(following, false)
		failed := following.Err() != nil && ctx.Err() == nil
		stop()
		if err := standIns.Wait(); failed {
			t.log.Warn("cannot follow sshd's log, so short sessions go unrecorded", "error", err)
			retries.Wait(ctx)
		}
	}
}

func (t *Tracker) followLog(ctx context.Context) error {
	t.mu.Lock()
	since := t.LogRead
	t.mu.Unlock()
	return followLogins(ctx, t.keyCommandUsers(ctx), func(p proof, logged time.Duration) {
		if logged <= since {
			return
		}
		if wait := logged + hookHeadStart - procfs.Uptime(); wait > 0 && !backoff.Sleep(ctx, min(wait, hookHeadStart)) {
			return
		}
		t.takeLogged(p, logged)
	})
}

// takeLogged adds a login from the log, unless it is known already. p has no start time for its process.
func (t *Tracker) takeLogged(p proof, logged time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.LogRead = max(t.LogRead, logged)
	if p.Origin == elsewhere || (p.Account != authkeys.DefaultLogin && !slices.Contains(t.config.Logins, p.Account)) {
		return
	}
	t.catchUp(sweepInterval)
	same := func(id procfs.ID) bool { return id.PID == p.Process.PID && id.Started <= logged }
	if slices.ContainsFunc(t.Sessions, func(s *session) bool { return same(s.Process) }) ||
		slices.ContainsFunc(t.Ended, func(e ended) bool { return same(e.Process) && logged <= e.At }) {
		return
	}
	if process, ok := procfs.Find(p.Process.PID); ok && same(process.ID) && isConnection(process.ID) {
		p.Process = process.ID
	} else {
		// It has ended. A start between two clock ticks is no process's, so none can be signalled in its place.
		p.Process.Started = p.At.Truncate(time.Second) - time.Second + time.Millisecond
	}
	s := &session{}
	t.identify(s, p)
	t.add(s)
}

// identify fills in a session of which only the log has told.
func (t *Tracker) identify(s *session, p proof) {
	s.Login, s.Since, s.Probe = p.Login, procfs.WallTime(p.At).Round(0), p.Key != "" && t.records.IsProbe(p.Key)
	t.attribute(s, p)
	t.Ledger.dateCertificate(s)
}

// dateCertificate stands in for the time of issue, which the log lacks. A certificate that was admitted
// while a bar of its person stood is newer than that bar.
func (g *ledger) dateCertificate(s *session) {
	if s.Authority == "" || s.Process.Started <= g.BarsChanged {
		return
	}
	for _, r := range g.Revoked {
		if admission.SameUser(r.User, s.CertificateID) &&
			slices.ContainsFunc(s.Claims, func(c claim) bool { return c.Line.Local == r.Local }) {
			s.Issued = max(s.Issued, r.At.UnixNano()+1)
		}
	}
}

// forgetEnded moves LogRead along while the hook tells of every login, and forgets what lies before it.
func (t *Tracker) forgetEnded() {
	if time.Since(t.started) > inspectionLag && !hookless(t.health.Problems()) {
		t.LogRead = max(t.LogRead, procfs.Uptime()-inspectionLag)
	}
	t.Ended = slices.DeleteFunc(t.Ended, func(e ended) bool { return e.At < t.LogRead })
	t.Ended = t.Ended[max(0, len(t.Ended)-maxEnded):]
}
