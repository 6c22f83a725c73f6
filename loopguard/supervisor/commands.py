"""Runs the user's commands under their caps, and helper programs such as git, while signals are heard."""

import fcntl
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from loopguard.contain import Enforcement, Exit, Keeper, Launch
from loopguard.contain.helpers import Helpers, Program
from loopguard.core.programs import Finished
from loopguard.core.stops import out_of_disk
from loopguard.errors import UsageError
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Interrupted, Wakeups
from loopguard.suspension import running_time

_CHUNK = 1 << 20
_PIPE_FULL = 1 << 16
_LAST_READS = 32  # more than a pipe holds: a writer that is left after the tree is not waited for

# A run that must end still puts protected files back and saves its last checkpoint, if that is quick.
_WIND_UP = 3.0  # seconds, for all programs together
_LEAST_WIND_UP = 1.0  # for each, so that a slow one does not make the next fail


class Watcher:
    """Sees a running command. These defaults take its output and do nothing."""

    merges_streams = True

    def take(self, stream: int, data: bytes) -> None:
        """Receive a piece of stdout (1) or stderr (2)."""

    def accepts(self, stream: int) -> bool:
        """Whether there is room for more."""
        return True

    def reader_left(self, stream: int) -> bool:
        """Whether the command should find this stream closed."""
        return False

    def readers(self) -> list[int]:
        """More descriptors that call for a `poll`."""
        return []

    def poll(self) -> float:
        """Act on what has happened. Return the seconds until the next poll is due."""
        return float("inf")

    def disk_is_short(self, words: str) -> None:
        """The command must end, and the run with it."""
        raise Interrupted(out_of_disk(words))


class CommandRunner:
    """Owns the keeper, and replaces it before its scope's life runs out."""

    def __init__(
        self, task: Task, run_id: str, trace: Path | None, programs: "HelperPrograms", wakeups: Wakeups
    ) -> None:
        limits = task.limits()
        self._programs = programs
        self._lifetime = limits.lifetime
        self._time_for_questions = task.time_for_questions
        self._keeper_arguments = limits, run_id, trace
        self._command = task.command
        self._timeout = 0.0  # of the latest launch
        self.disks = task.disks()
        self._shortage: str | None = None
        self._wakeups = wakeups
        self._start()

    @property
    def is_interrupted(self) -> bool:
        """Whether a signal or `stop --now` is ending the command."""
        return self._wakeups.is_interrupted

    @property
    def spare_life(self) -> float:
        """The seconds for which the command's clock can still be held, before the keeper's scope would end under it."""
        if self._lifetime is None:
            return float("inf")
        return self._lifetime - (time.monotonic() - self._started_at) - self._timeout

    def use(self, command: list[str]) -> None:
        """Make ready for another command of the user's. A keeper is made for one, which may start a container."""
        self.close()
        self._command = command
        self._start()

    def ready(self) -> Enforcement:
        """Wait until the limits are proved."""
        try:
            return self.keeper.ready(partial(self._programs.run, spares_daemons=True))
        except UsageError:
            self._wakeups.raise_if_interrupted()  # a trial that a signal ended says nothing of the machine
            raise

    def shortage(self) -> str | None:
        """Which disk the run is using up, in words. It stands, also if the command cleans up as it is ended."""
        self._shortage = self._shortage or self.disks.shortage()
        return self._shortage

    def run(self, launch: Launch, stdin: int, watcher: Watcher) -> Exit:
        """Run a command until its whole tree is gone. A signal or `stop --now` ends it."""
        self._wakeups.raise_if_interrupted()
        self._timeout = launch.timeout or 0
        if self.spare_life < self._time_for_questions:
            self.close()
            self._start()
        self.ready()
        if self._shortage:  # the last check, which may yet show the work to be done
            self.disks.allow_half()
        pipes = [os.pipe() for _ in range(1 if watcher.merges_streams else 2)]
        streams = {reader: stream for stream, (reader, _) in enumerate(pipes, 1)}
        try:
            try:
                self.keeper.launch(launch, stdin, pipes[0][1], pipes[-1][1])
            finally:
                for _, writer in pipes:
                    os.close(writer)
            self._watch(launch, streams, watcher)
            outcome = self.keeper.collect()
            for reader in list(streams):
                os.set_blocking(reader, False)
                with suppress(BlockingIOError):
                    for _ in range(_LAST_READS):
                        if not _read_once(reader, streams, watcher):
                            break
            return outcome
        finally:
            for reader in streams:
                os.close(reader)

    def close(self) -> None:
        """End the keeper, and with it anything that still runs."""
        self.keeper.close()

    def _start(self) -> None:
        self.keeper = Keeper(*self._keeper_arguments, self._command)
        self._started_at = time.monotonic()

    def _watch(self, launch: Launch, streams: dict[int, int], watcher: Watcher) -> None:
        wakeups, over, obeyed = self._wakeups, self.keeper.fileno(), 0
        disks_due = time.monotonic() + self.disks.next_look
        while True:
            if time.monotonic() >= disks_due:
                if words := self.disks.shortage():
                    self._shortage = self._shortage or words
                    watcher.disk_is_short(self._shortage)
                disks_due = time.monotonic() + self.disks.next_look
            if len(wakeups.interruptions) > obeyed:
                obeyed = len(wakeups.interruptions)
                self.keeper.end(launch.grace if obeyed == 1 else 0)
            for reader in [reader for reader, stream in streams.items() if watcher.reader_left(stream)]:
                del streams[reader]
                os.close(reader)
            seconds = min(watcher.poll(), disks_due - time.monotonic())
            wanted = [reader for reader, stream in streams.items() if watcher.accepts(stream)]
            ready = wakeups.wait(seconds, [over, *wanted, *watcher.readers()])
            if over in ready:
                return
            for reader in wanted:
                if reader in ready:
                    _read_once(reader, streams, watcher)


def keeper_fault(outcome: Exit) -> UsageError:
    """The error for a command whose keeper died."""
    return UsageError(f"{outcome.detail}, and all that it ran was ended. Find what killed it")


def _read_once(reader: int, streams: dict[int, int], watcher: Watcher) -> bool:
    """Hand over one read. At the stream's end, close it and return False."""
    data = os.read(reader, _CHUNK)
    if not data:
        del streams[reader]
        os.close(reader)
        return False
    if len(data) == _PIPE_FULL:
        with suppress(AttributeError, OSError):  # a flood goes faster through a larger pipe, where there is one
            fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _CHUNK)
    watcher.take(streams[reader], data)
    return True


class HelperPrograms:
    """`run` is the `RunProgram` that the lower layers are handed. It is for the main thread only."""

    def __init__(self, wakeups: Wakeups, trace: Path | None) -> None:
        self._wakeups = wakeups
        self._helpers = Helpers(trace)
        self._wind_up_left = _WIND_UP
        self._winding_up_since: float | None = None  # of the program that runs now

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
        interruptions, seconds = self._wakeups.interruptions, self._wakeups.time_left()
        if interruptions or seconds <= 0:
            self._winding_up_since = self._winding_up_since or running_time()
            seconds = self._winding_up_since + max(self._wind_up_left, _LEAST_WIND_UP) - running_time()
        if seconds <= 0 or len(interruptions) > interruptions_borne:
            why = interruptions[0].message if interruptions else "the run's time was up"
            program.end(f"was ended, since {why}")
            seconds = float("inf")
        return self._wakeups.wait(seconds, readers)
