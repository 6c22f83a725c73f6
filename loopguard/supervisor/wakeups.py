"""The supervisor's only way to sleep, so that a signal or an order from another terminal is always heard."""

import os
import select
import signal
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from loopguard.contain import all_suspended
from loopguard.core.events import Json, RunEnded
from loopguard.store.control import Listener, Said, said_in
from loopguard.suspension import around_suspension

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_LONGEST_SLEEP = 60.0
_GO_ON = "`loopguard resume` goes on where it stopped. Run it with --fresh to start anew."
_STOPPED = RunEnded("interrupted", 128 + signal.SIGTERM, "`loopguard stop` ended it", _GO_ON, by_person=True)


class Interrupted(Exception):
    """A signal, `loopguard stop` or a disk that fills up ends the run."""

    def __init__(self, ended: RunEnded) -> None:
        self.ended = ended


class LiveRun(Protocol):
    """A run that has started. Both methods return seconds from now."""

    def time_left(self) -> float: ...

    def upkeep(self) -> float: ...


class Wakeups:
    """Collects what asks the run to end, and the replies and words of a person."""

    def __init__(self) -> None:
        self.interruptions: list[RunEnded] = []  # a second one takes the command's grace away
        self.stop_after_cycle: RunEnded | None = None
        self.replies: list[Json] = []
        self.said: list[Said] = []
        self._control: Listener | None = None
        self._run: LiveRun | None = None
        self._wake_read, self._wake_write = os.pipe()
        os.set_blocking(self._wake_read, False)
        os.set_blocking(self._wake_write, False)
        signal.set_wakeup_fd(self._wake_write, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, every child would seem to exit 0
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
        around_suspension(all_suspended)

    @property
    def is_interrupted(self) -> bool:
        return bool(self.interruptions)

    @contextmanager
    def listening(self, pipe: Path) -> Iterator[None]:
        """Hear `stop` and replies from other terminals."""
        with closing(Listener(pipe)) as self._control:
            try:
                yield
            finally:
                self._control = None

    @contextmanager
    def attending(self, run: LiveRun) -> Iterator[None]:
        """Do this run's upkeep in every `wait`."""
        self._run = run
        try:
            yield
        finally:
            self._run = None

    def time_left(self) -> float:
        """The seconds until the run's deadline."""
        return self._run.time_left() if self._run else float("inf")

    def wait(self, seconds: float, readers: Iterable[int] = ()) -> list[int]:
        """Do the run's upkeep, and then `sleep`, at most until more is due."""
        return self.sleep(min(seconds, self._run.upkeep()) if self._run else seconds, readers)

    def wake(self) -> None:
        """End the current sleep, from any thread."""
        with suppress(BlockingIOError):
            os.write(self._wake_write, b"\0")

    def sleep(self, seconds: float, readers: Iterable[int] = ()) -> list[int]:
        """Sleep until something happens, at most `seconds`. Return the descriptors that are readable."""
        own = [self._wake_read, self._control.fileno()] if self._control else [self._wake_read]
        ready = select.select([*own, *readers], [], [], min(max(seconds, 0), _LONGEST_SLEEP))[0]
        if self._wake_read in ready:
            os.read(self._wake_read, 4096)
        if self._control and self._control.fileno() in ready:
            for order in self._control.receive():
                self._obey(order)
        return ready

    def raise_if_interrupted(self) -> None:
        """Leave whatever is under way, if the run must end at once."""
        if self.interruptions:
            raise Interrupted(self.interruptions[0])

    def _obey(self, order: Json) -> None:
        if order.get("stop") == "now":
            self.interruptions.append(_STOPPED)
        elif "stop" in order:
            self.stop_after_cycle = _STOPPED
        elif "reply" in order:
            self.replies.append(order)
        elif said := said_in(order):
            self.said.append(said)

    def _on_signal(self, number: int, _frame: object) -> None:
        message = f"loopguard got {signal.Signals(number).name}"
        self.interruptions.append(
            RunEnded("interrupted", 128 + number, message, _GO_ON, by_person=number == signal.SIGINT)
        )
