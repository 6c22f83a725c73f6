"""`loopguard ask`: the gate, for a script inside a cycle."""

import os
import signal
import sys

import click

from loopguard.agents.hooks.commands import ask_the_gate
from loopguard.core.reasons import EXIT_CODES
from loopguard.errors import UsageError
from loopguard.views.text import printable


@click.argument("command", nargs=-1, metavar="-- CMD...")
def ask(command: tuple[str, ...]) -> int:
    """For scripts inside a cycle: run CMD only if the gate lets it. Exits with CMD's code, or 3."""
    if not command:
        raise UsageError("no command was given. Put it after --, as in: loopguard ask -- git push")
    if (refusal := ask_the_gate(list(command))) is not None:
        print(f"loopguard: {printable(refusal)}", file=sys.stderr)
        return EXIT_CODES["human"]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"loopguard: cannot run {printable(command[0])}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
