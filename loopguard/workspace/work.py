"""The work that a report tells of, step by step: from a job's branch, or from a run's checkpoints."""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import pairwise

from loopguard.core.changes import FileChange, Work, WorkStep
from loopguard.project.git import Git
from loopguard.workspace import diffs, merging
from loopguard.workspace.history import Checkpoint, History
from loopguard.workspace.repository import OWN_COMMIT

_LONGEST_PATCH, _ALL_PATCHES = 30_000, 1_000_000  # characters


class _Room:
    """Bounds the patches of one report. A long one is left out whole, since a secret that is cut cannot be masked."""

    def __init__(self, *, has_patches: bool) -> None:
        self._left = _ALL_PATCHES if has_patches else 0

    @property
    def has_more(self) -> bool:
        return self._left > 0

    def fit(self, files: list[FileChange]) -> list[FileChange]:
        fitted = []
        for file in files:
            fitted.append(file if len(file.patch) <= min(self._left, _LONGEST_PATCH) else file._replace(patch=""))
            self._left -= len(fitted[-1].patch)
        return fitted


def of_run(history: History, *, patch: bool) -> Work | None:
    """From the baseline to the last checkpoint. None if the run has no two."""
    whole, room = history.whole, _Room(has_patches=patch)
    if len(whole) < 2:
        return None
    first, last = whole[0], whole[-1]
    start = [f"commit {first.head[:10]}"] if first.head else []
    if first.checked_out and first.checked_out not in start:
        start.append(f"on {first.checked_out}")

    def between(step: WorkStep) -> list[FileChange]:
        old, new = history.checkpoints[step.old], history.checkpoints[step.new]
        return room.fit(diffs.between(history, old, new, patch=room.has_more))

    return Work(
        start=" ".join(start),
        files=diffs.between(history, first, last, patch=False),
        command=f"loopguard diff --run {history.run_id}",
        commits=[commit for checkpoint in whole for commit in checkpoint.commits],
        steps=[_step(history, old, new) for old, new in pairwise(whole) if new.by != "user" and _cycle_of(new)],
        between=between,
        command_for=lambda step: f"loopguard diff {step.old} {step.new} --run {history.run_id}",
    )


def _step(history: History, old: Checkpoint, new: Checkpoint) -> WorkStep:
    """Where the checkpoints between the two were dropped, it is the work of no single cycle."""
    is_one_cycle = _cycle_of(new) - _cycle_of(old) <= 1
    return WorkStep(old.name, new.name, history.run_id, _cycle_of(new) if is_one_cycle else None)


def _cycle_of(checkpoint: Checkpoint) -> int:
    """The last cycle before it: 3 for `3`, `after-3` and `before-4`."""
    digits = re.search(r"\d+", checkpoint.name)
    return int(digits[0]) - checkpoint.name.startswith("before-") if digits else 0


def of_branch(git: Git, checkout: str, branch: str, runs: Iterable[History], *, patch: bool) -> Work | None:
    """All that a merge would bring. None if the branch is gone or merged. `runs` are those of its job."""
    standing, room = merging.standing(git, checkout, branch), _Room(has_patches=patch)
    if standing is None or standing.is_merged:
        return None
    top = git.at(checkout).text("rev-parse", "--show-toplevel")
    agents = {
        commit.partition(" ")[0]: (run.run_id, _cycle_of(checkpoint))
        for run in runs
        for checkpoint in run.whole
        for commit in checkpoint.commits
    }
    steps = list(_commits(git.at(top), standing.head, standing.tip, agents))
    return Work(
        start=standing.into,
        files=diffs.between_commits(git, top, standing.base, standing.tip, patch=False),
        command=f"git diff {shlex.quote(f'{standing.into}...{branch}')}",
        commits=[f"{step.new} {step.subject}" for step in steps if _known_as(step.new, agents)],
        steps=steps,
        between=lambda step: room.fit(diffs.between_commits(git, top, step.old, step.new, patch=room.has_more)),
        command_for=lambda step: f"git diff {step.old} {step.new}",
        is_branch=True,
        moved_on=standing.moved_on,
    )


def _commits(git: Git, head: str, tip: str, agents: dict[str, tuple[str, int]]) -> Iterator[WorkStep]:
    """loopguard's commits name their run and cycle. The agent's own are known from the checkpoints."""
    options = ("--reverse", "--topo-order", "--no-merges", "--no-show-signature", "-z", "--format=%h%n%p%n%s%n%b")
    for entry in git.fields("log", *options, f"{head}..{tip}", "--"):
        commit, parent, subject, body = entry.split("\n", 3)
        trailers = re.search(rf"(?m)^{OWN_COMMIT}(\S+)(?:\nLoopguard-Cycle: (\d+))?\s*\Z", body)
        run, cycle = (trailers[1], int(trailers[2] or 0)) if trailers else _known_as(commit, agents) or ("", 0)
        yield WorkStep(parent or head, commit, run, cycle or None, subject)


def _known_as(commit: str, agents: dict[str, tuple[str, int]]) -> tuple[str, int] | None:
    """An id may have been shorter when it was noted, since git lengthens them as a repository grows."""
    return next(filter(None, (agents.get(commit[:size]) for size in range(len(commit), 3, -1))), None)
