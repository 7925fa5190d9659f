package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"lanyard.dev/lanyard/internal/recording"
)

func TestPlayResetsOnlyATerminal(t *testing.T) {
	state, start := t.TempDir(), time.Unix(1800000000, 0)
	meta := recording.Meta{ID: recording.NewID(start), Kind: recording.KindTerminal, Start: start}
	cast := slices.Concat(recording.HeaderLine(meta, recording.Terminal{}),
		recording.Event{Code: recording.Output, Data: "hello"}.Line(),
		recording.Event{Code: recording.Marker, Data: "full"}.Line())
	t.Setenv("LANYARD_CONFIG", filepath.Join(state, "config.yaml"))
	if err := errors.Join(
		os.WriteFile(os.Getenv("LANYARD_CONFIG"), []byte("state-dir: "+state+"\nruntime-dir: "+t.TempDir()+"\n"), 0o600),
		os.Mkdir(filepath.Join(state, "recordings"), 0o700),
		os.WriteFile(filepath.Join(state, "recordings", string(meta.ID)+".cast"), cast, 0o600),
	); err != nil {
		t.Fatal(err)
	}
	line := "recordings play --local " + string(meta.ID)
	expectRun(t, "", line, 0, "hello\r\n[gap in the recording: full]", "!\x1b", "!\x0f")
	if _, lines := watchTerminal(t, line, "[gap in the recording: full]"); !strings.Contains(strings.Join(lines, ""), "\x1b[?25h") {
		t.Errorf("a terminal is not restored: %q", lines)
	}
}
