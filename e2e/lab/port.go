package lab

import (
	"net"
	"strconv"
)

// These are below NodePorts and the ports that the kernel picks, so nothing takes one while its server is down.
const (
	firstPort = 20000
	lastPort  = 29999
)

// FreePort returns a port that nothing listens on, and that no other scenario gets until the numbers have gone round.
func FreePort(t T) string {
	t.Helper()
	Need(t)
	port, err := nextFree("port", firstPort, lastPort, isFree)
	must(t, err)
	return strconv.Itoa(port)
}

func isFree(port int) bool {
	for _, host := range []string{Addr, "127.0.0.1"} {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil || listener.Close() != nil {
			return false
		}
	}
	return true
}
