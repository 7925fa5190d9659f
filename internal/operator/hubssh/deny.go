package hubssh

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// A Confirmation is one node's answer to denials, or to their lifting.
type Confirmation struct {
	ID        string          `json:"id"` // NODE.CLUSTER
	Node      string          `json:"node"`
	Path      hubapi.NodePath `json:"path"`
	Confirmed bool            `json:"confirmed"`
	// Local names the node's local grants for the keys, which no denial touches.
	Local []string `json:"localGrants,omitempty"`
	// Lingering are the sessions of the keys that are still open, and those whose key is not known.
	Lingering []hubapi.NodeSession `json:"lingering,omitempty"`
	// SessionsUnknown says that the node has confirmed, but its agent, the cluster role or the hub is too old to
	// report sessions. Such an agent ends them too, with few exceptions, so this does not count against OK.
	SessionsUnknown bool `json:"sessionsUnknown,omitempty"`
}

// OK reports whether the node has confirmed, and no local grant or session keeps a denied key in.
func (c Confirmation) OK() bool { return c.Confirmed && len(c.Local) == 0 && len(c.Lingering) == 0 }

// Deny stores the denials, and waits until every node with an agent has confirmed them and ended their
// sessions, or wait has passed. A node that has not takes them when it is next in contact.
func Deny(ctx context.Context, hub *hubapi.Client, cluster string, fingerprints []string, lift bool, wait time.Duration) ([]Confirmation, error) {
	for _, fingerprint := range fingerprints {
		if _, err := hub.Deny(ctx, cluster, hubapi.Denial{Fingerprint: fingerprint, Lifted: lift}); err != nil {
			return nil, err
		}
	}
	deadline := time.Now().Add(wait)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		routes, err := hub.Routes(ctx, cluster)
		if err != nil {
			return nil, fmt.Errorf("the hub has stored it, but cannot tell which nodes have: %w", err)
		}
		routes = slices.DeleteFunc(routes, func(r hubapi.NodeRoute) bool { return r.NoAgent })
		answers, done := make([]Confirmation, len(routes)), true
		for i, route := range routes {
			answers[i] = confirmation(route, fingerprints, lift)
			done = done && answers[i].Confirmed && len(answers[i].Lingering) == 0
		}
		if done || time.Now().After(deadline) {
			return answers, nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return answers, nil
		}
	}
}

func confirmation(route hubapi.NodeRoute, fingerprints []string, lift bool) Confirmation {
	c := Confirmation{ID: route.ID, Node: route.Name, Path: route.Path}
	c.Confirmed = !slices.ContainsFunc(fingerprints, func(f string) bool { return slices.Contains(route.Denied, f) == lift })
	for _, g := range route.Grants {
		if g.Local && !lift && slices.Contains(fingerprints, g.Fingerprint) {
			c.Local = append(c.Local, g.Name)
		}
	}
	for _, s := range route.Lingering {
		if !lift && s.MayUse(fingerprints) {
			c.Lingering = append(c.Lingering, s)
		}
	}
	c.SessionsUnknown = c.Confirmed && !lift && route.Lingering == nil
	// An old agent keeps a session with an unknown key while any grant could have opened it.
	unidentified := func(p hubapi.NodeProblem) bool { return p.Code == "session-unidentified" }
	if c.SessionsUnknown && slices.ContainsFunc(route.Status.Problems, unidentified) {
		c.Lingering = []hubapi.NodeSession{{Login: authkeys.DefaultLogin}}
	}
	return c
}

// Fingerprints returns those of the public keys in text. A certificate stands
// for the key in it, not for its authority.
func Fingerprints(text string) ([]string, error) {
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(text))
	if certificate, ok := key.(*ssh.Certificate); ok && !strings.Contains(strings.TrimSpace(text), "\n") {
		return []string{ssh.FingerprintSHA256(certificate.Key)}, nil
	}
	return granttext.Fingerprints(text)
}
