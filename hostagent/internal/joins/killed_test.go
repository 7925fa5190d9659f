package joins

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"lanyard.dev/lanyard/hostagent/internal/hublink"
	"lanyard.dev/lanyard/hub"
	"lanyard.dev/lanyard/hub/hubtest"
	"lanyard.dev/lanyard/internal/cluster/kube"
	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/operator/hubssh"
)

// A doomedLeader reaches its API server and a real hub through one server, which kills it at a chosen write.
type doomedLeader struct {
	*testing.T
	fakeAPI
	cluster   Cluster
	hub, role *hubapi.Client // the leader's way to the hub, and the server's

	// annotations are those of the Node that the machine makes.
	annotations map[string]string
	// hubMissesJoin loses the first report that the machine has joined.
	hubMissesJoin bool

	mu         sync.Mutex
	writesLeft int
	lands      bool // the fatal write takes effect
	dead       bool
	killedAt   string
}

func (l *doomedLeader) check(err error) {
	l.Helper()
	l.expect(err == nil, "%v", err)
}

func (l *doomedLeader) expect(ok bool, format string, args ...any) {
	l.Helper()
	if !ok {
		l.Fatalf("killed at %s (it took effect: %t): %s", cmp.Or(l.killedAt, "no write yet"), l.lands, fmt.Sprintf(format, args...))
	}
}

func newDoomedLeader(t *testing.T, role *hubapi.Client, write int, lands bool) *doomedLeader {
	l := &doomedLeader{T: t, role: role, writesLeft: write, lands: lands}
	l.secrets, l.requests = map[string]corev1.Secret{}, map[string]signingRequest{}
	routes := http.NewServeMux()
	routes.Handle("/", l.handler())
	routes.HandleFunc("/v1/", l.passToHub)
	server := httptest.NewTLSServer(l.killing(routes))
	t.Cleanup(server.Close)

	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	client, err := kube.New(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}})
	l.check(err)
	l.hub, err = hubapi.New(hubapi.Config{URL: server.URL, CA: ca})
	l.check(err)
	l.cluster = Cluster{Kube: client, Namespace: "lanyard-system", Hub: new(hublink.Holder), Log: slog.New(slog.DiscardHandler)}
	l.cluster.Hub.Set(hublink.Link{Client: l.hub})
	return l
}

func (l *doomedLeader) killing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if r.Method != http.MethodGet {
			if l.writesLeft--; l.writesLeft == 0 {
				if l.dead, l.killedAt = true, r.Method+" "+r.URL.Path; l.lands {
					next.ServeHTTP(httptest.NewRecorder(), r)
				}
			}
		}
		if l.dead {
			http.Error(w, "killed", http.StatusBadGateway)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (l *doomedLeader) passToHub(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if l.hubMissesJoin && bytes.Contains(body, []byte(`"joined":true`)) {
		l.hubMissesJoin = false
		http.Error(w, "restarting", http.StatusBadGateway)
		return
	}
	reply, err := l.role.Do(r.Context(), r.Method, r.URL.RequestURI(), body)
	if err != nil {
		l.Errorf("the hub refuses %s: %v", r.URL, err)
	}
	_, _ = w.Write(reply)
}

// lead does each duty once, and has a successor do them again if the leader is killed.
func (l *doomedLeader) lead() {
	l.Helper()
	ctx := l.Context()
	orders, err := l.hub.JoinOrders(ctx, "")
	l.check(err)
	for i := range orders.Orders {
		orders.Orders[i].Instance, orders.Orders[i].WireGuard = "i-1", true // as the policy ec2 would
	}
	err = l.cluster.carryOut(ctx, l.hub, orders.Orders)
	for name := range l.requests {
		err = errors.Join(err, l.cluster.judge(ctx, name))
	}
	_, sweepErr := l.cluster.sweepTokens(ctx)
	if l.dead {
		l.dead = false
		l.lead()
		return
	}
	l.check(errors.Join(err, sweepErr))
}

// held describes the Secrets of one type that belong to the machine.
func (l *doomedLeader) held(kind corev1.SecretType) (found []string) {
	for _, secret := range l.secrets {
		switch {
		case secret.Type != kind:
		case kind == corev1.SecretTypeBootstrapToken:
			found = append(found, parseToken(secret).value())
		case kind == admissionType || secret.Labels[instanceLabel] != "":
			found = append(found, secret.Name)
		}
	}
	return found
}

// verdictOn has the leader judge a kubelet's request that was made with token.
func (l *doomedLeader) verdictOn(token string) certificatesv1.RequestConditionType {
	l.Helper()
	_, key, _ := ed25519.GenerateKey(rand.Reader)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: nodeUserPrefix + "w9", Organization: []string{"system:nodes"}},
	}, key)
	l.check(err)
	id, _, _ := strings.Cut(token, ".")
	name := rand.Text()
	l.requests[name] = signingRequest{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: certificatesv1.CertificateSigningRequestSpec{
		Username: tokenUserPrefix + id, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
		Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
	}}
	l.lead()
	conditions := l.requests[name].Status.Conditions
	l.expect(len(conditions) == 1, "the request has the answers %v", conditions)
	return conditions[0].Type
}

func TestLeaderKilledAtEveryWrite(t *testing.T) {
	h := hubtest.Start(t, func(c *hub.Config) { c.RequestRate = 10000 })
	for _, lands := range []bool{false, true} {
		for write := 1; ; write++ {
			cluster := fmt.Sprintf("c%d-%t", write, lands)
			l := newDoomedLeader(t, h.AddCluster(t, hubapi.DefaultTenant, cluster), write, lands)
			if joinAndRemove(l, h, cluster); l.killedAt == "" {
				l.expect(write > 15, "the story has only %d writes", write-1)
				break
			}
		}
	}
}

func TestAHubThatMissedAJoinIsToldAgain(t *testing.T) {
	h := hubtest.Start(t)
	l := newDoomedLeader(t, h.AddCluster(t, hubapi.DefaultTenant, "prod"), 0, false)
	l.hubMissesJoin = true
	joinAndRemove(l, h, "prod")
}

func TestRemovalSaysWhetherGrantsWereWithdrawn(t *testing.T) {
	h := hubtest.Start(t, func(c *hub.Config) { c.RequestRate = 10000 })
	for cluster, annotations := range map[string]map[string]string{
		"no-agent":     nil,
		"silent-agent": {receipt.Annotation: receipt.Receipt{NodeUID: "new"}.Encode(), receipt.GrantPrefix + "root": "key"},
	} {
		l := newDoomedLeader(t, h.AddCluster(t, hubapi.DefaultTenant, cluster), 0, false)
		l.annotations = annotations
		joinAndRemove(l, h, cluster)
		joins, err := h.Admin.Joins(t.Context(), cluster, hubapi.JoinDenied)
		l.check(err)
		err = hubssh.AwaitRemoval(t.Context(), h.Admin, joins[0], time.Minute)
		if (err != nil) != (annotations != nil) || (err != nil && !strings.Contains(err.Error(), "were not withdrawn")) {
			t.Errorf("%s: %v", cluster, err)
		}
	}
}

// joinAndRemove has a machine replace a Node at its second try, and be removed again.
func joinAndRemove(l *doomedLeader, h *hubtest.Hub, cluster string) {
	ctx := l.Context()
	for _, name := range []string{"peer-1", "peer-2"} {
		l.secrets["lanyard-system/"+name] = corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Type: wireGuardType, Data: map[string][]byte{wireGuardKey: []byte("PrivateKey = " + name)},
		}
	}
	machine := h.Client(l.T, hubapi.Config{Signer: &agentid.Signer{Key: agentid.NewKey()}})
	request := hubapi.JoinRequest{Cluster: cluster, Node: "w9"}
	ask := func() hubapi.JoinStatus {
		status, err := machine.AskToJoin(ctx, request)
		l.check(err)
		return status
	}
	getToken := func() string {
		ask()
		l.lead()
		got, tokens, peers := ask().Credential, l.held(corev1.SecretTypeBootstrapToken), l.held(wireGuardType)
		l.expect(got != nil && slices.Equal(tokens, []string{got.Token}), "the machine has %+v, and the cluster the tokens %v", got, tokens)
		l.expect(len(peers) == 1 && got.WireGuard == "PrivateKey = "+peers[0], "the machine has %q, and holds %v", got.WireGuard, peers)
		return got.Token
	}

	l.node = &hostedNode{ObjectMeta: metav1.ObjectMeta{Name: "w9", UID: "old"}}
	id := ask().ID
	_, err := h.Admin.ApproveJoin(ctx, id, hubapi.JoinApproval{Replace: true})
	l.check(err)
	request.Spent, _, _ = strings.Cut(getToken(), ".")
	l.expect(l.node == nil, "the Node to be replaced is left")
	token := getToken()
	l.expect(!strings.HasPrefix(token, request.Spent), "the second try has the first token")
	request.Spent = ""

	l.expect(l.verdictOn(token) == certificatesv1.CertificateApproved, "the token's first use is denied")
	l.expect(l.verdictOn(token) == certificatesv1.CertificateDenied, "the token's second use is approved")
	l.node = &hostedNode{ObjectMeta: metav1.ObjectMeta{Name: "w9", UID: "new", Annotations: l.annotations}}
	missed := l.hubMissesJoin
	l.lead()
	l.expect(len(l.held(corev1.SecretTypeBootstrapToken)) == 0, "the used token is left")
	if missed {
		l.expect(ask().State == hubapi.JoinApproved, "the report was not lost")
		made := l.node
		l.node = &hostedNode{ObjectMeta: metav1.ObjectMeta{Name: "w9", UID: "a stranger's"}}
		l.lead()
		l.expect(ask().State == hubapi.JoinApproved, "another Node of the name was taken for the machine's")
		l.node = made
		l.lead()
	}
	l.expect(ask().State == hubapi.JoinJoined, "the hub has not heard of the Node") // as with --print, the machine does not say

	_, err = h.Admin.RemoveJoin(ctx, id)
	l.check(err)
	agent := h.AddAgent(l.T, agentid.Identity{Cluster: cluster, Node: "w9"}) // vouched for while its Node lasts
	l.lead()
	l.expect(l.node == nil && ask().State == hubapi.JoinDenied, "the removal has not ended")
	_, err = agent.JoinOrders(ctx, "")
	l.expect(hubapi.IsCode(err, hubapi.CodeUnknownAgent), "the hub still knows the removed node: %v", err)
	for range 2 {
		l.check(l.cluster.sweepAdmissions(ctx))
		l.ahead += admissionGrace + time.Hour
	}
	left := slices.Concat(l.held(corev1.SecretTypeBootstrapToken), l.held(wireGuardType), l.held(admissionType))
	l.expect(len(left) == 0, "%v are left", left)
}
