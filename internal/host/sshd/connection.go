package sshd

import (
	"net"
	"net/netip"
	"strings"
)

// Ends reads a session's SSH_CONNECTION. An end that it does not name is not valid.
func Ends(connection string) (client, local netip.AddrPort) {
	fields := strings.Fields(connection)
	if len(fields) >= 2 {
		client, _ = netip.ParseAddrPort(net.JoinHostPort(fields[0], fields[1]))
	}
	if len(fields) == 4 {
		local, _ = netip.ParseAddrPort(net.JoinHostPort(fields[2], fields[3]))
	}
	return client, local
}
