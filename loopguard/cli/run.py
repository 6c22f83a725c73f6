"""`loopguard run` and `resume`: start the loop, in this terminal or in the background.

Under `--detach` this process sends its `Invocation` over a socket, so that no argument shows in `ps` or passes through
systemd. The background process writes to temporary files until the run has begun or was refused. This one then prints
those, and exits.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated

import typer

from loopguard.cli.common import DEFAULT_JOB, JobName, argument, folder_of_job, job_here, switch
from loopguard.cli.flags import SettingsRequest, take_ask_via
from loopguard.contain.own_process import hide, logout_danger, way_past_logout
from loopguard.errors import UsageError
from loopguard.settings import KEYS, Loaded, flag_names
from loopguard.settings.names import flag_of
from loopguard.settings.topic import VARIABLE
from loopguard.store.latest import Start, load_start
from loopguard.supervisor.choices import job_name
from loopguard.supervisor.job import run_job
from loopguard.supervisor.task import Detachment, Invocation
from loopguard.suspension import starting_a_process

RUN_EPILOG = r"""Examples:

  loopguard run --task 'Add CSV export'

  loopguard run --done 'pytest -q' --protect tests \
    -- claude -p 'Fix the failing tests' --allowedTools Bash,Edit,Write

  loopguard run --progress ./count.sh --target 48 --cost 5 --prompt TASK.md \
    -- codex exec --sandbox workspace-write

  loopguard run --once --timeout 90s --memory 2G -- ./agent.py

Exit codes:

  0  done                              75        try later
  1  failed                            124       time
  2  turns, stagnation, review,        125       bad settings, or no measure
     repeat, steps, pids or disk       126, 127  the command cannot run
  3  a person is needed                137       memory
  4  cost                              128+n     signal n
"""

_SHORT_HELP = r"""Usage: loopguard run [OPTIONS] [-- CMD]

  loopguard run --task 'Add CSV export'     (after `loopguard init`)
  loopguard run --done 'pytest -q' --protect tests \
    -- claude -p 'Fix the failing tests' --allowedTools Bash,Edit,Write

Options:
  --task TEXT     Build one thing on a branch of its own, and review it.
{settings}
  --detach        Go on in the background.
  --once          One cycle, in the place of `timeout`.

`loopguard run --help` has every flag, the defaults and the exit codes."""
_EVERYDAY_KEYS = ("done", "plan", "prompt", "protect", "worktree", "turns", "timeout", "memory", "stagnation", "cost")


def _print_short_help(is_asked: bool) -> None:
    if is_asked:
        keys = (KEYS[name] for name in _EVERYDAY_KEYS)
        rows = (f"  {f'{flag_of(key.name)} {key.kind.metavar}':<16}{key.help}" for key in keys)
        print(_SHORT_HELP.format(settings="\n".join(rows)))
        raise typer.Exit


_Detach = Annotated[
    bool, switch("--detach", help="Go on in the background. Returns once the run has begun or was refused.")
]
_AsJson = Annotated[bool, switch("--json", help="Print one JSON object on stdout at the end.")]
_Quiet = Annotated[bool, switch("--quiet", help="Log the output, and speak only of a failure.")]


def run(
    request: SettingsRequest,
    command: Annotated[list[str] | None, argument("CMD")] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Build this on a branch of its own, with your tests kept and a review."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The job, where this folder has more than one.")
    ] = None,
    detach: _Detach = False,
    once: Annotated[bool, switch("--once", help="One cycle, in the place of `timeout`.")] = False,
    fresh: Annotated[bool, switch("--fresh", help="Start a new run, whatever the last one left.")] = False,
    as_json: _AsJson = False,
    quiet: _Quiet = False,
    short_help: Annotated[
        bool, typer.Option("-h", metavar="", is_eager=True, callback=_print_short_help, help="Show the everyday flags.")
    ] = False,
) -> None:
    """Run a command again and again, until the work is shown to be done or a cap says stop.

    The command runs through no shell. With none, it is the caps file's `command`.
    """
    if task is not None and not task.strip():
        raise UsageError("--task is empty. Say what to build, as in: loopguard run --task 'Add CSV export'")
    if task and "prompt" in request.flags:
        raise UsageError("--task and --prompt both give the prompt. Leave one out, or name the file in the task")
    if name is None:
        name = job_name(task) if task else DEFAULT_JOB
    folder, subfolder = request.place()
    os.chdir(folder)
    flags, sets = dict(request.flags), list(request.sets)
    start = Start(command or [], request.config, flags, sets, as_json, quiet, subfolder=subfolder, task=task)
    invocation = Invocation(start, name, request.ask_via, fresh, once)
    raise typer.Exit(_detach(invocation) if detach else _supervise(invocation))


def resume(
    name: JobName = DEFAULT_JOB, detach: _Detach = False, as_json: _AsJson = False, quiet: _Quiet = False
) -> None:
    """Run the job again, with the command, flags and prompt of its last start.

    The environment, the caps file and a prompt file are taken as they are now. --fresh and --detach are not repeated.
    """
    start = load_start(job_here(name))
    os.chdir(folder_of_job(name))
    with TemporaryFile() if start.piped_prompt else open(os.devnull, "r+b") as prompt:
        prompt.write(os.fsencode(start.piped_prompt))
        prompt.seek(0)
        os.dup2(prompt.fileno(), 0)
    start = start._replace(as_json=as_json or start.as_json, quiet=quiet or start.quiet, piped_prompt="")
    invocation = Invocation(start, name, take_ask_via(), is_resumed=True)
    raise typer.Exit(_detach(invocation) if detach else _supervise(invocation))


# Agents and other programs have flags of these names too, so finding one after -- is no sign of a mistake.
_COMMON_FLAGS = {
    *("--json", "--quiet", "--config", "--name", "--agent", "--prompt", "--set", "--target", "--progress"),
    *("--command", "--task"),
}
_CONTAINER_FLAGS = {"--memory", "--cpus", "--read-only", "--tmpfs", "--timeout", "--detach"}
_TOPIC_IS_LOST = (
    f"this job was started with {VARIABLE}, which is not stored and is not set now. No question reaches your phone, "
    "and no reply from there is seen, until you resume with it set"
)
_GREETING, _BEGUN = b"G", b"B"
_PROGRAM = "from loopguard.__main__ import main; from loopguard.cli.run import background; main(background)"


def _supervise(invocation: Invocation, detachment: Detachment | None = None) -> int:
    """Run the job in this process."""
    start, ask_via = invocation.start, invocation.ask_via
    if ask_via:
        start = start._replace(had_topic_variable=True)

    def load(folder: Path) -> Loaded:
        loaded = SettingsRequest(start.config, start.flags, start.sets, ask_via).load(folder, start.subfolder)
        if not (start.command or loaded.settings.command):
            raise UsageError(
                "no command was given. Put it after --, as in: loopguard run -- claude -p 'Fix the tests'. "
                "Or run `loopguard init`, which writes one for your agent into the caps file"
            )
        hide([ask_via, loaded.settings.ask_via or ""])
        lost = [_TOPIC_IS_LOST] if start.had_topic_variable and not (ask_via or loaded.settings.ask_via) else []
        loaded = loaded._replace(warnings=(*loaded.warnings, *lost, *_misplaced_flags(start.command)))
        return loaded.for_an_absent_user() if detachment else loaded

    return run_job(invocation._replace(start=start), load, detachment)


def _misplaced_flags(command: list[str]) -> list[str]:
    ours = flag_names() - _COMMON_FLAGS - (_CONTAINER_FLAGS if {"docker", "podman"} & set(command[:2]) else set())
    misplaced = dict.fromkeys(flag for word in command if (flag := word.partition("=")[0]) in ours)
    return [
        f"{flag} went to the command, not to loopguard. If it is meant for loopguard, put it before --"
        for flag in misplaced
    ]


def _detach(invocation: Invocation) -> int:
    """Start the run in the background. Return 0 once it has begun, or the code of its refusal."""
    way_out = way_past_logout()
    for prefix in ([way_out] if way_out else []) + [[]]:
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            code = _start_in_background(prefix, invocation, stdout, stderr)
            if code is None and prefix:
                continue  # systemd made no scope, so nothing has run
            for file, stream in ((stderr, sys.stderr), (stdout, sys.stdout)):
                file.seek(0)
                shutil.copyfileobj(file, stream.buffer)
            if code is not None:
                return code
    raise UsageError("the background process did not start. Run it without --detach to see why")


def background(args: list[str]) -> int:
    """Be the background process. The one argument is the socket's descriptor."""
    peer = socket.socket(fileno=int(args[0]))
    peer.set_inheritable(False)
    peer.sendall(_GREETING)
    with peer.makefile("rb") as lines:
        start, *rest = json.loads(lines.readline())

    def release() -> None:
        with peer, suppress(OSError):  # the run goes on, also if nobody waits for it any more
            peer.sendall(_BEGUN)

    return _supervise(Invocation(Start(*start), *rest), Detachment(release, logout_danger()))


def _start_in_background(prefix: list[str], invocation: Invocation, stdout: IO[bytes], stderr: IO[bytes]) -> int | None:
    """The code to exit with. None if the process never came up."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, starting_a_process():
            theirs.set_inheritable(True)
            python = [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}"]
            argv = [*prefix, *python, "-c", _PROGRAM, str(theirs.fileno())]
            # Other descriptors stay open too: `--prompt <(...)` is one.
            child = subprocess.Popen(argv, stdout=stdout, stderr=stderr, close_fds=False, start_new_session=True)
        try:
            if ours.recv(1) != _GREETING:
                child.wait()
                return None
            ours.sendall(json.dumps(invocation).encode() + b"\n")
            if ours.recv(1) == _BEGUN:
                return 0
        except ConnectionError:
            pass  # it has died, and its code says how
        except KeyboardInterrupt:
            child.send_signal(signal.SIGINT)
    code = child.wait()
    return code if code >= 0 else 128 - code
