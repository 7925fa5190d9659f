package flux

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/podsettings"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

const (
	// storeName names both the Secret with the state and the ConfigMap with the settings. They are
	// in the cluster role's namespace, which outlasts flux-system.
	storeName = "lanyard-flux"

	stateKey     = "state.json.gz"
	stateVersion = 1
	maxStateSize = 32 << 20
)

// state is all that a new leader needs to repair Flux with the hub down.
type state struct {
	Version int `json:"version"`
	// Good is the last state of Flux that worked; until one has, what is to be installed.
	// It is empty while the agent has neither installed nor adopted Flux.
	Good set `json:"good"`

	// Catalog, DeployKey (its public half), Registry and Pods are what Flux was last given.
	Catalog   hubapi.Catalog       `json:"catalog"`
	DeployKey string               `json:"deployKey"`
	Registry  string               `json:"registry"`
	Pods      podsettings.Settings `json:"pods,omitzero"`

	Installed bool `json:"installed"` // all objects have existed
	Worked    bool `json:"worked"`    // Flux has passed a trial
	Repaired  bool `json:"repaired"`  // Flux has passed no trial since the last repair

	Attempts   map[string]attempts `json:"attempts"` // by object
	LastRepair hubapi.FluxRepair   `json:"lastRepair"`

	// identity is the private deploy key. It is beside the rest, where an operator can remove it.
	identity []byte
	secret   corev1.Secret
	saved    []byte
}

// attempts counts the recent repairs of one object.
type attempts struct {
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

func (k *keeper) secrets() kube.Resource[corev1.Secret] {
	return kube.For[corev1.Secret](k.api.client, "v1", "secrets").In(k.Namespace)
}

func (k *keeper) loadState(ctx context.Context) (*state, error) {
	secret, err := k.secrets().Get(ctx, storeName)
	if apierrors.IsNotFound(err) {
		return &state{Version: stateVersion, Good: set{}, Attempts: map[string]attempts{}}, nil
	} else if err != nil {
		return nil, err
	}
	s, err := decodeState(secret.Data[stateKey])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s/%s cannot be used: %w", k.Namespace, storeName, err)
	}
	s.secret, s.identity, s.saved = secret, secret.Data[identityKey], encode(s)
	return s, nil
}

func decodeState(packed []byte) (*state, error) {
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	s := &state{}
	if err := json.NewDecoder(io.LimitReader(text, maxStateSize)).Decode(s); err != nil {
		return nil, err
	}
	if s.Version != stateVersion {
		return nil, fmt.Errorf("it is of version %d, and this agent knows version %d", s.Version, stateVersion)
	}
	for r := range s.Good {
		if r.kind.rank() < 0 {
			return nil, fmt.Errorf("it holds a %q, which this agent does not know", r.kind)
		}
	}
	if s.Good == nil {
		s.Good = set{}
	}
	if s.Attempts == nil {
		s.Attempts = map[string]attempts{}
	}
	return s, nil
}

// save writes the state if it changed. It fails if another agent has written it since it was loaded.
func (k *keeper) save(ctx context.Context, s *state) error {
	text := encode(s)
	if bytes.Equal(text, s.saved) && bytes.Equal(s.identity, s.secret.Data[identityKey]) {
		return nil
	}
	secret := s.secret
	secret.Name = storeName
	secret.Data = map[string][]byte{stateKey: pack(text), identityKey: s.identity, publicKeyKey: []byte(publicHalf(s.identity))}
	var err error
	if secret.ResourceVersion == "" {
		secret, err = k.secrets().Create(ctx, secret)
	} else {
		secret, err = k.secrets().Update(ctx, storeName, secret)
	}
	if err != nil {
		return fmt.Errorf("store Flux's state: %w", err)
	}
	s.secret, s.saved = secret, text
	return nil
}

// pack compresses the state, which must fit the 1 MiB that Kubernetes allows a Secret.
func pack(text []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(text) // a Buffer takes everything
	_ = writer.Close()
	return packed.Bytes()
}
