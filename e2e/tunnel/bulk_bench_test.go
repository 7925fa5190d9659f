package tunnel_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/longlink"
)

const rounds = 5

// results has the values of each metric, one for each round.
type results map[string][]float64

func (r results) add(metric string, value float64) { r[metric] = append(r[metric], value) }

// report gives medians as metrics, and prints the ranges.
func (r results) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for _, metric := range slices.Sorted(maps.Keys(r)) {
		values := slices.Sorted(slices.Values(r[metric]))
		b.ReportMetric(values[len(values)/2], metric)
		fmt.Printf("    %s: %.4g (%.4g to %.4g)\n", metric, values[len(values)/2], values[0], values[len(values)-1])
	}
}

// eachDirection runs measure for a bulk stream each way.
func eachDirection(b *testing.B, measure func(b *testing.B, mode byte)) {
	b.Run("AgentToHub", func(b *testing.B) { measure(b, serveDownload) })
	b.Run("HubToAgent", func(b *testing.B) { measure(b, serveUpload) })
}

// measureBulk takes the ways in turn, so that all meet the same noise. The first is Lanyard.
func measureBulk(b *testing.B, ways []way, warmUp, span time.Duration) {
	eachDirection(b, func(b *testing.B, mode byte) {
		all, ways := results{}, ways
		for round := range rounds {
			for i, w := range ways {
				rate, err := w.tryRate(b, request{mode, warmUp, span}, 15*time.Second)
				// remotedialer as it comes, the last way, can hang for good. That is its result; for any other it is a failure.
				if w.name == "remotedialer" && errors.Is(err, os.ErrDeadlineExceeded) {
					all.add("remotedialer-hung-in-round", float64(round+1))
					ways = ways[:i]
					break
				}
				must(b, err)
				w.await(b)
				if all.add(w.name+"-MiB/s", rate); i > 0 {
					all.add("x-"+w.name, all["lanyard-MiB/s"][round]/rate)
				}
			}
		}
		all.report(b)
	})
}

// BenchmarkTunnelBesideSSH compares one stream with no delay on its link with ssh -R, under its default cipher and
// AES-GCM, with yamux over TLS, and with remotedialer as it comes.
func BenchmarkTunnelBesideSSH(b *testing.B) {
	host := lab.NewHost(b)
	ways := openWays(b, host, host.Addr, "lanyard", "ssh-gcm", "ssh", "yamux", "remotedialer")
	measureBulk(b, ways, 200*time.Millisecond, 600*time.Millisecond)
}

// BenchmarkLongLinkBulk compares one stream over a round trip of 100 ms, once it has got up to speed.
func BenchmarkLongLinkBulk(b *testing.B) {
	host := lab.NewHost(b)
	ways := openWays(b, host, longlink.Start(b, host, "cubic").Far, "lanyard", "ssh-gcm", "yamux")
	measureBulk(b, ways, 1200*time.Millisecond, time.Second)
}

// BenchmarkLongLinkKeystroke times echoes beside a bulk stream, on the long link at 20 Mbit/s.
func BenchmarkLongLinkKeystroke(b *testing.B) {
	host := lab.NewHost(b)
	link := longlink.Start(b, host, "cubic")
	link.Rate.Store(20_000_000 / 8)
	ways := openWays(b, host, link.Far, "lanyard", "ssh-gcm")
	eachDirection(b, func(b *testing.B, mode byte) {
		all := results{}
		for range rounds {
			for _, w := range ways {
				samples, rate := keystrokesBesideBulk(b, w, request{mode, time.Second, 2500 * time.Millisecond})
				all.add(w.name+"-p50-ms", millis(percentile(samples, 50)))
				all.add(w.name+"-p99-ms", millis(percentile(samples, 99)))
				all.add(w.name+"-MiB/s", rate)
			}
		}
		all.report(b)
	})
}

// keystrokesBesideBulk types at a steady pace without waiting for echoes, so that a stall counts for all it delays.
func keystrokesBesideBulk(b *testing.B, w way, bulk request) (samples []time.Duration, rate float64) {
	const pace = 10 * time.Millisecond
	conn, err := w.open(request{Mode: serveEcho})
	must(b, err)
	defer conn.Close()
	must(b, keystroke(conn))
	typed, echoed := make(chan time.Time, bulk.Span/pace), make(chan error, 1)
	go func() {
		defer close(typed)
		time.Sleep(bulk.WarmUp)
		pacer := time.NewTicker(pace)
		defer pacer.Stop()
		for range cap(typed) {
			<-pacer.C
			typed <- time.Now()
			_, _ = conn.Write([]byte{'k'}) // the reader reports a failure
		}
	}()
	go func() {
		defer close(echoed)
		for sent := range typed {
			if _, err := conn.Read(make([]byte, 1)); err != nil {
				echoed <- err
				return
			}
			samples = append(samples, time.Since(sent))
		}
	}()
	rate = w.rate(b, bulk)
	must(b, <-echoed)
	w.await(b)
	return samples, rate
}

// BenchmarkSilentLink times how soon an agent notices that its packets vanish. It fails on a false alarm, and if a
// session does not outlast the outages.
func BenchmarkSilentLink(b *testing.B) {
	host := lab.NewHost(b)
	link := longlink.Start(b, host, "cubic")
	w := openWays(b, host, link.Far, "lanyard")[0]
	session, err := w.open(request{Mode: serveEcho})
	must(b, err)
	defer session.Close()
	must(b, session.SetDeadline(time.Time{}))
	noAlarm := func(when string) {
		must(b, keystroke(session))
		if len(w.lost) > 0 {
			b.Fatalf("a false alarm %s", when)
		}
	}

	link.Rate.Store(1_000_000 / 8)
	for _, mode := range []byte{serveDownload, serveUpload} {
		w.rate(b, request{Mode: mode, Span: 10 * time.Second})
		noAlarm("on a full link of 1 Mbit/s")
	}
	link.Rate.Store(0)
	must(b, w.agent.Signal(syscall.SIGSTOP))
	time.Sleep(9 * time.Second)
	must(b, w.agent.Signal(syscall.SIGCONT))
	time.Sleep(4 * time.Second)
	noAlarm("after the agent was frozen for 9 s")

	all := results{}
	for round := range rounds {
		time.Sleep(3*time.Second + time.Duration(round)*500*time.Millisecond) // each round cuts at another phase
		cut := time.Now()
		link.Cut.Store(true)
		all.add("noticed-s", (<-w.lost).Sub(cut).Seconds())
		link.Cut.Store(false)
		must(b, keystroke(session))
		w.await(b)
	}
	all.report(b)
}
