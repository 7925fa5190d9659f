package tunnels

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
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
	select {
	case s.arriving <- struct{}{}:
		defer func() { <-s.arriving }()
	case <-queued.Done():
		return errOverloaded
	}
	catchUp, cancel := context.WithTimeout(ctx, maxCatchUp)
	defer cancel()
	_ = s.inArrivalsTurn(catchUp, func() error { return nil }) // it follows those who were let through earlier
	return nil
}

// inArrivalsTurn keeps the checks of new tunnels from taking the connections that logins need.
func (s *Service) inArrivalsTurn(ctx context.Context, check func() error) error {
	return s.inTurn(ctx, arrivals, check)
}
