"""Starts the relay's process, and carries messages to it and from it.

The process ends itself when its link closes, so it cannot outlive loopguard, however that ends.
"""

import os
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

from loopguard.core.text.words import last_line
from loopguard.relay.messages import ToRelay, ToSupervisor, encode, take_whole

_CHUNK = 1 << 18
_READS_AT_A_TIME = 64
_LONGEST_SEND = 10.0  # seconds. The process reads whenever it runs
_NEEDED_BY_PYTHON = ("PYTHONHOME", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# Otherwise glibc gives each large request's buffers back to the kernel, and the next request faults them in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(8 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


class RelayProcess:
    """The process that serves a listening socket. It has none of the user's variables, and so none of their keys."""

    def __init__(self, listener: socket.socket) -> None:
        self.fault: str | None = None  # why it is gone
        self._received = bytearray()
        self._link, theirs = socket.socketpair()
        self._link.settimeout(_LONGEST_SEND)
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        env = {name: os.environ[name] for name in _NEEDED_BY_PYTHON if name in os.environ}
        env |= _KEEP_FREED_MEMORY
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        descriptors = [listener.fileno(), theirs.fileno()]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "loopguard.relay.server", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                env=env,
                cwd="/",
                pass_fds=descriptors,
                start_new_session=True,  # a Ctrl-C is for the supervisor to act on
            )

    def fileno(self) -> int:
        """A descriptor that is readable when there is a message, or the process has died."""
        return self._link.fileno()

    def send(self, message: ToRelay) -> None:
        """Send a message, if the process lives."""
        try:
            self._link.sendall(encode(message))
        except OSError:
            self._note_death()

    def receive(self, seconds: float = 0) -> list[ToSupervisor]:
        """The messages that have come. It waits at most `seconds` for the first."""
        for _ in range(_READS_AT_A_TIME):
            if self.fault or not select.select([self._link], [], [], seconds)[0]:
                break
            data, seconds = b"", 0
            with suppress(OSError):
                data = self._link.recv(_CHUNK)
            self._received += data
            if not data:
                self._note_death()
        return take_whole(self._received)

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.wait()
        self._link.close()
        self._stderr.close()

    def _note_death(self) -> None:
        if self.fault:
            return
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        code = self._process.wait()
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - 2000, 0))
        said = last_line(self._stderr.read().decode(errors="replace"))
        self.fault = f"was killed by signal {-code}" if code < 0 else f"exited with {code} ({said or 'no output'})"
