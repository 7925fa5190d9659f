package rescue

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// limits bound the connections that have not logged in.
type limits struct {
	// A waiting connection costs a few kilobytes, and a handshake a process.
	waiting, waitingPerSource       int
	handshakes, handshakesPerSource int
	// grace is how long a handshake is safe from those that wait for its place.
	grace time.Duration
}

var defaultLimits = limits{waiting: 1024, waitingPerSource: 128, handshakes: 32, handshakesPerSource: 16, grace: 5 * time.Second}

// A visitor is a connection that has not logged in.
type visitor struct {
	source netip.Prefix
	evict  func()
	// turn is nil until the client has spoken, and closes when its handshake may begin.
	turn  chan struct{}
	began time.Time
}

// A gate never turns a newcomer away, and bans nobody: everyone who comes through a relay has the
// same address. At a limit, the oldest connection of the source that has the most makes room.
//
// So idle connections keep nobody out, but two kinds of constant flood can. One that opens more than
// waitingPerSource connections in a client's round trip keeps out clients at the same address. One that
// stalls more than handshakesPerSource handshakes in each grace, or more than handshakes from many
// sources, makes a share of logins fail: in the first case only those from its own source.
type gate struct {
	limits limits

	mu sync.Mutex
	// Both lists have the oldest first.
	waiting, handshaking []*visitor
}

func sourceOf(address netip.Addr) netip.Prefix {
	source, _ := address.Prefix(min(address.BitLen(), 64)) // an IPv6 host has a whole network
	return source
}

func countBySource(visitors []*visitor) (counts map[netip.Prefix]int, largest netip.Prefix) {
	counts = map[netip.Prefix]int{}
	for _, v := range visitors {
		if counts[v.source]++; counts[v.source] > counts[largest] {
			largest = v.source
		}
	}
	return counts, largest
}

func (g *gate) arrive(address netip.Addr, evict func()) *visitor {
	g.mu.Lock()
	defer g.mu.Unlock()
	v := &visitor{source: sourceOf(address), evict: evict}
	counts, crowded := countBySource(g.waiting)
	if full := counts[v.source] >= g.limits.waitingPerSource; full || len(g.waiting) >= g.limits.waiting {
		if full {
			crowded = v.source
		}
		// One that has not spoken goes before one that waits for its turn.
		i := slices.IndexFunc(g.waiting, func(w *visitor) bool { return w.source == crowded && w.turn == nil })
		if i < 0 || g.mostHaveSpoken(crowded, counts[crowded]) {
			i = slices.IndexFunc(g.waiting, func(w *visitor) bool { return w.source == crowded })
		}
		g.waiting[i].evict()
		g.waiting = slices.Delete(g.waiting, i, i+1)
	}
	g.waiting = append(g.waiting, v)
	return v
}

// mostHaveSpoken says that the few silent ones are probably just new.
func (g *gate) mostHaveSpoken(source netip.Prefix, count int) bool {
	spoken := 0
	for _, v := range g.waiting {
		if v.source == source && v.turn != nil {
			spoken++
		}
	}
	return 2*spoken > count
}

// queue returns a channel that closes when the visitor's handshake may begin.
func (g *gate) queue(v *visitor) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	v.turn = make(chan struct{})
	g.dispatch(time.Now())
	return v.turn
}

func (g *gate) leave(v *visitor) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting = slices.DeleteFunc(g.waiting, func(w *visitor) bool { return w == v })
	if i := slices.Index(g.handshaking, v); i >= 0 {
		g.handshaking = slices.Delete(g.handshaking, i, i+1)
		g.dispatch(time.Now())
	}
}

// run lets in those who wait for a grace to end.
func (g *gate) run(ctx context.Context) {
	ticker := time.NewTicker(g.limits.grace / 5)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			g.mu.Lock()
			g.dispatch(now)
			g.mu.Unlock()
		}
	}
}

// dispatch needs mu. It serves the newest first, so that nobody queues behind a stalled crowd.
func (g *gate) dispatch(now time.Time) {
	counts, largest := countBySource(g.handshaking)
	for i := len(g.waiting) - 1; i >= 0; i-- {
		v := g.waiting[i]
		if v.turn == nil {
			continue
		}
		if full := counts[v.source] >= g.limits.handshakesPerSource; full || len(g.handshaking) >= g.limits.handshakes {
			crowded := largest
			if full {
				crowded = v.source
			}
			oldest := slices.IndexFunc(g.handshaking, func(w *visitor) bool { return w.source == crowded })
			if fair := counts[v.source]+1 < counts[crowded]; !fair && now.Sub(g.handshaking[oldest].began) < g.limits.grace {
				continue
			}
			g.handshaking[oldest].evict()
			g.handshaking = slices.Delete(g.handshaking, oldest, oldest+1)
		}
		v.began = now
		g.waiting, g.handshaking = slices.Delete(g.waiting, i, i+1), append(g.handshaking, v)
		counts, largest = countBySource(g.handshaking)
		close(v.turn)
	}
}
