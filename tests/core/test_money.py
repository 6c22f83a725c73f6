"""The reserve, billing and `quota`, on the pure core."""

import pytest

from loopguard.core import guards
from loopguard.core.events import AgentSeen, QuotaUsed, Rejected, Usage, Waiting
from loopguard.core.guards import Conversations, Moment
from tests.support.fake_run import FakeRun

HOURS_5, WEEK = 5 * 3600, 7 * 86400


def begun(*events, **caps):
    run = FakeRun(**caps)
    run.begin()
    run.add(*events)
    return run


def window(run, seconds, share, reset_in=600):
    return AgentSeen("claude", "subscription"), QuotaUsed("claude", seconds, share, run.at + reset_in)


def test_a_waiting_parent_keeps_its_reserve_and_a_finished_subagent_does_not():
    run = begun(Usage(0.05, next_usd=0.6), *[Usage(0.01, conversation="a", next_usd=0.1)] * 20, cost=1.0)
    assert run.state.usd.reserve(["a"]) == 0.6
    run.add(Usage(0.01, conversation="b", next_usd=0.9, ends_conversation=True))
    assert run.state.usd.reserve() == 0.6


def test_a_new_cycle_is_not_sized_by_the_last_ones_context():
    run = FakeRun(cycle_cost=0.5)
    run.cycle(None, Usage(0.1, next_usd=0.9))
    run.begin()
    run.add(Usage(0.05, next_usd=0.1))
    assert run.cut() is None


def test_conversations_that_can_wait_take_turns_before_the_cycle_is_cut():
    run = begun(*(Usage(0.2, conversation=name, next_usd=0.3) for name in "abc"), cost=1.0)
    assert run.cut(conversations=Conversations(("a", "b", "c"))).cause == "cost"
    assert run.cut(conversations=Conversations(("a", "b", "c"), can_wait=True)) is None
    assert not guards.may_run_together(run.state, Moment(), ["a", "b"])
    assert guards.no_room(run.state, Moment(), ["a"]) is None


@pytest.mark.parametrize(
    ("billing", "cause"), [("subscription", None), ("unconfirmed", "cost"), ("overage", "cost"), ("api", "cost")]
)
def test_the_default_cap_is_off_only_where_a_plan_is_seen_to_pay(billing, cause):
    cut = begun(Usage(15.0), AgentSeen("codex", billing), Usage(15.0), cost=20.0, cost_is_default=True).cut()
    assert (cut and cut.cause) == cause


def test_a_cycle_that_mixes_a_plan_and_a_key_counts_the_keys_dollars():
    by_key = Usage(5.0, billing="api")
    run = begun(AgentSeen("claude", "subscription"), Usage(50.0), *[by_key] * 8, cost=20.0, cost_is_default=True)
    assert (run.state.billing.real, run.state.billing.notional, run.cut().cause) == (40, 50, "cost")


def test_a_launch_is_billed_as_it_says_whatever_one_beside_it_says():
    starts = AgentSeen("codex", launch="a"), AgentSeen("claude", launch="b")
    first = Usage(1.0, launch="a"), Usage(2.0, launch="b")
    run = begun(*starts, *first, AgentSeen("claude", "subscription", "b"), Usage(4.0, launch="a"))
    assert (run.state.billing.real, run.state.billing.notional) == (5, 2)


def test_the_quota_holds_for_each_agent_of_a_cycle():
    run = FakeRun(quota=0.8)
    ended = run.cycle(None, *window(run, WEEK, 0.9), AgentSeen("codex", "api", "b"), Usage(1.0, launch="b"))
    assert (ended.exit_code, ended.message[:19]) == (75, "claude has used 90%")


@pytest.mark.parametrize(
    ("billing", "requests", "cause"), [(None, 0, None), ("unconfirmed", 2, None), ("unconfirmed", 3, "error")]
)
def test_a_second_agent_has_requests_of_its_own_in_which_to_report_windows(billing, requests, cause):
    first = AgentSeen("claude", "subscription"), QuotaUsed("claude", WEEK, 0.1), *[Usage(1.0)] * 5
    cut = begun(*first, AgentSeen("codex", billing, "b"), *[Usage(1.0, launch="b")] * requests, quota=0.8).cut()
    assert (cut and cut.cause) == cause


def test_the_default_daily_cap_does_not_need_a_meter():
    assert not FakeRun(daily_cost=100.0, daily_cost_is_default=True).caps.wants_usage
    assert FakeRun(daily_cost=100.0).caps.wants_dollars


def test_the_short_window_is_waited_out():
    run = FakeRun(quota=0.8)
    waiting = run.cycle(None, *window(run, HOURS_5, 0.8), cut="quota")
    assert (waiting, run.state.turns_used) == (Waiting("usage_limit", 600), 0)
    assert run.wait(waiting) is None


def test_the_weekly_window_is_not_waited_for_however_near_its_reset():
    run = FakeRun(quota=0.8)
    ended = run.cycle(None, *window(run, HOURS_5, 0.9), *window(run, WEEK, 0.85))
    assert (ended.exit_code, run.state.turns_used) == (75, 1)
    assert "85% of its weekly window" in ended.message


def test_a_whole_cycle_that_reaches_the_quota_can_finish_or_end_the_run():
    run = FakeRun(quota=0.8, done="check")
    assert run.cycle(None, *window(run, WEEK, 0.9), done=True).reason == "done"
    run = FakeRun(quota=0.8, turns=1)
    assert run.cycle(None, *window(run, HOURS_5, 0.9)).reason == "turns"


def test_a_fallback_takes_over_at_the_quota():
    run = FakeRun(quota=0.8, fallbacks=1)
    assert run.cycle(None, *window(run, WEEK, 0.9), cut="quota") is None
    assert run.state.fallback.choice(run.at) == 1


def test_a_quota_that_nothing_reports_on_is_an_error():
    assert FakeRun(quota=0.8).cycle(None).exit_code == 125


def test_an_unknown_refusal_is_not_stagnation():
    ended = FakeRun(5, progress="count", stagnation=1).cycle(5, Rejected("Try the other door"), code=1)
    assert (ended.reason, ended.message) == ("failed", "the provider said: Try the other door")
