"""Running a review, or a check on the user's own versions of some files, with no trace, also after a crash."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from loopguard.core.events import Asked
from loopguard.core.words import first_few, with_reasons
from loopguard.paths import is_within
from loopguard.project.git import GitError
from loopguard.store.places import RunFolder
from loopguard.supervisor.checkpointing import Checkpointer, output_files
from loopguard.supervisor.context import RunContext
from loopguard.workspace.objects import Change
from loopguard.workspace.protection import released
from loopguard.workspace.protection.kept import Kept
from loopguard.workspace.protection.trial import FolderTrial
from loopguard.workspace.protection.users_files import CheckWrites
from loopguard.workspace.scanner import NamedFiles, OwnFiles, Scanner, TooManyFiles
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.store import Store


class CannotSwap(Exception):
    """The user's versions cannot be put in place. The message says why."""


@contextmanager
def users_versions(
    context: RunContext, checkpointer: Checkpointer, versions: Snapshot, swapped: list[str]
) -> Iterator[None]:
    """Meanwhile these absolute paths are as in `versions`. One that is not in there is set aside."""
    present = NamedFiles(checkpointer.store).take(swapped)
    for path in swapped:
        if any(entry and entry.is_folder for entry in (versions.get(path), present.get(path))):
            raise CannotSwap(f"{path} is a folder in only one of the two versions")
    with _trial(context, checkpointer, "the check with your own tests", versions, present, swapped):
        yield


@contextmanager
def reviewed(context: RunContext, checkpointer: Checkpointer) -> Iterator[Snapshot | None]:
    """Yield the folder as it is. What changes in it meanwhile is put back."""
    nothing = Snapshot.empty(checkpointer.store, "/")
    with _trial(context, checkpointer, "the review", nothing, nothing, []) as whole:
        yield whole


@contextmanager
def _trial(
    context: RunContext, checkpointer: Checkpointer, name: str, versions: Snapshot, present: Snapshot, paths: list[str]
) -> Iterator[Snapshot | None]:
    scanner = checkpointer.new_scanner()
    whole = whole_folder(scanner)
    job, folder = context.run.job.path, os.path.realpath(context.task.folder)
    outputs = [f"{folder}/{path}" for path in checkpointer.written_by_check]
    trial = FolderTrial(job, versions, present, whole, folder, paths, outputs, checkpointer.own_files, name)
    try:
        if skipped := trial.swap_in():
            raise CannotSwap(with_reasons(skipped))
        checkpointer.store.release()
        yield whole
    finally:
        trial.swap_back()
        _erase(trial, _traces(trial, scanner, context.warn), context.run, context.warn)


def finish_after_crash(run: RunFolder, store: Store, warn: Callable[[str], object]) -> Asked | None:
    """Undo a trial that a crash cut off. In the user's own checkout, what else has changed since may be their work."""
    job = run.job
    released.migrate_users_tests(job.path, store, CheckWrites(job.path))
    if (trial := FolderTrial.cut_off(job.path, store)) is None:
        return None
    if not os.path.isdir(trial.folder):
        trial.end()
        return None
    trial.swap_back()
    scanner = Scanner(trial.folder, trial.versions.store, OwnFiles(frozenset(trial.own_files), output_files()))
    traces = _traces(trial, scanner, warn)
    unexplained = _unexplained(trial, traces)
    is_worktree = is_within(trial.folder, os.path.realpath(job.worktree))
    if is_worktree or not unexplained:
        _erase(trial, traces, run, warn)
        return None
    kept = _keep_earlier_versions(trial, unexplained, run)
    trial.end()
    text = (
        f"loopguard died during {trial.name}, and these files are not as "
        f"they were before it: {_names(trial, unexplained)}. loopguard cannot tell whose doing that is, so it has "
        "left them, and keeps the earlier versions"
    )
    return Asked("decision", text, "unclear_change", kept=str(kept.path))


def whole_folder(scanner: Scanner | None) -> Snapshot | None:
    with suppress(GitError, OSError, TooManyFiles):
        return scanner.take() if scanner else None
    return None


def _traces(trial: FolderTrial, scanner: Scanner | None, warn: Callable[[str], object]) -> list[Change]:
    now = trial.whole and whole_folder(scanner)
    if now is None:
        warn(f"this folder cannot be saved whole, so what {trial.name} wrote in it stays")
    return trial.traces(now)


def _erase(trial: FolderTrial, traces: list[Change], run: RunFolder, warn: Callable[[str], object]) -> None:
    """End the trial. A file that changed meanwhile may be the user's work, so that version is kept and named."""
    if unexplained := _unexplained(trial, traces):
        kept = Kept.new(run.kept / "last-check", trial.folder)
        kept.set_aside({change.path: "changed" if change.new else "deleted" for change in unexplained})
        names = _names(trial, unexplained)
        warn(f"what changed during {trial.name} is put back: {names}. The changes are in {kept.path}")
    skipped = trial.erase([change for change in traces if _has_copies(change)])
    if stuck := [change for change in traces if change.path in skipped]:
        kept = _keep_earlier_versions(trial, stuck, run)
        warn(f"not put back: {with_reasons(skipped)}. The earlier versions are in {kept.path}")
    if large := [change for change in traces if not _has_copies(change)]:
        warn(f"too large to put back after {trial.name}: {_names(trial, large)}")
    trial.end()


def _keep_earlier_versions(trial: FolderTrial, changes: list[Change], run: RunFolder) -> Kept:
    earlier = {change.path: change.old for change in changes if change.letter}
    kept = Kept.new(run.kept / "before-last-check", trial.folder)
    kept.set_aside_from(trial.replaced.with_changes(earlier), earlier)
    return kept


def _unexplained(trial: FolderTrial, traces: list[Change]) -> list[Change]:
    """The changed files that can be put back, and that the check is not known to write."""
    outputs = set(trial.outputs).difference(trial.swapped)
    return [change for change in traces if change.letter and change.path not in outputs and _has_copies(change)]


def _has_copies(change: Change) -> bool:
    return not any(entry and entry.is_left_out for entry in (change.old, change.new))


def _names(trial: FolderTrial, changes: list[Change]) -> str:
    return first_few([os.path.relpath(change.path, trial.folder) for change in changes])
