"""Whose each file in a worktree is: the user's, the agent's, or the output of `setup` or of the check.

git says what is uncommitted, and the snapshot of those paths from when the agent last got the folder says which of that
is the agent's.
"""

import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from loopguard.core.secrets import is_secret_file
from loopguard.project.files import is_beside_a_manifest, is_build_folder, is_generated
from loopguard.project.tests import is_source_code
from loopguard.workspace.checkouts import IGNORED, NEW, Checkout, Entries, remove_file
from loopguard.workspace.files import lineage, load_json, remove, save_json
from loopguard.workspace.objects import Entry

LARGEST_COMMITTED = 50 << 20  # of a new file; code hosts refuse much more
_LARGEST_INPUT, _MOST_INPUTS = 1 << 20, 500


@dataclass
class Notes:
    """What is remembered of a worktree between runs. Paths are relative to its top."""

    is_complete: bool = True  # false while it is being made, when it can hold no work
    is_being_reset: bool = False  # to the user's files. What differs from the branch meanwhile is no work
    start: str = ""  # the user's commit
    users_edits: Entries = field(default_factory=dict)  # as they were copied
    named: Entries = field(default_factory=dict)  # untracked files that the job names, as they were copied
    no_work: Entries = field(default_factory=dict)  # what was uncommitted when the agent last got the folder
    with_secrets: Entries = field(default_factory=dict)  # a later command may not have the variable that held one
    setup: str | None = None  # the command that last succeeded
    setup_files: list[str] = field(default_factory=list)  # and other output. A folder stands for all that is in it
    made_by_checks: list[str] = field(default_factory=list)  # the ignored paths that appeared during a check
    accepted: Sequence[object] = ()  # a commit that needs no check of its own, and that check

    @classmethod
    def load(cls, file: Path) -> "Notes":
        stored = load_json(file) or {}
        stored.pop("submodules", None)  # of an earlier version
        for key in ("users_edits", "named", "no_work", "with_secrets"):
            stored[key] = {name: _stored_entry(value) for name, value in stored.get(key, {}).items()}
        return cls(**stored)


class Listing(NamedTuple):
    """What a worktree holds beyond its branch."""

    uncommitted: dict[str, str]  # with git's two letters, but without the new files that are never committed
    ignored: set[str]  # a folder stands for all that is in it


class Origins:
    """`own` is the worktree, and `users` the user's checkout. Its methods may raise `GitError`."""

    def __init__(self, own: Checkout, users: Checkout, job_folder: Path) -> None:
        self.own, self.users = own, users
        self._notes_file = job_folder / "worktree.json"
        self.notes = Notes.load(self._notes_file)
        self.left_out: list[str] = []  # the agent's files that are not fit to commit

    def save(self) -> None:
        save_json(self._notes_file, asdict(self.notes))

    def forget(self) -> None:
        remove(self._notes_file)

    def look(self) -> Listing:
        status, is_never_committed = self.own.status(ignored=True), self.never_committed_test()
        ignored = {name for name, letters in status.items() if letters == IGNORED}
        passed_over = ignored.union(name for name in status if status[name] == NEW and is_never_committed(name))
        return Listing({name: letters for name, letters in status.items() if name not in passed_over}, ignored)

    # The agent's files

    def work_among(self, uncommitted: Collection[str]) -> set[str]:
        """Those that have changed since `mark_as_no_work`."""
        return self.changed_since(self.notes.no_work, uncommitted).intersection(uncommitted)

    def mark_as_no_work(self, uncommitted: Iterable[str]) -> None:
        """Take these files as they are for nobody's work. One is committed only if the agent changes it."""
        self.notes.no_work = self.own.entries(set(uncommitted).difference(self.left_out))
        self.save()

    def changed_since(self, before: Entries, others: Iterable[str] = ()) -> set[str]:
        """Those of its paths that are different now, any others that it lacks, and the folders that hold them."""
        now = self.own.entries({*before, *others})
        return {above for name, _ in now.items() - before.items() for above in lineage(name)}

    def unchanged(self, before: Entries) -> set[str]:
        return before.keys() - self.changed_since(before)

    # The user's files

    @property
    def edited_by_both(self) -> list[str]:
        """The files with uncommitted edits of the user's that the agent has changed too."""
        return sorted(self.notes.users_edits.keys() - self.unchanged(self.notes.users_edits))

    @property
    def uncommitted_inputs(self) -> list[str]:
        """What the worktree has and the branch lacks, but for the files of `setup` and of the check."""
        named = self.notes.named.keys() - self.unchanged(self.notes.named)
        return sorted({*self.left_out, *self.unchanged(self.notes.users_edits), *named})

    @property
    def named_files(self) -> tuple[set[str], set[str]]:
        """The user's untracked files that the agent has changed: those that the user has not, and those of both."""
        named = self.notes.named
        own, users = self.own.entries(named), self.users.entries(named)
        changed = {name for name, now in own.items() if now and now not in (named[name], users[name])}
        by_both = {name for name in changed if users[name] != named[name]}
        return changed - by_both, by_both

    def missing_files(self) -> list[Path]:
        """The user's files that are neither tracked, ignored nor in the worktree."""
        names = self.users.git.fields("ls-files", "-z", "--others", "--exclude-standard")
        is_cache = _cache_test(self.users.top)
        return [self.users.top / name for name in names if not (is_cache(name) or os.path.lexists(self.own.top / name))]

    def lacking_inputs(self) -> list[str]:
        """The user's small untracked and ignored files that the worktree lacks, but for caches and build output."""
        top, is_cache = self.users.top, _cache_test(self.users.top)
        names = deque(name for name, letters in self.users.status(ignored=True).items() if letters in (NEW, IGNORED))
        files: list[str] = []
        while names and len(files) < _MOST_INPUTS:
            path = top / (name := names.popleft())
            if is_cache(name) or path.name == ".git" or os.path.lexists(self.own.top / name):
                continue
            if path.is_file():
                files += [name] if path.stat().st_size <= _LARGEST_INPUT else []
            elif path.is_dir() and not (path.is_symlink() or is_build_folder(str(path))):
                names += (f"{name}/{child}" for child in sorted(os.listdir(path))[:_MOST_INPUTS])
        return files

    def copy_in(self, paths: Iterable[Path]) -> list[Path]:
        """Copy in those of the user's paths that are untracked files, but for secret ones, which are returned.

        Earlier copies are renewed, or deleted with their source, unless the agent has changed them.
        """
        named, top = self.notes.named, self.users.top
        names = [str(path.relative_to(top)) for path in paths if path.is_relative_to(top)]
        copied, secret = [], []
        for name in {*self.unchanged(named), *(name for name in names if not os.path.lexists(self.own.top / name))}:
            source, target = top / name, self.own.top / name
            if name in named and not os.path.lexists(source) and not self.own.git.text("ls-files", "--", name):
                remove_file(target)
                del named[name]
            if not os.path.isfile(source) or is_generated(name) or source.stat().st_size > LARGEST_COMMITTED:
                continue
            if name not in named and self.users.git.text("ls-files", "--", name):  # the branch has deleted it
                continue
            if is_secret_file(name):
                secret.append(source)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target)
                copied.append(name)
        named |= self.own.entries(copied)
        self.save()
        return sorted(secret)

    def note_edits_taken(self, users_file: Path) -> None:
        """The copy of an untracked file has got the user's later edits, so a merge may put it in that file's place."""
        self.notes.named |= self.users.entries(self.notes.named.keys() & {os.path.relpath(users_file, self.users.top)})
        self.save()

    # Output

    @property
    def checks_files(self) -> list[str]:
        return [name for name in self.notes.no_work if name not in self.notes.users_edits]

    @property
    def never_committed(self) -> list[Path]:
        """What the agent's own commits should pass over: the files of `setup`, of `copy_in` and of the check."""
        return [self.own.top / name for name in (*self.notes.setup_files, *self.notes.named, *self.checks_files)]

    @contextmanager
    def setting_up(self, command: str) -> Iterator[None]:
        """Take what appears meanwhile for the files of `setup`, which has succeeded unless this raises.

        That includes what git ignores, since the agent may rewrite `.gitignore`.
        """
        notes, before = self.notes, self.look()
        notes.setup = None
        try:
            yield
            notes.setup = command
        finally:
            after = self.look()
            made = after.ignored.union(after.uncommitted).difference(*before)
            self.pass_over(made)
            self.mark_as_no_work(
                name for name, letters in after.uncommitted.items() if letters != NEW or name not in made
            )

    def pass_over(self, names: Iterable[str]) -> None:
        """Take these for output, like the files of `setup`: never committed unless tracked, and no loss if removed."""
        self.notes.setup_files = sorted({*self.notes.setup_files, *names})
        self.save()

    def without_output(self, ignored: Iterable[str]) -> set[str]:
        """Those of these ignored paths that are no cache and no output."""
        is_never_committed = self.never_committed_test()
        return {name for name in ignored if not (is_never_committed(name) or self._is_built(name))}

    def _is_built(self, name: str) -> bool:
        """Whether an ignored folder holds build output. Its name is not enough, as `build/` matches `src/build` too.

        A check has made it, or it lies beside its tool's manifest, or it holds no code.
        """
        path = self.own.top / name
        if not is_build_folder(str(path)):
            return False
        return name in self.notes.made_by_checks or is_beside_a_manifest(str(path)) or not self.holds_code(name)

    def holds_code(self, name: str) -> bool:
        """Whether an ignored file or folder is written in a language of the tracked files around it."""
        path = self.own.top / name
        around = self.own.git.fields("ls-files", "-z", "--", str(Path(name).parent))
        languages = {Path(file).suffix for file in around if is_source_code(file)}
        return any(file.suffix in languages for file in chain([path], path.rglob("*")))

    def setup_test(self) -> Callable[[str], bool]:
        """A test of whether a file came from `setup`."""
        made = {name.rstrip("/") for name in self.notes.setup_files}
        return lambda name: not made.isdisjoint(lineage(name))

    def never_committed_test(self) -> Callable[[str], bool]:
        """A test of whether a new file is a cache, or came from `setup` or from `copy_in`."""
        is_from_setup, is_cache = self.setup_test(), _cache_test(self.own.top)
        return lambda name: name in self.notes.named or is_from_setup(name) or is_cache(name)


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
