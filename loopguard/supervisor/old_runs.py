"""Deleting a job's old runs, unless they hold the only copy of something."""

from contextlib import suppress
from pathlib import Path

from loopguard.core.programs import RunProgram
from loopguard.store.journal import is_live
from loopguard.store.places import RUNS_KEPT, JobFolder, RunFolder

_PACKS_LEFT_ALONE = 20


def prune(job: JobFolder, folder: Path, run_program: RunProgram, *, once: bool) -> None:
    """Delete the job's oldest runs of one kind, and their checkpoints."""
    old = [run for run in job.old_runs(once=once) if not is_live(run.journal)]
    for index, run in enumerate(old):
        # An agent whose task is to delete files would otherwise keep every run for ever.
        remove(run, folder, run_program, for_lost_files=len(old) - index <= RUNS_KEPT)
    if old and not once:
        _tidy_store(job, run_program)


def remove(run: RunFolder, folder: Path, run_program: RunProgram, *, for_lost_files: bool = True) -> None:
    """Delete a run. One that holds the only copy of a version that loopguard set aside stays, without its bulk.

    With `for_lost_files`, so does one that can bring back files of the user's that are still missing.
    """
    if run.once and not run.kept.exists():
        run.remove()
        return
    from loopguard.project.git import GitError
    from loopguard.workspace import pruning
    from loopguard.workspace.lost import lost_files
    from loopguard.workspace.timeline import Timeline

    with suppress(GitError, OSError):  # in doubt it stays
        timeline = Timeline.of(run.path, run_program)
        has_lost_files = for_lost_files and any(not each.entry.is_left_out for each in lost_files(timeline))
        if has_lost_files or pruning.has_set_aside(timeline, run.kept, folder):
            pruning.drop_cycles(timeline)
            run.remove_logs()
        else:
            pruning.drop_refs(timeline)
            run.remove()


def _tidy_store(job: JobFolder, run_program: RunProgram) -> None:
    from loopguard.project.git import GitError
    from loopguard.workspace import pruning
    from loopguard.workspace.store import Store
    from loopguard.workspace.timeline import STORE_NAME, Timeline

    store = Store(job.path / STORE_NAME, run_program)
    with suppress(GitError, OSError):
        if store.pack_count > _PACKS_LEFT_ALONE:
            pruning.tidy(store, [Timeline(run.path, store) for run in job.runs()])
