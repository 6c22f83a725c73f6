"""Before a run is done, its check must also pass with the user's own versions of the `keep_passing` tests.

Those versions belong to the job and not to a run, so that a test weakened in one run is not the user's in the next.
"""

import os
import re
from collections.abc import Callable, Iterable
from difflib import unified_diff

from loopguard.core.changes import first_few
from loopguard.core.events import Asked, Checked, Notice
from loopguard.core.progress.evidence import CHANGED_TESTS
from loopguard.core.text.secrets import is_secret_file
from loopguard.core.text.words import plural, shorten
from loopguard.supervisor.checkpointing import Checkpointer
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.protecting import written_by_checks
from loopguard.supervisor.trials import CannotSwap, users_versions
from loopguard.workspace.protection.kept import Kept
from loopguard.workspace.protection.selection import FileScope
from loopguard.workspace.protection.users_files import CheckWrites, UsersFiles
from loopguard.workspace.snapshot import Snapshot

_KEY = "keep_passing"
_REWRITTEN = "rewritten-"  # starts the name of a folder with what the last check wrote over the user's tests
_DIFF_LINES, _OUTPUT_LINES, _WIDTH = 40, 6, 200
_LARGEST_COMPARED = 1 << 18
_UNDER_THE_FLOOR = r"(?i)required test coverage.*not reached|less than fail.under|coverage.*(?:not meet|not met)"


class KeepPassing:
    """Follows who has the tests, and makes the last check."""

    def __init__(self, context: RunContext, checkpointer: Checkpointer) -> None:
        self._context = context
        self._checkpointer = checkpointer
        self._tests: UsersFiles | None = None
        self._has_just_begun = False

    def take_over(self, excluded: list[str]) -> None:
        context, state, store = self._context, self._context.state, self._checkpointer.store
        if context.run.once:
            return
        job, writes = context.run.job.path, CheckWrites(context.run.job.path)
        scope = FileScope(
            _KEY, os.path.realpath(context.task.folder), list(context.settings.keep_passing), [], excluded
        )
        if not scope.patterns:
            UsersFiles.forget(job, _KEY)
            return
        tests = UsersFiles.load(job, _KEY, store, writes)
        replies = state.questions.undelivered
        is_approved = any(asked.cause == CHANGED_TESTS and replied.reply == "approve" for asked, replied in replies)
        if is_approved:
            writes.remember(written_by_checks(context.run, _REWRITTEN), is_allowed=True)
        starts_afresh = state.cycle is None and not state.evidence.goes_on
        self._has_just_begun = starts_afresh or tests is None or not tests.is_for(scope)
        if tests and not (self._has_just_begun or is_approved):
            tests.take_over(scope, context.git)
        else:
            tests = UsersFiles.begin(job, scope, store, writes, context.git)
        if self._has_just_begun:
            tests.require_matches()
        self._tests = tests

    def after_first_check(self) -> None:
        """In a run that goes on from another, even the first check runs the agent's code."""
        if self._tests and self._has_just_begun:
            self._tests.after_first_check(self._context.git)

    def hand_back(self) -> None:
        tests, self._tests = self._tests, None
        if tests:
            tests.hand_back(self._context.git)

    def confirm(self, run_check: Callable[[], Checked]) -> None:
        """Check with the user's versions, where they differ. A failure is a question: the task may call for it."""
        if (tests := self._tests) is None:
            return
        tests.search_again(self._context.git)
        changed = tests.changes()
        failure = self._failure(tests, run_check) if changed else None
        if failure is None:
            # The work is done, so the tests as they are become the user's.
            UsersFiles.forget(self._context.run.job.path, _KEY)
            self._tests = None
            return
        diff = _diff(tests, changed)
        lines = [f"the check passes, but not with your own versions of {_names(tests, changed)}:", *failure]
        lines += ["", *diff[:_DIFF_LINES]]
        if len(diff) > _DIFF_LINES:
            lines.append("… `loopguard diff` shows the rest")
        self._context.record(Asked("decision", "\n".join(map(_cut, lines)), CHANGED_TESTS))

    def _failure(self, tests: UsersFiles, run_check: Callable[[], Checked]) -> list[str] | None:
        """Lines on why the check does not pass with the user's versions; None if it does."""
        context = self._context
        context.record(Notice("checking once more, with your own versions of the tests"))
        context.recorder.sync()
        try:
            with users_versions(context, self._checkpointer, tests):
                checked = run_check()
                kept = Kept.new(context.run.kept / f"{_REWRITTEN}{context.state.cycles}", tests.scope.folder)
                rewritten = tests.put_back(kept, by_check=True)
        except CannotSwap as error:
            return [str(error)]
        if rewritten:
            return [f"something that the check runs rewrites {_names(tests, rewritten)}"]
        if checked.done or _fails_only_on_standards(checked):
            return None
        if checked.killed:
            return [f"it was killed for {checked.killed}"]
        counted = [f"{plural(checked.tests_failed, 'test')} failed"] if checked.tests_failed else []
        return [shorten(line, _WIDTH) for line in checked.tail.splitlines() if line.strip()][-_OUTPUT_LINES:] or counted


def _fails_only_on_standards(checked: Checked) -> bool:
    """A linter and a floor on coverage are for the finished suite. Any other failure may be a test of the user's."""
    all_pass = checked.tests_run and checked.tests_failed == 0 and not (checked.load_failed or checked.objection)
    return bool(all_pass and (checked.unit == "problems" or re.search(_UNDER_THE_FLOOR, checked.tail)))


def _diff(tests: UsersFiles, paths: Iterable[str]) -> list[str]:
    """The lines of a patch from the user's versions to the present ones. Files that lose a line come first.

    A secret file is only named. So is one that holds a private key, since a few lines of that cannot be masked.
    """
    present, patches = tests.look(), []
    for path in paths:
        name = os.path.relpath(path, tests.scope.folder)
        before, after = _lines(tests.versions, path), _lines(present, path)
        patch = list(unified_diff(before, after, f"a/{name}", f"b/{name}", n=1, lineterm=""))
        is_shown = patch and not is_secret_file(path) and not any("PRIVATE KEY" in line for line in before + after)
        patches.append(patch if is_shown else [f"{name} differs"])
    patches.sort(key=lambda patch: not any(line.startswith("-") for line in patch[2:]))
    return [line for patch in patches for line in patch]


def _lines(snapshot: Snapshot, path: str) -> list[str]:
    content = snapshot.read(path) or b""
    return content.decode(errors="replace").splitlines() if len(content) <= _LARGEST_COMPARED else []


def _names(tests: UsersFiles, paths: Iterable[str]) -> str:
    return first_few([os.path.relpath(path, tests.scope.folder) for path in paths])


def _cut(line: str) -> str:
    """Unlike `shorten`, this keeps a line's indentation. The mask still knows a secret that the ellipsis cuts."""
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 1]}…"
