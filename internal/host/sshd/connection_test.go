package sshd

import "testing"

func TestEnds(t *testing.T) {
	const none = "invalid AddrPort"
	for connection, want := range map[string][2]string{
		"192.0.2.1 5000 192.0.2.2 22":       {"192.0.2.1:5000", "192.0.2.2:22"},
		"fe80::1%eth0 5000 fe80::2%eth0 22": {"[fe80::1%eth0]:5000", "[fe80::2%eth0]:22"},
		"192.0.2.1 5000":                    {"192.0.2.1:5000", none},
		"192.0.2.1 5000 192.0.2.2 22 more":  {"192.0.2.1:5000", none},
		"UNKNOWN 65535 UNKNOWN 65535":       {none, none},
		"":                                  {none, none},
	} {
		if client, local := Ends(connection); [2]string{client.String(), local.String()} != want {
			t.Errorf("%q: got %v and %v, want %v", connection, client, local, want)
		}
	}
}
