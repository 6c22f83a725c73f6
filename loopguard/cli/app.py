"""The command line: its commands, and the one place where an error becomes a message and exit 125."""

import io
import sys
from collections import defaultdict
from importlib import import_module

import click

from loopguard.cli.help import GroupedCommand, write_sections
from loopguard.errors import UsageError

# Each command's module and its heading in the help.
COMMANDS = {
    "run": ("run", "Supervise"),
    "resume": ("resume", "Supervise"),
    "ask": ("ask", "Supervise"),
    "init": ("init", "Set up"),
    "config": ("config", "Set up"),
    "doctor": ("doctor", "Set up"),
    "replay": ("replay", "Supervise"),
    "status": ("status", "Look at a job"),
    "logs": ("logs", "Look at a job"),
    "report": ("report", "Look at a job"),
    "spend": ("spend", "Look at a job"),
    "diff": ("diff", "Look at a job"),
    "restore": ("restore", "Steer a job"),
    "stop": ("steer", "Steer a job"),
    "approve": ("steer", "Steer a job"),
    "deny": ("steer", "Steer a job"),
    "answer": ("steer", "Steer a job"),
    "tell": ("steer", "Steer a job"),
}
_TAKE_A_COMMAND = ("run", "ask")


def main(args: list[str]) -> int:
    """Run a command line, and return the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr: the locale may lack a user's characters
    try:
        code = program.main(args, prog_name="loopguard", standalone_mode=False)
    except UsageError as error:
        return _refuse(str(error), args)
    except click.ClickException as error:
        usage = f"loopguard {args[0]} --help" if args and args[0] in COMMANDS else "loopguard --help"
        return _refuse(f"{error.format_message().rstrip('.')}. See `{usage}`", args)
    except click.Abort:  # click's name for Ctrl-C
        return 130
    except OSError as error:
        return _refuse(
            f"{error.filename or 'a file'}: {error.strerror}. Check its permissions and the free space", args
        )
    except Exception as error:
        from loopguard.supervisor.ending import own_fault

        return _refuse(own_fault(error, None), args)
    return code if isinstance(code, int) else 0


class _Program(click.Group):
    """Loads only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and cmd_name in COMMANDS:
            module = import_module(f"loopguard.cli.{COMMANDS[cmd_name][0]}")
            self.command(
                cmd_name,
                cls=GroupedCommand,
                epilog=getattr(module, "EPILOG", None),
                context_settings={"allow_interspersed_args": cmd_name not in _TAKE_A_COMMAND},
            )(getattr(module, cmd_name))
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # as under `| head`, for which click would exit with 1
            return 0

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for name, (_, heading) in COMMANDS.items():
            if command := self.get_command(ctx, name):
                sections[heading].append((name, (command.help or "").partition("\n")[0]))
        write_sections(formatter, sections)


@click.group(cls=_Program, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--version", is_flag=True, help="Print the version.")
@click.option("--install-completion", is_flag=True, help="Add completion to your shell.")
@click.option("--show-completion", is_flag=True, help="Print the script that does that.")
@click.pass_context
def program(context: click.Context, version: bool, install_completion: bool, show_completion: bool) -> None:
    """Five caps (turns, time, memory, stagnation, cost) and a human gate around an agent's loop.

    Start with `loopguard init`. `loopguard run --help` has the caps, examples and the exit codes.
    """
    if version:
        import loopguard

        print(f"loopguard {loopguard.__version__}")
    elif install_completion or show_completion:
        from loopguard.cli import completion

        print(completion.install(program) if install_completion else completion.script(program))
    elif context.invoked_subcommand is None:
        print(context.get_help())
    else:
        return
    context.exit()


def _refuse(message: str, args: list[str]) -> int:
    import json

    from loopguard.core.reasons import stop
    from loopguard.core.state import RunState
    from loopguard.views.card import card
    from loopguard.views.summary import summary

    ended = stop("error", message)
    print(*card(ended, RunState(), None), sep="\n", file=sys.stderr)
    if args[:1] in (["run"], ["resume"]) and "--json" in (args[: args.index("--")] if "--" in args else args):
        print(json.dumps(summary(RunState(), ended=ended)))
    return ended.exit_code
