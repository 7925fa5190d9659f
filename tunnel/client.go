package tunnel

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"lanyard.dev/lanyard/internal/backoff"
)

const (
	defaultHeartbeat = 5 * time.Second
	// returnInterval has the agents of a restarted hub come back a thousand a second, as far as two heartbeats allow.
	returnInterval = time.Millisecond
)

var errReplaced = errors.New("a newer link has replaced this one")

var agentWriteBuffers sync.Pool

// A Handler answers the hub's wish for a stream to target. The text of its
// error goes to the hub as a refusal. Otherwise serve is called, exactly once,
// and the stream is closed when it returns. ctx ends with the link.
type Handler func(ctx context.Context, target string) (serve func(*Stream), err error)

// A Client is the agent's end of a tunnel. Set its fields before use.
type Client struct {
	// URL is where the hub calls Upgrade. It must begin with https://.
	URL string
	// TLS says whom to trust. Nil means the system's authorities.
	TLS *tls.Config
	// Header, unless nil, gives fresh credentials for each attempt.
	Header func(context.Context) (http.Header, error)
	// Handler answers each stream in a goroutine of its own.
	Handler Handler
	// Changed, unless nil, is called with nil when the link is up, and by Run
	// with the cause when it is lost or an attempt has failed.
	Changed func(error)
	// Heartbeat is the longest time between pings, 5 s if zero. The link is given
	// up after 2.2 heartbeats of silence, and the waits between attempts scale with it.
	// Up to 5 s, Run reports a silent link and starts to replace it within 6 s.
	Heartbeat time.Duration
	// Proxy chooses an HTTP proxy. Nil means http.ProxyFromEnvironment.
	Proxy func(*http.Request) (*url.URL, error)
	// Dial, unless nil, makes the connection to the hub or proxy.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	mu      sync.Mutex
	current *carrier
}

// A StatusError is an HTTP answer where a tunnel was expected.
type StatusError struct {
	Code int
	Body string // its beginning
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the hub answered %d %s: %q", e.Code, http.StatusText(e.Code), e.Body)
}

// Run keeps a link up until ctx ends, and returns after its handlers have.
// Attempts are spread at random, so that a fleet does not return all at once.
func (c *Client) Run(ctx context.Context) {
	heartbeat := c.heartbeat()
	retries := backoff.Backoff{First: heartbeat / 5}
	var spread time.Duration
	var past sync.WaitGroup
	defer past.Wait()
	var silent *clientLink
	// Attempts to replace a silent link stop if it recovers.
	trying, stopTrying := ctx, func() {}
	defer func() { stopTrying() }()
	for ctx.Err() == nil {
		link, err := c.connectOrResume(ctx, trying, silent, &past)
		if err == nil {
			stopTrying()
			silent, trying = nil, ctx
			select {
			case <-link.silent:
				silent, err, spread = link, lost(fmt.Errorf("%w for %v", errSilence, silentAfter)), 0
				trying, stopTrying = link.untilHeard(ctx)
			case <-link.done:
				err = lost(link.cause)
				if time.Since(link.began) > heartbeat {
					spread = min(link.spread(), 2*heartbeat)
				}
			}
			c.setCurrent(nil)
			if time.Since(link.began) > heartbeat {
				retries.Reset()
			}
		}
		if ctx.Err() != nil {
			return
		}
		c.changed(err)
		retries.Longest = longestPause(heartbeat, err)
		backoff.Sleep(trying, max(retries.Next(), rand.N(spread+1)))
	}
}

// connectOrResume returns a new link, or the silent one if trying has ended because that has recovered.
func (c *Client) connectOrResume(ctx, trying context.Context, silent *clientLink, past *sync.WaitGroup) (*clientLink, error) {
	w, ws, err := c.handshake(trying)
	if silent != nil && trying.Err() != nil && ctx.Err() == nil {
		if err == nil {
			_ = w.Close()
		}
		c.setCurrent(silent.carrier)
		c.changed(nil)
		c.Nudge() // for the nudges that were dropped meanwhile
		return silent, nil
	}
	if err != nil {
		return nil, err
	}
	if silent != nil {
		silent.retired.Store(true)
	}
	return c.start(ctx, w, ws, past), nil
}

// longestPause is 8 s at the default heartbeat, or a minute for an agent that the hub refuses.
func longestPause(heartbeat time.Duration, cause error) time.Duration {
	if status, ok := errors.AsType[*StatusError](cause); ok && (status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden) {
		return heartbeat * 12
	}
	return heartbeat * 8 / 5
}

// RunOnce makes one link, and returns why it ended after its handlers have.
func (c *Client) RunOnce(ctx context.Context) error {
	var past sync.WaitGroup
	defer past.Wait()
	w, ws, err := c.handshake(ctx)
	if err != nil {
		return err
	}
	link := c.start(ctx, w, ws, &past)
	defer c.setCurrent(nil)
	<-link.done
	return lost(link.cause)
}

// Nudge asks for the hub's attention, which is all an agent can say unasked.
// Without a link it does nothing. It never blocks.
func (c *Client) Nudge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		c.current.beat(websocket.PingMessage, nudge)
	}
}

func (c *Client) heartbeat() time.Duration { return cmp.Or(c.Heartbeat, defaultHeartbeat) }

func (c *Client) setCurrent(current *carrier) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = current
}

func (c *Client) changed(err error) {
	if c.Changed != nil {
		c.Changed(err)
	}
}

// spread is the time over which the hub's agents should return, now that the link has ended. A silence needs
// none: each agent notices it at a time of its own.
func (l *clientLink) spread() time.Duration {
	if errors.Is(l.cause, errSilence) {
		return 0
	}
	return time.Duration(l.crowd) * returnInterval
}

// start runs one link. It and its handlers are left to past, so that neither delays the next link.
func (c *Client) start(ctx context.Context, w *wire, ws *websocket.Conn, past *sync.WaitGroup) *clientLink {
	ctx, cancel := context.WithCancel(ctx)
	link := &clientLink{began: time.Now(), silent: make(chan struct{}, 1), done: make(chan struct{})}
	link.carrier = newCarrier(w, ws, func(context.Context, string, string) (net.Conn, error) {
		return newHandover(func(raw net.Conn) { answer(ctx, link.carrier, raw, c.Handler) }), nil
	})
	ws.SetPingHandler(nil) // the default answers each ping with its own payload
	w.start(c.heartbeat()*11/5, link.heard)
	link.workers.Go(func() { link.keepAlive(ctx, c.heartbeat()) })
	c.setCurrent(link.carrier)
	c.changed(nil)
	past.Go(func() {
		link.cause = link.serve()
		cancel()
		close(link.done)
		link.workers.Wait()
	})
	return link
}

func (c *Client) handshake(ctx context.Context) (*wire, *websocket.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	rest, ok := strings.CutPrefix(c.URL, "https://")
	if !ok {
		return nil, nil, errors.New("the hub's address must begin with https://")
	}
	header := http.Header{heartbeatHeader: {c.heartbeat().String()}}
	if c.Header != nil {
		credentials, err := c.Header(ctx)
		if err != nil {
			return nil, nil, err
		}
		for name, values := range credentials {
			header[name] = values
		}
	}
	dial := c.Dial
	if dial == nil {
		// The heartbeat makes TCP's own probes a waste.
		dial = (&net.Dialer{KeepAlive: -1}).DialContext
	}
	var w *wire
	stop := func() bool { return false }
	defer func() { stop() }()
	dialer := websocket.Dialer{
		NetDialContext: func(attempt context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(attempt, network, address)
			if err != nil {
				return nil, err
			}
			// The library would sit out its time-out on a peer that says nothing.
			stop = context.AfterFunc(ctx, func() { _ = conn.Close() })
			w = &wire{Conn: conn}
			return w, nil
		},
		Proxy:            c.Proxy,
		TLSClientConfig:  c.TLS.Clone(),
		HandshakeTimeout: handshakeTimeout,
		Subprotocols:     protocols,
		ReadBufferSize:   wsReadBuffer,
		WriteBufferSize:  maxMessage,
		WriteBufferPool:  &agentWriteBuffers,
	}
	if dialer.Proxy == nil {
		dialer.Proxy = http.ProxyFromEnvironment
	}
	if config := dialer.TLSClientConfig; config != nil && !leadsToHTTP1(config.NextProtos) {
		config.NextProtos = nil
	}
	ws, response, err := dialer.DialContext(ctx, "wss://"+rest, header) //nolint:bodyclose // the body is in memory
	if err != nil && response != nil {
		body, _ := io.ReadAll(response.Body)
		return nil, nil, &StatusError{response.StatusCode, strings.TrimSpace(string(body))}
	}
	if err != nil {
		return nil, nil, err
	}
	if versionOf(ws.Subprotocol()) == 0 {
		_ = w.Close()
		return nil, nil, fmt.Errorf("the server does not speak %s or %s", protocolV2, protocolV1)
	}
	return w, ws, nil
}

// leadsToHTTP1 is false for a configuration shared with net/http, which offers HTTP/2.
func leadsToHTTP1(offered []string) bool {
	return slices.Contains(offered, "http/1.1") && !slices.Contains(offered, "h2")
}

// answer runs the agent's end of one stream.
func answer(ctx context.Context, c *carrier, raw net.Conn, handler Handler) {
	if err := c.hold(raw); err != nil {
		_ = c.send(raw, textFrame(frameRefuse, err.Error()))
		return
	}
	kind, target, err := readTextFrame(raw)
	if err == nil && kind != frameOpen {
		err = violation{kind, len(target)}
	}
	if err != nil {
		_ = c.release(raw, err)
		return
	}
	s := newStream(c, raw)
	c.workers.Go(func() {
		defer s.Close()
		serve, err := handler(ctx, target)
		if err != nil {
			_ = c.send(raw, textFrame(frameRefuse, err.Error()))
			s.abort()
			return
		}
		_ = c.send(raw, textFrame(frameAccept, "")) // serve learns of a failure from the stream
		serve(s)
	})
	s.pump()
}
