package factory

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"lakesync/actions"
	"lakesync/schema"
)

var (
	pipelineSync = command{
		name: "pipeline", summary: "Run the job that a Flink CDC pipeline file describes", takesFile: true,
		example: "lakesync pipeline job.yaml --until caught_up",
		factory: func() factory { return pipelineHelp{} },
	}
	pipelineVerify = command{
		name: "verify_pipeline", summary: "Compare the targets of a pipeline file with their sources", takesFile: true,
		example: "lakesync verify_pipeline job.yaml",
		factory: func() factory { return pipelineHelp{} },
	}
)

// pipelineHelp stands in for the factory, which only the file can tell.
type pipelineHelp struct{ factory }

func (pipelineHelp) options() []option {
	p := newPipeline()
	return slices.Concat(p.base.targetOptions(), p.scope.options(), p.base.syncOptions(), flinkOptions())
}

// flinkOptions are those of flink-cdc.sh.
func flinkOptions() []option {
	const noState = "lakesync goes on from what the lake has stored, and cannot read Flink's state"
	readEarlier := func(string) error { return nil }
	refuse := func(string) error { return errors.New(noState) }
	return []option{
		{name: "global_config", value: "FILE", set: readEarlier, usage: "A file with defaults for the keys of `pipeline`."},
		{name: "D", value: "KEY=VALUE", repeats: true, set: readEarlier, usage: "A setting of Flink. `execution.checkpointing.interval` stands for `--commit_interval`, and the others have no meaning here."},
		{name: "jar", value: "FILE", repeats: true}, {name: "flink_home", value: "DIR"}, {name: "target", aliases: []string{"t"}, value: "TEXT"}, {name: "use_mini_cluster", value: boolean},
		{name: "from_savepoint", aliases: []string{"s"}, value: "PATH", set: refuse}, {name: "claim_mode", value: "TEXT"}, {name: "allow_nonRestored_state", value: boolean},
	}
}

// runPipeline carries out a command that takes a file.
func runPipeline(ctx context.Context, c command, args []string, stdout io.Writer, console *actions.Console) error {
	action, err := buildPipeline(c, args, stdout, console)
	if err != nil {
		return err
	}
	return action.Run(ctx)
}

// buildPipeline returns the action that the file and the flags beside it describe.
func buildPipeline(c command, args []string, stdout io.Writer, console *actions.Console) (actions.Action, error) {
	path, commandLine, err := splitPipelineArgs(c, args)
	if err != nil {
		return nil, err
	}
	p := newPipeline()
	if err := p.read(path, commandLine["global_config"]); err != nil {
		return nil, schema.Usagef("%w", err)
	}
	f, options := p.translate(c.name == pipelineVerify.name)
	if f == nil {
		return nil, p.explain(path)
	}
	p.override(commandLine, options)
	for _, o := range options {
		for _, problem := range o.apply("--"+o.name, p.flags[o.name], &p.notes) {
			p.problems = append(p.problems, errors.New(p.relocate(problem)))
		}
	}
	p.refuseUnknown()
	f.configure(console)
	if p.problems != nil {
		return nil, p.explain(path)
	}
	action, err := f.build(&actions.Output{Writer: stdout}, console)
	if err != nil {
		return nil, schema.Usagef("%s: %s", path, p.relocate(err.Error()))
	}
	p.notes.log(console.Log)
	return action, nil
}

// splitPipelineArgs returns the file, which may stand anywhere among the flags, and the values of each flag.
func splitPipelineArgs(c command, args []string) (path string, values map[string][]string, err error) {
	options := append(c.factory().options(), option{name: "mysql_conf"}, option{name: "postgres_conf"}, option{name: "kafka_conf"})
	var flags []string
	for i := 0; i < len(args); i++ {
		arg := args[i]
		known := slices.IndexFunc(options, func(o option) bool { return o.isCalled(flagName(arg)) })
		switch {
		case strings.HasPrefix(arg, "-D") && known < 0:
			flags = append(flags, "--D="+arg[len("-D"):])
		case flagName(arg) == "" && path == "":
			path = arg
		case known < 0 || strings.Contains(arg, "=") || i+1 == len(args):
			flags = append(flags, arg)
		case options[known].value == boolean && !slices.Contains([]string{"true", "false"}, strings.ToLower(args[i+1])):
			flags = append(flags, arg+"=true")
		default:
			flags = append(flags, arg, args[i+1])
			i++
		}
	}
	flags, err = canonical(flags, options)
	if err == nil && path == "" {
		err = schema.Usagef("name the pipeline file, as in: %s", c.example)
	}
	values = map[string][]string{}
	for _, flag := range flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		values[name] = append(values[name], value)
	}
	return path, values, err
}
