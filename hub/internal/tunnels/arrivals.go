package tunnels

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// After a restart, thousands of agents arrive at once. Served all together, each would give up after its 10 s, and
// the work spent on it would be lost again at each retry. So they queue before the costly part of TLS.
const (
	// arrivals is the name under which new tunnels share the database's turns with the clusters.
	arrivals = ""
	// parallelArrivals is how many handshakes at the head of the queue wait for the database to catch up.
	parallelArrivals = 16
	// maxQueueWait leaves the agent 3 s for the rest of its handshake.
	maxQueueWait = 6 * time.Second
	// maxCatchUp lets agents through when the database hangs, so that the hub can tell them of it.
	maxCatchUp = time.Second
)

var errOverloaded = errors.New("too many agents are connecting")

// PaceHandshake holds back the TLS handshake of a node's tunnel until the hub has time for it, or refuses it.
// People, probes and cluster roles never wait. It has the form of tls.Config.GetConfigForClient.
func (s *Service) PaceHandshake(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if !slices.Contains(hello.SupportedProtos, hubapi.NodeTunnelALPN) {
		return nil, nil
	}
	return nil, s.awaitArrival(hello.Context())
}

// awaitArrival holds nothing once it returns, so a client that stalls its handshake delays nobody.
func (s *Service) awaitArrival(ctx context.Context) error {
	queued, cancel := context.WithTimeout(ctx, maxQueueWait)
	defer cancel()
	if !s.arriving.enter(queued) {
		return errOverloaded
	}
	defer s.arriving.leave()
	// Handshakes that wait for the processor have not reached the database yet, so let them run first.
	runtime.Gosched()
	catchUp, cancel := context.WithTimeout(ctx, maxCatchUp)
	defer cancel()
	_ = s.inArrivalsTurn(catchUp, func() error { return nil }) // it follows those who were let through earlier
	return nil
}

// inArrivalsTurn keeps the checks of new tunnels from taking the connections that logins need.
func (s *Service) inArrivalsTurn(ctx context.Context, check func() error) error {
	return s.inTurn(ctx, arrivals, check)
}

// An arrivalQueue has parallelArrivals places, and gives each to the latest arrival, who has most time left. In order
// of arrival, a full queue would serve only agents that are about to give up.
type arrivalQueue struct {
	mu      sync.Mutex
	taken   int
	waiting list.List // of channels; closing one gives its owner a place
}

// enter reports whether the caller has got a place before ctx ended, and so must leave.
func (q *arrivalQueue) enter(ctx context.Context) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.taken < parallelArrivals {
		q.taken++
		return true
	}
	given := make(chan struct{})
	waiter := q.waiting.PushBack(given)
	q.mu.Unlock()
	select {
	case <-given:
	case <-ctx.Done():
	}
	q.mu.Lock()
	select {
	case <-given:
		return true
	default:
		q.waiting.Remove(waiter)
		return false
	}
}

func (q *arrivalQueue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if latest := q.waiting.Back(); latest != nil {
		close(q.waiting.Remove(latest).(chan struct{}))
	} else {
		q.taken--
	}
}
