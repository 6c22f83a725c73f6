"""The one kind of error that a user sees."""


class UsageError(Exception):
    """Something the user can put right. The message names the cause and the cure; the exit code is 125."""


class CannotStart(UsageError):
    """A check lacks a program or a package. In a worktree, that has another cure."""

    def __init__(self, cause: str) -> None:
        cure = "Correct it, install what it lacks, or give the program's full path: under cron, PATH is short"
        super().__init__(f"{cause}. {cure}")
        self.cause = cause
