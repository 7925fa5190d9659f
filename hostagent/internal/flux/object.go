package flux

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	namespace = "flux-system"

	// ownerLabel is on everything that Flux has applied from Git.
	ownerLabel        = "kustomize.toolkit.fluxcd.io/name"
	partOfFlux        = "app.kubernetes.io/part-of=flux"
	requestAnnotation = "reconcile.fluxcd.io/requestedAt"
)

// A ref names an object. Those of a namespaced kind are all in flux-system.
type ref struct {
	kind kind
	name string
}

var (
	fluxNamespace       = ref{kindNamespace, namespace}
	sourceController    = ref{kindDeployment, "source-controller"}
	kustomizeController = ref{kindDeployment, "kustomize-controller"}
	artifactService     = ref{kindService, "source-controller"}
	gitHostService      = ref{kindService, "git-host"}
	gitSecret           = ref{kindSecret, "flux-system"}
	signingSecret       = ref{kindSecret, "lanyard-signing-keys"}
	relaySecret         = ref{kindSecret, "lanyard-git-relay"}
	rootSource          = ref{kindGitRepository, "flux-system"}
	rootKustomization   = ref{kindKustomization, "flux-system"}

	controllers = []ref{sourceController, kustomizeController}
	roots       = []ref{rootSource, rootKustomization}
)

func (r ref) String() string { return string(r.kind) + "/" + r.name }

// compare orders objects so that each comes after what it needs.
func (r ref) compare(other ref) int {
	return cmp.Or(cmp.Compare(r.kind.rank(), other.kind.rank()), cmp.Compare(r.name, other.name))
}

// An object keeps every field, known to us or not, since it may come from a later Flux.
type object struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	// body has the other top-level fields.
	body map[string]json.RawMessage
}

func (o *object) ref() ref { return ref{kind(o.Kind), o.Name} }

func (o *object) MarshalJSON() ([]byte, error) {
	fields := map[string]json.RawMessage{"apiVersion": encode(o.APIVersion), "kind": encode(o.Kind), "metadata": encode(o.ObjectMeta)}
	maps.Copy(fields, o.body)
	return json.Marshal(fields)
}

func (o *object) UnmarshalJSON(data []byte) error {
	var head struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	*o = object{}
	if err := cmp.Or(json.Unmarshal(data, &head), json.Unmarshal(data, &o.body)); err != nil {
		return err
	}
	o.TypeMeta, o.ObjectMeta = head.TypeMeta, head.Metadata
	maps.DeleteFunc(o.body, func(key string, _ json.RawMessage) bool {
		return key == "apiVersion" || key == "kind" || key == "metadata"
	})
	return nil
}

// field decodes a top-level field into a view of it. What is absent, as the object may be, is zero.
func field[T any](o *object, name string) (view T) {
	if o != nil {
		_ = json.Unmarshal(o.body[name], &view) // the API server has checked it against its schema
	}
	return view
}

// usable reports whether the object exists and is not being deleted.
func (o *object) usable() bool { return o != nil && o.DeletionTimestamp == nil }

func (o *object) terminating() bool { return o != nil && o.DeletionTimestamp != nil }

// inCatalog reports whether Flux has applied the object from Git.
func (o *object) inCatalog() bool { return o != nil && o.Labels[ownerLabel] != "" }

// changedByCatalog reports whether Flux made the last change to the object, not counting its status.
func (o *object) changedByCatalog() bool {
	replicas := field[deploymentSpec](o, "spec").Replicas
	scaledDown := replicas != nil && *replicas == 0
	var byFlux, byOthers time.Time
	for _, entry := range o.ManagedFields {
		switch {
		case entry.Time == nil || entry.Subresource == "status":
		case entry.Manager == kustomizeController.name:
			// Scaling to zero by hand adds no managedFields entry. It only removes replicas from Flux's entry.
			if scaledDown && !bytes.Contains(encode(entry.FieldsV1), []byte(`"f:replicas"`)) {
				return false
			}
			byFlux = entry.Time.Time
		case !strings.HasSuffix(entry.Manager, "lanyard") && entry.Time.After(byOthers):
			byOthers = entry.Time.Time
		}
	}
	return o.inCatalog() && !byFlux.Before(byOthers)
}

// essence is what it takes to make the object again: all but its status and bookkeeping. A restored
// Kustomization thus starts with no inventory, and so has nothing to prune.
func (o *object) essence() *object {
	e := &object{TypeMeta: o.TypeMeta, body: maps.Clone(o.body)}
	e.ObjectMeta = metav1.ObjectMeta{Name: o.Name, Namespace: o.Namespace, Labels: o.Labels, Annotations: maps.Clone(o.Annotations)}
	if _, held := o.hold(); held {
		delete(e.Annotations, skipAnnotation)
	}
	for _, key := range []string{
		holdAnnotation, orphanedAnnotation, requestAnnotation,
		"deployment.kubernetes.io/revision", "kubectl.kubernetes.io/last-applied-configuration",
	} {
		delete(e.Annotations, key)
	}
	delete(e.body, "status")
	switch kind(o.Kind) {
	case kindNamespace:
		delete(e.body, "spec")
	case kindServiceAccount:
		delete(e.body, "secrets")
	case kindService:
		if field[struct{ ClusterIP string }](o, "spec").ClusterIP != "None" {
			return e.patched(spec(tree{"clusterIP": nil, "clusterIPs": nil}))
		}
	}
	return e
}

// same reports whether two objects exist and have the same essence.
func same(a, b *object) bool {
	return a != nil && b != nil && bytes.Equal(canonical(encode(a.essence())), canonical(encode(b.essence())))
}

// sameField is same for one top-level field.
func sameField(a, b *object, name string) bool {
	return bytes.Equal(canonical(field[json.RawMessage](a, name)), canonical(field[json.RawMessage](b, name)))
}

// A tree is a JSON merge patch (RFC 7386), in which nil removes a field.
type tree map[string]any

func spec(fields tree) tree { return tree{"spec": fields} }

func annotations(values tree) tree { return tree{"metadata": tree{"annotations": values}} }

// patched returns a copy of the object, changed as the API server would change it.
func (o *object) patched(patches ...tree) *object {
	text := encode(o)
	for _, patch := range patches {
		text = merge(text, encode(patch))
	}
	var result object
	_ = json.Unmarshal(text, &result) // a patched object is still a JSON object
	return &result
}

func merge(target, patch json.RawMessage) json.RawMessage {
	var changes map[string]json.RawMessage
	if json.Unmarshal(patch, &changes) != nil {
		return patch
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(target, &fields) != nil || fields == nil {
		fields = map[string]json.RawMessage{}
	}
	for name, change := range changes {
		if string(change) == "null" {
			delete(fields, name)
		} else {
			fields[name] = merge(fields[name], change)
		}
	}
	return encode(fields)
}

// canonical sorts the keys of JSON text.
func canonical(text json.RawMessage) json.RawMessage {
	var value any
	_ = json.Unmarshal(text, &value) // empty text counts as null
	return encode(value)
}

func encode[T any](value T) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only types without channels, functions or cycles come here
	}
	return text
}

// A set is objects by name.
type set map[ref]*object

func (s set) add(o *object) { s[o.ref()] = o }

func (s set) refs() []ref { return slices.SortedFunc(maps.Keys(s), ref.compare) }

func (s set) MarshalJSON() ([]byte, error) {
	list := make([]*object, 0, len(s))
	for _, r := range s.refs() {
		list = append(list, s[r])
	}
	return json.Marshal(list)
}

func (s *set) UnmarshalJSON(data []byte) error {
	var list []object
	err := json.Unmarshal(data, &list)
	*s = set{}
	for i := range list {
		s.add(&list[i])
	}
	return err
}
