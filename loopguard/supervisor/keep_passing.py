"""Before a run is done, its check must also pass with the user's own versions of the `keep_passing` tests."""

import os
import re
from collections.abc import Callable
from itertools import islice

from loopguard.core.changes import first_few
from loopguard.core.events import Asked, Checked, Notice
from loopguard.core.programs import RunProgram
from loopguard.core.progress.evidence import CHANGED_TESTS
from loopguard.core.text.words import plural, shorten
from loopguard.supervisor.recorder import Recorder
from loopguard.supervisor.task import Task
from loopguard.workspace.protection.check_writes import NewLines
from loopguard.workspace.protection.users_tests import UsersTests, Versions

_DIFF_LINES, _OUTPUT_LINES = 40, 6
_UNDER_THE_FLOOR = r"(?i)required test coverage.*not reached|less than fail.under|coverage.*(?:not meet|not met)"


class KeepPassing:
    """Follows who has the tests, as the workspace does, and makes the last check."""

    def __init__(self, task: Task, recorder: Recorder, run_program: RunProgram) -> None:
        self._folder = os.path.realpath(task.folder)
        self._patterns = task.settings.keep_passing
        self._recorder = recorder
        self._run_program = run_program
        self._tests = UsersTests(recorder.run.job.users_tests)
        self._asked_for = [self._folder, *self._patterns]
        self._has_just_begun = False

    def take_over(self) -> None:
        """Finish a swap that a crash cut off, and take in what the user has changed."""
        state, aside = self._recorder.state, self._recorder.run.kept / "agents-tests"
        if edited := self._tests.recover(aside):
            text = f"{first_few(edited)} changed after a crash, and stayed. The agent's versions are in {aside}"
            self._recorder.record(Notice(f"warning: {text}", urgent=True))
        if not self._patterns:
            self._tests.forget()
            return
        replies = state.questions.undelivered
        is_approved = any(asked.cause == CHANGED_TESTS and replied.reply == "approve" for asked, replied in replies)
        starts_afresh = state.cycle is None and not state.evidence.goes_on
        self._has_just_begun = starts_afresh or not self._tests.knows(self._asked_for)
        if self._has_just_begun or is_approved:
            self._tests.begin(self._asked_for, self._look(must_match=self._has_just_begun))
        else:
            self._tests.take_over(self._look())

    def after_first_check(self, span: tuple[float, float]) -> None:
        """What a check of the user's own code has written is the user's too, or is output."""
        if self._has_just_begun:
            self._tests.begin(self._asked_for, self._look(first_check=span))

    def hand_back(self) -> None:
        """What changes from now on is the user's doing."""
        if self._tests.knows(self._asked_for) and os.path.isdir(self._folder):
            self._tests.hand_back(self._look())

    def confirm(self, run_check: Callable[[], Checked], new_lines: NewLines) -> None:
        """Check with the user's versions, where they differ. A failure is a question: the task may call for it."""
        present = self._look() if self._patterns else {}
        changed = self._tests.changed(present)
        diff = list(islice(self._tests.diff(changed, present, self._folder), _DIFF_LINES + 1))
        failure = self._failure(present, run_check, new_lines) if changed else None
        if failure is None:
            self._tests.forget()
            return
        names = self._names(changed)
        lines = [f"the check passes, but not with your own versions of {names}:", *failure, "", *diff[:_DIFF_LINES]]
        if len(diff) > _DIFF_LINES:
            lines.append("… `loopguard diff` shows the rest")
        self._recorder.record(Asked("decision", "\n".join(map(_cut, lines)), CHANGED_TESTS))

    def _failure(self, present: Versions, run_check: Callable[[], Checked], new_lines: NewLines) -> list[str] | None:
        self._recorder.record(Notice("checking once more, with your own versions of the tests"))
        self._recorder.sync()
        try:
            with self._tests.swapped_in(present):
                checked = run_check()
                rewritten = self._tests.rewritten(self._look(), self._folder, new_lines)
        except IsADirectoryError as error:
            return [str(error)]
        if rewritten:
            return [f"something that the check runs rewrites {self._names(rewritten)}"]
        if checked.done or _fails_only_on_standards(checked):
            return None
        if checked.killed:
            return [f"it was killed for {checked.killed}"]
        counted = [f"{plural(checked.tests_failed, 'test')} failed"] if checked.tests_failed else []
        return [shorten(line, 200) for line in checked.tail.splitlines() if line.strip()][-_OUTPUT_LINES:] or counted

    def _names(self, paths: list[str]) -> str:
        return first_few([os.path.relpath(path, self._folder) for path in paths])

    def _look(self, *, must_match: bool = False, first_check: tuple[float, float] = (0, 0)) -> Versions:
        return self._tests.look(
            self._folder, self._patterns, self._run_program, must_match=must_match, first_check=first_check
        )


def _fails_only_on_standards(checked: Checked) -> bool:
    """A linter and a floor on coverage are for the finished suite. Any other failure may be a test of the user's."""
    all_pass = checked.tests_run and checked.tests_failed == 0 and not (checked.load_failed or checked.objection)
    return bool(all_pass and (checked.unit == "problems" or re.search(_UNDER_THE_FLOOR, checked.tail)))


def _cut(line: str) -> str:
    """A line with its indentation. The mask knows a secret that is cut in two by the ellipsis."""
    return line if len(line) <= 200 else f"{line[:199]}…"
