package keycommand

import (
	"net"
	"path/filepath"
	"testing"
)

func TestALogThatNobodyReadsDelaysNoLogin(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "log")
	log, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	for range 2000 { // more than the socket holds
		logTo(socket, authError+"lanyard: bad disk")
	}
	message := make([]byte, 100)
	n, _, err := log.ReadFrom(message)
	if got := string(message[:n]); got != "<35>lanyard: bad disk" {
		t.Errorf("got %q, %v", got, err)
	}
}
