package main

import "github.com/spf13/cobra"

func drainCommand() *cobra.Command {
	return &cobra.Command{Use: "drain NODE", Short: "Move all clients off an apiserver", Hidden: true}
}

func undrainCommand() *cobra.Command {
	return &cobra.Command{Use: "undrain NODE", Short: "Let an apiserver serve again", Hidden: true}
}
