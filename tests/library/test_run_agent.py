"""run_agent, on a scripted model."""

import asyncio
import itertools
import json

import pytest

from loopguard import Budget, BudgetExceeded, LoopDetected, RepeatGuard, report_usage, run_agent, run_agent_async

RESULT = {"status": "done", "deliverable": "3"}
FINAL = {"type": "final", "result": RESULT}


def add(a, b):
    """Add two numbers."""
    return a + b


TOOLS = {"add": add}


def call(a, b=0):
    return {"tool": "add", "args": {"a": a, "b": b}}


class Model:
    def __init__(self, replies=None):
        self.replies = map(call, itertools.count()) if replies is None else iter(replies)
        self.requests = []

    def __call__(self, messages):
        self.requests.append(messages)
        return next(self.replies)

    @property
    def observations(self):
        return [messages[-1]["content"] for messages in self.requests[1:]]


@pytest.mark.parametrize(
    "dress", [dict, json.dumps, lambda action: f"I will {{go}} on.\n```json\n{json.dumps(action)}\n```\nThanks"]
)
def test_actions_come_as_a_dict_or_as_text(dress):
    model = Model(map(dress, [call(1, 2), FINAL]))
    assert run_agent(model, TOOLS, "Add 1 and 2") == RESULT
    system, objective = model.requests[0]
    assert "add(a, b) Add two numbers." in system["content"]
    assert (objective["content"], model.observations) == ("Add 1 and 2", ["Result of add:\n3"])


@pytest.mark.parametrize(
    ("reply", "observation"),
    [
        (call(1, "x"), "TypeError: unsupported operand"),
        ({"tool": "sub", "args": {}}, "unknown tool 'sub'; the tools are: add"),
        ({"tool": "add", "args": {"a": 1}}, "invalid arguments for add(a, b)"),
        ({"tool": "add", "args": [1, 2]}, '"args" an object'),
        ({"tool": "add", "args": '{"a": 1, "b": 2}'}, "Result of add:\n3"),
        ({"type": "final", "result": {"status": "done"}}, 'missing "deliverable"'),
        ({"type": "final", "result": {"status": "continue", "deliverable": "x"}}, 'invalid "status"'),
        ("The work is complete.", "holds no action"),
        (None, "holds no action"),
    ],
)
def test_a_fault_goes_back_to_the_model(reply, observation):
    model = Model([reply, FINAL])
    assert run_agent(model, TOOLS, "Add") == RESULT
    assert observation in model.observations[0]


def test_each_tool_has_a_breaker_of_4_failures_and_20_seconds(clock):
    def wait(until):
        clock.now = until

    waits = [{"tool": "wait", "args": {"until": until}} for until in (19.9, 20)]
    model = Model([*(call(n, "x") for n in range(4)), waits[0], call(1), waits[1], call(2), FINAL])
    run_agent(model, TOOLS | {"wait": wait}, "Add", clock=clock)
    assert ["CircuitOpen" in text for text in model.observations] == [False] * 5 + [True, False, False]
    assert model.observations[-1] == "Result of add:\n2"


@pytest.mark.parametrize(
    ("options", "variable", "steps"),
    [
        ({}, "", 25),
        ({"max_steps": 3}, "", 3),
        ({"budget": Budget(4)}, "", 4),
        ({}, "40", 40),
        ({"max_steps": 9}, "5", 5),
        ({"max_steps": 3}, "5", 3),
        ({"max_steps": None}, "50", 50),
    ],
)
def test_the_step_cap(monkeypatch, options, variable, steps):
    monkeypatch.setenv("AGENT_MAX_STEPS", variable)
    model = Model()
    with pytest.raises(BudgetExceeded, match="max_steps"):
        run_agent(model, TOOLS, "Count", **options)
    assert len(model.requests) == steps


def test_none_turns_the_step_cap_off():
    assert run_agent(Model([*map(call, range(40)), FINAL]), TOOLS, "Count", max_steps=None) == RESULT


def test_a_bad_step_variable_is_named(monkeypatch):
    monkeypatch.setenv("AGENT_MAX_STEPS", "many")
    with pytest.raises(ValueError, match="AGENT_MAX_STEPS is 'many'"):
        run_agent(Model(), TOOLS, "Count")


def test_no_tool_starts_after_90_seconds(clock):
    ran = []

    def slow(messages):
        clock.now += 45
        return call(clock.now)

    with pytest.raises(BudgetExceeded, match="max_wall_time_sec=90"):
        run_agent(slow, {"add": lambda a, b: ran.append(a)}, "Count", clock=clock)
    assert ran == [45, 90]


def test_the_window_is_10_messages_and_keeps_the_objective():
    model = Model([*map(call, range(20)), FINAL])
    run_agent(model, TOOLS, "Count", summarize=lambda prompt: "the gist")
    assert max(map(len, model.requests)) == 10
    assert {messages[1]["content"] for messages in model.requests} == {"Count"}
    assert "the gist" in model.requests[-1][2]["content"]


@pytest.mark.parametrize("tool", [add, lambda a, b: 1 / 0], ids=["working", "failing"])
def test_a_repeating_model_is_warned_and_then_stopped(tool):
    model = Model(itertools.repeat(call(1)))
    with pytest.raises(LoopDetected):
        run_agent(model, {"add": tool}, "Add")
    assert "once more" in model.observations[-1]


def test_a_guard_on_actions_stops_the_call_before_it_runs():
    ran = []
    with pytest.raises(LoopDetected):
        run_agent(Model([call(1)] * 9), {"add": lambda a, b: ran.append(a)}, "Add", repeat=RepeatGuard())
    assert len(ran) == 2


@pytest.mark.parametrize("usage", [{"usd": 0.3}, {"model": "claude-haiku-4-5", "output_tokens": 60_000}])
def test_reported_usage_stops_the_agent_before_its_cap(usage):
    model = Model()
    with pytest.raises(BudgetExceeded, match="max_usd"):
        run_agent(lambda messages: report_usage(**usage) or model(messages), TOOLS, "Count", max_usd=1)
    assert len(model.requests) == 3


def test_a_dollar_cap_is_never_silently_absent():
    with pytest.warns(RuntimeWarning, match="unmetered") as caught:
        run_agent(Model([FINAL]), TOOLS, "Add", max_usd=1)
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="no known price"):
        run_agent(lambda messages: report_usage(model="homemade", input_tokens=5), TOOLS, "Add", max_usd=1)


def test_an_error_of_the_model_goes_to_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_agent(lambda messages: 1 / 0, TOOLS, "Add")


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="max_step"):
        run_agent(Model(), TOOLS, "Add", max_step=3)


def test_async_models_and_tools():
    model = Model([call(1, 2), call(1, "x"), FINAL])

    async def llm(messages):
        return model(messages)

    async def async_add(a, b):
        return a + b

    assert asyncio.run(run_agent_async(llm, {"add": async_add}, "Add")) == RESULT
    assert [text.split()[0] for text in model.observations] == ["Result", "Error"]
    with pytest.raises(TypeError, match="run_agent_async"):
        run_agent(llm, TOOLS, "Add")


def test_an_async_agent_may_have_an_async_summary():
    async def summarize(prompt):
        return "the gist"

    model = Model([*map(call, range(9)), FINAL])
    asyncio.run(run_agent_async(model, TOOLS, "Count", summarize=summarize))
    assert "the gist" in model.requests[-1][2]["content"]
