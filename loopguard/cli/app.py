"""The command line: its commands, and the one place where an error becomes a message and exit 125."""

import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from loopguard.cli.help import Command, Group
from loopguard.errors import UsageError

# Each command's module and its heading in the help.
COMMANDS = {
    "run": ("run", "Supervise"),
    "ask": ("ask", "Supervise"),
    "init": ("init", "Set up"),
    "config": ("config", "Set up"),
    "doctor": ("doctor", "Set up"),
    "replay": ("replay", "Supervise"),
    "status": ("status", "Look at a job"),
    "logs": ("logs", "Look at a job"),
    "report": ("report", "Look at a job"),
    "stop": ("steer", "Steer a job"),
    "approve": ("steer", "Steer a job"),
    "deny": ("steer", "Steer a job"),
    "answer": ("steer", "Steer a job"),
}
_TAKE_A_COMMAND = ("run", "ask")


def main(args: list[str]) -> int:
    """Run a command line, and return the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr: the locale may lack a user's characters
    try:
        code = build(args[0] if args else None)(args or ["--help"], prog_name="loopguard", standalone_mode=False)
    except UsageError as error:
        return _refuse(str(error), args)
    except typer.TyperException as error:
        usage = f"loopguard {args[0]} --help" if args and args[0] in COMMANDS else "loopguard --help"
        return _refuse(f"{error.format_message().rstrip('.')}. See `{usage}`", args)
    except BrokenPipeError:  # as under `| head`
        return 0
    except OSError as error:
        return _refuse(
            f"{error.filename or 'a file'}: {error.strerror}. Check its permissions and the free space", args
        )
    except Exception as error:
        from loopguard.supervisor.ending import own_fault

        return _refuse(own_fault(error, None), args)
    return code if isinstance(code, int) else 0


def build(wanted: str | None) -> typer.Typer:
    """The application. If a command is `wanted`, no other is loaded."""
    app = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode="rich", add_completion=wanted not in COMMANDS)
    app.callback(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})(_about)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        module_name, heading = COMMANDS[name]
        module = import_module(f"loopguard.cli.{module_name}")
        app.command(
            name,
            cls=Command,
            epilog=getattr(module, "EPILOG", None),
            rich_help_panel=heading,
            context_settings={"allow_interspersed_args": name not in _TAKE_A_COMMAND},
        )(getattr(module, name))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        import loopguard

        print(f"loopguard {loopguard.__version__}")
        raise typer.Exit


def _about(
    _version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Five caps (turns, time, memory, stagnation, cost) and a human gate around an agent's loop.

    Start with `loopguard init`. `loopguard run --help` has the caps, examples and the exit codes.
    """


def _refuse(message: str, args: list[str]) -> int:
    import json

    from loopguard.core.reasons import stop
    from loopguard.core.state import RunState
    from loopguard.views.card import card
    from loopguard.views.summary import summary

    ended = stop("error", message)
    print(*card(ended, RunState(), None), sep="\n", file=sys.stderr)
    if args[:1] == ["run"] and "--json" in (args[: args.index("--")] if "--" in args else args):
        print(json.dumps(summary(RunState(), ended=ended)))
    return ended.exit_code
