package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"lanyard.dev/lanyard/authkeys"
	"lanyard.dev/lanyard/internal/cluster/granttext"
	"lanyard.dev/lanyard/internal/cluster/nodegrants"
	"lanyard.dev/lanyard/internal/command"
	"lanyard.dev/lanyard/internal/hubproto/hubapi"
	"lanyard.dev/lanyard/internal/node/config"
	"lanyard.dev/lanyard/internal/node/localgrants"
	"lanyard.dev/lanyard/internal/operator/hubssh"
	"lanyard.dev/lanyard/internal/printable"
)

func denyCommand() *cli.Command {
	return &cli.Command{
		Name:      "deny",
		Usage:     "shut a key out of a cluster through the hub, or out of one node, even with the API down",
		ArgsUsage: "CLUSTER | --local",
		Description: command.Describe("The hub refuses the key at once. Each node refuses it too, and ends its sessions, as soon as it\n"+
			"hears; an absent node hears when it returns. The exit status is 1 until it is out of every node.\n"+
			"Denying an authority denies its certificates. With no --key, it lists the denied keys.",
			"lanyard deny --key mallory.pub prod",
			"lanyard deny --key SHA256:uNiVztksCsDhcc0u9e8BujQXVUpKZIDTMczCvj3tD2s --lift prod",
			"lanyard deny --key mallory.pub --local"),
		Flags: hubFlags(
			&cli.BoolFlag{Name: "local", Usage: "on a node: shut the key out of the cluster's grants there, with no API and no hub", DisableDefaultText: true},
			config.FileFlag(),
			&cli.StringFlag{Name: "key", Usage: "the public keys in `FILE` (- for standard input), or a SHA256: fingerprint"},
			&cli.BoolFlag{Name: "lift", Usage: "let the key in again"},
			&cli.DurationFlag{Name: "timeout", Value: 10 * time.Second, Usage: "wait this `TIME` for the nodes to confirm"},
			command.OutputFlag(),
		),
		Action: func(c *cli.Context) error {
			if c.Bool("local") {
				return denyLocally(c)
			}
			return hubAction(runDeny, "CLUSTER")(c)
		},
	}
}

func denyLocally(c *cli.Context) error {
	cfg, err := localConfig(c, c.Args().Slice())
	if err != nil {
		return err
	}
	lift := c.Bool("lift")
	if !c.IsSet("key") && !lift {
		cache, err := authkeys.ReadCache(cfg.CachePath())
		if err != nil {
			return err
		}
		return command.PrintList(c, cache.DeniedLocally, []string{"DENIED KEY"}, func(key string) []string { return []string{key} })
	}
	fingerprints, err := keysToDeny(c)
	if err != nil {
		return err
	}
	deny := func() (nodegrants.Result, error) { return localgrants.Deny(cfg, fingerprints, lift, time.Now()) }
	var result nodegrants.Result
	if lift {
		result, err = deny()
	} else {
		result, err = localgrants.EndingSessions(c.Context, cfg, nodegrants.Revocation{Fingerprints: fingerprints}, deny)
	}
	if err != nil {
		return err
	}
	done := " denied on this node"
	if lift {
		done = " no longer denied by this node"
	}
	return reportResults(c, []nodegrants.Result{result}, nodegrants.Enumerate(fingerprints)+done)
}

func runDeny(c *cli.Context, hub *hubapi.Client) error {
	cluster, lift := c.Args().First(), c.Bool("lift")
	if !c.IsSet("key") && !lift {
		denials, err := hub.Denials(c.Context, cluster)
		if err != nil {
			return err
		}
		return command.PrintList(c, denials, []string{"DENIED KEY", "SINCE"}, func(d hubapi.Denial) []string {
			return []string{d.Fingerprint, d.Changed.UTC().Format(time.RFC3339)}
		})
	}
	fingerprints, err := keysToDeny(c)
	if err != nil {
		return err
	}
	answers, err := hubssh.Deny(c.Context, hub, cluster, fingerprints, lift, c.Duration("timeout"))
	if err != nil {
		return err
	}
	var absent []string
	for _, a := range answers {
		if !a.Confirmed {
			absent = append(absent, a.Node)
		}
	}
	if command.WantsJSON(c) {
		err = command.PrintJSON(c, answers)
	} else {
		printDenial(c, fingerprints, answers, absent)
	}
	if err == nil && slices.ContainsFunc(answers, func(a hubssh.Confirmation) bool { return !a.OK() }) {
		return command.Exit(1)
	}
	return err
}

func keysToDeny(c *cli.Context) ([]string, error) {
	source := strings.TrimSpace(c.String("key"))
	if source == "" {
		return nil, command.Usagef("--key is missing")
	}
	if fingerprint, meant, err := granttext.ParseFingerprint(source); err != nil {
		return nil, command.Usage(err)
	} else if meant {
		return []string{fingerprint}, nil
	}
	text, err := readKeysFile(c, source)
	if err != nil {
		return nil, err
	}
	return hubssh.Fingerprints(text)
}

func printDenial(c *cli.Context, fingerprints []string, answers []hubssh.Confirmation, absent []string) {
	done, meanwhile := "denied", "may still admit it directly"
	if c.Bool("lift") {
		done, meanwhile = "let in again", "still refuse it"
	}
	fmt.Fprintf(c.App.Writer, "%s %s at the hub and on %d of %d nodes\n", strings.Join(fingerprints, ", "), done, len(answers)-len(absent), len(answers))
	if len(absent) > 0 {
		fmt.Fprintf(c.App.Writer, "these have not answered, and %s until they return: %s\n", meanwhile, printable.Line(strings.Join(absent, ", ")))
	}
	var notes tally[string]
	for _, a := range answers {
		if a.SessionsUnknown {
			notes.add(a.Node, "its agent, the cluster role or the hub is too old to report sessions, "+
				"so one may still be open; 'lanyard who' on the node lists them")
		}
		if len(a.Local) > 0 {
			fmt.Fprintln(c.App.Writer, printable.Line(fmt.Sprintf("%s still admits it directly, by the local grant %s; only root on that node can revoke it",
				a.Node, strings.Join(a.Local, ", "))))
		}
		for _, s := range a.Lingering {
			fmt.Fprintln(c.App.Writer, printable.Line(a.Node+": "+describeLingering(s)))
		}
	}
	printTally(c, "note: ", notes)
}

func describeLingering(s hubapi.NodeSession) string {
	switch {
	case s.PID == 0 && s.Login != "":
		return fmt.Sprintf("a session of %s cannot be identified, and is still open; see 'lanyard who' there", s.Login)
	case s.PID == 0:
		return "more sessions may be open than it has room to tell; see 'lanyard who' there"
	case s.Fingerprint == "":
		return fmt.Sprintf("a session of %s cannot be identified, and is still open; 'kill %d' there ends it", s.Login, s.PID)
	}
	return fmt.Sprintf("a session of %s did not end; 'kill %d' there ends it", s.Login, s.PID)
}
