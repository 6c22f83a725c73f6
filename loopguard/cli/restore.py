"""`loopguard restore`: put a checkpoint's files back."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from loopguard.cli.checkpoint_names import in_folder, named, timeline_of
from loopguard.cli.looking import run_here, show
from loopguard.cli.options import name_option, run_option
from loopguard.core.changes import first_few
from loopguard.core.events import RunStarted
from loopguard.core.text.words import plural
from loopguard.errors import UsageError
from loopguard.project.git import GitError
from loopguard.store.journal import Reader
from loopguard.store.latest import latest_run
from loopguard.store.places import RunFolder, state_root
from loopguard.supervisor import crash
from loopguard.views.narration import note
from loopguard.views.text import printable
from loopguard.workspace import restore as restoring
from loopguard.workspace.repository import OWN_COMMIT, checked_out_in
from loopguard.workspace.sharing import Occupant, occupying
from loopguard.workspace.timeline import Checkpoint, Timeline
from loopguard.workspace.worktree import Worktree

_FILES_LISTED = 40


@click.argument("target", metavar="N|best|lost|undo")
@click.argument("paths", nargs=-1, metavar="[-- PATH...]")
@run_option
@name_option
def restore(target: str, paths: tuple[str, ...], run_id: str | None, name: str) -> int:
    """Put a checkpoint's files back, after saving what they replace. 0 is the baseline.

    Only files that the run changed are touched, and neither HEAD nor the index. `lost` brings back the untracked files
    and uncommitted edits of yours that the run deleted. `undo` takes the last restore back.
    """
    run = run_here(name, run_id, with_cycles=True)
    state = Reader(run.journal).fold()
    started = state.started
    assert started is not None
    if started.worktree and not os.path.isdir(started.worktree):
        raise UsageError(
            f"the worktree {started.worktree} has been removed. "
            f"To get cycle N's work into your checkout: loopguard diff 0 N --run {run.id} | git apply"
        )
    with timeline_of(run, state) as timeline, _alone_in(run, named(timeline, state, "last").folder):
        timeline.reload()
        if run == latest_run(run.job, loops_only=True):
            crash.end_leftovers(run.job)
            crash.save_cut_off_cycle(run, state, timeline)
        last = named(timeline, state, "last")
        only = in_folder(paths, last.folder, state)
        if target == "lost":
            outcome = restoring.bring_back(timeline, only)
        else:
            checkpoint = _last_restore(timeline) if target == "undo" else named(timeline, state, target)
            outcome = restoring.restore(timeline, checkpoint, only)
            _warn_of_other_branch(timeline, checkpoint, outcome)
            if checkpoint.is_whole and not only:
                _tell_of_late_changes(timeline, checkpoint)
        show(map(printable, _report_lines(outcome, restoring.edited_since(timeline, outcome), run)))
        if started.worktree and outcome.saved:
            _commit_to_branch(run, started, target, timeline)
    for path, why in sorted(outcome.skipped.items()):
        print(note(printable(f"not restored: {path}: {why}")), file=sys.stderr)
    return 1 if outcome.skipped else 0


@contextmanager
def _alone_in(run: RunFolder, folder: str) -> Iterator[None]:
    if not os.path.isdir(folder):
        raise UsageError(f"the job's folder {folder} is gone. Make it again, empty if need be, and repeat this")
    with ExitStack() as stack:
        if not (lock := run.job.try_lock()):
            raise UsageError("the job is running, and would work on what is put back. End it with `loopguard stop`")
        stack.enter_context(lock)
        if rival := stack.enter_context(occupying(state_root(), Occupant(folder, "restore", puts_back=True))):
            raise UsageError(f"the job {rival.name} is working in {rival.folder}. Let it end, or stop it")
        yield


def _commit_to_branch(run: RunFolder, started: RunStarted, target: str, timeline: Timeline) -> None:
    """The user takes a worktree's work by merging its branch, so that must hold what was restored."""
    job, run_program = run.job, timeline.store.run_program
    worktree = Worktree(run_program, Path(started.folder), started.name, job.worktree, job.path)
    try:
        worktree.commit_restored(f"The files after `loopguard restore {target}`\n\n{OWN_COMMIT}{run.id}\n")
    except (GitError, OSError) as error:
        raise UsageError(f"the files are restored, but not on {worktree.branch}: {error}. Commit them there") from None
    show([f"The branch {worktree.branch} has them too."])


def _last_restore(timeline: Timeline) -> Checkpoint:
    if not timeline.restores:
        raise UsageError(f"nothing was restored from run {timeline.run_id}. For another run, pass --run ID")
    return timeline.restores[-1]


def _warn_of_other_branch(timeline: Timeline, checkpoint: Checkpoint, outcome: restoring.Restored) -> None:
    now = (
        checked_out_in(checkpoint.folder, timeline.store.run_program)
        if outcome.saved and checkpoint.checked_out
        else None
    )
    if now not in (None, checkpoint.checked_out):
        warning = f"warning: checkpoint {checkpoint.name} was taken on {checkpoint.checked_out}, and you are on {now}"
        print(note(printable(warning)), file=sys.stderr)


def _tell_of_late_changes(timeline: Timeline, checkpoint: Checkpoint) -> None:
    whole = timeline.whole
    late = {path for later in whole[whole.index(checkpoint) + 1 :] for path in later.changed_after_crash}
    if paths := sorted(late - timeline.changed_by_run(checkpoint).keys()):
        text = f"these changed after the crash, so they stay unless you name them: {first_few(paths)}"
        print(note(printable(text)), file=sys.stderr)


def _report_lines(outcome: restoring.Restored, edited: list[str], run: RunFolder) -> Iterator[str]:
    if outcome.saved is None:
        if not outcome.skipped:
            yield "Nothing to restore: no file that the run changed differs from that checkpoint."
        return
    files = [f"  {change.letter} {change.path}" for change in outcome.changes if change.letter]
    yield f"Restored {plural(len(files), 'file')} in {outcome.saved.folder}:"
    yield from files[:_FILES_LISTED]
    if len(files) > _FILES_LISTED:
        yield f"  and {len(files) - _FILES_LISTED:,} more"
    if edited:
        yield f"This replaced edits that were made after the run: {first_few(edited)}."
    yield f"What was there is saved as {outcome.saved.name}. To take this back: loopguard restore undo --run {run.id}"
