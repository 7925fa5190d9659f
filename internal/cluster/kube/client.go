// Package kube is a small typed client for the Kubernetes API. client-go supplies kubeconfigs and
// credentials; its Clientset would triple the binary that sshd starts at every login.
// Linking it would also double the memory that the agent holds on every node before it does any work.
//
// Errors from the server are *errors.StatusError of k8s.io/apimachinery, for IsNotFound and its kin.
// The server's certificate is always verified, and a connection that falls silent fails within 35 s.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"lanyard.dev/lanyard/internal/version"
)

const (
	// requestTimeout bounds every request but a watch.
	requestTimeout = 30 * time.Second
	throttledTries = 5
)

// A Client is safe for concurrent use, and does not limit its own rate.
type Client struct {
	// Config is what the client was made from.
	Config *rest.Config

	server    *url.URL
	http      *http.Client
	transport *http.Transport
	clock     atomic.Pointer[ServerClock]

	// Only ForOperator sets these. credential names it in errors, and signIn is nil unless it has to be fetched.
	credential string
	signIn     http.RoundTripper
	cluster    Cluster
}

// A ServerClock is a reading of the API server's clock, which is up to a second behind it.
type ServerClock struct {
	Server time.Time
	// Local is time.Now() at the reading.
	Local time.Time
}

// Now returns the server's time, carried forward by this machine's monotonic clock.
func (c ServerClock) Now() time.Time { return c.Server.Add(time.Since(c.Local)) }

// New returns a client. Certificate and token files are read again when they change.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "lanyard/" + version.Version
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	if config.Insecure {
		return nil, errors.New("the kubeconfig sets insecure-skip-tls-verify; give it the cluster's certificate authority instead")
	}
	if ip := net.ParseIP(server.Hostname()); server.Scheme != "https" && server.Hostname() != "localhost" && !ip.IsLoopback() {
		return nil, fmt.Errorf("the API server %s must be reached by https", server.Host)
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	dialer := &net.Dialer{
		Timeout:         10 * time.Second,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 20 * time.Second, Interval: 5 * time.Second, Count: 3},
	}
	// A transport of our own, since client-go shares its transports and so cannot drop a dead connection.
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialer.DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: 32,
		DisableCompression:  true,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 20 * time.Second, PingTimeout: 15 * time.Second},
	}
	if config.Proxy != nil {
		transport.Proxy = config.Proxy
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, transport)
	if err != nil {
		return nil, err
	}
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{Config: config, server: server, transport: transport, http: &http.Client{Transport: authenticated, CheckRedirect: noRedirects}}, nil
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Clock returns the server's clock as of its last successful reply.
func (c *Client) Clock() (ServerClock, bool) {
	if clock := c.clock.Load(); clock != nil {
		return *clock, true
	}
	return ServerClock{}, false
}

// A Request is a call that Resource has no method for.
type Request struct {
	Method, Path string
	Query        url.Values
	Body         []byte
	// ContentType and Accept default to JSON.
	ContentType, Accept string
}

// Call sends the request and decodes the reply into a T.
func Call[T any](ctx context.Context, c *Client, r Request) (T, error) {
	var reply T
	if err := c.SignIn(ctx); err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.open(ctx, r)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&reply); err != nil {
		return reply, fmt.Errorf("read the reply to %s %s: %w", r.Method, r.Path, err)
	}
	return reply, nil
}

func (c *Client) open(ctx context.Context, r Request) (io.ReadCloser, error) {
	for try := 1; ; try++ {
		response, err := c.send(ctx, r)
		if err != nil {
			return nil, err
		}
		if response.StatusCode/100 == 2 {
			if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
				c.clock.Store(&ServerClock{Server: date, Local: time.Now()})
			}
			return response.Body, nil
		}
		err = statusError(r.Method, response)
		if response.StatusCode == http.StatusUnauthorized && c.credential != "" {
			return nil, &CredentialError{Credential: c.credential, Refused: true, Err: err}
		}
		if response.StatusCode != http.StatusTooManyRequests || try == throttledTries {
			return nil, err
		}
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(time.Duration(min(max(seconds, 1), 10)) * time.Second):
		}
	}
}

func (c *Client) send(ctx context.Context, r Request) (*http.Response, error) {
	target := *c.server
	target.Path = strings.TrimSuffix(target.Path, "/") + r.Path
	target.RawQuery = r.Query.Encode()
	request, err := http.NewRequestWithContext(ctx, r.Method, target.String(), bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", orJSON(r.Accept))
	if r.Body != nil {
		request.Header.Set("Content-Type", orJSON(r.ContentType))
	}
	response, err := c.http.Do(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		// A connection keeps the client certificate it was made with, which may have been rotated since.
		response.Body = closeThen{response.Body, c.Close}
	}
	return response, err
}

type closeThen struct {
	io.ReadCloser
	then func()
}

func (c closeThen) Close() error {
	defer c.then()
	return c.ReadCloser.Close()
}

func orJSON(mediaType string) string {
	if mediaType == "" {
		return "application/json"
	}
	return mediaType
}

func statusError(method string, response *http.Response) error {
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		return &apierrors.StatusError{ErrStatus: status}
	}
	text := strings.TrimSpace(string(body[:min(len(body), 200)]))
	return apierrors.NewGenericServerResponse(response.StatusCode, method, schema.GroupResource{}, "", text, 0, true)
}
