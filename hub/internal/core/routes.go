package core

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

const (
	defaultMaxBody  = 1 << 20
	requestTimeout  = time.Minute
	databaseTimeout = 5 * time.Second
)

// Route describes a route, both to serve it and for the OpenAPI document.
type Route struct {
	// Pattern is as for http.ServeMux: "POST /v1/clusters/{cluster}/things".
	// One with no method is left out of the OpenAPI document.
	Pattern string
	Access  Access
	Summary string
	Query   []string // names of its query parameters, all optional strings
	Headers []string // names of the headers that it requires, besides Authorization
	Status  int      // on success; 200 if zero, or 204 for hubapi.None
	MaxBody int64    // 1 MiB if zero
	// ContentType is that of a raw route's reply.
	ContentType string
	// Stream is for raw routes that upgrade, proxy or last: there is no time
	// limit, and the body is left unread and unlimited. A signature covers no
	// body there. A Public stream has no rate limit either; see Hub.Allow.
	Stream bool
	// Queue, unless nil, decides when the caller's credentials are checked. It is for a Stream that crowds call at once.
	Queue func(ctx context.Context, check func() error) error
}

// RawHandler writes its own reply, or returns an error before writing any. A
// *hubapi.Error is shown to the caller; any other is only logged.
type RawHandler func(w http.ResponseWriter, r *Request) error

// Handle adds a JSON route. In and Out may be hubapi.None. Its context ends
// after a minute. Unknown fields are refused, except from agents, which may be
// newer than the hub.
func Handle[In, Out any](h *Hub, route Route, handle func(r *Request, in In) (Out, error)) {
	op := operation{Route: route, in: bodyType[In](), out: bodyType[Out]()}
	if op.out == nil {
		op.Status = cmp.Or(op.Status, http.StatusNoContent)
	}
	h.add(op, func(w http.ResponseWriter, r *Request) error {
		var in In
		if op.in != nil {
			if err := decodeJSON(r.RawBody, &in, r.Caller.Key == ""); err != nil {
				return err
			}
		}
		out, err := handle(r, in)
		if err != nil {
			return err
		}
		if op.out == nil {
			w.WriteHeader(op.Status)
			return nil
		}
		return WriteJSON(w, cmp.Or(op.Status, http.StatusOK), out)
	})
}

// HandleRaw adds a route that is not plain JSON. The ResponseWriter is
// net/http's own, so it can be hijacked and flushed.
func (h *Hub) HandleRaw(route Route, handle RawHandler) { h.add(operation{Route: route}, handle) }

// Allow counts one request against key's rate limit, and refuses if it is over.
// It is for Public streams, once they know their caller.
func (h *Hub) Allow(key string) error {
	if !h.limiters.allow(key) {
		return errRateLimited
	}
	return nil
}

func bodyType[T any]() reflect.Type {
	if t := reflect.TypeFor[T](); t != reflect.TypeFor[hubapi.None]() {
		return t
	}
	return nil
}

func (h *Hub) add(op operation, handle RawHandler) {
	h.operations = append(h.operations, op)
	h.mux.HandleFunc(op.Pattern, func(w http.ResponseWriter, req *http.Request) {
		if !op.Stream {
			start := time.Now()
			defer func() { h.durations.WithLabelValues(op.Pattern).Observe(time.Since(start).Seconds()) }()
			ctx, cancel := context.WithTimeout(req.Context(), requestTimeout)
			defer cancel()
			req = req.WithContext(ctx)
			control := http.NewResponseController(w)
			_ = control.SetReadDeadline(start.Add(requestTimeout)) // fails only on a test's recorder
			_ = control.SetWriteDeadline(start.Add(2 * requestTimeout))
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Content-Type-Options", "nosniff")
		}
		r := &Request{Request: req, Address: h.ClientAddress(req), hub: h}
		err := h.admitInQueue(r, op.Route)
		if err == nil {
			err = handle(w, r)
		}
		result := "ok"
		if err != nil {
			result = string(h.refuse(w, r, op.ContentType, err).Code)
		}
		h.requests.WithLabelValues(op.Pattern, result).Inc()
	})
}

func (h *Hub) admitInQueue(r *Request, route Route) error {
	if route.Queue == nil {
		return h.admit(r, route)
	}
	return briefly(r.Context(), func(ctx context.Context) error {
		return route.Queue(ctx, func() error { return h.admit(r, route) })
	})
}

// admit fills in the caller and the body, or refuses.
func (h *Hub) admit(r *Request, route Route) error {
	// Anyone can make a key, so on routes that accept any key, callers are counted by address.
	if route.Access == AnyKey || route.Access == Public && !route.Stream {
		if err := h.Allow(addressKey(r.Address)); err != nil {
			return err
		}
	}
	var claims agentid.Claims
	err := briefly(r.Context(), func(ctx context.Context) (err error) {
		switch route.Access {
		case Public:
			r.Caller.Name = "anonymous"
		case Admin, Tenant:
			if r.Caller, err = admitToken(ctx, r, route.Access); err == nil {
				err = h.Allow(r.Caller.Name)
			}
		default:
			r.Caller, claims, err = h.admitSigner(ctx, r.Request, route.Access)
		}
		return err
	})
	if err == nil && !route.Stream {
		err = r.readBody(cmp.Or(route.MaxBody, defaultMaxBody))
	}
	if err != nil || r.Caller.Key == "" {
		return err
	}
	return briefly(r.Context(), func(ctx context.Context) error { return h.checkSignature(ctx, r, claims) })
}

// briefly turns a database that hangs into a quick error, not a hung client.
func briefly(ctx context.Context, query func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*databaseTimeout)
	defer cancel()
	return query(ctx)
}

func (r *Request) readBody(limit int64) error {
	tooLarge := hubapi.Errorf(http.StatusRequestEntityTooLarge, hubapi.CodeTooLarge, "the request is larger than %d KiB", limit>>10)
	if r.ContentLength > limit {
		return tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	if err != nil {
		return hubapi.Invalid("the request was cut short")
	}
	if int64(len(body)) > limit {
		return tooLarge
	}
	r.RawBody, r.Body = body, io.NopCloser(bytes.NewReader(body))
	return nil
}

func decodeJSON[T any](body []byte, into *T, strict bool) error {
	// PostgreSQL cannot store NUL, and SQLite should not differ.
	if bytes.Contains(bytes.ReplaceAll(body, []byte(`\\`), []byte("_")), []byte(`\u0000`)) {
		return hubapi.Invalid("the request holds a NUL character")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	if strict {
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(into); errors.Is(err, io.EOF) {
		return hubapi.Invalid("the request needs a JSON body")
	} else if err != nil {
		return hubapi.Invalid("the request's body: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return hubapi.Invalid("the request's body goes on after its JSON value")
	}
	return nil
}

// WriteJSON writes a whole reply.
func WriteJSON[T any](w http.ResponseWriter, status int, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // the client has gone: nobody is left to tell
	return nil
}

var errReadOnly = hubapi.Errorf(http.StatusServiceUnavailable, hubapi.CodeUnavailable,
	"the hub's database is read-only, as during a failover; try again")

// refuse tells the caller what they may know, and the log the rest.
func (h *Hub) refuse(w http.ResponseWriter, r *Request, contentType string, err error) *hubapi.Error {
	refusal, meant := errors.AsType[*hubapi.Error](err)
	switch {
	case meant:
	case store.IsFull(err):
		refusal = hubapi.Errorf(http.StatusInsufficientStorage, hubapi.CodeUnavailable, "the disk of the hub's database is full; nothing was changed")
	case store.IsReadOnly(err):
		refusal = errReadOnly
	case store.IsUnavailable(err), r.Context().Err() != nil:
		refusal = hubapi.Errorf(http.StatusServiceUnavailable, hubapi.CodeUnavailable, "the hub's database is unavailable; try again")
	default:
		refusal = hubapi.Errorf(http.StatusInternalServerError, hubapi.CodeInternal, "the hub failed; its log says why")
	}
	// Log the pattern, never the URL, which may hold a token.
	if !meant && !errors.Is(r.Context().Err(), context.Canceled) {
		h.Log.Error("request failed", "route", r.Pattern, "caller", r.Caller.Name, "error", err)
	} else if refusal.Status == http.StatusUnauthorized && h.limiters.allow("log") {
		h.Log.Info("request refused", "route", r.Pattern, "address", r.Address, "reason", refusal.Reason)
	}
	if refusal.Status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	h.writeRefusal(w, r.Request, contentType, refusal)
	return refusal
}

// ServeHTTP serves every route.
func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	text := r.URL.Path
	for _, values := range r.URL.Query() {
		text += " " + strings.Join(values, " ")
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		h.writeRefusal(w, r, "", hubapi.Errorf(http.StatusBadRequest, hubapi.CodeInvalid, "the URL is not text"))
		return
	}
	if _, pattern := h.mux.Handler(r); pattern == "" {
		h.writeRefusal(w, r, "", hubapi.Errorf(http.StatusNotFound, hubapi.CodeNotFound,
			"this hub has no such route for %s; /openapi.json lists those it has", r.Method))
		return
	}
	h.mux.ServeHTTP(w, r)
}
