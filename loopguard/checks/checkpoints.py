"""Snapshots of a git work tree under refs of our own, and what changed from one to the next."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.files import load_json, remove, save_json
from loopguard.checks.git import Git, GitError, under_dot_git
from loopguard.checks.shadow import GITLINK, Capture, Repository, Shadow
from loopguard.core.events import CHANGES_SHOWN

_OUR_REFS = "refs/loopguard/"


class Snapshot(NamedTuple):
    """The outcome of one look at the work tree."""

    ref: str | None  # None: nothing was saved
    changed: int  # files that differ from the previous snapshot; 0 for the first; unknown if there is a fault
    changes: tuple[str, ...]  # the first 20, as "M path", from the top of the repository
    left_out: tuple[str, ...]  # huge untracked files, each reported once
    fault: str | None  # git failed: words for a warning


class WorkTree:
    """The whole work tree of the repository that holds the working folder. HEAD, index and branches are only read."""

    def __init__(self, folder: Path, store: Path, ignore: Sequence[Path]) -> None:
        self._folder = folder
        self._store = store.absolute()
        self._ignore = [Path(os.path.realpath(folder / path)) for path in (*ignore, self._store)]
        self._found: Repository | None = None
        self._shadows: dict[bool, Shadow] = {}
        self._nested: dict[str, WorkTree] = {}

    @classmethod
    def find(cls, folder: Path, store: Path, ignore: Sequence[Path]) -> "WorkTree | None":
        """None outside git, without git, and in a folder that git ignores, where it would see no change."""
        if not under_dot_git(folder) or not shutil.which("git"):
            return None
        self = cls(folder, store, ignore)
        try:
            inside = os.path.relpath(os.path.realpath(folder), self._repository.top)
            git = self._repository.git()
            if inside != "." and git.fields("check-ignore", "-z", "--stdin", paths=[f"./{inside}"], fine=(0, 1)):
                return None
        except GitError as error:
            if "not a git repository" in str(error) or "must be run in a work tree" in str(error):
                return None
        return self  # any other fault, such as another user's repository, is told by `snapshot`

    def snapshot(self, ref: str | None, *, if_changed: bool = False) -> Snapshot:
        """Save the work tree under `ref`; with None, only see what changed. Never raises."""
        try:
            ref, changes, left_out = self._look(ref, if_changed=if_changed)
        except (GitError, OSError) as error:
            gone = self._found and not os.path.isdir(self._found.git_dir)
            cause = "the git repository is gone, and its checkpoints with it" if gone else str(error)
            return Snapshot(None, 0, (), (), cause)
        shown = tuple(f"{letter} {path}" for path, letter in sorted(changes.items())[:CHANGES_SHOWN])
        return Snapshot(ref, len(changes), shown, tuple(left_out), None)

    def stale_lock(self) -> str | None:
        """Words about an `index.lock`. Ask once the cycle is over. The lock stays, as it may be the user's."""
        if self._found and os.path.lexists(lock := os.path.join(self._found.git_dir, "index.lock")):
            shown = lock.removeprefix(os.path.realpath(self._folder) + "/")
            return f"{shown} was left behind, so git cannot stage or commit: remove it if no git command is running"
        return None

    def prune(self, prefix: str) -> None:
        """Delete our refs at and under `prefix`, which ends at a slash: `.../1` spares `.../10`. Never raises."""
        with suppress(GitError):
            self.drop(*self._repository.git().text("for-each-ref", "--format=%(refname)", prefix).split())

    def drop(self, *refs: str) -> None:
        """Delete some of our refs. No snapshot is another's parent, so git can then collect them. Never raises."""
        if orders := "".join(f"delete {ref}\n" for ref in refs if ref.startswith(_OUR_REFS)):
            with suppress(GitError):
                self._repository.git().text("update-ref", "--no-deref", "--stdin", stdin=orders)

    @property
    def _repository(self) -> Repository:
        if self._found is None:
            self._found = Repository.at(self._folder)
        return self._found

    def _look(self, ref: str | None, *, if_changed: bool = False) -> tuple[str | None, dict[str, str], list[str]]:
        """The ref if it was written, the changes as a letter for each path, and the files newly left out."""
        saved = load_json(self._store / "previous.json") or {}
        latest = Capture(*saved["latest"]) if saved else None
        # The same ref again is a cycle judged anew after a crash: its changes are still its own.
        before = (saved["before"] and Capture(*saved["before"])) if ref and saved.get("ref") == ref else latest
        shadow = self._shadow(saves=ref is not None)
        known_left_out = list(latest.left_out) if latest else []

        def capture() -> tuple[Capture, str | None]:
            now = shadow.capture(known_left_out)
            if ref is None or (if_changed and before and before.tree == now.tree):
                return now, None
            self._commit(now.tree, ref)
            return now, ref

        try:
            now, written = capture()
        except GitError as error:
            if "took more than" in str(error):
                raise
            shadow.forget()  # a file vanished under git, or objects that the index names were collected
            now, written = capture()
        changes = _compare(shadow.git, before, now) if before else {}
        changes |= self._look_inside(now.nested)
        state = {"ref": ref, "latest": now, "before": before}
        if ref or now != latest:
            save_json(self._store / "previous.json", state)
        return written, changes, sorted(now.left_out.keys() - known_left_out)

    def _shadow(self, *, saves: bool) -> Shadow:
        if saves not in self._shadows:
            top = self._repository.top
            ignore = [str(path.relative_to(top)) for path in self._ignore if path.is_relative_to(top)]
            self._shadows[saves] = Shadow(self._repository, self._store, ignore, saves=saves)
        return self._shadows[saves]

    def _commit(self, tree: str, ref: str) -> None:
        git = self._repository.git()
        command = ("commit-tree", "--no-gpg-sign", "-m", f"Checkpoint {ref.removeprefix('refs/')}", tree)
        try:
            commit = git.text(*command, "-p", "HEAD")  # which keeps the agent's commits alive too
        except GitError:
            commit = git.text(*command)  # no commit yet
        if ref.startswith(_OUR_REFS) and ".." not in ref:
            remove(os.path.join(self._repository.common_dir, f"{ref}.lock"))  # only a killed loopguard leaves it
        git.text("update-ref", "--no-deref", ref, commit)

    def _look_inside(self, nested: list[str]) -> dict[str, str]:
        """Changes in the repositories inside this one. They are work, though no snapshot holds them."""
        changes: dict[str, str] = {}
        for path in nested:
            folder = Path(self._repository.top, path)
            if not os.path.lexists(folder / ".git"):
                continue
            if path not in self._nested:
                store = self._store / "nested" / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
                self._nested[path] = WorkTree(folder, store, self._ignore)
            with suppress(GitError):
                if self._nested[path]._repository.top == str(folder):
                    changes |= {f"{path}/{file}": letter for file, letter in self._nested[path]._look(None)[1].items()}
        return changes


def _compare(git: Git, before: Capture, now: Capture) -> dict[str, str]:
    changes = {}
    if before.tree != now.tree:
        try:
            fields = git.fields("diff-tree", "-r", "-z", "--raw", "--no-renames", before.tree, now.tree)
        except GitError:
            return {".": "M"}  # the earlier tree is gone, but its id shows that something changed
        for details, path in zip(fields[::2], fields[1::2], strict=True):
            if not details.startswith(f":{GITLINK} {GITLINK}"):  # a commit in a submodule changes no file
                changes[path] = details[-1]
    for path in before.left_out.keys() | now.left_out.keys():
        was, stands = before.left_out.get(path), now.left_out.get(path)
        if was != stands:
            changes[path] = "M" if path in changes or (was and stands) else "A" if stands else "D"
    for path in set(before.nested) ^ set(now.nested):
        changes[path] = "A" if path in now.nested else "D"
    return changes
