"""What a run changed in the user's files, as the workspace finds it and the views show it."""

from collections.abc import Callable
from typing import NamedTuple


class FileChange(NamedTuple):
    """One file that differs between two checkpoints."""

    path: str
    letter: str  # A, D or M
    added: int = 0  # lines
    removed: int = 0
    patch: str = ""  # in git's format, where it was asked for
    note: str = ""  # why there are no lines to show


class WorkStep(NamedTuple):
    """From one commit, or checkpoint, to the next."""

    old: str
    new: str
    run: str = ""  # these two say who made it, as far as that is known
    cycle: int | None = None
    subject: str = ""  # of a commit


class Work(NamedTuple):
    """What a report is about: all that a job's branch would bring, or else what one run changed."""

    start: str  # what it is compared with, in words
    files: list[FileChange]
    command: str  # that shows it all
    commits: list[str]  # the agent's own: `ID SUBJECT`
    steps: list[WorkStep]
    between: Callable[[WorkStep], list[FileChange]]
    command_for: Callable[[WorkStep], str]
    is_branch: bool = False
    moved_on: int = 0  # the commits that only the user's branch has
