package lab

import (
	"fmt"
	"strings"
)

// The lab's network is a bridge in a namespace. Host number N has the address 10.99.0.N and the pod
// subnet 10.244.N.0/24.
const (
	network     = "lanyard-lab"
	networkPath = "/run/netns/" + network

	controlPlaneNumber = 11
	workerNumber       = 12
	firstSpareNumber   = 20
	lastSpareNumber    = 249
)

func address(number int) string   { return fmt.Sprintf("10.99.0.%d", number) }
func podSubnet(number int) string { return fmt.Sprintf("10.244.%d.0/24", number) }
func cable(number int) string     { return fmt.Sprintf("host%d", number) }
func spareName(number int) string { return fmt.Sprintf("h%d", number) }

// plugIn joins $CABLE to the bridge. The cable gets no IPv6 address, since Chromium aborts its requests
// whenever an address comes or goes.
const plugIn = `[ ! -e /proc/net/if_inet6 ] || ip -n ` + network + ` link set "$CABLE" addrgenmode none
ip -n ` + network + ` link set "$CABLE" master br0 up`

func createNetwork() error {
	// The bridge's own hardware address would otherwise change as hosts come and go. Redirects
	// would teach hosts routes to pods that outlast them.
	return shell(`
		ip netns add "$1"
		ip -n "$1" link set lo up
		ip -n "$1" link add br0 address 02:99:00:00:00:01 up type bridge
		ip -n "$1" address add "$2/24" dev br0
		nsenter --net="$3" sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.br0.send_redirects=0`,
		network, Addr, networkPath)
}

// names lists every name that the lab can give out, in the format of /etc/hosts, so that no file
// has to change when a host is added.
func names() string {
	var table strings.Builder
	fmt.Fprintf(&table, "%s test.lab hub.lab git.lab test hub git\n", Addr)
	fmt.Fprintf(&table, "%s cp1\n%s w1\n", address(controlPlaneNumber), address(workerNumber))
	for n := firstSpareNumber; n <= lastSpareNumber; n++ {
		fmt.Fprintf(&table, "%s %s\n", address(n), spareName(n))
	}
	return table.String()
}
