// Package sessions knows which grant opened each SSH connection, and ends the connection with it.
//
// No login waits for it: it learns of logins afterwards, from the spools that PAM's hook and rescue SSH
// write. It signals only a process that it has tied to a grant by facts which no local user can forge.
// A damaged cache is not treated as a revocation.
package sessions

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/hostagent/internal/audit"
	"lanyard.dev/lanyard/internal/admission"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/procfs"
	"lanyard.dev/lanyard/internal/latest"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/nodestatus"
)

const (
	tick = 500 * time.Millisecond
	// notice is how long before its end a session's terminals are warned.
	notice = 10 * time.Minute
	// sweepInterval is how often the processes are searched for sessions that the hook did not tell of.
	sweepInterval = time.Minute
	// reconnect is how long an agent that has just started may take to renew a lapsed max-offline.
	reconnect = 10 * time.Second
)

// A Tracker follows the sessions of one node.
type Tracker struct {
	config  config.Config
	log     *slog.Logger
	health  *health.Board
	record  func(audit.Entry)
	records Records
	started time.Time
	// logWanted wakes the reader of sshd's log. logRead is stored each time that it has read.
	logWanted chan struct{}
	logRead   latest.Value[struct{}]
	report    latest.Value[receipt.Sessions]
	settled   latest.Value[[]receipt.Session]

	mu sync.Mutex
	memory
	people        people
	unsaved       bool
	cacheStamp    syscall.Stat_t
	swept, warned time.Time
	// savingPeople is set while they are written, and closes when that is done or overdue.
	savingPeople <-chan struct{}
}

// New takes up what the last agent knew. Call it before the cache can change, so that it also knows
// the grants that opened sessions while no agent ran. record must not block.
func New(cfg config.Config, log *slog.Logger, board *health.Board, records Records, record func(audit.Entry)) *Tracker {
	t := &Tracker{
		config: cfg, log: log, health: board, record: record, records: records,
		started: time.Now(), logWanted: make(chan struct{}, 1), unsaved: true,
	}
	t.memory = recall(t.memoryPath(), procfs.BootID(), procfs.Uptime())
	t.people = recallPeople(t.peoplePath())
	t.readCache()
	return t
}

func (t *Tracker) memoryPath() string { return filepath.Join(t.config.RuntimeDir, "sessions.json") }

func (t *Tracker) peoplePath() string { return filepath.Join(t.config.PrivateDir(), "people.json") }

// Run follows sessions until ctx ends. cacheChanged returns a channel that closes at the agent's
// next write of the cache; those of others are noticed within a tick.
func (t *Tracker) Run(ctx context.Context, cacheChanged func() <-chan struct{}) error {
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reading.Go(func() { t.readLog(ctx) })
	reading.Go(func() { t.standInForHook(ctx) })

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		changed := cacheChanged()
		_, logRead := t.logRead.Watch()
		t.step()
		select {
		case <-ctx.Done():
			return t.save()
		case <-changed:
		case <-logRead:
		case <-ticker.C:
			_ = t.save() // without it, the next agent reads the spools again
		}
	}
}

// Open lists the sessions by grant.
func (t *Tracker) Open() []nodestatus.Session {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.catchUp(time.Second) // any local user may ask
	t.awaitLog(time.Second, func(*session) bool { return true })
	now := t.judge()
	open := []nodestatus.Session{}
	for _, s := range t.Sessions {
		if s.listed() && s.Process.Alive() {
			open = append(open, s.public(now))
		}
	}
	slices.SortFunc(open, func(a, b nodestatus.Session) int {
		return cmp.Or(cmp.Compare(a.Grant, b.Grant), a.Since.Compare(b.Since), cmp.Compare(a.PID, b.PID))
	})
	return open
}

// Count returns how many sessions are known to be open.
func (t *Tracker) Count() (count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.Sessions {
		if s.listed() {
			count++
		}
	}
	return count
}

func (t *Tracker) save() error {
	t.savePeople()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.unsaved {
		return nil
	}
	t.unsaved = false
	return t.memory.save(t.memoryPath())
}

func (t *Tracker) step() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.catchUp(sweepInterval)
	t.enforce()
}

// catchUp reads the cache and the new logins. It searches the processes too, if the grants changed or
// the last search is older than maxAge.
func (t *Tracker) catchUp(maxAge time.Duration) {
	// The cache is read after the spools, so that every grant which admitted one of these logins is known.
	spooled := t.spooled()
	differs := t.readCache()
	t.admitSpooled(spooled)
	if differs || time.Since(t.swept) > maxAge {
		t.sweep()
	}
	if slices.ContainsFunc(t.Sessions, func(s *session) bool { return s.Pending }) {
		select {
		case t.logWanted <- struct{}{}:
		default:
		}
	}
}

// enforce ends the sessions whose time has come, and closes the record of those that have ended.
func (t *Tracker) enforce() {
	now := t.judge()
	if t.config.EndSessions {
		t.end(now)
		t.warn(now)
	}
	t.Sessions = slices.DeleteFunc(t.Sessions, func(s *session) bool {
		if s.Pending || s.Process.Alive() {
			return false
		}
		t.close(s, cmp.Or(s.endedFor, "closed"))
		return true
	})
	t.forgetEnded()
	t.reportUnidentified()
	t.updateReport(now)
	t.updateSettled(now)
}

// readCache reports whether the cache has changed, or a line has ceased to admit.
func (t *Tracker) readCache() (differs bool) {
	var entries []audit.Entry
	stamp := stampOf(t.config.CachePath())
	now := moment{time.Now(), procfs.Uptime()}
	if stamp != t.cacheStamp || !t.Ledger.Sound {
		cache, err := authkeys.ReadCache(t.config.CachePath())
		missing := stamp.Ino == 0 || stampOf(t.config.CachePath()).Ino == 0
		cache.Damaged = cache.Damaged || err != nil || missing
		entries = t.Ledger.take(cache, now)
		differs, t.cacheStamp = stamp != t.cacheStamp, stamp
		t.unsaved = t.unsaved || differs
	}
	t.nameUsers()
	for _, e := range append(entries, t.Ledger.advance(now)...) {
		t.record(e)
		t.unsaved, differs = true, differs || e.Kind != audit.GrantGained
	}
	return differs
}

// stampOf changes with the file, and is zero if there is none.
func stampOf(path string) (stamp syscall.Stat_t) {
	_ = syscall.Stat(path, &stamp)
	stamp.Atim = syscall.Timespec{}
	return stamp
}

func (t *Tracker) find(process procfs.ID) *session {
	if i := slices.IndexFunc(t.Sessions, func(s *session) bool { return s.Process == process }); i >= 0 {
		return t.Sessions[i]
	}
	return nil
}

func (t *Tracker) reportUnidentified() {
	var problems []health.Problem
	if slices.ContainsFunc(t.Sessions, func(s *session) bool { return s.unidentified() && !s.Pending }) {
		problems = []health.Problem{{
			Code:    "session-unidentified",
			Message: "neither PAM's hook nor sshd's log told which key opened a session, so a revocation may not end it",
			Remedy:  "see lanyard who, and lanyard doctor for what keeps the hook from running",
		}}
	}
	t.health.Set("sessions", problems...)
}

func (t *Tracker) auditLogin(s *session) {
	if !s.Audited && !s.Foreign && !s.Pending {
		t.record(s.entry(audit.Login, s.Since, ""))
		s.Audited, t.unsaved = true, true
	}
}

func (t *Tracker) close(s *session, why reason) {
	t.Ended, t.unsaved = append(t.Ended, ended{s.Process, procfs.Uptime()}), true
	if !s.Foreign {
		t.auditLogin(s)
		t.record(s.entry(audit.Logout, time.Now(), why))
	}
	t.spool(s.Server).Remove(s.Login)
}

// judge renews every verdict, and returns the time that they are for.
func (t *Tracker) judge() time.Time {
	now, leaseEnd := time.Now(), t.Ledger.LeaseEnd
	if left := reconnect - now.Sub(t.started); left > 0 && admission.Passed(leaseEnd, now) {
		leaseEnd = now.Add(left)
	}
	for _, s := range t.Sessions {
		s.verdict = t.Ledger.judge(s, now, leaseEnd)
	}
	return now
}

func (t *Tracker) end(now time.Time) {
	var doomed []*session
	var connections []procfs.ID
	for _, s := range t.Sessions {
		if s.over(now) && s.mayEnd() && s.Process.Alive() {
			doomed, connections = append(doomed, s), append(connections, s.Process)
			s.endedFor = s.verdict.why
		}
	}
	if len(doomed) == 0 {
		return
	}
	table, told := procfs.Scan(), false
	for _, s := range doomed {
		for _, terminal := range terminalsOf(table, s.Process) {
			told = terminal.tell(s.farewell()) || told
		}
	}
	if told {
		time.Sleep(farewell)
	}
	kill(connections)
}

// warn tells each terminal once of its session's end, also one that opens later on the same connection.
func (t *Tracker) warn(now time.Time) {
	if now.Sub(t.warned) < 2*time.Second {
		return
	}
	scan := sync.OnceValue(procfs.Scan)
	for _, s := range t.Sessions {
		ahead := notice
		if s.verdict.why == lapsed {
			// A short lease is always near its end. It is in danger only once renewals have been missed.
			ahead = min(notice, t.Ledger.LeaseEnd.Sub(t.Ledger.Contact)/2)
		}
		if !s.mayEnd() || s.over(now) || s.verdict.until.Sub(now) > ahead || (s.verdict.why == lapsed && admission.Passed(t.Ledger.LeaseEnd, now)) {
			continue
		}
		t.warned = now
		warned := map[terminal]time.Time{}
		for _, terminal := range terminalsOf(scan(), s.Process) {
			if s.warned[terminal].Equal(s.verdict.until) || terminal.tell(s.warning(now)) {
				warned[terminal] = s.verdict.until
			}
		}
		s.warned = warned
	}
}
