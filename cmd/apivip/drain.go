package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/ops/drain"
)

const completionTimeout = 2 * time.Second

type drainOptions struct {
	operator
	wait, force bool
	window      time.Duration // zero for the configured one
}

func drainCommand() *cobra.Command {
	var o drainOptions
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Move all clients off an apiserver",
		Long: `Annotate a control-plane Node, so that every agent moves its clients to the other apiservers,
each between two requests. Do it before you remove the machine's etcd member or stop it.
Pods stay where they are: that is "kubectl drain".`,
		Example:           "  apivip drain cp-1 --wait && ssh cp-1 sudo kubeadm reset",
		Args:              takes(1, "the name of one control-plane Node"),
		ValidArgsFunction: o.completeNode,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("window") {
				if !o.wait {
					return errors.New("--window is how long --wait waits; add --wait, or to change how long a drain takes, set drainWindow in the agents' config")
				}
				if err := checkWindow(o.window); err != nil {
					return err
				}
			}
			return o.run(cmd.Context(), args[0], cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	cmd.Flags().BoolVar(&o.wait, "wait", false, "return when the drain window is over")
	cmd.Flags().DurationVar(&o.window, "window", 0,
		fmt.Sprintf("the agents' drainWindow, a `DURATION` (default: that in their ConfigMap, or else %v)", model.DrainWindow))
	cmd.Flags().BoolVar(&o.force, "force", false, "go ahead even if no other apiserver is known to be healthy")
	o.flags(cmd)
	return cmd
}

func checkWindow(window time.Duration) error {
	if window <= 0 || window > model.LongestDrainWindow {
		return fmt.Errorf("--window is %v; it must be above zero, and %v at most", window, model.LongestDrainWindow)
	}
	return nil
}

func (o *drainOptions) run(ctx context.Context, node string, out, errOut io.Writer) error {
	api, err := o.api()
	if err != nil {
		return err
	}
	d, err := drain.Start(ctx, api, node, o.force)
	if errors.Is(err, drain.ErrLastBackend) {
		return fmt.Errorf("%w\nTo drain it anyway, use --force", err)
	}
	if err != nil {
		return err
	}
	state, successors := "is draining", "No other apiserver is known to be healthy."
	if d.Already {
		state = "was draining already"
	}
	if len(d.Successors) > 0 {
		successors = "Its clients go to " + strings.Join(d.Successors, ", ") + "."
	}
	fmt.Fprintln(out, status.Printable(fmt.Sprintf("%s %s. %s", d.Node, state, successors)))

	settings, err := drain.Configured(ctx, api)
	if o.window = cmp.Or(o.window, settings.DrainWindow); err != nil {
		fmt.Fprintf(errOut, "apivip: assuming a window of %v and mode %s: %s\n", o.window, settings.Mode, status.Printable(err.Error()))
	}
	if settings.Mode != model.Evict && o.wait && !o.force {
		return fmt.Errorf("the agents are in mode %s, and will move no open connection; set mode evict, or use --force to wait anyway", settings.Mode)
	}
	if settings.Mode != model.Evict {
		fmt.Fprintf(errOut, "apivip: the agents are in mode %s, and will move no open connection\n", settings.Mode)
	}
	if !o.wait {
		fmt.Fprintf(out, "Leave it running for %v more.\n", o.window)
		return nil
	}

	show, end := drainProgress(out, o.window)
	err = d.Wait(ctx, o.window, show)
	end()
	if err == nil {
		fmt.Fprintln(out, status.Printable(d.Node), "is drained: the window is over.")
	}
	return err
}

// drainProgress redraws a bar on a terminal, and elsewhere prints a few lines.
func drainProgress(out io.Writer, window time.Duration) (show func(passed time.Duration), end func()) {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		const width, eraseLine = 30, "\r\x1b[K"
		return func(passed time.Duration) {
			fmt.Fprintf(out, "%s[%-*s] %v of %v", eraseLine, width, strings.Repeat("#", int(width*passed/window)), passed, window)
		}, func() { fmt.Fprint(out, eraseLine) }
	}
	var next time.Duration
	return func(passed time.Duration) {
		if passed >= next && passed < window {
			fmt.Fprintf(out, "  %v of %v\n", passed, window)
			next = passed + window/5
		}
	}, func() {}
}

func undrainCommand() *cobra.Command {
	var o operator
	cmd := &cobra.Command{
		Use:               "undrain NODE",
		Short:             "Let an apiserver serve again",
		Long:              "Remove the annotation that \"apivip drain\" set. New connections reach the apiserver again; none is moved back.",
		Args:              takes(1, "the name of one control-plane Node"),
		ValidArgsFunction: o.completeNode,
		RunE: func(cmd *cobra.Command, args []string) error {
			api, err := o.api()
			if err != nil {
				return err
			}
			undone, err := drain.Undo(cmd.Context(), api, args[0])
			switch {
			case err != nil:
				return err
			case undone.StillBy == model.MachineDrainAnnotation:
				return fmt.Errorf("%s is still drained by %s, which Cluster API copies from its Machine; remove it there", undone.Node, undone.StillBy)
			case undone.StillBy != "":
				return fmt.Errorf("%s is still drained by %s, which asks for its etcd member's removal; remove that annotation if the member is to stay", undone.Node, undone.StillBy)
			case undone.Changed:
				fmt.Fprintln(cmd.OutOrStdout(), status.Printable(undone.Node), "is no longer draining.")
			default:
				fmt.Fprintln(cmd.OutOrStdout(), status.Printable(undone.Node), "was not draining.")
			}
			return nil
		},
	}
	o.flags(cmd)
	return cmd
}

func (o *operator) completeNode(cmd *cobra.Command, args []string, prefix string) (matches []string, _ cobra.ShellCompDirective) {
	api, err := o.api()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	names, _ := drain.Nodes(ctx, api) // a shell has nowhere to show an error
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			matches = append(matches, status.Printable(name))
		}
	}
	return matches, cobra.ShellCompDirectiveNoFileComp
}
