"""A read-only root and scratch mounts, through bubblewrap.

It makes a mount namespace and no other. Process ids mean the same inside, and the keeper ends the tree as usual.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import PurePath

from loopguard.contain.keeper.system import LINUX
from loopguard.contain.messages import Limits
from loopguard.contain.tmpfs import parse_tmpfs
from loopguard.errors import UsageError

PROBE_TIMEOUT = 60
SHARED_MEMORY = "/dev/shm"
TEMP_VARIABLES = ("TMPDIR", "CLAUDE_CODE_TMPDIR")
PACKAGE = os.path.dirname(os.path.dirname(__file__))


class Sandbox:
    """The mounts that `read_only`, `tmpfs` and `writable` ask for."""

    def __init__(self, limits: Limits) -> None:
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
        for path in ["/dev"] * self._read_only + [mount.path for mount in self._tmpfs if mount.read_only]:
            argv += ["--remount-ro", path]
        for name in TEMP_VARIABLES if self._read_only else ():
            argv += ["--setenv", name, self._temp_folder(os.environ.get(name), project)]
        return [*argv, "--chdir", project]

    def prove(self) -> list[str]:
        """Make the mounts once, and return notes on them. Raise `UsageError` if this machine refuses."""
        argv = [*self.command(PACKAGE, ()), "--", "/bin/sh", "-c", ":"]
        try:
            trial = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_TIMEOUT)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UsageError(f"{self._setting}: bubblewrap cannot be run ({error}). Install it again") from error
        if trial.returncode:
            complaint = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UsageError(f"{self._setting} cannot be enforced ({complaint}). {_cure(complaint)}")
        kinds = ["read-only root"] * self._read_only + ["tmpfs"] * bool(self._tmpfs)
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
