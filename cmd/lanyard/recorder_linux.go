package main

import (
	"errors"
	"log/slog"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v2"

	"lanyard.dev/lanyard/internal/command"
	"lanyard.dev/lanyard/internal/keycommand/recordhook"
	_ "lanyard.dev/lanyard/internal/keycommand/recordsession" // runs a session before the rest starts
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/enable"
	"lanyard.dev/lanyard/internal/node/recorder"
)

// signalledStatus makes lanyard-recorder.service start the recorder again, unless systemd stopped it.
const signalledStatus = 75

func recorderCommand() *cli.Command {
	return &cli.Command{
		Name:        recorder.Command,
		Hidden:      true,
		Usage:       "store what sessions print",
		Description: command.Describe("lanyard-recorder.service runs this.", "lanyard "+recorder.Command),
		Flags:       []cli.Flag{config.FileFlag()},
		Before:      command.NoArguments,
		Action: func(c *cli.Context) error {
			ready := func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) }
			log := slog.New(slog.NewTextHandler(c.App.ErrWriter, nil))
			switch err := recorder.Run(c.Context, configOrDefault(c).Node, log, ready); {
			case errors.Is(err, recorder.ErrOff):
				ready() // or systemd would take the exit for a failure
				return nil
			case err != nil:
				return err
			}
			return command.Exit(signalledStatus)
		},
	}
}

func recordExemptCommand() *cli.Command {
	return &cli.Command{
		Name:      recordhook.ExemptCommand,
		Hidden:    true,
		Usage:     "succeed if a local grant opened the calling session",
		ArgsUsage: "STATE-DIR",
		Description: command.Describe("Under strict recording, a session that finds no recorder runs this.",
			"lanyard "+recordhook.ExemptCommand+" /var/lib/lanyard"),
		Action: func(c *cli.Context) error { return recorder.CheckExempt(c.Args().First()) },
	}
}

func recordRootCommand() *cli.Command {
	return &cli.Command{
		Name:      recordhook.RootCommand,
		Hidden:    true,
		Usage:     "fail if sshd lets root run only forced commands",
		ArgsUsage: "STATE-DIR LOGIN CONNECTION",
		Description: command.Describe("A recorded session of root runs this, unless its grant has a command of its own.",
			"lanyard "+recordhook.RootCommand+` /var/lib/lanyard root "$SSH_CONNECTION"`),
		Action: func(c *cli.Context) error {
			if enable.RootBarred(c.Context, c.Args().Get(0), c.Args().Get(1), c.Args().Get(2)) {
				return command.Exit(recordhook.RootBarredStatus)
			}
			return nil
		},
	}
}

func recordFlag() cli.Flag {
	return switchFlag{&cli.GenericFlag{
		Name: "record", Value: new(recordMode),
		Usage: "record sessions; --record=strict refuses those that cannot be, and --record=off stops",
	}}
}

// A switchFlag takes a value only after "=".
type switchFlag struct{ *cli.GenericFlag }

func (switchFlag) TakesValue() bool { return false }
func (f switchFlag) String() string { return cli.FlagStringer(f) }

// recordMode is the value of --record, which may stand alone.
type recordMode string

func (m *recordMode) IsBoolFlag() bool { return true }
func (m *recordMode) String() string   { return string(*m) }

func (m *recordMode) Set(text string) error {
	switch on, strict, err := (config.Recording{Record: text}).RecordMode(); {
	case err != nil || text == "":
		return errors.New("it is off, on or strict")
	case strict:
		*m = "strict"
	case on:
		*m = "on"
	default:
		*m = "off"
	}
	return nil
}
