package sessions

import (
	"reflect"
	"slices"
	"time"

	"lanyard.dev/lanyard/internal/cluster/receipt"
)

// Report judges the sessions by the cache as it is now, ends those that must end, and says what is left.
// It waits at most patience for sshd's log. The channel closes when there is something else to say.
func (t *Tracker) Report(patience time.Duration) (receipt.Sessions, <-chan struct{}) {
	defer t.savePeople()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.catchUp(sweepInterval)
	now := t.judge()
	t.awaitLog(patience, func(s *session) bool { return s.lingers(now) })
	t.enforce()
	return t.report.Watch()
}

// lingers reports whether a revocation cannot be called complete while the session is open.
func (s *session) lingers(now time.Time) bool {
	return s.listed() && (s.over(now) || s.unidentified() || s.verdict.stray)
}

// updateReport needs fresh verdicts.
func (t *Tracker) updateReport(now time.Time) {
	var report receipt.Sessions
	for _, s := range t.Sessions {
		if s.lingers(now) && s.Process.Alive() {
			lingering := receipt.Lingering{Session: s.public(now), Pending: s.Pending}
			for _, l := range s.lost {
				lingering.LostGrants = append(lingering.LostGrants, l.Name)
			}
			lingering.LostGrants = slices.Compact(slices.Sorted(slices.Values(lingering.LostGrants)))
			report.Lingering = append(report.Lingering, lingering)
		}
		for _, c := range s.Claims {
			if !c.Line.Local && c.Line.SessionEnd.After(c.Line.Expiry) && !c.Line.Expiry.IsZero() {
				report.InUse = append(report.InUse, c.Line.Name)
			}
		}
	}
	report.InUse = slices.Compact(slices.Sorted(slices.Values(report.InUse)))
	if !reflect.DeepEqual(report, t.report.Load()) {
		t.report.Store(report)
	}
}
