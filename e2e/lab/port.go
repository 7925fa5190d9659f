package lab

import (
	"errors"
	"net"
	"os"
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
	var port string
	must(t, locked("port", func() error {
		last, _ := os.ReadFile(statePath("last-port"))
		number, _ := strconv.Atoi(string(last))
		for range lastPort - firstPort + 1 {
			if number++; number < firstPort || number > lastPort {
				number = firstPort
			}
			port = strconv.Itoa(number)
			if isFree(port) {
				return os.WriteFile(statePath("last-port"), []byte(port), 0o644)
			}
		}
		return errors.New("the lab has no free port")
	}))
	return port
}

func isFree(port string) bool {
	for _, host := range []string{Addr, "127.0.0.1"} {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
		if err != nil || listener.Close() != nil {
			return false
		}
	}
	return true
}
