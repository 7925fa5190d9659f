package sessions

import (
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/hostagent/internal/audit"
	"lanyard.dev/lanyard/internal/node/loginspool"
	"lanyard.dev/lanyard/internal/node/nodestatus"
)

// A session is one connection.
type session struct {
	loginspool.Login
	Since time.Time `json:"since"`
	// Claims has one claim, or one for each grant that may have admitted the session. The session
	// then stays while any holds, or with NeedsAll while all do.
	Claims   []claim `json:"claims,omitempty"`
	NeedsAll bool    `json:"needsAll,omitempty"`
	// Foreign marks a session that no grant opened, so that it is not taken for an unidentified one.
	Foreign bool `json:"foreign,omitempty"`
	Audited bool `json:"audited,omitempty"`
	// Probe marks the node's own test of a login, which is not listed.
	Probe bool `json:"probe,omitempty"`
	// Pending says that sshd's log may yet show whose the session is. Till then it is not recorded or ended.
	Pending bool `json:"pending,omitempty"`

	// asked is when the log was first read for the session.
	asked   time.Time
	verdict verdict
	// endedFor is why the session was signalled. On a busy machine it may go only after that pass.
	endedFor reason
	// lost has the lines of the claims that no longer hold.
	lost []line
	// warned has the end of which each terminal was told.
	warned map[terminal]time.Time
}

// unidentified says that a grant may have opened the session, but its key is not known.
func (s *session) unidentified() bool { return s.Key == "" && !s.Foreign }

func (s *session) listed() bool { return !s.Foreign && !s.Probe }

// mayEnd is false for a session that a key file or a password may have opened, for all that is known.
func (s *session) mayEnd() bool {
	return !s.Pending && (!s.unidentified() || s.Account == authkeys.DefaultLogin)
}

// line returns the line that holds the session, or the zero line if it may be any of several.
func (s *session) line() line {
	if len(s.Claims) != 1 || (s.unidentified() && s.Account != authkeys.DefaultLogin) {
		return line{}
	}
	return s.Claims[0].Line
}

func (s *session) public(now time.Time) nodestatus.Session {
	public := nodestatus.Session{
		Login: s.Account, Fingerprint: s.Key, Authority: s.Authority, CertificateID: s.CertificateID,
		Server: s.Server, PID: s.Process.PID, Since: s.Since.UTC().Truncate(time.Second),
	}
	public.Grant, public.Local, public.User = s.line().Name, s.line().Local, s.line().User
	if s.Authority != "" {
		public.User = s.CertificateID
	}
	if s.Source.IsValid() {
		public.Source = s.Source.String()
	}
	if s.over(now) {
		public.Lost = string(s.verdict.why)
	} else if !s.verdict.until.Equal(never) {
		public.Until = s.verdict.until.UTC().Truncate(time.Second) // finer, it would differ at each look
	}
	return public
}

func (s *session) over(now time.Time) bool {
	return s.verdict.why != "" && !now.Before(s.verdict.until)
}

func (s *session) entry(kind audit.Kind, at time.Time, why reason) audit.Entry {
	public := s.public(at)
	return audit.Entry{
		Kind: kind, Time: at, Grant: public.Grant, Fingerprint: s.Key, Login: s.Account, Source: public.Source,
		Server: s.Server, PID: s.Process.PID, Authority: s.Authority, CertificateID: s.CertificateID, Reason: string(why),
		User: public.User,
	}
}
