"""What the checks show. Done, progress, the best cycle and the hand-over all come from here.

Each check leaves one `Checked` record: what was counted and in which unit, whether `done` passed, what its runner
reported, how much it covered, and which tree it saw. `Evidence` folds those records.
"""

from collections import deque
from posixpath import normpath

from loopguard.core.caps import Caps
from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Checked, Inherited, PlanRead, Regressed, Replied
from loopguard.core.plan import tracking
from loopguard.core.plan.tracking import Plan
from loopguard.core.progress import scope
from loopguard.core.progress.measures import Comparison, Measure, Progress, lower_is_better
from loopguard.core.progress.scope import CheckScope

CHANGED_TESTS = "changed_tests"  # the cause of the question when the user's own versions of the tests fail
_FAILED_TREES_KEPT = 20


class Evidence:
    """The checks of one run."""

    def __init__(self) -> None:
        self.caps = Caps()
        self.current: Checked | None = None  # only while no cycle and no user can have changed the tree
        self.latest: Checked | None = None
        self.best: Checked | None = None  # of the best cycle
        self.progress = Progress()
        self.scope = CheckScope()
        self.plan: Plan | None = None
        self.goes_on = False  # with the work that the job's previous run left unfinished
        self._was_sent_back = False  # a person did not accept the work as it is, so a cycle must follow
        self.failed_trees: deque[str] = deque(maxlen=_FAILED_TREES_KEPT)
        self.is_flaky = False  # the check has both passed and failed on one tree
        self.commands: list[str | None] = [None, None]
        self.user_had_the_tree = False
        self._while_broken = Progress()  # of the checks that failed since the last gain

    # What follows from the evidence.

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
        """Whether a value is at the target or beyond it."""
        target = self.caps.target
        if value is None or target is None:
            return False
        return value <= target if self.measure_for(unit, value).goes_down else value >= target

    def done_by(self, cycle: Cycle | None) -> str | None:
        """What shows the work to be done, if anything does."""
        claimed = cycle is not None and cycle.claims_done
        if self.current is None or self._was_sent_back or self._has_items_left or self.doubt(cycle):
            return None
        if self.plan and not self.caps.has_check:
            is_claimed_if_needed = claimed or self.caps.until != "both"
            return "plan" if is_claimed_if_needed and not _contradicts_a_claim(self.current) else None
        if not self.caps.has_check:
            return "result" if claimed and not _contradicts_a_claim(self.current) else None
        if not self.checks_pass or (self.caps.until == "both" and not claimed):
            return None
        return "target" if self.caps.done is None else "check"

    def doubt(self, cycle: Cycle | None) -> Asked | None:
        """The question for a person, where the work looks done only because less is asked than before."""
        if self.current is None:
            return None
        return self.plan.doubt if self.plan and self._has_items_left else self._doubt_of_the_check(self.current, cycle)

    def _doubt_of_the_check(self, checked: Checked, cycle: Cycle | None) -> Asked | None:
        looks_done = self.checks_pass if self.caps.has_check else not _contradicts_a_claim(checked)
        needs_claim = self.caps.until == "both" or not self.caps.has_goal
        if not looks_done or (needs_claim and not (cycle and cycle.claims_done)):
            return None
        return self.scope.doubt

    def value_of(self, checked: Checked) -> float | None:
        """The check's measure. A count that a command prints on its way to the real measure is none."""
        measured_further = self.progress.measures.keys() & {"number", "coverage"}
        if self.caps.progress is not None and checked.unit in ("tests", "problems") and measured_further:
            return None
        return checked.measure

    def measure_for(self, unit: str | None, value: float) -> Measure:
        """The run's measure in a unit, or the one that a first value would begin."""
        return self.progress.measures.get(unit) or Measure(self.caps, unit, value)

    def has_failed_on(self, tree: str | None, changed: int | None) -> bool:
        """Whether the checks have failed on this very tree, so that a pass may be luck."""
        failed_last = self.latest is not None and not self.passes(self.latest)
        return tree in self.failed_trees or (changed == 0 and failed_last)

    def for_next_run(self, cycle: Cycle | None) -> Inherited:
        """What the job's next run must know."""
        left_unchecked = cycle is not None and cycle.checked is None
        latest = {} if left_unchecked else self.scope.latest  # else the agent's changes would pass for the user's
        required = self.scope.after_the_work() if self.done_by(cycle) else self.scope.required
        return Inherited(self.commands, required, latest, tuple(self.failed_trees))

    # What changes it.

    def inherit(self, inherited: Inherited) -> None:
        """Begin where the job's previous run ended."""
        self.commands = list(inherited.commands)
        self.scope = CheckScope(inherited.owed, inherited.latest)
        self.failed_trees.extend(inherited.failed_trees)
        self.plan = Plan.from_json(inherited.plan) if inherited.plan else None
        self.goes_on = inherited.goes_on
        self.user_had_the_tree = True

    def start(self, caps: Caps, *, was_stopped: bool) -> None:
        """The run starts or resumes. What was measured under other settings cannot be compared."""
        if caps.plan is None:
            self.plan = None
        elif self.plan is None or normpath(self.plan.file) != normpath(caps.plan):
            self.plan = Plan(caps.plan)
        if not self._measures_alike(caps):
            self.progress, self.best = Progress(), None
        if self.commands != [caps.progress, caps.done]:
            self.commands = [caps.progress, caps.done]
            self.scope, self.best = CheckScope(), None
            self.failed_trees.clear()
        self.caps, self.current = caps, None
        self.progress.is_measuring |= caps.progress is not None or caps.plan is not None
        self.user_had_the_tree |= was_stopped

    def note_users_change(self) -> None:
        """A person's reply may have changed the files, so they must be checked again."""
        self.current, self.user_had_the_tree = None, True

    def begin_cycle(self) -> None:
        """The tree is the agent's now."""
        self.current = None
        self.user_had_the_tree = self._was_sent_back = False
        if self.plan:
            self.plan.begin_cycle()

    def take_reply(self, asked: Asked, replied: Replied) -> None:
        """A person accepted less than was asked, or did not."""
        if replied.reply != "approve":
            self._was_sent_back |= asked.cause == CHANGED_TESTS
        elif asked.cause in scope.CAUSES:
            self.scope.accept()
        elif asked.cause == tracking.CAUSE and self.plan:
            self.plan.accept()
            self._measure_items_anew()

    def take_plan(self, read: PlanRead, cycle: Cycle | None) -> None:
        """The plan's file has been read."""
        if self.plan is None:
            return
        if cycle and self.plan.may_have_agents_edits:
            cycle.plan_fault = read.fault
        self.plan.read(read)
        if read.by_user:
            self._measure_items_anew()

    def take_baseline(self, checked: Checked, last_cycle: Cycle | None) -> bool:
        """A check that is no cycle's doing: the first, or a second look on resuming. Say whether it is a new best."""
        self._note(checked, last_cycle.number if last_cycle else 0, by_user=self.user_had_the_tree)
        progress = self.progress
        values = {} if self._is_doubted(last_cycle) else self._values(checked)
        may_gain = self.caps.on_regress == "revert" or not self._has_broken(checked)
        gained = may_gain and progress.raise_bests(self.caps, values)
        if self.caps.on_regress == "revert" and self.best and checked.tree != self.best.tree and values:
            for unit, value in values.items():  # the ratchet never goes back behind the user's own changes
                progress.measures[unit].best = value
            self.best = None
        if gained or self.best is None:
            self._make_best(checked, last_cycle.number if last_cycle else 0)
        if gained:
            progress.stagnation = 0
        self._show(checked)
        if not progress.history:
            progress.history.append(values.get(self._unit_shown(checked)))
        return gained

    def take_cycle(self, checked: Checked, cycle: Cycle) -> None:
        """The check after a cycle: set what the cycle measured, and how that compares with the best."""
        self._note(checked, cycle.number, by_user=False)
        progress = self.progress
        is_doubted = self._is_doubted(cycle)
        values = {} if is_doubted else self._values(checked)
        cycle.unit = self._unit_shown(checked)
        cycle.measure = values.get(cycle.unit)
        cycle.broke_check = self._has_broken(checked)
        if cycle.broke_check or (self.plan and (self.plan.is_suite_broken or self.plan.fault)):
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
        if cycle.gained:
            progress.stagnation, self._while_broken = 0, Progress()

    def take_regression(self, regressed: Regressed, cycle: Cycle) -> None:
        """If the best cycle's files are back, so is its evidence."""
        cycle.regression = regressed
        if regressed.reverted and self.best:
            self.current = self.latest = self.best
            self.scope.note(self.best, by_user=False)
            if self.plan:
                self.plan.forget_last_cycle()

    def count_cycle_without_gain(self, cycle: Cycle) -> None:
        """Feed the stagnation count. With no measure, only a cycle that plainly did nothing is stagnant."""
        progress = self.progress
        if self._is_mending_the_check(cycle):
            progress.stagnation = 0
        elif progress.is_measuring:
            progress.stagnation += 1
        elif cycle.was_interrupted:
            pass
        elif cycle.was_cut_short or cycle.did_nothing:
            progress.stagnation += 1
        else:
            progress.stagnation = 0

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
        """The user's changes to the plan are neither a gain nor a loss."""
        if self.plan and (measure := self.progress.measures.get("items")):
            measure.best = self.plan.score

    def _note(self, checked: Checked, cycle: int, *, by_user: bool) -> None:
        progress = self.progress
        if self.plan:
            self.plan.check(checked, cycle)
        self.current = self.latest = checked
        self.scope.note(checked, by_user=by_user)
        self.is_flaky |= checked.flaky
        if checked.tree and self.caps.has_check and not self.passes(checked) and checked.tree not in self.failed_trees:
            self.failed_trees.append(checked.tree)
        if checked.measure is None:
            if self.caps.progress is None and progress.unit == "problems" and not (checked.objection or checked.killed):
                progress.is_measuring = checked.load_failed  # the linter is content, and what fails now gives no count
            return
        if checked.unit is not None and None in progress.measures:  # earlier releases stored no unit
            progress.measures[checked.unit] = progress.measures.pop(None)
            progress.measures[checked.unit].unit = checked.unit
        if self.caps.progress is None and self.plan is None:
            progress.is_measuring = self._done_shows_work_left(checked)

    def _done_shows_work_left(self, checked: Checked) -> bool:
        """Without `progress`, what `done` counts is a measure only while it explains why the run goes on."""
        if checked.unit in ("tests", None):
            return bool(checked.tests_failed)
        if checked.unit == "problems" and not checked.measure:
            return False
        return not self.passes(checked)

    def _has_broken(self, checked: Checked) -> bool:
        return self.best is not None and self.best.done is True and checked.done is False

    def _rank(self, checked: Checked, cycle: Cycle, values: dict[str | None, float]) -> None:
        progress = self.progress
        change = progress.compare(values)
        has_mended = self.best is not None and self.best.done is False and checked.done is True
        if values and (has_mended or self._stages_gained(checked) > 0):  # that beats whatever was measured before
            progress.raise_bests(self.caps, values)
            for unit, value in values.items():
                progress.measures[unit].set_best(value)
            cycle.gained = True
        elif self._stages_gained(checked) < 0:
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
        """Work in several steps, or tests written first, turn a green check red. Its way back is still progress."""
        if self.caps.progress is not None or self._has_items_left or not cycle.broke_check or cycle.checked is None:
            return False
        return self._while_broken.raise_bests(self.caps, self._values(cycle.checked))

    def _stages_gained(self, checked: Checked) -> int:
        """In `ruff check && mypy .`, any count from mypy is further on than any from ruff."""
        if self.best is None or not self.best.unit == checked.unit == "problems":
            return 0
        return checked.stage - self.best.stage

    def _measures_alike(self, new: Caps) -> bool:
        old = self.caps
        if (old.progress or old.done, old.measure, old.plan) != (new.progress or new.done, new.measure, new.plan):
            return False
        measures = self.progress.measures.values()
        return all(measure.goes_down == lower_is_better(new, measure.unit, measure.first) for measure in measures)


def _contradicts_a_claim(checked: Checked) -> bool:
    """With no check set, the agent's word counts unless `progress` shows something broken."""
    return bool(checked.tests_failed or checked.load_failed or checked.objection)
