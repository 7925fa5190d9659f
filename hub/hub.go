// Package hub is Lanyard's hub: the inventory of clusters, and the way in to
// those that accept no connection. It starts with nothing prepared. All that it
// knows is in its database, so any number of replicas can share one.
package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"lanyard.dev/lanyard/hub/internal/agents"
	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/hub/internal/deploykeys"
	"lanyard.dev/lanyard/hub/internal/gitrelay"
	"lanyard.dev/lanyard/hub/internal/inventory"
	"lanyard.dev/lanyard/hub/internal/moves"
	"lanyard.dev/lanyard/hub/internal/pki"
	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/hub/internal/trail"
	"lanyard.dev/lanyard/hub/internal/tunnels"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/tunnel"
)

// drainTimeout is how long running requests get to finish at shutdown.
const drainTimeout = 5 * time.Second

// ErrRestored ends Run when a backup has replaced the database. A new Server can start at once.
var ErrRestored = errors.New("a backup was restored")

// Server is a hub that is listening.
type Server struct {
	config      Config
	core        *core.Hub
	links       *tunnels.Service
	certificate pki.Source
	// ownCertificate is from the hub's own CA, for all its URLs.
	ownCertificate  pki.Source
	metricsListener net.Listener
}

// New prepares the data folder and the database, and listens. Run must follow.
func New(ctx context.Context, config Config) (*Server, error) {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	s := &Server{config: config}
	if err := s.prepare(ctx); err != nil {
		s.release()
		return nil, err
	}
	return s, nil
}

func (s *Server) prepare(ctx context.Context) (err error) {
	config := &s.config
	if config.URL, err = hubapi.ParseURL(config.URL); err != nil {
		return err
	}
	if err := config.checkProxies(); err != nil {
		return err
	}
	if err := config.parseOtherURLs(); err != nil {
		return err
	}
	address, err := url.Parse(config.URL)
	if err != nil {
		return err
	}
	gitHosts, err := gitrelay.ParseHosts(config.GitRelay)
	if err != nil {
		return err
	}
	if config.Listener == nil {
		if config.Listener, err = net.Listen("tcp", cmp.Or(config.Listen, ":"+cmp.Or(address.Port(), "443"))); err != nil {
			return err
		}
	}
	if config.MetricsListen != "" {
		if s.metricsListener, err = net.Listen("tcp", config.MetricsListen); err != nil {
			return err
		}
	}
	db, err := Storage{DataDir: config.DataDir, Database: config.Database}.open(ctx)
	if err != nil {
		return err
	}
	db.LimitConnections(config.DatabaseConnections)
	if s.core, err = core.New(ctx, core.Settings{
		URL: config.URL, AlsoURLs: config.AlsoURLs, DB: db, Log: config.Log, Now: config.Now,
		TrustedProxies: config.TrustedProxies, ForwardedFor: config.ForwardedFor, RequestRate: config.RequestRate,
	}); err != nil {
		return errors.Join(err, db.Close())
	}
	if err := s.prepareTLS(ctx, address.Hostname()); err != nil {
		return err
	}
	if err := s.prepareAdmin(ctx); err != nil {
		return err
	}
	stopAtRestore(s.core)
	inventory.Mount(s.core, gitHosts.Check)
	trail.Mount(s.core, trail.Config{Days: config.AuditDays, NodeQuota: config.AuditNodeQuota})
	agents.Mount(s.core, config.AgentImage)
	if err := deploykeys.Mount(s.core, cmp.Or(config.GitHosts, filepath.Join(config.DataDir, gitHostsFile)), config.GitHosts != ""); err != nil {
		return err
	}
	return s.mountFeatures(ctx, gitHosts)
}

// stopAtRestore ends the hub when its keys, and all else it has read, may no longer be the database's.
func stopAtRestore(h *core.Hub) {
	restored := make(chan struct{})
	notice := sync.OnceFunc(func() { close(restored) })
	h.Subscribe(store.Restored, func(context.Context, string) { notice() })
	h.Go("restore", func(ctx context.Context) error {
		select {
		case <-restored:
			return ErrRestored
		case <-ctx.Done():
			return nil
		}
	})
}

func (s *Server) release() {
	for _, listener := range []net.Listener{s.config.Listener, s.metricsListener} {
		if listener != nil {
			_ = listener.Close() // may be closed already
		}
	}
	if s.core != nil {
		if err := s.core.DB.Close(); err != nil {
			s.config.Log.Warn("closing the database", "error", err)
		}
	}
}

// Addr is where the hub listens for HTTPS.
func (s *Server) Addr() net.Addr { return s.config.Listener.Addr() }

// Core is for this module's tests.
func (s *Server) Core() *core.Hub { return s.core }

// Run serves until ctx ends, lets running requests finish, and returns once
// every worker has stopped.
func (s *Server) Run(ctx context.Context) error {
	defer s.release()
	// Workers and streams outlive ctx by the time it takes to drain.
	alive, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	api, metrics := s.httpServer(alive, moves.RedirectBrowsers(s.core, s.core)), s.httpServer(alive,
		s.core.MetricsHandler())
	api.TLSConfig = &tls.Config{
		MinVersion:         tls.VersionTLS12,
		GetCertificate:     s.certificateFor,
		GetConfigForClient: s.links.PaceHandshake,
	}

	group, stopping := errgroup.WithContext(ctx)
	group.Go(func() error { return s.core.Work(alive) })
	group.Go(func() error { return unlessClosed(api.ServeTLS(tunnel.Listener(s.config.httpsListener()), "", "")) })
	if s.metricsListener != nil {
		group.Go(func() error { return unlessClosed(metrics.Serve(s.metricsListener)) })
	}
	s.config.Log.Info("the hub is ready", "url", s.core.URL, "listen", s.Addr().String())

	<-stopping.Done()
	s.core.Stop()
	if ctx.Err() != nil {
		time.Sleep(s.config.ShutdownDelay)
	}
	drain, cancel := context.WithTimeout(alive, drainTimeout)
	defer cancel()
	_ = api.Shutdown(drain) // what has not finished by then is cut off next
	end()
	_, _ = api.Close(), metrics.Close()
	return group.Wait()
}

func (s *Server) httpServer(ctx context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		// Mostly failed handshakes, which every scanner and TCP probe causes.
		ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
	}
}

func unlessClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
