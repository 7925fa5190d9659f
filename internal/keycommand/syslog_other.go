//go:build !linux

package keycommand

// LogError does nothing, as only a node's sshd runs the key command.
func LogError(error) {}

func logCertificate(string) {}
