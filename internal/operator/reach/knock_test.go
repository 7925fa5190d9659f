package reach

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"lanyard.dev/lanyard/internal/cluster/receipt"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

func TestReadKnock(t *testing.T) {
	n := Node{Addresses: []Address{{Address: "127.0.0.1"}}, SSH: receipt.Server{HostKeys: []string{testkeys.Line("w1")}}}
	shows := func(name string) string {
		return "debug1: Server host key: ssh-ed25519 " + testkeys.Fingerprint(name) + "\r\n"
	}
	const (
		direct  = "OpenSSH_9.2p1\r\ndebug1: Connecting to 127.0.0.1 [127.0.0.1] port 22.\r\n"
		proxied = "debug1: Executing proxy command: exec ssh -v -W '[127.0.0.1]:22' jump\r\n" + direct
	)
	for log, want := range map[string]string{
		direct + shows("w1"):                                                      "127.0.0.1 <nil>",
		proxied + shows("jump") + shows("w1"):                                     "invalid IP <nil>",
		direct + shows("other"):                                                   "another host key",
		proxied + shows("jump") + "channel 0: open failed\r\n":                    "ssh says: channel 0: open failed",
		direct + "ssh: connect to host 127.0.0.1 port 22: Connection refused\r\n": "ssh says: connect to host NODE port 22: Connection refused",
	} {
		if got := fmt.Sprint(readKnock(log, n)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", log, got, want)
		}
	}
}

func TestNATMayHideAPrivateAddressBeyondItsOwnNetwork(t *testing.T) {
	for _, c := range []struct {
		own, target string
		want        bool
	}{
		{"10.0.0.1/24", "10.0.0.2", false},
		{"fd00::1/64", "fd00::2", false},
		{"192.0.2.1/24", "198.51.100.1", false},
		{"10.0.0.1/24", "198.51.100.1", true},
		{"172.17.0.2/16", "10.0.0.2", true},
		{"100.64.0.1/32", "198.51.100.1", true},
		{"192.0.2.1/24", "10.0.0.2", true},
	} {
		address, network, _ := net.ParseCIDR(c.own)
		own := []net.Addr{&net.IPNet{IP: address, Mask: network.Mask}}
		if got := mayTranslate(netip.MustParsePrefix(c.own).Addr(), netip.MustParseAddr(c.target), own); got != c.want {
			t.Errorf("from %s to %s: got %v", c.own, c.target, got)
		}
	}
}
