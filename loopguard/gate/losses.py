"""What a call would destroy for good: something from before the run that neither a checkpoint nor git holds."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from itertools import islice
from typing import NamedTuple

from loopguard.gate.calls import Held
from loopguard.gate.copies import Copies, repository_of
from loopguard.shell.model import UNKNOWN

_MOST_PATHS = 50_000  # looked at for one call
_LARGEST_REWRITTEN = 1 << 20  # to write over a smaller file is to edit it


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
        self.searches: dict[str, tuple[str, list[str]]] = {}  # what stands for `find`'s results: its root and names
        self.stashes = cache(self._stashes)  # a repository's, newest first, as the call has left them so far
        self.deleted_refs: list[str] = []

    def delete(self, path: str, verb: str = "deletes", *, recursive: bool = True) -> None:
        """Hold the deletion of anything that has no copy."""
        root, names = self.searches.get(path, (path, []))
        for target in self._targets(root):
            if recursive or names or not os.path.isdir(target):
                self.destroy(target, verb, names)

    def destroy(self, path: str, verb: str, names: Sequence[str] = ()) -> None:
        """Hold the loss of one exact path, or of the files with these `names` under it, if any has no copy."""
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
            place = os.path.join(target, os.path.basename(path)) if os.path.isdir(target) else target
            moved_before = [each for each in self.copies.moved if each.startswith(f"{path}/")]
            for part in filter(self._first_lost, [*(self.copies.unsaved(path) or []), *moved_before] or [path]):
                new_name = place + part.removeprefix(path)
                self.copies.moved[new_name] = part
                self._moved_in_call.add(new_name)

    def stash(self, folder: str, paths: list[str]) -> None:
        """Follow what has no copy into a new stash."""
        self.stashes(repository_of(folder)).insert(0, Stash(None, paths))
        self.copies.stashed.update(filter(self._first_lost, paths))

    def unstash(self, folder: str, index: int | None, *, applies: bool, drops: bool) -> None:
        """Hold the dropping of a stash that is the only copy of something. With no `index`, it may be any."""
        stashes, stashed = self.stashes(repository_of(folder)), self.copies.stashed
        for stash in list(stashes) if index is None else stashes[index : index + 1]:
            paths = stash.paths or self._paths_in_stash(folder, stash)
            only_here = sorted(each for each in stashed if any(_is_related(each, path) for path in paths))
            if applies:
                stashed.difference_update(only_here)
            elif stash.commit and self.copies.is_old_stash(folder, stash.commit):
                raise Held("it drops a stash from before the run, of which there is no copy")
            elif only_here:
                raise Held(f"it drops a stash with {only_here[0]}, which was there before the run and has no copy")
            if drops:
                stashes.remove(stash)

    def _stashes(self, repository: str | None) -> list[Stash]:
        commits = self.copies.git(repository, "stash", "list", "--format=%H").split() if repository else []
        return [Stash(commit, []) for commit in commits]

    def _paths_in_stash(self, folder: str, stash: Stash) -> list[str]:
        top = repository_of(folder)
        if not (top and stash.commit and self.copies.stashed):
            return []
        edited = self.copies.git(top, "diff-tree", "-r", "-z", "--name-only", f"{stash.commit}^", stash.commit)
        untracked = self.copies.git(top, "ls-tree", "-r", "-z", "--name-only", f"{stash.commit}^3")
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
        unsaved = self.copies.unsaved(folder) or ()
        files = (path for path in self._walk(folder) if os.path.basename(path) != ".git")
        sample = list(islice(files, 20)) if unsaved else []
        return bool(sample) and all(any(_is_related(file, path) for path in unsaved) for file in sample)

    def _first_lost(self, path: str, names: Sequence[str] = ()) -> str | None:
        """Something at or under the path that could not be got back, in words."""
        for place, origin in self.copies.moved.items():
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
        if self.copies.origin(file) in (self.copies.committed or ()):
            return True
        return file in self._committed(repository_of(os.path.dirname(file)))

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
        self._paths_left -= 1
        if self._paths_left < 0:
            raise Held(f"it destroys more files in {os.path.dirname(path)} than the gate can check for a copy")
        if os.path.islink(path) or self.copies.can_be_rebuilt(path):
            return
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
        if repository is None:
            return set()
        return self.copies.tracked_files(repository).difference(self.copies.edited_files(repository))


def _is_related(one: str, other: str) -> bool:
    """Whether the paths are the same, or one holds the other."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")
