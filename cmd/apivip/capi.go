package main

import "github.com/spf13/cobra"

func capiHookCommand() *cobra.Command {
	return &cobra.Command{Use: "capi-hook", Short: "Drain control-plane Machines before Cluster API deletes them", Hidden: true}
}
