package connect

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"lanyard.dev/lanyard/internal/operator/reach"
)

// Access is a login for each node of a run. It must be closed.
type Access struct {
	// Logins are in the order of Targets.Nodes.
	Logins []*Login

	folder   string
	releases []func(context.Context)
}

// A Login is how ssh gets into one node.
type Login struct {
	// Err is why there is no way in. Only Session.Node is then of use.
	Err error
	// Session is ready to run. Copy it, and set the command and the streams.
	Session reach.Session
	// Credential is the kind that the session shows.
	Credential Credential
	ThroughHub bool

	knownHosts string
	// unheard says that the node has not confirmed a throw-away key in time.
	unheard bool
}

// CommandLine returns ssh and its options, for a program that runs ssh itself, to be followed by the node's name.
// It is good until Close. Unlike Session.Run it tries one server once, with no fall-back to rescue SSH.
func (l *Login) CommandLine() []string {
	session := l.Session
	session.Client.KnownHosts = l.knownHosts
	return session.CommandLine()
}

// Open finds each node a credential and a path. What concerns one node alone is in its Login's Err.
func (t Targets) Open(ctx context.Context) (*Access, error) {
	folder, err := os.MkdirTemp("", "lanyard-")
	if err != nil {
		return nil, err
	}
	a := &Access{folder: folder}
	if err := a.open(ctx, t); err != nil {
		a.Close(ctx)
		return nil, err
	}
	return a, nil
}

func (a *Access) open(ctx context.Context, t Targets) error {
	knownHosts := filepath.Join(a.folder, "known_hosts")
	if err := (reach.Client{Login: t.options.Client.Login, KnownHosts: knownHosts}).Check(); err != nil {
		return err
	}
	for _, node := range t.Nodes {
		session := reach.Session{
			Node: node, Client: t.options.Client, Options: slices.Clone(t.options.SSHOptions),
			Say: func(message string) { t.options.say("%s", message) },
		}
		a.Logins = append(a.Logins, &Login{Session: session, Err: session.Check(), knownHosts: knownHosts})
	}
	if len(a.waiting()) == 0 {
		return nil
	}
	first := t.choosePath(ctx)
	t.hubDown = first == onlyDirect
	for _, w := range ways {
		waiting := a.waiting()
		if len(waiting) == 0 {
			break
		}
		offer := w.try(ctx, t, waiting)
		if offer.release != nil {
			a.releases = append(a.releases, offer.release)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		for _, login := range offer.served {
			login.Credential = w.credential
		}
		if err := a.writeKnownHosts(knownHosts); err != nil { // a way may have learned newer host keys
			return err
		}
		// The hub must be shown the certificate that names the node, and a run can have several.
		byKey := map[string][]*Login{}
		for _, login := range offer.served {
			byKey[login.Session.Client.Identity] = append(byKey[login.Session.Client.Identity], login)
		}
		for _, logins := range byKey {
			if err := t.setPaths(ctx, logins, first, offer.hubWait); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Access) writeKnownHosts(path string) error {
	var nodes []reach.Node
	for _, login := range a.Logins {
		nodes = append(nodes, login.Session.Node)
	}
	return os.WriteFile(path, []byte(reach.KnownHosts(nodes)), 0o600)
}

// waiting returns the logins that no way has served or refused yet.
func (a *Access) waiting() []*Login {
	return slices.DeleteFunc(slices.Clone(a.Logins), func(l *Login) bool { return l.Err != nil || l.Credential != "" })
}

// Close destroys the run's keys and removes its grants, even if ctx has ended.
// After kill -9 the grants stay on the Nodes until they have expired and `lanyard prune` runs.
func (a *Access) Close(ctx context.Context) {
	for _, release := range a.releases {
		release(ctx)
	}
	_ = os.RemoveAll(a.folder) // it holds only public keys
}
