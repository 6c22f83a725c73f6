"""From the command line of `run` or `resume` to a supervised run in this process."""

from pathlib import Path
from typing import TYPE_CHECKING

from loopguard.cli.flags import SettingsRequest
from loopguard.contain.own_process import hide
from loopguard.settings import Loaded, flag_names
from loopguard.settings.topic import VARIABLE
from loopguard.supervisor.job import Invocation, Supervisor

if TYPE_CHECKING:
    from loopguard.supervisor.person.detaching import Detachment

# Agents and other programs have flags of these names too.
_COMMON_FLAGS = {"--json", "--quiet", "--config", "--name", "--agent", "--prompt", "--set", "--target", "--progress"}
_CONTAINER_FLAGS = {"--memory", "--cpus", "--read-only", "--tmpfs", "--timeout", "--detach"}
_NOT_UNDER_ONCE = (
    "turns",
    "stagnation",
    "progress",
    "done",
    "target",
    "until",
    "plan",
    "pause",
    "stay_stopped",
    "fallback",
)
_TOPIC_IS_LOST = (
    f"this job was started with {VARIABLE}, which is not stored and is not set now. No question reaches your phone, "
    "and no reply from there is seen, until you resume with it set"
)


def supervise(invocation: Invocation, detachment: "Detachment | None" = None) -> int:
    """Run the job in this process."""
    start, ask_via, once = invocation.start, invocation.ask_via, invocation.once
    if ask_via:
        start = start._replace(had_topic_variable=True)

    def load(folder: Path) -> Loaded:
        loaded = SettingsRequest(start.config, start.flags, start.sets, ask_via).load(folder)
        hide([ask_via, loaded.settings.ask_via or ""])
        unused = [key for key in _NOT_UNDER_ONCE if once and loaded.sources.get(key) == "flag"]
        in_vain = [f"--once is one cycle with no check, so {key} has no effect" for key in unused]
        lost = [_TOPIC_IS_LOST] if start.had_topic_variable and not (ask_via or loaded.settings.ask_via) else []
        loaded = loaded._replace(warnings=(*loaded.warnings, *in_vain, *lost, *_stray_flags(start.command)))
        return loaded.for_an_absent_user() if detachment else loaded

    return Supervisor(invocation._replace(start=start), load, detachment).run()


def _stray_flags(command: list[str]) -> list[str]:
    ours = flag_names() - _COMMON_FLAGS - (_CONTAINER_FLAGS if {"docker", "podman"} & set(command[:2]) else set())
    stray = dict.fromkeys(flag for word in command if (flag := word.partition("=")[0]) in ours)
    return [
        f"{flag} went to the command, not to loopguard. If it is meant for loopguard, put it before --"
        for flag in stray
    ]
