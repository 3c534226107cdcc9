package main

import "github.com/spf13/cobra"

func doctorCommand() *cobra.Command {
	return &cobra.Command{Use: "doctor", Short: "Look for what would keep apivip from working", Hidden: true}
}
