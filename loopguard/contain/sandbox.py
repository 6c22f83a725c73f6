"""A read-only root and scratch mounts, through bubblewrap.

It makes a mount namespace and no other. Process ids mean the same inside, and the keeper ends the tree as usual.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from loopguard.contain.keeper.system import LINUX
from loopguard.contain.messages import Limits
from loopguard.core.calls import RunProgram
from loopguard.errors import UsageError

PROBE_TIMEOUT = 60
SHARED_MEMORY = "/dev/shm"
TEMP_VARIABLES = ("TMPDIR", "CLAUDE_CODE_TMPDIR")
PACKAGE = os.path.dirname(os.path.dirname(__file__))
EXAMPLE = "/tmp:rw,size=256m"
SIZE = r"([0-9]{1,18})(?:([kmgt])(?:i?b)?|(%))?"
# What bubblewrap does anyway, and what only tunes timestamps or the writing to a disk.
IMPLIED = {"defaults", "nosuid", "nodev", "exec", "async", "sync", "dirsync"}
IMPLIED |= {"atime", "noatime", "relatime", "diratime", "nodiratime"}


class Tmpfs(NamedTuple):
    path: str
    size: int | None = None
    mode: str = "1777"
    read_only: bool = False
    noexec: bool = False


class Sandbox:
    """The mounts that `read_only`, `tmpfs` and `writable` ask for."""

    def __init__(self, limits: Limits, run_program: RunProgram) -> None:
        self._read_only = limits.read_only
        self._setting = "read_only" if limits.read_only else "tmpfs"
        if not LINUX:
            raise UsageError(f"{self._setting} needs Linux. Run the agent in a container: -- docker run IMAGE")
        if not (program := shutil.which("bwrap")):
            raise UsageError(f"{self._setting} needs bubblewrap. Install it (apt install bubblewrap)")
        self._program = os.path.abspath(program)
        self._tmpfs = [parse_tmpfs(text) for text in limits.tmpfs]
        self._writable = _resolve(map(os.path.expanduser, limits.writable))
        self._hidden = _resolve(limits.hidden)
        for path in self._writable:
            if not os.path.exists(path):
                raise UsageError(f"writable path {path} does not exist. Create it first")
        for mount in self._tmpfs:
            if not os.path.isdir(mount.path) and not self._is_covered(mount.path):
                raise UsageError(f"tmpfs needs a folder to mount on, and {mount.path} is none. Create it first")
        self.notes = self._prove(run_program)

    @property
    def own_tmpfs(self) -> list[str]:
        """The paths at which each command gets a tmpfs of its own."""
        asked_for = [mount.path for mount in self._tmpfs]
        return asked_for + _private_folders() if self._read_only else asked_for

    def command(self, project: str, shared: Iterable[str]) -> list[str]:
        """Return the bubblewrap command, up to its `--`."""
        project = os.path.realpath(project)
        mounts: list[tuple[str, list[str]]] = []
        if self._read_only:
            # /proc stays writable for an agent's own sandbox, which writes its uid_map there.
            mounts += [("/", ["--ro-bind", "/"]), ("/dev", ["--dev"]), ("/proc", ["--bind", "/proc"])]
            mounts += [(path, ["--tmpfs"]) for path in _private_folders()]
        else:
            mounts.append(("/", ["--dev-bind", "/"]))
        # Hooks run loopguard's own code, wherever it is installed.
        ours = _resolve([PACKAGE, sys.prefix, sys.base_prefix])
        needed = [path for path in ours if self._is_covered(path) and not PurePath(path).is_relative_to(project)]
        mounts += [(path, ["--ro-bind", path]) for path in needed]
        for mount in self._tmpfs:
            size = ["--size", str(mount.size)] if mount.size else []
            mounts.append((mount.path, [*size, "--perms", mount.mode, "--tmpfs"]))
        mounts += [(path, ["--dev-bind-try", path]) for path in [project, *self._writable]]
        if self._read_only:
            mounts += [(path, ["--ro-bind-try", path]) for path in self._hidden]
        mounts += [(path, ["--bind-try", path]) for path in _resolve(shared)]

        argv = [self._program]
        for path, words in sorted(mounts, key=lambda mount: len(PurePath(mount[0]).parts)):  # the deeper one wins
            argv += [*words, path]
        if self._read_only:
            argv += ["--remount-ro", "/dev"]
        for path in [mount.path for mount in self._tmpfs if mount.read_only]:
            argv += ["--remount-ro", path]
        for name in TEMP_VARIABLES if self._read_only else ():
            argv += ["--setenv", name, self._temp_folder(os.environ.get(name), project)]
        return [*argv, "--chdir", project]

    def _prove(self, run_program: RunProgram) -> list[str]:
        """Make the mounts once, and return notes on them. Raise `UsageError` if this machine refuses."""
        argv = [*self.command(PACKAGE, ()), "--", "/bin/sh", "-c", ":"]
        trial = run_program(argv, timeout=PROBE_TIMEOUT)
        if trial.fault:
            raise UsageError(f"{self._setting}: bubblewrap {trial.fault}. Check that `bwrap` works from a shell")
        if trial.code:
            complaint = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UsageError(f"{self._setting} cannot be enforced ({complaint}). {_cure(complaint)}")
        kinds = [kind for kind, is_used in (("read-only root", self._read_only), ("tmpfs", self._tmpfs)) if is_used]
        notes = [f"{' and '.join(kinds)} by bubblewrap"]
        if self._read_only and self._temp_folder(None, PACKAGE) == SHARED_MEMORY:
            notes.append("/tmp is read-only too (--tmpfs /tmp gives a scratch one)")
        return notes + [f"noexec is not applied to {mount.path}" for mount in self._tmpfs if mount.noexec]

    def _temp_folder(self, wanted: str | None, project: str) -> str:
        """Return a folder for temporary files that is writable inside. Claude does not start without one."""
        scratch = [mount.path for mount in self._tmpfs if not mount.read_only]
        for folder in _resolve(filter(None, [wanted, "/tmp"])):
            if folder in scratch or any(map(PurePath(folder).is_relative_to, [project, *self._writable])):
                return folder
        return SHARED_MEMORY

    def _is_covered(self, path: str) -> bool:
        return any(PurePath(mount.path) in PurePath(path).parents for mount in self._tmpfs)


def _resolve(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths]


def _private_folders() -> list[str]:
    """Programs expect to write in these. The session's sockets would also start services outside the sandbox."""
    return [SHARED_MEMORY, *filter(os.path.isdir, [f"/run/user/{os.getuid()}"])]


def _cure(complaint: str) -> str:
    if "Unknown option" in complaint:
        return "Install bubblewrap 0.8 or later"
    if any(sign in complaint for sign in ("namespace", "uid map", "not permitted", "Permission denied")):
        return (
            "Allow bubblewrap to make user namespaces (on Ubuntu, with an AppArmor profile for bwrap); "
            "inside a container, use its own --read-only and --tmpfs"
        )
    return "Check the paths in tmpfs and writable"


def parse_tmpfs(text: str) -> Tmpfs:
    """Parse one mount as docker spells it, refusing an option that the sandbox cannot honour."""
    path, _, options = (part.strip() for part in text.partition(":"))
    path = os.path.expanduser(path)
    if not os.path.isabs(path) or "\0" in path or os.path.realpath(path) == "/":
        raise UsageError(f"tmpfs {text!r} needs an absolute path other than /. Write it like {EXAMPLE}")
    mount = Tmpfs(os.path.realpath(path))
    for option in filter(None, map(str.strip, options.lower().split(","))):
        name, _, value = option.partition("=")
        if name == "size":
            mount = mount._replace(size=_size(value, text))
        elif name == "mode" and re.fullmatch("0?[0-7]{3,4}", value):
            mount = mount._replace(mode=value)
        elif option in ("ro", "rw"):
            mount = mount._replace(read_only=option == "ro")
        elif option == "noexec":
            mount = mount._replace(noexec=True)
        elif option not in IMPLIED and option not in (f"uid={os.getuid()}", f"gid={os.getgid()}"):
            raise UsageError(f"tmpfs {text!r}: the option {option!r} is not supported. Use rw, ro, size= or mode=")
    return mount


def _size(value: str, text: str) -> int:
    match = re.fullmatch(SIZE, value)
    if not match or not int(match[1]):
        raise UsageError(f"tmpfs {text!r}: {value!r} is not a size. Write a whole number above zero, like {EXAMPLE}")
    if match[3]:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * int(match[1]) // 100
    return int(match[1]) << (10 * ("kmgt".index(match[2]) + 1) if match[2] else 0)
