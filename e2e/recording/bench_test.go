package recording_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/lab"
)

// BenchmarkRecording does the same on two nodes in turn, of which one records, and reports the medians.
func BenchmarkRecording(b *testing.B) {
	nodes := [2]node{newNode(b), newNode(b)}
	nodes[0].Run(b, "lanyard enable --record=off")
	ways := node.ways
	compare := func(name string, prepare func(*testing.B, node, way) (step func())) {
		for i, w := range ways(nodes[0]) {
			b.Run(name+"/"+w.String(), func(b *testing.B) {
				steps := [2]func(){prepare(b, nodes[0], w), prepare(b, nodes[1], ways(nodes[1])[i])}
				var took [2][]float64
				for b.Loop() {
					for side, step := range steps {
						start := time.Now()
						step()
						took[side] = append(took[side], time.Since(start).Seconds()*1000)
					}
				}
				median := func(side int) float64 { return slices.Sorted(slices.Values(took[side]))[b.N/2] }
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(0), "unrecorded-ms")
				b.ReportMetric(median(1), "recorded-ms")
				b.ReportMetric(median(1)/median(0), "x-unrecorded")
			})
		}
	}
	login := func(b *testing.B, n node, w way) func() {
		// OpenSSH's default exchange, as in the benchmark of a plain login.
		return func() {
			want(b, w.Run(n.alice, w.login, "true", "-o", "KexAlgorithms=+curve25519-sha256"), lab.Result{})
		}
	}
	compare("login", login)
	compare("login-by-curve25519", func(b *testing.B, n node, w way) func() {
		return func() { want(b, w.Run(n.alice, w.login, "true"), lab.Result{}) }
	})
	compare("echo", func(b *testing.B, n node, w way) func() {
		c := n.dial(b, w, true)
		if err := c.Start("stty raw -echo; echo ready; exec cat"); err != nil {
			b.Fatal(err)
		}
		c.expect(b, "", "ready")
		return func() { c.expect(b, "x", "x") }
	})
	const gibibyte = 1 << 30
	compare("download", func(b *testing.B, n node, w way) func() {
		return func() {
			cmd := w.Command(n.alice, w.login, fmt.Sprint("head -c ", gibibyte, " /dev/zero"))
			cmd.Stdout = io.Discard
			if err := cmd.Run(); err != nil {
				b.Fatal(err)
			}
		}
	})
	compare("upload", func(b *testing.B, n node, w way) func() {
		return func() {
			cmd := w.Command(n.alice, w.login, "wc -c")
			cmd.Stdin = io.LimitReader(zeros{}, gibibyte)
			if got, err := cmd.Output(); err != nil || strings.TrimSpace(string(got)) != fmt.Sprint(gibibyte) {
				b.Fatalf("got %q, %v", got, err)
			}
		}
	})

	// Only a session of root asks sshd for its settings.
	for _, n := range nodes {
		n.Run(b, "lanyard enable --login app --login root")
		n.Grant(b, `admin=login="root" `+n.alice.Public)
	}
	ways = func(n node) []way { return []way{{n.SSHD, "root"}} }
	compare("login", login)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
