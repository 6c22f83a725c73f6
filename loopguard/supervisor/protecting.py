"""Holds the protected paths and the caps file to their baseline, and turns a change into a question."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from loopguard.core.changes import first_few
from loopguard.core.events import Asked, Replied
from loopguard.core.programs import RunProgram
from loopguard.errors import UsageError
from loopguard.store.places import RunFolder
from loopguard.supervisor import unconfirmed_caps
from loopguard.supervisor.task import Task

if TYPE_CHECKING:
    from loopguard.workspace.protection.guard import Protection, Tampering

_STORE = "protected"


def take_baseline(
    task: Task, run: RunFolder, last_check: Sequence[float], own_files: Sequence[Path], run_program: RunProgram
) -> "Protection | None":
    """Record the paths as the user has them now. `--once` with no caps file and no `protect` has none."""
    loaded = task.loaded
    if run.once and loaded.file is None and not loaded.settings.protect:
        return None
    from loopguard.workspace.protection.guard import Protection

    # /dev/null and a shell's <(...) are no files that an agent could change.
    pinned = [path for path in loaded.candidates if path.is_file() or not path.exists()]
    if task.worktree:  # nothing is put back in the user's checkout
        pinned = list(map(task.worktree.counterpart, pinned))
    patterns = loaded.settings.protect
    return Protection.record(task.folder, patterns, pinned, run.path / _STORE, run_program, own_files, last_check)


def stored_baseline(run: RunFolder) -> "Protection | None":
    """The baseline that an earlier process recorded."""
    from loopguard.workspace.protection.guard import Protection

    return Protection.load(run.path / _STORE)


def undo(protection: "Protection", run: RunFolder, cycle: int) -> "Tampering | None":
    """Put the user's versions back, if any have changed."""
    return protection.restore(run.kept / f"cycle-{cycle}")


def about_tampering(tampering: "Tampering", cycle: int) -> Asked:
    """The question once the user's versions are back."""
    text = (
        f"protected paths changed during cycle {cycle}, which is void: {first_few(tampering.changes)}. "
        "Your versions are back in place, and the changed ones are kept"
    )
    return Asked("decision", text, "tampering", kept=str(tampering.kept))


def about_doubt(protection: "Protection", run: RunFolder, circumstance: str) -> Asked | None:
    """The question where protected paths differ and the user may have changed them. Nothing is touched."""
    changes = protection.changes()
    if not changes:
        return None
    if (earlier := protection.pinned_before()) is not None:
        unconfirmed_caps.remember(run.job, earlier)
    text = (
        f"{circumstance}, and protected paths are not as they were before it: {first_few(changes)}. "
        "loopguard cannot tell whose doing that is, so it has touched nothing"
    )
    return Asked("decision", text, "unclear_change")


def after_crash(run: RunFolder, cycle: int) -> Asked | None:
    """The question for a cycle that loopguard did not see to its end."""
    protection = stored_baseline(run)
    return about_doubt(protection, run, f"loopguard died during cycle {cycle}") if protection else None


def obey(run: RunFolder, cycle: int, asked: Asked, replied: Replied, run_program: RunProgram) -> None:
    """Do to the files what a person's reply says."""
    protection = stored_baseline(run) if asked.kept or asked.cause == "unclear_change" else None
    if protection is None:
        return
    if asked.kept and replied.reply == "approve":
        protection.accept(Path(asked.kept), run_program)
    elif asked.cause == "unclear_change":
        if replied.reply == "answer":
            raise UsageError("this question is about files, and needs `loopguard approve` or `loopguard deny [TEXT]`")
        if replied.reply == "deny":
            undo(protection, run, cycle)
        else:
            protection.take_as_they_are(run_program)
        unconfirmed_caps.forget(run.job)
