"""The user's git repository around the job's folder. It is only ever read."""

import os
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from loopguard.project.git import Git, GitError, under_dot_git
from loopguard.workspace.files import status
from loopguard.workspace.store import Store

_LINE_END_ATTRIBUTES = ("text", "eol", "crlf")
_FILTER_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")
_SHA1_DIGITS = 40
OWN_BRANCHES = "loopguard/"  # of the jobs that have a worktree
OWN_COMMIT = "Loopguard-Run: "  # the trailer of a commit that loopguard made


class Head(NamedTuple):
    """Where a repository stands."""

    commit: str | None = None  # None before the first commit
    branch: str | None = None  # None while HEAD is detached
    tips: frozenset[str] = frozenset()  # the commits of HEAD and of every branch

    @property
    def checked_out(self) -> str | None:
        """What is checked out, in words."""
        return self.branch or (self.commit and f"commit {self.commit[:10]}")


class Repository:
    """Paths are relative to the job's folder. Its methods raise `GitError`."""

    def __init__(self, folder: str, git: Git) -> None:
        answer = git.at(folder).text("rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir")
        places = (os.path.realpath(os.path.join(folder, path)) for path in answer.split("\n", 2))
        self.folder = folder
        self.top, self.git_dir, common_dir = places
        self.objects = os.path.join(common_dir, "objects")
        # Bound to this repository: if it vanishes, one further up is never taken for it.
        self.git = git.at(folder, {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.top})

    @classmethod
    def around(cls, folder: str, git: Git) -> "Repository | None":
        """None outside git, where git does not trust the repository, and where that ignores the whole folder."""
        if not under_dot_git(folder):
            return None
        try:
            self = cls(folder, git)
            if self.top != folder and ignored_by(self.git, [f"../{os.path.basename(folder)}"]):
                return self if self.tracked() else None
        except GitError:
            return None
        return self

    def head(self) -> Head:
        listing = ("for-each-ref", "--format=%(objectname) %(HEAD) %(refname:lstrip=2)", "refs/heads")
        rows = [(line.partition(" ")[0], line.partition(" ")[2]) for line in self.git.text(*listing).splitlines()]
        # Other jobs and the user commit meanwhile, and that is not this job's work.
        tips = frozenset(commit for commit, name in rows if not name[2:].startswith(OWN_BRANCHES))
        for commit, name in rows:
            if name.startswith(f"* {OWN_BRANCHES}"):
                return Head(commit, name[2:], frozenset([commit]))
            if name.startswith("*"):
                return Head(commit, name[2:], tips)
        if commit := self.git.text("rev-parse", "--quiet", "--verify", "HEAD", fine=(0, 1)):
            return Head(commit, None, tips | {commit})
        return Head(None, self.git.text("symbolic-ref", "--short", "HEAD"), tips)

    def new_commits(self, before: Head, now: Head, excluded: Sequence[str]) -> list[str]:
        """The commits that change the folder, but for `excluded`, and were on no branch before: `ID SUBJECT`."""
        if now.tips <= before.tips:
            return []
        revisions = "".join([*(f"{tip}\n" for tip in now.tips), *(f"^{tip}\n" for tip in before.tips)])
        options = ("--ignore-missing", "--full-history", "--reverse", "--format=%h %s", "--stdin")
        not_own = ("--invert-grep", f"--grep=^{OWN_COMMIT}")
        paths = [".", *(f":(exclude,literal){path}" for path in excluded)]
        return self.git.text("rev-list", *not_own, *options, "--", *paths, stdin=revisions).split("\n")[1::2]

    def tracked(self) -> dict[str, str]:
        """Each path in the index, with its id if it is a plain file that git watches, and else an empty text."""
        rows = self.git.fields("ls-files", "-z", "--stage", "-v")  # TAG MODE ID STAGE, a tab, and the path
        tab = rows[0].index("\t") if rows else 0
        return {row[tab + 1 :]: row[len("H 100644 ") : tab - 2] if row.startswith("H 10") else "" for row in rows}

    def committed(self, ids: dict[str, str], store: Store) -> dict[str, str]:
        """Those of these tracked files whose bytes are in HEAD's commit, as far as git can tell from its index."""
        commit = self.head().commit
        if commit is None or len(commit) != _SHA1_DIGITS:
            return {}
        store.borrow_from(self.objects)
        # Through the store, since git in the user's repository may run their filters to compare a file.
        git = store.git(self.folder, GIT_WORK_TREE=self.top, GIT_INDEX_FILE=os.path.join(self.git_dir, "index"))
        differing = git.fields("diff-index", "-z", "--name-only", "--relative", "--ignore-submodules", commit)
        others = {*differing, *self._converted(ids)}
        return {path: id_ for path, id_ in ids.items() if path not in others}

    def in_commit(self, commit: str, paths: Container[str]) -> dict[str, str | None]:
        """Those of the paths that the commit holds, each with its id if a checkpoint would give it the same."""
        rows = (row.partition("\t") for row in self.git.fields("ls-tree", "-r", "-z", commit))
        ids = {path: details.split()[2] for details, _, path in rows if path in paths}
        if len(commit) != _SHA1_DIGITS:
            return dict.fromkeys(ids)
        return ids | dict.fromkeys(self._with_attributes(ids)[0])

    def _with_attributes(self, paths: Iterable[str]) -> tuple[list[str], list[str]]:
        """The files that pass through a filter, and those whose line ends git may convert."""
        fields = self.git.fields("check-attr", "-z", "--stdin", "--all", paths=paths)
        attributes = [row for row in zip(fields[::3], fields[1::3], fields[2::3], strict=True) if row[2] != "unset"]
        filtered = [path for path, name, _ in attributes if name in _FILTER_ATTRIBUTES]
        return filtered, list({path for path, name, _ in attributes if name in _LINE_END_ATTRIBUTES})

    def _converted(self, ids: dict[str, str]) -> list[str]:
        """The files that git stores with other bytes than they have on disk."""
        filtered, texts = self._with_attributes(ids)
        if self.git.text("config", "core.autocrlf", fine=(0, 1)) not in ("", "false"):
            texts = list(ids)
        if not texts:
            return filtered
        asked = "".join(f"{ids[path]}\n" for path in texts)
        sizes = self.git.text("cat-file", "--buffer", "--batch-check=%(objectsize)", stdin=asked).split("\n")
        on_disk = {path: str(found.st_size) for path in texts if (found := status(f"{self.folder}/{path}"))}
        return filtered + [path for path, size in zip(texts, sizes, strict=True) if size != on_disk.get(path)]


def head_of(repository: Repository | None) -> Head:
    """An empty one where there is no repository, or git fails."""
    with suppress(GitError):
        return repository.head() if repository else Head()
    return Head()


def ignored_by(git: Git, paths: Iterable[str]) -> set[str]:
    """The paths that match an ignore rule, be they tracked or not."""
    asked = [f"./{path}" for path in paths]  # a name may start with a colon, which git would take for magic
    found = git.fields("check-ignore", "-z", "--stdin", "--no-index", paths=asked, fine=(0, 1))
    return {path[2:] for path in found}
