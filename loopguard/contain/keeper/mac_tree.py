"""The tree on macOS, where only root may read another process's pages, but the kernel keeps a footprint for each."""

import struct

from .portable_tree import PortableTree
from .system import c_function
from .tree import Usage

# From <sys/resource.h>: `rusage_info_v0` is a UUID and ten counters, of which `ri_phys_footprint` is the eighth.
RUSAGE_INFO_V0 = 0
FOOTPRINT_IN_RUSAGE_INFO = struct.Struct("=16x56xQ16x")

_proc_pid_rusage = c_function("proc_pid_rusage")


class MacTree(PortableTree):
    """Memory is the footprint that Activity Monitor shows: a process's dirty pages, compressed or not."""

    def usage(self, pid: int) -> Usage:
        """Read a process's footprint."""
        resident = super().usage(pid)
        footprint = _footprint(pid)
        return resident if footprint is None else Usage(footprint, footprint, resident.threads)

    def memory(self, pids: list[int]) -> int:
        """Add up the footprints."""
        return sum(self.usage(pid).at_most for pid in pids)


def _footprint(pid: int) -> int | None:
    if _proc_pid_rusage is None:
        return None
    import ctypes

    info = ctypes.create_string_buffer(FOOTPRINT_IN_RUSAGE_INFO.size)
    if _proc_pid_rusage(pid, RUSAGE_INFO_V0, info) != 0:
        return None
    return int(FOOTPRINT_IN_RUSAGE_INFO.unpack(info.raw)[0])
