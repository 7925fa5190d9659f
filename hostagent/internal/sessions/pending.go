package sessions

import (
	"context"
	"os"
	"slices"
	"time"

	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/host/procfs"
)

const (
	// logPatience is how long sshd's log may take to tell of a login.
	logPatience = 5 * time.Second
	// LongestDoubt is about how long a session can be pending, if the log is silent.
	LongestDoubt = logPatience + 3*time.Second
	// maxAsked is how many sessions one run of journalctl is asked about.
	maxAsked = 256
)

// readLog looks up pending sessions in sshd's log. While there is none it runs nothing.
func (t *Tracker) readLog(ctx context.Context) {
	var bootID string
	retries := backoff.Backoff{First: 100 * time.Millisecond, Longest: time.Second}
	for ctx.Err() == nil {
		processes := t.pending()
		if len(processes) == 0 {
			retries.Reset()
			select {
			case <-ctx.Done():
			case <-t.logWanted:
			}
			continue
		}
		var logins map[procfs.ID]proof
		var err error
		asked := time.Now()
		reading, cancel := context.WithTimeout(ctx, logPatience)
		if bootID == "" {
			bootID, err = journalBoot(reading)
		}
		if err == nil {
			var offerers []int
			if _, err := os.Stat(t.offersSwitch()); err == nil {
				offerers = t.keyCommandUsers(reading)
			}
			logins, err = loggedLogins(reading, bootID, offerers, processes)
		}
		cancel()
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			t.log.Warn("cannot read sshd's log, so a granted key counts as the grant's even if a key file has it too", "error", err)
		}
		if !t.takeLog(processes, logins, asked, err != nil) {
			retries.Wait(ctx)
		}
	}
}

func (t *Tracker) pending() (processes []procfs.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.Sessions {
		if s.Pending && len(processes) < maxAsked {
			processes = append(processes, s.Process)
		}
	}
	return processes
}

// takeLog decides about the sessions that the log has told of or will not tell of, and reports whether that was all.
func (t *Tracker) takeLog(processes []procfs.ID, logins map[procfs.ID]proof, asked time.Time, failed bool) (all bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.logRead.Store(struct{}{})
	all = true
	for _, process := range processes {
		s := t.find(process)
		if s.asked.IsZero() {
			s.asked = asked
		}
		p, told := logins[process]
		switch {
		case !told && !failed && asked.Sub(s.asked) < logPatience && asked.Sub(s.Since) < time.Minute:
			all = false
			continue
		case !told:
		case s.Key == "" && p.Account == s.Account:
			// The spool's file is named by the login as it was.
			t.spool(s.Server).Remove(s.Login)
			t.identify(s, p)
		// A certificate's id is free text in the log, so the log counts only if it agrees with the hook.
		case p.Origin != unstated && p.Key == s.Key && p.Authority == s.Authority && p.CertificateID == s.CertificateID:
			hooked := proof{Login: s.Login, Origin: p.Origin}
			hooked.Line = p.Line
			t.attribute(s, hooked)
		}
		s.Pending, t.unsaved = false, true
		t.auditLogin(s)
	}
	return all
}

// awaitLog waits, for at most limit, until no session that matters is pending. It unlocks mu meanwhile.
func (t *Tracker) awaitLog(limit time.Duration, matters func(*session) bool) {
	timeout := time.After(limit)
	for slices.ContainsFunc(t.Sessions, func(s *session) bool { return s.Pending && matters(s) }) {
		_, read := t.logRead.Watch()
		t.mu.Unlock()
		select {
		case <-read:
			t.mu.Lock()
		case <-timeout:
			t.mu.Lock()
			return
		}
	}
}
