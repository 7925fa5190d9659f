// Package jump is the hub's SSH jump host. It lets a key through to the SSH
// ports of the nodes on which that key has a live grant, and does nothing else.
// SSH runs end to end inside, so the node judges the key again.
//
// The user name is ignored. No address is ever banned, since many people may
// share one; limits are per key.
//
// The SSH library gives each channel a fixed window of 2 MiB. That memory is
// outside the tunnel's budgets, and the window caps the speed of a long link.
package jump

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/crypto/ssh"

	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/hub/internal/tunnels"
	"lanyard.dev/lanyard/internal/cluster/authority"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/tunnel"
)

// Config is where the jump host is served, beside HTTPS.
type Config struct {
	// Listen is its TCP address; with none it is served over HTTPS alone.
	Listen string
	// Optional lets the hub start although Listen is taken.
	Optional bool
	// Address is the HOST:PORT that clients are told; by default the host of
	// the hub's URL and the port of Listen.
	Address string
	// ProxyProtocol has trusted proxies name the client in a PROXY header.
	ProxyProtocol bool
}

type host struct {
	hub     *core.Hub
	tunnels *tunnels.Service
	// hostKeys has the Ed25519 key first.
	hostKeys []ssh.Signer
	preauth  preauth
	quotas   quotas
	open     openStreams
	results  *prometheus.CounterVec
}

// Mount adds the jump host to h. ctx is for start-up only.
func Mount(ctx context.Context, h *core.Hub, t *tunnels.Service, config Config) error {
	edwards, nist, err := loadHostKeys(ctx, h.DB)
	if err != nil {
		return fmt.Errorf("the jump host's key: %w", err)
	}
	j := &host{hub: h, tunnels: t, hostKeys: []ssh.Signer{edwards, nist}, results: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "lanyard_hub_jumps_total", Help: "Requests to pass the jump host, by result.",
	}, []string{"result"})}
	h.Metrics.MustRegister(j.results)

	info := hubapi.JumpHost{HostKey: authority.FormatKey(edwards.PublicKey()), OtherHostKeys: []string{authority.FormatKey(nist.PublicKey())}}
	if info.Address, err = j.listen(config); err != nil {
		return err
	}
	core.Handle(h, core.Route{Pattern: "GET /v1/ssh", Access: core.Public, Summary: "Show the jump host's address and host key"},
		func(*core.Request, hubapi.None) (hubapi.JumpHost, error) { return info, nil })
	h.HandleRaw(core.Route{
		Pattern: "GET " + hubapi.JumpPath, Access: core.Public, Stream: true, Status: http.StatusSwitchingProtocols, Query: []string{"to"},
		Summary: "Carry one SSH connection to the jump host, in a WebSocket",
	}, j.serveHTTPS)
	denied := make(chan struct{}, 1)
	h.Subscribe(tunnels.DenialsChanged, func(context.Context, string) {
		select {
		case denied <- struct{}{}:
		default:
		}
	})
	h.Go("cut denied keys", func(ctx context.Context) error { return j.followDenials(ctx, denied) })
	h.Every("forget idle keys", time.Minute, func(context.Context) error { j.quotas.forgetIdle(); return nil })
	return nil
}

// listen returns the address to tell clients.
func (j *host) listen(config Config) (string, error) {
	if _, _, err := net.SplitHostPort(config.Address); err != nil && config.Address != "" {
		return "", fmt.Errorf("--ssh-address: %w", err)
	}
	if config.ProxyProtocol && len(j.hub.TrustedProxies) == 0 {
		return "", errors.New("--ssh-proxy-protocol needs --trusted-proxy")
	}
	if config.Listen == "" {
		return "", nil
	}
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil && config.Optional {
		j.hub.Log.Warn("the jump host is served over HTTPS alone; choose a free port with --ssh-listen", "error", err)
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("--ssh-listen: %w", err)
	}
	j.hub.Go("jump host", func(ctx context.Context) error { j.serveTCP(ctx, listener, config.ProxyProtocol); return nil })
	j.hub.Log.Info("the jump host listens", "address", listener.Addr().String(), "hostKey", ssh.FingerprintSHA256(j.hostKeys[0].PublicKey()))
	if config.Address != "" {
		return config.Address, nil
	}
	hub, err := url.Parse(j.hub.URL)
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return net.JoinHostPort(hub.Hostname(), port), err
}

func (j *host) serveTCP(ctx context.Context, listener net.Listener, proxyProtocol bool) {
	var visits sync.WaitGroup
	defer visits.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(20 * time.Millisecond) // out of file descriptors, most likely
			continue
		}
		visits.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			client := conn
			if proxyProtocol && slices.ContainsFunc(j.hub.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(addressOf(conn)) }) {
				client = proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(10*time.Second))
			}
			j.serve(ctx, client, conn, addressOf(client), "")
		})
	}
}

func addressOf(conn net.Conn) netip.Addr {
	address, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	return address.Addr().Unmap().WithZone("")
}

// serveHTTPS uses a tunnel of one stream, for its heartbeat and its half-close.
// The client can hold up the closing of that stream, but not of the link.
func (j *host) serveHTTPS(w http.ResponseWriter, r *core.Request) error {
	link, err := tunnel.Upgrade(w, r.Request)
	if err != nil {
		return nil //nolint:nilerr // Upgrade has answered
	}
	ctx, cancel := context.WithCancel(r.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer link.Close()
	defer context.AfterFunc(ctx, func() { _ = link.Close() })()
	serving.Go(func() { _ = link.Serve(nil); cancel() })

	leave := j.preauth.enter(r.Address, link)
	stream, err := link.Dial(ctx, "ssh")
	leave()
	if err != nil {
		return nil //nolint:nilerr // nobody is left to tell
	}
	j.serve(ctx, stream, link, r.Address, r.URL.Query().Get("to"))

	// The client hangs up once it has read the last bytes.
	defer j.preauth.enter(r.Address, link)()
	defer time.AfterFunc(10*time.Second, cancel).Stop()
	_ = stream.Close()
	<-ctx.Done()
	return nil
}
