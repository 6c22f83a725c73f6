"""`loopguard diff` and `restore`: the run's checkpoints, by the names and paths that the user gives."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from loopguard.cli.common import (
    DEFAULT_JOB,
    JobName,
    RunId,
    argument,
    run_here,
    say,
    show,
    stdout_screen,
    switch,
    write,
)
from loopguard.contain import Helpers
from loopguard.core.events import RunStarted
from loopguard.core.state import RunState
from loopguard.core.words import first_few, plural
from loopguard.errors import UsageError
from loopguard.paths import is_within
from loopguard.project.git import Git, GitError
from loopguard.store.journal import Reader
from loopguard.store.latest import latest_run
from loopguard.store.places import RunFolder, state_root, working_folder
from loopguard.supervisor import crash
from loopguard.supervisor.checkpointing import finish_cut_off_trial, note_restore, save_cut_off_cycle
from loopguard.supervisor.person.steering import note_restored_branch
from loopguard.views import changes as view
from loopguard.views.text import printable
from loopguard.workspace import released
from loopguard.workspace import restore as restoring
from loopguard.workspace.diffs import between
from loopguard.workspace.history import Checkpoint, History
from loopguard.workspace.repository import OWN_COMMIT, Repository, head_of
from loopguard.workspace.sharing import Occupant, occupying
from loopguard.workspace.worktree import Worktree

_FILES_LISTED = 40


def diff(
    words: Annotated[list[str] | None, argument("-- PATH")] = None,
    stat: Annotated[bool, switch("--stat", help="Name the files and count their lines.")] = False,
    run_id: RunId = None,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Show the changes between two checkpoints: by default the baseline, 0, and the last.

    A checkpoint is a cycle's number, `best` or `last`. An ignored or secret file is shown only if it is a PATH.
    """
    names, paths = _split(words or [])
    run = run_here(name, run_id, with_cycles=True)
    state = Reader(run.journal).fold()
    with history_of(run, state) as history:
        old, new = (named(history, state, word) for word in (*names, *("0", "last")[len(names) :]))
        only = in_folder(paths, new.folder, state)
        files = between(history, old.name, new.name, patch=not stat, only=only)
        if len(names) < 2 and state.cycle and str(state.cycles) not in history.checkpoints:
            say(f"cycle {state.cycles} has no checkpoint yet, so its changes are not shown")
    if not files:
        say(f"no file differs between checkpoints {old.name} and {new.name}")
    elif stat:
        show(view.stat(files))
    elif screen := stdout_screen():
        show(view.coloured_patch(files, screen))
    else:
        write(os.fsencode(view.patch(files)))


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """The checkpoints and the paths. typer drops the `--` that sets them apart, so that is looked for here."""
    if "--" in sys.argv:
        count = len(words) - len(sys.argv[sys.argv.index("--") + 1 :])
    else:
        count = len(list(takewhile(lambda word: is_a_name(word) or not os.path.lexists(word), words)))
    if count > 2:
        raise UsageError("diff compares two checkpoints. Put paths after --, as in: loopguard diff 0 3 -- src")
    return words[:count], words[count:]


def restore(
    target: Annotated[str, argument("N|best|lost|undo")],
    paths: Annotated[list[str] | None, argument("-- PATH")] = None,
    run_id: RunId = None,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Put a checkpoint's files back, after saving what they replace. 0 is the baseline.

    Only files that the run changed are touched, and neither HEAD nor the index.
    `lost` brings back your untracked files and uncommitted edits that the run deleted.
    `undo` takes the last restore back.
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
    with history_of(run, state) as history, _alone_in(run, folder := named(history, state, "last").folder):
        history.reload()
        if run == latest_run(run.job, loops_only=True):
            crash.end_leftovers(run.job)
            if unclear := finish_cut_off_trial(run, history.store, say):
                say(f"{unclear.text} in {unclear.kept}")
            save_cut_off_cycle(state, history)
        only = in_folder(paths or [], folder, state)
        if target == "lost":
            outcome = restoring.bring_back(history, only)
        else:
            outcome = _go_back(history, named(history, state, target), only)
        note_restore(history.store, outcome)
        show(map(printable, _report_lines(outcome, restoring.edited_since(history, outcome), run)))
        if started.worktree and outcome.saved:
            _commit_to_branch(run, started, target, history)
    for path, why in sorted(outcome.skipped.items()):
        say(printable(f"not restored: {path}: {why}"))
    raise typer.Exit(1 if outcome.skipped else 0)


@contextmanager
def _alone_in(run: RunFolder, folder: str) -> Iterator[None]:
    if not os.path.isdir(folder):
        raise UsageError(f"the job's folder {folder} is gone. Make it again, empty if need be, and repeat this")
    if not (lock := run.job.try_lock()):
        raise UsageError("the job is running, and would work on what is put back. End it with `loopguard stop`")
    with lock, occupying(state_root(), Occupant(folder, "restore", puts_back=True)) as rival:
        if rival:
            raise UsageError(f"the job {rival.name} is working in {rival.folder}. Let it end, or stop it")
        yield


def _commit_to_branch(run: RunFolder, started: RunStarted, target: str, history: History) -> None:
    """The user takes a worktree's work by merging its branch, so that must hold what was restored."""
    job, git = run.job, history.store.plain_git
    worktree = Worktree(git, Path(started.folder), started.name, job.worktree, job.path)
    try:
        worktree.staging.commit_restored(f"The files after `loopguard restore {target}`\n\n{OWN_COMMIT}{run.id}\n")
    except (GitError, OSError) as error:
        raise UsageError(f"the files are restored, but not on {worktree.branch}: {error}. Commit them there") from None
    note_restored_branch(job, worktree, target)
    show([f"The branch {worktree.branch} has them too."])


def _go_back(history: History, checkpoint: Checkpoint, only: list[str]) -> restoring.Restored:
    """Restore a checkpoint, and say what is doubtful about that."""
    outcome, then = restoring.restore(history, checkpoint, only), checkpoint.checked_out
    now = head_of(Repository.around(checkpoint.folder, history.store.plain_git)).checked_out
    if outcome.saved and then and now and then != now:
        say(printable(f"warning: checkpoint {checkpoint.name} was taken on {then}, and you are on {now}"))
    if outcome.unclear:
        text = (
            f"these changed in a cycle that crashed, or since, and may be your own work: {first_few(outcome.unclear)}. "
            f"To put them back too: loopguard restore {checkpoint.name} --run {history.run_id} -- ."
        )
        say(printable(text))
    return outcome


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


@contextmanager
def history_of(run: RunFolder, state: RunState) -> Iterator[History]:
    """A run's checkpoints, with git at hand."""
    assert state.started is not None
    with Helpers() as helpers:
        try:
            history = History.of(run.path, Git(helpers.run))
            released.migrate(history, os.path.realpath(state.started.folder))
            yield history
        except GitError as error:
            raise UsageError(f"the checkpoints cannot be read: {error}") from None


def is_a_name(word: str) -> bool:
    """Whether a word has the form of a checkpoint's name."""
    return word.isdecimal() or word in ("best", "last") or word.startswith(("before-", "after-"))


def named(history: History, state: RunState, name: str) -> Checkpoint:
    """The checkpoint that a name, `last`, `undo` or `best` stands for."""
    if history.last is None:
        raise UsageError(
            f"run {history.run_id} has no checkpoints. --once, --no-checkpoint and a job in a home folder keep none"
        )
    if name == "last":
        return history.last
    if name == "undo":
        if not history.restores:
            raise UsageError(f"nothing was restored from run {history.run_id}. For another run, pass --run ID")
        return history.restores[-1]
    if name == "best":
        if state.progress.best is None:
            raise UsageError("this run has no measure, so no cycle is the best. Name a cycle by its number, or 0")
        name = str(state.progress.best_cycle)
    if name not in history.checkpoints:
        there_are = first_few(list(reversed(history.checkpoints)))
        raise UsageError(f"run {history.run_id} has no checkpoint {name}. From the latest back, it has {there_are}")
    return history.checkpoints[name]


def in_folder(paths: Sequence[str], folder: str, state: RunState) -> list[str]:
    """The user's paths, from the job's folder. One in the user's checkout stands for its like in the worktree."""
    assert state.started is not None
    tops = [folder, os.path.realpath(state.started.folder)]
    here = os.path.realpath(working_folder())
    start = here if any(is_within(here, top) for top in tops) else folder
    relative = []
    for path in paths:
        absolute = os.path.normpath(os.path.join(start, path))
        resolved = os.path.join(os.path.realpath(os.path.dirname(absolute)), os.path.basename(absolute))
        found = [os.path.relpath(each, top) for each in (absolute, resolved) for top in tops if is_within(each, top)]
        if not found:
            raise UsageError(f"{path} is outside the job's folder, {tops[1]}. Checkpoints cover nothing else")
        relative.append(found[0])
    return relative
