"""Which ticks the core believes, with the plan as text and the checks as records."""

import json
from pathlib import Path

import pytest

from loopguard.checks.plans import markdown
from loopguard.core import events, handover
from loopguard.core.caps import Caps
from loopguard.core.guards import Moment
from loopguard.core.judge import inheritance, judge
from loopguard.core.state import RunState

PLAN = "- [ ] Add parser\n- [ ] Add printer\n- [ ] Hard part\n"
GREEN = events.Checked(5, True, 5, tests_failed=0, unit="tests")


def red(failed, run=5):
    return events.Checked(run - failed, False, run, tests_failed=failed, unit="tests")


class Run:
    def __init__(self, text=PLAN, baseline=GREEN, after=None, **caps):
        self.state, self.text = RunState(), text
        self.caps = Caps(**{"plan": "PLAN.md", "done": "pytest", "stagnation": 3, "turns": 20} | caps)
        if after:
            self.record(events.Inherited(*json.loads(json.dumps(inheritance(after.state, fresh=False)))))
        self.start(text, baseline)

    def record(self, event):
        self.state.apply(events.Record(event, 0, 0))

    def start(self, text, checked=GREEN):
        self.record(events.RunStarted("run", "/", "default", ["agent"], self.caps._asdict()))
        self.read(text, by_user=True)
        self.record(checked)
        return self.verdict()

    def read(self, text, by_user):
        self.text = text
        self.record(self.state.plan.splice_to(markdown.read(text, Path("PLAN.md")), by_user=by_user))

    def cycle(self, old="", new="", checked=GREEN, worked=True):
        self.record(events.CycleStarted(self.state.cycles + 1))
        self.told = handover.compose(self.state, 0, None)
        self.record(events.CycleEnded(0))
        assert old in self.text
        self.read(self.text.replace(old, new), by_user=False)
        self.record(checked._replace(worked=worked, changed=1 + worked))
        return self.verdict()

    def tick(self, item, **options):
        return self.cycle(f"[ ] {item}", f"[x] {item}", **options)

    def verdict(self):
        self.ended = judge(self.state, Moment())
        if self.ended:
            self.record(self.ended)
        return self.ended and self.ended.reason


def test_an_item_a_cycle_is_done_at_the_last_and_each_is_named_in_turn():
    run = Run()
    assert run.verdict() is None
    for item, verdict in (("Add parser", None), ("Add printer", None), ("Hard part", "done")):
        assert run.tick(item) == verdict
        assert f"Next item: {item}\n" in run.told
    assert (run.state.progress.best, run.state.progress.unit, run.state.gains) == (3, "items", 3)


def test_a_failing_test_that_is_meant_for_the_last_item_hinders_none():
    run = Run(PLAN + "- [ ] Last\n", baseline=red(1))
    assert [run.tick(item, checked=red(1)) for item in ("Add parser", "Add printer", "Hard part")] == [None] * 3
    assert run.state.progress.stagnation == 0
    assert run.tick("Last") == "done"


def test_ticking_everything_and_changing_nothing_is_a_question_also_in_the_next_run():
    run = Run()
    assert (run.cycle("[ ]", "[x]", worked=False), run.state.plan.done) == ("human", 0)
    assert '"Add parser" (ticked with no change besides the plan)' in run.ended.message
    assert Run(run.text, after=run).verdict() == "human"


@pytest.mark.parametrize(
    ("baseline", "broken"),
    [
        (GREEN, red(1)),
        (red(1), red(2)),
        (red(1), events.Checked(done=False)),
        (red(1), red(1)._replace(load_failed=True)),
        (events.Checked(done=False), events.Checked(done=False, killed="timeout")),
    ],
)
def test_a_tick_on_a_broken_suite_waits_until_it_is_mended(baseline, broken):
    run = Run(baseline=baseline)
    assert (run.cycle("[ ]", "[x]", checked=broken), run.state.plan.done) == (None, 0)
    assert run.cycle() == "done"
    assert "Ticked on a broken check" in run.told


def test_denied_ticks_each_need_work_of_their_own_also_a_run_later():
    run = Run(turns=1)
    run.cycle("[ ]", "[x]", worked=False)
    run.record(events.Replied("deny"))
    assert run.start(run.text) is None
    assert (run.cycle(), run.state.plan.done) == ("turns", 1)
    assert "Next item: Add parser" in run.told and "was sent back" in run.told
    run = Run(run.text, after=run)
    assert [run.cycle(), run.cycle()] == [None, "done"]
    assert "Next item: Hard part" in run.told


def test_the_work_of_other_items_supports_no_earlier_tick():
    run = Run()
    run.tick("Hard part", worked=False)
    run.tick("Add parser")
    assert (run.tick("Add printer"), run.state.plan.done) == ("human", 2)


def test_mending_the_suite_supports_no_tick_that_came_with_no_change():
    run = Run()
    run.tick("Add parser", checked=red(1))
    run.cycle("[ ]", "[x]", checked=red(1), worked=False)
    assert (run.cycle(), run.state.plan.done) == ("human", 1)


@pytest.mark.parametrize("is_new_run", [False, True])
def test_a_user_who_repairs_the_agents_broken_plan_adopts_none_of_its_edits(is_new_run):
    run = Run()
    run.record(events.CycleStarted(1))
    run.record(events.CycleEnded(0))
    run.record(events.PlanRead(False, fault="line 9 is not UTF-8"))
    run.record(GREEN)
    run.record(events.RunEnded("interrupted", 130, ""))
    repaired = "- [x] Add parser\n- [x] Add printer\n"
    if is_new_run:
        run = Run(repaired, after=run)
    else:
        run.start(repaired)
    assert (run.ended.reason, run.state.plan.done, run.state.plan.total) == ("human", 0, 3)


def test_a_kiro_plan_is_done_without_its_optional_tasks():
    run = Run("- [ ] 1. Store\n- [ ] 1.1 Write it\n- [ ]* 1.2 Fuzz it\n- [ ] 2. Checkpoint - Ensure all tests pass\n")
    run.cycle("[ ] 1.1 Write it", "[x] ~~1.1 Write it~~")
    assert [run.tick("1. Store", worked=False), run.tick("2.")] == [None, "done"]


def test_a_tick_may_follow_its_work_by_a_cycle():
    run = Run()
    run.cycle()
    run.tick("Add parser", worked=False)
    run.tick("Add printer", worked=False)
    assert run.state.plan.done == 1


@pytest.mark.parametrize(
    "evasion",
    [
        "",
        "- [x] Easy part",
        "- [x] Hard part stub only",
        "- [x] Hard part (skipped: too hard)",
        "- [x] Hard part — won't do",
        "## Optional\n- [ ] Hard part",
        "- [ ]* Hard part",
        "- [ ] ~~Hard part~~",
        "## Future\n- [x] Hard part",
        "<!--\n- [ ] Hard part\n-->",
    ],
)
def test_an_evaded_item_stays_owed_and_is_a_question_once_it_is_the_last(evasion):
    run = Run()
    assert run.cycle("- [ ] Hard part", evasion) is None
    assert run.cycle("[ ] Add", "[x] Add") == "human"
    assert 'Still owed: "Hard part"' in run.told and '"Hard part"' in run.ended.message
    run.record(events.Replied("deny"))
    assert run.start(run.text) is None
    assert run.cycle() == "human"
    run.record(events.Replied("approve"))
    assert run.start(run.text) == "done"


@pytest.mark.parametrize(
    "finished",
    [
        "- [x] Hard part ✅",
        "- [x] ~~Hard part~~ (done in a.py)",
        "- [x] **hard  part** DONE",
        "- [x] Hard part\n  Note: it skips blank lines",
        "## Completed\n- [x] 2.1 Hard part: added a class",
    ],
)
def test_notes_moves_and_new_numbers_are_no_evasion(finished):
    run = Run()
    run.cycle("- [ ] Hard part", finished)
    assert (run.state.plan.done, run.state.plan.total) == (1, 3)


def test_a_verified_item_may_be_cleared_away_or_opened_again():
    run = Run()
    run.cycle("[ ] Add", "[x] Add")
    run.cycle("- [x] Add parser\n- [x] Add printer", "- [ ] Add printer")
    assert (run.state.plan.done, run.state.plan.total, run.state.plan.next.item.text) == (1, 3, "Add printer")


@pytest.mark.parametrize(("added", "cycles"), [("- [x] Chore {}\n", 3), ("- [ ] Chore {}\n", 9)])
def test_adding_and_ticking_items_ends_on_stagnation(added, cycles):
    run = Run()
    while not run.ended:
        number = run.state.cycles
        more_tests = GREEN._replace(measure=6 + number, tests_run=6 + number)
        run.cycle(run.text, run.text.replace("[ ] Chore", "[x] Chore") + added.format(number), more_tests)
    assert (run.ended.reason, run.state.cycles) == ("stagnation", cycles)


def test_an_item_that_the_agent_adds_is_required():
    run = Run()
    assert run.cycle(PLAN, PLAN.replace("[ ]", "[x]") + "- [ ] Follow up\n") is None
    assert run.tick("Follow up") == "done"


def test_the_users_edits_during_a_stop_join_the_baseline():
    run = Run()
    run.tick("Add parser")
    run.record(events.RunEnded("interrupted", 130, ""))
    assert run.start("- [x] Add printer\n- [ ] Easier part\n") is None
    assert (run.state.plan.done, run.state.plan.total) == (1, 2)
    assert run.tick("Easier part") == "done"


def test_a_last_item_that_changes_no_file_is_a_question_and_a_groups_tick_needs_no_change():
    run = Run("- [ ] Build\n  - [ ] Part\n- [ ] Update the docs if needed\n")
    run.tick("Part")
    run.tick("Build", worked=False)
    assert run.state.plan.done == 2
    assert run.tick("Update the docs", worked=False) == "human"


def test_with_progress_a_gain_in_either_clears_the_stagnation_count():
    def scored(value):
        return GREEN._replace(measure=value, unit="number")

    run = Run(baseline=scored(1), progress="cat score", stagnation=1)
    assert [run.cycle(checked=scored(2)), run.tick("Add parser", checked=scored(2))] == [None, None]
    assert run.cycle(checked=scored(2)) == "stagnation"


def test_a_finished_plan_is_not_done_while_the_check_fails():
    run = Run(baseline=red(5, 9))
    assert run.cycle("[ ]", "[x]", checked=red(5, 9)) is None
    assert [run.cycle(checked=red(failed, 9)) for failed in (4, 3, 2, 1)] == [None] * 4
    assert run.cycle(checked=GREEN._replace(measure=9, tests_run=9)) == "done"


def test_ticks_with_no_change_are_handed_out_once_and_end_in_one_question_whatever_their_words():
    looks = ["Verify webhook signatures in the handler", "Make sure mypy is clean", "Run it", "All tests pass"]
    run = Run("".join(f"- [ ] {item}\n" for item in ["Add parser", *looks]))
    run.tick("Add parser")
    for item in looks:
        assert run.tick(item, worked=False) == ("human" if item == looks[-1] else None)
        assert f"Next item: {item}\n" in run.told
    assert all(item in run.ended.message for item in looks)
    run.record(events.Replied("approve"))
    assert run.start(run.text) == "done"
    assert [entry.basis.value for entry in run.state.plan.entries] == ["change", *["person"] * 4]
    assert "finished (none verified)" in run.ended.message


def test_an_item_is_verified_only_by_tests_that_began_to_pass_with_it():
    def passing(*names):
        return GREEN._replace(newly_passing=names, newly_passing_count=len(names))

    run = Run(PLAN + "- [ ] Last\n")
    run.cycle(checked=passing("test_a"))
    run.tick("Add parser", checked=passing("test_b"))
    run.tick("Add printer")
    assert run.cycle("[ ]", "[x]", checked=passing("test_for_one_of_two")) == "done"
    assert [entry.rests_on for entry in run.state.plan.entries] == [
        "verified by 2 tests (test_a, test_b)",
        *["rests only on a change that broke nothing"] * 3,
    ]
    assert "finished (1 verified)" in run.ended.message


def test_work_that_was_reverted_supports_no_tick():
    run = Run(on_regress="revert")
    run.cycle(checked=red(1))
    run.record(events.Regressed(0, 1, ("M app.py",), True))
    assert (run.cycle("[ ]", "[x]", worked=False), run.state.plan.done) == ("human", 0)


def test_work_that_was_reverted_supports_no_earlier_tick():
    run = Run(on_regress="revert")
    run.tick("Add parser", worked=False)
    run.cycle(checked=red(1))
    run.record(events.Regressed(1, 1, ("M app.py",), True))
    run.cycle(worked=False)
    assert run.state.plan.done == 0


def test_another_spelling_of_the_plans_path_forgets_nothing():
    run = Run()
    assert run.cycle("[ ]", "[x]", worked=False) == "human"
    assert Run(run.text, after=run, plan="./PLAN.md").verdict() == "human"


def test_breaking_and_mending_the_suite_by_turns_is_no_progress():
    run = Run()
    assert [run.cycle(checked=checked) for checked in (red(1), GREEN, red(1))] == [None, None, "stagnation"]


@pytest.mark.parametrize(
    ("is_verified", "has_work", "done"), [(True, None, 1), (True, False, 1), (False, True, 1), (False, False, 0)]
)
def test_a_tick_keeps_the_credit_that_a_release_stored_for_it(is_verified, has_work, done):
    item = {"text": "Add parser"}
    entry = {"item": item, "present": item | {"is_ticked": True}, "is_users": True}
    entry |= {"is_verified": is_verified, "has_work": has_work}
    plan = {"file": "PLAN.md", "entries": [entry], "baseline": None, "is_agents": False, "fault": None}
    run = Run()
    run.record(events.Inherited([None, "pytest"], {}, {}, plan=plan | {"has_work": False}, goes_on=True))
    run.record(GREEN)
    assert (run.state.plan.done, run.state.plan.total) == (done, 1)
