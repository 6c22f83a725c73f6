"""A run's two times, neither of which follows a jump of the wall clock."""

import time

from loopguard.suspension import running_time

# Counts a suspended machine's sleep too. Off Linux, CLOCK_MONOTONIC does.
_WITH_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    """Goes on from the run's last record."""

    def __init__(self, at: float = 0.0, worked: float = 0.0) -> None:
        self._calendar_offset = max(time.time(), at) - time.clock_gettime(_WITH_SLEEP)
        self._worked = worked
        self._working_since: float | None = running_time()

    def at(self) -> float:
        """Calendar time."""
        return self._calendar_offset + time.clock_gettime(_WITH_SLEEP)

    def worked(self) -> float:
        """The run's working seconds: not while it waits or is suspended, nor while the machine sleeps."""
        return self._worked + (0 if self._working_since is None else running_time() - self._working_since)

    def from_wall(self, wall: float) -> float:
        """The calendar time of a moment that is given by the wall clock as it stands now."""
        return wall - time.time() + self.at()

    def hold(self) -> None:
        """Stop the working time."""
        self._worked, self._working_since = self.worked(), None

    def release(self) -> None:
        """Let the working time run on."""
        self._worked, self._working_since = self.worked(), running_time()
