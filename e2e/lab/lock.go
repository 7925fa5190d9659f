package lab

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// All locks are file locks, so that the kernel releases those of a process that dies.
//
// The control plane has two. Scenarios share "api"; one that stops the API server holds it alone.
// Everybody passes through "gate" to reach it, and the stopper keeps the gate shut while it waits,
// so it cannot starve. Nobody waits for the gate or for a named lock while holding "api", so two
// stoppers, or a stopper and a scenario that wants its named lock, cannot deadlock.

func flock(path string, how int) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := relock(file, how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func relock(file *os.File, how int) error {
	for {
		if err := syscall.Flock(int(file.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func lockPath(name string) string { return cachePath("locks", name) }

// locked runs work while holding the named lock.
func locked(name string, work func() error) error {
	file, err := flock(lockPath(name), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer file.Close()
	return work()
}

// nextFree returns the first number that take accepts, going round from the one that any process got last.
func nextFree(kind string, first, last int, take func(int) bool) (number int, err error) {
	err = locked("next-"+kind, func() error {
		path := statePath("last-" + kind)
		text, _ := os.ReadFile(path)
		number, _ = strconv.Atoi(string(text))
		for range last - first + 1 {
			if number++; number < first || number > last {
				number = first
			}
			if take(number) {
				return os.WriteFile(path, []byte(strconv.Itoa(number)), 0o644)
			}
		}
		return errors.New("the lab has no free " + kind)
	})
	return number, err
}

// scenario is one top-level test's hold on the control plane, which its subtests share.
type scenario struct {
	mu   sync.Mutex
	api  *os.File // nil while no test of the scenario uses the lab
	gate *os.File // held while it has the lab to itself
	// exclusions counts calls of exclude that admit has yet to follow.
	exclusions int
	// users counts calls of use whose tests have not ended.
	users int
}

var scenarios sync.Map // by the name of the top-level test

// Use keeps other scenarios from stopping the API server until t ends. Helpers that touch the
// cluster call it, so only a test that reaches the API by other means needs to.
func Use(t T) {
	t.Helper()
	use(t)
}

func use(t T) *scenario {
	t.Helper()
	Need(t)
	top, _, _ := strings.Cut(t.Name(), "/")
	entry, _ := scenarios.LoadOrStore(top, &scenario{})
	s := entry.(*scenario)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.api == nil {
		must(t, s.share())
	}
	s.users++
	t.Cleanup(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.users--; s.users == 0 {
			s.release()
		}
	})
	return s
}

func (s *scenario) share() error {
	return locked("gate", func() (err error) {
		if err = mend(); err == nil {
			s.api, err = flock(lockPath("api"), syscall.LOCK_SH)
		}
		return err
	})
}

func (s *scenario) release() {
	if s.api != nil {
		_ = s.api.Close()
		s.api = nil
	}
}

// exclude waits until no other scenario uses the control plane.
func (s *scenario) exclude() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gate != nil {
		s.exclusions++
		return nil
	}
	s.release()
	if s.gate, err = flock(lockPath("gate"), syscall.LOCK_EX); err != nil {
		return err
	}
	if s.api, err = flock(lockPath("api"), syscall.LOCK_EX); err == nil {
		err = mend()
	}
	if err != nil {
		s.release()
		err = errors.Join(err, s.gate.Close())
		s.gate = nil
		return err
	}
	s.exclusions = 1
	return nil
}

// admit lets other scenarios in again, once it has followed every exclude.
func (s *scenario) admit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exclusions--; s.exclusions > 0 {
		return nil
	}
	err := errors.Join(relock(s.api, syscall.LOCK_SH), s.gate.Close())
	s.gate = nil
	return err
}

// Lock gives t sole use of something cluster-wide, such as "flux", until it ends. Take locks first,
// in alphabetical order: while t waits for one, another scenario may stop the API server.
func Lock(t T, name string) {
	t.Helper()
	s := use(t)
	path := lockPath("named-" + name)
	file, err := flock(path, syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		progress("%s waits for the lock %q", t.Name(), name)
		file, err = s.waitAside(path)
	}
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
}

func (s *scenario) waitAside(path string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gate != nil {
		return nil, errors.New("take locks before holding other scenarios back")
	}
	s.release()
	file, err := flock(path, syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	if err := s.share(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
