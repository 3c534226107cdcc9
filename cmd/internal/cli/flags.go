package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// Takes checks the number of arguments, and says what they should be.
func Takes(count int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != count {
			return fmt.Errorf("`%s` takes %s", cmd.CommandPath(), what)
		}
		return nil
	}
}

// Format is a flag that says how to write a report.
type Format string

// The formats.
const (
	AsTable Format = "table"
	AsJSON  Format = "json"
)

// OutputFlag adds -o.
func OutputFlag(cmd *cobra.Command, target *Format) {
	*target = AsTable
	cmd.Flags().VarP(target, "output", "o", "the `FORMAT`: table or json")
}

func (f *Format) String() string { return string(*f) }

// Type names the value in the help.
func (f *Format) Type() string { return "FORMAT" }

// Set checks the value.
func (f *Format) Set(text string) error {
	*f = Format(text)
	if *f != AsTable && *f != AsJSON {
		return errors.New("use table or json")
	}
	return nil
}
