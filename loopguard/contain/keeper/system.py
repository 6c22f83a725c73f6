"""Thin wrappers over the system calls that the keeper's modules share."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
else:
    import _signal as signal

__all__ = ["TYPE_CHECKING", "signal"]

LINUX = sys.platform == "linux"
MACOS = sys.platform == "darwin"
KILLED = 128 + signal.SIGKILL


def c_function(name: str) -> "Callable[..., int] | None":
    """Return a function of the C library. None if there is no such, or this Python was built unable to call any."""
    try:
        import ctypes

        return getattr(ctypes.CDLL(None), name, None)
    except (ImportError, OSError):
        return None


def read(path: str) -> bytes:
    """Return a kernel file's content, or nothing if it is gone or forbidden."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def entries(folder: str) -> list[str]:
    """Return the paths in a kernel folder, or none if it is gone or forbidden."""
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []


def read_counters(path: str) -> dict[str, int]:
    """Return the `name count` lines of a cgroup file."""
    return {name: int(count) for name, count in map(str.split, read(path).decode().splitlines())}


def write(path: str, text: str) -> None:
    """Write to a kernel file, which must exist."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def send_signal(pid: int, number: int) -> bool:
    """Signal a process that may be gone. Return False only if it is not ours to signal."""
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        pass
    except PermissionError:
        return False
    return True
