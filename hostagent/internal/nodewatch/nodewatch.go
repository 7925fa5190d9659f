// Package nodewatch follows the machine's own Node with the node's credential.
//
// Only a Node that the API server has just shown is passed on. Every failure, a missing Node
// included, leaves the cache as it is.
package nodewatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lanyard.dev/lanyard/hostagent/internal/duty"
	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/latest"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/nodecred"
)

// Recheck is how often the watch is checked against a consistent read, so a lagging API server cannot
// hold back a revocation for longer. It is a little over a minute, so that with the watch's own renewals
// an idle agent makes one request a minute.
const Recheck = 65 * time.Second

// credentialCheck is how often the credential's files are read. An open connection outlives them,
// so nothing else would show their loss before the next restart.
const credentialCheck = 2 * time.Second

// A Link is the agent's tie to the API server.
type Link struct {
	// Client is nil unless the API server answers now, and Node is nil also if it does not exist.
	Client *kube.Client
	Node   *kube.Node
	// Credential is the last one that could be read.
	Credential nodecred.Credential
}

// A Store takes the Node's grants.
type Store interface {
	SetNode(kube.Meta, kube.ServerClock)
	Flush()
}

// A Watcher is set up through its exported fields, before Run.
type Watcher struct {
	Config config.Node
	Store  Store
	Health *health.Board
	Log    *slog.Logger
	// Failed is called for each failed try.
	Failed  func()
	Recheck time.Duration
	// Pulse beats at least every Recheck, plus the time-out of a request.
	Pulse duty.Pulse

	link       latest.Value[Link]
	credential nodecred.Credential
	client     *kube.Client
	nodeName   string
	retries    backoff.Backoff
	servers    apiServers
	// bypass is the API server in use while the local proxy is down.
	bypass netip.AddrPort
}

// Watch returns the link, and a channel that closes when it changes. The Store has taken the link's Node by then.
func (w *Watcher) Watch() (Link, <-chan struct{}) { return w.link.Watch() }

// Link returns the link.
func (w *Watcher) Link() Link { return w.link.Load() }

// Run follows the Node until ctx ends.
func (w *Watcher) Run(ctx context.Context) error {
	w.retries = backoff.Backoff{First: 250 * time.Millisecond, Longest: 8 * time.Second}
	defer w.disconnect()
	w.recallServers()
	for {
		w.Pulse.Beat()
		err := w.connect(ctx)
		if err == nil {
			err = w.follow(ctx)
		}
		if err != nil && ctx.Err() == nil {
			w.fail(err)
			w.chooseServer(ctx)
		}
		if errors.Is(err, nodecred.ErrNotJoined) {
			w.retries.Reset()
			backoff.Sleep(ctx, time.Second)
		}
		if !w.retries.Wait(ctx) {
			return nil
		}
	}
}

// connect takes up a new credential. While the files are damaged, it goes on with the last good one.
func (w *Watcher) connect(ctx context.Context) error {
	credential, err := nodecred.Find(w.Config)
	switch {
	case errors.Is(err, nodecred.ErrNotJoined):
		w.disconnect()
		w.Health.Set("credential")
		return err
	case err == nil && (w.client == nil || credential.Stamp != w.credential.Stamp):
		var client *kube.Client
		if client, err = kube.New(credential.Config); err == nil {
			w.disconnect()
			w.client, w.credential, w.nodeName = client, credential, w.Config.NodeName
			w.bypass, w.servers.learned = netip.AddrPort{}, time.Time{}
			w.Log.Info("using the node's credential", "kubeconfig", credential.Path)
		}
	}
	if err != nil {
		w.Health.Set("credential", health.Problem{Code: "credential-unusable", Message: err.Error(), Remedy: "restore the kubelet's kubeconfig and the files that it names; cached grants work meanwhile"})
		if w.client == nil {
			return errNoCredential
		}
	} else {
		w.Health.Set("credential", credential.Problems(time.Now())...)
	}
	if w.nodeName == "" {
		w.nodeName, err = w.credential.NodeName(ctx, w.client)
		return err
	}
	return nil
}

var errNoCredential = errors.New("no usable credential")

func (w *Watcher) disconnect() {
	if w.client != nil {
		w.client.Close()
		w.client = nil
	}
	w.link.Store(Link{Credential: w.credential})
}

// follow returns nil when the watch should simply be started again.
func (w *Watcher) follow(ctx context.Context) error {
	client, selector := w.client, kube.Named(w.nodeName)
	node, resourceVersion, err := w.read(ctx)
	if err != nil {
		return err
	}
	w.take(node)
	w.learnServers(ctx)

	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, ended := make(chan kube.Event[kube.Node]), make(chan error, 1)
	watching.Go(func() {
		ended <- client.Nodes().Watch(ctx, selector, resourceVersion, func(event kube.Event[kube.Node]) {
			select {
			case events <- event:
			case <-ctx.Done():
			}
		})
	})
	recheck := time.NewTicker(w.Recheck)
	defer recheck.Stop()
	files := time.NewTicker(credentialCheck)
	defer files.Stop()
	for {
		w.Pulse.Beat()
		select {
		case err := <-ended:
			return err
		case event := <-events:
			if event.Object.Name != w.nodeName {
				continue
			}
			if node = &event.Object; event.Deleted {
				node = nil
			}
			w.take(node)
			w.retries.Reset()
		case <-files.C:
			if err := w.connect(ctx); err != nil || w.client != client {
				return err
			}
		case <-recheck.C:
			if err := w.connect(ctx); err != nil || w.client != client || w.bypass.IsValid() && w.useProxy(ctx) {
				return err
			}
			current, _, err := w.read(ctx)
			if err != nil {
				return err
			}
			w.take(current)
			w.retries.Reset()
			if !sameVersion(current, node) {
				return nil // the watch is behind, and what it still brings would be stale
			}
			w.learnServers(ctx)
		}
	}
}

func sameVersion(a, b *kube.Node) bool {
	return a == b || (a != nil && b != nil && a.UID == b.UID && a.ResourceVersion == b.ResourceVersion)
}

// read lists with no resource version, which only a server in touch with etcd can answer.
func (w *Watcher) read(ctx context.Context) (node *kube.Node, resourceVersion string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	nodes, resourceVersion, err := w.client.Nodes().List(ctx, kube.Named(w.nodeName))
	for i := range nodes {
		if nodes[i].Name == w.nodeName {
			node = &nodes[i]
		}
	}
	return node, resourceVersion, err
}

func (w *Watcher) take(node *kube.Node) {
	if node == nil {
		w.Health.Set("api", health.Problem{
			Code: "node-not-found", Message: fmt.Sprintf("the Node %s does not exist; its cached grants are kept", w.nodeName),
			Remedy: "restart the kubelet to register it again, or run 'lanyard disable' if the machine has left the cluster",
		})
	} else {
		clock, _ := w.client.Clock()
		w.Store.SetNode(node.Meta, clock)
		w.Health.Set("api", w.bypassProblems()...)
	}
	w.link.Store(Link{Client: w.client, Node: node, Credential: w.credential})
}

func (w *Watcher) bypassProblems() []health.Problem {
	if !w.bypass.IsValid() {
		return nil
	}
	return []health.Problem{{
		Code:    "api-proxy-down",
		Message: fmt.Sprintf("the kubelet's API server %s does not answer, so grants come straight from %s", w.credential.Config.Host, w.bypass),
		Remedy:  "restart the node's proxy to the API server, which the kubelet needs",
	}}
}

func (w *Watcher) fail(err error) {
	w.link.Store(Link{Credential: w.credential})
	w.Store.Flush()
	if errors.Is(err, nodecred.ErrNotJoined) {
		w.Health.Set("api", health.Problem{Code: "not-joined", Message: err.Error(), Remedy: "join the cluster, or set kubeconfig; local grants work meanwhile"})
		return
	}
	w.Failed()
	if errors.Is(err, errNoCredential) {
		w.Health.Set("api") // the credential's own problem says it
		return
	}
	w.client.Close()
	problem := health.Problem{Code: "api-unreachable", Message: "cannot watch the Node: " + err.Error(), Remedy: "cached grants work meanwhile; add one with 'lanyard grant --local'"}
	if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
		problem.Code, problem.Remedy = "api-refused", "check the kubelet's credential and this node's name; cached grants work meanwhile"
	} else if proxy, server := proxyFor(w.client.Config); proxy != nil {
		problem.Message = fmt.Sprintf("cannot watch the Node through the proxy %s, which HTTPS_PROXY names: %v", proxy.Host, err)
		problem.Remedy = fmt.Sprintf("to go directly, add %s to NO_PROXY, as in /etc/default/lanyard, and restart lanyard; %s", server.Hostname(), problem.Remedy)
	}
	w.Health.Set("api", problem)
}
