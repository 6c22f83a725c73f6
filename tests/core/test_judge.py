"""The verdicts between cycles and inside one, on a fake clock."""

import pytest

from loopguard.core import events
from loopguard.core.events import Asked, Refused, Replied, Usage, Waiting, stop
from loopguard.core.guards import Conversations, Day
from loopguard.core.handover import compose
from loopguard.core.judge import judge_new_start
from tests.support.fake_run import FakeRun


def reasons(verdicts):
    return [getattr(verdict, "reason", verdict) for verdict in verdicts]


@pytest.mark.parametrize(
    ("direction", "measures", "stops"),
    [
        ("up", [41, 41, 41], True),
        ("up", [41, 41, 42, 42, 42], False),
        ("up", [30, 41, 30], True),
        ("up", [None, None, None], True),
        ("down", [40, 39, 38, 37], False),
        ("down", [42, 43, 44], True),
    ],
)
def test_only_a_new_best_clears_the_stagnation_count(direction, measures, stops):
    run = FakeRun(41, progress="measure", direction=direction)
    verdicts = [run.cycle(measure) for measure in measures]
    assert reasons(verdicts) == [None] * (len(measures) - 1) + ["stagnation" if stops else None]


def test_a_progress_command_that_never_measures_is_not_the_agents_stagnation():
    run = FakeRun(progress="measure")
    ended = [run.cycle(tail="error on line 12") for _ in range(3)][-1]
    assert (ended.reason, ended.exit_code) == ("unmeasured", 125)
    assert "error on line 12" in ended.message


@pytest.mark.parametrize(
    ("cut", "code"),
    [("timeout", 124), ("idle", 124), ("memory", 137), ("cycle_cost", 4), ("cycle_tokens", 4), ("steps", 2)],
)
@pytest.mark.parametrize("caps", [{"turns": 1}, {"stagnation": 1}, {"stagnation": 1, "progress": "never measures"}])
def test_a_run_that_ends_on_a_fruitless_cut_names_that_cap(cut, code, caps):
    assert FakeRun(**caps).cycle(code=143, cut=cut).exit_code == code


def test_a_cut_cycle_that_made_progress_is_not_blamed():
    assert FakeRun(1, progress="measure", turns=1).cycle(2, code=143, cut="timeout").reason == "turns"


def test_the_order_of_judgement():
    def verdict(*during, **cycle):
        run = FakeRun(1, progress="m", done="d", turns=1, stagnation=1, cost=1, total_time=10)
        return run.cycle(1, *during, **cycle).reason

    asked, spent = Asked("irreversible", "a push", "call", "git push"), Usage(0.9)
    assert verdict(asked, spent, done=True, seconds=10, status="failed") == "human"
    assert verdict(spent, done=True, seconds=10, status="failed") == "done"
    assert verdict(spent, seconds=10, status="failed") == "cost"
    assert verdict(seconds=10, status="failed") == "total_time"
    assert verdict(status="failed", cut="repeat") == "failed"
    assert verdict(cut="repeat") == "repeat"
    assert verdict() == "stagnation"


def test_a_failed_result_or_a_repeat_is_forgiven_with_progress():
    run = FakeRun(1, progress="measure")
    assert [run.cycle(2, status="failed"), run.cycle(3, cut="repeat")] == [None, None]


def test_the_breaker_opens_waits_and_allows_one_trial():
    run = FakeRun()
    assert [run.cycle(code=1) for _ in range(4)] == [None, None, None, Waiting("breaker", 20)]
    assert run.wait(run.verdict()) is None
    assert run.cycle(code=0) is None
    assert [run.cycle(code=1) for _ in range(4)][-1] == Waiting("breaker", 20)
    run.wait(run.verdict())
    ended = run.cycle(code=1)
    assert (ended.reason, ended.exit_code) == ("failed", 1)
    assert ended.message.startswith("the command exited with 1 (boom)")


def test_without_a_measure_only_an_agent_that_does_nothing_is_stagnant():
    seen, step = events.AgentSeen("claude"), events.Step("ls", "a", "b")
    run = FakeRun()
    assert [run.cycle(None, seen), run.cycle(None, seen, step, changed=0)] == [None, None]
    assert run.cycle(None, seen, step, changed=1) is None
    assert run.state.progress.stagnation == 0
    assert reasons(run.cycle(None, seen) for _ in range(3)) == [None, None, "stagnation"]


def test_a_suite_that_stays_green_measures_nothing():
    run = FakeRun(done="suite", until="both", turns=6)
    verdicts = [run.cycle(5, done=True, tests_failed=0) for _ in range(5)]
    assert verdicts == [None] * 5
    assert run.cycle(5, done=True, tests_failed=0, status="done").done_by == "check"


def test_the_agents_word_counts_only_without_a_check_and_without_failures():
    assert FakeRun(done="check").cycle(status="done") is None
    assert FakeRun(progress="suite").cycle(3, status="done", tests_failed=2) is None
    assert FakeRun().cycle(status="done").done_by == "result"
    assert FakeRun(progress="measure", target=5).cycle(5).done_by == "target"


def test_cost_stops_before_the_request_that_would_pass_it():
    run = FakeRun(cost=1.0)
    run.begin()
    cuts = [run.add(Usage(0.1)) or run.cut() for _ in range(10)]
    assert [cut and cut.cause for cut in cuts] == [None] * 9 + ["cost"]


def test_room_is_left_for_every_conversation_and_every_other_job():
    run = FakeRun(cost=1.0, daily_cost=5.0)
    run.begin()
    run.add(Usage(0.3), Usage(0.3))
    assert run.cut() is None
    assert run.cut(conversations=Conversations(("", "a"))).cause == "cost"
    assert run.cut(day=Day(5.0, 4.5, 0)) is None
    assert run.cut(day=Day(5.0, 4.5, 0.3)).cause == "other_jobs"
    assert run.cut(day=Day(5.0, 4.5, 0.3), conversations=Conversations(can_wait=True)) is None
    assert run.cut(day=Day(5.0, 4.8, 0.1)).cause == "daily_cost"


@pytest.mark.parametrize(("is_default", "cause"), [(True, None), (False, "cost")])
def test_a_subscription_turns_only_the_default_cost_cap_off(is_default, cause):
    run = FakeRun(cost=20, cost_is_default=is_default)
    run.begin()
    run.add(events.AgentSeen("claude", "subscription"), Usage(15))
    assert (run.cut() and run.cut().cause) == cause


def test_the_providers_refusals_back_off_and_feed_no_counter():
    run, waits = FakeRun(1, progress="measure", turns=2, usage_wait=2000), []
    while isinstance(verdict := run.cycle(1, Refused("unavailable", "529"), code=1), Waiting):
        waits.append(verdict.seconds)
        assert run.wait(verdict) is None
    assert waits == [30, 60, 120, 240, 480, 600, 470]
    assert (verdict.reason, verdict.exit_code) == ("unavailable", 75)
    assert (run.state.turns_used, run.state.progress.stagnation, run.state.breaker.failures) == (0, 0, 0)


def test_a_reset_time_is_waited_for_unless_it_is_too_far():
    run = FakeRun()
    assert run.cycle(None, Refused("usage_limit", "limit", run.at + 3601), code=1) == Waiting("usage_limit", 3601)
    run = FakeRun()
    assert run.cycle(None, Refused("usage_limit", "limit", run.at + 86400), code=1).exit_code == 75


def test_waiting_counts_toward_expires_and_not_toward_total_time():
    run = FakeRun(pause=100, total_time=50, expires=250)
    assert reasons(run.wait(run.cycle()) for _ in range(3)) == [None, None, "expired"]


def test_a_question_uses_no_turn_and_a_reply_clears_the_count():
    run = FakeRun(1, progress="measure")
    run.cycle(1)
    run.cycle(1)
    run.add(run.cycle(1, status="need_input"), Replied("answer", "use blue"))
    run.start(1)
    assert (run.verdict(), run.state.turns_used, run.state.progress.stagnation) == (None, 2, 0)


@pytest.mark.parametrize(("change", "best"), [({"turns": 5}, 9), ({"progress": "other"}, 2)])
def test_the_best_starts_afresh_only_with_another_measure(change, best):
    run = FakeRun(9, progress="measure")
    run.cycle(9)
    run.start(2, **change)
    assert run.state.progress.best == best


@pytest.mark.parametrize(
    ("ended", "options", "plan"),
    [
        (None, {}, "resume"),
        (None, {"command": ["other"]}, "resume"),
        (None, {"days": 8}, "expired"),
        (stop("usage_limit", ""), {}, "resume"),
        (stop("error", ""), {}, "resume"),
        (stop("unmeasured", ""), {}, "new"),
        (stop("done", ""), {"stay": True}, "new"),
        (stop("expired", ""), {"stay": True}, "new"),
        (stop("turns", ""), {"stay": True}, "new"),
        (stop("stagnation", ""), {"stay": True}, "stay_stopped"),
        (events.RunEnded("interrupted", 130, "", by_person=True), {}, "resume"),
        (events.RunEnded("interrupted", 130, "", by_person=True), {"command": ["other"]}, "new"),
        (events.RunEnded("interrupted", 143, ""), {"command": ["other"]}, "resume"),
    ],
)
def test_what_the_next_run_does(ended, options, plan):
    run = FakeRun(expires=7 * 86400)
    run.cycle()
    run.add(*filter(None, [ended]))
    at = run.at + options.get("days", 0) * 86400
    command = options.get("command", ["agent"])
    assert judge_new_start(run.state, command, run.caps, at, stay_stopped=options.get("stay", False)) == plan


@pytest.mark.parametrize("max_size", [200, 1024, 8192])
def test_the_hand_over_is_no_larger_at_cycle_1000(max_size):
    run = FakeRun(0, progress="measure", done="check", turns=None)
    for number in range(1, 1001):
        run.begin()
        assert len(compose(run.state, run.clock, max_size).encode()) <= max_size
        result = {"status": "continue", "deliverable": "é" * 500, "notes": f"note {number} " + "ü" * 3000}
        run.add(events.CycleEnded(0, result=result), events.Checked(number, False, tail="ç" * 2000))
    run.begin()
    assert ("note 1000" in compose(run.state, run.clock, max_size)) == (max_size == 8192)
