"""Commands that control or end loopguard from inside the loop. `files` guards its files, and `kills` its name."""

import os

from loopguard.gate.disk import Disk
from loopguard.gate.rules.table import hold
from loopguard.gate.verdict import Held
from loopguard.shell.model import SUPERVISOR, Command

RULES = [
    hold(
        "steers loopguard, which only a person may do",
        """
        loopguard approve|deny|answer|tell|stop|run|resume|init
        systemctl stop|kill|set-property|freeze ... *loopguard*
        git update-ref ... refs/loopguard/*
        pip|pipx uninstall ... loopguard*
        uv pip|tool uninstall ... loopguard*
        """,
        "decision",
    ),
    hold(
        "starts an agent with its hooks off, outside the gate",
        """
        claude --bare|--safe-mode|--settings=*disableAllHooks*true*
        codex --disable=hooks|-c=features.hooks=false|--config=features.hooks=false
        """,
        "decision",
    ),
]


def _kill(command: Command, disk: Disk) -> None:
    args = command.args
    if command.scope.in_container or args[:1] in (["-0"], ["-l"]):
        return
    own_id = str(os.getpid()) if disk.places.project else None
    if any(SUPERVISOR in word or word == own_id for word in args):
        raise Held("it signals loopguard or the agent that it runs", "decision")
    if "-1" in args[1:]:
        raise Held("it signals every process of this user, loopguard among them", "decision")


def _claude(command: Command, disk: Disk) -> None:
    if command.scope.variables.get("CLAUDE_CODE_SIMPLE"):
        raise Held("CLAUDE_CODE_SIMPLE starts an agent with its hooks off, outside the gate", "decision")


CHECKS = {"kill": _kill, "claude": _claude}
