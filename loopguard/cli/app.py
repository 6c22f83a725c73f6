"""The command line: its commands, and the one place where an error becomes a message and exit 125."""

import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import typer

import loopguard
from loopguard.cli.common import switch
from loopguard.cli.flags import for_typer
from loopguard.core.events import stop
from loopguard.core.state import RunState
from loopguard.errors import UsageError, own_fault
from loopguard.views.card import card, summary

_SUPERVISE, _SET_UP, _LOOK, _STEER = "Supervise", "Set up", "Look at a job", "Steer a job"
# Flags after the command's first word are the command's own.
_TAKES_A_COMMAND: dict[str, Any] = {
    "context_settings": {"allow_interspersed_args": False},
    "options_metavar": "[OPTIONS] --",
}
# typer's own switches default to None, and it would load pydantic to read that.
_OWN_SWITCHES: dict[str, Any] = dict.fromkeys(("help", "install_completion", "show_completion"), False)


class _Command(NamedTuple):
    """A module of `cli` has it as a function of the same name, and may end its help with NAME_EPILOG."""

    module: str
    panel: str
    options: Mapping[str, Any] = {}


COMMANDS = {
    "run": _Command("run", _SUPERVISE, _TAKES_A_COMMAND),
    "resume": _Command("run", _SUPERVISE),
    "ask": _Command("steer", _SUPERVISE, _TAKES_A_COMMAND),
    "replay": _Command("replay", _SUPERVISE),
    "init": _Command("setup", _SET_UP),
    "config": _Command("setup", _SET_UP),
    "doctor": _Command("setup", _SET_UP),
    "status": _Command("watch", _LOOK),
    "logs": _Command("watch", _LOOK),
    "report": _Command("report", _LOOK),
    "spend": _Command("report", _LOOK),
    "diff": _Command("checkpoints", _LOOK, {"options_metavar": "[OPTIONS] [A [B]]"}),
    "restore": _Command("checkpoints", _STEER),
    "merge": _Command("merge", _STEER),
    "clean": _Command("merge", _STEER),
    "stop": _Command("steer", _STEER),
    "approve": _Command("steer", _STEER),
    "deny": _Command("steer", _STEER),
    "answer": _Command("steer", _STEER),
    "tell": _Command("steer", _STEER),
    "skip": _Command("steer", _STEER),
}


def application(names: Iterable[str], args: Sequence[str] | None = None) -> typer.Typer:
    """The program with these commands. The others' modules are not loaded. `args` follow the one command's name."""
    defaults = _OWN_SWITCHES | dict.fromkeys(COMMANDS, _OWN_SWITCHES)
    app = typer.Typer(context_settings={"help_option_names": ["-h", "--help"], "default_map": defaults})
    app.callback(invoke_without_command=True)(program)
    for name in names:
        command = COMMANDS[name]
        module = import_module(f"loopguard.cli.{command.module}")
        epilog = getattr(module, f"{name.upper()}_EPILOG", None)
        function = for_typer(getattr(module, name), args)
        app.command(rich_help_panel=command.panel, epilog=epilog, **command.options)(function)
    return app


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
    named = args[0] if args and args[0] in COMMANDS else None
    try:
        app = application([named], args[1:]) if named else application(COMMANDS)
        # In standalone mode typer would exit with 2 for a wrong flag, and here 2 means that a cap was reached.
        code = app(args, prog_name="loopguard", standalone_mode=False) or 0
        if code == 1 and args[0] in ("--install-completion", "--show-completion"):  # typer does not know the shell
            raise UsageError("there is no completion for this shell. Type the command in bash, zsh or fish")
        return code
    except UsageError as error:
        return _refuse(str(error), args)
    except typer.TyperException as error:
        usage = f"loopguard {named} --help" if named else "loopguard --help"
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
