"""The last check: work that looks done must be so by the user's own tests, or a person is asked, once.

1. Under `protect` and `keep_passing`, the check must pass with the user's versions of those files, and those alone.
2. Every test that ran at the baseline must be seen passing, under its name: in the check as it is, or else in one
   with the user's versions of all the tests. So a test may move or be renamed.
3. Where the user guards tests, one that failed at the baseline must also pass with their unguarded test files.
"""

import os
import re
from collections.abc import Callable, Iterable
from difflib import unified_diff
from pathlib import Path
from typing import NamedTuple

from loopguard.checks import names
from loopguard.checks.names import ByName, NamedTests
from loopguard.core.events import NAMES_KEPT, Asked, Checked, Notice, TestsCompared
from loopguard.core.progress.evidence import ADDED_TESTS, CHANGED_TESTS
from loopguard.core.progress.scope import FEWER_TESTS, SUMMARY
from loopguard.core.secrets import is_secret_file
from loopguard.core.words import first_few, last_lines, plural
from loopguard.project import runner_config
from loopguard.project.files import read_start
from loopguard.project.tests import (
    code_named_as_tests,
    has_tests_inside,
    homes_of,
    is_source_code,
    is_test,
    is_test_file,
)
from loopguard.supervisor.baseline import Baseline, Tested
from loopguard.supervisor.checkpointing import Checkpointer
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.protecting import ProtectedPaths, written_by_checks
from loopguard.workspace.files import is_missing
from loopguard.workspace.kept import Kept
from loopguard.workspace.objects import Entry
from loopguard.workspace.scanner import NamedFiles
from loopguard.workspace.selection import FileScope
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.trial import LAST_CHECK, CannotSwap
from loopguard.workspace.users_files import CheckWrites, UsersFiles

_KEY = "keep_passing"
_REWRITTEN = "rewritten-"  # starts the name of a folder with what the last check wrote over the user's tests
_DIFF_LINES, _OUTPUT_LINES, _WIDTH = 40, 6, 200
_LARGEST_COMPARED = 1 << 18
_UNDER_THE_FLOOR = r"(?i)required test coverage.*not reached|less than fail.under|coverage.*(?:not meet|not met)"

_Swap = dict[str, Entry | None]  # the user's version of each absolute path; None where the agent has added a file


class _Run(NamedTuple):
    checked: Checked
    tested: Tested


class LastCheck:
    """Follows who has the tests, and makes the last check."""

    def __init__(
        self, context: RunContext, checkpointer: Checkpointer, protected: ProtectedPaths, baseline: Baseline
    ) -> None:
        self._context = context
        self._checkpointer = checkpointer
        self._protected = protected
        self._folder = os.path.realpath(context.task.folder)
        self._baseline = baseline
        self._store = checkpointer.store
        self._kept_passing: UsersFiles | None = None
        self._has_just_begun = False
        self._just_run = NamedTests({})
        self._no_names: str | None = None
        self._with_users_tests: Tested | None = None  # by the last check, if it set all the agent's tests aside

    # Changes of hands

    def take_over(self, excluded: list[str], restored: set[str]) -> None:
        context, state = self._context, self._context.state
        scope = FileScope(_KEY, self._folder, list(context.settings.keep_passing), [], excluded)
        tests = UsersFiles.load(self._store.job, _KEY, self._store)
        self._has_just_begun = self._baseline.is_afresh or tests is None or not tests.is_for(scope)
        if not scope.patterns:
            self._forget_kept_passing()
        elif tests and not self._has_just_begun:
            tests.take_over(scope, restored)
            self._kept_passing = tests
        else:
            self._kept_passing = UsersFiles.begin(self._store.job, scope, self._store)
            self._kept_passing.require_matches()
        approved = {asked.cause for asked, replied in state.questions.undelivered if replied.reply == "approve"}
        has_cycled_since = state.cycle is not None and state.cycle.checked is None
        if approved & {CHANGED_TESTS, ADDED_TESTS, FEWER_TESTS} and not has_cycled_since:
            self.accept()

    def take_names(self, named: NamedTests) -> None:
        """Hear of the tests in a check that has just run."""
        self._just_run = named

    @property
    def stages_without_tests(self) -> list[str]:
        """Those of the latest check. A linter among them is for the finished suite, and must not stop the user's."""
        return self._baseline.latest.other_stages if self._baseline.latest else []

    def after_check(self, checked: Checked) -> Checked:
        """Add to a check's record what its tests' names show."""
        context, self._no_names = self._context, self._just_run.no_names
        if context.run.once:
            return checked
        checked = self._baseline.note(checked, self._just_run)
        if self._no_names:  # only a check can show it, and the first may run no test
            context.record(Notice(self._no_names))
        return checked._replace(
            left_to_last_check=bool(self._baseline.suite.by_name or self._kept_passing),
            lacks_a_change=self._lacks_a_change(),
        )

    def _lacks_a_change(self) -> bool:
        """A task's branch may have all its work from an earlier run, unless a person has asked for more."""
        task = self._context.task
        if task.invocation.start.task is None or self._baseline.changes() != []:
            return False
        return self._context.state.questions.was_told or not (task.worktree and task.worktree.files_of_the_work())

    def after_first_check(self) -> None:
        """In a run that goes on from another, even the first check runs the agent's code."""
        if self._kept_passing and self._has_just_begun:
            self._kept_passing.after_first_check()

    def hand_back(self) -> None:
        tests, self._kept_passing = self._kept_passing, None
        if tests:
            tests.hand_back()

    def forget(self) -> None:
        """The work is done, so the tests as they are become the user's."""
        self._forget_kept_passing()
        self._baseline.forget()

    def _forget_kept_passing(self) -> None:
        SavedRecord(self._store, self._store.job, _KEY).forget()
        self._kept_passing = None

    def accept(self) -> None:
        """A person or a reviewer agreed to the tests as they are."""
        context = self._context
        self._baseline.accept(list(self._protected_swap()))
        if tests := self._kept_passing:
            CheckWrites(self._store.job).remember(written_by_checks(context.run, _REWRITTEN), is_allowed=True)
            self._kept_passing = UsersFiles.begin(self._store.job, tests.scope, self._store)
        if context.state.tests:
            context.record(context.state.tests._replace(accepted=True))

    # What "done" rests on

    def compare(self) -> TestsCompared:
        """How the tests in the latest check differ from the user's."""
        baseline, checked = self._baseline, self._context.state.evidence.latest or Checked()
        before, latest = baseline.suite.by_name, baseline.latest or Tested()
        edited = [change for change in baseline.changes() or () if change.old]
        passing = [name for name, verdict in latest.by_name.items() if verdict == "passed"]
        new = self._new_tests(latest)
        could_not_load = names.behind_broken(before, latest.by_name).difference(new)
        fixed = [name for name in passing if before.get(name) in names.FAILING or name in could_not_load]
        missing = names.not_passing(before, latest.by_name)
        if baseline.folder and not any(change.old for change in baseline.changes_to_tests()):
            missing = names.unexplained(missing, before, latest.by_name)
        lost = missing.keys() - names.failing(latest.by_name)
        gone = sorted(name for name in lost if before[name] != "broken" or baseline.suite.is_whole)
        changed = {*(baseline.accepted or ()), *(change.path for change in baseline.changes_to_tests() if change.old)}
        if tests := self._kept_passing:
            changed.update(os.path.relpath(path, self._folder) for path in tests.changes())
        sources = [change.path for change in edited if change.path not in changed]
        folder, reported = baseline.folder, self._reported_files()
        unprotected = [path for path in sources if path in reported or (folder and has_tests_inside(path, folder.read))]
        changes = baseline.changes()
        return TestsCompared(
            passed=None if latest.ran is None else max(latest.ran - (checked.tests_failed or 0), 0),
            fixed=tuple(fixed[:NAMES_KEPT]),
            fixed_count=len(fixed),
            new=tuple(new[:NAMES_KEPT]),
            new_count=len(new),
            gone=tuple(gone[:NAMES_KEPT]),
            gone_count=len(gone),
            changed=tuple(sorted(changed)[:NAMES_KEPT]),
            changed_count=len(changed),
            unprotected=tuple(unprotected[:NAMES_KEPT]),
            files_changed=None if changes is None else len(changed.union(change.path for change in changes)),
            no_names=self._no_names,
            accepted=baseline.accepted is not None,
            dropped=self._dropped_tests(latest),
        )

    def _new_tests(self, latest: Tested) -> list[str]:
        """A red baseline may have stopped early, so a test that it did not show is not known to be new by that."""
        suite, own = self._baseline.suite, self._with_users_tests
        if own and not own.is_red:
            return names.added(suite.by_name | own.by_name, latest.by_name)
        added_files = {change.path for change in self._baseline.changes() or () if not change.old}
        unseen = names.added(suite.by_name, latest.by_name)
        return [name for name in unseen if not suite.is_red or latest.files.get(name) in added_files]

    def _dropped_tests(self, latest: Tested) -> tuple[str, ...]:
        plan = self._context.state.plan
        of_items = [entry.tests for entry in plan.entries] if plan else []
        recorded: ByName = {name: "passed" for tests in of_items for name in tests}
        missing = names.not_passing(recorded, latest.by_name)
        lost = names.unexplained(missing, self._baseline.suite.by_name | recorded, latest.by_name)
        return tuple(filter(None, (next((name for name in tests if name in lost), None) for tests in of_items)))

    def _reported_files(self) -> set[str]:
        """The files in which the runner's reports show tests."""
        return {*self._baseline.suite.files.values(), *(self._baseline.latest or Tested()).files.values()}

    # The check itself

    def confirm(self, run_check: Callable[[], Checked]) -> Asked | None:
        """The question, if the work is done only by other tests than the user's. The task may have called for that."""
        state = self._context.state
        asked = None
        if state.checked and self._baseline.latest and (state.caps.done or state.caps.progress):
            try:
                asked = self._question(_Run(state.checked, self._baseline.latest), run_check)
            except CannotSwap as error:
                asked = self._ask(f"the check passes, but your own tests cannot be tried: {error}", {})
        self._context.record(self.compare())
        self._with_users_tests = None
        return asked

    def _question(self, final: _Run, run_check: Callable[[], Checked]) -> Asked | None:
        kept_passing, protected = self._kept_passing_swap(), self._protected_swap()
        every, guarded = self._swap_of_all_tests(), kept_passing | protected
        # A new test may stub the code wherever it lies. But it may also serve a test that the agent was free to edit.
        if self._guards_tests() and all(old is None or path in guarded for path, old in every.items()):
            guarded = {path: old for path, old in every.items() if is_test_file(self._relative(path))} | guarded
        own = self._try(guarded, run_check) if guarded else final
        if guarded and _fails(own.checked, final.checked, in_any_way=bool(kept_passing)):
            return self._about_failure(own, guarded, CHANGED_TESTS if kept_passing else ADDED_TESTS)
        every |= guarded
        swap = guarded
        if self._needs_users_tests(final, every) and every != guarded:
            own, swap = self._try(every, run_check), every
        if swap and swap == every:
            self._with_users_tests = own.tested
        certain = self._certain_tests(every) | guarded
        if self._guards_tests() and certain != guarded and self._still_fails(own, final):
            narrower = own if certain == swap else self._try(certain, run_check)
            if self._still_fails(narrower, final):
                return self._about_failure(narrower, certain, CHANGED_TESTS)
        return self._about_missing_tests(own, final, swap, run_check)

    def _still_fails(self, own: _Run, final: _Run) -> bool:
        """Whether a test that failed at the baseline passes only with the agent's versions."""
        red = names.failing(self._baseline.required).keys() & names.failing(own.tested.by_name)
        return any(final.tested.by_name.get(name) == "passed" for name in red)

    def _swap_of_all_tests(self) -> _Swap:
        """The changed tests and settings of their runner, guarded or not."""
        tests, reported = self._baseline.changes_to_tests(), self._reported_files()
        added = {change.path for change in tests if not change.old and is_test_file(change.path)}
        code = code_named_as_tests(
            [path for path in added if not runner_config.is_dedicated(path)],
            reported,
            self._guarded_files(),
            users=[*self._changed_code(), *self._baseline.suite.files.values()],
            read=self._read,
        )
        return {f"{self._folder}/{change.path}": change.old for change in tests if change.path not in code}

    def _certain_tests(self, swap: _Swap) -> _Swap:
        """The edited files that hold tests, or their snapshots and data. Any other may be the code that was mended."""
        reported, homes = self._reported_files(), homes_of(self._guarded_files())

        def is_certain(path: str) -> bool:
            is_for_tests = is_test_file(os.path.basename(path)) or not homes.isdisjoint(homes_of([path]))
            return path in reported or (is_for_tests and not is_source_code(path))

        return {path: old for path, old in swap.items() if old and is_certain(self._relative(path))}

    def _guarded_files(self) -> set[str]:
        guards = filter(None, (self._kept_passing, self._protected.files))
        paths = (self._relative(path) for files in guards for path in files.selection.files)
        return set(filter(is_test, paths))

    def _needs_users_tests(self, final: _Run, swap: _Swap) -> bool:
        """Whether the check leaves open what became of a test. A red baseline may not have shown all that fails."""
        suite, has_tests = self._baseline.suite, final.tested.ran or final.checked.tests_uncounted
        may_hide_failures = suite.is_red and any(swap.values()) and (has_tests or suite.ran)
        return bool(self._lost(final) or self._has_fewer(final, final) or may_hide_failures)

    def _about_missing_tests(
        self, own: _Run, final: _Run, swap: _Swap, run_check: Callable[[], Checked]
    ) -> Asked | None:
        """`own` is the check with the user's versions, which is the `final` one where the agent has changed none."""
        suite, tests, checked = self._baseline.suite, self._without_users_skips(own.tested), own.checked
        lost = names.unexplained(names.not_passing(self._lost(final), tests), suite.by_name, tests)
        # A file of the user's that no longer loads hides nothing, if the baseline showed all its tests.
        failing = {name: was for name, was in names.failing(tests).items() if was == "failed" or not suite.is_whole}
        failing = {name: was for name, was in failing.items() if final.tested.by_name.get(name, "skipped") == "skipped"}
        # A linter that cannot be left out objects to the very files that the task may be to tidy, but not to delete.
        suspects = [path for path, old in swap.items() if old and (checked.unit != "problems" or is_missing(path))]
        were_never_seen = not suite.is_whole and bool(suspects and final.tested.ran)
        fails_uncounted = (checked.tests_uncounted or were_never_seen) and not (checked.done or checked.tests_run)
        fails_unnamed = (checked.tests_failed or 0) > (final.checked.tests_failed or 0) or checked.load_failed
        if failing or (own is not final and not (tests or suite.by_name) and (fails_unnamed or fails_uncounted)):
            return self._about_failure(own, swap, CHANGED_TESTS)
        if lost and own is not final and not checked.done:
            return self._about_failure(own, swap, CHANGED_TESTS)
        if lost:  # perhaps by chance
            again = self._try(swap, run_check).tested.by_name
            lost = names.unexplained(names.not_passing(lost, again), suite.by_name, tests, again)
        if lost:
            what = f"{plural(len(lost), 'test')} of yours: {first_few(list(lost))}"
            return self._ask(f"the check passes, but it skips or no longer runs {what}", swap)
        if self._has_fewer(final, final) and self._has_fewer(own, final):
            counts = f"{final.tested.ran or 0} ran, against {suite.ran} before"
            return self._ask(f"the check passes, but on fewer tests: {counts}", swap)
        return None

    def _without_users_skips(self, tested: Tested) -> ByName:
        """In a file that did not load at the baseline, a skip is the user's unless it leads to the changed code."""
        unseen = names.behind_broken(self._baseline.suite.by_name, tested.by_name)
        users = {name for name in unseen if tested.by_name[name] == "skipped"}
        for path in self._changed_code() if users else ():
            text = self._read(path)
            skips = {name: tested.skips[name] for name in users if name in tested.skips}
            users -= {name for name, skip in skips.items() if skip.partition("\n")[0] in text or f"/{path}:" in skip}
        return {name: verdict for name, verdict in tested.by_name.items() if name not in users}

    def _changed_code(self) -> list[str]:
        paths = (change.path for change in self._baseline.changes() or ())
        return [path for path in paths if is_source_code(path) and not is_test_file(path)]

    def _read(self, path: str) -> str:
        return read_start(Path(self._folder, path))

    def _lost(self, final: _Run) -> ByName:
        """The required tests that the check does not show. A `target` may allow some to fail in plain sight."""
        lost = names.not_passing(self._baseline.required, final.tested.by_name)
        allowed = names.failing(final.tested.by_name) if final.checked.tests_failed else {}
        return {name: verdict for name, verdict in lost.items() if name not in allowed}

    def _has_fewer(self, run: _Run, final: _Run) -> bool:
        """Counts still matter beside names: tests may share a name, and a second runner may give none."""
        is_mute = run.tested.ran is None and (run.tested.by_name or SUMMARY in run.checked.excused)
        return (
            final.checked.left_to_last_check and not is_mute and (run.tested.ran or 0) < (self._baseline.suite.ran or 0)
        )

    def _guards_tests(self) -> bool:
        return any(files and files.selection.suffixes for files in (self._kept_passing, self._protected.files))

    def _kept_passing_swap(self) -> _Swap:
        if (tests := self._kept_passing) is None:
            return {}
        tests.search_again()
        return {path: tests.versions.get(path) for path in (*tests.changes(), *tests.added())}

    def _protected_swap(self) -> _Swap:
        """The tests that the agent has added among the protected files."""
        files = self._protected.files
        if files is None or not files.scope.patterns:
            return {}
        files.search_again()
        added = set(files.added()).difference(self._baseline.accepted_additions)
        return dict.fromkeys(path for path in added if is_test(self._relative(path)))

    def _try(self, swap: _Swap, run_check: Callable[[], Checked]) -> _Run:
        context, tests = self._context, self._kept_passing
        context.record(Notice("checking once more, with your own versions of the tests"))
        context.recorder.sync()
        with self._checkpointer.trial(LAST_CHECK, swap):
            checked = run_check()
            kept = Kept.new(context.run.kept / f"{_REWRITTEN}{context.state.cycles}", self._folder)
            if rewritten := tests.put_back(kept, by_check=True) if tests else {}:
                raise CannotSwap(f"something that the check runs rewrites {self._names(rewritten)}")
        return _Run(checked, Tested.of(checked, self._just_run))

    # The question's words

    def _about_failure(self, own: _Run, swap: _Swap, cause: str) -> Asked:
        checked, failing = own.checked, list(names.failing(own.tested.by_name))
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
        diff = _diff(Snapshot.of(self._store, swap), sorted(swap, key=lambda path: swap[path] is None), self._folder)
        more = ["… `loopguard diff` shows the rest"] if len(diff) > _DIFF_LINES else []
        return Asked("decision", "\n".join([text, "", *map(_cut, diff[:_DIFF_LINES]), *more]).strip(), cause)

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self._folder)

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
