"""`loopguard merge` and `clean`: taking a worktree's work, and removing what is no longer needed."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple, NoReturn

import typer

from loopguard.cli.common import (
    DEFAULT_JOB,
    JobName,
    as_choices,
    folder_of_job,
    job_here,
    run_here,
    say,
    show,
    start_of,
    starts_here,
    switch,
)
from loopguard.cli.flags import SettingsRequest, take_ask_via
from loopguard.contain import Helpers
from loopguard.core.events import is_unfinished
from loopguard.core.words import first_few, size
from loopguard.errors import UsageError
from loopguard.project.git import Git, GitError
from loopguard.store.journal import Reader, is_live
from loopguard.store.latest import Start, latest_run, load_start
from loopguard.store.places import JobFolder
from loopguard.supervisor.merge import merge_job
from loopguard.supervisor.task import Invocation
from loopguard.views.text import printable, table
from loopguard.workspace import files
from loopguard.workspace.store import STORE_NAME, all_stores
from loopguard.workspace.worktree import Worktree


def merge(
    squash: Annotated[bool, switch("--squash", help="Bring the work in as one commit.")] = False,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Check a --worktree job's work merged with yours, and only then bring it into your branch.

    It then removes the worktree and its branch. If it did not merge, it has changed nothing, and exits with 1.
    """
    if "LOOPGUARD_CYCLE" in os.environ:
        _refuse("only a person may merge, and this is inside a cycle or a check")
    try:
        run = run_here(name)
    except UsageError as error:
        _refuse(str(error))
    state = Reader(run.journal).fold()
    if not (run.job.worktree.exists() or (state.started and state.started.worktree)):
        others = as_choices(each for each in starts_here() if each.worktree and os.path.isdir(each.worktree))
        cure = f"For another's work, give {others}" if others else "Its work is there already"
        _refuse(f"the job has no branch, as it worked in the folder itself. {cure}")
    ended, restored = state.ended, state.branch.restored if state.branch else ""
    if not is_live(run.journal) and (restored or ended is None or ended.exit_code):
        why = restored or (ended.message.partition("\n")[0] if ended else "the run crashed")
        if not _agrees(f"The work is not done: {printable(why)}\nMerge it all the same?"):
            _refuse("the work is not done. To merge it all the same, answer y")
    start = Start([], None, {}, [])
    with suppress(UsageError):  # --once keeps none
        start = load_start(job_here(name))
    request = SettingsRequest(start.config, start.flags | {"worktree": True}, start.sets, take_ask_via())
    os.chdir(folder_of_job(name))
    load = partial(request.load, subfolder=start.subfolder)
    raise typer.Exit(merge_job(Invocation(start, name, request.ask_via), load, squash=squash))


class _Leftover(NamedTuple):
    what: str
    paths: list[Path]
    worktree: Worktree | None = None
    kept: Path | None = None  # gets the worktree's only copies
    kept_size: int = 0


def clean(yes: Annotated[bool, switch("--yes", help="Remove them without asking.")] = False) -> None:
    """List merged worktrees and the state of folders that are gone, and with a yes remove them.

    Work that is not merged and the record of spending always stay.
    """
    with ExitStack() as stack:  # each job's lock is held until its files are gone
        git = Git(stack.enter_context(Helpers()).run)
        leftovers = list(_leftovers(git, stack))
        if not leftovers:
            return show(["There is nothing to remove."])
        sizes = [sum(map(_size_of, each.paths)) - each.kept_size for each in leftovers]
        show(table([(size(count), printable(each.what)) for count, each in zip(sizes, leftovers, strict=True)]))
        if not (yes or (sys.stdin.isatty() and _agrees("Remove them?"))):
            return show([f"Nothing was removed. `loopguard clean --yes` frees {size(sum(sizes))}."])
        for leftover in leftovers:
            try:
                if leftover.worktree and leftover.kept:
                    if saved := leftover.worktree.save_only_copies(leftover.kept):
                        say(saved)
                    leftover.worktree.discard()
            except (GitError, OSError) as error:
                raise UsageError(f"cannot remove {leftover.what}: {error}. Put that right") from None
            for path in leftover.paths:
                files.remove(path)
        return show([f"Removed, which freed {size(sum(sizes))}."])


def _leftovers(git: Git, locks: ExitStack) -> Iterator[_Leftover]:
    orphans: set[Path] = set()
    for job in JobFolder.all():
        try:
            run = latest_run(job)
            started = run and start_of(run)
            if not (run and started) or (os.path.lexists(started.folder) and not job.worktree.exists()):
                continue
            if is_live(run.journal) or not (lock := job.try_lock()):
                continue
            locks.enter_context(lock)
            whose = f"the job {started.name} in {started.folder}"
            if not os.path.lexists(started.folder) and job.worktree.exists():
                say(f"kept {job.worktree}: the folder of {whose} is gone, so it may be the only copy of the work")
            elif not os.path.lexists(started.folder) and any(job.parked.glob("*")):
                say(f"kept {job.parked}: it is the only copy of work that {whose} set aside")
            elif not os.path.lexists(started.folder):
                orphans.add(job.path)
                yield _Leftover(f"the state of {whose}, which is gone", [job.path, *_unshared_store(job, orphans)])
            else:
                worktree = Worktree(git, Path(started.folder), started.name, job.worktree, job.path)
                if why := _why_needed(worktree, is_resumable=is_unfinished(Reader(run.journal).fold().ended)):
                    say(f"kept the worktree of {whose}: {why}")
                else:
                    kept_size = sum(_size_of(job.worktree / name) for name in worktree.origins.only_copies())
                    what = f"the merged worktree and branch of {whose}"
                    yield _Leftover(what, [job.worktree], worktree, run.kept, kept_size)
        except (UsageError, GitError) as error:
            say(f"kept {job.path}: {error}")


def _why_needed(worktree: Worktree, *, is_resumable: bool) -> str | None:
    standing = worktree.standing()
    if standing and not standing.is_merged:
        return f"{worktree.branch} is not merged into {standing.into}"
    if names := worktree.uncommitted_work():
        return f"only it has {first_few(names)}"
    return "its run is unfinished" if is_resumable else None


def _unshared_store(job: JobFolder, orphans: set[Path]) -> list[Path]:
    """The checkpoints that the jobs of a folder share, if this is the last of them."""
    link = job.path / STORE_NAME
    return [link.resolve()] if link.is_symlink() and orphans.issuperset(all_stores(link)[link.resolve()]) else []


def _size_of(path: Path) -> int:
    below = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(each.st_size for each in map(files.status, below if files.is_folder(path) else [path]) if each)


def _agrees(question: str) -> bool:
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:  # stdin is empty
        print(file=sys.stderr)
        return False


def _refuse(why: str) -> NoReturn:
    say(f"not merged: {why}")
    raise typer.Exit(1)
