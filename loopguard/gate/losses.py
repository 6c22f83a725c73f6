"""What a call would destroy for good: something from before the run that neither a checkpoint nor git holds.

The snapshot of the user's files says what was there, wherever it reaches. Where it does not, the names are listed
before the first cycle: in a folder with too many files to save, and in the whole project if there are no checkpoints.
A snapshot would read every file there; this reads only folders. What could not be listed counts as the user's.
"""

import glob
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from loopguard.core.calls import Finished
from loopguard.gate.calls import Held, RefusedCall
from loopguard.paths import nearest_git
from loopguard.project.files import is_build_folder, is_generated
from loopguard.project.git import Git
from loopguard.project.tests import folder_of_tests
from loopguard.shell.model import UNKNOWN

_MOST_PATHS = 50_000  # looked at for one call
_LARGEST_REWRITTEN = 1 << 20  # to write over a smaller file is to edit it
_MOST_LISTED = 100_000
_TIME_TO_LIST = 1.0
_MOST_REPOSITORIES = 10  # whose commits are noted. In any other, every commit counts as the user's
_TIME_LIMIT = 20.0
_NOT_INSTALLED = 127

# The paths at or under a path that are in the snapshot of the user's files without their content. None: no snapshot
# covers the path.
Unsaved = Callable[[str], Sequence[str] | None]


class Copies:
    """What the gate knows of one run's files. Build it before the first cycle. Paths are absolute and hold no link."""

    def __init__(self, project: str, unsaved: Unsaved, git: Git) -> None:
        self.unsaved = unsaved
        self.moved: dict[str, str] = {}  # where calls have moved something without a copy, and from where
        self.stashed: set[str] = set()  # what has no copy, and may now be nowhere but in a stash of this run
        self.committed: set[str] | None = None  # the files that git held at the first call, if no snapshot does
        self.started_at = time.time()
        self._project = project
        self._git = git.at("/")  # each command names its folder, which may not exist
        self._names: dict[str, dict[str, int]] = {}  # in each folder that was listed, with their inodes
        not_saved = unsaved(project)
        self._list([project] if not_saved is None else not_saved)
        for folder in Path(project).parents:  # an agent may make a clone or a worktree beside the project
            with suppress(OSError):
                self._names[str(folder)] = dict.fromkeys(os.listdir(folder), 0)
        nested = [os.path.dirname(path) for path in not_saved or () if os.path.basename(path) == ".git"]
        nested += [folder for folder, names in self._names.items() if ".git" in names]
        repositories = list(dict.fromkeys(filter(None, [_repository_of(project), *nested])))
        self._tips = self._tips_of(repositories[:_MOST_REPOSITORIES])

    def git(self, folder: str, *words: str, stdin: str = "") -> str:
        """What git prints. It is empty where git refuses, as it then would the call itself."""
        finished = self._git.run("-C", folder, *words, stdin=stdin.encode(), timeout=_TIME_LIMIT)
        printed = _printed("git", finished)
        return "" if finished.code else printed

    def found_by(self, search: Sequence[str], folder: str, *, only_files: bool) -> list[str]:
        """The paths that a search with no other action prints, but for empty files. `-delete` spares full folders."""
        if not os.path.isdir(folder):
            return []
        finished = self._git.run_program(list(search), env=dict(os.environ), cwd=folder, stdin=b"", timeout=_TIME_LIMIT)
        paths = _paths_in(os.path.realpath(folder), _printed(search[0], finished))
        return sorted(path for path in paths if (os.path.getsize(path) if os.path.isfile(path) else not only_files))

    def alias(self, folder: str, name: str) -> str:
        """What a subcommand stands for in git's settings, if it is none of git's own."""
        with suppress(Held):  # a slow git is no reason to hold a call that may destroy nothing
            if name not in self._builtins:
                return self.git(folder, "config", "--get", f"alias.{name}").strip()
        return ""

    def hooks(self, folder: str, names: Iterable[str], hooks_folder: str | None) -> list[tuple[str, str]]:
        """Those of these hooks that git would run, each with its working folder. The call may name their folder."""
        with suppress(Held, ValueError):  # as for an alias
            top, common = self.git(folder, "rev-parse", "--show-toplevel", "--git-common-dir").splitlines()
            # The last value is the one with which loopguard's own git runs no hook.
            configured = self.git(folder, "config", "--path", "--get-all", "core.hooksPath").splitlines()[-2:-1]
            place = hooks_folder or next(iter(configured), os.path.join(folder, common, "hooks"))
            paths = (os.path.normpath(os.path.join(top, place, name)) for name in names)
            return [(path, top) for path in paths if os.access(path, os.X_OK)]
        return []

    @cached_property
    def _builtins(self) -> list[str]:
        return self.git("/", "--list-cmds=builtins").split()

    def was_there(self, path: str) -> bool:
        """False if the path is known to be new."""
        folder, name = os.path.split(path)
        while name and folder not in self._names:
            folder, name = os.path.split(folder)
        return not name or name in self._names[folder]

    def origin(self, file: str) -> str | None:
        """Where a file was before the run, also if a program has moved it unseen. None for a new one."""
        if self.was_there(file):
            return file
        with suppress(OSError):
            if (origin := self._by_inode.get(os.lstat(file).st_ino)) and not os.path.lexists(origin):
                return None if self.can_be_rebuilt(origin) else origin  # a cache comes and goes, and frees its inode
        return None

    @cached_property
    def _by_inode(self) -> dict[int, str]:
        return {inode: f"{folder}/{name}" for folder, names in self._names.items() for name, inode in names.items()}

    def can_be_rebuilt(self, path: str) -> bool:
        """Whether the path is a cache or build output of the project, or lies in one."""
        while path.startswith(f"{self._project}/"):
            if self._is_output(path):
                return True
            path = os.path.dirname(path)
        return False

    def has_old_commit(self, folder: str, *revisions: str) -> bool:
        """Whether any of the commits that `git rev-list` gives for these was there before the run."""
        count = self.git(folder, "rev-list", "--count", *revisions, "--").strip()
        if count in ("", "0"):
            return False
        if self._has_unknown_history(folder):
            return True
        but_the_old = "".join(f"^{tip}\n" for tips in self._tips.values() for tip in tips)
        words = ("rev-list", "--count", "--ignore-missing", "--stdin", *revisions, "--")
        return self.git(folder, *words, stdin=but_the_old).strip() != count

    def is_old_stash(self, folder: str, commit: str) -> bool:
        return self._has_unknown_history(folder) or any(commit in tips for tips in self._tips.values())

    def note_first_call(self) -> None:
        """Without checkpoints, ask git what it holds. Later, the agent's own edit would look like the user's."""
        if self.committed is not None:
            return
        self.committed = set()
        if self.unsaved(self._project) is None and _repository_of(self._project):
            with suppress(Held):  # a slow git is no reason to hold a call that destroys nothing
                if (uncommitted := self.edited_files(self._project, ".", options=["-unormal"])) is not None:
                    self.committed = set(self.files(self._project)).difference(uncommitted)
                    self.stashed.update(filter(self.origin, uncommitted))  # a script may stash them unseen

    def edited_files(self, folder: str, *pathspecs: str, options: Sequence[str] = ("-uno",)) -> list[str] | None:
        """The tracked files that differ from their last commit, or what other `options` give. None if git fails."""
        status = self.git(folder, "status", "--porcelain", "-zb", *options, "--no-renames", "--", *pathspecs)
        if not status:  # it has the branch's line, unless git has failed
            return None
        top = self.git(folder, "rev-parse", "--show-toplevel").rstrip("\n")
        return [os.path.join(top, line[3:].rstrip("/")) for line in status.split("\0")[1:-1]]

    def files(self, folder: str, *options: str) -> list[str]:
        """What `git ls-files` prints: with no options, the tracked files."""
        return _paths_in(folder, self.git(folder, "ls-files", "-z", *options))

    def _is_output(self, path: str) -> bool:
        if is_generated(path):
            return True
        is_build = is_build_folder(path) and os.path.isdir(path)
        return is_build and not folder_of_tests(PurePosixPath(os.path.relpath(path, self._project)))

    def _has_unknown_history(self, folder: str) -> bool:
        """Whether the folder's repository was there before the run, and its commits could not be noted."""
        top = _repository_of(folder)
        if top is None:  # a bare one
            return self.was_there(folder)
        return top not in self._tips and self.unsaved(f"{top}/.git") != [] and self.was_there(f"{top}/.git")

    def _tips_of(self, repositories: list[str]) -> dict[str, list[str]]:
        """The commits that a ref or a reflog names, where git tells them. Each entry of the stash is one."""
        listing = ("rev-list", "--no-walk=unsorted", "--all", "--reflog")
        answers = {top: self._git.run("-C", top, *listing, timeout=_TIME_LIMIT) for top in repositories}
        return {top: answer.stdout.decode().split() for top, answer in answers.items() if answer.code == 0}

    def _list(self, roots: Iterable[str]) -> None:
        """List the folders nearest the top first, until a bound is reached."""
        folders, room, deadline = deque(roots), _MOST_LISTED, time.monotonic() + _TIME_TO_LIST
        while folders and room > 0 and time.monotonic() < deadline:
            folder = folders.popleft()
            if os.path.basename(folder) == ".git" or (folder != self._project and self._is_output(folder)):
                continue
            with suppress(OSError), os.scandir(folder) as found:
                entries = list(found)
                self._names[folder] = {entry.name: entry.inode() for entry in entries}
                folders += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
                room -= len(entries)


def _printed(program: str, finished: Finished) -> str:
    if finished.fault and finished.code != _NOT_INSTALLED:
        raise Held(f"the gate could not tell what it destroys: {program} {finished.fault}", "decision")
    return os.fsdecode(finished.stdout)


def _repository_of(folder: str) -> str | None:
    dot_git = nearest_git(Path(folder))
    return str(dot_git.parent) if dot_git else None


def _paths_in(folder: str, listing: str) -> list[str]:
    """The paths of a listing in which each name ends with a NUL."""
    return [os.path.normpath(os.path.join(folder, name)) for name in listing.split("\0")[:-1]]


class Stash(NamedTuple):
    commit: str | None  # None: the call that is being judged makes it
    paths: list[str]


class Losses:
    """Judges the steps of one call, in order. Paths are absolute, and may be globs."""

    def __init__(self, copies: Copies) -> None:
        self.copies = copies
        self._paths_left = _MOST_PATHS
        self._committed = cache(self._committed_files)
        self._moved_in_call: set[str] = set()
        self.searches: dict[str, Callable[[], list[str]]] = {}  # by a path that stands for a search's results
        self.stashes = cache(self._stashes)  # a repository's, newest first, as the call has left them so far
        self.deleted_refs: list[str] = []
        self.unstashed: set[str] = set()  # what is back from a stash, provided that the call runs

    def delete(self, path: str, *, recursive: bool = True) -> None:
        """Hold the deletion of anything that has no copy."""
        for target in self._reached(path):
            if recursive or not os.path.isdir(target):
                self.destroy(target, "deletes")

    def destroy(self, path: str, verb: str) -> None:
        """Hold the loss of one exact path, if anything at or under it has no copy."""
        if lost := self._first_lost(path):
            raise Held(f"it {verb} {lost}")

    def overwrite(self, path: str, *, empties: bool) -> None:
        """Hold the emptying of a file that has no copy, and the replacing of a large one."""
        for file in filter(os.path.isfile, self._reached(path)):
            with suppress(OSError):
                if os.path.getsize(file) > (0 if empties else _LARGEST_REWRITTEN):
                    self.destroy(file, "overwrites")

    def overwrite_outside(self, path: str) -> None:
        """No snapshot or list reaches outside the project. There a file is the user's if it is older than the run."""
        with suppress(OSError, ValueError):
            if os.stat(path).st_ctime < self.copies.started_at:
                self.overwrite(path, empties=True)

    def move(self, source: str, target: str) -> None:
        """Follow what has no copy to its new place."""
        for path in self._targets(source):
            place = os.path.join(target, os.path.basename(path)) if os.path.isdir(target) else target
            moved_before = [each for each in self.copies.moved if each.startswith(f"{path}/")]
            for part in filter(self._first_lost, [*(self.copies.unsaved(path) or []), *moved_before] or [path]):
                new_name = place + part.removeprefix(path)
                self.copies.moved[new_name] = part
                self._moved_in_call.add(new_name)

    def stash(self, folder: str, paths: list[str]) -> None:
        """Follow what has no copy into a new stash."""
        self.stashes(_repository_of(folder)).insert(0, Stash(None, paths))
        self.copies.stashed.update(lost := set(filter(self._first_lost, paths)))
        self.unstashed -= lost

    def unstash(self, folder: str, index: int | None, *, applies: bool, drops: bool) -> None:
        """Hold the dropping of a stash that is the only copy of something. With no `index`, it may be any."""
        stashes, stashed = self.stashes(_repository_of(folder)), self.copies.stashed - self.unstashed
        for stash in list(stashes) if index is None else stashes[index : index + 1]:
            paths = stash.paths or self._paths_in_stash(folder, stash)
            only_here = sorted(each for each in stashed if any(_is_related(each, path) for path in paths))
            if drops and stash.commit and self.copies.is_old_stash(folder, stash.commit):
                why = "it drops a stash from before the run, of which there is no copy"
                raise RefusedCall(f"{why}. If you need what it holds, use `git stash apply`") if applies else Held(why)
            if applies:
                self.unstashed.update(only_here)
            elif only_here:
                raise Held(f"it drops a stash with {only_here[0]}, which was there before the run and has no copy")
            if drops:
                stashes.remove(stash)

    def _stashes(self, repository: str | None) -> list[Stash]:
        commits = self.copies.git(repository, "stash", "list", "--format=%H").split() if repository else []
        return [Stash(commit, []) for commit in commits]

    def _paths_in_stash(self, folder: str, stash: Stash) -> list[str]:
        top = _repository_of(folder)
        if not (top and stash.commit and self.copies.stashed):
            return []
        edited = self.copies.git(top, "diff-tree", "-r", "-z", "--name-only", f"{stash.commit}^", stash.commit)
        untracked = self.copies.git(top, "ls-tree", "-r", "-z", "--name-only", f"{stash.commit}^3")
        return _paths_in(top, edited + untracked)

    def _reached(self, path: str) -> list[str]:
        """The same as `_targets`, with the results of a search that the path stands for."""
        return [*self._targets(path), *(self.searches[path]() if path in self.searches else ())]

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
        unsaved = self.copies.unsaved(folder) or ()
        files = (path for path in self._walk(folder) if os.path.basename(path) != ".git")
        sample = list(islice(files, 20)) if unsaved else []
        return bool(sample) and all(any(_is_related(file, path) for path in unsaved) for file in sample)

    def _first_lost(self, path: str) -> str | None:
        """Something at or under the path that could not be got back, in words."""
        for place, origin in self.copies.moved.items():
            is_there = place in self._moved_in_call or os.path.lexists(place)
            if is_there and _is_related(path, place) and not self._is_new_inside(path, place):
                return f"{place}, which was {origin} before the run and has no copy"
        for file in self._unsaved_files(path):
            if os.path.basename(file) == ".git":
                if self._has_unpushed_work(file):
                    return f"{file}, which holds commits from before the run that are not known to be pushed"
            elif not self._is_in_git(file):
                return f"{file}, which was there before the run and has no copy in a checkpoint or in git"
        return None

    def _is_in_git(self, file: str) -> bool:
        if self.copies.origin(file) in (self.copies.committed or ()):
            return True
        return file in self._committed(_repository_of(os.path.dirname(file)))

    def _unsaved_files(self, path: str) -> Iterator[str]:
        """The files at or under a path that are in no checkpoint and may be from before the run."""
        unsaved = self.copies.unsaved(path)
        for entry in [path] if unsaved is None else unsaved:
            folder = os.path.dirname(entry)
            if unsaved and os.path.isfile(entry) and folder not in (self.copies.unsaved(folder) or ()):
                yield entry
            else:  # the snapshot does not name its files
                for file in self._walk(entry):
                    if file.endswith("/.git") or self.copies.origin(file):
                        yield file

    def _walk(self, path: str) -> Iterator[str]:
        """The files and the `.git` folders at or under a path, but for links and what can be rebuilt."""
        if os.path.islink(path) or self.copies.can_be_rebuilt(path):
            return
        self._paths_left -= 1
        if self._paths_left < 0:
            raise Held(f"it destroys more files in {os.path.dirname(path)} than the gate can check for a copy")
        if os.path.isfile(path) or os.path.basename(path) == ".git":
            yield path
        elif os.path.isdir(path):
            with suppress(OSError):  # what cannot be listed cannot be deleted either
                for name in sorted(os.listdir(path)):
                    yield from self._walk(os.path.join(path, name))

    def _is_new_inside(self, path: str, place: str) -> bool:
        """Whether the path is a file that was added to a moved folder."""
        if not (path.startswith(f"{place}/") and os.path.isfile(path)):
            return False
        return not self.copies.was_there(self.copies.moved[place] + path.removeprefix(place))

    def _has_unpushed_work(self, git_folder: str) -> bool:
        if not os.path.isdir(git_folder):  # a submodule's or a worktree's history lies elsewhere
            return False
        folder = os.path.dirname(git_folder)
        is_readable = self.copies.git(folder, "rev-parse", "--git-dir").strip() == ".git"
        if not is_readable:  # it is damaged, or git does not trust it
            return self.copies.was_there(git_folder)
        return self.copies.has_old_commit(folder, "--exclude=refs/tags/*", "--all", "--not", "--remotes")

    def _committed_files(self, repository: str | None) -> set[str]:
        if repository is None or (edited := self.copies.edited_files(repository)) is None:
            return set()
        return set(self.copies.files(repository)).difference(edited)


def _is_related(one: str, other: str) -> bool:
    """Whether the paths are the same, or one holds the other."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")
