// Package flux installs Flux for the cluster's catalog, and restores it when it is broken.
//
// It stores each state of Flux that it has seen fetch and apply the catalog, and writes that back
// only on a sign that Flux no longer can. It deletes nothing, and before it revives a controller it
// takes away what would make that controller prune. It needs the hub only to hear of a new catalog.
package flux

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lanyard.dev/lanyard/hostagent/internal/hublink"
	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/podsettings"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// restInterval is the longest time between two passes. Most changes start one at once.
const restInterval = 30 * time.Second

// Options are what Run works with.
type Options struct {
	// Namespace is the cluster role's own.
	Namespace string
	// Registry has the controllers' images.
	Registry string
	// Grace is how long a plain fault lasts before it is repaired; other waits are multiples of it.
	Grace time.Duration
	// RolloutTimeout is how long a changed controller may take to work.
	RolloutTimeout time.Duration
	// Pods are given to the controllers.
	Pods podsettings.Settings
	// RelayPort is where the relay to the Git host listens; any free port if zero.
	RelayPort int
	// RelayNetworks may use the relay, beside Flux's pods and their nodes.
	RelayNetworks []netip.Prefix

	Hub *hublink.Holder
	// RegisteredCatalog reads from the API server the catalog that the hub last named.
	RegisteredCatalog func(context.Context) (hubapi.Catalog, error)
	// HasHub reads from the API server whether the cluster is registered, or is about to be.
	HasHub func(context.Context) (bool, error)

	Log *slog.Logger
}

// A keeper holds the state that lasts from one pass to the next. It is not stored, so a new leader waits out
// each fault's grace period again.
type keeper struct {
	Options
	api api

	faultySince                map[symptom]time.Time
	trial                      trial
	repairFailure              error
	leaseVersions              map[ref]string
	fetchFailing, fetchRetried time.Time
	mismatch                   mismatch
	lastFailure                verdict
	relay                      *relay
	lastFindings               map[string]finding // by UID
	reported                   hubapi.FluxHealth
}

// Run looks after Flux until ctx ends or the credential is refused. Only the leader may call it.
func Run(ctx context.Context, client *kube.Client, options Options) error {
	k := &keeper{Options: options, api: api{client}, leaseVersions: map[ref]string{}}
	defer k.closeRelay()
	var watches sync.WaitGroup
	defer watches.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := make(alarm, 1)
	k.watchOwn(ctx, &watches, changed)
	watchFlux := sync.OnceFunc(func() { k.watchFlux(ctx, &watches, changed) })

	unsettled := time.Now()
	for {
		link, _, linkChanged := k.Hub.Current()
		p, before := &pass{keeper: k}, k.reported
		wanted, err := p.prepare(ctx, link.Catalog)
		if wanted {
			watchFlux()
			err = p.run(ctx)
		} else if p.state != nil {
			// Bad settings must not cut Flux off from Git.
			if err := k.keepRelay(ctx, p.state.Catalog); err != nil && ctx.Err() == nil {
				k.Log.Warn("Flux cannot reach Git through the hub", "error", err)
			}
		}
		switch {
		case ctx.Err() != nil || apierrors.IsUnauthorized(err):
			return err
		case apierrors.IsConflict(err) || errors.Is(err, errSettingsChanged):
			changed.ring() // someone else wrote first
		case wanted || err != nil:
			k.report(ctx, p.health(ctx, err))
		}

		// Look again soon after a change, and less and less often while nothing more happens.
		if !sameSummary(k.reported, before) || k.trial.began.After(unsettled) {
			unsettled = time.Now()
		}
		rest := restInterval
		if err != nil || wanted && (k.reported.State != hubapi.FluxReady || k.trial != trial{}) {
			rest = min(time.Since(unsettled)/10, restInterval)
		}
		// The pause gathers a burst of changes into one pass.
		if !backoff.Sleep(ctx, min(k.Grace/4, time.Second)) {
			return ctx.Err()
		}
		select {
		case <-changed:
		case <-linkChanged:
		case <-time.After(rest):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sameSummary ignores messages and objects, of which some are always changing in a large cluster.
func sameSummary(a, b hubapi.FluxHealth) bool {
	return a.State == b.State && a.Reason == b.Reason && a.Revision == b.Revision && a.NotReady == b.NotReady &&
		a.RepairPaused == b.RepairPaused && a.LastRepair.Time.Equal(b.LastRepair.Time)
}
