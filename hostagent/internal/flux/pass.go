package flux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

// A pass is one look at Flux, and what is done about it.
type pass struct {
	*keeper
	observation
	settings settings
	state    *state
	choice   choice
	faults   []fault
	// restored says that the faults have just been repaired.
	restored bool
	// relayFailure is why the catalog cannot go through the hub.
	relayFailure error
	findings     findings
}

var errSettingsChanged = errors.New("the settings changed during the pass")

// A refusal is a reason to leave Flux alone that only a person can remove.
type refusal struct {
	state           hubapi.FluxState
	reason, message string
}

func (r refusal) Error() string { return r.message }

// prepare reads all that is not Flux's own. It reports false while there is no catalog.
func (p *pass) prepare(ctx context.Context, offered hubapi.Catalog) (bool, error) {
	var err error
	if p.state, err = p.loadState(ctx); err != nil {
		return false, err
	}
	if p.settings, err = p.loadSettings(ctx); err != nil {
		return false, err
	}
	p.choice = p.settings.choose(offered, p.state.Catalog)
	if p.state.Catalog.URL != "" && p.choice.catalog != p.state.Catalog {
		// An agent that has just started may have an old catalog from its disk. Pointing Flux at it would prune
		// newer objects.
		if offered, err = p.RegisteredCatalog(ctx); err != nil {
			return false, err
		}
		p.choice = p.settings.choose(offered, p.state.Catalog)
	}
	if p.state.Catalog.URL == "" && p.settings.guesses(p.choice, offered) {
		// The top of the repository may hold other clusters' folders, and the pin would keep Flux there.
		if hasHub, err := p.HasHub(ctx); err != nil {
			return false, err
		} else if hasHub {
			return false, refusal{hubapi.FluxInstalling, "AwaitingHub", fmt.Sprintf(
				"the hub has yet to name a branch and path in %s; to go on without it, set both in the ConfigMap %s/%s", p.choice.catalog.URL, p.Namespace, storeName)}
		}
	}
	if p.choice.catalog.URL == "" && p.choice.refused != nil {
		return false, refusal{hubapi.FluxFailing, "BadCatalog", p.choice.refused.Error()}
	}
	return p.choice.catalog.URL != "", nil
}

func (p *pass) run(ctx context.Context) (err error) {
	if p.observation, err = p.observe(ctx, p.state.Good); err != nil {
		return err
	}
	// A pin or a pause that was set before a change to Flux must hold for that change.
	if current, err := p.loadSettings(ctx); err != nil || current != p.settings {
		return cmp.Or(err, errSettingsChanged)
	}
	p.prepareRelay(ctx)
	if p.state.Catalog.URL == "" && p.settings.paused {
		return refusal{hubapi.FluxSuspended, "Paused", "Flux is not installed while paused is set"}
	}
	if !p.settings.paused {
		if len(p.state.Good) == 0 {
			if err := p.claim(ctx, p.choice.catalog); err != nil {
				return err
			}
		}
		if err := p.orphanBeingDeleted(ctx); err != nil {
			return err
		}
		p.trackRoots()
	}
	if p.settings.paused || p.suspended() {
		return p.standBy(ctx)
	}
	if err := p.configure(ctx); err != nil {
		return err
	}
	p.faults = diagnose(p.observation, p.state, p.trial.silent(p.live, p.RolloutTimeout))
	if due := p.due(p.faults, p.state, time.Now()); len(due) > 0 {
		return p.repair(ctx, due)
	} else if len(p.faults) > 0 {
		return nil
	}
	return p.attend(ctx)
}

// prepareRelay also runs while the agent stands by, since a new leader must take over the last one's relay.
func (p *pass) prepareRelay(ctx context.Context) {
	catalog, inUse := p.choice.catalog, p.state.Catalog
	if p.settings.paused || p.suspended() {
		catalog = inUse
	}
	p.relayFailure = p.keepRelay(ctx, catalog)
	if p.relayFailure != nil && inUse.URL != "" && !inUse.ViaHub {
		p.choice.catalog.ViaHub = false // Flux keeps the way that it has
	}
}

func (p *pass) suspended() bool {
	return slices.ContainsFunc(roots, func(r ref) bool { return p.live[r].usable() && p.live[r].suspended() })
}

// standBy observes and changes nothing. Each fault's grace period starts again once the agent may act.
func (p *pass) standBy(ctx context.Context) error {
	p.trial, p.faultySince = trial{}, nil
	if p.state.Catalog.URL == "" {
		return nil
	}
	p.faults = diagnose(p.observation, p.state, false)
	p.Hub.SetDeployKey(p.state.DeployKey)
	return p.save(ctx, p.state)
}

// configure gives Flux the catalog, deploy key and images that it should have.
func (p *pass) configure(ctx context.Context) error {
	identity, err := chooseIdentity(p.state.identity, p.live[gitSecret].data()[identityKey], p.state.DeployKey, p.settings.deployKey)
	if err != nil {
		return err
	}
	if publicHalf(identity) == p.Hub.RetiredDeployKey() && p.deployKeyFixed() == "" {
		if identity, err = newIdentity(); err != nil {
			return err
		}
	}
	p.state.identity = identity
	for _, step := range []func(context.Context) error{p.followRegistry, p.followPods, p.followRights} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	// The key is stored before Flux or the hub gets it.
	if err := p.save(ctx, p.state); err != nil {
		return err
	}
	p.Hub.SetDeployKey(publicHalf(identity))
	if err := p.follow(ctx, p.choice.catalog); err != nil {
		return err
	}
	if err := p.maintainRoots(ctx); err != nil {
		return err
	}
	return p.save(ctx, p.state)
}

// attend does the routine work on a Flux that has no fault.
func (p *pass) attend(ctx context.Context) error {
	p.repairFailure, p.state.Installed = nil, true
	if p.state.Repaired {
		if err := p.freeLeases(ctx); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context) error{p.liftHolds, p.retryFetch, p.advanceTrial} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return p.save(ctx, p.state)
}

// patch changes a live object, and keeps the observation up to date.
func (p *pass) patch(ctx context.Context, r ref, patch tree) error {
	o, err := p.api.patch(ctx, r, patch)
	if err == nil {
		p.live.add(o)
	}
	return err
}
