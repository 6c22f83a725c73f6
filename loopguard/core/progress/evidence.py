"""What the checks show. Done, progress, the best cycle and the hand-over all come from here.

Each check leaves one `Checked` record: what was counted and in which unit, whether `done` passed, what its runner
reported, how much it covered, and which tree it saw. `Evidence` folds those records.

A check speaks for the files only until someone else may have changed them, and it matters who that was: a test that
the user deleted is no longer required, and one that the agent deleted is. `Files` names these states.
"""

from collections import deque
from enum import Enum, auto
from posixpath import normpath
from typing import Literal

from loopguard.core.caps import Caps
from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Checked, Inherited, PlanRead, Regressed, Replied
from loopguard.core.plan import tracking
from loopguard.core.plan.tracked import Status, TrackedItem
from loopguard.core.plan.tracking import Plan
from loopguard.core.progress import scope
from loopguard.core.progress.measures import Comparison, Measure, Progress, lower_is_better
from loopguard.core.progress.scope import CheckScope

CHANGED_TESTS = "changed_tests"  # the cause of the question when the user's own versions of the tests fail
ADDED_TESTS = "added_tests"  # the same under `protect`, where the agent may only add tests
BRANCH_FAILS = "branch_fails"  # the cause of the question when a fresh copy of the branch fails the check
UNCOMMITTED = "uncommitted"  # and when the work could not be committed to the branch
ABOUT_FINISHED_WORK = (CHANGED_TESTS, ADDED_TESTS, BRANCH_FAILS, UNCOMMITTED)
_FAILED_TREES_KEPT = 20
_FAILURES_KEPT = 500


class Files(Enum):
    """Who last had the files, and whether they have been checked since."""

    AGENTS = auto()  # also at the very start, when nothing is required yet
    AGENTS_CHECKED = auto()
    USERS = auto()
    USERS_CHECKED = auto()


_Happening = Literal["cycle began", "user had them", "checked", "restarted"]

# A state that a row does not list stays as it is.
_TRANSITIONS: dict[_Happening, dict[Files, Files]] = {
    "cycle began": dict.fromkeys(Files, Files.AGENTS),
    "user had them": dict.fromkeys(Files, Files.USERS),
    "checked": {Files.AGENTS: Files.AGENTS_CHECKED, Files.USERS: Files.USERS_CHECKED},
    # After a crash the check is run again, but what changed meanwhile is not taken to be the user's.
    "restarted": {Files.AGENTS_CHECKED: Files.AGENTS, Files.USERS_CHECKED: Files.USERS},
}


class Evidence:
    """The checks of one run."""

    def __init__(self) -> None:
        self.caps = Caps()
        self.files = Files.AGENTS
        self.latest: Checked | None = None
        self.best: Checked | None = None  # of the best cycle
        self.progress = Progress()
        self.scope = CheckScope()
        self.plan: Plan | None = None
        self.goes_on = False  # this run takes up work that the job's previous run left unfinished
        self._was_sent_back = False  # a person did not accept the work as it is, so a cycle must follow
        self.failed_trees: deque[str] = deque(maxlen=_FAILED_TREES_KEPT)
        self.is_flaky = False  # the check has both passed and failed on one tree
        self.commands: list[str | None] = [None, None]  # `progress` and `done`
        self._failures: deque[str] = deque(maxlen=_FAILURES_KEPT)  # each `Checked.failure` that has been seen
        self._while_broken = Progress()  # the best values since a passing check began to fail

    # What follows from the evidence.

    @property
    def current(self) -> Checked | None:
        """The latest check, if nobody can have changed the files since."""
        return self.latest if self.files in (Files.AGENTS_CHECKED, Files.USERS_CHECKED) else None

    @property
    def user_had_the_tree(self) -> bool:
        """Whether what differs from the last cycle's check is the user's doing."""
        return self.files in (Files.USERS, Files.USERS_CHECKED)

    @property
    def checks_pass(self) -> bool:
        """Whether `done` and `target`, whichever are set, hold for the tree as it is."""
        return self.current is not None and self.passes(self.current)

    @property
    def passed_last(self) -> bool | None:
        """Whether they held at the latest check. None where none is set, or none has run."""
        return self.passes(self.latest) if self.latest and self.caps.has_check else None

    @property
    def failing_output(self) -> str:
        """The end of the latest check's output, if that check left something to do."""
        checked = self.latest
        if checked is None:
            return ""
        has_problems = checked.unit == "problems" and checked.measure
        lacks_measure = checked.measure is None and self.caps.progress is not None
        lacks_coverage = checked.unit == "coverage" and not self.passes(checked)
        has_failed = checked.done is False or checked.tests_failed or checked.objection
        return checked.tail if has_failed or has_problems or lacks_measure or lacks_coverage else ""

    def passes(self, checked: Checked) -> bool:
        """Whether `done` and `target`, whichever are set, hold in a check."""
        caps = self.caps
        if not caps.has_check or checked.objection:
            return False
        if caps.done is not None and not checked.done:
            return False
        return caps.target is None or self.is_on_target(checked.unit, self.value_of(checked))

    def is_on_target(self, unit: str | None, value: float | None) -> bool:
        target = self.caps.target
        if value is None or target is None:
            return False
        return value <= target if self.measure_for(unit, value).goes_down else value >= target

    def done_by(self, cycle: Cycle | None) -> str | None:
        """What shows the work to be done, if anything does: "check", "target", "plan" or "result"."""
        if self._was_sent_back or self._has_items_left or not self._looks_done(cycle) or self.scope.doubt:
            return None
        if self.caps.done is not None:
            return "check"
        if self.caps.target is not None:
            return "target"
        return "plan" if self.plan else "result"

    def doubt(self, cycle: Cycle | None) -> Asked | None:
        """The question for a person, where the work looks done only because less is asked than before."""
        if self.current is None:
            return None
        if self.plan and self._has_items_left:
            return self.plan.doubt
        return self.scope.doubt if self._looks_done(cycle) else None

    def _looks_done(self, cycle: Cycle | None) -> bool:
        """Whether the files pass the check, and the agent has claimed `done` if the settings wait for that."""
        checked = self.current
        needs_claim = self.caps.until == "both" or not self.caps.has_goal
        if checked is None or checked.lacks_a_change or (needs_claim and not (cycle and cycle.claims_done)):
            return False
        return self.passes(checked) if self.caps.has_check else not _contradicts_a_claim(checked)

    def value_of(self, checked: Checked) -> float | None:
        """The check's measure.

        A benchmark or a coverage run may stop early and print only a count of tests or problems. Once the run has seen
        the real measure, such a count is none.
        """
        has_real_measure = self.progress.measures.keys() & {"number", "coverage"}
        if self.caps.progress is not None and checked.unit in ("tests", "problems") and has_real_measure:
            return None
        return checked.measure

    def measure_for(self, unit: str | None, value: float) -> Measure:
        """The run's measure in a unit, or the one that a first value would begin."""
        return self.progress.measures.get(unit) or Measure(self.caps, unit, value)

    def has_failed_on(self, tree: str | None, changed: int | None) -> bool:
        """Whether the checks have failed on this very tree, so that a pass may be luck."""
        failed_last = self.latest is not None and not self.passes(self.latest)
        return tree in self.failed_trees or (changed == 0 and failed_last)

    # What changes it.

    def inherit(self, inherited: Inherited) -> None:
        """Begin where the job's previous run ended."""
        self.commands = list(inherited.commands)
        self.scope = CheckScope(inherited.owed, inherited.latest)
        self.failed_trees.extend(inherited.failed_trees)
        self.plan = Plan.from_json(inherited.plan) if inherited.plan else None
        self.goes_on = inherited.goes_on
        self._move("user had them")

    def start(self, caps: Caps, *, was_stopped: bool) -> None:
        """The run starts or resumes. What was measured under other settings cannot be compared."""
        if caps.plan is None:
            self.plan = None
        elif self.plan is None or normpath(self.plan.file) != normpath(caps.plan):
            self.plan = Plan(caps.plan)
        if self.plan:
            self.plan.is_reviewed = caps.review is not None
        if not self._measures_alike(caps):
            self.progress, self.best = Progress(), None
        if self.commands != [caps.progress, caps.done]:
            self.commands = [caps.progress, caps.done]
            self.scope, self.best = CheckScope(), None
            self.failed_trees.clear()
        self.caps = caps
        self.progress.is_measuring |= caps.progress is not None or caps.plan is not None
        self._move("user had them" if was_stopped else "restarted")

    def note_users_change(self) -> None:
        """A person's reply may have changed the files, so they must be checked again."""
        self._move("user had them")

    def note_work_taken_out(self, *, is_clean: bool) -> None:
        """A parked item's files are gone. As after an edit of the user's, that is neither a gain nor a loss."""
        self._move("user had them")
        if self.plan and is_clean:
            self.plan.note_unfinished_work(False)
            self._measure_items_anew()

    def begin_cycle(self) -> None:
        self._move("cycle began")
        self._was_sent_back = False
        if self.plan:
            self.plan.begin_cycle()

    def take_reply(self, asked: Asked, replied: Replied) -> None:
        """Take a person's reply to a question about work that looks done."""
        if replied.reply != "approve":
            if asked.cause in ABOUT_FINISHED_WORK:  # its figures are none to beat, and its files none to revert to
                self._was_sent_back, self.best = True, None
                self.progress.measures.pop("tests", None)
            if asked.cause == tracking.CAUSE and self.plan:
                self.send_back(self.plan.with_status(Status.TICKED))
        elif asked.cause in scope.CAUSES:
            self.scope.accept()
        elif asked.cause == tracking.CAUSE and self.plan:
            self.plan.accept()
            self._measure_items_anew()

    def send_back(self, entries: list[TrackedItem]) -> None:
        """Hand ticked items out again. To finish them anew is then a gain."""
        if self.plan:
            self.plan.send_back(entries)
            self._measure_items_anew()

    def take_plan(self, read: PlanRead, cycle: Cycle | None) -> None:
        if self.plan is None:
            return
        if cycle and self.plan.may_have_agents_edits:
            cycle.plan_fault = read.fault
        self.plan.read(read)
        if read.by_user:
            self._measure_items_anew()

    def take_baseline(self, checked: Checked, last_cycle: Cycle | None) -> bool:
        """Take a check that follows no cycle: the first, or the one on resuming. Return whether it is a new best."""
        number = last_cycle.number if last_cycle else 0
        self._note(checked, number, by_user=self.user_had_the_tree)
        progress, reverts = self.progress, self.caps.on_regress == "revert"
        values = {} if self._is_doubted(last_cycle) else self._values(checked)
        may_gain = reverts or not self._has_broken(checked)
        gained = may_gain and progress.raise_bests(self.caps, values)
        files_differ = self.best is not None and checked.tree != self.best.tree
        if reverts and files_differ and values:  # these files become the best, or a revert would undo the user's edits
            for unit, value in values.items():
                progress.measures[unit].best = value
            self.best = None
        if gained or self.best is None:
            self._make_best(checked, number)
        if gained:
            progress.stagnation = 0
        self._show(checked)
        if not progress.history:
            progress.history.append(values.get(self._unit_shown(checked)))
        return gained

    def take_cycle(self, checked: Checked, cycle: Cycle) -> None:
        """Take the check after a cycle: set what the cycle measured, and how that compares with the best."""
        cycle.fails_anew = checked.failure not in (None, *self._failures) and not self.passed_last
        self._note(checked, cycle.number, by_user=False)
        progress = self.progress
        is_doubted = self._is_doubted(cycle)
        values = {} if is_doubted else self._values(checked)
        cycle.unit = self._unit_shown(checked)
        cycle.measure = values.get(cycle.unit)
        cycle.broke_check = self._has_broken(checked)
        broke_plan = self.plan is not None and (self.plan.is_suite_broken or self.plan.fault is not None)
        if cycle.broke_check or broke_plan:
            cycle.is_worse = True
        elif not is_doubted:
            self._rank(checked, cycle, values)
        if self.done_by(cycle):
            cycle.is_worse = False
        measure = progress.measures.get(cycle.unit)
        if measure and cycle.measure is not None and measure.compare(cycle.measure) is Comparison.WORSE:
            cycle.regressed_from = measure.best
        self._show(checked)
        progress.history.append(cycle.measure)
        cycle.best = progress.best
        if cycle.gained:
            progress.stagnation, self._while_broken = 0, Progress()

    def take_regression(self, regressed: Regressed, cycle: Cycle) -> None:
        """When the best cycle's files have been put back, its check speaks for them again."""
        cycle.regression = regressed
        if regressed.reverted and self.best:
            self.latest = self.best
            self._move("checked")
            self.scope.note(self.best, by_user=False)
            if self.plan:
                self.plan.forget_last_cycle()

    def count_cycle_without_gain(self, cycle: Cycle) -> None:
        """Feed the stagnation count. Where no measure can show progress, a failure that is new in this run does."""
        progress, checked = self.progress, cycle.checked or Checked()
        has_measure = progress.is_measuring and progress.main is not None and not checked.is_capped
        if self._is_mending_the_check(cycle) or (cycle.fails_anew and not has_measure and not cycle.did_nothing):
            progress.stagnation = 0
        elif progress.is_measuring:
            progress.stagnation += 1
        elif not cycle.was_interrupted:
            still_fails = checked.failure is not None and not self.passes(checked)
            is_stagnant = still_fails or checked.lacks_a_change or cycle.was_cut_short or cycle.did_nothing
            progress.stagnation = progress.stagnation + 1 if is_stagnant else 0

    def _move(self, happening: _Happening) -> None:
        self.files = _TRANSITIONS[happening].get(self.files, self.files)

    def _values(self, checked: Checked) -> dict[str | None, float]:
        """Every measure in a check, by unit."""
        values: dict[str | None, float] = {"items": self.plan.score} if self.plan else {}
        value = self.value_of(checked)
        # While items are left, more tests are no progress: the agent may write any number of them.
        if value is None or (self._has_items_left and self.caps.progress is None):
            return values
        values[checked.unit] = value
        if checked.exact_coverage is not None:  # in a large project, a cycle's work may not move the rounded figure
            values["exact coverage"] = checked.exact_coverage
        return values

    @property
    def _has_items_left(self) -> bool:
        return self.plan is not None and not self.plan.is_complete

    def _is_doubted(self, cycle: Cycle | None) -> bool:
        """Whether the check's own figures cannot be believed."""
        return not self._has_items_left and self.doubt(cycle) is not None

    def _unit_shown(self, checked: Checked) -> str | None:
        return "items" if self.plan and self.caps.progress is None else checked.unit

    def _measure_items_anew(self) -> None:
        """Make the plan's score the one to beat, so that the user's edits count as neither a gain nor a loss."""
        if self.plan and (measure := self.progress.measures.get("items")):
            measure.best = self.plan.score

    def _note(self, checked: Checked, cycle: int, *, by_user: bool) -> None:
        progress = self.progress
        if self.plan:
            self.plan.check(checked, cycle)
        self.latest = checked
        self._move("checked")
        self.scope.note(checked, by_user=by_user)
        self.is_flaky |= checked.flaky
        if checked.failure and checked.failure not in self._failures:
            self._failures.append(checked.failure)
        has_failed = self.caps.has_check and not self.passes(checked)
        if has_failed and checked.tree and checked.tree not in self.failed_trees:
            self.failed_trees.append(checked.tree)
        if checked.measure is None:
            was_counting_problems = self.caps.progress is None and progress.unit == "problems"
            if was_counting_problems and not (checked.objection or checked.killed):
                # The linter is clean, and the command that fails now gives no count.
                progress.is_measuring = checked.load_failed
            return
        if checked.unit is not None and None in progress.measures:  # earlier releases stored no unit
            progress.measures[checked.unit] = progress.measures.pop(None)
            progress.measures[checked.unit].unit = checked.unit
        if self.caps.progress is None and self.plan is None:
            progress.is_measuring = self._done_shows_work_left(checked)

    def _done_shows_work_left(self, checked: Checked) -> bool:
        """Whether the count that `done` gives is a measure.

        Without `progress`, it is one only while it is why the check fails. A clean count cannot get better, and would
        stop a run that is working on something else.
        """
        if checked.unit in ("tests", None):
            return bool(checked.tests_failed)
        if checked.unit == "problems" and not checked.measure:
            return False
        return not self.passes(checked)

    def _has_broken(self, checked: Checked) -> bool:
        return self.best is not None and self.best.done is True and checked.done is False

    def _rank(self, checked: Checked, cycle: Cycle, values: dict[str | None, float]) -> None:
        """Set whether the cycle gained or is worse than the best, and make it the best if it is no worse."""
        progress = self.progress
        change = progress.compare(values)
        has_mended = self.best is not None and self.best.done is False and checked.done is True
        stages_gained = self._stages_gained(checked)
        if values and (has_mended or stages_gained > 0):  # this is the best cycle, even where its figures are worse
            # A check that passes on fewer tests may only have left the failing ones out.
            ran_fewer = self.best is not None and (checked.tests_run or 0) < (self.best.tests_run or 0)
            cycle.gained = progress.raise_bests(self.caps, values) or stages_gained > 0 or not ran_fewer
            for unit, value in values.items():
                progress.measures[unit].set_best(value)
        elif stages_gained < 0:
            cycle.is_worse = True
        elif change is Comparison.UNKNOWN:
            cycle.is_worse = progress.main is not None and progress.is_measuring and not has_mended
        else:
            cycle.is_worse = change is Comparison.WORSE
            is_taken_back = cycle.is_worse and self.caps.on_regress == "revert"
            cycle.gained = not is_taken_back and progress.raise_bests(self.caps, values)
        if not cycle.is_worse and (cycle.gained or self.scope.doubt is None):
            self._make_best(checked, cycle.number)

    def _make_best(self, checked: Checked, number: int) -> None:
        self.best, self.progress.best_cycle = checked, number

    def _show(self, checked: Checked) -> None:
        unit = self._unit_shown(checked)
        if unit != "items" and self.value_of(checked) is None:
            return
        self.progress.show(unit)
        if checked.spread is not None and checked.unit in self.progress.measures:
            self.progress.measures[checked.unit].note_spread(checked.spread)

    def _is_mending_the_check(self, cycle: Cycle) -> bool:
        """Whether a check that used to pass fails less badly than in the cycles since it broke.

        Work in several steps, or tests written first, turn a green check red. The way back is progress, though no
        cycle on it beats the best.
        """
        if self.caps.progress is not None or self._has_items_left or not cycle.broke_check or cycle.checked is None:
            return False
        return self._while_broken.raise_bests(self.caps, self._values(cycle.checked))

    def _stages_gained(self, checked: Checked) -> int:
        """In `ruff check && mypy .`, any count from mypy is further on than any from ruff."""
        if self.best is None or self.best.unit != "problems" or checked.unit != "problems":
            return 0
        return checked.stage - self.best.stage

    def _measures_alike(self, new: Caps) -> bool:
        """Whether what was measured so far can be compared with what the new settings measure."""
        old = self.caps
        if (old.progress or old.done, old.measure, old.plan) != (new.progress or new.done, new.measure, new.plan):
            return False
        measures = self.progress.measures.values()
        return all(measure.goes_down == lower_is_better(new, measure.unit, measure.first) for measure in measures)


def _contradicts_a_claim(checked: Checked) -> bool:
    """With no check set, the agent's word counts unless `progress` shows something broken."""
    return bool(checked.tests_failed or checked.load_failed or checked.objection)
