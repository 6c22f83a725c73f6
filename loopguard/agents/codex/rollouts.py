"""Find rollouts in a home that other agents may share, and tell whose they are."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loopguard.agents.tail import MAX_ROW
from loopguard.core.events import Json
from loopguard.metering.fields import parse, table, text

_DAY = 86400


class NewRollouts:
    """The rollouts that appear under one `CODEX_HOME` from now on."""

    def __init__(self, home: Path) -> None:
        self._root = home / "sessions"
        self._seen = set(self._recent())
        self._owners: dict[str, set[str]] = {}

    def belonging_to(self, threads: set[str]) -> list[str]:
        """The new rollouts that belong to these threads: subagents, reviewers and the like."""
        for path in self._recent():
            if path not in self._seen and (opening := opening_of(path)):
                self._seen.add(path)
                self._owners[path] = {text(opening.get(key)) for key in ("session_id", "parent_thread_id")} - {""}
        return [path for path, owners in self._owners.items() if owners & threads]

    def written_in(self, folder: str, since: float) -> list[str]:
        """The rollouts of `codex exec` in `folder` that were written to after a wall time. It reads the whole tree."""
        found = []
        for path in map(str, self._root.glob("*/*/*/rollout-*.jsonl")):
            with suppress(OSError):
                opening = opening_of(path) if os.stat(path).st_mtime >= since else {}
                if opening.get("originator") == "codex_exec" and os.path.realpath(text(opening.get("cwd"))) == folder:
                    found.append(path)
        return found

    def _recent(self) -> Iterator[str]:
        for days in (-1, 0, 1):  # folders go by the agent's own time zone
            folder = self._root / time.strftime("%Y/%m/%d", time.gmtime(time.time() + days * _DAY))
            with suppress(OSError):
                yield from (f"{folder}/{name}" for name in os.listdir(folder))


def opening_of(path: str) -> Json:
    """What a rollout's first row says of its thread; empty until that is written."""
    try:
        with open(path, "rb") as file:
            return table(parse(file.readline(MAX_ROW)), "payload")
    except (OSError, ValueError):
        return {}


def subagent_rollouts(path: Path) -> list[Path]:
    """The rollouts of the threads that a finished one started."""
    if not path.name.startswith("rollout-") or not (thread := opening_of(str(path)).get("id")):
        return []
    home = next((folder for folder in path.absolute().parents[:4] if folder.name == "sessions"), None)
    others = home.glob("*/*/*/rollout-*.jsonl") if home else path.parent.glob("rollout-*.jsonl")
    later = sorted(other for other in others if other.name > path.name)  # the names begin with the time
    return [other for other in later if opening_of(str(other)).get("session_id") == thread]


def held_open_by(pid: int) -> list[str]:
    """The rollouts that a process is writing, or the real program under npm's wrapper."""
    import psutil

    try:
        process = psutil.Process(pid)
        files = [file for member in (process, *process.children()) for file in member.open_files()]
    except psutil.Error:
        return []
    written = (file.path for file in files if getattr(file, "mode", "a") != "r")
    return [path for path in written if os.path.basename(path).startswith("rollout-") and path.endswith(".jsonl")]
