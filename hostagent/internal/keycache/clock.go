package keycache

import "time"

// A provenClock keeps a time that has certainly passed. It advances by monotonic time alone, and is
// corrected only where the wall clock and the API server agree that it is wrong. So one wrong clock
// can neither erase a grant early nor bring an expired one back.
//
// It starts at the first contact with the API server, and its time is stored over reboots. Time that
// passes with no agent running does not count until the next contact. It gives no protection where the
// API server runs on this node, since both then read the same clock.
type provenClock struct {
	base time.Time
	// at is time.Now() when base was set.
	at time.Time
}

// now is zero until a stored time or a contact has given the clock a start.
func (c *provenClock) now() time.Time {
	if c.base.IsZero() {
		return time.Time{}
	}
	return c.base.Add(time.Since(c.at))
}

func (c *provenClock) set(t time.Time) { c.base, c.at = t.Round(0), time.Now() }

func (c *provenClock) witness(wall, server time.Time) {
	earlier, later := wall.Round(0), server.Round(0)
	if later.Before(earlier) {
		earlier, later = later, earlier
	}
	if now := c.now(); now.Before(earlier) {
		c.set(earlier)
	} else if now.After(later) {
		c.set(later)
	}
}
