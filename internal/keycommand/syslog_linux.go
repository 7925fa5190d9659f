package keycommand

import "syscall"

// syslogSocket is where the journal or a syslog daemon listens.
const syslogSocket = "/dev/log"

// Each message begins with its facility and priority.
const authError, authInfo = "<35>", "<38>"

// LogError tells the system's log, since sshd discards a key command's standard error.
func LogError(err error) {
	logTo(syslogSocket, authError+"lanyard: the key command failed: "+err.Error())
}

func logCertificate(key string) { logTo(syslogSocket, authInfo+CertificateTag+": "+key) }

// logTo drops the message if the log is stuck, so that no login waits for it.
func logTo(socket, message string) {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	_ = syscall.Sendto(fd, []byte(message), 0, &syscall.SockaddrUnix{Name: socket})
	_ = syscall.Close(fd)
}
