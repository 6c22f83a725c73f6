"""Commands that control or end loopguard from inside the loop. Its files are guarded in `files`."""

import os
import re

from loopguard.gate.disk import Disk
from loopguard.gate.rules.table import hold
from loopguard.gate.verdict import Held
from loopguard.shell.model import SUPERVISOR, Command
from loopguard.shell.options import Options

RULES = [
    hold(
        "steers loopguard, which only a person may do",
        """
        loopguard approve|deny|answer|stop|run|init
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


def _kill_by_name(command: Command, disk: Disk) -> None:
    options = Options(command.args, "-u -U -P -g -s --signal --user")
    if command.scope.in_container or options.has("-0 -P"):
        return
    if options.has("-u -U --user") and not options.operands:
        raise Held(f"{command.program} signals every process of a user, loopguard among them", "decision")
    for pattern in options.operands:
        # loopguard's processes are Python's; a pattern with more in it, such as `python app.py`, spares them.
        if "loopguard" in pattern or re.fullmatch(r"python[\d.]*|\.\*?", pattern):
            raise Held(f"{command.program} {pattern} would signal loopguard too", "decision")


def _claude(command: Command, disk: Disk) -> None:
    if command.scope.variables.get("CLAUDE_CODE_SIMPLE"):
        raise Held("CLAUDE_CODE_SIMPLE starts an agent with its hooks off, outside the gate", "decision")


CHECKS = {"kill": _kill, "pkill killall": _kill_by_name, "claude": _claude}
