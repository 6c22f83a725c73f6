"""How the lower layers run a helper program, such as git, without knowing what contains it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol


class Finished(NamedTuple):
    """How a helper program ended. By now all that it started is gone too."""

    code: int  # as a shell gives it; never 0 when there is a `fault`
    stdout: bytes
    stderr: bytes  # only its end, if it was long
    fault: str | None = None  # why it did not start, or was ended, in words that follow its name


class RunProgram(Protocol):
    """Runs a program to its end, and never raises.

    A program that cannot start, passes `timeout`, or is still running when the run must end, comes back with a `fault`.
    """

    def __call__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = "/",
        stdin: bytes = b"",
        timeout: float | None = None,
    ) -> Finished:
        """Run `argv`. `env` is its whole environment, and loopguard's own if it is None."""
