package main

import "github.com/urfave/cli/v2"

func nodeCommands() []*cli.Command {
	return []*cli.Command{
		enableCommand(),
		disableCommand(),
		watchBootCommand(),
		mendSetupCommand(),
		registerCommand(),
		joinCommand(),
		daemonSetCommand(),
		agentCommand(),
		authorizedKeysCommand(),
		noteLoginCommand(),
		addLoginHookCommand(),
		statusCommand(),
		rescueCommand(),
		rescueConnectionCommand(),
		rescueSFTPCommand(),
		recorderCommand(),
		recordExemptCommand(),
		recordRootCommand(),
		repairPartCommand(),
	}
}
