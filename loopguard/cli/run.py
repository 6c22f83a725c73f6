"""`loopguard run`: the loop."""

from pathlib import Path

import click

from loopguard.cli.flags import SettingsRequest, with_settings_flags
from loopguard.cli.options import name_option
from loopguard.errors import UsageError
from loopguard.settings import Loaded, flag_names
from loopguard.supervisor import job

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

# Agents and other programs have flags of these names too.
_COMMON_FLAGS = {"--json", "--quiet", "--config", "--name", "--agent", "--prompt", "--set", "--target", "--progress"}
_CONTAINER_FLAGS = {"--memory", "--cpus", "--read-only", "--tmpfs", "--timeout"}
_NOT_UNDER_ONCE = ("turns", "stagnation", "progress", "done", "target", "until", "pause", "stay_stopped")


@click.argument("words", nargs=-1, metavar="-- CMD...")
@name_option
@click.option("--once", is_flag=True, help="One cycle, in the place of `timeout`.")
@click.option("--fresh", is_flag=True, help="Start a new run, whatever the last one left.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout at the end.")
@click.option("--quiet", is_flag=True, help="Log the output, and speak only of a failure.")
@with_settings_flags
def run(
    words: tuple[str, ...], name: str, once: bool, fresh: bool, as_json: bool, quiet: bool, request: SettingsRequest
) -> int:
    """Run a command again and again, until the work is shown to be done or a cap says stop.

    The command runs through no shell.
    """
    command = list(words)
    if not command:
        raise UsageError("no command was given. Put it after --, as in: loopguard run -- claude -p 'Fix the tests'")

    def load(folder: Path) -> Loaded:
        loaded = request.load(folder)
        unused = [key for key in _NOT_UNDER_ONCE if once and loaded.sources.get(key) == "flag"]
        in_vain = [f"--once is one cycle with no check, so {key} has no effect" for key in unused]
        return loaded._replace(warnings=(*loaded.warnings, *in_vain, *_stray_flags(command)))

    return job.supervise(job.Request(command, load, name, as_json, quiet, fresh, once))


def _stray_flags(command: list[str]) -> list[str]:
    ours = flag_names() - _COMMON_FLAGS - (_CONTAINER_FLAGS if {"docker", "podman"} & set(command[:2]) else set())
    stray = dict.fromkeys(flag for word in command if (flag := word.partition("=")[0]) in ours)
    return [
        f"{flag} went to the command, not to loopguard. If it is meant for loopguard, put it before --"
        for flag in stray
    ]
