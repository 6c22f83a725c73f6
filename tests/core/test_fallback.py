"""Which command a cycle uses, and when the run waits instead."""

import pytest

from loopguard.core import events
from loopguard.core.caps import Caps
from loopguard.core.guards import Moment
from loopguard.core.handover import rules
from loopguard.core.judge import judge
from loopguard.core.state import RunState

HOUR = 3600.0


class Run:
    def __init__(self, **caps):
        self.state, self.at = RunState(), 0.0
        self.caps = Caps(**{"fallbacks": 1, "usage_wait": 6 * HOUR, "progress": "count"} | caps)
        self.start()

    def start(self):
        self.record(events.RunStarted("id", "/work", "default", ["first"], self.caps._asdict()), events.Checked(1))

    def record(self, *happened):
        for event in happened:
            self.state.apply(events.Record(event, self.at, self.at))

    @property
    def verdict(self):
        return judge(self.state, Moment(self.at, self.at))

    def cycle(self, refusal=None, reset_at=None, seconds=1.0):
        """Run the cycle that is due, and return its command."""
        assert self.verdict is None
        command = self.state.fallback.choice(self.at)
        self.record(events.CycleStarted(self.state.cycles + 1, command))
        self.at += seconds
        if refusal:
            self.record(events.Refused(refusal, "no", reset_at))
        self.record(events.CycleEnded(1 if refusal else 0, seconds), events.Checked(1))
        return command

    def wait(self):
        waiting = self.verdict
        self.record(waiting)
        self.at += waiting.seconds
        return waiting.seconds


def test_the_first_command_is_tried_again_after_its_reset():
    run = Run()
    assert run.cycle("usage_limit", HOUR) == 0
    assert [run.cycle(seconds=HOUR / 2), run.cycle(seconds=HOUR / 2), run.cycle()] == [1, 1, 0]
    assert run.state.turns_used == 3


def test_an_outage_is_tried_again_at_growing_intervals():
    run = Run()
    assert [run.cycle("unavailable"), run.cycle(seconds=40), run.cycle("unavailable")] == [0, 1, 0]
    assert [run.cycle(seconds=40), run.cycle(seconds=40), run.cycle()] == [1, 1, 0]


def test_when_all_are_refused_the_run_waits_for_the_soonest():
    run = Run(fallbacks=2)
    assert [run.cycle("usage_limit", hours * HOUR) for hours in (9, 2, 3)] == [0, 1, 2]
    assert run.wait() == pytest.approx(2 * HOUR, abs=5)
    assert run.cycle() == 1


def test_slow_refusals_do_not_take_turns_for_ever():
    run = Run(usage_wait=HOUR)
    while not isinstance(run.verdict, events.RunEnded):
        assert run.state.cycles < 50
        if run.verdict:
            run.wait()
        run.cycle("unavailable", seconds=1000)
    assert (run.verdict.reason, run.verdict.exit_code) == ("unavailable", 75)


def test_a_run_that_is_taken_up_again_begins_with_the_first():
    run = Run()
    run.cycle("usage_limit", 9 * HOUR)
    run.cycle("usage_limit", 8 * HOUR)
    run.record(run.verdict)
    run.start()
    assert run.cycle() == 0


def test_a_crash_forgets_no_refusal():
    run = Run()
    run.cycle("usage_limit", HOUR)
    run.start()
    assert run.cycle() == 1


@pytest.mark.parametrize("cause", ["credential", "credit"])
def test_what_a_person_must_mend_is_no_case_for_a_fallback(cause):
    run = Run()
    run.cycle(cause)
    assert run.verdict.reason == "human"


def test_stagnation_is_counted_across_the_commands_and_changes_none():
    run = Run(stagnation=3)
    assert [run.cycle(), run.cycle(), run.cycle("usage_limit", HOUR), run.cycle()] == [0, 0, 0, 1]
    assert run.verdict.reason == "stagnation"


@pytest.mark.parametrize("pattern", ["git push", "git *", "Bash(git push:*)", "git push origin feature/*", "./push.sh"])
def test_the_briefing_does_not_forbid_a_push_that_is_allowed(pattern):
    forbidden, _, agreed = rules((), (), gate=True, ask=(), allow=[pattern]).partition("The user has already agreed")
    assert "push" not in forbidden
    assert f"- {pattern}" in agreed


def test_the_briefing_follows_the_rest_of_the_gate():
    text = rules((), (), gate=True, ask=["make seed"], allow=["npm publish"])
    assert "such as a push, a deploy" in text and "make seed" in text
    text = rules((), (), gate=False, ask=["make seed"], allow=())
    assert "push" not in text and "make seed" not in text
