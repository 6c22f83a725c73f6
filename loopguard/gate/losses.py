"""What a call would destroy for good: something from before the run that neither a checkpoint nor git holds."""

import glob
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from itertools import filterfalse, islice
from typing import NamedTuple

from loopguard.core.programs import RunProgram
from loopguard.gate.calls import Held
from loopguard.shell.model import UNKNOWN

_MOST_PATHS = 50_000  # looked at for one call
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _STATX_SIZE = -100, 0x100, 0x800, 256
_GIT_TIME = 20.0
_LARGEST_REWRITTEN = 1 << 20  # to write over a smaller file is to edit it


class _Start(NamedTuple):
    """The project's files before the agent's first call. Later, an edit of its own would look like the user's."""

    committed: set[str]
    uncommitted: set[str]


class Stash(NamedTuple):
    """An entry of git's stash."""

    commit: str | None  # None: the call that is being judged makes it
    paths: list[str]


class Copies:
    """What the gate is told of one run's checkpoints.

    `unsaved` gives the paths at or under a path that were there before the run and are in no checkpoint, or None where
    checkpoints do not reach. `is_generated` tells caches and build output.
    """

    def __init__(
        self,
        unsaved: Callable[[str], Sequence[str] | None],
        is_generated: Callable[[str], bool],
        run_program: RunProgram,
        started_at: float,
    ) -> None:
        self.unsaved = unsaved
        self.is_generated = is_generated
        self.run_program = run_program
        self.started_at = started_at
        self.moved: dict[str, str] = {}  # where calls have moved something without a copy, and from where
        self.stashed: set[str] = set()  # what has no copy, and may now be nowhere but in a stash of this run
        self.at_start: _Start | None = None  # noted at the first call, if no checkpoint covers the project


class Losses:
    """Judges the steps of one call, in order. Paths are absolute, and may be globs."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._paths_left = _MOST_PATHS
        self._committed = cache(self._committed_files)
        self._moved_in_call: set[str] = set()
        self.searches: dict[str, tuple[str, list[str]]] = {}  # what stands for `find`'s results: its root and names
        self.stashes = cache(self._stashes)  # a repository's, newest first, as the call has left them so far
        self.deleted_refs: list[str] = []

    def note_start(self, project: str) -> None:
        """Before a run's first call, find out which files git holds, unless checkpoints know that."""
        copies = self._copies
        if copies.at_start is not None or copies.unsaved(project) is not None:
            return
        copies.at_start = _Start(set(), set())
        if repository := _repository_of(f"{project}/"):
            with suppress(Held):  # a slow git is no reason to hold a call that destroys nothing
                status = self.git(project, "status", "--porcelain", "-zb", "-unormal", "--no-renames", "--", ".")
                uncommitted = {_in(repository, line) for line in status.split("\0")[1:-1]}
                tracked = {os.path.join(project, name) for name in self.git(project, "ls-files", "-z").split("\0")}
                if status:  # it has the branch's line, unless git has failed
                    copies.at_start = _Start(tracked - uncommitted, set(filterfalse(self._is_new, uncommitted)))
                    copies.stashed |= copies.at_start.uncommitted  # by a script, where the gate does not see it

    def delete(self, path: str, verb: str = "deletes", *, recursive: bool = True) -> None:
        """Hold the deletion of anything that has no copy."""
        root, names = self.searches.get(path, (path, []))
        for target in self._targets(root):
            if recursive or names or not os.path.isdir(target):
                self.destroy(target, verb, names)

    def destroy(self, path: str, verb: str, names: Sequence[str] = ()) -> None:
        """The same for one exact path, or for the files of these `names` under it."""
        if lost := self._first_lost(path, names):
            raise Held(f"it {verb} {lost}")

    def overwrite(self, path: str, *, empties: bool) -> None:
        """Hold the emptying of a file that has no copy, and the replacing of a large one."""
        with suppress(OSError, ValueError):
            size = os.path.getsize(path)
            if os.path.isfile(path) and size and (empties or size > _LARGEST_REWRITTEN):
                self.destroy(path, "overwrites")

    def move(self, source: str, target: str) -> None:
        """Follow what has no copy to its new place."""
        for path in self._targets(source):
            if self._first_lost(path):
                place = os.path.join(target, os.path.basename(path)) if os.path.isdir(target) else target
                self._copies.moved[place] = path
                self._moved_in_call.add(place)

    def stash(self, folder: str, paths: list[str]) -> None:
        """Follow what has no copy into a new stash."""
        self.stashes(_repository_of(f"{folder}/")).insert(0, Stash(None, paths))
        self._copies.stashed.update(filter(self._first_lost, paths))

    def unstash(self, folder: str, index: int | None, *, applies: bool, drops: bool) -> None:
        """Hold the dropping of a stash that is the only copy of something. With no `index`, it may be any."""
        stashes, stashed = self.stashes(_repository_of(f"{folder}/")), self._copies.stashed
        for stash in list(stashes) if index is None else stashes[index : index + 1]:
            paths = stash.paths or self._paths_in_stash(folder, stash)
            only_here = sorted(each for each in stashed if any(_is_related(each, path) for path in paths))
            if applies:
                stashed.difference_update(only_here)
            elif stash.commit and self.has_old_commit(folder, "--no-walk", stash.commit):
                raise Held("it drops a stash from before the run, of which there is no copy")
            elif only_here:
                raise Held(f"it drops a stash with {only_here[0]}, which was there before the run and has no copy")
            if drops:
                stashes.remove(stash)

    def git(self, folder: str, *words: str) -> str:
        """What git prints. It is empty where git refuses, as it then would the call itself."""
        inherited = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        argv = ["git", "--no-optional-locks", "-c", "core.quotePath=false", "-C", folder, *words]
        finished = self._copies.run_program(argv, env=inherited | {"LC_ALL": "C"}, timeout=_GIT_TIME)
        if finished.fault and finished.code != 127:
            raise Held(f"the gate could not tell what it destroys: git {finished.fault}", "decision")
        return "" if finished.code else os.fsdecode(finished.stdout)

    def has_old_commit(self, folder: str, *revisions: str) -> bool:
        """Whether any of the commits that `git rev-list` gives for these was made before the run."""
        started_at = self._copies.started_at
        for line in self.git(folder, "rev-list", "--timestamp", *revisions, "--").splitlines():
            second, commit = line.split()
            if int(second) < int(started_at):
                return True
            if int(second) == int(started_at):  # git counts whole seconds, and the commit's file does better
                file = self.git(folder, "rev-parse", "--git-path", f"objects/{commit[:2]}/{commit[2:]}").strip("\n")
                if not self._is_new(os.path.join(folder, file)):
                    return True
        return False

    def edited_files(self, folder: str, *pathspecs: str, options: Sequence[str] = ("-uno",)) -> list[str]:
        """The tracked files that differ from their last commit, or what other `options` of `git status` give."""
        top = self.git(folder, "rev-parse", "--show-toplevel").rstrip("\n")
        status = self.git(folder, "status", "--porcelain", "-z", *options, "--no-renames", "--", *pathspecs)
        return [_in(top, line) for line in status.split("\0") if line]

    def _stashes(self, repository: str | None) -> list[Stash]:
        commits = self.git(repository, "stash", "list", "--format=%H").split() if repository else []
        return [Stash(commit, []) for commit in commits]

    def _paths_in_stash(self, folder: str, stash: Stash) -> list[str]:
        top = _repository_of(f"{folder}/")
        if not (top and stash.commit and self._copies.stashed):
            return []
        edited = self.git(top, "diff-tree", "-r", "-z", "--name-only", f"{stash.commit}^", stash.commit)
        untracked = self.git(top, "ls-tree", "-r", "-z", "--name-only", f"{stash.commit}^3")
        return [os.path.join(top, name) for name in (edited + untracked).split("\0") if name]

    def _targets(self, path: str) -> list[str]:
        """The paths that exist, or that this call has made by moving something."""
        if path.startswith(UNKNOWN) or "\0" in path:
            return []
        if UNKNOWN in path:  # any file of that folder: a loss only if none of them has a copy
            folder = os.path.dirname(path.partition(UNKNOWN)[0])
            return [folder] if self._has_no_copy_at_all(folder) else []
        if os.path.lexists(path):
            return [path]
        moved = [place for place in self._moved_in_call if _is_related(path, place) or fnmatch(place, path)]
        return [*moved, *sorted(islice(glob.iglob(path), _MOST_PATHS))]

    def _has_no_copy_at_all(self, folder: str) -> bool:
        unsaved = self._copies.unsaved(folder) or ()
        files = (path for path in self._walk(folder) if os.path.basename(path) != ".git")
        sample = list(islice(files, 20)) if unsaved else []
        return bool(sample) and all(any(_is_related(file, path) for path in unsaved) for file in sample)

    def _first_lost(self, path: str, names: Sequence[str] = ()) -> str | None:
        """Something at or under the path that could not be got back, in words."""
        for place, origin in self._copies.moved.items():
            is_there = place in self._moved_in_call or os.path.lexists(place)
            if is_there and _is_related(path, place) and not names and not self._is_new_inside(path, place):
                return f"{place}, which was {origin} before the run and has no copy"
        for file in self._unsaved_files(path):
            if names and not any(fnmatch(part, name) for part in file[len(path) :].split("/") for name in names):
                continue
            if os.path.basename(file) == ".git":
                if self._has_unpushed_work(file):
                    return f"{file}, which holds commits from before the run that are not known to be pushed"
            elif not self._is_in_git(file):
                return f"{file}, which was there before the run and has no copy in a checkpoint or in git"
        return None

    def _is_in_git(self, file: str) -> bool:
        start = self._copies.at_start
        return (start is not None and file in start.committed) or file in self._committed(_repository_of(file))

    def _unsaved_files(self, path: str) -> Iterator[str]:
        unsaved = self._copies.unsaved(path)
        for entry in [path] if unsaved is None else unsaved:
            folder = os.path.dirname(entry)
            if unsaved and os.path.isfile(entry) and folder not in (self._copies.unsaved(folder) or ()):
                yield entry
            else:  # nobody has listed its files
                yield from (file for file in self._walk(entry) if file.endswith("/.git") or not self._is_new(file))

    def _walk(self, path: str) -> Iterator[str]:
        """The files and the `.git` folders at or under a path, but for links and what can be rebuilt."""
        self._paths_left -= 1
        if self._paths_left < 0:
            raise Held(f"it destroys more files in {os.path.dirname(path)} than the gate can check for a copy")
        if os.path.islink(path) or self._copies.is_generated(path):
            return
        if os.path.isfile(path) or os.path.basename(path) == ".git":
            yield path
        elif os.path.isdir(path):
            with suppress(OSError):  # what cannot be listed cannot be deleted either
                for name in sorted(os.listdir(path)):
                    yield from self._walk(os.path.join(path, name))

    def _is_new(self, path: str) -> bool:
        if self._copies.at_start and path in self._copies.at_start.uncommitted:
            return False  # an editor may have put a new file in its place
        try:
            return _created_at(path) >= self._copies.started_at
        except OSError:
            return False

    def _is_new_inside(self, path: str, folder: str) -> bool:
        return path.startswith(f"{folder}/") and self._is_new(path) and os.path.isfile(path)

    def _has_unpushed_work(self, git_folder: str) -> bool:
        if not os.path.isdir(git_folder):  # a submodule's or a worktree's history lies elsewhere
            return False
        folder = os.path.dirname(git_folder)
        if self.git(folder, "rev-parse", "--git-dir").strip() != ".git":  # git cannot read it, or does not trust it
            return not self._is_new(git_folder)
        return self.has_old_commit(folder, "--exclude=refs/tags/*", "--all", "--not", "--remotes")

    def _committed_files(self, repository: str | None) -> set[str]:
        if repository is None:
            return set()
        tracked = {os.path.join(repository, name) for name in self.git(repository, "ls-files", "-z").split("\0")}
        return tracked.difference(self.edited_files(repository))


def _created_at(path: str) -> float:
    """A file's time of birth where the file system keeps it, else that of its last change."""
    status = os.lstat(path)
    if statx := _statx():
        fields = bytearray(_STATX_SIZE)
        if statx(os.fsencode(path), fields) == 0:
            known, seconds, nanoseconds = struct.unpack_from("=I76xqI", fields)
            if known & _STATX_BTIME and seconds:
                return float(seconds + nanoseconds / 1e9)
    return float(getattr(status, "st_birthtime", status.st_ctime))


@cache
def _statx() -> Callable[[bytes, bytearray], int] | None:
    """Linux gives the time of birth only through this call, which Python's `os` lacks."""
    import ctypes

    if not hasattr(libc := ctypes.CDLL(None), "statx"):
        return None
    buffer = (ctypes.c_char * _STATX_SIZE).from_buffer
    return lambda path, fields: libc.statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer(fields))


def _in(repository: str, status_line: str) -> str:
    """The path that a line of `git status --porcelain` names."""
    return os.path.join(repository, status_line[3:].rstrip("/"))


def _repository_of(path: str) -> str | None:
    while path != "/":
        path = os.path.dirname(path)
        if os.path.lexists(os.path.join(path, ".git")):
            return path
    return None


def _is_related(one: str, other: str) -> bool:
    """Whether the paths are the same, or one holds the other."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")
