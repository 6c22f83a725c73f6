"""Where a job and its runs keep their files."""

import fcntl
import os
import re
import shutil
import time
from hashlib import sha256
from pathlib import Path
from typing import IO, NamedTuple

from loopguard.errors import UsageError

RUNS_KEPT = 20
_RUN_NAME = re.compile(r"(\d+)\.([\w-]+)(\.once)?")


def state_root() -> Path:
    base = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.local/state")
    if not os.path.isabs(base):
        raise UsageError("there is no home folder to keep the state in. Set XDG_STATE_HOME to a writable folder")
    return Path(base, "loopguard")


def working_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:
        raise UsageError("the working folder has been deleted. Change to one that exists") from None


def unwritable(error: OSError) -> UsageError:
    where = error.filename or state_root()
    return UsageError(
        f"cannot keep the state in {where}: {error.strerror}. "
        "Free some space or mend its permissions, or set XDG_STATE_HOME to a writable folder"
    )


class RunFolder(NamedTuple):
    """The files of one run. Runs are ordered by number, since the wall clock may jump."""

    number: int
    id: str
    once: bool
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def exchange(self) -> Path:
        """The only part of the state that the command may write."""
        return self.path / "exchange"

    @property
    def results(self) -> Path:
        """Where a check may write its tests' outcomes."""
        return self.path / "results"

    @property
    def trace(self) -> Path:
        """Where its keepers record what they started. Single cycles run side by side, so each has its own."""
        return self.path / "keepers" if self.once else self.job.trace

    @property
    def control(self) -> Path:
        """The pipe on which the live run hears `stop` and replies."""
        return self.path / "control"

    @property
    def kept(self) -> Path:
        """The versions of protected files that were set aside."""
        return self.path / "kept"

    @property
    def job(self) -> "JobFolder":
        return JobFolder(self.path.parent.parent)

    def remove_logs(self) -> None:
        shutil.rmtree(self.logs, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class JobFolder(NamedTuple):
    """The files of one job: a working folder and a name."""

    path: Path

    @classmethod
    def of(cls, folder: Path, name: str, root: Path | None = None) -> "JobFolder":
        """The job's place under `root`, whether or not it has run."""
        if not name.strip() or not name.isprintable():
            raise UsageError(f"--name {name!r} cannot name a job. Use a word, such as --name nightly")
        digest = sha256(os.fsencode(f"{folder}\0{name}")).hexdigest()[:16]
        label = re.sub(r"[^A-Za-z0-9]+", "-", f"{folder.name[:30]} {name[:30]}").strip("-")
        return cls((root or state_root()) / "jobs" / f"{label}-{digest}")

    @classmethod
    def all(cls) -> list["JobFolder"]:
        return [cls(path) for path in sorted(state_root().glob("jobs/*"))]

    @classmethod
    def all_traces(cls) -> list[Path]:
        """The trace folders of every job and every `--once` run."""
        return [path for pattern in ("jobs/*/keepers", "jobs/*/runs/*/keepers") for path in state_root().glob(pattern)]

    @property
    def trace(self) -> Path:
        """Where its keepers record what they started, so that it can be ended after a crash."""
        return self.path / "keepers"

    @property
    def parked(self) -> Path:
        """For each item that is set aside, a folder with its files."""
        return self.path / "parked"

    @property
    def earlier_caps(self) -> Path:
        """The caps file as it was, while a change to it waits for a person's reply."""
        return self.path / "earlier-caps.toml"

    @property
    def worktree(self) -> Path:
        """Where `--worktree` works: beside the state folder, since the agent may touch nothing inside that."""
        return self.path.parents[1].with_name("loopguard-worktrees") / self.path.name

    def create(self) -> None:
        """Make the folder, private to the user."""
        self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / "runs").mkdir(mode=0o700, parents=True, exist_ok=True)

    def try_lock(self) -> IO[bytes] | None:
        """A file that holds the job's lock until it is closed; None if another process has it.

        The kernel drops the lock with its process and no child inherits it, so it cannot go stale.
        """
        file = (self.path / "lock").open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def runs(self) -> list[RunFolder]:
        """Its runs, oldest first."""
        folder = self.path / "runs"
        try:
            names = filter(None, map(_RUN_NAME.fullmatch, os.listdir(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(RunFolder(int(name[1]), name[2], bool(name[3]), folder / name[0]) for name in names)

    def new_run(self, *, once: bool) -> RunFolder:
        number = max((run.number for run in self.runs()), default=0) + 1
        run_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        name = f"{number}.{run_id}.once" if once else f"{number}.{run_id}"
        run = RunFolder(number, run_id, once, self.path / "runs" / name)
        run.exchange.mkdir(parents=True)
        return run

    def old_runs(self, *, once: bool) -> list[RunFolder]:
        """The runs of one kind that are no longer kept."""
        return [run for run in self.runs() if run.once == once][:-RUNS_KEPT]
