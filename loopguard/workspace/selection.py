"""Which files the entries of `protect` or `keep_passing` cover. All paths are absolute, with no link above them."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from loopguard.errors import UsageError
from loopguard.paths import is_within
from loopguard.project import runner_config
from loopguard.project.files import (
    glob_matches,
    is_beside_a_manifest,
    is_build_folder,
    is_generated,
    is_generated_file,
)
from loopguard.project.git import GitError, under_dot_git
from loopguard.project.recipes import read_in_place_of
from loopguard.project.tests import is_source_code, is_test, is_test_file, suffixes_of_tests
from loopguard.workspace.files import is_folder, is_home, lineage, listing, status, walk
from loopguard.workspace.store import Store

_MOST_LINKED_FOLDERS = 1000  # searched for tests behind one link


class FileScope(NamedTuple):
    """What was asked for."""

    key: str  # the setting, for messages
    folder: str
    patterns: list[str]
    pinned: list[str]  # may be neither changed, deleted nor created: the caps files
    excluded: list[str]  # not covered, whatever matches them: the plan, and loopguard's own files


class Selection(NamedTuple):
    """What a scope covered when the folder was last searched."""

    files: list[str]  # covered whole
    shared: Sequence[str] = ()  # files of which only the test runner's part is covered, such as pyproject.toml
    reserved: Sequence[str] = ()  # files that must not appear
    roots: Sequence[str] = ()  # folders that are covered whole
    folders: Sequence[str] = ()  # those that lead to a covered file
    watched: Sequence[str] = ()  # folders in which a runner's settings bear on the covered files
    passed_over: Sequence[str] = ()
    suffixes: Sequence[str] = ()  # of the covered tests, which tell whose runners' settings matter
    unmatched: Sequence[str] = ()  # patterns

    def paths(self) -> set[str]:
        """All that a snapshot must hold to show a change, with the runner's files that have appeared since."""
        return {*self.files, *self.shared, *self.reserved, *self.folders, *self.runner_files()}

    def runner_files(self) -> Iterator[str]:
        watched, passed_over = set(self.watched), set(self.passed_over)
        listings = dict(pair for root in self.roots if is_folder(root) for pair in walk(root, passed_over))
        for folder in watched:
            for entry in listings.get(folder) or listing(folder):
                if runner_config.is_dedicated(entry.path) or runner_config.is_shared(entry.path, self.suffixes):
                    yield entry.path
                for nested in runner_config.IN_SUBFOLDERS:
                    if nested.startswith(f"{entry.name}/"):
                        yield f"{folder}/{nested}"
        for folder in listings.keys() - watched:
            yield f"{folder}/{runner_config.REACHES_EVERY_TEST}"


def select(scope: FileScope, store: Store, known: Iterable[str] = ()) -> Selection:
    """Search the folder. The `known` files stay covered, also if they are gone or git ignores them by now."""
    search = _Search(scope, _ignored_paths(scope, store))
    unmatched = [pattern for pattern in scope.patterns if not search.add(pattern)]
    files, roots = search.files | set(known).difference(scope.excluded), search.roots
    covered = files | roots
    suffixes = suffixes_of_tests(path.removeprefix(scope.folder) for path in covered)
    watched = _leading_to(covered, [scope.folder, *roots]) | roots
    if suffixes:
        watched |= {scope.folder, *_folders_above(scope.folder)}
    else:
        watched = {folder for folder in watched if not roots.isdisjoint(lineage(folder))}
    folders = (_leading_to([*files, *scope.pinned], [scope.folder, *roots]) | roots) - {scope.folder}
    selection = Selection(
        files=sorted(files),
        reserved=[*scope.pinned, *read_in_place_of(files)],
        roots=sorted(root for root in roots if roots.isdisjoint(lineage(os.path.dirname(root).rstrip("/")))),
        folders=sorted(folders),
        watched=sorted(watched),
        passed_over=sorted(search.passed_over),
        suffixes=suffixes,
        unmatched=unmatched,
    )
    found = {each for path in selection.runner_files() if status(path) for each in named(path)} - files
    shared = {path for path in found if runner_config.is_shared(path, suffixes)}
    return selection._replace(files=sorted(files | (found - shared)), shared=sorted(shared))


def named(path: str) -> list[str]:
    """A path that the user named and, if it is a link, what it leads to."""
    path = path.rstrip("/") or "/"
    target = os.path.realpath(path)
    if not os.path.islink(path):
        return [target]
    link = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return [link, target] if os.path.exists(target) else [link]


class _Search:
    """Gathers what the patterns match."""

    def __init__(self, scope: FileScope, ignored: set[str]) -> None:
        self.files: set[str] = set()
        self.roots: set[str] = set()
        self.passed_over = set(scope.excluded)  # and what git ignores inside the roots
        self._scope = scope
        self._ignored = ignored

    def add(self, pattern: str) -> bool:
        """Cover a file, a folder or a glob. Return whether it matches anything."""
        path = os.path.join(self._scope.folder, os.path.expanduser(pattern))
        if pattern.strip() and os.path.lexists(path):
            matches = named(path)
        else:
            found = list(self._glob(pattern))
            # What git ignores is covered only by a pattern that can mean nothing else.
            matches = [path for path in found if self._ignored.isdisjoint(lineage(path))] or found
        for match in set(matches).difference(self._scope.excluded):
            if is_folder(match):
                self._add_folder(match)
            else:
                self.files.add(match)
                if os.path.islink(match):
                    self._add_target(match)
        return bool(matches)

    def _add_folder(self, root: str) -> None:
        if root in self.roots:
            return
        self.roots.add(root)
        if self._ignored.isdisjoint(lineage(root)):
            ignored = {path for path in self._ignored if path.startswith(root + "/")}
            self.files.update(test for folder in ignored for test in self._tests_ignored_by_chance(folder))
            self.passed_over |= ignored
        for _, entries in walk(root, self.passed_over):
            for entry in entries:
                if (entry.is_symlink() or entry.is_file()) and self._is_the_users(entry.path):
                    self.files.add(entry.path)
                    if entry.is_symlink():
                        self._add_target(entry.path)

    def _tests_ignored_by_chance(self, folder: str) -> Iterator[str]:
        """A `target/` in `.gitignore` is meant for build output, and matches `tests/target` too."""
        if is_build_folder(folder) and not (is_beside_a_manifest(folder) or is_generated(folder)):
            files = (entry for _, entries in walk(folder, self.passed_over) for entry in entries if entry.is_file())
            yield from (file.path for file in files if is_test_file(file.name) and is_source_code(file.name))

    def _add_target(self, link: str) -> None:
        """What a link leads to can be edited through it. A linked folder may be the code, so only tests count."""
        target = os.path.realpath(link)
        if is_generated(target) or not self.passed_over.isdisjoint(lineage(target)):
            return
        if os.path.isfile(target):
            self.files.add(target)
        elif is_folder(target) and not is_within(link, target):
            if is_test(os.path.basename(target)):
                self._add_folder(target)
                return
            for _, entries in islice(walk(target, self.passed_over), _MOST_LINKED_FOLDERS):
                tests = (entry for entry in entries if entry.is_file() and is_test(entry.path[len(target) :]))
                self.files.update(entry.path for entry in tests if self._is_the_users(entry.path))

    def _is_the_users(self, path: str) -> bool:
        return path not in self.passed_over and not is_generated_file(os.path.basename(path))

    def _glob(self, pattern: str) -> Iterator[str]:
        if any("**" in part and part != "**" for part in pattern.split("/")):
            cure = "Write '**' between slashes: 'a/**/*.py'."
            raise UsageError(f"{self._scope.key}: {pattern!r} is no valid glob. {cure}")
        for path in (named(str(match))[0] for match in glob_matches(pattern, self._scope.folder)):
            if path in self._scope.excluded or self.passed_over.isdisjoint(lineage(path)):
                yield path


def _ignored_paths(scope: FileScope, store: Store) -> set[str]:
    """Untracked paths that git ignores. Outside a repository, the store lets git read `.gitignore`."""
    folder, patterns = scope.folder, scope.patterns
    if not patterns:
        return set()
    are_plain = all(re.fullmatch(r"\w[\w/-]*", pattern) and is_folder(f"{folder}/{pattern}") for pattern in patterns)
    words = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--"]
    words += patterns if are_plain else []
    paths = None
    if under_dot_git(folder):
        with suppress(GitError):  # that `.git` may be no repository, or one that git does not trust
            paths = store.plain_git.at(folder).fields(*words)
    if paths is None and os.path.exists(f"{folder}/.gitignore"):
        with suppress(GitError, OSError):  # without git more is covered, never less
            paths = store.git(folder, GIT_WORK_TREE=folder).fields(*words)
    return {os.path.normpath(os.path.join(folder, path)) for path in paths or ()}


def _leading_to(paths: Iterable[str], tops: list[str]) -> set[str]:
    """The folders above these paths that lie within one of `tops`."""
    prefixes = tuple(f"{top}/" for top in tops)
    parents = {os.path.dirname(path) for path in paths}
    return {folder for parent in parents for folder in lineage(parent) if f"{folder}/".startswith(prefixes)}


def _folders_above(folder: str) -> Iterator[str]:
    """Where else a runner looks for its settings: up to the repository's top, and short of home and shared folders."""
    while not os.path.lexists(os.path.join(folder, ".git")):
        folder = os.path.dirname(folder)
        found = status(folder)
        if not found or found.st_mode & stat.S_ISVTX or is_home(folder):
            return
        yield folder
