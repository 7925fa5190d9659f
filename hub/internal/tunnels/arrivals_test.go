package tunnels

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// arriveTogether has a crowd arrive at a hub that needs cost to check each. It returns how many were refused, and
// the longest time that any other spent until it had been checked.
func arriveTogether(t *testing.T, crowd int, cost time.Duration) (refused int, slowest time.Duration) {
	s := newService(t, time.Now)
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var agents sync.WaitGroup
		var mu sync.Mutex
		for range crowd {
			agents.Go(func() {
				err := s.awaitArrival(t.Context())
				if err == nil {
					_ = s.inArrivalsTurn(t.Context(), func() error { time.Sleep(cost); return nil })
				}
				mu.Lock()
				defer mu.Unlock()
				if errors.Is(err, errOverloaded) {
					refused++
				} else {
					slowest = time.Since(began)
				}
			})
			synctest.Wait()
		}
		agents.Wait()
	})
	return refused, slowest
}

func TestNoWorkIsSpentOnAgentsThatWillHaveGivenUp(t *testing.T) {
	const crowd, cost = 3000, 10 * time.Millisecond
	refused, slowest := arriveTogether(t, crowd, cost)
	if served := crowd - refused; slowest > 7*time.Second || served < int(maxQueueWait/cost) {
		t.Errorf("%d were served, the last after %v", served, slowest)
	}
}

func TestACrowdThatTheHubCanTakeIsNotRefused(t *testing.T) {
	if refused, slowest := arriveTogether(t, 3000, time.Millisecond); refused > 0 || slowest > 3*time.Second {
		t.Errorf("%d were refused, and the last was served after %v", refused, slowest)
	}
}

func TestAFewAgentsGetPastTLSWhileTheDatabaseHangs(t *testing.T) {
	if refused, _ := arriveTogether(t, 3*parallelArrivals, time.Minute); refused > 0 {
		t.Errorf("%d were refused, and so not told of the database", refused)
	}
}

func TestUnderLastingOverloadThoseServedHaveHardlyWaited(t *testing.T) {
	s := newService(t, time.Now)
	synctest.Test(t, func(t *testing.T) {
		var agents sync.WaitGroup
		var mu sync.Mutex
		var waits []time.Duration
		for range 4000 { // five times as many as the hub can check
			agents.Go(func() {
				began := time.Now()
				if s.awaitArrival(t.Context()) != nil {
					return
				}
				_ = s.inArrivalsTurn(t.Context(), func() error { time.Sleep(25 * time.Millisecond); return nil })
				mu.Lock()
				defer mu.Unlock()
				waits = append(waits, time.Since(began))
			})
			time.Sleep(5 * time.Millisecond)
		}
		agents.Wait()
		slices.Sort(waits)
		if median := waits[len(waits)/2]; median > time.Second {
			t.Errorf("of %d agents served, half took %v or more", len(waits), median)
		}
	})
}
