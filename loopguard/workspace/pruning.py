"""Which checkpoints and runs may go, and getting their room back."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from loopguard.workspace import contents
from loopguard.workspace.protection.guard import holds_only_copy
from loopguard.workspace.store import Store
from loopguard.workspace.timeline import Checkpoint, Timeline

CYCLES_KEPT = 100  # besides the baseline and the best
MOST_PACKS = 200


def drop_old_cycles(timeline: Timeline, spared: Collection[str]) -> None:
    """Keep a run's last cycles, and the checkpoints that are named."""
    checkpoints = list(timeline.checkpoints.values())
    if len(checkpoints) > CYCLES_KEPT:
        for checkpoint in list(_dispensable(checkpoints[: len(checkpoints) - CYCLES_KEPT + 1], spared)):
            timeline.drop(checkpoint)


def is_crowded(store: Store) -> bool:
    """Whether the next checkpoint might find no room."""
    return store.size > contents.LARGEST_STORE - contents.MOST_NEW_BYTES


def make_room(timeline: Timeline, earlier: Sequence[Timeline], spared: Collection[str]) -> int:
    """Drop checkpoints until the store is half empty, the least valuable first. Return how many were dropped.

    What a restore replaced is never dropped, nor the live run's first, last and `spared` checkpoints.
    """
    dropped = 0
    tidy(timeline.store, [*earlier, timeline])
    for step in _steps(timeline, earlier, spared):
        if timeline.store.size <= contents.LARGEST_STORE // 2:
            break
        for owner, checkpoint in step:
            owner.drop(checkpoint)
        dropped += len(step)
        if step:
            tidy(timeline.store, [*earlier, timeline])
    return dropped


def tidy(store: Store, timelines: Sequence[Timeline]) -> None:
    """Delete the objects that none of the job's runs needs."""
    checkpoints = [checkpoint for timeline in timelines for checkpoint in timeline.checkpoints.values()]
    store.keep_only(root for checkpoint in checkpoints for root in (checkpoint.commit, checkpoint.visible_tree))


def has_set_aside(timeline: Timeline, kept: Path, folder: Path) -> bool:
    """Whether a run holds the only copy of a version that protection or a restore replaced."""
    if any(holds_only_copy(keep, folder) for keep in kept.glob("*")):
        return True
    return any(
        entry and not entry.is_folder and contents.id_of_file(f"{saved.folder}/{path}") != entry.id
        for saved in timeline.restores
        for path, entry in timeline.store.look_up(saved.tree, saved.paths).items()
    )


def drop_cycles(timeline: Timeline) -> None:
    """Of a run that is kept for what it set aside or deleted, keep only what serves to get that back."""
    for checkpoint in list(_dispensable(list(timeline.checkpoints.values()), ())):
        timeline.drop(checkpoint)


def drop_refs(timeline: Timeline) -> None:
    """Take away the names of a run that is being deleted."""
    shutil.rmtree(timeline.store.path / timeline.refs, ignore_errors=True)


def _dispensable(checkpoints: list[Checkpoint], spared: Collection[str]) -> Iterator[Checkpoint]:
    """The run's own, but for the last of each stretch, which tells its changes from the user's."""
    for checkpoint, following in pairwise(checkpoints):
        is_inner = checkpoint.by == "run" and following.by in ("run", "revert") and not checkpoint.changed_after_crash
        if (is_inner or checkpoint.by == "revert") and checkpoint.name not in spared:
            yield checkpoint


def _steps(
    timeline: Timeline, earlier: Sequence[Timeline], spared: Collection[str]
) -> Iterator[list[tuple[Timeline, Checkpoint]]]:
    yield [(each, old) for each in earlier for old in _dispensable(list(each.checkpoints.values()), ())]
    while own := list(_dispensable(list(timeline.checkpoints.values()), spared)):
        yield [(timeline, checkpoint) for checkpoint in own[: (len(own) + 1) // 2]]
    for each in earlier:
        yield [(each, checkpoint) for checkpoint in each.whole]
