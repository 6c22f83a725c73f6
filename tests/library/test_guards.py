"""BudgetGuard, RepeatGuard, CircuitBreaker and validate_final."""

import asyncio
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from loopguard import (
    Budget,
    BudgetExceeded,
    BudgetGuard,
    CircuitBreaker,
    CircuitOpen,
    ContextManager,
    LoopDetected,
    RepeatGuard,
    validate_final,
)


def test_the_defaults():
    budget, repeat, breaker = Budget(), RepeatGuard(), CircuitBreaker()
    assert (budget.max_steps, budget.max_wall_time_sec, budget.max_usd, budget.max_tokens) == (30, 120, None, None)
    assert (repeat.window, repeat.max_same, breaker.failure_threshold, breaker.cool_down_sec) == (10, 3, 5, 30)
    assert ContextManager().max_messages == 12


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Budget, "max_steps", -1),
        (Budget, "max_steps", "30"),
        (Budget, "max_usd", float("nan")),
        (RepeatGuard, "window", 0),
        (RepeatGuard, "window", 10.5),
        (RepeatGuard, "compare", "output"),
        (CircuitBreaker, "failure_threshold", 0),
        (ContextManager, "max_messages", 0),
        (ContextManager, "max_chars", 1e5),
    ],
)
def test_a_limit_that_makes_no_sense_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})


def test_the_tick_after_the_last_allowed_one_raises():
    guard = BudgetGuard(Budget(max_steps=3))
    for _ in range(3):
        guard.tick()
    with pytest.raises(BudgetExceeded, match="max_steps=3") as caught:
        guard.tick()
    assert (caught.value.limit, guard.steps) == ("max_steps", 3)


def test_time_is_monotonic(clock, monkeypatch):
    monkeypatch.setattr(time, "monotonic", clock)
    guard = BudgetGuard(Budget())
    clock.now = 120
    guard.tick()
    clock.now = 120.1
    with pytest.raises(BudgetExceeded, match="max_wall_time_sec"):
        guard.tick()


@pytest.mark.parametrize(
    ("limit", "cap", "request_"), [("max_usd", 0.3, {"usd": 0.1}), ("max_tokens", 399, {"tokens": 100})]
)
def test_spending_stops_before_the_cap(limit, cap, request_):
    guard = BudgetGuard(Budget(**{limit: cap}))
    for _ in range(3):
        guard.tick()
        guard.charge(**request_)
    with pytest.raises(BudgetExceeded, match=limit):
        guard.tick()


def test_the_third_equal_action_raises_whatever_its_key_order():
    guard = RepeatGuard()
    assert guard.check({"tool": "read", "args": {"a": 1, "b": 2}}) is None
    guard.check({"tool": "read", "args": {"a": 1, "b": 3}})
    assert "once more" in guard.check({"args": {"b": 2, "a": 1}, "tool": "read"})
    with pytest.raises(LoopDetected, match="read"):
        guard.check({"tool": "read", "args": {"b": 2, "a": 1}})


@pytest.mark.parametrize("action", ["ls", ("ls", 1), {1: b"x", "a": {2, 3}}, None])
def test_only_the_window_counts_and_any_value_is_an_action(action):
    guard = RepeatGuard(window=4)
    for step in (action, 1, action, 2, action):
        guard.check(step)
    with pytest.raises(LoopDetected):
        guard.check(action)


def test_the_output_aware_rule_spares_work_and_stops_a_loop():
    guard, test = RepeatGuard(12, 5, compare="action+output"), {"tool": "test", "args": {}}
    for left in range(20):
        guard.check(test, f"{20 - left} failed")
    for second in range(4):
        guard.check(test, f"3 errors in 0.{second}1s")
    with pytest.raises(LoopDetected):
        guard.check(test, "3 errors in 0.77s")


def test_a_guard_that_can_never_trip_says_so():
    with pytest.warns(RuntimeWarning, match="never be reached"):
        RepeatGuard(window=2, max_same=3)


def test_an_allowed_call_may_repeat():
    guard = RepeatGuard(allow=["poll*"])
    assert [guard.check({"tool": "poll_job"}) for _ in range(20)] == [None] * 20


def opened(clock):
    breaker = CircuitBreaker(2, 30, clock=clock)
    breaker.on_failure()
    breaker.on_failure()
    return breaker


def test_only_failures_in_a_row_open_the_circuit(clock):
    breaker = CircuitBreaker(2, 30, clock=clock)
    for outcome in (breaker.on_failure, breaker.on_success, breaker.on_failure, breaker.on_failure):
        breaker.before_call()
        outcome()
    clock.now = 10
    with pytest.raises(CircuitOpen) as caught:
        breaker.before_call()
    assert caught.value.retry_after == 20


@pytest.mark.parametrize(("outcome", "state"), [("on_success", "closed"), ("on_failure", "open")])
def test_one_trial_follows_the_cool_down(clock, outcome, state):
    breaker = opened(clock)
    clock.now = 30
    breaker.before_call()
    with pytest.raises(CircuitOpen, match="trial is under way"):
        breaker.before_call()
    getattr(breaker, outcome)()
    assert breaker.state == state


def test_threads_share_one_trial(clock):
    breaker, trials = opened(clock), []
    clock.now = 30

    def attempt(number):
        with suppress(CircuitOpen):
            breaker.before_call()
            trials.append(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempt, range(50)))
    assert len(trials) == 1


def test_a_cancelled_trial_is_on_offer_again(clock):
    breaker = opened(clock)
    clock.now = 30
    with pytest.raises(asyncio.CancelledError), breaker:
        raise asyncio.CancelledError
    with breaker:
        assert breaker.state == "half_open"
    assert breaker.state == "closed"


@pytest.mark.parametrize("form", ["decorator", "with", "async decorator", "async with"])
def test_each_form_of_the_breaker(form):
    breaker = CircuitBreaker(2)

    def within(divisor):
        with breaker:
            return 6 / divisor

    async def divide(divisor):
        return 6 / divisor

    async def async_within(divisor):
        async with breaker:
            return 6 / divisor

    forms = {"decorator": breaker(lambda divisor: 6 / divisor), "with": within}
    guarded = (forms | {"async decorator": breaker(divide), "async with": async_within})[form]

    def call(divisor):
        return asyncio.run(guarded(divisor)) if inspect.iscoroutinefunction(guarded) else guarded(divisor)

    assert call(2) == 3
    for error in (ZeroDivisionError, ZeroDivisionError, CircuitOpen):
        with pytest.raises(error):
            call(0)


@pytest.mark.parametrize("status", ["done", "need_input", "failed"])
def test_a_valid_result_is_returned(status):
    result = {"status": status, "deliverable": "x", "acceptance_checks": ["it runs"], "notes": "n"}
    assert validate_final(result) == result


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        ("all done", "must be a JSON object"),
        ({"deliverable": "x"}, 'missing "status"'),
        ({"status": "done"}, 'missing "deliverable"'),
        ({"status": "continue", "deliverable": "x"}, "one of done, need_input, failed"),
        ({"status": ["done"], "deliverable": "x"}, 'invalid "status"'),
        ({"status": "done", "deliverable": " "}, "is empty"),
    ],
)
def test_an_invalid_result_names_its_fault(result, fault):
    with pytest.raises(ValueError, match=fault):
        validate_final(result)
