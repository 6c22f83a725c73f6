"""What may go from the stores of the state folder, and getting its room back. An only copy never goes.

Only copies are what a restore or a revert replaced, what the card has named as lost, and any other version of the
user's that a run replaced and that their own repository does not hold.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from loopguard.workspace import contents
from loopguard.workspace.files import write_whole
from loopguard.workspace.history import LIST_NAME, MADE_BY_RUNS, Checkpoint, History
from loopguard.workspace.restore import committed, lost_files
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.store import Store, all_stores, size_of_all

CYCLES_KEPT = 100  # besides the baseline and the best
MOST_PACKS = 200


def drop_old_cycles(history: History, spared: Collection[str]) -> None:
    """Keep a run's last cycles, and the checkpoints that are named."""
    checkpoints = history.whole
    cycles = [index for index, checkpoint in enumerate(checkpoints) if checkpoint.name.isdigit()]
    if len(cycles) > CYCLES_KEPT:
        for checkpoint in _dispensable(checkpoints[: cycles[-CYCLES_KEPT] + 1], spared):
            history.drop(checkpoint)


def is_crowded(size: int) -> bool:
    """Whether the next checkpoint might find no room in stores of this size."""
    return size > contents.LARGEST_STATE - contents.MOST_NEW_BYTES


def make_room(history: History, spared: Collection[str], older: Sequence[History], latest: Sequence[History]) -> int:
    """Give up checkpoints until the stores are half empty, the least valuable first. Return how many went.

    `latest` has the last run of each other job, and `older` the runs before those, oldest first. None of them is live.
    The live run keeps its first, its last and its `spared` checkpoints. It stops at a store that is in use, as `tidy`.
    """

    def has_room() -> bool:
        return size_of_all(history.store.path) <= contents.LARGEST_STATE // 2

    count = 0
    tidy(history.store)
    for other in older:
        if not has_room():
            count += _drop(other, _dispensable(other.whole, ()))
    while not has_room() and (own := _dispensable(history.whole, spared)):
        count += _drop(history, own[: (len(own) + 1) // 2])
    for other in (*older, *latest):
        if not has_room() and (unthinned := sum(each.name not in other.thinned for each in other.whole)):
            thin(other)
            tidy(other.store)
            count += unthinned
    return count


def thin(history: History) -> None:
    """Keep of a run only its only copies, and what serves to get them back."""
    if any(checkpoint.name not in history.thinned for checkpoint in history.whole):
        for checkpoint in _dispensable(history.whole, ()):
            history.drop(checkpoint)
        history.thin([list(version) for version in sorted(set(_users_only_copies(history)))])


def holds_only_copy(history: History) -> bool:
    """Whether a run that was thinned has a version that the folder lacks."""
    replaced = (history.snapshot(each) for each in history.checkpoints.values() if not each.is_whole)
    versions = [(snapshot.on_disk(path), entry.id) for snapshot in replaced for path, entry in snapshot.files().items()]
    return any(contents.id_of_file(path) != id_ for path, id_ in (*history.only_copies, *versions))


def tidy(store: Store) -> None:
    """Delete the objects that no run of any job needs. Raises `BlockingIOError` while another is using the store."""

    def needed() -> set[str]:
        ids = _needed_by(store, all_stores(store.path)[store.path.resolve()])
        write_whole(store.path / MADE_BY_RUNS, ["\n".join(_made_by_runs(store) & ids).encode()])
        return ids

    store.keep_only(needed)


def _needed_by(store: Store, jobs: list[Path]) -> set[str]:
    ids: set[str] = set()
    snapshots: list[Snapshot] = []
    trees_with_content: list[str] = []
    for folder in (each for job in jobs for each in (job, *job.glob("runs/*"))):
        for fields in (record.load() for record in SavedRecord.all_in(store, folder)):
            saved = [value for value in fields.values() if isinstance(value, Snapshot)]
            snapshots += saved
            if not fields.get("only_to_compare"):
                trees_with_content += (snapshot.visible_tree for snapshot in saved)
        if (folder / LIST_NAME).exists():
            history = History(folder, store)
            ids.update(id_ for _, id_ in history.only_copies)
            for name, checkpoint in history.checkpoints.items():
                ids.add(checkpoint.commit)
                snapshots.append(history.snapshot(checkpoint))
                if name not in history.thinned:
                    trees_with_content.append(checkpoint.tree)
    for entries in store.trees_below(trees_with_content).values():
        ids.update(entry.id for entry in entries.values())
    return ids.union(store.trees_below(tree for each in snapshots for tree in (each.tree, each.visible_tree)))


def _users_only_copies(history: History) -> Iterator[tuple[str, str]]:
    """The absolute path and the id of each."""
    for lost in lost_files(history):
        if not lost.entry.is_left_out:
            yield f"{lost.checkpoint.folder}/{lost.path}", lost.entry.id
    made_by_runs = _made_by_runs(history.store)
    users = history.whole[0]
    for start, end in history.spans(users):
        if end.by == "user":
            users = end
            continue
        replaced = {path: old.id for path, old, _ in history.diff(start, end) if old and not old.is_folder}
        replaced = {path: id_ for path, id_ in replaced.items() if id_ not in made_by_runs and history.store.holds(id_)}
        in_git = committed(history, users, replaced)
        yield from ((f"{end.folder}/{path}", id_) for path, id_ in replaced.items() if in_git.get(path) != id_)


def _made_by_runs(store: Store) -> set[str]:
    listing = store.path / MADE_BY_RUNS
    return set(listing.read_text(errors="replace").split()) if listing.exists() else set()


def _drop(history: History, checkpoints: list[Checkpoint]) -> int:
    for checkpoint in checkpoints:
        history.drop(checkpoint)
    if checkpoints:
        tidy(history.store)
    return len(checkpoints)


def _dispensable(checkpoints: list[Checkpoint], spared: Collection[str]) -> list[Checkpoint]:
    """Those that may go. The last one before each user edit stays: restore needs it to tell the two apart."""
    return [
        checkpoint
        for checkpoint, following in pairwise(checkpoints)
        if not (checkpoint.name in spared or checkpoint.may_hold_users_edits or following.may_hold_users_edits)
    ]
