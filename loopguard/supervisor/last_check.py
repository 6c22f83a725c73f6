"""The last check: work that looks done must be so by the user's own tests, or a person is asked, once.

1. Under `protect` and `keep_passing`, the check must pass with the user's versions of those files, and those alone.
2. Every test that ran at the baseline must be seen passing, under its name: in the check as it is, or else in one
   with the user's versions of all the tests. So a test may move or be renamed.
3. Where the user guards tests, one that failed at the baseline must also pass with their unguarded test files.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from difflib import unified_diff
from pathlib import Path
from typing import NamedTuple

from loopguard.checks import names
from loopguard.checks.names import FAILING, ByName, Tested
from loopguard.core.events import Asked, Checked, Notice
from loopguard.core.progress.evidence import ADDED_TESTS, CHANGED_TESTS
from loopguard.core.progress.scope import SUMMARY
from loopguard.core.secrets import is_secret_file
from loopguard.core.words import first_few, last_lines, plural
from loopguard.project import runner_config
from loopguard.project.files import read_start
from loopguard.project.tests import code_named_as_tests, homes_of, is_source_code, is_test, is_test_file
from loopguard.supervisor.baseline import REWRITTEN, Baseline
from loopguard.supervisor.checkpointing import Checkpointer
from loopguard.supervisor.context import RunContext
from loopguard.workspace.files import is_missing
from loopguard.workspace.kept import Kept
from loopguard.workspace.objects import Entry
from loopguard.workspace.scanner import NamedFiles
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.trial import LAST_CHECK, CannotSwap

_DIFF_LINES, _OUTPUT_LINES, _WIDTH = 40, 6, 200
_LARGEST_COMPARED = 1 << 18
_UNDER_THE_FLOOR = r"(?i)required test coverage.*not reached|less than fail.under|coverage.*(?:not meet|not met)"

_Swap = dict[str, Entry | None]  # the user's version of each absolute path; None where the agent has added a file


class _Run(NamedTuple):
    checked: Checked
    tested: Tested
    swap: _Swap


def make_last_check(
    context: RunContext, checkpointer: Checkpointer, baseline: Baseline, run_check: Callable[[], Checked]
) -> Asked | None:
    """The question, if the work is done only by other tests than the user's. The task may have called for that."""
    state, asked, with_users_tests = context.state, None, None
    if state.checked and baseline.latest and (state.caps.done or state.caps.progress):
        trials = _Trials(context, checkpointer, baseline, run_check, _Run(state.checked, baseline.latest, {}))
        try:
            asked = trials.question()
        except CannotSwap as error:
            asked = Asked("decision", f"the check passes, but your own tests cannot be tried: {error}", CHANGED_TESTS)
        with_users_tests = trials.with_users_tests
    context.record(baseline.compare(with_users_tests))
    return asked


@dataclass
class _Trials:
    context: RunContext
    checkpointer: Checkpointer
    baseline: Baseline
    run_check: Callable[[], Checked]
    final: _Run  # the check as the agent left it
    with_users_tests: Tested | None = None  # by a trial that set all the agent's tests aside
    tried: list[_Run] = field(default_factory=list)

    def question(self) -> Asked | None:
        guards_tests = any(files.selection.suffixes for files in self.baseline.guards)
        kept_passing = self._kept_passing_swap()
        guarded = kept_passing | dict.fromkeys(self.baseline.added_among_protected())
        every = self._swap_of_all_tests()
        # A new test may stub the code wherever it lies. But it may also serve a test that the agent was free to edit.
        if guards_tests and all(old is None or path in guarded for path, old in every.items()):
            guarded = {path: old for path, old in every.items() if is_test_file(self._relative(path))} | guarded
        own = self._with(guarded)
        if guarded and _fails(own.checked, self.final.checked, in_any_way=bool(kept_passing)):
            return self._about_failure(own, CHANGED_TESTS if kept_passing else ADDED_TESTS)
        every |= guarded
        if self._needs_users_tests(every):
            own = self._with(every)
        if every and own.swap == every:
            self.with_users_tests = own.tested
        certain = self._certain_tests(every) | guarded
        if guards_tests and certain != guarded and self._still_fails(own) and self._still_fails(self._with(certain)):
            return self._about_failure(self._with(certain))
        return self._about_missing_tests(own)

    def _with(self, swap: _Swap) -> _Run:
        """The check with these files of the user's. It runs only if it has not yet."""
        return next((run for run in (self.final, *self.tried) if run.swap == swap), None) or self._try(swap)

    def _try(self, swap: _Swap) -> _Run:
        context, tests = self.context, self.baseline.kept_passing
        context.record(Notice("checking once more, with your own versions of the tests"))
        context.recorder.sync()
        with self.checkpointer.trial(LAST_CHECK, swap):
            checked = self.run_check()
            kept = Kept.new(context.run.kept / f"{REWRITTEN}{context.state.cycles}", self.baseline.top)
            if rewritten := tests.put_back(kept, by_check=True) if tests else {}:
                raise CannotSwap(f"something that the check runs rewrites {self._names(rewritten)}")
        self.tried.append(_Run(checked, self.baseline.just_run, swap))
        return self.tried[-1]

    # Which files are set aside

    def _kept_passing_swap(self) -> _Swap:
        if (tests := self.baseline.kept_passing) is None:
            return {}
        tests.search_again()
        return {path: tests.versions.get(path) for path in (*tests.changes(), *tests.added())}

    def _swap_of_all_tests(self) -> _Swap:
        """The changed tests and settings of their runner, guarded or not."""
        tests, reported = self.baseline.changes_to_tests(), self.baseline.reported_files
        added = {change.path for change in tests if not change.old and is_test_file(change.path)}
        code = code_named_as_tests(
            [path for path in added if not runner_config.is_dedicated(path)],
            reported,
            self._guarded_files(),
            users=[*self._changed_code(), *self.baseline.suite.files.values()],
            read=self._read,
        )
        return {f"{self.baseline.top}/{change.path}": change.old for change in tests if change.path not in code}

    def _certain_tests(self, swap: _Swap) -> _Swap:
        """The edited files that hold tests, or their snapshots and data. Any other may be the code that was mended."""
        reported, homes = self.baseline.reported_files, homes_of(self._guarded_files())

        def is_certain(path: str) -> bool:
            is_for_tests = is_test_file(os.path.basename(path)) or not homes.isdisjoint(homes_of([path]))
            return path in reported or (is_for_tests and not is_source_code(path))

        return {path: old for path, old in swap.items() if old and is_certain(self._relative(path))}

    def _guarded_files(self) -> set[str]:
        paths = (self._relative(path) for files in self.baseline.guards for path in files.selection.files)
        return set(filter(is_test, paths))

    def _changed_code(self) -> list[str]:
        paths = (change.path for change in self.baseline.changes() or ())
        return [path for path in paths if is_source_code(path) and not is_test_file(path)]

    def _read(self, path: str) -> str:
        return read_start(Path(self.baseline.top, path))

    # What the runs show

    def _still_fails(self, own: _Run) -> bool:
        """Whether a test that failed at the baseline passes only with the agent's versions."""
        red = names.failing(self.baseline.required).keys() & own.tested.that(*FAILING)
        return not red.isdisjoint(self.final.tested.that("passed"))

    def _needs_users_tests(self, swap: _Swap) -> bool:
        """Whether the check leaves open what became of a test. A red baseline may not have shown all that fails."""
        suite, has_tests = self.baseline.suite, self.final.tested.ran or self.final.checked.tests_uncounted
        may_hide_failures = suite.is_red and any(swap.values()) and (has_tests or suite.ran)
        return bool(self._lost() or self._has_fewer(self.final) or may_hide_failures)

    def _about_missing_tests(self, own: _Run) -> Asked | None:
        """`own` is the check with the user's versions, which is the final one where the agent has changed none."""
        suite, final, swap = self.baseline.suite, self.final, own.swap
        tests, checked = self._without_users_skips(own.tested), own.checked
        lost = names.unexplained(names.not_passing(self._lost(), tests), suite.by_name, tests)
        # A file of the user's that no longer loads hides nothing, if the baseline showed all its tests.
        failing = {name: was for name, was in names.failing(tests).items() if was == "failed" or not suite.is_whole}
        failing = {name: was for name, was in failing.items() if final.tested.by_name.get(name, "skipped") == "skipped"}
        # A linter that cannot be left out objects to the very files that the task may be to tidy, but not to delete.
        suspects = [path for path, old in swap.items() if old and (checked.unit != "problems" or is_missing(path))]
        were_never_seen = not suite.is_whole and bool(suspects and final.tested.ran)
        fails_uncounted = (checked.tests_uncounted or were_never_seen) and not (checked.done or checked.tests_run)
        fails_unnamed = (checked.tests_failed or 0) > (final.checked.tests_failed or 0) or checked.load_failed
        fails_without_names = not (tests or suite.by_name) and (fails_unnamed or fails_uncounted)
        if failing or (swap and (fails_without_names or (lost and not checked.done))):
            return self._about_failure(own)
        if lost:  # perhaps by chance
            again = self._try(swap).tested.by_name
            lost = names.unexplained(names.not_passing(lost, again), suite.by_name, tests, again)
        if lost:
            what = f"{plural(len(lost), 'test')} of yours: {first_few(list(lost))}"
            return self._ask(f"the check passes, but it skips or no longer runs {what}", swap)
        if self._has_fewer(final) and self._has_fewer(own):
            counts = f"{final.tested.ran or 0} ran, against {suite.ran} before"
            return self._ask(f"the check passes, but on fewer tests: {counts}", swap)
        return None

    def _without_users_skips(self, tested: Tested) -> ByName:
        """In a file that did not load at the baseline, a skip is the user's unless it leads to the changed code."""
        unseen = names.behind_broken(self.baseline.suite.by_name, tested.by_name)
        users = unseen.intersection(tested.that("skipped"))
        for path in self._changed_code() if users else ():
            text = self._read(path)
            skips = {name: tested.skips[name] for name in users if name in tested.skips}
            users -= {name for name, skip in skips.items() if skip.partition("\n")[0] in text or f"/{path}:" in skip}
        return {name: verdict for name, verdict in tested.by_name.items() if name not in users}

    def _lost(self) -> ByName:
        """The required tests that the check does not show. A `target` may allow some to fail in plain sight."""
        lost = names.not_passing(self.baseline.required, self.final.tested.by_name)
        allowed = names.failing(self.final.tested.by_name) if self.final.checked.tests_failed else {}
        return {name: verdict for name, verdict in lost.items() if name not in allowed}

    def _has_fewer(self, run: _Run) -> bool:
        """Counts still matter beside names: tests may share a name, and a second runner may give none."""
        is_mute = run.tested.ran is None and (run.tested.by_name or SUMMARY in run.checked.excused)
        is_fewer = (run.tested.ran or 0) < (self.baseline.suite.ran or 0)
        return self.final.checked.left_to_last_check and is_fewer and not is_mute

    # The question's words

    def _about_failure(self, own: _Run, cause: str = CHANGED_TESTS) -> Asked:
        checked, swap, failing = own.checked, own.swap, own.tested.that(*FAILING)
        if edited := [path for path, old in swap.items() if old]:
            headline = f"the work is finished, but the check fails with your own versions of {self._names(edited)}"
        else:
            headline = f"the check passes only with the files that the agent has added: {self._names(swap)}"
        if checked.killed:
            details = [f"It was killed for {checked.killed}"]
        elif failing:
            details = [f"{plural(len(failing), 'test')} of yours would fail: {first_few(failing)}"]
        else:
            details = last_lines(checked.tail, _OUTPUT_LINES, _WIDTH)
        return self._ask("\n".join([headline, *details]), swap, cause)

    def _ask(self, text: str, swap: _Swap, cause: str = CHANGED_TESTS) -> Asked:
        versions = Snapshot.of(self.checkpointer.store, swap)
        diff = _diff(versions, sorted(swap, key=lambda path: swap[path] is None), self.baseline.top)
        more = ["… `loopguard diff` shows the rest"] if len(diff) > _DIFF_LINES else []
        return Asked("decision", "\n".join([text, "", *map(_cut, diff[:_DIFF_LINES]), *more]).strip(), cause)

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self.baseline.top)

    def _names(self, paths: Iterable[str]) -> str:
        return first_few(sorted(map(self._relative, paths)))


def _fails(own: Checked, final: Checked, *, in_any_way: bool) -> bool:
    """Whether the check with the user's tests shows that the work is not done.

    A linter and a floor on coverage are for the finished suite. If the user's files were edited, any other failure may
    be a test of theirs. If files were only added, the check may simply be one that asks for them.
    """
    if own.done:
        return False
    if own.killed or own.load_failed or (own.tests_failed or 0) > (final.tests_failed or 0):
        return True
    if not in_any_way:
        return own.tests_run is None and own.unit != "problems" and final.done is not None
    is_about_standards = own.unit == "problems" or re.search(_UNDER_THE_FLOOR, own.tail)
    return not (own.tests_run and not own.objection and (is_about_standards or own.tests_failed))


def _diff(versions: Snapshot, paths: list[str], folder: str) -> list[str]:
    """The lines of a patch from the user's versions to the present ones. Files that lose a line come first.

    A secret file is only named. So is one that holds a private key, since a few lines of that cannot be masked.
    """
    present, patches = NamedFiles(versions.store).take(paths), []
    for path in paths:
        name = os.path.relpath(path, folder)
        before, after = _lines(versions, path), _lines(present, path)
        patch = list(unified_diff(before, after, f"a/{name}", f"b/{name}", n=1, lineterm=""))
        is_shown = patch and not is_secret_file(path) and not any("PRIVATE KEY" in line for line in before + after)
        patches.append(patch if is_shown else [f"{name} differs"])
    patches.sort(key=lambda patch: not any(line.startswith("-") for line in patch[2:]))
    return [line for patch in patches for line in patch]


def _lines(snapshot: Snapshot, path: str) -> list[str]:
    content = snapshot.read(path) or b""
    return content.decode(errors="replace").splitlines() if len(content) <= _LARGEST_COMPARED else []


def _cut(line: str) -> str:
    """Unlike `shorten`, this keeps a line's indentation. The mask still knows a secret that the ellipsis cuts."""
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 1]}…"
