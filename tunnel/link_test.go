package tunnel

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorilla/websocket"
	"github.com/sirupsen/logrus"
	logrustest "github.com/sirupsen/logrus/hooks/test"
)

// onFakeClock runs test against a hub whose network delays each piece so long.
func onFakeClock(t *testing.T, delay time.Duration, test func(*testing.T, *fakeNet, *testHub, *Client)) {
	certificate := testCertificate()
	synctest.Test(t, func(t *testing.T) {
		hub := newTestHub(t)
		network, client := serveFake(t, certificate, delay, hub)
		test(t, network, hub, client)
	})
}

func TestSilentLinkIsReplacedWithin15Seconds(t *testing.T) {
	crowd.Add(10_000)
	defer crowd.Add(-10_000)
	onFakeClock(t, 50*time.Millisecond, func(t *testing.T, network *fakeNet, hub *testHub, client *Client) {
		// A handler that is slow to end must not hold up the next link.
		client.Handler = func(context.Context, string) (func(*Stream), error) {
			return func(s *Stream) { _, _ = io.Copy(s, s); time.Sleep(time.Minute) }, nil
		}
		run(t, client)
		link := await(t, hub.links)
		for phase := range 10 {
			s := dial(t, link, "echo")
			time.Sleep(6*time.Second + time.Duration(phase)*500*time.Millisecond)
			network.silence()
			cut := time.Now()
			link = await(t, hub.links)
			mustEcho(t, dial(t, link, "echo"))
			if took := time.Since(cut); took > 15*time.Second {
				t.Errorf("a new link worked after %v", took)
			}
			if _, err := io.ReadAll(s); err == nil || !strings.Contains(err.Error(), "nothing heard") || time.Since(cut) > 15*time.Second {
				t.Errorf("the old link's stream ended after %v with %v", time.Since(cut), err)
			}
			_ = await(t, hub.ends)
		}
	})
}

func TestIdleLinkAndStreamLast(t *testing.T) {
	onFakeClock(t, 50*time.Millisecond, func(t *testing.T, network *fakeNet, hub *testHub, client *Client) {
		run(t, client)
		s := dial(t, await(t, hub.links), "echo")
		_ = s.SetWriteDeadline(time.Now().Add(time.Second))
		mustEcho(t, s)
		_ = s.SetDeadline(time.Time{}) // remotedialer would close the stream a second later
		time.Sleep(10 * time.Minute)
		mustEcho(t, s)
		if n := network.dialled.Load(); n != 1 {
			t.Errorf("the agent connected %d times", n)
		}
	})
}

func TestSlowUploadIsNotSilence(t *testing.T) {
	// At 8 KiB/s, pings wait half a minute behind the data.
	onFakeClock(t, 500*time.Millisecond, func(t *testing.T, _ *fakeNet, hub *testHub, client *Client) {
		client.Handler = func(context.Context, string) (func(*Stream), error) {
			return func(s *Stream) { _, _ = io.CopyBuffer(s, noise(baseWindow), make([]byte, 512)) }, nil
		}
		run(t, client)
		s := dial(t, await(t, hub.links), "upload")
		_ = s.SetDeadline(time.Time{})
		if err := expectNoise(s, baseWindow); err != nil {
			t.Fatal(err)
		}
	})
}

// Each minute remotedialer would send its list of connections, and the other
// end would close those still on their way.
func TestStreamsOpenedAcrossTheMinuteSurvive(t *testing.T) {
	onFakeClock(t, 70*time.Millisecond, func(t *testing.T, _ *fakeNet, hub *testHub, client *Client) {
		run(t, client)
		link := await(t, hub.links)
		time.Sleep(58 * time.Second)
		var results []<-chan error
		for range 200 {
			time.Sleep(20 * time.Millisecond)
			results = append(results, background(func() error {
				s, err := link.Dial(t.Context(), "echo")
				if err != nil {
					return err
				}
				defer s.Close()
				return errors.Join(sendNoise(s, 10), expectNoise(s, 10))
			}))
		}
		for _, result := range results {
			if err := await(t, result); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestAttemptsAreSpreadAndBounded(t *testing.T) {
	for _, test := range []struct {
		status            int
		shortest, longest time.Duration
	}{
		{http.StatusBadGateway, 2 * time.Second, 8 * time.Second},
		{http.StatusUnauthorized, 15 * time.Second, time.Minute},
	} {
		certificate := testCertificate()
		synctest.Test(t, func(t *testing.T) {
			_, client := serveFake(t, certificate, 0, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Connection", "close")
				http.Error(w, "not now", test.status)
			}))
			failures := make(chan error, 100)
			client.Changed = func(err error) { failures <- err }
			run(t, client)
			waits := map[time.Duration]bool{}
			for attempt := range 20 {
				began := time.Now()
				status, ok := errors.AsType[*StatusError](await(t, failures))
				if !ok || status.Code != test.status || status.Body != "not now" {
					t.Fatalf("failure: %v", status)
				}
				wait := time.Since(began)
				waits[wait] = true
				if wait > test.longest || attempt > 8 && wait < test.shortest {
					t.Errorf("after %d, attempt %d waited %v", test.status, attempt, wait)
				}
			}
			if len(waits) < 15 {
				t.Errorf("no jitter: %v", waits)
			}
		})
	}
}

func TestCrowdSpreadsItsReturn(t *testing.T) {
	for others, within := range map[int64][2]time.Duration{0: {0, time.Second}, 50_000: {3 * time.Second, 10 * time.Second}} {
		crowd.Add(others)
		onFakeClock(t, 0, func(t *testing.T, _ *fakeNet, hub *testHub, client *Client) {
			run(t, client)
			link, longest := await(t, hub.links), time.Duration(0)
			for range 30 {
				time.Sleep(6 * time.Second)
				link.Close()
				closed := time.Now()
				link = await(t, hub.links)
				longest = max(longest, time.Since(closed))
			}
			if longest < within[0] || longest > within[1] {
				t.Errorf("beside %d others the longest absence was %v", others, longest)
			}
		})
		crowd.Add(-others)
	}
}

func TestEvictedAgentReturnsWithFreshCredentials(t *testing.T) {
	hub, seen := newTestHub(t), make(chan string, 10)
	client := serveTLS(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("Authorization")
		hub.ServeHTTP(w, r)
	}))
	attempts := 0
	client.Header = func(context.Context) (http.Header, error) {
		attempts++
		return http.Header{"Authorization": {fmt.Sprint("attempt ", attempts)}}, nil
	}
	logged := logrustest.NewGlobal()
	defer logrus.StandardLogger().ReplaceHooks(logrus.LevelHooks{})
	run(t, client)

	first := await(t, hub.links)
	s := dial(t, first, "flood")
	first.Close()
	_ = await(t, hub.ends)
	if _, err := io.ReadAll(s); err == nil {
		t.Error("a stream outlived its link")
	}
	if _, err := first.Dial(t.Context(), "echo"); err == nil {
		t.Error("a closed link opened a stream")
	}
	mustEcho(t, dial(t, await(t, hub.links), "echo"))
	if a, b := <-seen, <-seen; a != "attempt 1" || b != "attempt 2" {
		t.Errorf("credentials: %q, then %q", a, b)
	}
	for _, entry := range logged.AllEntries() {
		t.Errorf("logged: %s", entry.Message)
	}
}

func TestLinksOfOneAgentAreIndependent(t *testing.T) {
	hub := newTestHub(t)
	client := serveTLS(t, hub)
	run(t, client)
	older := await(t, hub.links)
	run(t, &Client{URL: client.URL, TLS: client.TLS, Handler: func(context.Context, string) (func(*Stream), error) {
		return nil, errors.New("the newer one")
	}})
	if _, err := await(t, hub.links).Dial(t.Context(), "echo"); err == nil || err.Error() != "the newer one" {
		t.Errorf("the newer link answered %v", err)
	}
	mustEcho(t, dial(t, older, "echo"))
}

func TestNudge(t *testing.T) {
	hub := newTestHub(t)
	client := serveTLS(t, hub)
	client.Nudge() // without a link
	run(t, client)
	mustEcho(t, dial(t, await(t, hub.links), "echo"))
	if len(hub.nudges) != 0 {
		t.Error("nudged unasked")
	}
	client.Nudge()
	await(t, hub.nudges)
}

func TestClientVerifiesTheHub(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") }))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	client := &Client{URL: server.URL, TLS: &tls.Config{RootCAs: x509.NewCertPool()}}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](client.RunOnce(t.Context())); !ok {
		t.Error("an unknown authority was not refused as such")
	}
	client.URL = strings.Replace(server.URL, "https", "http", 1)
	if err := client.RunOnce(t.Context()); err == nil || !strings.Contains(err.Error(), "https://") {
		t.Errorf("plain HTTP: %v", err)
	}
}

func TestUpgradeRefusesOtherProtocols(t *testing.T) {
	for name, header := range map[string]http.Header{
		"no protocol":        {heartbeatHeader: {"5s"}},
		"a later version":    {heartbeatHeader: {"5s"}, "Sec-Websocket-Protocol": {"tunnel.v3.lanyard.dev"}},
		"endless heartbeats": {heartbeatHeader: {"1000h"}, "Sec-Websocket-Protocol": {protocolV1}},
	} {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header = header
		if _, err := Upgrade(response, request); err == nil || response.Code != 400 || !strings.Contains(response.Body.String(), protocolV1) {
			t.Errorf("%s: %v, %d %s", name, err, response.Code, response.Body)
		}
	}
}

func TestHubDropsAnAgentThatBreaksTheRules(t *testing.T) {
	frames := func(times int, kind frameKind, size, payload int) func(*Stream) {
		return func(s *Stream) {
			for range times {
				// Out of turn, the agent would overrun its own queue and hang up before the hub does.
				endTurn, ok := s.carrier.awaitTurn(payload, nil, s.life.Done())
				if !ok {
					return
				}
				_, _ = s.raw.Write(append(appendHeader(nil, kind, size), make([]byte, payload)...))
				endTurn()
			}
		}
	}
	// Two of these in one message are within the window, so that only the message's size is wrong.
	fullFrame := append(appendHeader(nil, frameData, maxData), make([]byte, maxData)...)
	for name, test := range map[string]struct {
		misbehave func(*Stream)
		cause     string
	}{
		"opens a stream":          {func(s *Stream) { _, _ = s.carrier.session.Dial(context.Background(), "stream", "hub") }, "not allowed"},
		"huge message":            {func(s *Stream) { _, _ = s.raw.Write(bytes.Repeat(fullFrame, 2)) }, "read limit"},
		"ignores the window":      {frames(2*baseWindow/maxData, frameData, maxData, maxData), "broke the protocol"},
		"empty frame":             {frames(1, frameData, 0, 0), "broke the protocol"},
		"unearned credit":         {frames(1, frameCredit, 1, 0), "broke the protocol"},
		"endless growth":          {frames(1, frameGrow, maxWindow-1, 8), "broke the protocol"},
		"shrinks below the least": {frames(1, frameShrink, 1, 0), "broke the protocol"},
		"garbled checkpoint":      {func(s *Stream) { s.carrier.beat(websocket.PongMessage, "c") }, "broke the protocol"},
		"unknown frame":           {frames(1, 99, 0, 0), "broke the protocol"},
	} {
		t.Run(name, func(t *testing.T) {
			hub, opened := newTestHub(t), make(chan struct{})
			client := serveTLS(t, hub)
			client.Handler = func(ctx context.Context, target string) (func(*Stream), error) {
				if target == "first" {
					return nil, errors.New("refused")
				}
				return func(s *Stream) { <-opened; test.misbehave(s); <-ctx.Done() }, nil
			}
			run(t, client)
			link := await(t, hub.links)
			_, _ = link.Dial(t.Context(), "first") // uses up the id that the agent's own stream will get
			dial(t, link, "second")
			close(opened)
			if err := await(t, hub.ends); !strings.Contains(err.Error(), test.cause) {
				t.Errorf("the link ended with %v", err)
			}
		})
	}
}

// A scriptedConn plays input as what the other end sent, and drops what is written.
type scriptedConn struct {
	net.Conn
	input io.Reader
}

func (c *scriptedConn) Read(p []byte) (int, error) { return c.input.Read(p) }
func (*scriptedConn) Write(p []byte) (int, error)  { return len(p), nil }
func (*scriptedConn) Close() error                 { return nil }
func (*scriptedConn) RemoteAddr() net.Addr         { return &net.TCPAddr{} }

func FuzzFrames(f *testing.F) {
	f.Add(string(textFrame(frameData, "hello")) + string(textFrame(frameEOF, "")))
	f.Add(string(appendHeader(nil, frameData, 0xffffff)))
	f.Add(string(textFrame(frameEOF, "")) + string(textFrame(frameData, "late")))
	f.Add(string(appendHeader(nil, frameGrow, 1)) + "12345678" + string(appendHeader(nil, frameShrink, 1)))
	f.Fuzz(func(t *testing.T, input string) {
		raw := &scriptedConn{input: strings.NewReader(input)}
		c := &carrier{wire: &wire{Conn: raw, silence: patience}, version: 2}
		c.probed.Store(1) // there is no WebSocket to send a probe on
		_ = c.hold(raw)
		s := newStream(c, raw)
		s.pump()
		got, err := io.ReadAll(s)
		if len(got) > min(len(input), baseWindow) || err == nil && !strings.Contains(input, string(textFrame(frameEOF, ""))) {
			t.Errorf("read %d bytes, then %v", len(got), err)
		}
	})
}
