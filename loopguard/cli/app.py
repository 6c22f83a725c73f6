"""The command line: its commands, and the one place where an error becomes a message and exit 125."""

import io
import json
import sys
from typing import Annotated, Any

import typer

import loopguard
from loopguard.cli import checkpoints, merge, replay, report, run, setup, steer, watch
from loopguard.cli.common import switch
from loopguard.core.reasons import stop
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.supervisor.ending import own_fault
from loopguard.views.card import card, summary

_SUPERVISE, _SET_UP, _LOOK, _STEER = "Supervise", "Set up", "Look at a job", "Steer a job"
# Flags after the command's first word are the command's own.
_TAKES_A_COMMAND: dict[str, Any] = {
    "context_settings": {"allow_interspersed_args": False},
    "options_metavar": "[OPTIONS] --",
}

app = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]})
app.command(rich_help_panel=_SUPERVISE, epilog=run.RUN_EPILOG, **_TAKES_A_COMMAND)(run.run)
app.command(rich_help_panel=_SUPERVISE)(run.resume)
app.command(rich_help_panel=_SUPERVISE, **_TAKES_A_COMMAND)(steer.ask)
app.command(rich_help_panel=_SUPERVISE, epilog=replay.REPLAY_EPILOG)(replay.replay)
app.command(rich_help_panel=_SET_UP, epilog=setup.INIT_EPILOG)(setup.init)
app.command(rich_help_panel=_SET_UP, epilog=setup.CONFIG_EPILOG)(setup.config)
app.command(rich_help_panel=_SET_UP, epilog=setup.DOCTOR_EPILOG)(setup.doctor)
app.command(rich_help_panel=_LOOK)(watch.status)
app.command(rich_help_panel=_LOOK)(watch.logs)
app.command(rich_help_panel=_LOOK)(report.report)
app.command(rich_help_panel=_LOOK)(report.spend)
app.command(rich_help_panel=_LOOK, options_metavar="[OPTIONS] [A [B]]")(checkpoints.diff)
app.command(rich_help_panel=_STEER)(checkpoints.restore)
app.command(rich_help_panel=_STEER)(merge.merge)
app.command(rich_help_panel=_STEER)(merge.clean)
app.command(rich_help_panel=_STEER)(steer.stop)
app.command(rich_help_panel=_STEER)(steer.approve)
app.command(rich_help_panel=_STEER)(steer.deny)
app.command(rich_help_panel=_STEER)(steer.answer)
app.command(rich_help_panel=_STEER)(steer.tell)
app.command(rich_help_panel=_STEER)(steer.skip)

COMMANDS = [command.callback.__name__ for command in app.registered_commands if command.callback]


@app.callback(invoke_without_command=True)
def program(
    context: typer.Context, version: Annotated[bool, switch("--version", help="Print the version.")] = False
) -> None:
    """Five caps (turns, time, memory, stagnation, cost) and a human gate around an agent's loop.

    Start with `loopguard init`.
    `loopguard run --help` has the caps, examples and the exit codes.
    """
    if version:
        print(f"loopguard {loopguard.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(args: list[str]) -> int:
    """Run a command line, and return the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr: the locale may lack a user's characters
    try:
        # In standalone mode typer would exit with 2 for a wrong flag, and here 2 means that a cap was reached.
        code = app(args, prog_name="loopguard", standalone_mode=False) or 0
        if code == 1 and args[0] in ("--install-completion", "--show-completion"):  # typer does not know the shell
            raise UsageError("there is no completion for this shell. Type the command in bash, zsh or fish")
        return code
    except UsageError as error:
        return _refuse(str(error), args)
    except typer.TyperException as error:
        usage = f"loopguard {args[0]} --help" if args and args[0] in COMMANDS else "loopguard --help"
        return _refuse(f"{error.format_message().rstrip('.')}. See `{usage}`", args)
    except typer.Abort:
        return 130
    except SystemExit as ending:  # typer exits by itself after completion, and with 1 when `| head` closes the pipe
        return 0 if isinstance(ending.__context__, BrokenPipeError) else int(ending.code or 0)
    except OSError as error:
        return _refuse(
            f"{error.filename or 'a file'}: {error.strerror}. Check its permissions and the free space", args
        )
    except Exception as error:
        return _refuse(own_fault(error, None), args)


def _refuse(message: str, args: list[str]) -> int:
    ended = stop("error", message)
    print(*card(ended, RunState(), None), sep="\n", file=sys.stderr)
    if args[:1] in (["run"], ["resume"]) and "--json" in (args[: args.index("--")] if "--" in args else args):
        print(json.dumps(summary(RunState(), ended=ended)))
    return ended.exit_code
