"""Whose each file in a worktree is: the user's, the agent's, or the output of `setup` or of the check.

git says what is uncommitted, and the snapshot of those paths from when the agent last got the folder says which of that
is the agent's.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from loopguard.core.secrets import is_secret_file
from loopguard.project.files import is_build_folder, is_generated
from loopguard.project.git import Git
from loopguard.workspace import checkouts
from loopguard.workspace.checkouts import Entries
from loopguard.workspace.files import lineage, load_json, remove, save_json
from loopguard.workspace.objects import Entry
from loopguard.workspace.scanner import NamedFiles
from loopguard.workspace.store import STORE_NAME, Store

LARGEST_COMMITTED = 50 << 20  # of a new file; code hosts refuse much more
NEW = "??"


@dataclass
class Notes:
    """What is remembered of a worktree between runs. Paths are relative to its top."""

    is_complete: bool = True  # false while it is being made, when it can hold no work
    is_being_reset: bool = False  # to the user's files. What differs from the branch meanwhile is no work
    start: str = ""  # the user's commit
    users_edits: Entries = field(default_factory=dict)  # as they were copied
    named: Entries = field(default_factory=dict)  # untracked files that the job names, as they were copied
    no_work: Entries = field(default_factory=dict)  # what was uncommitted when the agent last got the folder
    setup: str | None = None  # the command that last succeeded
    setup_files: list[str] = field(default_factory=list)  # and other output. A folder stands for all that is in it
    accepted: list[str | None] = field(default_factory=list)  # a commit that needs no check of its own, and that check

    @classmethod
    def load(cls, file: Path) -> "Notes":
        stored = load_json(file) or {}
        stored.pop("submodules", None)  # of an earlier version
        for key in ("users_edits", "named", "no_work"):
            stored[key] = {name: _stored_entry(value) for name, value in stored.get(key, {}).items()}
        return cls(**stored)


class Origins:
    """`git` runs in the worktree at `path`, and `folder` is the job's in it. Its methods may raise `GitError`."""

    def __init__(self, git: Git, user_git: Git, path: Path, folder: Path, user_top: Path, job_folder: Path) -> None:
        self._git, self._user_git = git, user_git
        self.path, self._folder, self.user_top = path, folder, user_top
        self._files = NamedFiles(Store(job_folder / STORE_NAME, git, saves=False))
        self._notes_file = job_folder / "worktree.json"
        self.notes = Notes.load(self._notes_file)
        self.left_out: list[str] = []  # the agent's files that are not fit to commit

    @property
    def never_committed(self) -> list[Path]:
        """What the agent's own commits should pass over: the files of `setup`, of `copy_in` and of the check."""
        names = (*self.notes.setup_files, *self.notes.named, *self.checks_files())
        return [self.path / name for name in names]

    @property
    def edited_by_both(self) -> list[str]:
        """The files with uncommitted edits of the user's that the agent has changed too."""
        return sorted(self.changed_since(self.notes.users_edits).intersection(self.notes.users_edits))

    @property
    def uncommitted_inputs(self) -> list[str]:
        """What the worktree has and the branch lacks, but for the files of `setup` and of the check."""
        named = self.changed_since(self.notes.named).intersection(self.notes.named)
        return sorted({*self.left_out, *self.unchanged(self.notes.users_edits), *named})

    @property
    def named_files(self) -> tuple[set[str], set[str]]:
        """The user's untracked files that the agent has changed: those that the user has not, and those of both."""
        named = self.notes.named
        users = checkouts.entries(self._git, self._files, self.user_top, named)
        changed = {name for name, now in self.entries(named).items() if now and now not in (named[name], users[name])}
        by_both = {name for name in changed if users[name] != named[name]}
        return changed - by_both, by_both

    def needs_setup(self, command: str) -> bool:
        """Whether this command has yet to succeed on these files."""
        return self.notes.setup != command

    @contextmanager
    def setting_up(self, command: str) -> Iterator[None]:
        """Take what appears meanwhile for the files of `setup`, which has succeeded unless this raises."""
        notes, before = self.notes, self._outside_branch()
        notes.setup = None
        try:
            yield
            notes.setup = command
        finally:
            notes.setup_files = sorted((self._outside_branch() - before).union(notes.setup_files))
            self.mark_as_no_work()

    def missing_files(self, pathspecs: Sequence[str]) -> list[str]:
        """The user's files that are neither tracked, ignored nor in the worktree, from the job's folder."""
        checkout = self.user_top / self._folder.relative_to(self.path)
        listing = ("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspecs)
        names = self._git.at(checkout).fields(*listing, fine=(0, 128))  # 128: outside the repository
        is_cache = _cache_test(checkout)
        return [name for name in names if not is_cache(name) and not os.path.lexists(self._folder / name)]

    def copy_in(self, words: Iterable[str]) -> list[str]:
        """Copy in the untracked files that the words name, such as a prompt or a script. Return those that are secret.

        Earlier copies are renewed, unless the agent has changed them.
        """
        named, secret = self.notes.named, []
        places = {word: Path(os.path.normpath(self._folder / word)) for word in words}
        names = [str(place.relative_to(self.path)) for place in places.values() if place.is_relative_to(self.path)]
        copied = []
        for name in {*self.unchanged(named), *(name for name in names if not os.path.lexists(self.path / name))}:
            source = self.user_top / name
            if not os.path.isfile(source) or is_generated(name) or source.stat().st_size > LARGEST_COMMITTED:
                continue
            if name not in named and self._user_git.text("ls-files", "--", name):  # the branch has deleted it
                continue
            if is_secret_file(name):
                secret.append(os.path.relpath(self.path / name, self._folder))
            else:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, self.path / name)
                copied.append(name)
        named |= self.entries(copied)
        self.save()
        return sorted(secret)

    def note_edits_taken(self, users_file: Path) -> None:
        """The copy of an untracked file has got the user's later edits, so a merge may put it in that file's place."""
        names = {os.path.relpath(users_file, self.user_top)}.intersection(self.notes.named)
        self.notes.named |= checkouts.entries(self._git, self._files, self.user_top, names)
        self.save()

    def pass_over(self, names: Iterable[str]) -> None:
        """Take these for output, like the files of `setup`: never committed unless tracked, and no loss if removed."""
        self.notes.setup_files = sorted({*self.notes.setup_files, *names})
        self.save()

    def ignored(self) -> set[str]:
        """What git ignores, but for caches and output. A folder stands for all that is in it."""
        listing = checkouts.status(self._git, "all", "--ignored=matching")
        is_never_committed = self.never_committed_test()
        names = (name for name, status in listing.items() if status == "!!" and not is_never_committed(name))
        return {name for name in names if not is_build_folder(str(self.path / name))}

    def mark_as_no_work(self) -> None:
        """Take the files as they are for nobody's work. One is committed only if the agent changes it."""
        self.notes.no_work = self.entries(self.uncommitted().keys() - self.left_out)
        self.save()

    def checks_files(self) -> list[str]:
        return [name for name in self.notes.no_work if name not in self.notes.users_edits]

    def entries(self, names: Iterable[str]) -> Entries:
        return checkouts.entries(self._git, self._files, self.path, names)

    def changed_since(self, before: Entries, others: Iterable[str] = ()) -> set[str]:
        """Those of its paths that are different now, any others that it lacks, and the folders that hold them."""
        now = self.entries({*before, *others})
        return {above for name, _ in now.items() - before.items() for above in lineage(name)}

    def unchanged(self, before: Entries) -> set[str]:
        return before.keys() - self.changed_since(before)

    def setup_test(self) -> Callable[[str], bool]:
        """A test of whether a file came from `setup`."""
        made = {name.rstrip("/") for name in self.notes.setup_files}
        return lambda name: not made.isdisjoint(lineage(name))

    def never_committed_test(self) -> Callable[[str], bool]:
        """A test of whether a new file is a cache, or came from `setup` or from `copy_in`."""
        is_from_setup, is_cache = self.setup_test(), _cache_test(self.path)
        return lambda name: name in self.notes.named or is_from_setup(name) or is_cache(name)

    def uncommitted(self, *options: str) -> dict[str, str]:
        """What differs from the branch, but for untracked files that are never committed."""
        is_never_committed, changes = self.never_committed_test(), checkouts.status(self._git, "all", *options)
        return {name: status for name, status in changes.items() if not (status == NEW and is_never_committed(name))}

    def _outside_branch(self) -> set[str]:
        """With what git ignores, since the agent may rewrite `.gitignore`."""
        return set(self.uncommitted("--ignored=matching"))

    def users_edits(self, names: Iterable[str]) -> Entries:
        """These paths as they are in the user's checkout."""
        return checkouts.entries(self._git, self._files, self.user_top, names, untracked="no")

    def forget(self) -> None:
        remove(self._notes_file)

    def save(self) -> None:
        save_json(self._notes_file, asdict(self.notes))


def _cache_test(top: Path) -> Callable[[str], bool]:
    """A test of whether a path from `top` is a cache or a folder of dependencies, or lies in one."""
    is_cache = cache(lambda name: is_generated(f"{top}/{name}"))
    return lambda name: any(map(is_cache, lineage(name)))


def _stored_entry(value: str | tuple[int, str] | None) -> Entry | None:
    if not isinstance(value, str):
        return Entry(*value) if value else None
    # An earlier version wrote `missing`, or `KIND IS_EXECUTABLE ID`. What else it wrote equals no entry.
    if fields := re.fullmatch(r"(\d+) (\d+) (\w+)", value):
        kind = int(fields[1])
        return Entry(kind | int(fields[2]) if stat.S_ISREG(kind) else kind, fields[3])
    return None if value == "missing" else Entry(0, value)
