package uplink

import (
	"slices"

	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
)

const maxLingering = 32

// lingering picks the sessions that may have outlasted a denial. told is nil if the agent is too old to tell.
func lingering(told *receipt.Sessions, denied []string) []hubapi.NodeSession {
	if told == nil || len(denied) == 0 {
		return nil
	}
	sessions := []hubapi.NodeSession{} // nil would say that they are not known
	for _, l := range told.Lingering {
		s := hubapi.NodeSession{Login: l.Login, Fingerprint: l.Fingerprint, Authority: l.Authority, PID: l.PID}
		if s.MayUse(denied) {
			sessions = append(sessions, s)
		}
	}
	if told.LingeringCut || len(sessions) > maxLingering {
		return append(sessions[:min(len(sessions), maxLingering)], hubapi.NodeSession{})
	}
	return sessions
}

// barsOf marks each bar that a session may have outlasted.
func barsOf(revoked []admission.Revocation, told *receipt.Sessions) []hubapi.Bar {
	bars := linkproto.BarsOf(revoked)
	for i, bar := range bars {
		mayBeTheirs := func(s receipt.Lingering) bool {
			return s.Fingerprint == "" || !s.Local && admission.SameUser(granttext.Person(s.User), bar.User)
		}
		bars[i].Lingering = told != nil && (told.LingeringCut || slices.ContainsFunc(told.Lingering, mayBeTheirs))
	}
	return bars
}
