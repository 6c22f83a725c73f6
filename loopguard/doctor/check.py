"""Whether the programs of `progress` and `done` are there. The commands themselves are not run."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from loopguard.checks.definition import define
from loopguard.checks.tools.launchers import CHECKING_PROGRAMS
from loopguard.contain import Helpers
from loopguard.doctor.finding import Finding
from loopguard.settings import Settings

_PROGRAM = (
    rf"(?:^|[;&|(])\s*(?:\w+=\S*\s+)*((?:[\w./-]*/)?{CHECKING_PROGRAMS})(?![\w./-])(?: +-m +({CHECKING_PROGRAMS})\b)?"
)
_FINDS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
_SETS_ITS_OWN_PATH = r"(?<!\w)(?:cd|source|activate|PATH=)|^\. "
_CURE = "Install it, or give the program's full path: under cron, PATH is short"


def programs(where: Path, settings: Settings) -> Iterator[Finding]:
    """A finding for each check that names a known program."""
    for key, command in (("progress", settings.progress), ("done", settings.done)):
        if command is None or re.search(_SETS_ITS_OWN_PATH, define(command, where).text):
            continue
        needed = re.findall(_PROGRAM, command)
        if lack := next(filter(None, (_lack(where, program, module) for program, module in needed)), None):
            yield Finding(key, "fault", f"{lack}. {_CURE}")
        elif needed:
            yield Finding(key, "ok", f"found {', '.join(module or program for program, module in needed)}")


def _lack(where: Path, program: str, module: str) -> str | None:
    path = shutil.which(os.path.join(where, program) if "/" in program else program)
    if path is None:
        return f"{program} is not found"
    if not module or "python" not in program:
        return None
    with Helpers() as helpers:
        finished = helpers.run([path, "-c", _FINDS_MODULE, module], cwd=str(where), timeout=30)
    return f"{path}: No module named {module}" if finished.code == 1 else None
