package factory

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"lakesync/actions"
	"lakesync/actions/engine/retry"
	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/schema"
)

// The exit codes.
const (
	exitDone        = 0
	exitFailed      = 1
	exitUsage       = 2
	exitDifferences = 3
	exitInterrupted = 4
	exitJobHeld     = 5
)

// Run carries out a command line, and returns the exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	console := actions.NewConsole(stderr)
	err := run(ctx, args, stdout, stderr, console)
	if err == nil {
		return exitDone
	}
	console.Fail(err)
	switch _, isUsage := errors.AsType[*schema.UsageError](err); {
	case isUsage:
		return exitUsage
	case errors.Is(err, actions.ErrDifferences):
		return exitDifferences
	case errors.Is(err, retry.ErrInterrupted):
		return exitInterrupted
	case errors.Is(err, lakehouse.ErrJobHeld), errors.Is(err, cdc.ErrFenced):
		return exitJobHeld
	}
	return exitFailed
}

func isHelp(arg string) bool { return flagName(arg) == "help" || flagName(arg) == "h" }

func run(ctx context.Context, args []string, stdout, stderr io.Writer, console *actions.Console) error {
	app := &cli.App{
		Name: "lakesync", HelpName: "lakesync", Usage: "keep an Apache Iceberg copy of a database equal to its source",
		UsageText: "lakesync ACTION [flags]\nlakesync ACTION --help\nlakesync --version\nlakesync completion bash|fish|zsh", HideHelpCommand: true, Writer: stdout, ErrWriter: stderr,
	}
	for _, c := range registry {
		app.Commands = append(app.Commands, c.declare(stdout, console))
	}
	if len(args) > 1 && args[0] == "help" {
		args = []string{args[1], "--help"}
	}
	switch {
	case len(args) == 0:
		app.Writer = stderr
		return cmp.Or(app.RunContext(ctx, []string{app.Name, "--help"}), schema.Usagef("name an action, such as mysql_sync_database"))
	case args[0] == "help", isHelp(args[0]):
		return app.RunContext(ctx, []string{app.Name, "--help"})
	case args[0] == "version", flagName(args[0]) == "version":
		return printVersion(stdout)
	case args[0] == "completion":
		return printCompletionScript(stdout, strings.Join(args[1:], " "))
	case args[0] == completeCommand:
		return printCompletions(stdout, strings.Join(args[1:], " "))
	}

	wantsHelp := slices.ContainsFunc(args, isHelp)
	if wantsHelp { // a short name then stands for MySQL's action
		args = append(slices.Clip(args), "--mysql_conf")
	}
	c, err := findCommand(args[0], args[1:])
	if err != nil {
		return err
	}
	if c.takesFile && !wantsHelp {
		return runPipeline(ctx, c, args[1:], stdout, console)
	}
	flags := []string{"--help"}
	if !wantsHelp {
		if flags, err = canonical(args[1:], c.factory().options()); err != nil {
			return err
		}
	}
	return app.RunContext(ctx, append([]string{app.Name, c.name}, flags...))
}

// declare makes the command known to urfave/cli.
func (c command) declare(stdout io.Writer, console *actions.Console) *cli.Command {
	f := c.factory()
	options := f.options()
	declared := &cli.Command{
		Name: c.name, Usage: c.summary, UsageText: c.example, HideHelpCommand: true, CustomHelpTemplate: helpTemplate(c, options),
	}
	given := map[string]*occurrences{}
	for _, o := range options {
		given[o.name] = &occurrences{}
		declared.Flags = append(declared.Flags, &cli.GenericFlag{Name: o.name, Usage: o.usage, Value: given[o.name]})
	}
	declared.Action = func(call *cli.Context) error {
		var notes notes
		err := applyFlags(options, given, &notes)
		f.configure(console)
		if err != nil {
			return err
		}
		action, err := f.build(&actions.Output{Writer: stdout}, console)
		if err != nil {
			return schema.Usagef("%w", err)
		}
		notes.log(console.Log)
		return action.Run(call.Context)
	}
	return declared
}

// occurrences collects the values of one flag. They are checked later, so that
// every problem is reported at once, and no secret is quoted back.
type occurrences []string

func (o *occurrences) Set(value string) error {
	*o = append(*o, value)
	return nil
}

func (*occurrences) String() string { return "" }

func applyFlags(options []option, given map[string]*occurrences, notes *notes) error {
	var problems []string
	for _, o := range options {
		problems = append(problems, o.apply("--"+o.name, *given[o.name], notes)...)
	}
	switch len(problems) {
	case 0:
		return nil
	case 1:
		return schema.Usagef("%s", problems[0])
	}
	return schema.Usagef("the command line has %d problems:\n  - %s", len(problems), strings.Join(problems, "\n  - "))
}
