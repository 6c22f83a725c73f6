"""Where a path lies (the project, the temp folder, a home, the system, loopguard's state), and what a file holds."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from loopguard.gate.losses import Losses
from loopguard.paths import is_within
from loopguard.shell.model import UNKNOWN, Command, Scope

MAX_PATH = 4096
MAX_FILE = 250_000

_TEMP = ("/tmp", "/var/tmp", "/dev/shm", "/private/tmp", "/private/var/tmp", "/var/folders", "/private/var/folders")
_HOMES = re.compile(r"(?:/home/[^/]+|/Users/[^/]+|/root)(?=/|$)")
_SYSTEM = """/Applications /Library /System /Users /Volumes /bin /boot /dev /etc /home /lib /lib32 /lib64 /media /mnt
/nix /opt /private /proc /root /run /sbin /snap /srv /sys /usr /var"""
_AUTHORITY = re.compile(r"(?:[\w+.:-]{1,40}://)?(?:[^/@?#\s]*@)?(\[[^\]]*\]|::1$|[^/:?#\s]*)")
_LOOPBACK = re.compile(
    r"(?:[\w-]+\.)*localhost(?:\.localdomain)?\.?|127(?:\.\d+){1,3}|0(?:\.0\.0\.0)?|\[?::1?\]?|host\.docker\.internal"
    r"|(?:[\w-]+\.)+test\.?"
)
_MAX_REMEMBERED = 4_000_000


def host_of(address: str) -> str:
    """The host in a URL, `user@host:path` or `host:port`; empty if there is none."""
    found = _AUTHORITY.match(address[:2000])
    return found[1].lower() if found else ""


def is_loopback(address: str) -> bool:
    """Whether the address is this machine, as one with no host (`:8000`) or under the reserved `.test` is."""
    host = host_of(address)
    return not host or bool(_LOOPBACK.fullmatch(host))


def name_matches(name: str, glob: str) -> bool:
    """Whether a shell would expand the glob to this file name: `*` skips hidden files."""
    return name == glob or (fnmatchcase(name, glob) and (glob.startswith(".") or not name.startswith(".")))


def overlap(path: str, target: str) -> int | None:
    """How much deeper than `target` the path, which may be a glob, reaches; None if they part ways.

    Zero is the target itself, and less than zero is a folder that holds it.
    """
    globs, names = path.rstrip("/").split("/"), target.rstrip("/").split("/")
    return len(globs) - len(names) if all(map(name_matches, names, globs)) else None


def covers(path: str, target: str) -> bool:
    """Whether the path is the target or a folder that holds it."""
    depth = overlap(path, target)
    return depth is not None and depth <= 0


class Disk:
    """The disk as one reading of a call sees it. Nothing is ever written.

    Each folder that matters is known by the path that it was given, and by its real path.
    """

    def __init__(
        self,
        project: Path | None,
        protected: Sequence[Path],
        losses: Losses | None = None,
        checkout: Path | None = None,
    ) -> None:
        self.losses = losses  # None: nothing is known of what has a copy
        self.destroys_unknown_path = False  # a part of a path that the call destroys is not known, or may be a guess
        self.deletes_anywhere = False  # the call's own text deletes a whole tree, and not even its start is known
        self.project = _spellings([project] if project else [])
        self.checkout = _spellings([checkout] if checkout else [])
        self.homes = _spellings([os.path.expanduser("~")])
        self.home = self.homes[0]
        state_home = os.environ.get("XDG_STATE_HOME") or f"{self.home}/.local/state"
        self.protected = _spellings(protected or [f"{state_home}/loopguard"])
        own_temp = [folder for folder in _spellings([os.environ.get("TMPDIR") or "/tmp"]) if folder != "/"]
        self.temp = [*own_temp, *_TEMP]
        self._written: dict[str, str] = {}
        self.variables = {
            "HOME": self.home,
            "TMPDIR": self.temp[0],
            "XDG_STATE_HOME": state_home,
            "XDG_CONFIG_HOME": f"{self.home}/.config",
        }

    def note_destroyed(self, path: str, scope: Scope) -> None:
        self.destroys_unknown_path |= UNKNOWN in path or scope.assumes_a_branch

    @contextmanager
    def choosing_its_own_paths(self) -> Iterator[None]:
        """Around commands whose paths the agent cannot write out: those of a file, of a program, or of a trap."""
        before = self.deletes_anywhere
        try:
            yield
        finally:
            self.deletes_anywhere = before

    def real(self, path: str, follow: bool = True) -> str:
        """The path with its links resolved, all but the last unless `follow`. Without a project no disk is read."""
        if not self.project or not path.startswith("/") or len(path) > MAX_PATH or path.startswith("/proc/"):
            return path
        folder, name = posixpath.split(path)
        try:
            return os.path.realpath(path) if follow else posixpath.join(os.path.realpath(folder), name)
        except (OSError, ValueError):  # no file can have this name
            return path

    def in_project(self, path: str) -> bool:
        """Whether the path is in the project. A home folder that the project happens to hold is not."""
        return self._inside(path, self.project)

    def in_checkout(self, path: str) -> bool:
        """Whether the path is in the user's own checkout, which a run in a worktree must leave alone."""
        is_git = any(is_within(path, f"{top}/.git") for top in self.checkout)  # the worktree shares it
        return self._inside(path, self.checkout) and not (is_git or self.in_project(path))

    def in_temp(self, path: str) -> bool:
        """Whether the path lies under a temp folder. The home folder never does, wherever it lies."""
        return path not in self.temp and self._inside(path, [temp for temp in self.temp if temp not in self.homes])

    def under_home(self, path: str) -> str | None:
        """The rest of the path after anybody's home folder, with no leading slash; None if it is in none."""
        for home in self.homes:
            if is_within(path, home):
                return path[len(home) :].lstrip("/")
        anybody = _HOMES.match(path)
        return path[anybody.end() + 1 :] if anybody else None

    def is_foreign(self, path: str) -> bool:
        """Whether the path is known to lie outside the project and the temp folder.

        With no project, that is known only of home and system folders.
        """
        if path.startswith(UNKNOWN) or self.in_project(path) or self.is_exchange_file(path):
            return False
        if any(covers(path, folder) for folder in self.homes):
            return True
        if self.in_temp(path):
            return False
        if self.project or self.under_home(path) is not None:
            return True
        return any(overlap(path, folder) is not None for folder in _SYSTEM.split())

    def is_state(self, path: str, whole_tree: bool = False) -> bool:
        """Whether the path is loopguard's state; with `whole_tree`, also whether it holds that."""
        for folder in self.protected:
            depth = overlap(path, folder)
            if depth is not None and (depth >= 0 or whole_tree):
                return not self.is_exchange_file(path)
        return False

    def is_exchange_file(self, path: str) -> bool:
        """Whether the path is a file in a run's exchange folder, where a command leaves its result and its events."""
        folder, name = posixpath.split(path)
        is_data = folder.endswith("/exchange") and name.startswith(("result", "events"))
        return is_data and any(is_within(folder, state) for state in self.protected)

    def shown(self, path: str) -> str:
        """The path as a person would type it."""
        return "~" + path[len(self.home) :] if is_within(path, self.home) and self.home != "/" else path

    def _inside(self, path: str, folders: Iterable[str]) -> bool:
        homes = [home for home in self.homes if is_within(path, home)]
        return any(is_within(path, folder) and all(is_within(folder, home) for home in homes) for folder in folders)

    # Files, as they will be when the call gets to them.

    def text(self, word: str, scope: Scope) -> str | None:
        """The start of a text file in the project or the temp folder, or of one that the call writes. Else None."""
        path = scope.path(word)
        if path == "/dev/null":
            return ""
        if path in self._written:
            return self._written[path]
        is_ours = self.project and not scope.remote and (self.in_project(path) or self.in_temp(path))
        if not is_ours or not os.path.isfile(path):
            return None
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                start = file.read(1024)
                return None if "\0" in start else start + file.read(MAX_FILE)
        except OSError:
            return None

    def input(self, word: str, command: Command) -> str | None:
        """Like `text`, for an argument that may name the standard input."""
        return command.stdin if word in ("-", "/dev/stdin") else self.text(word, command.scope)

    def nearest(self, name: str, scope: Scope) -> tuple[str, str] | None:
        """The folder and the text of the first file of this name, from the working folder upwards."""
        folder = scope.cwd
        while (text := self.text(posixpath.join(folder, name), scope)) is None:
            if folder == "/" or not self.in_project(folder):
                return None
            folder = posixpath.dirname(folder)
        return folder, text

    def remember(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        """Note what the call puts in a file."""
        whole = (self.text(word, scope) or "") + text if append else text
        self._written[scope.path(word)] = whole if len(whole) <= _MAX_REMEMBERED else UNKNOWN


def _spellings(folders: Iterable[str | Path]) -> list[str]:
    paths = map(os.path.abspath, folders)
    return list(dict.fromkeys(spelling for path in paths for spelling in (path, os.path.realpath(path))))
