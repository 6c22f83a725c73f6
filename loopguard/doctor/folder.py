"""Trials of the files that a run reads and writes. The project is left as it is, and its commands are not run."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from loopguard.core.text.words import plural, size
from loopguard.doctor.finding import Finding
from loopguard.errors import UsageError
from loopguard.settings import Loaded, Settings
from loopguard.store.places import JobFolder, state_root, unwritable
from loopguard.supervisor.person.notify import Notifier
from loopguard.workspace.checkpoints import why_no_checkpoints

_LITTLE_SPACE = 200 << 20


def caps_file(loaded: Loaded) -> Iterator[Finding]:
    """What was read, and what is doubtful in it."""
    if loaded.file:
        yield Finding("caps file", "ok", f"{loaded.file.name}, with {plural(len(loaded.sources), 'setting')}")
    else:
        yield Finding("caps file", "gap", "none here, so the defaults hold. `loopguard init` writes one")
    for warning in filter(None, [*loaded.warnings, Notifier(loaded.settings.notify, Path()).doubt()]):
        yield Finding("caps file", "gap", warning)


def prompt(where: Path, settings: Settings) -> Iterator[Finding]:
    """A prompt file that is set and cannot be read."""
    if settings.prompt and settings.prompt != "-" and not os.access(where / settings.prompt, os.R_OK):
        yield Finding("prompt", "fault", f"{settings.prompt} cannot be read. Write it, or correct `prompt`")


def state() -> Finding:
    """Make in the state folder what a run makes there: a lock, a file and a pipe."""
    try:
        root = state_root()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=root) as scratch:
            job = JobFolder.of(Path(), "doctor", Path(scratch))
            job.create()
            run = job.new_run(once=False)
            run.journal.write_text("\n")
            os.mkfifo(run.control)
            if lock := job.try_lock():
                lock.close()
        free = shutil.disk_usage(root).free
    except UsageError as error:
        return Finding("state", "fault", str(error))
    except OSError as error:
        return Finding("state", "fault", str(unwritable(error)))
    if free < _LITTLE_SPACE:
        return Finding("state", "gap", f"{root} has only {size(free)} free. Free some space, or set XDG_STATE_HOME")
    return Finding("state", "ok", f"{root} is writable, with {size(free)} free")


def git(where: Path, settings: Settings) -> Finding:
    """Whether checkpoints can be kept here."""
    if not settings.checkpoint:
        return Finding("git", "ok", "not needed, since `checkpoint` is off")
    if obstacle := why_no_checkpoints(os.path.realpath(where)):
        return Finding("git", "gap", obstacle)
    return Finding("git", "ok", "installed, so each cycle gets a checkpoint")
