package joins

import (
	"encoding/base64"
	"errors"
	"io"
	"net/http"

	"lanyard.dev/lanyard/hub/internal/aws"
	"lanyard.dev/lanyard/hub/internal/core"
	"lanyard.dev/lanyard/hub/internal/store"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

var identityHeaders = []string{hubapi.InstanceDocumentHeader, hubapi.InstanceSignatureHeader}

func kubeconfigFile(c hubapi.JoinCredential) (contentType, text string) {
	return "application/yaml", c.Kubeconfig()
}

func wireGuardFile(c hubapi.JoinCredential) (contentType, text string) {
	return "text/plain", c.WireGuard
}

// instanceFile serves a part of an instance's credential. It is a join like any other: the first
// request claims the instance for the key that signs it.
func (s *service) instanceFile(render func(hubapi.JoinCredential) (contentType, text string)) core.RawHandler {
	return func(w http.ResponseWriter, r *core.Request) error {
		request, err := s.instanceRequest(r)
		if _, refused := errors.AsType[*hubapi.Error](err); refused {
			return s.refuse(r, "join.refuse", "", err)
		} else if err != nil {
			return err
		}
		status, err := s.await(r, request, func(status hubapi.JoinStatus) bool {
			return status.Credential != nil || status.State != hubapi.JoinApproved
		})
		switch {
		case err != nil:
			return err
		case status.State == hubapi.JoinJoined:
			return hubapi.NotFound("the instance has joined, and its token is gone")
		case status.State == hubapi.JoinDenied || status.State == hubapi.JoinRemoving:
			return s.refuse(r, "join.refuse", status.Cluster, hubapi.Forbidden("%s: %s", status.Node, status.Reason))
		case status.Credential == nil:
			return hubapi.Unavailable("%s", status.Reason)
		}
		contentType, text := render(*status.Credential)
		if text == "" {
			return hubapi.NotFound("the cluster's join policy gives out no WireGuard configuration")
		}
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Cache-Control", "no-store")
		_, _ = io.WriteString(w, text)
		return nil
	}
}

func (s *service) instanceRequest(r *core.Request) (hubapi.JoinRequest, error) {
	if s.cloud == nil {
		return hubapi.JoinRequest{}, hubapi.NotFound("the hub was not started with --ec2")
	}
	// What is not base64 fails the check that follows.
	document, _ := base64.StdEncoding.DecodeString(r.Header.Get(hubapi.InstanceDocumentHeader))
	signature, _ := base64.StdEncoding.DecodeString(r.Header.Get(hubapi.InstanceSignatureHeader))
	request := hubapi.JoinRequest{Cluster: r.URL.Query().Get("cluster"), Identity: &hubapi.InstanceIdentity{Document: document, Signature: signature}}
	d, err := s.cloud.VerifyIdentity(*request.Identity)
	if err != nil {
		return request, hubapi.Forbidden("an instance's id is no proof, and %s and %s are none either: %v", hubapi.InstanceDocumentHeader, hubapi.InstanceSignatureHeader, err)
	}
	if d.Instance != r.PathValue("instance") {
		return request, hubapi.Forbidden("the identity document is that of another instance, %s", d.Instance)
	}
	request.Node = d.Instance
	j, err := findJoin(r.Context(), s.DB, "j.instance_id = $1 AND j.fingerprint = $2", d.Instance, r.Caller.Key.Fingerprint())
	switch {
	case err != nil:
	case j != nil:
		request.Cluster, request.Node = j.Cluster, j.Node
	case request.Cluster == "":
		request.Cluster, err = s.clusterFor(r, d)
	}
	return request, err
}

// clusterFor finds the one cluster whose criteria the instance meets.
func (s *service) clusterFor(r *core.Request, d aws.Document) (string, error) {
	var matching []string
	_, err := store.List(r.Context(), s.DB, func(row store.Row) (string, error) {
		var cluster string
		var criteria hubapi.JoinPolicy
		err := row.Scan(&cluster, store.JSON(&criteria))
		if criteria.Kind == hubapi.PolicyEC2 && mismatch(criteria, d) == "" {
			matching = append(matching, cluster)
		}
		return cluster, err
	}, `SELECT cluster_id, policy FROM join_policies`)
	if err != nil {
		return "", err
	}
	if len(matching) != 1 {
		return "", hubapi.Forbidden("%s meets the criteria of %d clusters; name one with ?cluster=", d.Instance, len(matching))
	}
	return matching[0], nil
}
