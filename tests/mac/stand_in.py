"""Makes one Python process look, to loopguard and its tests, like one on macOS. `like_a_mac.py` sets it up.

psutil stands for the process calls of macOS, so it alone is told where /proc went. epoll stays, in the place of kqueue.
"""

import _signal
import _socket
import fcntl
import os
import resource
import sys
import time
from types import ModuleType

PROCFS = os.path.join(os.path.dirname(__file__), "proc")
FOOLED = ("loopguard", "keeper", "tests")  # the standard library and psutil must still find Linux
MISSING = {
    os: "pidfd_open sched_getaffinity sched_setaffinity memfd_create eventfd pipe2 fdatasync splice copy_file_range "
    "posix_fallocate posix_fadvise waitid unshare setns O_TMPFILE O_PATH O_NOATIME",
    _signal: "pidfd_send_signal sigtimedwait sigwaitinfo",
    _socket: "SO_PEERCRED SO_PASSCRED",
    fcntl: "F_SETPIPE_SZ F_GETPIPE_SZ FICLONE F_OFD_SETLK F_OFD_GETLK",
    resource: "prlimit",
    time: "CLOCK_BOOTTIME",
}
MISSING_IN_C = ("prctl", "inotify_init1", "inotify_add_watch", "inotify_rm_watch")


class Sys(ModuleType):
    def __new__(cls, *arguments):  # the import system makes each module with `type(sys)`
        return ModuleType(*arguments)

    @property
    def platform(self):
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return "darwin" if asker.partition(".")[0] in FOOLED else "linux"


def change_psutil(psutil):
    def memory_full_info(process):
        raise psutil.AccessDenied(process.pid)

    psutil.PROCFS_PATH = PROCFS
    psutil.Process.memory_full_info = memory_full_info


def change_ctypes(ctypes):
    class RusageInfoV0(ctypes.Structure):  # as in <sys/resource.h>
        counters = "user_time system_time pkg_idle_wkups interrupt_wkups pageins wired_size resident_size"
        counters += " phys_footprint proc_start_abstime proc_exit_abstime"
        _fields_ = (("ri_uuid", ctypes.c_uint8 * 16), *((f"ri_{name}", ctypes.c_uint64) for name in counters.split()))

    def proc_pid_rusage(pid, flavor, buffer):
        """The footprint is modelled by the process's share of what is not a mapped file."""
        assert flavor == 0
        try:
            with open(f"{PROCFS}/{pid}/smaps_rollup") as file:
                kibibytes = {line.split(":")[0]: int(line.split()[1]) for line in file.readlines()[1:]}
        except OSError:
            return -1
        info = RusageInfoV0.from_buffer(buffer)
        info.ri_resident_size = kibibytes.get("Rss", 0) << 10
        info.ri_phys_footprint = sum(kibibytes.get(name, 0) for name in ("Pss_Anon", "Pss_Shmem", "SwapPss")) << 10
        return 0

    def look_up(library, name, on_linux=ctypes.CDLL.__getitem__):
        if name in MISSING_IN_C:
            raise AttributeError(name)
        return proc_pid_rusage if name == "proc_pid_rusage" else on_linux(library, name)

    ctypes.CDLL.__getitem__ = look_up


def change_subprocess(subprocess):
    """The keeper starts without `site`, so this file is put in front of it."""
    start = subprocess.Popen.__init__

    def start_behind_this_file(child, args, *rest, **options):
        if isinstance(args, list) and (entries := [word for word in args if str(word).endswith("/keeper/__main__.py")]):
            at = args.index(entries[0])
            args = [*args[:at], __file__, *args[at:]]
        start(child, args, *rest, **options)

    subprocess.Popen.__init__ = start_behind_this_file


CHANGES = {"psutil": change_psutil, "ctypes": change_ctypes, "subprocess": change_subprocess}


class ChangeOnImport:
    def find_spec(self, name, path, target=None):
        if name not in CHANGES:
            return None
        from importlib.machinery import PathFinder

        if spec := PathFinder.find_spec(name, path):
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), CHANGES[name](module))
        return spec


def in_bytes(usage):
    return resource.struct_rusage((*usage[:2], usage.ru_maxrss << 10, *usage[3:]))


def apply():
    sys.__class__ = Sys
    for module, names in MISSING.items():
        for name in names.split():
            vars(module).pop(name, None)
    wait4, getrusage = os.wait4, resource.getrusage
    os.wait4 = lambda *arguments: (*(reaped := wait4(*arguments))[:2], in_bytes(reaped[2]))
    resource.getrusage = lambda who: in_bytes(getrusage(who))
    sys.meta_path.insert(0, ChangeOnImport())
    for name in CHANGES.keys() & sys.modules.keys():
        CHANGES[name](sys.modules[name])


apply()
if __name__ == "__main__":
    del sys.argv[0]
    with open(sys.argv[0]) as entry_point:
        exec(compile(entry_point.read(), sys.argv[0], "exec"), {"__name__": "__main__", "__file__": sys.argv[0]})
