"""Whose each file in a worktree is: the user's, the agent's, or the output of `setup` or of the check.

git says what is uncommitted, and the snapshot of those paths from when the agent last got the folder says which of that
is the agent's.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from loopguard.core.secrets import is_secret_file
from loopguard.project.files import is_beside_a_manifest, is_build_folder, is_generated
from loopguard.project.tests import is_source_code
from loopguard.workspace.checkouts import IGNORED, NEW, Checkout, Entries, remove_file
from loopguard.workspace.files import is_folder, lineage, load_json, remove, save_json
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
    taken: Entries = field(default_factory=dict)  # later versions of the user's, whose edits the worktree has got
    no_work: Entries = field(default_factory=dict)  # what was uncommitted when the agent last got the folder
    with_secrets: Entries = field(default_factory=dict)  # a later command may not have the variable that held one
    setup: str | None = None  # the command that last succeeded
    setup_files: list[str] = field(default_factory=list)  # never committed. A folder stands for all that is in it
    made: Entries = field(default_factory=dict)  # the files of `setup` and the ignored ones of a check, as left by it
    accepted: Sequence[object] = ()  # a commit that needs no check of its own, and that check

    @classmethod
    def load(cls, file: Path) -> "Notes":
        stored = {key: value for key, value in (load_json(file) or {}).items() if key in cls.__annotations__}
        for key in ("users_edits", "named", "taken", "no_work", "with_secrets", "made"):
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
        save_json(self._notes_file, vars(self.notes))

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
        is_cache = self.users.cache_test()
        return [self.users.top / name for name in names if not (is_cache(name) or os.path.lexists(self.own.top / name))]

    def lacking_inputs(self) -> list[str]:
        """The user's small untracked and ignored files that the worktree lacks, but for caches and build output."""
        top = self.users.top
        names = [name for name in self.users.listed(NEW, IGNORED) if not os.path.lexists(self.own.top / name)]
        folders = [name for name in names if is_folder(top / name) and not is_build_folder(f"{top}/{name}")]
        files = self.users.files_in([*(name for name in names if not is_folder(top / name)), *folders])
        small = (name for name in files if (top / name).is_file() and (top / name).stat().st_size <= _LARGEST_INPUT)
        return list(islice(small, _MOST_INPUTS))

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
        """The worktree's copy of a file has got the user's later edits."""
        name = os.path.relpath(users_file, self.users.top)
        versions = self.notes.named if name in self.notes.named else self.notes.taken
        versions |= self.users.entries([name])
        self.save()

    def superseded(self) -> set[str]:
        """The user's files that are as the worktree got them. Its versions build on these, and may take their place."""
        given, status = self.notes.users_edits | self.notes.named | self.notes.taken, self.users.status("no")
        same = self.users.entries(given).items() & given.items()
        files = (name for name, entry in same if not (entry and entry.is_left_out))
        return {name for name in files if " " in status.get(name, " ")}  # else the index has yet another version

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
        others = self.not_as_made(before.ignored)
        notes.setup = None
        try:
            yield
            notes.setup = command
        finally:
            after = self.look()
            made = after.ignored.union(after.uncommitted).difference(*before)
            self.pass_over(made)
            self.note_outputs(self.own, set(self.own.files_in(after.ignored | made)) - others)
            self.mark_as_no_work(
                name for name, letters in after.uncommitted.items() if letters != NEW or name not in made
            )

    def pass_over(self, names: Iterable[str]) -> None:
        """Take these for output, like the files of `setup`, which are never committed unless they are tracked."""
        self.notes.setup_files = sorted({*self.notes.setup_files, *names})
        self.save()

    def note_outputs(self, where: Checkout, files: set[str]) -> None:
        """`setup` or a check has left these files so, here or in a fresh copy, and can make them again."""
        made = self.notes.made | where.entries(files - self.unchanged(self.notes.made))
        self.notes.made = {name: entry for name, entry in made.items() if os.path.lexists(f"{self.own.top}/{name}")}
        self.save()

    def follow_forced_files(self) -> None:
        """An ignored file is in the index only on purpose, so it is work even if a check has made it."""
        if self.notes.made:
            for name in self.own.git.fields("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"):
                self.notes.made.pop(name, None)

    def not_as_made(self, paths: Iterable[str]) -> set[str]:
        """The files at or under these paths, but for caches and those that are as `setup` or a check left them.

        No name tells that a file is output: a person may write into `build` too, or edit what is there.
        """
        return set(self.own.files_in(paths)) - self.unchanged(self.notes.made)

    def only_copies(self) -> list[str]:
        """The paths that are never committed, and hold a file that neither `setup` nor a check is known to make."""
        status = self.own.status(ignored=True) if (self.own.top / ".git").exists() else {}
        paths = {name for name, kind in status.items() if kind == IGNORED or (kind == NEW and name in self.notes.made)}
        files = self.not_as_made(paths).difference(self.notes.named)
        return sorted(paths.intersection(above for name in files for above in lineage(name)))

    def ignored_code(self) -> Iterator[str]:
        """What git ignores, and is in a language of the tracked files around it, unless it looks like a build."""
        known = {*self.notes.made, *self.notes.setup_files, *self.notes.named}
        for name in sorted(self.own.listed(IGNORED)):
            if not (files := set(self.own.files_in([name])) - known):
                continue
            around = self.own.git.fields("ls-files", "-z", "--", str(Path(name).parent))
            languages = tuple({Path(file).suffix for file in around if is_source_code(file)})
            if any(file.endswith(languages) for file in files) and not is_beside_a_manifest(f"{self.own.top}/{name}"):
                yield name

    def output_test(self) -> Callable[[str], bool]:
        """A test of whether a file came from `setup`, or from a check while git ignored it."""
        made = {name.rstrip("/") for name in (*self.notes.setup_files, *self.notes.made)}
        return lambda name: not made.isdisjoint(lineage(name))

    def never_committed_test(self) -> Callable[[str], bool]:
        """A test of whether a new file is a cache, is output, or came from `copy_in`."""
        is_output, is_cache = self.output_test(), self.own.cache_test()
        return lambda name: name in self.notes.named or is_output(name) or is_cache(name)


def _stored_entry(value: str | tuple[int, str] | None) -> Entry | None:
    if not isinstance(value, str):
        return Entry(*value) if value else None
    # An earlier version wrote `missing`, or `KIND IS_EXECUTABLE ID`. What else it wrote equals no entry.
    if fields := re.fullmatch(r"(\d+) (\d+) (\w+)", value):
        kind = int(fields[1])
        return Entry(kind | int(fields[2]) if stat.S_ISREG(kind) else kind, fields[3])
    return None if value == "missing" else Entry(0, value)
