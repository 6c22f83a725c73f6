"""What may go from the state folder: a job's old runs, and checkpoints to make room. An only copy never goes.

Only copies are what a restore, a revert or protection replaced, what the card has named as lost, and any other version
of the user's that a run replaced and that their own repository does not hold.
"""

import math
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from loopguard.core.words import plural, size
from loopguard.project.git import Git, GitError
from loopguard.store.journal import is_live
from loopguard.store.places import JobFolder, RunFolder
from loopguard.workspace import contents
from loopguard.workspace.files import write_whole
from loopguard.workspace.history import LIST_NAME, MADE_BY_RUNS, Checkpoint, History
from loopguard.workspace.kept import Kept
from loopguard.workspace.restore import committed, lost_files
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.store import Store, all_stores, size_of, size_of_all

CYCLES_KEPT = 100  # besides the baseline and the best
_MOST_PACKS, _PACKS_LEFT_ALONE = 200, 20  # during a run, and after one
_NOTEWORTHY_GROWTH = 100 << 20


class Pruner:
    """Holds a live run's checkpoints, and the stores of all jobs together, within their bounds."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._noteworthy_size = 0.0
        self._size_after_making_room = 0

    def prune(self, spared: Collection[str], *, has_grown: bool) -> Iterator[str]:
        """After a checkpoint. Yield what the user should know. Raises `BlockingIOError` at a store that is in use."""
        checkpoints, store = self._history.whole, self._history.store
        cycles = [index for index, checkpoint in enumerate(checkpoints) if checkpoint.name.isdigit()]
        if len(cycles) > CYCLES_KEPT:
            self._history.drop(_dispensable(checkpoints[: cycles[-CYCLES_KEPT] + 1], spared))
        if not has_grown:
            return
        own_size, total, largest = size_of(store.path), size_of_all(store.path), contents.LARGEST_STATE
        self._noteworthy_size = self._noteworthy_size or own_size + _NOTEWORTHY_GROWTH
        if own_size > self._noteworthy_size:
            self._noteworthy_size = math.inf
            bound = f"Old ones are dropped to stay under {size(largest)}"
            yield f"checkpoints now take {size(own_size)} in {store.path}. {bound}"
        # If all that was left had to stay, it is of no use to try again before much has been added.
        if total > largest - contents.MOST_NEW_BYTES and total > self._size_after_making_room + largest // 10:
            if dropped := self._make_room(spared):
                yield f"dropped {plural(dropped, 'old checkpoint')} to make room"
            self._size_after_making_room = size_of_all(store.path)
        elif store.pack_count > _MOST_PACKS:
            tidy(store)

    def _make_room(self, spared: Collection[str]) -> int:
        """Give up checkpoints until the stores are half empty, the least valuable first. Return how many went."""
        own, count = self._history, 0
        older, latest = self._idle_runs()
        tidy(own.store)
        for other in older:
            if self._lacks_room():
                count += _drop(other, _dispensable(other.whole))
        while self._lacks_room() and (dispensable := _dispensable(own.whole, spared)):
            count += _drop(own, dispensable[: (len(dispensable) + 1) // 2])
        for other in (*older, *latest):
            if self._lacks_room() and (thinned := _thin(other)):
                tidy(other.store)
                count += thinned
        return count

    def _lacks_room(self) -> bool:
        return size_of_all(self._history.store.path) > contents.LARGEST_STATE // 2

    def _idle_runs(self) -> tuple[list[History], list[History]]:
        """The runs that are not live, oldest first: those that a later run follows, and each job's last."""
        own = self._history
        older: list[History] = []
        latest: list[History] = []
        for place, jobs in all_stores(own.store.path).items():
            store = own.store if place == own.store.path.resolve() else Store(jobs[0], own.store.plain_git)
            for job in jobs:
                runs = [run for run in JobFolder(job).runs() if not run.once]
                for run in runs:
                    if run.path != own.run and not is_live(run.journal):
                        (latest if run == runs[-1] else older).append(History(run.path, store))
        for runs_of_a_kind in (older, latest):
            runs_of_a_kind.sort(key=lambda history: history.run_id)  # an id begins with the date and the time
        return older, latest


def remove_old_runs(job: JobFolder, folder: Path, git: Git, *, once: bool) -> None:
    """Delete the job's oldest runs of one kind, and their checkpoints."""
    old = [run for run in job.old_runs(once=once) if not is_live(run.journal)]
    for run in old:
        remove_run(run, folder, git)
    store = Store(job.path, git)
    with suppress(GitError, OSError):
        if old and store.pack_count > _PACKS_LEFT_ALONE:
            tidy(store)


def remove_run(run: RunFolder, folder: Path, git: Git) -> None:
    """Delete a run. One that holds an only copy stays, without its logs and the rest of its checkpoints' content."""
    with suppress(GitError, OSError):  # in doubt it stays
        history = History.of(run.path, git)
        _thin(history)
        if _holds_only_copy(history) or any(Kept(keep, str(folder)).holds_only_copy() for keep in run.kept.glob("*")):
            run.remove_logs()
        else:
            shutil.rmtree(history.store.path / history.refs, ignore_errors=True)
            run.remove()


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


def _thin(history: History) -> int:
    """Keep of a run only its only copies, and what serves to get them back. Return how many checkpoints that took."""
    if count := sum(checkpoint.name not in history.thinned for checkpoint in history.whole):
        history.drop(_dispensable(history.whole))
        history.thin([list(version) for version in sorted(set(_users_only_copies(history)))])
    return count


def _holds_only_copy(history: History) -> bool:
    """Whether a run that was thinned has a version that the folder lacks."""
    replaced = (history.snapshot(each) for each in history.checkpoints.values() if not each.is_whole)
    versions = [(snapshot.on_disk(path), entry.id) for snapshot in replaced for path, entry in snapshot.files().items()]
    return any(contents.id_of_file(path) != id_ for path, id_ in (*history.only_copies, *versions))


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
    if checkpoints:
        history.drop(checkpoints)
        tidy(history.store)
    return len(checkpoints)


def _dispensable(checkpoints: list[Checkpoint], spared: Collection[str] = ()) -> list[Checkpoint]:
    """Those that may go. The last one before each user edit stays: restore needs it to tell the two apart."""
    return [
        checkpoint
        for checkpoint, following in pairwise(checkpoints)
        if not (checkpoint.name in spared or checkpoint.may_hold_users_edits or following.may_hold_users_edits)
    ]
