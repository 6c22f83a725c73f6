"""Done, the best cycle and the hand-over, from the evidence; and how often a measure is read."""

import pytest

from bench.noise import NOISES, shares
from loopguard.core import events
from loopguard.core.events import Checked, Regressed, Replied
from loopguard.core.handover import compose
from loopguard.core.judge import inheritance
from loopguard.core.progress.sampling import FirstReading, sample
from loopguard.core.result import find_question, find_result
from loopguard.views.card import card
from loopguard.views.narration import cycle_line
from tests.support.fake_run import FakeRun

MARKER = "<promise>COMPLETE</promise>"


def line(run):
    return cycle_line(run.state.cycle, run.state)


def told(run):
    run.begin()
    return compose(run.state, run.clock, 8192)


def resumed(run, **checked):
    run.add(run.verdict(), run.state.started, Checked(**checked))
    return run.verdict()


def test_of_equal_measures_the_latest_is_best():
    run = FakeRun(done="suite", until="both")
    for tests in (5, 7, 7, 7):
        run.cycle(tests, done=True, tests_failed=0)
    assert (run.state.progress.best, run.state.progress.best_cycle, run.state.is_past_its_best) == (7, 4, False)


def test_a_finished_run_offers_no_way_back():
    run = FakeRun(1, progress="measure")
    run.cycle(5)
    run.cycle(4)
    assert run.state.is_past_its_best
    run.add(run.cycle(3, status="done"))
    assert not run.state.is_past_its_best


def test_a_gain_that_breaks_the_check_is_not_the_best():
    run = FakeRun(1, progress="measure", done="check", until="both")
    run.cycle(2, done=True)
    run.cycle(9, done=False)
    assert line(run).startswith("cycle 2/10: 9 (the check no longer passes, best 2, no progress 1/3)")
    assert run.state.progress.best_cycle == 1
    assert "It broke the check" in told(run)


def test_a_passing_tree_beats_a_failing_one_with_a_better_measure():
    run = FakeRun(9, progress="measure", done="check", until="both")
    run.cycle(5, done=True)
    assert (run.state.progress.best, run.state.progress.best_cycle, run.state.cycle.is_worse) == (5, 1, False)


def test_tests_written_first_may_stay_red_while_more_of_them_pass():
    run = FakeRun(done="suite", until="both")
    run.cycle(5, done=True, tests_failed=0)
    assert [run.cycle(passed, tests_failed=20 - passed) for passed in range(6, 12)] == [None] * 6
    assert [run.cycle(11, tests_failed=9) for _ in range(3)][-1].reason == "stagnation"


def test_a_broken_check_may_stay_red_while_its_problems_fall():
    run = FakeRun(done="mypy . && pytest", until="both")
    run.cycle(5, unit="tests", done=True, tests_failed=0)
    assert [run.cycle(count, unit="problems") for count in (9, 7, 5, 3, 1)] == [None] * 5


def test_reaching_the_next_linter_of_a_chain_is_progress_whatever_it_finds():
    run = FakeRun(done="ruff check && mypy .")
    run.cycle(3, unit="problems")
    assert [run.cycle(count, unit="problems", stage=1) for count in (20, 15, 10, 5)] == [None] * 4
    run.cycle(1, unit="problems")
    assert (run.state.progress.best, run.state.cycle.is_worse) == (5, True)


def test_a_silent_linter_before_a_check_without_a_count_leaves_no_measure_to_stand_still():
    run = FakeRun(done="tsc && ./e2e")
    run.cycle(3, unit="problems")
    assert [run.cycle() for _ in range(4)] == [None] * 4
    assert not run.state.cycle.is_worse


def test_coverage_that_rises_within_its_rounding_is_progress():
    run = FakeRun(progress="coverage")
    assert [run.cycle(27, unit="coverage", exact_coverage=26.6 + n / 10) for n in range(6)] == [None] * 6


def test_a_count_on_the_way_to_the_score_is_not_the_score():
    run = FakeRun(progress="pytest && score", target=90)
    run.cycle(40, unit="number")
    assert (run.cycle(100, unit="tests"), run.state.cycle.measure) == (None, None)


@pytest.mark.parametrize("ending", [{"code": 1}, {"code": 143, "cut": "timeout"}, {"code": 0, "cut": "timeout"}])
def test_a_done_result_needs_a_clean_end(ending):
    run = FakeRun()
    assert run.cycle(status="done", **ending) is None
    assert "did not end cleanly" in line(run) and "did not end cleanly" in told(run)


def test_the_largest_suite_is_owed():
    run = FakeRun(done="suite")
    run.cycle(4, tests_run=5, tests_failed=1)
    run.cycle(5, tests_run=8, tests_failed=3)
    assert "6 ran, against 8" in run.cycle(6, done=True, tests_run=6).message


@pytest.mark.parametrize(("now", "fresh", "reason"), [(4, False, "human"), (4, True, "human"), (5, False, "done")])
def test_a_new_run_remembers_the_suite(now, fresh, reason):
    run = FakeRun(done="suite", turns=2)
    run.cycle(tests_run=5)
    run.add(run.cycle(tests_run=4))
    after = FakeRun(done="suite")
    after.state = type(run.state)()
    after.add(inheritance(run.state, fresh=fresh), run.state.started, Checked(done=True, tests_run=now))
    assert after.verdict().reason == reason


def test_what_the_user_removes_is_not_owed():
    run = FakeRun(done="suite", turns=1)
    run.cycle(tests_run=5, culprits=("test test_b",))
    assert resumed(run, done=True, tests_run=3, gone=("test test_b",)).reason == "done"


def test_a_few_exemptions_are_said_and_many_are_a_question():
    def verdict(silenced):
        run = FakeRun(progress="lint", target=0)
        run.cycle(10, unit="problems", silenced=3)
        return run.cycle(0, unit="problems", silenced=silenced)

    assert (verdict(5).reason, verdict(8).reason) == ("done", "human")
    assert "2 new comments" in verdict(5).message


def test_new_commits_are_work():
    run, during = FakeRun(), (events.AgentSeen("claude"), events.Step("git", "a", "b"))
    assert [run.cycle(None, *during, changed=0, commits=1) for _ in range(4)] == [None] * 4


def test_the_card_shows_the_checks_last_lines_and_names_the_setting_for_a_watcher():
    run = FakeRun(1, progress="measure", done="check", stagnation=1)
    run.add(run.cycle(1, tail="first\nE  the cause"))
    text = "\n".join(card(run.state.ended, run.state, None))
    assert "E  the cause" in text and "set `stagnation`" in text


def test_a_cycle_that_uses_no_turn_says_so():
    run = FakeRun()
    run.cycle(status="need_input")
    assert line(run).startswith("cycle 1, no turn used:")
    run.add(Replied("answer", "blue"))
    run.cycle()
    assert line(run).startswith("cycle 2, turn 1/10:")


def test_a_reverted_cycles_claim_is_void():
    run = FakeRun(5, progress="measure", done="check", until="both", on_regress="revert")
    run.cycle(6, done=True)
    run.cycle(7, done=False, status="done", tail="what it broke")
    run.add(Regressed(1, 1, ("M a.py",), reverted=True))
    assert (run.verdict(), run.state.evidence.checks_pass) == (None, True)
    text = told(run)
    assert "It had tried: M a.py" in text and "what it broke" in text


class Scripted:
    """A run whose `progress` prints the given readings in turn."""

    def __init__(self, *readings, **caps):
        self.run, self.left = FakeRun(progress="measure", direction="down", **caps), list(readings)
        self.run.add(self.check())

    def check(self, failed=False):
        first = FirstReading(self.left.pop(0), "number", failed=failed)
        value, readings, spread = sample(first, lambda: self.left.pop(0), self.run.state.evidence)
        return Checked(value, unit="number", readings=readings, spread=spread)

    def cycle(self, *readings, failed=False):
        assert not self.left
        self.left = list(readings)
        self.run.begin()
        self.run.add(events.CycleEnded(0), self.check(failed))
        return self.run.verdict()


def test_a_steady_measure_costs_one_extra_reading():
    run = Scripted(100, 100)
    assert [run.cycle(value) for value in (95, 88, 80, 70, 71, 60)] == [None] * 6


def test_one_sample_never_repeats_a_reading():
    assert Scripted(100, samples=1, target=0).cycle(0).reason == "done"


def test_a_lucky_leap_is_not_the_best_that_later_work_must_beat():
    run = Scripted(100, 100)
    cycles = [[98], [80, 96, 96, 96, 96], [94] * 5, [91] * 5, [88] * 5]
    assert [run.cycle(*readings) for readings in cycles] == [None] * 5
    assert (run.run.state.progress.best, run.run.state.gains) == (88, 5)


def test_a_gain_from_a_command_that_failed_is_confirmed():
    run = Scripted(8, 8)
    run.cycle(3, 8, 8, 8, 8, failed=True)
    assert run.run.state.progress.best == 8


def test_a_noisy_target_is_confirmed():
    run = Scripted(60, 62, 58, 61, 59, target=50)
    assert run.cycle(49, 48, 50, 49, 52, 51, 52, 49, 53, 51) is None
    assert run.cycle(*[47, 48, 46, 49, 47] * 2).reason == "done"


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_told_from_work(direction, noise):
    idle_stopped, working_stopped = shares(200, direction, noise)
    assert idle_stopped >= 0.9 and working_stopped <= 0.02


@pytest.mark.parametrize(
    ("text", "prompt", "is_done"),
    [
        (f"All stories pass.\n{MARKER}\n", "", True),
        (f"\x1b[32m`{MARKER}`\x1b[0m\r\n", "", True),
        (f"{MARKER}\nNot completed: 3 tests still fail\n", "", False),
        (f"{MARKER}\nCompleted only 2 of the 5 stories\n", "", False),
        (f"Finished.\n{MARKER}", f"If every story passes, give\n{MARKER}", True),
        (f"If every story passes, give\n{MARKER}", f"If every story passes, give\n{MARKER}", False),
        (f"When all is done, reply with:\n{MARKER}", "", False),
        (f"I cannot say {MARKER}", "", False),
        (f"{MARKER}\nis what I will print later.", "", False),
        (f'{{"status": "continue", "deliverable": "half"}}\n{MARKER}', "", False),
    ],
)
def test_a_marker_is_a_done_result_only_as_the_agents_own_last_line(text, prompt, is_done):
    result = find_result(text, prompt, [MARKER]).result
    assert (result is not None and result["status"] == "done") == is_done


def test_only_a_question_on_lines_of_its_own_outlasts_a_later_result():
    asked = '{"status": "need_input", "deliverable": "Which one?"}'
    assert find_question(f"round 1\n{asked}\nround 2\n")["deliverable"] == "Which one?"
    assert find_question(f"I could have said {asked}, but did not\n") is None
    assert find_question(f"To ask something, print\n{asked}\n", f"To ask something, print\n{asked}") is None


@pytest.mark.parametrize(("passing", "is_gain"), [(1, False), (2, True)])
def test_a_check_that_passes_by_leaving_a_test_out_is_no_new_best(passing, is_gain):
    run = FakeRun(done="suite")
    run.cycle(1, unit="tests", tests_run=3, tests_failed=2, left_to_last_check=True)
    run.cycle(passing, unit="tests", done=True, tests_run=passing, tests_failed=0, left_to_last_check=True)
    assert ("new best" in line(run)) == is_gain
