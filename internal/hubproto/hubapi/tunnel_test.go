package hubapi_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"lanyard.dev/lanyard/internal/hubproto/agentid"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
)

func TestParseNodeName(t *testing.T) {
	for host, want := range map[string]string{
		"w1.prod":              "[w1/prod]",
		"W1.Prod.":             "[w1/prod]",
		"ip-1.ec2.internal.eu": "[ip-1.ec2.internal/eu]",
		"w1.prod.lanyard":      "[w1/prod w1.prod/lanyard]",
		"w1.lanyard":           "[w1/lanyard]",
		"w1":                   "[]",
		".prod":                "[]",
		"w1.prod\x00":          "[]",
		"w 1.prod":             "[]",
	} {
		var got []string
		for _, name := range hubapi.ParseNodeName(host) {
			got = append(got, name.Node+"/"+name.Cluster)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%q: %v", host, got)
		}
	}
}

func FuzzParseNodeName(f *testing.F) {
	f.Add("a.b.c.lanyard")
	f.Add("..")
	f.Fuzz(func(t *testing.T, host string) {
		for _, name := range hubapi.ParseNodeName(host) {
			if name.Node == "" || name.Cluster == "" || strings.Contains(name.Cluster, ".") || !strings.HasPrefix(strings.ToLower(host), name.String()) {
				t.Errorf("%q gave %+v", host, name)
			}
		}
	})
}

// A busy hub queues the handshakes that are marked, so nobody but a node may mark one.
func TestOnlyANodesTunnelIsMarkedForTheQueue(t *testing.T) {
	marked := make(chan bool, 1)
	busy := httptest.NewUnstartedServer(http.NotFoundHandler())
	busy.Config.ErrorLog = log.New(io.Discard, "", 0)
	busy.TLS = &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		marked <- slices.Contains(hello.SupportedProtos, hubapi.NodeTunnelALPN)
		return nil, errors.New("busy")
	}}
	busy.StartTLS()
	defer busy.Close()

	for who, signer := range map[string]*agentid.Signer{
		"a person":       nil,
		"a cluster role": {Identity: agentid.Identity{Cluster: "prod"}, Key: agentid.NewKey()},
		"a node":         {Identity: agentid.Identity{Cluster: "prod", Node: "w1"}, Key: agentid.NewKey()},
	} {
		client, err := hubapi.New(hubapi.Config{URL: busy.URL, Signer: signer})
		if err != nil {
			t.Fatal(err)
		}
		err = client.TunnelError(client.Tunnel(hubapi.TunnelPath).RunOnce(t.Context()))
		if got := <-marked; got != (who == "a node") {
			t.Errorf("the tunnel of %s: marked is %v", who, got)
		}
		if !strings.Contains(fmt.Sprint(err), "more agents connect at once") {
			t.Errorf("%s is told: %v", who, err)
		}
		if _, err := client.Do(t.Context(), http.MethodGet, "/healthz", nil); <-marked || err == nil {
			t.Errorf("a plain request of %s was marked, or served: %v", who, err)
		}
	}
}
