"""Start a command through a keeper, and carry its output until its whole tree is gone."""

import fcntl
import os
from contextlib import suppress

from loopguard.contain.keeper_client import Keeper
from loopguard.contain.messages import Exit, Launch

_CHUNK = 1 << 20
_PIPE_FULL = 1 << 16
_LAST_READS = 32  # more than a pipe holds, but a writer that has escaped the tree is not waited for


class Receiver:
    """Where a command's output goes. A stream is 1 for stdout and 2 for stderr. These defaults drop everything."""

    merges_streams = True  # then both come as stream 1, in the order of writing

    def take(self, stream: int, data: bytes) -> None:
        pass

    def accepts(self, stream: int) -> bool:
        return True

    def reader_left(self, stream: int) -> bool:
        """Whether the command should find this stream closed."""
        return False


class Pump:
    """One running command. Its owner waits on `readers` and calls `carry`, until there is an `outcome`."""

    def __init__(self, keeper: Keeper, launch: Launch, stdin: int, receiver: Receiver) -> None:
        self.outcome: Exit | None = None
        self._keeper = keeper
        self._receiver = receiver
        self._streams: dict[int, int] = {}  # by the descriptor of its pipe
        writers = []
        try:
            for stream in (1,) if receiver.merges_streams else (1, 2):
                reader, writer = os.pipe()
                os.set_blocking(reader, False)
                self._streams[reader] = stream
                writers.append(writer)
            keeper.launch(launch, stdin, writers[0], writers[-1])
        except BaseException:
            self.close()
            raise
        finally:
            for writer in writers:
                os.close(writer)

    def readers(self) -> list[int]:
        for reader, stream in list(self._streams.items()):
            if self._receiver.reader_left(stream):
                self._close(reader)
        wanted = [reader for reader, stream in self._streams.items() if self._receiver.accepts(stream)]
        return [self._keeper.fileno(), *wanted]

    def carry(self, ready: list[int]) -> None:
        """Hand over what the descriptors in `ready` hold. Once the tree is gone, hand over the rest."""
        if self._keeper.fileno() not in ready:
            for reader in [reader for reader in self._streams if reader in ready]:
                self._read(reader)
            return
        self.outcome = self._keeper.collect()
        for reader in list(self._streams):
            for _ in range(_LAST_READS):
                if not self._read(reader):
                    break

    def close(self) -> None:
        for reader in list(self._streams):
            self._close(reader)

    def _read(self, reader: int) -> bool:
        """Hand over one piece, and tell whether there was one."""
        try:
            data = os.read(reader, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._close(reader)
            return False
        if len(data) == _PIPE_FULL:
            with suppress(AttributeError, OSError):  # a flood goes faster through a larger pipe, where there is one
                fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _CHUNK)
        self._receiver.take(self._streams[reader], data)
        return True

    def _close(self, reader: int) -> None:
        del self._streams[reader]
        os.close(reader)
