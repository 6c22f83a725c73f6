"""Runs the helper programs of a run, such as git, so that signals and the run's deadline are heard meanwhile."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from loopguard.contain.helpers import Helpers, Program
from loopguard.core.programs import Finished
from loopguard.supervisor.wakeups import Wakeups
from loopguard.suspension import running_time

# A run that must end still puts protected files back and saves its last checkpoint, if that is quick.
_WIND_UP = 3.0  # seconds, for all programs together
_LEAST_WIND_UP = 1.0  # for each, so that a slow one does not make the next fail


def _never() -> float:
    return float("inf")


class HelperPrograms:
    """`run` is the `RunProgram` that the lower layers are handed. It is for the main thread only."""

    def __init__(self, wakeups: Wakeups, trace: Path | None) -> None:
        self._wakeups = wakeups
        self._helpers = Helpers(trace)
        self._time_left = self._upkeep = _never
        self._wind_up_left = _WIND_UP
        self._winding_up_since: float | None = None  # of the program that runs now

    def prepare(self) -> None:
        """Get ready in the background for the first program."""
        self._helpers.prepare()

    @contextmanager
    def within(self, time_left: Callable[[], float], upkeep: Callable[[], float]) -> Iterator[None]:
        """Keep to a run's deadline, and do its upkeep while a program runs. Both give seconds from now."""
        self._time_left, self._upkeep = time_left, upkeep
        try:
            yield
        finally:
            self._time_left = self._upkeep = _never

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = "/",
        stdin: bytes = b"",
        timeout: float | None = None,
        spares_daemons: bool = False,
    ) -> Finished:
        """Run a program to its end, or to the run's."""
        sleep = partial(self._sleep, max(len(self._wakeups.interruptions), 1))
        finished = self._helpers.run(
            argv, env=env, cwd=cwd, stdin=stdin, timeout=timeout, spares_daemons=spares_daemons, sleep=sleep
        )
        if self._winding_up_since is not None:
            self._wind_up_left -= running_time() - self._winding_up_since
            self._winding_up_since = None
        return finished

    def close(self) -> None:
        """Let the keepers go."""
        self._helpers.close()

    def _sleep(self, interruptions_borne: int, program: Program, readers: list[int]) -> list[int]:
        """Wait for the program, and end it once the run's end has waited long enough, or is asked for again."""
        interruptions, seconds = self._wakeups.interruptions, self._time_left()
        if interruptions or seconds <= 0:
            self._winding_up_since = self._winding_up_since or running_time()
            seconds = self._winding_up_since + max(self._wind_up_left, _LEAST_WIND_UP) - running_time()
        if seconds <= 0 or len(interruptions) > interruptions_borne:
            why = interruptions[0].message if interruptions else "the run's time was up"
            program.end(f"was ended, since {why}")
            seconds = _never()
        return self._wakeups.sleep(min(seconds, self._upkeep()), readers)
