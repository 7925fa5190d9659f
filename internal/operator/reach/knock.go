package reach

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// knockTimeout leaves a jump host time to answer.
const knockTimeout = 20 * time.Second

var (
	connectingTo = regexp.MustCompile(`debug1: Connecting to \S+ \[(\S+)\] port \d+`)
	shownHostKey = regexp.MustCompile(`debug1: Server host (?:key|certificate): \S+ (SHA256:[A-Za-z0-9+/]+)`)
)

// Knock has the system's ssh, with the user's jump hosts and proxies, connect to a clean node and
// exchange keys. It stops before any login, which a server would count against the caller's address.
// source is the address at which the node sees the caller, or zero if a proxy or NAT hides it.
func Knock(ctx context.Context, n Node, c Client) (source netip.Addr, err error) {
	ctx, cancel := context.WithTimeout(ctx, knockTimeout)
	defer cancel()
	// Knowing no host key, ssh tells the one that it is shown, and gives up.
	c.KnownHosts = os.DevNull
	flags, _ := Session{Node: n, Client: c}.flags(ctx)
	fixed := asFlags([]Option{{"BatchMode", "yes"}, {"FingerprintHash", "sha256"}, {"PubkeyAuthentication", "no"}})
	cmd := exec.CommandContext(ctx, "ssh", slices.Concat([]string{"-v", "-N"}, fixed, flags, []string{"--", n.Name})...)
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return source, errors.New("there is no ssh in PATH")
	} else if cmd.ProcessState == nil {
		return source, err
	}
	return readKnock(string(output), n)
}

func readKnock(log string, n Node) (source netip.Addr, err error) {
	var shown []string
	for _, match := range shownHostKey.FindAllStringSubmatch(log, -1) { // a jump host's is among them
		shown = append(shown, match[1])
	}
	known := slices.ContainsFunc(n.HostKeys(), func(line string) bool {
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
		return err == nil && slices.Contains(shown, ssh.FingerprintSHA256(key))
	})
	proxied, direct := strings.Contains(log, "debug1: Executing proxy"), connectingTo.FindStringSubmatch(log)
	switch {
	case known && !proxied && direct != nil:
		return SourceFor(direct[1]), nil
	case known:
		return source, nil
	case len(shown) > 0 && !proxied:
		return source, errors.New("a machine with another host key answers at its address")
	}
	// Without the address, nodes that fail alike are reported together.
	return source, fmt.Errorf("ssh says: %s", strings.ReplaceAll(firstComplaint(log), n.Addresses[0].Address, "NODE"))
}

func firstComplaint(log string) string {
	for line := range strings.Lines(log) {
		if line = strings.TrimSpace(line); !isChatter(line) && !strings.HasPrefix(line, "debug") {
			return strings.TrimPrefix(line, "ssh: ")
		}
	}
	return "nothing within " + knockTimeout.String()
}

// SourceFor returns the address from which this machine reaches an IP address, or zero if NAT may hide it.
// It asks the routing table, and sends nothing.
func SourceFor(host string) netip.Addr {
	target, err := netip.ParseAddr(host)
	if err != nil {
		return netip.Addr{}
	}
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(target, defaultPort)))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	local, _ := netip.ParseAddrPort(conn.LocalAddr().String())
	networks, _ := net.InterfaceAddrs()
	if mayTranslate(local.Addr(), target, networks) {
		return netip.Addr{}
	}
	return local.Addr()
}

// carrierNAT is as private as the ranges that netip knows.
var carrierNAT = netip.MustParsePrefix("100.64.0.0/10")

// mayTranslate reports whether NAT may lie between the addresses. Any router to or from a private network
// may do it, as for a container, a virtual machine or a VPN.
func mayTranslate(local, target netip.Addr, networks []net.Addr) bool {
	private := func(a netip.Addr) bool { return a.IsPrivate() || carrierNAT.Contains(a) }
	shared := func(network net.Addr) bool {
		prefix, _ := netip.ParsePrefix(network.String())
		return prefix.Addr() == local && prefix.Contains(target)
	}
	return (private(local) || private(target)) && !slices.ContainsFunc(networks, shared)
}
