package sessions

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/host/procfs"
	"lanyard.dev/lanyard/internal/host/selinux"
	"lanyard.dev/lanyard/internal/keycommand"
	"lanyard.dev/lanyard/internal/node/loginspool"
)

// A journalEntry has journalctl's names. Journald sets those that begin with "_"; no sender can.
type journalEntry struct {
	Monotonic int64  `json:"__MONOTONIC_TIMESTAMP,string"`
	Realtime  int64  `json:"__REALTIME_TIMESTAMP,string"`
	PID       int    `json:"_PID,string"`
	UID       string `json:"_UID"`
	Transport string `json:"_TRANSPORT"`
	Program   string `json:"_EXE"`
	Tag       string `json:"SYSLOG_IDENTIFIER"`
	Message   string `json:"MESSAGE"`
}

// fromSSHD allows for an entry without a program, as that of a process which exited at once has.
func (e journalEntry) fromSSHD() bool {
	program := filepath.Base(strings.TrimSuffix(e.Program, " (deleted)"))
	return e.UID == "0" && e.Transport == "syslog" && e.PID > 1 && (e.Program == "" || loginspool.IsSSHD(program))
}

func (e journalEntry) uptime() time.Duration {
	return time.Duration(e.Monotonic)*time.Microsecond + procfs.Suspended()
}

// journalBoot returns the id that the journal gives this boot. On a node that is a container, the
// unit's sandbox shows the id of the machine beneath, so the agent's own entries are asked too.
func journalBoot(ctx context.Context) (string, error) {
	matches := []string{"_BOOT_ID=" + procfs.BootID()}
	if invocation := os.Getenv("INVOCATION_ID"); invocation != "" {
		matches = append(matches, "+", "_SYSTEMD_INVOCATION_ID="+invocation)
	}
	output, err := selinux.Output(exec.CommandContext(ctx, "journalctl", append([]string{"--lines=1", "--quiet", "--output=json"}, matches...)...))
	var last struct {
		BootID string `json:"_BOOT_ID"`
	}
	if json.Unmarshal(output, &last) != nil || last.BootID == "" {
		return "", errors.Join(errors.New("the journal has no entry of this boot"), err)
	}
	return last.BootID, nil
}

// readArgs has journalctl print the entries of root that match, and the offers that these users logged.
// Without --all it would leave out a long certificate.
func readArgs(bootID string, offerers []int, matches ...string) []string {
	args := []string{"--quiet", "--all", "--output=json", "--boot=" + bootID}
	for _, uid := range offerers {
		args = append(args, "_UID="+strconv.Itoa(uid), "_TRANSPORT=syslog", "SYSLOG_IDENTIFIER="+keycommand.CertificateTag, "+")
	}
	return append(append(args, "_UID=0", "_TRANSPORT=syslog"), matches...)
}

// A logReader takes the lines that journalctl prints.
type logReader struct{ offers offers }

// parse returns the line's entry, and whether it is sshd's.
func (r *logReader) parse(line []byte) (e journalEntry, fromSSHD bool) {
	if json.Unmarshal(line, &e) != nil {
		return e, false
	}
	if e.Tag == keycommand.CertificateTag {
		r.offers = r.offers.with(offer{certificate: e.Message, at: time.UnixMicro(e.Realtime)})
		return e, false
	}
	return e, e.fromSSHD()
}

// read is attempt.read with the offers added. They are looked up as soon as a certificate has signed,
// since a second factor may take minutes.
func (r *logReader) read(a *attempt, e journalEntry) (proof, bool) {
	before := a.Proof
	p, done := a.read(e.uptime(), e.Message)
	if a.Proof != nil && a.Proof != before {
		if a.Proof.Login = r.offers.complete(*a.Proof); done {
			p = *a.Proof
		}
	}
	return p, done
}

// loggedLogins returns the login that sshd's log tells of for each process that has one there.
// It runs journalctl, since the journal's own library would need cgo.
func loggedLogins(ctx context.Context, bootID string, offerers []int, processes []procfs.ID) (map[procfs.ID]proof, error) {
	args := readArgs(bootID, offerers)
	attempts := map[procfs.ID]*attempt{}
	for _, process := range processes {
		args, attempts[process] = append(args, "_PID="+strconv.Itoa(process.PID)), &attempt{}
	}
	output, err := selinux.Output(exec.CommandContext(ctx, "journalctl", args...))
	logins := map[procfs.ID]proof{}
	var log logReader
	for line := range bytes.Lines(output) {
		e, fromSSHD := log.parse(line)
		if !fromSSHD {
			continue
		}
		for process, a := range attempts {
			if process.PID != e.PID || e.uptime() < process.Started { // or an earlier process with the same id
				continue
			}
			if p, done := log.read(a, e); done {
				p.Process = process
				logins[process] = p
				delete(attempts, process)
			}
		}
	}
	return logins, err
}

// followLogins passes on each login of this boot, with the uptime at which sshd logged it, until ctx ends
// or journalctl fails. The log gives a process's id, but not its start.
func followLogins(ctx context.Context, offerers []int, take func(p proof, logged time.Duration)) error {
	const manyAttempts = 1024
	bootID, err := journalBoot(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The unit is no filter: under socket activation and logind, it differs between connections.
	args := readArgs(bootID, offerers, "SYSLOG_IDENTIFIER=sshd", "SYSLOG_IDENTIFIER=sshd-session")
	cmd := exec.CommandContext(ctx, "journalctl", append([]string{"--follow", "--no-tail"}, args...)...)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := selinux.Start(cmd); err != nil {
		return err
	}
	attempts := map[int]attempt{}
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 1<<20)
	var log logReader
	for lines.Scan() && ctx.Err() == nil {
		e, fromSSHD := log.parse(lines.Bytes())
		if !fromSSHD {
			continue
		}
		at, a := e.uptime(), attempts[e.PID]
		delete(attempts, e.PID)
		if p, done := log.read(&a, e); done {
			p.Process.PID = e.PID
			take(p, at)
		} else if a != (attempt{}) {
			attempts[e.PID] = a
		}
		if len(attempts) > manyAttempts {
			maps.DeleteFunc(attempts, func(_ int, a attempt) bool { return at-a.FoundAt > longestLogin })
		}
	}
	cancel()
	return errors.Join(errors.New("journalctl has ended"), lines.Err(), cmd.Wait())
}
