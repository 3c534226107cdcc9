package main

import "github.com/spf13/cobra"

func kubeconfigCommand() *cobra.Command {
	return &cobra.Command{Use: "kubeconfig FILE...", Short: "Point kubeconfig files at the VIP", Hidden: true}
}
