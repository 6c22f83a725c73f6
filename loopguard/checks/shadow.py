"""A private index that follows a work tree, so that git can save and compare it without touching the user's."""

import os
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.files import remove, status
from loopguard.checks.git import Git
from loopguard.checks.litter import LITTER_FILES, LITTER_FOLDERS

HUGE_FILE = 10 * 1024**2
MOST_NEW_BYTES = 200 * 1024**2  # of untracked files, in one snapshot
GITLINK = "160000"
_EXCLUDES = [f"--exclude={name}" for name in (*sorted(LITTER_FOLDERS), *LITTER_FILES)]
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "loopguard"), ("EMAIL", "loopguard@localhost"))
}


class Repository(NamedTuple):
    """Where git keeps things."""

    top: str
    git_dir: str
    common_dir: str  # differs in a linked work tree

    @classmethod
    def at(cls, folder: str | Path) -> "Repository":
        """Ask git, which also decides whether it trusts the repository."""
        answer = Git(folder).text("rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir")
        return cls(*(os.path.realpath(os.path.join(folder, path)) for path in answer.split("\n", 2)))

    def git(self, **variables: str) -> Git:
        """Git bound to this repository: if it vanishes, one further up is never taken for it."""
        return Git(self.top, {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.top, **_IDENTITY, **variables})


class Capture(NamedTuple):
    """The work tree at one moment."""

    tree: str
    left_out: dict[str, list[int]]  # size and time of each file that is not in the tree
    nested: list[str]  # submodules and other repositories inside


class Shadow:
    """With `saves`, contents go into the repository. Without, only their ids are kept, in the store."""

    def __init__(self, repository: Repository, store: Path, ignore: Sequence[str], *, saves: bool) -> None:
        self._repository = repository
        self._saves = saves
        self._index = store / ("index" if saves else "index-of-ids")
        self._objects = store / "objects"
        self._ignore = tuple(f"{path}/" for path in ignore)
        self._user = repository.git()
        variables = {"GIT_INDEX_FILE": str(self._index)}
        if not saves:
            shared = os.path.join(repository.common_dir, "objects").replace("\\", "\\\\").replace('"', '\\"')
            variables |= {"GIT_OBJECT_DIRECTORY": str(self._objects), "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{shared}"'}
        self.git = repository.git(**variables)
        self._tree: str | None = None  # of the index as it stands
        self._seeded = False
        self._submodules: set[str] = set()
        self._user_index_time: int | None = None

    def forget(self) -> None:
        """Start from the user's index again at the next capture."""
        self._seeded = False

    def capture(self, left_out_before: Sequence[str]) -> Capture:
        """Bring the index up to date with the work tree."""
        fresh = not self._seeded
        if fresh:
            self._seed()
        self._seeded = False  # until this capture has succeeded
        fields = self.git.fields("diff-files", "-z", "--raw", "--no-renames", "--ignore-submodules=dirty")
        known = dict(zip(fields[1::2], fields[::2], strict=True))
        new = self.git.fields("ls-files", "-z", "--others", "--exclude-standard", *_EXCLUDES)
        if not fresh and any(os.path.basename(path) == ".gitignore" for path in (*known, *new)):
            return self.capture(left_out_before)  # what is ignored now must leave the index
        if not fresh:
            new += self._added_by_force()
        nested = self._submodules.union(path[:-1] for path in new if path.endswith("/"))
        files = [path for path in (*known, *new) if not path.endswith("/") and not f"{path}/".startswith(self._ignore)]
        present, gone, left_out = self._sort_out(files, known, set(left_out_before))
        if gone:
            self.git.fields("update-index", "--force-remove", "-z", "--stdin", paths=gone)
        if present:
            how = ["--add", "--remove", "--replace"] + ([] if self._saves else ["--info-only"])
            self.git.fields("update-index", *how, "-z", "--stdin", paths=present)
        if gone or present or not self._tree:
            self._tree = self.git.text("write-tree", *([] if self._saves else ["--missing-ok"]))
        self._seeded = True
        return Capture(self._tree, left_out, sorted(path for path in nested if not f"{path}/".startswith(self._ignore)))

    def _seed(self) -> None:
        """Copy the user's index, which says what is tracked and spares reading the files that have not changed."""
        (self._index.parent if self._saves else self._objects).mkdir(parents=True, exist_ok=True)
        remove(f"{self._index}.lock")
        remove(self._index)
        self._tree = None
        self._user_index_moved()
        if self._user_index_time is not None:
            shutil.copy2(os.path.join(self._repository.git_dir, "index"), self._index)  # git needs its time too
        self._submodules = set()
        unwatched = []
        for entry in self.git.fields("ls-files", "-z", "--stage", "-v"):
            if not entry.startswith("H 10"):
                details, _, path = entry.partition("\t")
                if GITLINK in details[:8]:
                    self._submodules.add(path)
                if details[0] == "h" or (details[0] in "Ss" and status(os.path.join(self._repository.top, path))):
                    unwatched.append(path)
        for flag in ("--no-assume-unchanged", "--no-skip-worktree") if unwatched else ():
            self.git.fields("update-index", flag, "-z", "--stdin", paths=unwatched)

    def _user_index_moved(self) -> bool:
        found = status(os.path.join(self._repository.git_dir, "index"))
        before, self._user_index_time = self._user_index_time, found.st_mtime_ns if found else None
        return before != self._user_index_time

    def _added_by_force(self) -> list[str]:
        if not self._user_index_moved():
            return []
        paths = self._user.fields("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        return [path for path in paths if os.path.isfile(os.path.join(self._repository.top, path))]

    def _sort_out(
        self, files: list[str], known: dict[str, str], left_out_before: set[str]
    ) -> tuple[list[str], list[str], dict[str, list[int]]]:
        """The paths to update, those to remove, and those that are too large or cannot be read."""
        present, gone = [], []
        left_out: dict[str, list[int]] = {}
        sized = []
        for path in files:
            _, new_mode, *_ = known.get(path, "- -").split()
            found = status(os.path.join(self._repository.top, path))
            if new_mode == GITLINK:
                present.append(path)
            elif new_mode == "000000" and not known[path].endswith("U"):
                gone.append(path)
            elif found and (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
                sized.append((found.st_size, path, found))
            else:
                gone.append(path)
        room = MOST_NEW_BYTES
        tracked: set[str] | None = None
        for size, path, found in sorted(sized, key=lambda item: item[0]):
            room -= 0 if path in known else size
            too_much = size > HUGE_FILE or (path not in known and (room < 0 or path in left_out_before))
            if too_much and tracked is None:
                tracked = set(self._user.fields("ls-files", "-z"))
            unreadable = stat.S_ISREG(found.st_mode) and not os.access(
                os.path.join(self._repository.top, path), os.R_OK
            )
            if unreadable or (too_much and path not in (tracked or ())):
                left_out[path] = [size, found.st_mtime_ns]
                if path in known and not unreadable:
                    gone.append(path)
            else:
                present.append(path)
        return present, gone, left_out
