package tunnel_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"lanyard.dev/lanyard/e2e/hublab"
	"lanyard.dev/lanyard/e2e/lab"
	"lanyard.dev/lanyard/e2e/simfleet"
	"lanyard.dev/lanyard/hub/hubtest"
	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/hubproto/linkproto"
	"lanyard.dev/lanyard/internal/testutil/testkeys"
)

const (
	simulatedClusters = 10
	idleWindow        = 6 * time.Second
)

// usualView is a healthy node's. With no SSH server, the hub would record an outage for each.
var usualView = func() linkproto.View {
	view := simfleet.ViewOf("simulated", "user0", "user1", "user2", "user3", "user4")
	view.Servers.SSH.Ports = []int{hubapi.SSHPort}
	return view
}()

// runFleet is a process with one cluster's agents, since one process may not have descriptors for all. It takes the
// cluster's id, its size, its own address, and those of replicas to try in turn. It answers each line with its counts.
func runFleet(args []string) error {
	size, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	ca, err := os.ReadFile(os.Getenv("LANYARD_CA"))
	if err != nil {
		return err
	}
	dialer := dialerFrom(args[2])
	dial := func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
		for _, address := range args[3:] {
			if conn, err = dialer.DialContext(ctx, network, address); err == nil {
				break
			}
		}
		return conn, err
	}
	hub := hubapi.Config{URL: os.Getenv("LANYARD_HUB"), CA: ca, Token: os.Getenv("LANYARD_TOKEN"), Dial: dial}
	fleet := &simfleet.Cluster{Hub: hub, ID: args[0], Size: size, View: usualView}
	if err := fleet.Start(context.Background()); err != nil {
		return err
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(fleet.Counts())
	}
	return errors.New("the benchmark has ended")
}

// dialerFrom gives a cluster its own ports. One address has only 28,000 towards a replica, and Linux takes
// milliseconds to find a free one when most are in use or were so a minute ago.
func dialerFrom(address string) *net.Dialer {
	return &net.Dialer{
		KeepAlive: -1, LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)},
		Control: func(_, _ string, socket syscall.RawConn) error {
			return socket.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) // it only saves time
			})
		},
	}
}

// A simulation is real replicas of the hub, and simulated clusters that are spread over them.
type simulation struct {
	b        testing.TB
	replicas []*hublab.Hub
	// failOver says that the last replica has descriptors for all tunnels, and so can take over from the first.
	failOver bool
	hostKey  ssh.PublicKey
	fleets   []*bufio.ReadWriter
	nodes    []hubapi.NodeName
}

func newSimulation(b testing.TB, replicas ...*hublab.Hub) *simulation {
	info, err := replicas[0].Admin.JumpHost(b.Context())
	must(b, err)
	hostKey, _, _, _, err := ssh.ParseAuthorizedKey([]byte(info.HostKey))
	must(b, err)
	return &simulation{b: b, replicas: replicas, hostKey: hostKey}
}

// The benchmarks poll as the admin, faster than the hub allows by default.
func oneHub(b testing.TB) *simulation {
	return newSimulation(b, hublab.Start(b, "--request-rate", "10000"))
}

// twoReplicas have the connections that docs/replicas.md advises for a large fleet.
func twoReplicas(b testing.TB) *simulation {
	lab.Need(b)
	database := hubtest.StartPostgres(b).NewDatabase(b)
	first := hublab.Start(b, "--request-rate", "10000", "--database", database, "--database-connections", "40")
	return newSimulation(b, first, first.Replica(b))
}

func (s *simulation) addCluster(size int) {
	id, home := fmt.Sprint("c", len(s.fleets)), s.replicas[len(s.fleets)%len(s.replicas)]
	self, err := os.Executable()
	must(s.b, err)
	cmd := exec.Command(self, "fleet", id, strconv.Itoa(size), fmt.Sprint("127.0.1.", 1+len(s.fleets)), home.Addr)
	if s.failOver {
		cmd.Args = append(cmd.Args, s.replicas[len(s.replicas)-1].Addr)
	}
	// The agents share the hub's cores, so they trade memory for time.
	cmd.Env, cmd.Stderr = append(home.Env(), "GOGC=200"), os.Stderr
	questions, err := cmd.StdinPipe()
	must(s.b, err)
	answers, err := cmd.StdoutPipe()
	must(s.b, err)
	spawn(s.b, cmd)
	s.fleets = append(s.fleets, bufio.NewReadWriter(bufio.NewReader(answers), bufio.NewWriter(questions)))
	for i := range size {
		s.nodes = append(s.nodes, hubapi.NodeName{Node: fmt.Sprint("n", i), Cluster: id})
	}
	s.awaitReady(0)
}

func (s *simulation) counts() (ready, lost int) {
	for _, fleet := range s.fleets {
		must(s.b, errors.Join(fleet.WriteByte('\n'), fleet.Flush()))
		var r, l int
		_, err := fmt.Fscanln(fleet, &r, &l)
		must(s.b, err)
		ready, lost = ready+r, lost+l
	}
	return ready, lost
}

// awaitReady returns when that many tunnels have been lost so far, and all are up.
func (s *simulation) awaitReady(losses int) {
	lab.Eventually(s.b, "every tunnel is up", func() error {
		if ready, lost := s.counts(); ready != len(s.nodes) || lost < losses {
			return fmt.Errorf("%d of %d are, after %d of %d losses", ready, len(s.nodes), lost, losses)
		}
		return nil
	})
}

func (s *simulation) sshConfig() *ssh.ClientConfig {
	return &ssh.ClientConfig{
		Auth: []ssh.AuthMethod{ssh.PublicKeys(testkeys.Signer("user0"))}, HostKeyCallback: ssh.FixedHostKey(s.hostKey),
	}
}

// open logs in to the jump host, and returns how long a node's greeting took.
func (s *simulation) open(node hubapi.NodeName) time.Duration {
	start := time.Now()
	client, err := ssh.Dial("tcp", s.replicas[0].SSHAddr, s.sshConfig())
	must(s.b, err)
	defer client.Close()
	conn, err := client.Dial("tcp", node.String()+":22")
	must(s.b, err)
	_, err = io.ReadFull(conn, make([]byte, len(simfleet.Greeting)))
	must(s.b, err)
	return time.Since(start)
}

func (s *simulation) measureOpen(all results, metric string) {
	for round := range rounds {
		var samples []time.Duration
		for i := range 40 {
			time.Sleep(10 * time.Millisecond)
			samples = append(samples, s.open(s.nodes[(40*round+i)*7919%len(s.nodes)]))
		}
		all.add(metric, millis(percentile(samples, 50)))
	}
}

// slowestRequestDuring has the admin ask the first replica for its tenants every second, on a new connection.
func (s *simulation) slowestRequestDuring(wait func()) (slowest time.Duration) {
	ctx, stop := context.WithCancel(s.b.Context())
	defer stop()
	var asking sync.WaitGroup
	asking.Go(func() {
		for admin := s.replicas[0].Admin; backoff.Sleep(ctx, time.Second); admin.Close() {
			began := time.Now()
			if _, err := admin.Tenants(s.b.Context()); err != nil {
				s.b.Errorf("a request failed while the tunnels returned: %v", err)
			}
			slowest = max(slowest, time.Since(began))
		}
	})
	wait()
	stop()
	asking.Wait()
	return slowest
}

// usage returns the resident memory and processor time of those replicas together, by their own metrics.
func (s *simulation) usage(replicas []*hublab.Hub) (kib, seconds float64) {
	for _, replica := range replicas {
		text, err := replica.Admin.Do(s.b.Context(), "GET", "/metrics", nil)
		must(s.b, err)
		read := func(name string) float64 {
			_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
			line, _, _ := strings.Cut(rest, "\n")
			value, err := strconv.ParseFloat(line, 64)
			must(s.b, err)
			return value
		}
		kib, seconds = kib+read("process_resident_memory_bytes")/1024, seconds+read("process_cpu_seconds_total")
	}
	return kib, seconds
}

// BenchmarkHubAtScale holds 10,000 tunnels on one hub with SQLite, or as many as LANYARD_BENCH_TUNNELS says.
func BenchmarkHubAtScale(b *testing.B) { oneHub(b).measureScale(b, "10000") }

// BenchmarkReplicasAtScale holds 30,000 tunnels on two replicas with PostgreSQL, or LANYARD_BENCH_TUNNELS. Those of
// a killed replica move to the other if that may open enough files, and else return to a replacement.
func BenchmarkReplicasAtScale(b *testing.B) { twoReplicas(b).measureScale(b, "30000") }

func (s *simulation) measureScale(b *testing.B, defaultTotal string) {
	all := results{}
	defer all.report(b) // also what was measured before a failure
	total, err := strconv.Atoi(cmp.Or(os.Getenv("LANYARD_BENCH_TUNNELS"), defaultTotal))
	must(b, err)
	var files syscall.Rlimit
	must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	s.failOver = len(s.replicas) > 1 && files.Max > uint64(total)+1000
	emptyKiB, _ := s.usage(s.replicas)
	all.add("empty-MiB/replica", emptyKiB/1024/float64(len(s.replicas)))

	s.addCluster(total / simulatedClusters)
	s.measureOpen(all, "open-at-a-tenth-ms")
	growing := time.Now()
	for range simulatedClusters - 1 {
		s.addCluster(total / simulatedClusters)
	}
	all.add("new-nodes/s", float64(len(s.nodes)-total/simulatedClusters)/time.Since(growing).Seconds())
	s.measureOpen(all, "open-at-full-ms")
	tunnels := float64(len(s.nodes))
	all.add("tunnels", tunnels)

	_, first := s.usage(s.replicas)
	began := time.Now()
	for range rounds {
		time.Sleep(idleWindow)
		kib, _ := s.usage(s.replicas)
		all.add("idle-KiB/tunnel", (kib-emptyKiB)/tunnels)
	}
	_, last := s.usage(s.replicas)
	all.add("idle-cores", (last-first)/time.Since(began).Seconds())
	_, lost := s.counts()
	if lost > 0 {
		b.Errorf("%d tunnels were lost for no reason", lost)
	}

	killed, orphans := time.Now(), len(s.nodes)/len(s.replicas)
	s.replicas[0].Kill()
	if s.failOver {
		emptyKiB, s.replicas = emptyKiB/2, slices.Delete(s.replicas, 0, 1)
	} else {
		s.replicas[0].Restart(b)
	}
	all.add("slowest-request-meanwhile-ms", millis(s.slowestRequestDuring(func() { s.awaitReady(lost + orphans) })))
	all.add("all-back-s", time.Since(killed).Seconds())
	s.open(s.nodes[0])
	kib, _ := s.usage(s.replicas)
	all.add("just-back-KiB/tunnel", (kib-emptyKiB)/tunnels)
	_, lostSince := s.counts()
	all.add("others-lost", float64(lostSince-lost-orphans))

	s.measureNeighbours(all)
}
