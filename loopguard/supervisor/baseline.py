"""The user's tests as the job's first check found them: each one's outcome, and the folder that held them.

They belong to the job and not to a run, so that a test weakened in one run is not the user's in the next. What the
user changes while they have the folder joins the baseline. The names are too many for the journal. The files under
`keep_passing` change hands in the same way.
"""

import os
from dataclasses import asdict, dataclass, field
from typing import Any

from loopguard.checks import names
from loopguard.checks.names import FAILING, ByName, Tested
from loopguard.core.events import NAMES_KEPT, Checked, Notice, TestsCompared
from loopguard.core.progress.evidence import ADDED_TESTS, CHANGED_TESTS
from loopguard.core.progress.scope import FEWER_TESTS
from loopguard.project import runner_config
from loopguard.project.tests import has_tests_inside, is_test, is_test_file
from loopguard.supervisor.checkpointing import Checkpointer
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.protecting import ProtectedPaths, written_by_checks
from loopguard.workspace.objects import Change
from loopguard.workspace.selection import FileScope
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.users_files import CheckWrites, UsersFiles, verb_for_file

REWRITTEN = "rewritten-"  # starts the name of a folder with what the last check wrote over the user's tests
_KEY = "keep_passing"


@dataclass
class _Saved:
    commands: list[str | None] = field(default_factory=list)  # empty until the first check
    suite: Tested = field(default_factory=Tested)
    excused: list[str] = field(default_factory=list)  # tests that were accepted as gone
    added: list[str] = field(default_factory=list)  # the agent's tests among protected files that were accepted
    accepted: list[str] | None = None  # test files that were accepted as changed; None until anything is accepted
    outputs: list[str] = field(default_factory=list)  # the files that the first check wrote


class Baseline:
    """Follows who has the tests, and says how they differ from the user's."""

    def __init__(self, context: RunContext, checkpointer: Checkpointer, protected: ProtectedPaths) -> None:
        self._context = context
        self._checkpointer = checkpointer
        self._protected = protected
        self._store = store = checkpointer.store
        self._record = SavedRecord(store, store.job, "baseline")
        self._saved = _Saved()
        self._passed_before: set[str] = set()
        self._was_restored = False  # since the latest check, so that a test which is gone may be the agent's doing
        self._has_just_begun = False  # `kept_passing` has taken the files as they are
        self.top = os.path.realpath(context.task.folder)
        self.kept_passing: UsersFiles | None = None
        self.folder: Snapshot | None = None  # None where no checkpoints are kept
        self.latest: Tested | None = None  # what the latest check showed, until a cycle begins
        self.just_run = Tested()  # the same, but also of a trial

    @property
    def suite(self) -> Tested:
        return self._saved.suite

    @property
    def required(self) -> ByName:
        """The tests that must be seen passing."""
        excused = set(self._saved.excused)
        return {name: verdict for name, verdict in self.suite.by_name.items() if name not in excused}

    @property
    def guards(self) -> list[UsersFiles]:
        """The files under `keep_passing`, and those under `protect`."""
        return [files for files in (self.kept_passing, self._protected.files) if files]

    @property
    def reported_files(self) -> set[str]:
        """The files in which the runner's reports show tests."""
        return {*self.suite.files.values(), *(self.latest or Tested()).files.values()}

    @property
    def stages_without_tests(self) -> list[str]:
        """Those of the latest check. A linter among them is for the finished suite, and must not stop the user's."""
        return self.latest.other_stages if self.latest else []

    # Changes of hands

    def take_over(self, as_left: dict[str, Any], excluded: list[str]) -> None:
        """`as_left` is the record of how the run handed the folder back."""
        state, restored = self._context.state, set(as_left.get("restored", ()))
        is_afresh = state.cycle is None and not state.evidence.goes_on
        saved = self._record.load()
        if is_afresh or saved.get("commands") != state.evidence.commands:
            self._forget_suite()
        else:
            self._take_over_suite(saved, as_left, restored)
        scope = FileScope(_KEY, self.top, list(self._context.settings.keep_passing), [], excluded)
        self._take_over_kept_passing(scope, restored, is_afresh=is_afresh)
        approved = {asked.cause for asked, replied in state.questions.undelivered if replied.reply == "approve"}
        has_cycled_since = state.cycle is not None and state.cycle.checked is None
        if approved & {CHANGED_TESTS, ADDED_TESTS, FEWER_TESTS} and not has_cycled_since:
            self.accept()

    def _take_over_suite(self, saved: dict[str, Any], as_left: dict[str, Any], restored: set[str]) -> None:
        folder, now = saved.pop("folder", None), self._now()
        self._saved = _Saved(suite=Tested(**saved.pop("suite")), **saved)
        self.latest = Tested(**as_left["tested"]) if as_left.get("tested") else None
        self._passed_before.update(self.suite.that("passed"), (self.latest or Tested()).that("passed"))
        self.folder, self._was_restored = folder if now else None, bool(restored)
        if as_left.get("folder") and now:
            changes = as_left["folder"].visible.changed_files(now)
            self._adopt([change for change in changes if now.on_disk(change.path) not in restored])

    def _take_over_kept_passing(self, scope: FileScope, restored: set[str], *, is_afresh: bool) -> None:
        tests = UsersFiles.load(self._store.job, _KEY, self._store)
        self._has_just_begun = is_afresh or tests is None or not tests.is_for(scope)
        if not scope.patterns:
            self._forget_kept_passing()
        elif tests and not self._has_just_begun:
            tests.take_over(scope, restored)
            self.kept_passing = tests
        else:
            self.kept_passing = UsersFiles.begin(self._store.job, scope, self._store)
            self.kept_passing.require_matches()

    def hand_back(self) -> None:
        tests, self.kept_passing = self.kept_passing, None
        if tests:
            tests.hand_back()

    def accept(self) -> None:
        """A person or a reviewer agreed to the tests as they are, so from now on these count as the user's."""
        context, saved = self._context, self._saved
        if saved.commands:
            latest, changes = self.latest or Tested(), self.changes_to_tests()
            saved.added += self.added_among_protected()
            saved.excused = sorted(names.not_passing(saved.suite.by_name, latest.by_name))
            saved.accepted = sorted(self._changed_tests())
            saved.suite = Tested(saved.suite.by_name, latest.ran, files=saved.suite.files)
            self._adopt(changes)
        if tests := self.kept_passing:
            CheckWrites(self._store.job).remember(written_by_checks(context.run, REWRITTEN), is_allowed=True)
            self.kept_passing = UsersFiles.begin(self._store.job, tests.scope, self._store)
        if context.state.tests:
            context.record(context.state.tests._replace(accepted=True))

    def forget(self) -> None:
        """The work is done, so the tests as they are become the user's."""
        self._forget_kept_passing()
        self._forget_suite()

    def _forget_kept_passing(self) -> None:
        SavedRecord(self._store, self._store.job, _KEY).forget()
        self.kept_passing = None

    def _forget_suite(self) -> None:
        self._saved, self.folder, self.latest = _Saved(), None, None
        self._record.forget()

    # Checks

    def take_names(self, tested: Tested) -> None:
        self.just_run = tested

    def after_first_check(self) -> None:
        """In a run that goes on from another, even the first check runs the agent's code."""
        if self.kept_passing and self._has_just_begun:
            self.kept_passing.after_first_check()

    def after_check(self, checked: Checked) -> Checked:
        """Take a check in, and add to its record what its tests' names show."""
        context, now = self._context, self.just_run
        if context.run.once:
            return checked
        if not self._saved.commands:
            self._saved = _Saved(context.state.evidence.commands, now, outputs=self._checkpointer.written_by_check)
            self.folder = self._now()
            self._passed_before.update(now.that("passed"))
            self._save()
        elif self.latest and context.state.evidence.user_had_the_tree and not (checked.killed or self._was_restored):
            self._follow_user(self.latest, now)
        self._was_restored = False
        newly = [name for name in now.that("passed") if name not in self._passed_before]
        self._passed_before.update(newly)
        self.latest = None if checked.killed else now
        if now.no_names:  # only a check can show it, and the first may run no test
            context.record(Notice(now.no_names))
        return checked._replace(
            newly_passing=tuple(newly[:NAMES_KEPT]),
            newly_passing_count=len(newly),
            left_to_last_check=bool(self.suite.by_name or self.kept_passing),
            lacks_a_change=self._lacks_a_change(),
        )

    def _follow_user(self, left: Tested, now: Tested) -> None:
        suite = self.suite
        if left.is_whole and now.is_whole:
            ran, runs = (set(each.that("passed", *FAILING)) for each in (left, now))
            if removed := ran - runs:  # or they have random names, and then the new ones are no tests of their own
                suite.by_name = {name: verdict for name, verdict in suite.by_name.items() if name not in removed}
            else:
                suite.by_name = suite.by_name | {name: now.by_name[name] for name in runs - ran}
            if suite.ran and left.ran:
                suite.ran -= max(left.ran - (now.ran or 0), 0)
        suite.is_red |= now.is_red and not left.is_red
        self._passed_before.update(now.that("passed"))
        self._save()

    def _lacks_a_change(self) -> bool:
        """A task's branch may have all its work from an earlier run, unless a person has asked for more."""
        task = self._context.task
        if task.invocation.start.task is None or self.changes() != []:
            return False
        return self._context.state.questions.was_told or not (task.worktree and task.worktree.files_of_the_work())

    # Differences

    def changes(self) -> list[Change] | None:
        """The files that the job's cycles have changed, if that is known.

        The check's output is left out. A file of the user's is output only if the first check wrote it too.
        """
        if self.folder is None or (now := self._now()) is None:
            return None
        changes = self.folder.changed_files(now)
        added = {change.path for change in changes if not change.old}
        outputs = added.union(self._saved.outputs) & set(self._checkpointer.written_by_check)
        return [change for change in changes if change.path not in outputs]

    def changes_to_tests(self) -> list[Change]:
        """Those of the changes that are to tests, or to their runner's settings."""
        changes = filter(verb_for_file, self.changes() or ())
        return [change for change in changes if is_test_file(change.path) or self._sets_runner(change.path)]

    def _sets_runner(self, path: str) -> bool:
        if not runner_config.is_shared(f"/{path}", runner_config.ANY_SUFFIX):
            return runner_config.is_dedicated(path)
        versions = (snapshot.read(path) or b"" for snapshot in (self.folder, self._now()) if snapshot)
        return len({runner_config.runner_part(f"/{path}", content) for content in versions}) > 1

    def _changed_tests(self) -> set[str]:
        """The user's test files that were edited or deleted, also if that was accepted."""
        return {*(self._saved.accepted or ()), *(change.path for change in self.changes_to_tests() if change.old)}

    def added_among_protected(self) -> list[str]:
        """The full paths of the tests that the agent has added there."""
        files = self._protected.files
        if files is None or not files.scope.patterns:
            return []
        files.search_again()
        added = set(files.added()).difference(self._saved.added)
        return [path for path in added if is_test(os.path.relpath(path, self.top))]

    def compare(self, with_users_tests: Tested | None = None) -> TestsCompared:
        """How the tests in the latest check differ from the user's. A trial may have shown more of those."""
        checked, changes = self._context.state.evidence.latest or Checked(), self.changes()
        before, latest = self.suite.by_name, self.latest or Tested()
        new = self._new_tests(latest, with_users_tests)
        could_not_load = names.behind_broken(before, latest.by_name).difference(new)
        fixed = [name for name in latest.that("passed") if before.get(name) in FAILING or name in could_not_load]
        gone, changed = self._gone_tests(latest), self._changed_tests()
        if self.kept_passing:
            changed.update(os.path.relpath(path, self.top) for path in self.kept_passing.changes())
        edited = [change.path for change in changes or () if change.old and change.path not in changed]
        folder, reported = self.folder, self.reported_files
        unprotected = [path for path in edited if path in reported or (folder and has_tests_inside(path, folder.read))]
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
            no_names=latest.no_names,
            accepted=self._saved.accepted is not None,
            dropped=self._dropped_tests(latest),
        )

    def _new_tests(self, latest: Tested, own: Tested | None) -> list[str]:
        """A red baseline may have stopped early, so a test that it did not show is not known to be new by that."""
        if own and not own.is_red:
            return names.added(self.suite.by_name | own.by_name, latest.by_name)
        added_files = {change.path for change in self.changes() or () if not change.old}
        unseen = names.added(self.suite.by_name, latest.by_name)
        return [name for name in unseen if not self.suite.is_red or latest.files.get(name) in added_files]

    def _gone_tests(self, latest: Tested) -> list[str]:
        missing = names.not_passing(self.suite.by_name, latest.by_name)
        if self.folder and not any(change.old for change in self.changes_to_tests()):
            missing = names.unexplained(missing, self.suite.by_name, latest.by_name)
        lost = missing.keys() - latest.that(*FAILING)
        return sorted(name for name in lost if missing[name] != "broken" or self.suite.is_whole)

    def _dropped_tests(self, latest: Tested) -> tuple[str, ...]:
        plan = self._context.state.plan
        of_items = [entry.tests for entry in plan.entries] if plan else []
        recorded: ByName = {name: "passed" for tests in of_items for name in tests}
        missing = names.not_passing(recorded, latest.by_name)
        lost = names.unexplained(missing, self.suite.by_name | recorded, latest.by_name)
        return tuple(filter(None, (next((name for name in tests if name in lost), None) for tests in of_items)))

    def _now(self) -> Snapshot | None:
        latest = self._checkpointer.latest_saved
        return latest and latest.visible

    def _adopt(self, changes: list[Change]) -> None:
        if self.folder:
            self.folder = self.folder.with_changes({change.path: change.new for change in changes})
        self._save()

    def _save(self) -> None:
        """A start that keeps no checkpoints leaves the folder of an earlier one."""
        folder = {"folder": self.folder} if self.folder else {}
        self._record.update(**asdict(self._saved), **folder)
