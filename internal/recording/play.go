package recording

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"lanyard.dev/lanyard/internal/backoff"
	"lanyard.dev/lanyard/internal/printable"
)

// A Player shows a recording on a terminal, through a Screen.
type Player struct {
	// Speed multiplies the pace. With 0, output is shown as soon as it is read.
	Speed float64
	// LongestPause shortens longer ones, unless it is 0.
	LongestPause time.Duration
	// NoReset is for a pipe or a file, which gets no escape sequence but those recorded.
	NoReset bool
}

// Play returns at the end of the recording, and leaves the terminal as it found it.
func (p Player) Play(ctx context.Context, terminal io.Writer, r *Reader) (err error) {
	var screen Screen
	if !p.NoReset {
		defer func() {
			_, restoreErr := io.WriteString(terminal, screen.Restore())
			err = errors.Join(err, restoreErr)
		}()
	}
	due := time.Now()
	for ctx.Err() == nil {
		event, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if p.LongestPause > 0 {
			event.Interval = min(event.Interval, p.LongestPause)
		}
		if p.Speed > 0 {
			due = due.Add(time.Duration(float64(event.Interval) / p.Speed))
			backoff.Sleep(ctx, time.Until(due))
		}
		shown := screen.show(event)
		if p.NoReset && event.Code == Marker {
			shown = strings.TrimPrefix(shown, plainText)
		}
		if _, err := io.WriteString(terminal, shown); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Screen) show(event Event) string {
	switch event.Code {
	case Output:
		return s.Filter(event.Data)
	case Marker:
		return plainText + "\r\n[gap in the recording: " + printable.Line(event.Data) + "]\r\n"
	}
	return ""
}
