"""The user's tests as the job's first check found them: each one's outcome, and the folder that held them.

They belong to the job and not to a run, so that a test weakened in one run is not the user's in the next. What the
user changes while they have the folder joins the baseline. The names are too many for the journal.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

from loopguard.checks.names import ByName, NamedTests, failing, not_passing
from loopguard.core.events import NAMES_KEPT, Checked
from loopguard.project import runner_config
from loopguard.project.tests import is_test_file
from loopguard.supervisor.checkpointing import Checkpointer
from loopguard.supervisor.context import RunContext
from loopguard.workspace.objects import Change
from loopguard.workspace.snapshot import SavedRecord, Snapshot
from loopguard.workspace.users_files import verb_for_file


@dataclass
class Tested:
    """What one check showed of the tests."""

    by_name: ByName = field(default_factory=dict)
    ran: int | None = None
    is_red: bool = False  # tests failed, or the check failed before it counted any
    is_whole: bool = True  # no test was out of sight, in a file that did not load or behind a build that failed
    files: dict[str, str] = field(default_factory=dict)  # this and the next two are as in `NamedTests`
    skips: dict[str, str] = field(default_factory=dict)
    other_stages: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, checked: Checked, named: NamedTests) -> "Tested":
        by_name = named.by_name
        ran = checked.progress_tests_run if checked.done is None else checked.tests_run
        is_whole = not checked.load_failed and (ran is not None or bool(by_name) or checked.done is not False)
        is_red = bool(checked.tests_failed or failing(by_name)) or not is_whole
        return cls(by_name, ran, is_red, is_whole, dict(named.files), dict(named.skips), list(named.other_stages))


@dataclass
class _Saved:
    commands: list[str | None]
    suite: Tested
    excused: list[str] = field(default_factory=list)  # tests that were accepted as gone
    added: list[str] = field(default_factory=list)  # the agent's tests among protected files that were accepted
    accepted: list[str] | None = None  # test files that were accepted as changed; None until anything is accepted
    outputs: list[str] = field(default_factory=list)  # the files that the first check wrote


class Baseline:
    """Follows who has the tests. `latest` is what the latest check showed, until a cycle begins."""

    def __init__(self, context: RunContext, checkpointer: Checkpointer) -> None:
        self._context = context
        self._checkpointer = checkpointer
        self._record = SavedRecord(checkpointer.store, checkpointer.store.job, "baseline")
        self._saved: _Saved | None = None
        self._passed_before: set[str] = set()
        self._was_restored = False  # since the latest check, so that a test which is gone may be the agent's doing
        self.folder: Snapshot | None = None  # None where no checkpoints are kept
        self.latest: Tested | None = None

    @property
    def suite(self) -> Tested:
        return self._saved.suite if self._saved else Tested()

    @property
    def required(self) -> ByName:
        """The tests that must be seen passing."""
        excused = set(self._saved.excused if self._saved else ())
        return {name: verdict for name, verdict in self.suite.by_name.items() if name not in excused}

    @property
    def accepted(self) -> list[str] | None:
        return self._saved.accepted if self._saved else None

    @property
    def accepted_additions(self) -> list[str]:
        return self._saved.added if self._saved else []

    @property
    def is_afresh(self) -> bool:
        """Whether the run is at its start, and goes on from no other."""
        state = self._context.state
        return state.cycle is None and not state.evidence.goes_on

    def take_over(
        self, folder_as_left: Snapshot | None, tested_as_left: dict[str, Any] | None, restored: set[str]
    ) -> None:
        saved = self._record.load()
        if self.is_afresh or saved.get("commands") != self._context.state.evidence.commands:
            self.forget()
            return
        folder, now = saved.pop("folder", None), self._now()
        self._saved = _Saved(suite=Tested(**saved.pop("suite")), **saved)
        self.latest = Tested(**tested_as_left) if tested_as_left else None
        self._note_passes(self.suite, self.latest or Tested())
        self.folder, self._was_restored = folder if now else None, bool(restored)
        if folder_as_left and now:
            changes = folder_as_left.visible.changed_files(now)
            self._adopt([change for change in changes if now.on_disk(change.path) not in restored])

    def forget(self) -> None:
        self._saved = self.folder = self.latest = None
        self._record.forget()

    def note(self, checked: Checked, named: NamedTests) -> Checked:
        """Take a check in, and add to its record which tests pass for the first time."""
        evidence, now, by_name = self._context.state.evidence, Tested.of(checked, named), named.by_name
        if self._saved is None:
            self._saved = _Saved(evidence.commands, now, outputs=self._checkpointer.written_by_check)
            self.folder = self._now()
            self._note_passes(now)
            self._save()
        elif self.latest and evidence.user_had_the_tree and not (checked.killed or self._was_restored):
            self._follow_user(self.latest, now)
        self._was_restored = False
        newly = [name for name, verdict in by_name.items() if verdict == "passed" and name not in self._passed_before]
        self._passed_before.update(newly)
        self.latest = None if checked.killed else now
        return checked._replace(newly_passing=tuple(newly[:NAMES_KEPT]), newly_passing_count=len(newly))

    def accept(self, additions: list[str]) -> None:
        """From now on the tests as they are count as the user's."""
        if (saved := self._saved) is None:
            return
        latest, changes = self.latest or Tested(), self.changes_to_tests()
        saved.added += additions
        saved.excused = sorted(not_passing(saved.suite.by_name, latest.by_name))
        saved.accepted = sorted({*(saved.accepted or ()), *(change.path for change in changes if change.old)})
        saved.suite = Tested(saved.suite.by_name, latest.ran, files=saved.suite.files)
        self._adopt(changes)

    def changes(self) -> list[Change] | None:
        """The files that the job's cycles have changed, if that is known.

        The check's output is left out. A file of the user's is output only if the first check wrote it too.
        """
        if self.folder is None or (now := self._now()) is None:
            return None
        changes = self.folder.changed_files(now)
        added = {change.path for change in changes if not change.old}
        outputs = added.union(self._saved.outputs if self._saved else ()) & set(self._checkpointer.written_by_check)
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

    def _follow_user(self, left: Tested, now: Tested) -> None:
        suite = self.suite
        if left.is_whole and now.is_whole:
            ran, runs = ({name for name in each.by_name if each.by_name[name] != "skipped"} for each in (left, now))
            if removed := ran - runs:  # or they have random names, and then the new ones are no tests of their own
                suite.by_name = {name: verdict for name, verdict in suite.by_name.items() if name not in removed}
            else:
                suite.by_name = suite.by_name | {name: now.by_name[name] for name in runs - ran}
            if suite.ran and left.ran:
                suite.ran -= max(left.ran - (now.ran or 0), 0)
        suite.is_red |= now.is_red and not left.is_red
        self._note_passes(now)
        self._save()

    def _note_passes(self, *suites: Tested) -> None:
        for suite in suites:
            self._passed_before.update(name for name, verdict in suite.by_name.items() if verdict == "passed")

    def _now(self) -> Snapshot | None:
        latest = self._checkpointer.latest_saved
        return latest and latest.visible

    def _adopt(self, changes: list[Change]) -> None:
        if self.folder:
            self.folder = self.folder.with_changes({change.path: change.new for change in changes})
        self._save()

    def _save(self) -> None:
        """A start that keeps no checkpoints leaves the folder of an earlier one."""
        assert self._saved is not None
        folder = {"folder": self.folder} if self.folder else {}
        self._record.update(**asdict(self._saved), **folder)
