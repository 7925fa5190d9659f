package recordsession

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
	"unsafe"

	"lanyard.dev/lanyard/internal/keycommand/recordhook"
)

// refusedStatus is what ssh itself exits with when it cannot get in.
const refusedStatus = 255

func init() {
	if len(os.Args) < 3 || os.Args[1] != recordhook.SessionCommand {
		return
	}
	if os.Args[2] == "--check" {
		os.Exit(0)
	}
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0)
	status, err := run(os.Args[2], os.Args[3:])
	if err != nil {
		say("Lanyard: " + err.Error() + ".\r\n")
		os.Exit(refusedStatus)
	}
	exitAs(status)
}

func say(text string) { _ = writeAll(2, []byte(text)) }

func run(stateDir string, args []string) (syscall.WaitStatus, error) {
	settings, on := recordhook.Load(stateDir)
	j, err := jobOf(args, settings.Program)
	if err != nil {
		return 0, err
	}
	// With no arguments, the only command= that sshd saw is the one that recording added.
	if len(args) == 0 && os.Getuid() == 0 && rootBarred(stateDir) {
		return 0, errors.New("sshd's configuration now has PermitRootLogin forced-commands-only. Connect again, and sshd will decide")
	}
	if !on {
		return 0, j.replaceThisProcess()
	}
	session := j.describe()
	outer, onTerminal := terminalSettings(0)
	if onTerminal {
		size := windowOf(0)
		session.Kind, session.Term = recordhook.KindTerminal, os.Getenv("TERM")
		session.Cols, session.Rows = int(size.Cols), int(size.Rows)
	}
	client := recordhook.Open(settings.RuntimeDir, session)
	verdict, reason := client.Verdict()
	if verdict == recordhook.Unreachable && settings.Strict && ask(settings.Program, recordhook.ExemptCommand, stateDir) != 0 {
		client.AwaitRecorder()
		if verdict, reason = client.Verdict(); verdict == recordhook.Unreachable {
			verdict = recordhook.Refused
		}
	}
	switch {
	case verdict == recordhook.Refused:
		return 0, refusal(reason)
	case verdict == recordhook.Foreign:
		return 0, j.replaceThisProcess()
	case onTerminal:
		return (&relay{client: client, stateDir: stateDir}).runOnTerminal(j, outer)
	}
	return runWithPipes(j, client)
}

func refusal(reason string) error {
	return errors.New(recordhook.StrictRefusal + ", and " + reason + ". Only local grants and rescue SSH get in")
}

// rootBarred runs this very program, since the settings name none once recording is off.
func rootBarred(stateDir string) bool {
	status := ask("/proc/self/exe", recordhook.RootCommand, stateDir, os.Getenv("LOGNAME"), os.Getenv("SSH_CONNECTION"))
	return status == recordhook.RootBarredStatus
}

// ask has the whole program answer what takes a parser. It returns the exit status, or -1 if there is none.
func ask(argv ...string) int {
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Dir: "/"})
	if err != nil {
		return -1
	}
	return wait(pid).ExitStatus()
}

func wait(pid int) (status syscall.WaitStatus) {
	for {
		if _, err := syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			return status
		}
	}
}

// catchSignals keeps this process alive through what is meant for the session. A signal that is
// caught, unlike one that is ignored, has its default effect again in a child.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	return signals
}

// exitAs ends this process as the session's own ended, so that sshd tells the client the same.
func exitAs(status syscall.WaitStatus) {
	if status.Signaled() {
		var byDefault [4]uint64 // a struct sigaction of zeros
		const maskSize = 8
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(status.Signal()),
			uintptr(unsafe.Pointer(&byDefault)), 0, maskSize, 0, 0)
		_ = syscall.Kill(os.Getpid(), status.Signal())
		time.Sleep(time.Second)
	}
	os.Exit(recordhook.StatusOf(status))
}

func writeAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := syscall.Write(fd, data)
		if errors.Is(err, syscall.EAGAIN) {
			poll([]pollFD{{fd: int32(fd), events: pollOut}}, true)
		} else if err != nil && !errors.Is(err, syscall.EINTR) {
			return err
		}
		data = data[max(n, 0):]
	}
	return nil
}

type pollFD struct {
	fd              int32
	events, revents int16
}

const pollIn, pollOut = 0x1, 0x4

// poll fills in revents. Without block it returns at once.
func poll(fds []pollFD, block bool) {
	limit := new(syscall.Timespec)
	if block {
		limit = nil
	}
	for errno := syscall.EINTR; errno == syscall.EINTR; {
		_, _, errno = syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)),
			uintptr(unsafe.Pointer(limit)), 0, 0, 0)
	}
}
