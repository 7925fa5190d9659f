package tunnel_test

import (
	"bufio"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"lanyard.dev/lanyard/e2e/lab"
)

// A request is what a client first sends to the server behind each way.
type request struct {
	Mode byte
	// An upload is measured for Span, after WarmUp.
	WarmUp, Span time.Duration
}

const serveEcho, serveDownload, serveUpload = 'e', 'd', 'u'

func serveBench(conn net.Conn) {
	var r request
	if binary.Read(conn, binary.BigEndian, &r) != nil {
		return
	}
	switch r.Mode {
	case serveEcho:
		_, _ = io.Copy(conn, conn)
	case serveDownload:
		pour(conn)
	case serveUpload:
		if rate, err := drain(conn, r); err == nil && binary.Write(conn, binary.BigEndian, rate) == nil {
			_, _ = io.Copy(io.Discard, conn) // bare remotedialer has no half-close, so the client ends it
		}
	}
}

// pour writes until conn is closed.
func pour(conn net.Conn) {
	block := make([]byte, 256<<10)
	for {
		if _, err := conn.Write(block); err != nil {
			return
		}
	}
}

// drain returns the MiB that arrive in a second.
func drain(conn net.Conn, r request) (float64, error) {
	block := make([]byte, 256<<10)
	var rate float64
	for _, span := range []time.Duration{r.WarmUp, r.Span} {
		began, total := time.Now(), 0
		for time.Since(began) < span {
			n, err := conn.Read(block)
			if err != nil {
				return 0, err
			}
			total += n
		}
		rate = float64(total) / (1 << 20) / time.Since(began).Seconds()
	}
	return rate, nil
}

// A way is an address on the hub's side that leads to the server on the agent's.
type way struct {
	name, address string
	// agent is the process at this end, and lost has the times at which Lanyard's reported its link lost.
	agent *os.Process
	lost  chan time.Time
}

func (w way) open(r request) (net.Conn, error) {
	conn, err := net.Dial("tcp", w.address)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	return conn, binary.Write(conn, binary.BigEndian, r)
}

// rate measures one new stream, in MiB/s at its receiver.
func (w way) rate(b *testing.B, r request) float64 {
	rate, err := w.tryRate(b, r, lab.Patience)
	must(b, err)
	return rate
}

func (w way) tryRate(b *testing.B, r request, patience time.Duration) (rate float64, err error) {
	conn, err := w.open(r)
	must(b, err)
	defer conn.Close()
	must(b, conn.SetDeadline(time.Now().Add(patience)))
	if r.Mode == serveDownload {
		rate, err = drain(conn, r)
	} else {
		must(b, conn.(*net.TCPConn).SetLinger(0)) // or the sockets' contents would load the link in the next round
		go pour(conn)
		err = binary.Read(conn, binary.BigEndian, &rate)
	}
	return rate, err
}

func keystroke(conn net.Conn) error {
	key := []byte{'k'}
	if _, err := conn.Write(key); err != nil {
		return err
	}
	_, err := conn.Read(key)
	return err
}

// await returns once the way carries a byte, and so has delivered all that was sent before.
func (w way) await(b *testing.B) {
	lab.Eventually(b, w.name+" carries a byte", func() error {
		conn, err := w.open(request{Mode: serveEcho})
		if err != nil {
			return err
		}
		defer conn.Close()
		return keystroke(conn)
	})
}

// openWays puts the hub's end of each named tunnel on the host, and the agent's end and the server here. The
// tunnels go to the host's address via. Every end is a child of this process, so that all have its priority.
func openWays(b *testing.B, host *lab.Host, via string, names ...string) (ways []way) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	b.Cleanup(func() { server.Close() })
	go acceptAll(server, serveBench)

	self, err := os.Executable()
	must(b, err)
	key, certificate := lab.NewKey(b), writeCertificate(b)
	host.CopyIn(b, self, "/root/end")
	host.CopyIn(b, certificate, "/root/tls.pem")
	host.WriteFile(b, "/root/.ssh/authorized_keys", key.Public+"\n", 0o600)

	for i, name := range names {
		front, back := 7000+i, 8000+i
		hubAddress := fmt.Sprint(via, ":", back)
		hub := fmt.Sprintf("exec /root/end %s-hub /root/tls.pem %s :%d %s", name, hubAddress, front, server.Addr())
		agent := exec.Command(self, name+"-agent", certificate, hubAddress, server.Addr().String())
		if cipher, ok := sshCiphers[name]; ok {
			hub = fmt.Sprintf("mkdir -p /run/sshd; exec /usr/sbin/sshd -d -p %d -o GatewayPorts=yes", back)
			// Without a terminal ssh leaves Nagle's algorithm on, which slows it on a long link.
			agent = host.SSHCommand(key, "root", "sleep 1d", "-tt", "-c", cipher, "-R", fmt.Sprint(front, ":", server.Addr()),
				"-p", fmt.Sprint(back), "-oHostName="+via, "-oHostKeyAlias="+host.Addr)
		}
		spawn(b, host.Command(hub))
		lab.Eventually(b, name+" listens", func() error {
			return host.Try(b, fmt.Sprintf("ss -ltn | grep -q :%d", back)).Err()
		})
		output, err := agent.StdoutPipe()
		must(b, err)
		spawn(b, agent)
		w := way{name, fmt.Sprint(host.Addr, ":", front), agent.Process, make(chan time.Time, 1000)}
		go func() {
			for lines := bufio.NewScanner(output); lines.Scan(); {
				w.lost <- time.Now()
			}
		}()
		w.await(b)
		ways = append(ways, w)
	}
	return ways
}

var sshCiphers = map[string]string{"ssh": "chacha20-poly1305@openssh.com", "ssh-gcm": "aes128-gcm@openssh.com"}

// writeCertificate saves httptest's key and certificate, which is for example.com.
func writeCertificate(b *testing.B) string {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	must(b, err)
	file := filepath.Join(b.TempDir(), "tls.pem")
	must(b, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})...), 0o600))
	return file
}
