"""What a run changed in the user's files, as the workspace finds it and the views show it."""

from collections.abc import Sequence
from typing import NamedTuple

from loopguard.core.text.words import shorten

PATHS_NAMED = 8


class FileChange(NamedTuple):
    """One file that differs between two checkpoints."""

    path: str
    letter: str  # A, D or M
    added: int = 0  # lines
    removed: int = 0
    patch: str = ""  # in git's format, where it was asked for
    note: str = ""  # why there are no lines to show


class CycleChanges(NamedTuple):
    cycle: int
    since: str  # the checkpoint before it
    files: list[FileChange]  # the first few
    file_count: int


class RunChanges(NamedTuple):
    """From the baseline to the last checkpoint."""

    start: str | None  # the commit that the run started from
    branch: str | None
    commits: list[str]  # the agent's: `ID SUBJECT`
    files: int
    added: int
    removed: int
    cycles: list[CycleChanges]  # the latest, where they were asked for


def first_few(paths: Sequence[str], count: int = 0) -> str:
    """A list of paths that fits in a message. `count` is how many there are, if `paths` is only the first of them."""
    named = [shorten(path, 200) for path in paths[:PATHS_NAMED]]
    more = (count or len(paths)) - len(named)
    return ", ".join([*named, f"and {more} more"] if more else named)
