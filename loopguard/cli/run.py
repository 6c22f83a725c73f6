"""`loopguard run` and `resume`: the loop."""

import os
from tempfile import TemporaryFile
from typing import Annotated

import typer

from loopguard.cli import starting
from loopguard.cli.common import DEFAULT_JOB, JobName, argument, job_here, switch
from loopguard.cli.flags import SettingsRequest, take_ask_via, with_settings_flags
from loopguard.errors import UsageError
from loopguard.store.latest import Start, load_start
from loopguard.supervisor.task import Invocation

RUN_EPILOG = r"""Examples:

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

_Detach = Annotated[
    bool, switch("--detach", help="Go on in the background. Returns once the run has begun or was refused.")
]
_AsJson = Annotated[bool, switch("--json", help="Print one JSON object on stdout at the end.")]
_Quiet = Annotated[bool, switch("--quiet", help="Log the output, and speak only of a failure.")]


@with_settings_flags
def run(
    request: SettingsRequest,
    command: Annotated[list[str] | None, argument("CMD")] = None,
    name: JobName = DEFAULT_JOB,
    detach: _Detach = False,
    once: Annotated[bool, switch("--once", help="One cycle, in the place of `timeout`.")] = False,
    fresh: Annotated[bool, switch("--fresh", help="Start a new run, whatever the last one left.")] = False,
    as_json: _AsJson = False,
    quiet: _Quiet = False,
) -> None:
    """Run a command again and again, until the work is shown to be done or a cap says stop.

    The command runs through no shell.
    """
    if not command:
        raise UsageError("no command was given. Put it after --, as in: loopguard run -- claude -p 'Fix the tests'")

    start = Start(command, request.config, dict(request.flags), list(request.sets), as_json, quiet)
    invocation = Invocation(start, name, request.ask_via, fresh, once)
    raise typer.Exit(starting.detach(invocation) if detach else starting.supervise(invocation))


def resume(
    name: JobName = DEFAULT_JOB, detach: _Detach = False, as_json: _AsJson = False, quiet: _Quiet = False
) -> None:
    """Run the job again, with the command, flags and prompt of its last start.

    The environment, the caps file and a prompt file are taken as they are now. --fresh and --detach are not repeated.
    """
    start = load_start(job_here(name))
    with TemporaryFile() if start.piped_prompt else open(os.devnull, "r+b") as prompt:
        prompt.write(os.fsencode(start.piped_prompt))
        prompt.seek(0)
        os.dup2(prompt.fileno(), 0)
    start = start._replace(as_json=as_json or start.as_json, quiet=quiet or start.quiet, piped_prompt="")
    invocation = Invocation(start, name, take_ask_via())
    raise typer.Exit(starting.detach(invocation) if detach else starting.supervise(invocation))
