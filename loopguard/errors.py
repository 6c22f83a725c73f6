"""The one kind of error that a user sees."""

import os
import traceback
from contextlib import suppress
from pathlib import Path


class UsageError(Exception):
    """Something the user can put right. The message names the cause and the cure; the exit code is 125."""


class CannotStart(UsageError):
    """A check lacks a program or a package. In a worktree, that has another cure."""

    def __init__(self, cause: str) -> None:
        cure = "Correct it, install what it lacks, or give the program's full path: under cron, PATH is short"
        super().__init__(f"{cause}. {cure}")
        self.cause = cause


def own_fault(error: Exception, folder: Path | None) -> str:
    """Words for an error that nothing expected. Its traceback goes into `folder`, a run's."""
    message = f"a fault of loopguard's own ({type(error).__name__}: {error}). Please report it"
    if folder:
        with suppress(OSError):
            path = folder / "fault.txt"
            path.write_text("".join(traceback.format_exception(error)), errors="replace")
            return f"{message}, with {path}"
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{message}: it arose at line {where.lineno} of {os.path.basename(where.filename)}"
