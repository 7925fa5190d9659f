package inspect

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"lanyard.dev/lanyard/hostagent/internal/nodewatch"
	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/cluster/health"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/host/filestamp"
	"lanyard.dev/lanyard/internal/host/sshd"
	"lanyard.dev/lanyard/internal/latest"
	"lanyard.dev/lanyard/internal/node/doctor"
	"lanyard.dev/lanyard/internal/node/enable"
)

// A rig runs an Inspector on a machine whose one host key is the text of a file.
type rig struct {
	*Inspector
	link               latest.Value[nodewatch.Link]
	file               string
	inspections, mends atomic.Int32
}

func start(t *testing.T, annotations map[string]string) *rig {
	r := &rig{file: filepath.Join(t.TempDir(), "key")}
	r.annotate(annotations)
	r.Inspector = &Inspector{
		Every: time.Hour, Node: r.link.Watch, Health: health.NewBoard(slog.New(slog.DiscardHandler)), Draft: new(latest.Value[receipt.Receipt]),
		Mend: func(context.Context) enable.MendResult { r.mends.Add(1); return enable.MendResult{} },
		Inspect: func(context.Context) doctor.Findings {
			r.inspections.Add(1)
			sources := filestamp.Set{}
			sources.Add(r.file)
			key, _ := os.ReadFile(r.file)
			return doctor.Findings{Sources: sources, SSH: &receipt.Server{HostKeys: []string{string(key)}}}
		},
	}
	go func() { _ = r.Run(t.Context()) }()
	synctest.Wait()
	return r
}

func (r *rig) annotate(annotations map[string]string) {
	r.link.Store(nodewatch.Link{Node: &kube.Node{Meta: kube.Meta{Annotations: annotations}}})
}

func TestInspectsOnlyWhenAFileChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, nil)
		time.Sleep(time.Minute + time.Second)
		if err := os.WriteFile(r.file, []byte("new"), 0o600); err != nil {
			t.Fatal(err)
		}
		r.AwaitFresh(t.Context())
		if keys := r.Draft.Load().SSH.HostKeys; keys[0] != "new" {
			t.Errorf("a receipt would go out with %q", keys)
		}
		if time.Sleep(time.Minute); r.inspections.Load() != 2 {
			t.Errorf("it inspected %d times", r.inspections.Load())
		}
	})
}

func TestMendsOncePerLiveAsk(t *testing.T) {
	for name, c := range map[string]struct {
		life     time.Duration
		answered bool
		mends    int32
	}{
		"new":                       {time.Minute, false, 1},
		"answered before a restart": {time.Minute, true, 0},
		"past its deadline":         {-time.Second, false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ask := receipt.MendNonce("nonce", time.Now().Add(c.life))
				annotations := map[string]string{receipt.AskAnnotation: ask}
				if c.answered {
					annotations[receipt.Annotation] = receipt.Receipt{Mend: &receipt.Mend{Nonce: ask}}.Encode()
				}
				r := start(t, annotations)
				r.annotate(annotations)
				synctest.Wait()
				r.annotate(map[string]string{receipt.AskAnnotation: "plain?x=" + ask})
				synctest.Wait()
				if answer := r.Draft.Load().Mend; r.mends.Load() != c.mends || answer.Nonce != ask || (answer.Error != "") != (c.life < 0) {
					t.Errorf("it mended %d times, and answers %+v", r.mends.Load(), answer)
				}
			})
		})
	}
}

func TestHostKeysStayUntilTheListenerDropsThem(t *testing.T) {
	var s served
	for _, step := range []struct {
		listener sshd.Listener
		inFile   string
		want     []string
	}{
		{sshd.Listener{ID: "1", KeepsHostKeys: true}, "a", []string{"a"}},
		{sshd.Listener{ID: "1", KeepsHostKeys: true}, "b", []string{"a", "b"}},
		{sshd.Listener{ID: "2", KeepsHostKeys: true}, "b", []string{"b"}},
		{sshd.Listener{ID: "2"}, "c", []string{"c"}},
	} {
		s.take(receipt.Server{HostKeys: []string{step.inFile}}, step.listener)
		if got := s.server(nil).HostKeys; !slices.Equal(got, step.want) {
			t.Errorf("%+v: got %q", step, got)
		}
	}
}

func TestAStoppedSocketUnitIsNoticedWithinSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stopped atomic.Bool
		var inspections atomic.Int32
		i := &Inspector{
			Every: time.Hour, Node: new(latest.Value[nodewatch.Link]).Watch,
			Health: health.NewBoard(slog.New(slog.DiscardHandler)), Draft: new(latest.Value[receipt.Receipt]),
			Inspect: func(context.Context) doctor.Findings {
				inspections.Add(1)
				return doctor.Findings{SocketActivated: true, SSH: &receipt.Server{Ports: []int{22}}}
			},
			socket: socketWatch{listens: func() map[int]bool { return map[int]bool{22: !stopped.Load()} }},
		}
		go func() { _ = i.Run(t.Context()) }()
		time.Sleep(time.Minute + time.Second)
		stopped.Store(true)
		time.Sleep(pollEvery)
		soon := inspections.Load()
		if time.Sleep(time.Minute); soon != 2 || inspections.Load() != 2 {
			t.Errorf("it inspected %d times by then, and %d in all", soon, inspections.Load())
		}
	})
}

func TestARestartKeepsTheHostKeysWhileTheFirstInspectionLasts(t *testing.T) {
	for lasts, wantNonce := range map[time.Duration]string{5 * time.Second: "old", timeLimit: ""} {
		synctest.Test(t, func(t *testing.T) {
			last := receipt.Receipt{Nonce: "old", SSH: receipt.Server{Ports: []int{2200}, HostKeys: []string{"key"}}}
			r := new(rig)
			r.annotate(map[string]string{receipt.AskAnnotation: last.Nonce, receipt.Annotation: last.Encode()})
			r.Inspector = &Inspector{
				Every: time.Hour, Node: r.link.Watch, Health: health.NewBoard(slog.New(slog.DiscardHandler)), Draft: new(latest.Value[receipt.Receipt]),
				Inspect: func(ctx context.Context) doctor.Findings {
					backoff.Sleep(ctx, lasts)
					return doctor.Findings{SSH: &last.SSH}
				},
			}
			go func() { _ = r.Run(t.Context()) }()
			_ = r.Before(func(context.Context) error { return nil })(t.Context())
			if first := r.Draft.Load(); !reflect.DeepEqual(first.SSH, last.SSH) || first.Nonce != wantNonce {
				t.Errorf("after an inspection of %s, the first receipt has %+v and the nonce %q", lasts, first.SSH, first.Nonce)
			}
		})
	}
}
