"""What the commands share: the options that choose a job and a run, finding that run, and printing."""

import os
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import dropwhile
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer

from loopguard.core.events import RunStarted, is_unfinished
from loopguard.core.words import first_few
from loopguard.errors import UsageError
from loopguard.settings.environment import secrets_around
from loopguard.settings.loading import job_folder
from loopguard.store.journal import Reader
from loopguard.store.latest import has_cycles, latest_run
from loopguard.store.places import JobFolder, RunFolder, working_folder
from loopguard.views.narration import note
from loopguard.views.text import Screen

DEFAULT_JOB = "default"
POLL = 0.25  # seconds between two looks at a live run


JobName = Annotated[
    str,
    typer.Option("--name", metavar="NAME", show_default=False, help="The job, where this folder has more than one."),
]
RunId = Annotated[
    str | None, typer.Option("--run", metavar="ID", help="An earlier run, of any job: its id, or the end of it.")
]


def switch(*flags: str, help: str) -> Any:
    """An option with no value. The empty metavar keeps `<bool>` out of the help."""
    return typer.Option(*flags, metavar="", help=help)


def argument(metavar: str) -> Any:
    """An argument that the help shows only in its usage line, since the command's description explains it."""
    return typer.Argument(metavar=metavar, hidden=True)


def job_that_is_meant() -> str:
    """With no `--name`, the one job that can be meant, and else the unnamed one. Cleared worktrees do not count."""
    default, starts = _job_named(DEFAULT_JOB), _starts_in_place_of_the_default()
    uncleared = [each for each in starts if not each.worktree or os.path.isdir(each.worktree)]
    if not default.runs():
        starts = uncleared or starts[-1:]
        return starts[0].name if len(starts) == 1 else DEFAULT_JOB
    if len(uncleared) == 1 and not default.worktree.exists():
        say(f"this is about the task {uncleared[0].name}. For the job before it, give --name {DEFAULT_JOB}")
        return uncleared[0].name
    if uncleared:
        say(f"this is about the unnamed job. For a later task, give {as_choices(uncleared)}")
    return DEFAULT_JOB


def folder_of_job(name: str) -> Path:
    """The caps file's folder, unless the job ran last in the working folder itself, as one with `--config` does."""
    here = working_folder()
    return max((job_folder(here), here), key=lambda folder: [run.id for run in JobFolder.of(folder, name).runs()[-1:]])


def job_here(name: str) -> JobFolder:
    """The job of that name. If it has never run and others have, the error names those."""
    job = _job_named(name)
    if not job.runs() and (others := as_choices(starts_here())):
        cause = "no job was named" if name == DEFAULT_JOB else f"no job named {name} has run in this folder"
        raise UsageError(f"{cause}. Try {others}")
    return job


def as_choices(starts: Iterable[RunStarted]) -> str:
    return " or ".join(f"--name {shlex.quote(each.name)}" for each in starts)


def named_jobs_here() -> list[JobFolder]:
    """The folder's jobs, unless the default one is among them."""
    starts = [] if _job_named(DEFAULT_JOB).runs() else starts_here()
    return [JobFolder.of(Path(each.folder), each.name) for each in starts]


def run_here(name: str, run_id: str | None = None, *, with_cycles: bool = False) -> RunFolder:
    """The run that has this id, or else the latest of the job in the working folder.

    `with_cycles` prefers a loop that has run a cycle to later runs that found nothing to do.
    """
    if run_id is not None:
        return _run_by_id(run_id, _job_named(name))
    job = job_here(name)
    loops = (run for run in reversed(job.runs()) if with_cycles and not run.once)
    run = next(filter(has_cycles, loops), None) or latest_run(job)
    if run and start_of(run):
        return run
    raise UsageError("no job has run in this folder. `loopguard status --all` lists those of other folders")


def start_of(run: RunFolder) -> RunStarted | None:
    """The event with which the run began, if it has."""
    return next((event for event, *_ in Reader(run.journal).read() if isinstance(event, RunStarted)), None)


def secrets_of(run: RunFolder) -> dict[str, str]:
    """The secrets that can be found for a run now. The journal of an earlier release has no fingerprints."""
    started = start_of(run)
    return secrets_around(Path(started.folder)) if started else {}


def stdout_screen() -> Screen | None:
    """What stdout can show, if it is a terminal."""
    return Screen.of(1) if os.isatty(1) else None


def write(data: bytes) -> None:
    """Put bytes on stdout at once. A reader that leaves, as `head` does, ends the command with 0."""
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[os.write(1, rest) :]
    except BrokenPipeError:
        raise typer.Exit from None


def say(text: str) -> None:
    """Print a note of loopguard's own on stderr."""
    print(note(text), file=sys.stderr)


def show(lines: Iterable[str]) -> None:
    """Print lines, which must be printable."""
    write("".join(f"{line}\n" for line in lines).encode())


def _job_named(name: str) -> JobFolder:
    return JobFolder.of(folder_of_job(name), name)


def _run_by_id(run_id: str, here: JobFolder) -> RunFolder:
    runs = [
        run for job in JobFolder.all() for run in job.runs() if run_id and run.id.endswith(run_id) and start_of(run)
    ]
    if len(runs) > 1:
        raise UsageError(f"--run {run_id} fits {first_few([run.id for run in runs])}. Give more of the id")
    if not runs:
        known = first_few([run.id for run in reversed(here.runs())])
        hint = f"This job has {known}" if known else "`loopguard status --all` lists the jobs"
        raise UsageError(f"there is no run {run_id!r}, or it has been pruned. {hint}")
    return runs[0]


def starts_here() -> list[RunStarted]:
    """How the latest run of each of this folder's jobs began, oldest first."""
    folders, found = {str(working_folder()), str(job_folder(working_folder()))}, []
    for job in JobFolder.all():
        with suppress(UsageError):
            for event, at, *_ in Reader(run.journal).read() if (run := latest_run(job)) else ():
                if isinstance(event, RunStarted):
                    found += [(at, event)] if event.folder in folders else []
                    break
    return [started for _, started in sorted(found, key=itemgetter(0))]


def _starts_in_place_of_the_default() -> list[RunStarted]:
    """Every job if the unnamed one has never run, and else the tasks that were started after it had ended."""
    starts, default = starts_here(), _job_named(DEFAULT_JOB)
    if not default.runs():
        return starts
    later = [each for each in dropwhile(lambda each: each.name != DEFAULT_JOB, starts) if each.task]
    run = latest_run(default) if later else None
    return later if run and not is_unfinished(Reader(run.journal).fold().ended) else []
