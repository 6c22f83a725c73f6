"""A checkout of a git repository: what it holds beyond its last commit, and committing and merging in it."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from loopguard.project.files import is_generated, is_generated_file
from loopguard.project.git import Git, GitError
from loopguard.workspace import files
from loopguard.workspace.kept import Kept
from loopguard.workspace.objects import LEFT_OUT, Entry
from loopguard.workspace.scanner import FileReader

# Part of a snapshot, by path from a checkout's top. None: the path is deleted, which to git is an edit like any other.
Entries = dict[str, Entry | None]
NEW, IGNORED = "??", "!!"  # in a status
_MODE_IN_GIT = 0o170000 | stat.S_IXUSR
_OWN_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "loopguard"), ("EMAIL", "loopguard@localhost"))
}


class BranchStanding(NamedTuple):
    """How a job's branch stands against the user's own. `git diff BASE TIP` is all that a merge would bring."""

    tip: str
    base: str
    head: str  # the user's commit
    into: str  # the user's branch; `HEAD` if they are on none
    ahead: int  # commits that only the job's branch has
    moved_on: int  # commits that only the user's has
    is_merged: bool  # the user's commit holds all of the work, perhaps by a squash or a rebase


class Checkout:
    """Paths are relative to `top`, and its `git` takes none for a glob. Its methods may raise `GitError`."""

    def __init__(self, git: Git, top: Path) -> None:
        self.top = top
        self.git = git.at(top, {"GIT_LITERAL_PATHSPECS": "1"})
        self._reader = FileReader()

    @cached_property
    def git_folder(self) -> str:
        """The repository, which all its worktrees share."""
        return os.path.realpath(self.top / self.git.text("rev-parse", "--git-common-dir"))

    def inner(self, name: str) -> "Checkout | None":
        """The submodule or other repository whose top is at this path, if there is one."""
        path = self.top / name
        return Checkout(self.git, path) if not path.is_symlink() and os.path.lexists(path / ".git") else None

    def commit_of(self, revision: str) -> str:
        """Empty if there is none."""
        return self.git.text("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", fine=(0, 1))

    def has_commits(self, *revisions: str) -> bool:
        """Whether `git rev-list` finds any."""
        return bool(self.git.text("rev-list", "--max-count=1", *revisions))

    def has_unpushed_commits(self) -> bool:
        """Whether the repository has a commit or a stash that it did not get from a remote."""
        return self.has_commits("HEAD", "--branches", "--glob=refs/stash*", "--not", "--remotes")

    # What is uncommitted

    def status(self, untracked: str = "all", *, ignored: bool = False) -> dict[str, str]:
        """Each path that differs from the last commit, with git's two letters. An ignored folder stands for itself."""
        options = (f"--untracked-files={untracked}", f"--ignored={'matching' if ignored else 'no'}")
        lines = self.git.fields("status", "--porcelain", "-z", "--no-renames", *options)
        return {line[3:].rstrip("/"): line[:2] for line in lines}

    def listed(self, *kinds: str) -> list[str]:
        """The paths whose status is `NEW`, `IGNORED`, or either."""
        return [name for name, letters in self.status(ignored=IGNORED in kinds).items() if letters in kinds]

    def entries(self, names: Iterable[str], untracked: str = "all") -> Entries:
        """These paths as they are now. A submodule stands as its commit, followed by what is uncommitted in it."""
        top = os.path.realpath(self.top)
        paths = {name: f"{top}/{name}" for name in names}
        on_disk, found = self._reader.entries(paths.values()), Entries()
        for name, path in paths.items():
            entry = on_disk.get(path)
            if entry and entry.is_folder and (inner := self.inner(name)):
                found[name] = Entry(LEFT_OUT, inner.commit_of("HEAD"))
                below = inner.entries(inner.status(untracked), untracked)
                found |= {f"{name}/{each}": entry for each, entry in below.items()}
            else:
                found[name] = Entry(entry.mode & _MODE_IN_GIT, entry.id) if entry and not entry.is_folder else None
        return found

    def cache_test(self) -> Callable[[str], bool]:
        """A test of whether a path is a cache or a folder of dependencies, or lies in one."""
        is_cache = cache(lambda name: is_generated(f"{self.top}/{name}"))
        return lambda name: any(map(is_cache, files.lineage(name)))

    def files_in(self, names: Iterable[str]) -> Iterator[str]:
        """The files at or under these paths, but for caches. A closed folder counts as a file."""
        for name in filterfalse(self.cache_test(), names):
            path = f"{self.top}/{name}"
            if files.is_folder(path) and os.access(path, os.R_OK):
                entries = (entry for _, entries in files.walk(path) for entry in entries)
                found = (entry for entry in entries if not entry.is_dir(follow_symlinks=False))
                yield from (name + each.path[len(path) :] for each in found if not is_generated_file(each.name))
            else:
                yield name

    def copy_files(self, names: Collection[str], target: Path) -> None:
        """Make these files in another folder as they are here, or delete there those that are not here."""
        for name in names:
            remove_file(target / name)
        for name in names:
            source = self.top / name
            if source.is_symlink() or source.is_file():
                with files.replacing(target / name) as draft:
                    shutil.copy2(source, draft, follow_symlinks=False)

    # Submodules

    def submodules(self) -> dict[str, str]:
        """Each with the commit that the index records for it."""
        if not (self.top / ".gitmodules").exists():
            return {}
        rows = (row.partition("\t") for row in self.git.fields("ls-files", "-z", "--stage") if row.startswith("160000"))
        return {name: details.split()[1] for details, _, name in rows if (self.top / name).is_dir()}

    def empty_submodules(self) -> dict[str, str]:
        return {name: commit for name, commit in self.submodules().items() if not any((self.top / name).iterdir())}

    def fill_submodules(self, other: "Checkout", *, only_pushed: bool = False) -> None:
        """Give the empty ones their recorded commit. One stays empty if the other checkout lacks that."""
        for name, commit in self.empty_submodules().items():
            source = other.inner(name)
            if not (source and source.commit_of(commit)):
                continue
            if not (only_pushed and source.has_commits(commit, "--not", "--remotes")):
                source._clone_into(self.top / name, commit).fill_submodules(source, only_pushed=only_pushed)

    def copy_submodules(self, other: "Checkout") -> None:
        """Make the empty ones as another checkout has them: at its commit, and with its edits."""
        for name in self.empty_submodules():
            if source := other.inner(name):
                clone = source._clone_into(self.top / name, source.git.text("rev-parse", "HEAD"))
                source.copy_files(source.status("no"), clone.top)
                clone.copy_submodules(source)

    def _clone_into(self, folder: Path, commit: str) -> "Checkout":
        """That needs no network, and only reads here. A clone of a shallow repository may lack the commit at first."""
        clone, ref = Checkout(self.git, folder), f"{commit}:refs/remotes/checkout/HEAD"
        clone.git.text("clone", "--quiet", "--shared", "--no-checkout", "--origin=origin", str(self.top), ".")
        clone.git.text("fetch", "--quiet", "--update-shallow", "--no-recurse-submodules", "origin", ref)
        clone.git.text("checkout", "--quiet", "--detach", "--no-recurse-submodules", commit)
        if url := self.git.text("config", "remote.origin.url", fine=(0, 1)):
            clone.git.text("config", "remote.origin.url", url)
        return clone

    # Committing and merging

    def commit(self, message: str, *options: str) -> None:
        """Commit what is staged. No hook runs, and nothing asks for a passphrase."""
        self._as_author("commit", "--quiet", "--no-verify", "--no-gpg-sign", "--file=-", *options, stdin=message)

    def standing_of(self, branch: str) -> BranchStanding | None:
        """None if the branch is gone."""
        git = self.git
        if not (tip := self.commit_of(f"refs/heads/{branch}")):
            return None
        head, tree, into = git.text("rev-parse", "HEAD", "HEAD^{tree}", "--abbrev-ref", "HEAD").split("\n")
        moved_on, ahead = map(int, git.text("rev-list", "--left-right", "--count", f"{head}...{tip}").split())
        base = git.text("merge-base", head, tip, fine=(0, 1)) or head
        merged_tree = ("merge-tree", "--write-tree", head, tip)  # git before 2.38 exits with 128 or 129
        is_merged = not ahead or tree == git.text(*merged_tree, fine=(0, 1, 128, 129))
        return BranchStanding(tip, base, head, into, ahead, moved_on, is_merged)

    def changed_between(self, earlier: str, later: str) -> list[str]:
        return self.git.fields("diff", "--name-only", "--no-renames", "-z", earlier, later, "--")

    def in_the_way_of(self, branch: BranchStanding) -> list[str]:
        """The uncommitted, untracked or ignored files at paths that the branch changes."""
        changed, own = self.changed_between(branch.base, branch.tip), self.status(ignored=True)
        present = (name for name in changed if name in own or os.path.lexists(self.top / name))
        return [name for name in present if not own.keys().isdisjoint(files.lineage(name))]

    def merge_into_index(self, commit: str, *, squash: bool) -> list[str]:
        """Return the paths in conflict."""
        how = ("--squash", "--ff") if squash else ("--no-commit", "--no-ff")
        try:
            self._as_author("merge", "--quiet", "--no-verify-signatures", *how, commit)
        except GitError:
            if conflicts := self.git.fields("diff", "--name-only", "--diff-filter=U", "-z"):
                return conflicts
            raise
        return []

    def advance(self, before: BranchStanding, commit: str, replaced: Collection[str], kept: Kept) -> None:
        """Move the branch on to a commit, or change nothing. The uncommitted files to be `replaced` are kept first.

        git refuses if any other uncommitted file is in the way.
        """
        if self.git.text("rev-parse", "HEAD", "--abbrev-ref", "HEAD").split("\n") != [before.head, before.into]:
            raise GitError("your checkout moved to another commit during the check")
        careful = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash", "--no-verify-signatures")
        try:
            if replaced:
                paths = (f"{self.top}/{name}" for name in replaced)
                kept.set_aside({path: "changed" if files.status(path) else "deleted" for path in paths})
                self.git.text("restore", f"--source={commit}", "--staged", "--worktree", "--", *replaced)
            self._as_author("merge", "--quiet", *careful, commit)
        except GitError:
            if replaced:
                kept.bring_back()
                self.git.text("reset", "--quiet", "--", *replaced)
            raise

    def _as_author(self, *words: str, stdin: str = "") -> None:
        """Run a command that needs an author: the user if git knows them, and else loopguard."""
        identity = {name: value for name, value in os.environ.items() if re.match("GIT_(AUTHOR|COMMITTER)_", name)}
        if not self.git.at(self.top, identity).text("var", "GIT_COMMITTER_IDENT", fine=(0, 128)):
            identity = _OWN_IDENTITY | identity
        self.git.at(self.top, identity).text(*words, stdin=stdin)


def remove_file(path: Path) -> None:
    """Delete a file or a link, if there is one."""
    if path.is_symlink() or path.is_file():
        path.unlink()
