"""Deleting a job's old runs, unless they hold the only copy of something."""

import shutil
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from loopguard.project.git import Git, GitError
from loopguard.store.journal import is_live
from loopguard.store.places import JobFolder, RunFolder
from loopguard.workspace import pruning
from loopguard.workspace.history import History
from loopguard.workspace.kept import holds_only_copy
from loopguard.workspace.store import STORE_NAME, Store, all_stores

_PACKS_LEFT_ALONE = 20


def prune(job: JobFolder, folder: Path, git: Git, *, once: bool) -> None:
    """Delete the job's oldest runs of one kind, and their checkpoints."""
    old = [run for run in job.old_runs(once=once) if not is_live(run.journal)]
    for run in old:
        remove(run, folder, git)
    store = Store(job.path / STORE_NAME, git)
    with suppress(GitError, OSError):
        if old and store.pack_count > _PACKS_LEFT_ALONE:
            pruning.tidy(store)


def remove(run: RunFolder, folder: Path, git: Git) -> None:
    """Delete a run. One that holds an only copy stays, without its logs and the rest of its checkpoints' content."""
    with suppress(GitError, OSError):  # in doubt it stays
        history = History.of(run.path, git)
        pruning.thin(history)
        if pruning.holds_only_copy(history) or any(holds_only_copy(keep, folder) for keep in run.kept.glob("*")):
            run.remove_logs()
        else:
            shutil.rmtree(history.store.path / history.refs, ignore_errors=True)
            run.remove()


def idle(own: RunFolder, own_store: Store) -> tuple[list[History], list[History]]:
    """The state folder's runs that are not live, oldest first: those that a later run follows, and each job's last."""
    older: list[History] = []
    latest: list[History] = []
    for place, jobs in all_stores(own_store.path).items():
        store = own_store if place == own_store.path.resolve() else Store(jobs[0] / STORE_NAME, own_store.plain_git)
        for job in jobs:
            runs = [run for run in JobFolder(job).runs() if not run.once]
            for run in runs:
                if run != own and not is_live(run.journal):
                    (latest if run == runs[-1] else older).append(History(run.path, store))
    by_start = attrgetter("run_id")  # an id begins with the date and the time
    return sorted(older, key=by_start), sorted(latest, key=by_start)
