// Package inspect keeps doctor's findings on the health board, and sshd's ports and host keys in
// the receipt. It answers a nonce only with findings that are newer than the nonce, and it
// inspects anew when a file that the findings rest on changes.
package inspect

import (
	"cmp"
	"context"
	"sync"
	"time"

	"lanyard.dev/lanyard/hostagent/internal/nodewatch"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/filestamp"
	"lanyard.dev/lanyard/internal/latest"
	"lanyard.dev/lanyard/internal/node/doctor"
	"lanyard.dev/lanyard/internal/node/enable"
)

const (
	// whileUnwell is the longest wait while a problem stands or the machine boots, so that a cure shows soon.
	whileUnwell = 15 * time.Second
	// pollEvery is how often the files are looked at. It is below patience, so that AwaitFresh need wake nobody.
	pollEvery = 2 * time.Second
	// patience bounds how long a hung check, such as a look-up in a dead directory, delays a receipt.
	patience = 3 * time.Second
	// startPatience is the same for a new agent, which may inspect twice on a machine that is busy booting.
	startPatience = 8 * time.Second
	timeLimit     = 30 * time.Second
)

// An Inspector is set up through its exported fields, before Run.
type Inspector struct {
	Inspect func(context.Context) doctor.Findings
	Mend    func(context.Context) enable.MendResult
	Every   time.Duration
	Node    func() (nodewatch.Link, <-chan struct{})
	Health  *health.Board
	Draft   *latest.Value[receipt.Receipt]

	// settled is set once the draft answers for a Node.
	settled latest.Value[bool]
	settle  sync.Once
	// askedSSHD is set once sshd has told its ports and host keys.
	askedSSHD bool
	served    served
	socket    socketWatch
	// sources are those of the findings in the draft.
	sources latest.Value[filestamp.Set]
	// mended is the answer to the last ask to mend.
	mended *receipt.Mend
}

// Run inspects at once, now and then, when a file changes, and for each new nonce.
func (i *Inspector) Run(ctx context.Context) error {
	timer := time.NewTimer(i.Every)
	defer timer.Stop()
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for due := true; ; {
		link, changed := i.Node()
		nonce := i.Draft.Load().Nonce
		if link.Node != nil && link.Node.Annotations[receipt.AskAnnotation] != nonce {
			due, nonce = true, link.Node.Annotations[receipt.AskAnnotation]
			i.mendIfAsked(ctx, link, nonce)
		}
		if drifted := i.socket.changed() || i.sources.Load().Changed(); due || drifted {
			timer.Reset(i.inspect(ctx, nonce, drifted))
			due = false
		}
		if link.Node != nil {
			i.settle.Do(func() {
				i.recall(link)
				i.settled.Store(true)
			})
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-poll.C:
		case <-timer.C:
			due = true
		}
	}
}

// inspect returns the time until the next turn.
func (i *Inspector) inspect(parent context.Context, nonce string, drifted bool) time.Duration {
	ctx, cancel := context.WithTimeout(parent, timeLimit)
	defer cancel()
	open := i.socket.open()
	found := i.Inspect(ctx)
	i.socket.follow(found, open)
	if parent.Err() != nil {
		return i.Every
	}
	if ctx.Err() != nil { // checks that were cut short prove nothing
		found = doctor.Findings{Problems: []health.Problem{{
			Code: "inspection-hung", Message: "sshd, systemd or the name service did not answer the agent's checks", Remedy: "run 'lanyard doctor' on the node",
		}}}
	}
	ssh := i.Draft.Load().SSH
	if found.SSH != nil {
		i.served.take(*found.SSH, found.Listener)
		i.askedSSHD, ssh = true, i.served.server(ssh.Ports)
	}
	i.Health.Set("inspect", found.Problems...)
	i.Draft.Update(func(draft *receipt.Receipt) { draft.Nonce, draft.SSH, draft.Mend = nonce, ssh, i.mended })
	i.sources.Store(found.Sources)
	switch {
	case drifted && len(found.Problems) > 0:
		return min(i.Every, pollEvery) // it may have caught sshd in the middle of a restart
	case found.Booting || len(found.Problems) > 0:
		return min(i.Every, whileUnwell)
	}
	return i.Every
}

// AwaitFresh returns once the draft reflects the files as they are now. A receipt that confirms a grant
// then also has the host keys and ports for the login that follows.
func (i *Inspector) AwaitFresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ctx.Err() == nil {
		sources, inspected := i.sources.Watch()
		if !sources.Changed() {
			return
		}
		select {
		case <-ctx.Done():
		case <-inspected:
		}
	}
}

// recall takes from the last receipt what a new agent cannot find out: the ports and host keys of an sshd
// that runs on with a ruined or edited configuration, and the answer to an earlier ask to mend.
func (i *Inspector) recall(link nodewatch.Link) {
	last, err := receipt.Of(link.Node.Meta)
	if err != nil {
		return
	}
	if i.askedSSHD {
		last.SSH = i.served.server(last.SSH.Ports)
	}
	i.mended = cmp.Or(i.mended, last.Mend)
	i.Draft.Update(func(draft *receipt.Receipt) { draft.SSH, draft.Mend = last.SSH, i.mended })
}

// keepHostKeys lets the last receipt's ports and host keys stand until an inspection ends, since
// `lanyard ssh` refuses a node that has none.
func (i *Inspector) keepHostKeys(link nodewatch.Link) {
	if link.Node == nil {
		return
	}
	last, err := receipt.Of(link.Node.Meta)
	i.Draft.Update(func(draft *receipt.Receipt) {
		if err == nil && len(draft.SSH.HostKeys) == 0 {
			draft.SSH = last.SSH
		}
	})
}

// Before delays a duty until the draft is filled in, so that a restart rewrites no receipt.
func (i *Inspector) Before(run func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		var giveUp <-chan time.Time
		for {
			settled, settles := i.settled.Watch()
			link, changed := i.Node()
			if settled {
				return run(ctx)
			}
			if link.Node != nil && giveUp == nil {
				giveUp = time.After(startPatience)
			}
			select {
			case <-ctx.Done():
				return nil
			case <-giveUp:
				i.keepHostKeys(link)
				return run(ctx)
			case <-settles:
			case <-changed:
			}
		}
	}
}
