package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
)

// A Progress is told that total nodes begin a stage. step is then called, from any goroutine, as each
// gets through it, and end once the stage is over, however many did.
type Progress func(stage string, total int) (step, end func())

func (f *Fleet) stage(name string, total int) (step, end func()) {
	if f.Progress == nil {
		return func() {}, func() {}
	}
	return f.Progress(name, total)
}

// newNodeAge is how long after a Node's creation its first agent may still be on its way.
const newNodeAge = 5 * time.Minute

// skips reports whether nobody will answer for the node, so that waiting is no use.
func (f *Fleet) skips(node kube.Meta) bool {
	_, hadAgent := node.Annotations[receipt.Annotation]
	return f.SkipAgentless && !hadAgent && f.Now().Sub(node.CreationTimestamp.Time) > newNodeAge
}

// await follows the nodes at these indexes until settled holds for each or f.Wait is over, and
// keeps in f.Nodes what it saw. settled sees only states newer than every earlier write, and its
// calls do not overlap. await returns the nodes that went away meanwhile.
func (f *Fleet) await(ctx context.Context, indexes []int, settled func(i int) bool) (gone map[string]bool) {
	gone = map[string]bool{}
	indexes = slices.DeleteFunc(slices.Clone(indexes), func(i int) bool { return f.skips(f.Nodes[i].Meta) })
	if len(indexes) == 0 || f.Wait == 0 {
		return gone
	}
	ctx, cancel := context.WithTimeout(ctx, f.Wait)
	defer cancel()
	pending := make(map[string]int, len(indexes))
	for _, i := range indexes {
		pending[f.Nodes[i].Name] = i
	}
	var mu sync.Mutex
	var answered []kube.Node
	step, end := f.stage("answered", len(indexes))
	defer end()
	see := func(event kube.Event[kube.Node]) {
		mu.Lock()
		defer mu.Unlock()
		name := event.Object.Name
		i, ok := pending[name]
		if !ok {
			return
		}
		if f.Nodes[i].Meta = event.Object.Meta; event.Deleted {
			gone[name] = true
		} else if !settled(i) {
			return
		} else {
			answered = append(answered, f.Nodes[i])
		}
		step()
		if delete(pending, name); len(pending) == 0 {
			cancel()
		}
	}
	var following sync.WaitGroup
	for _, selector := range f.selection.selectors() {
		following.Go(func() { f.follow(ctx, selector, see) })
	}
	following.Wait()
	if f.Answered != nil {
		f.Answered(answered)
	}
	return gone
}

// follow rides out a failing API server until ctx ends: the caller reports who has not answered by then.
func (f *Fleet) follow(ctx context.Context, selector kube.Selector, see func(kube.Event[kube.Node])) {
	nodes := f.client.Nodes().MetadataOnly()
	for {
		if current, version, err := nodes.List(ctx, selector); err == nil {
			for _, node := range current {
				see(kube.Event[kube.Node]{Object: node})
			}
			_ = nodes.Watch(ctx, selector, version, see)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(500 * time.Millisecond):
		}
	}
}
