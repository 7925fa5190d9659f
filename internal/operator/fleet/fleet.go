// Package fleet does an operator's work on many Nodes at once, with only a kubeconfig.
//
// It changes nothing on a Node but the grants it was asked to, their notices and the ask for a receipt, and it
// reports a change as made only when the node's own receipt says so. Text in its results may come
// from a node, and is untrusted.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/nodegrants"
)

// parallel is how many requests are in flight at once.
const parallel = 32

// A Selection names nodes, or gives a label selector. The zero Selection is every node.
type Selection struct {
	Names  []string
	Labels string
}

// All reports whether the selection is every node.
func (s Selection) All() bool { return len(s.Names) == 0 && s.Labels == "" }

// selectors asks for a few nodes one by one, which also suits a role that is limited to them.
func (s Selection) selectors() []kube.Selector {
	if len(s.Names) == 0 || len(s.Names) > parallel {
		return []kube.Selector{{Labels: s.Labels}}
	}
	selectors := make([]kube.Selector, len(s.Names))
	for i, name := range s.Names {
		selectors[i] = kube.Named(name)
	}
	return selectors
}

// A Fleet is the selected Nodes, as they were last seen.
type Fleet struct {
	// Nodes are in order of name.
	Nodes []kube.Node
	// Missing are the selected names that no Node has.
	Missing []string

	// Wait is how long agents have to answer after the last write. With 0, nothing waits for them.
	Wait time.Duration
	// SkipAgentless does not wait for a Node that has never had an agent, unless the Node is new.
	SkipAgentless bool
	// Record is what Grant puts on record. It sets the time, and the caller if By is empty.
	Record granttext.Record
	// Progress may be nil.
	Progress Progress
	// Answered, unless nil, gets the Nodes whose agents have answered, after each wait for them.
	Answered func([]kube.Node)

	client    *kube.Client
	selection Selection
}

// Select reads the selected Nodes. It is an error if there is none.
func Select(ctx context.Context, client *kube.Client, selection Selection) (*Fleet, error) {
	selection.Names = slices.Compact(slices.Sorted(slices.Values(selection.Names)))
	selectors := selection.selectors()
	lists := make([][]kube.Node, len(selectors))
	group, ctx := errgroup.WithContext(ctx)
	for i, selector := range selectors {
		group.Go(func() (err error) {
			lists[i], _, err = client.Nodes().List(ctx, selector)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("read the Nodes: %w", err)
	}
	f := &Fleet{client: client, selection: selection}
	found := map[string]bool{}
	for _, node := range slices.Concat(lists...) {
		if _, named := slices.BinarySearch(selection.Names, node.Name); named || len(selection.Names) == 0 {
			f.Nodes, found[node.Name] = append(f.Nodes, node), true
		}
	}
	slices.SortFunc(f.Nodes, func(a, b kube.Node) int { return strings.Compare(a.Name, b.Name) })
	f.Missing = slices.DeleteFunc(slices.Clone(selection.Names), func(name string) bool { return found[name] })
	if len(f.Nodes) == 0 {
		return nil, NoneError{selection}
	}
	return f, nil
}

// ClusterHas reports whether the caller can see a Node of this name, selected or not.
func (f *Fleet) ClusterHas(ctx context.Context, name string) bool {
	_, err := Select(ctx, f.client, Selection{Names: []string{name}})
	return err == nil
}

// A NoneError says that a selection matched no Node.
type NoneError struct{ Selection Selection }

func (e NoneError) Error() string {
	switch {
	case len(e.Selection.Names) > 0:
		return "no Node is named " + nodegrants.Enumerate(e.Selection.Names)
	case e.Selection.Labels != "":
		return "no Node matches " + e.Selection.Labels
	}
	return "the cluster has no Nodes"
}

// Now is the time by the API server's clock, so that a laptop's wrong one moves no expiry.
func (f *Fleet) Now() time.Time {
	if clock, ok := f.client.Clock(); ok && time.Since(clock.Now()).Abs() > 2*time.Second {
		return clock.Now().UTC()
	}
	return time.Now().UTC() // it agrees, and is finer than the server's Date header
}

// Ping returns an error if the API server refuses the credential, or does not answer about Nodes within the timeout.
// The client should have signed in, so that the time is the server's.
func Ping(ctx context.Context, client *kube.Client, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := kube.Call[struct{}](ctx, client, kube.Request{Method: http.MethodGet, Path: "/api/v1/nodes", Query: url.Values{"limit": {"1"}}})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer from %s within %s", client.Config.Host, timeout)
	} else if !IsOutage(err) && !apierrors.IsUnauthorized(err) {
		return nil
	}
	return err
}

// IsOutage reports whether err says that the API server could not be asked, as opposed to giving an answer.
func IsOutage(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus.Code >= http.StatusInternalServerError || status.ErrStatus.Code == http.StatusTooManyRequests
	}
	_, none := errors.AsType[NoneError](err)
	return err != nil && !none && !errors.Is(err, context.Canceled)
}

// forEach calls do for each index below count, several at a time, and reports the progress.
func (f *Fleet) forEach(stage string, count int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(parallel)
	step, end := f.stage(stage, count)
	defer end()
	for i := range count {
		group.Go(func() error {
			do(i)
			step()
			return nil
		})
	}
	_ = group.Wait() // none fails
}

// withMissing adds an answer for each selected name that no Node has.
func withMissing[T any](f *Fleet, answers []T, missing func(name string) T) []T {
	for _, name := range f.Missing {
		answers = append(answers, missing(name))
	}
	return answers
}
