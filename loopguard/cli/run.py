"""`loopguard run`: the loop."""

import click

from loopguard.cli.flags import SettingsRequest, with_settings_flags
from loopguard.cli.options import detach_option, name_option
from loopguard.cli.starting import supervise
from loopguard.errors import UsageError
from loopguard.store.last_start import Start
from loopguard.supervisor.job import Invocation

EPILOG = r"""Examples:

  loopguard run --done 'pytest -q' --protect tests \
    -- claude -p 'Fix the failing tests' --allowedTools Bash,Edit,Write

  loopguard run --progress ./count.sh --target 48 --cost 5 --prompt TASK.md \
    -- codex exec --sandbox workspace-write

  loopguard run --once --timeout 90s --memory 2G -- ./agent.py

Exit codes:

  0  done                              75        try later
  1  failed                            124       time
  2  turns, stagnation, repeat,        125       bad settings, or no measure
     steps, pids or disk               126, 127  the command cannot run
  3  a person is needed                137       memory
  4  cost                              128+n     signal n
"""


@click.argument("words", nargs=-1, metavar="-- CMD...")
@name_option
@detach_option
@click.option("--once", is_flag=True, help="One cycle, in the place of `timeout`.")
@click.option("--fresh", is_flag=True, help="Start a new run, whatever the last one left.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout at the end.")
@click.option("--quiet", is_flag=True, help="Log the output, and speak only of a failure.")
@with_settings_flags
def run(
    words: tuple[str, ...],
    name: str,
    detach: bool,
    once: bool,
    fresh: bool,
    as_json: bool,
    quiet: bool,
    request: SettingsRequest,
) -> int:
    """Run a command again and again, until the work is shown to be done or a cap says stop.

    The command runs through no shell.
    """
    command = list(words)
    if not command:
        raise UsageError("no command was given. Put it after --, as in: loopguard run -- claude -p 'Fix the tests'")

    start = Start(command, request.config, dict(request.flags), list(request.sets), as_json, quiet)
    invocation = Invocation(start, name, request.ask_via, fresh, once)
    if detach:
        from loopguard.cli import detached

        return detached.detach(invocation)
    return supervise(invocation)
