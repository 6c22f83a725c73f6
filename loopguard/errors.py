"""The one kind of error that a user sees."""


class UsageError(Exception):
    """Something the user can put right. The message names the cause and the cure; the exit code is 125."""
