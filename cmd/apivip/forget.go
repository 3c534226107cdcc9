package main

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/cmd/internal/cli"
	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/host/locate"
)

func forgetCommand() *cobra.Command {
	var stateDir, hostRoot string
	cmd := &cobra.Command{
		Use:   "forget ADDRESS",
		Short: "Make this node's agent drop a backend that is gone for good",
		Long: `Make this node's agent drop a backend now, instead of waiting for forgetAfter. Without a port,
it drops every backend at that address. It refuses to drop the last backend, or a backend that
the cluster or a seed still lists. It needs root.`,
		Example: "  apivip forget 192.0.2.11:6443",
		Args:    cli.Takes(1, "one ADDRESS"),
		RunE: func(cmd *cobra.Command, args []string) error {
			backend, err := parseBackend(args[0])
			if err != nil {
				return err
			}
			forgotten, err := rootsocket.Forget(cmd.Context(), locate.Dir(hostRoot, stateDir), backend)
			for _, address := range forgotten {
				fmt.Fprintf(cmd.OutOrStdout(), "%s is forgotten.\n", address)
			}
			return err
		},
	}
	stateDirFlag(cmd, &stateDir)
	hostRootFlag(cmd, &hostRoot)
	return cmd
}

// parseBackend returns port zero for an address without a port.
func parseBackend(text string) (netip.AddrPort, error) {
	if backend, err := netip.ParseAddrPort(text); err == nil && backend.Port() != 0 {
		return netip.AddrPortFrom(backend.Addr().Unmap(), backend.Port()), nil
	}
	ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not an IP address, with or without a port; `apivip status` lists the backends", text)
	}
	return netip.AddrPortFrom(ip.Unmap(), 0), nil
}
