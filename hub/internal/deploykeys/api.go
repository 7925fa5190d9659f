package deploykeys

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/textfile"
)

const (
	pageSize = 50 // the most that Gitea gives by default
	maxPages = 200
	maxReply = 4 << 20
)

// dialect is what differs between the APIs.
type dialect struct {
	apiPath   string
	scheme    string // of the Authorization header
	pageParam string
	keysPath  func(repository string) string
	readOnly  func(title, key string) remoteKey
}

var dialects = map[string]dialect{
	"gitea":  {"/api/v1", "token", "limit", reposKeysPath, readOnlyKey},
	"github": {"/api/v3", "Bearer", "per_page", reposKeysPath, readOnlyKey},
	"gitlab": {"/api/v4", "Bearer", "per_page",
		func(repository string) string { return "/projects/" + url.PathEscape(repository) + "/deploy_keys" },
		func(title, key string) remoteKey { return remoteKey{Title: title, Key: key, CanPush: new(false)} },
	},
}

func reposKeysPath(repository string) string {
	return hubapi.Path("/repos", strings.Split(repository, "/")...) + "/keys"
}

func readOnlyKey(title, key string) remoteKey {
	return remoteKey{Title: title, Key: key, ReadOnly: new(true)}
}

// remoteKey is a deploy key in any of the three APIs.
type remoteKey struct {
	ID       int64  `json:"id,omitempty"`
	Title    string `json:"title"`
	Key      string `json:"key"`
	ReadOnly *bool  `json:"read_only,omitempty"`
	CanPush  *bool  `json:"can_push,omitempty"`
}

func (k remoteKey) canWrite() bool {
	return k.CanPush != nil && *k.CanPush || k.ReadOnly != nil && !*k.ReadOnly
}

var errNoRepository = errors.New("there is no such repository, or the token may not manage it")

// keyring is the deploy keys of one repository.
type keyring struct {
	dialect

	url, token string
	http       *http.Client
}

// open reads the token and CA anew, so that either can be replaced at any time.
func (h host) open(repository string) (*keyring, error) {
	token, err := textfile.Read(h.TokenFile)
	if err != nil {
		return nil, err
	}
	ca := ""
	if h.CAFile != "" {
		if ca, err = textfile.Read(h.CAFile); err != nil {
			return nil, err
		}
	}
	tlsConfig, err := hubapi.TLSConfig([]byte(ca))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.CAFile, err)
	}
	_, path, _ := strings.Cut(repository, "/")
	kind := dialects[h.Kind]
	return &keyring{dialect: kind, url: h.API + kind.keysPath(path), token: strings.TrimSpace(token), http: &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true},
		// A repository that moved may now be another tenant's.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// add puts key on the repository, read-only, unless it is there.
func (k *keyring) add(ctx context.Context, title, key string) (added bool, err error) {
	existing, found, _, err := k.find(ctx, key)
	switch {
	case err != nil:
		return false, err
	case found && existing.canWrite():
		return false, fmt.Errorf("the key is on the repository with write access, as %q; remove it there", existing.Title)
	case found:
		return false, nil
	}
	body, err := json.Marshal(k.readOnly(title, key))
	if err != nil {
		return false, err
	}
	_, err = k.call(ctx, http.MethodPost, "", body)
	return err == nil, err
}

// remove takes key off the repository, but only if it has that title: an agent
// may report a key that someone else put there.
func (k *keyring) remove(ctx context.Context, title, key string) (removed bool, err error) {
	existing, found, err := k.findSurely(ctx, key)
	if err != nil || !found || existing.Title != title {
		return false, err
	}
	_, err = k.call(ctx, http.MethodDelete, fmt.Sprintf("/%d", existing.ID), nil)
	return err == nil, err
}

// findSurely calls a key absent only when two readings of the list agree. A
// removal between two pages moves the next key to a page that was read already.
func (k *keyring) findSurely(ctx context.Context, key string) (remoteKey, bool, error) {
	var before []int64
	for {
		existing, found, others, err := k.find(ctx, key)
		if err != nil || found || slices.Equal(others, before) {
			return existing, found, err
		}
		before = others
	}
}

// find reads the list as far as key. others are the ids that it passed.
func (k *keyring) find(ctx context.Context, key string) (existing remoteKey, found bool, others []int64, err error) {
	for page := 1; page <= maxPages; page++ {
		reply, err := k.call(ctx, http.MethodGet, fmt.Sprintf("?%s=%d&page=%d", k.pageParam, pageSize, page), nil)
		if err != nil {
			return remoteKey{}, false, nil, err
		}
		var keys []remoteKey
		if err := json.Unmarshal(reply, &keys); err != nil {
			return remoteKey{}, false, nil, fmt.Errorf("%s did not answer with a list of keys; check the api setting", k.url)
		}
		// A short page need not be the last: a host may cap the size.
		if len(keys) == 0 {
			return remoteKey{}, false, others, nil
		}
		for _, candidate := range keys {
			if strings.HasPrefix(strings.TrimSpace(candidate.Key)+" ", key+" ") {
				return candidate, true, others, nil
			}
			others = append(others, candidate.ID)
		}
	}
	return remoteKey{}, false, nil, fmt.Errorf("the repository has more than %d pages of deploy keys", maxPages)
}

func (k *keyring) call(ctx context.Context, method, suffix string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, k.url+suffix, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", k.scheme+" "+k.token)
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", "application/json")
	resp, err := k.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	switch pause := pauseOf(resp); {
	case resp.StatusCode/100 != 2 && pause > 0:
		return nil, pauseError{pause}
	case resp.StatusCode == http.StatusNotFound:
		return nil, errNoRepository
	case resp.StatusCode/100 != 2:
		// Gitea repeats a token that it does not know, and tenants see this message.
		return nil, fmt.Errorf("%s answered %s: %.300s", req.URL.Host, resp.Status, strings.ReplaceAll(string(reply), k.token, "…"))
	}
	return reply, err
}
