"""Holds the protected paths and the caps file to their baseline, and turns a change into a question."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from loopguard.core.events import Asked
from loopguard.core.words import shorten
from loopguard.store.places import RunFolder
from loopguard.supervisor.task import Task

if TYPE_CHECKING:
    from loopguard.checks.protection import Protection

_STORE = "protected"
_PATHS_NAMED = 8


def take_baseline(task: Task, run: RunFolder, last_check: Sequence[float]) -> "Protection | None":
    """Record the paths as the user has them now. `--once` with no caps file and no `protect` has none."""
    loaded = task.loaded
    if run.once and loaded.file is None and not loaded.settings.protect:
        return None
    from loopguard.checks.protection import Protection

    # /dev/null and a shell's <(...) are no files that an agent could change.
    pinned = [path for path in loaded.candidates if path.is_file() or not path.exists()]
    return Protection.record(
        task.folder, loaded.settings.protect, pinned, run.path / _STORE, task.own_files, last_check
    )


def stored_baseline(run: RunFolder) -> "Protection | None":
    """The baseline that an earlier process recorded."""
    from loopguard.checks.protection import Protection

    return Protection.load(run.path / _STORE)


def undo_tampering(protection: "Protection | None", run: RunFolder, cycle: int) -> Asked | None:
    """Put the user's versions back, and return the question if any had changed."""
    tampering = protection.restore(run.path / "kept" / f"cycle-{cycle}") if protection else None
    if tampering is None:
        return None
    text = (
        f"protected paths changed during cycle {cycle}, which is void: {first_few(tampering.changes)}. "
        "Your versions are back in place, and the changed ones are kept"
    )
    return Asked("decision", text, "tampering", kept=str(tampering.kept))


def first_few(paths: Sequence[str]) -> str:
    """A list of paths that fits in a message."""
    named = [shorten(path, 200) for path in paths[:_PATHS_NAMED]]
    more = len(paths) - len(named)
    return ", ".join([*named, f"and {more} more"] if more else named)
