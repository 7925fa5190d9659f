package signer

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lanyard.dev/lanyard/internal/cluster/authorityapi"
	"lanyard.dev/lanyard/internal/cluster/kube"
)

const (
	// forgedName is nobody's, and forgeryRefused is part of what the policies say to it.
	forgedName     = "lanyard:forged"
	forgeryRefused = "only in the caller's own name"
	// policyDelay is how long an API server may take to enforce a policy, given that times are whole seconds.
	policyDelay = 3 * time.Second

	errPolicyIsNewer refusal = "the admission policy that verifies names was not yet in its present form when this was made; ask again"
)

// A namePolicy is the admission policy that ties the names in one kind of object to those who wrote them.
type namePolicy struct {
	name, plural string
	// forgery is an object that the policy refuses.
	forgery func() ([]byte, error)
}

var (
	certificatePolicy = namePolicy{"lanyard-guard-certificate", "sshcertificates", func() ([]byte, error) {
		return json.Marshal(authorityapi.NewSSHCertificate("forged", authorityapi.CertificateSpec{
			User: authenticationv1.UserInfo{Username: forgedName}, PublicKeys: []string{"-"}, All: true, Duration: metav1.Duration{Duration: time.Second},
		}))
	}}
	requestPolicy = namePolicy{"lanyard-guard-request", "accessrequests", func() ([]byte, error) {
		return json.Marshal(authorityapi.NewAccessRequest("forged", authorityapi.RequestTerms{
			Requester: forgedName, Nodes: []string{"-"}, Reason: "-", Duration: metav1.Duration{Duration: time.Second},
		}))
	}}
)

// verifyNames returns a refusal unless the policy refuses a forgery now, and has not changed since before the
// object was made. Together those show that every write to the object passed it. So an upgrade that changes
// the policy ends the requests that are waiting.
func (s Signer) verifyNames(ctx context.Context, policy namePolicy, object kube.Meta) error {
	missing := refusal(fmt.Sprintf("the admission policy %s is not in force, so no name can be trusted; "+
		"run 'lanyard manifests authority | kubectl apply -f -'", policy.name))
	var group errgroup.Group
	group.Go(func() error {
		body, err := policy.forgery()
		if err != nil {
			return err
		}
		_, err = kube.Call[struct{}](ctx, s.Client, kube.Request{
			Method: http.MethodPost, Path: "/apis/" + authorityapi.Version + "/" + policy.plural, Query: url.Values{"dryRun": {metav1.DryRunAll}}, Body: body,
		})
		switch {
		case err == nil || apierrors.IsAlreadyExists(err):
			return missing
		case apierrors.IsForbidden(err) && strings.Contains(err.Error(), forgeryRefused):
			return nil
		case apierrors.IsForbidden(err) || apierrors.IsInvalid(err):
			return refusal(fmt.Sprintf("cannot tell whether the admission policy %s is in force: %v", policy.name, err))
		}
		return err
	})
	for _, plural := range []string{"validatingadmissionpolicies", "validatingadmissionpolicybindings"} {
		group.Go(func() error {
			found, err := kube.For[metav1.PartialObjectMetadata](s.Client, "admissionregistration.k8s.io/v1", plural).MetadataOnly().Get(ctx, policy.name)
			if apierrors.IsNotFound(err) {
				return missing
			} else if err == nil && object.CreationTimestamp.Time.Before(lastChange(found.ObjectMeta).Add(policyDelay)) {
				return errPolicyIsNewer
			}
			return err
		})
	}
	return group.Wait()
}

// lastChange returns a time no earlier than the last change to an object's spec.
func lastChange(object metav1.ObjectMeta) time.Time {
	last := object.CreationTimestamp.Time
	for _, write := range object.ManagedFields {
		if object.Generation != 1 && write.Subresource == "" && write.Time != nil && write.Time.After(last) {
			last = write.Time.Time
		}
	}
	return last
}
