"""What `diff` and `restore` share: the run's checkpoints, and the names and paths that the user gives."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from loopguard.contain import Helpers
from loopguard.core.changes import first_few
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.project.git import GitError
from loopguard.store.places import RunFolder, working_folder
from loopguard.workspace import released
from loopguard.workspace.files import is_within
from loopguard.workspace.timeline import Checkpoint, Timeline


@contextmanager
def timeline_of(run: RunFolder, state: RunState) -> Iterator[Timeline]:
    """A run's checkpoints, with git at hand."""
    assert state.started is not None
    with Helpers() as helpers:
        try:
            timeline = Timeline.of(run.path, helpers.run)
            released.migrate(timeline, os.path.realpath(state.started.folder))
            yield timeline
        except GitError as error:
            raise UsageError(f"the checkpoints cannot be read: {error}. Check that git works here") from None


def is_a_name(word: str) -> bool:
    """Whether a word has the form of a checkpoint's name."""
    return word.isdecimal() or word in ("best", "last") or word.startswith(("before-", "after-"))


def named(timeline: Timeline, state: RunState, name: str) -> Checkpoint:
    """The checkpoint that a name or `best` or `last` stands for."""
    if timeline.last is None:
        raise UsageError(
            f"run {timeline.run_id} has no checkpoints. --once, --no-checkpoint and a job in a home folder keep none"
        )
    if name == "last":
        return timeline.last
    if name == "best":
        if state.progress.best is None:
            raise UsageError("this run has no measure, so no cycle is the best. Name a cycle by its number, or 0")
        name = str(state.progress.best_cycle)
    if name not in timeline.checkpoints:
        there_are = first_few(list(reversed(timeline.checkpoints)))
        raise UsageError(f"run {timeline.run_id} has no checkpoint {name}. From the latest back, it has {there_are}")
    return timeline.checkpoints[name]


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
