package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"lanyard.dev/lanyard/internal/command"
	"lanyard.dev/lanyard/internal/printable"
	"lanyard.dev/lanyard/internal/recording"
)

func recordingsCommand() *cli.Command {
	followFlag := func(usage string) cli.Flag {
		return &cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: usage, DisableDefaultText: true}
	}
	return &cli.Command{
		Name:  "recordings",
		Usage: "list, play, export and delete the recordings of sessions",
		Description: command.Describe("Nodes record after 'lanyard enable --record'.\n"+
			"The recordings come from the hub if you have one, and otherwise from the nodes over SSH, as root.",
			"lanyard recordings list --user alice@example.com --since 7d"),
		Subcommands: []*cli.Command{{
			Name:  "list",
			Usage: "list recordings, oldest first",
			Description: command.Describe("A TIME is a date, a time such as 2027-01-15T13:00:00Z, or a duration ago.\n"+
				"The exit status is 1 if a node did not answer.",
				"lanyard recordings list --node w1 --since 2027-01-12 --until 2027-01-13"),
			Flags: recordingFlags(command.OutputFlag(),
				&cli.StringFlag{Name: "user", Aliases: []string{"person"}, Usage: "only those of the person `NAME`"},
				&cli.StringFlag{Name: "grant", Usage: "only those that the grant `NAME` opened"},
				&cli.StringFlag{Name: "since", Usage: "only sessions that were open at or after this `TIME`"},
				&cli.StringFlag{Name: "until", Usage: "only sessions that had begun by this `TIME`"},
				&cli.StringFlag{Name: "id", Usage: "only the recording `ID`"}),
			Before: command.NoArguments,
			Action: listRecordings,
		}, {
			Name:      "play",
			Usage:     "replay a recording in this terminal, or follow a live session",
			ArgsUsage: "ID",
			Description: command.Describe("No recorded escape sequence does more than draw.",
				"lanyard recordings play --speed 2 20270115T130211Z-9f2c41d07a5be833"),
			Flags: recordingFlags(followFlag("show all so far at once, and then the session as it goes on"),
				&cli.Float64Flag{Name: "speed", Value: 1, Usage: "play `N` times as fast, or with 0 all at once"},
				&cli.StringFlag{Name: "idle-limit", Value: "2s", Usage: "shorten pauses to `DURATION`, unless 0"}),
			Action: playRecording,
		}, {
			Name:      "export",
			Usage:     "print a recording as a file for asciinema's players",
			ArgsUsage: "ID",
			Description: command.Describe("Escape sequences that do more than draw are left out, unless you pass --raw.",
				"lanyard recordings export 20270115T130211Z-9f2c41d07a5be833 > session.cast"),
			Flags: recordingFlags(followFlag("wait for a live session to end"),
				&cli.IntFlag{Name: "asciicast", Value: 2, Usage: "write the format's `VERSION` 2 or 3"},
				&cli.BoolFlag{Name: "raw", Usage: "print the stored file byte for byte", DisableDefaultText: true}),
			Action: exportRecording,
		}, {
			Name:      "delete",
			Usage:     "delete recordings for good",
			ArgsUsage: "ID...",
			Description: command.Describe("The recording of a session that is still open cannot be deleted.",
				"lanyard recordings delete --node w1 20270115T130211Z-9f2c41d07a5be833"),
			Flags:  recordingFlags(),
			Action: deleteRecordings,
		}},
	}
}

func listRecordings(c *cli.Context) (err error) {
	filter := recording.Filter{User: c.String("user"), Grant: c.String("grant"), Node: c.String("node")}
	if filter.Since, err = pastTimeFlag(c, "since"); err != nil {
		return err
	}
	if filter.Until, err = pastTimeFlag(c, "until"); err != nil {
		return err
	}
	return withRecordings(c, func(ctx context.Context, source recording.Source) error {
		infos, err := source.List(ctx, filter)
		if c.IsSet("id") {
			infos = slices.DeleteFunc(infos, func(i recording.Info) bool { return string(i.ID) != c.String("id") })
		}
		if len(infos) == 0 && err != nil {
			return err
		}
		header := []string{"ID", "NODE", "USER", "GRANT", "LOGIN", "KIND", "LENGTH", "STATE", "STATUS", "COMMAND"}
		return errors.Join(command.PrintList(c, infos, header, recordingRow), err)
	})
}

func recordingRow(i recording.Info) []string {
	var length, status string
	if i.End != nil {
		length = i.End.Time.Sub(i.Start).Round(time.Second).String()
		if i.End.Status != nil {
			status = strconv.Itoa(*i.End.Status)
		}
	}
	row := []string{
		string(i.ID), i.Node, i.User, i.Grant, i.Login, string(i.Kind), length, string(i.State), status,
		printable.Clip(i.Command, 80),
	}
	for column := range row {
		row[column] = cmp.Or(row[column], "-")
	}
	return row
}

func recordingIDs(c *cli.Context) (ids []recording.ID, err error) {
	for _, text := range c.Args().Slice() {
		id, err := recording.ParseID(text)
		if err != nil {
			return nil, command.Usage(err)
		}
		ids = append(ids, id)
	}
	if len(ids) == 0 {
		return nil, command.Usagef("give a recording's ID, as 'lanyard recordings list' shows it")
	}
	return ids, nil
}

// withRecording opens the one recording that the arguments name.
func withRecording(c *cli.Context, use func(context.Context, io.Reader) error) error {
	ids, err := recordingIDs(c)
	if err != nil {
		return err
	} else if len(ids) > 1 {
		return command.Usagef("give one ID")
	}
	return withRecordings(c, func(ctx context.Context, source recording.Source) error {
		file, err := source.Open(ctx, ids[0], c.Bool("follow"))
		if err != nil {
			return err
		}
		defer file.Close()
		return use(ctx, file)
	})
}

func playRecording(c *cli.Context) (err error) {
	output, _ := c.App.Writer.(*os.File)
	player := recording.Player{Speed: c.Float64("speed"), NoReset: output == nil || !term.IsTerminal(int(output.Fd()))}
	if !(player.Speed == 0 || player.Speed >= 0.01) { // NaN must fail too
		return command.Usagef("--speed is 0, or at least 0.01")
	}
	if c.String("idle-limit") != "0" {
		if player.LongestPause, err = lifeFlag(c, "idle-limit"); err != nil {
			return err
		}
	}
	if c.Bool("follow") {
		player.Speed = 0
	}
	return withRecording(c, func(ctx context.Context, file io.Reader) error {
		r, err := recording.NewReader(file)
		if err != nil {
			return err
		}
		describeRecording(c, r.Header)
		if r.Header.Meta.Kind != recording.KindTerminal {
			player.Speed = 0
		}
		if err := player.Play(ctx, c.App.Writer, r); err != nil {
			return err
		}
		describeEnd(c, r.End)
		return nil
	})
}

func describeRecording(c *cli.Context, h recording.Header) {
	m := h.Meta
	kind := string(m.Kind)
	if m.Kind == recording.KindTerminal {
		kind += fmt.Sprintf(" of %dx%d", h.Term.Cols, h.Term.Rows)
	}
	say(c, "%s as %s on %s (%s), from %s at %s", kind, m.Login, m.Node, m.Server, cmp.Or(m.Source, "?"),
		m.Start.Format(time.RFC3339))
	say(c, "user %s, grant %s, key %s", cmp.Or(m.User, "?"), cmp.Or(m.Grant, "?"), cmp.Or(m.Key, "?"))
	if m.Command != "" {
		say(c, "command: %s", m.Command)
	}
	if m.Requested != "" {
		say(c, "the client asked for: %s", m.Requested)
	}
}

func describeEnd(c *cli.Context, end *recording.End) {
	if end == nil {
		say(c, "the recording has no end: its session is still open (see --follow), or its recorder was killed")
		return
	}
	status := "no status"
	if end.Status != nil {
		status = fmt.Sprint("status ", *end.Status)
	}
	say(c, "ended at %s with %s; bytes: %d in, %d out, %d of errors", end.Time.Format(time.RFC3339), status,
		end.BytesIn, end.BytesOut, end.BytesErr)
	if end.Gap != "" {
		say(c, "the recording has a gap: %s", end.Gap)
	}
}

func exportRecording(c *cli.Context) error {
	version := c.Int("asciicast")
	if version != 2 && version != 3 {
		return command.Usagef("--asciicast is 2 or 3")
	} else if c.Bool("raw") && c.IsSet("asciicast") {
		return command.Usagef("give only one of --raw and --asciicast")
	}
	return withRecording(c, func(_ context.Context, file io.Reader) error {
		if c.Bool("raw") {
			_, err := io.Copy(c.App.Writer, file)
			return err
		}
		r, err := recording.NewReader(file)
		if err != nil {
			return err
		}
		return recording.Export(c.App.Writer, r, version)
	})
}

func deleteRecordings(c *cli.Context) error {
	ids, err := recordingIDs(c)
	if err != nil {
		return err
	}
	return withRecordings(c, func(ctx context.Context, source recording.Source) error {
		var failures []error
		for _, id := range ids {
			if err := source.Delete(ctx, id); err != nil {
				failures = append(failures, err)
			} else {
				_, _ = fmt.Fprintln(c.App.Writer, "deleted", id)
			}
		}
		return errors.Join(failures...)
	})
}
