"""Runs one command at a time through the keeper, and carries its output to whoever watches it."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from loopguard.contain import Enforcement, Exit, Keeper, Launch, Limits
from loopguard.errors import UsageError
from loopguard.supervisor.wakeups import Wakeups

_CHUNK = 1 << 20
_PIPE_FULL = 1 << 16
_LAST_READS = 32  # more than a pipe holds: a writer that is left after the tree is not waited for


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
        """More descriptors that call for a `look`."""
        return []

    def look(self) -> float:
        """Act on what has happened. Return the seconds until the next look is due."""
        return float("inf")


class Runner:
    """Owns the keeper, and replaces it before its scope's life runs out."""

    def __init__(self, limits: Limits, run_id: str, trace: Path | None, command: list[str], wakeups: Wakeups) -> None:
        self._recipe = limits, run_id, trace, command
        self._wakeups = wakeups
        self._start()

    def ready(self) -> Enforcement:
        """Wait until the limits are proved."""
        return self.keeper.ready()

    def run(self, launch: Launch, stdin: int, watcher: Watcher) -> Exit:
        """Run a command until its whole tree is gone. A signal or `stop --now` ends it."""
        self._wakeups.raise_if_interrupted()
        lifetime = self._recipe[0].lifetime
        if lifetime is not None and time.monotonic() - self._born + (launch.timeout or 0) > lifetime:
            self.close()
            self._start()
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
                        if not _carry(reader, streams, watcher):
                            break
            return outcome
        finally:
            for reader in streams:
                os.close(reader)

    def close(self) -> None:
        """End the keeper, and with it anything that still runs."""
        self.keeper.close()

    def _start(self) -> None:
        self.keeper = Keeper(*self._recipe)
        self._born = time.monotonic()

    def _watch(self, launch: Launch, streams: dict[int, int], watcher: Watcher) -> None:
        wakeups, over, heeded = self._wakeups, self.keeper.fileno(), 0
        while True:
            if len(wakeups.interruptions) > heeded:
                heeded = len(wakeups.interruptions)
                self.keeper.end(launch.grace if heeded == 1 else 0)
            for reader in [reader for reader, stream in streams.items() if watcher.reader_left(stream)]:
                del streams[reader]
                os.close(reader)
            seconds = watcher.look()
            wanted = [reader for reader, stream in streams.items() if watcher.accepts(stream)]
            ready = wakeups.sleep(seconds, [over, *wanted, *watcher.readers()])
            if over in ready:
                return
            for reader in wanted:
                if reader in ready:
                    _carry(reader, streams, watcher)


def keeper_fault(outcome: Exit) -> UsageError:
    """The error for a command whose keeper died."""
    return UsageError(f"{outcome.detail}, and all that it ran was ended. Find what killed it")


def _carry(reader: int, streams: dict[int, int], watcher: Watcher) -> bool:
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
