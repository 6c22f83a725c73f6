"""ContextManager."""

import pytest

from loopguard import ContextManager


def conversation(messages, **options):
    context = ContextManager(**options)
    context.add("system", "the rules")
    context.add("user", "the objective")
    for number in range(messages):
        context.add(("assistant", "user")[number % 2], f"message {number}.")
    return context


def texts(context):
    return [message["content"] for message in context.build_messages()]


def test_a_summary_is_due_once_the_window_overflows():
    assert [conversation(count).should_summarize() for count in (10, 11)] == [False, True]


def test_the_system_message_the_objective_and_the_summary_stay():
    context = conversation(11)
    assert context.summarize(lambda prompt: "the gist")
    assert not context.should_summarize()
    for number in range(2000):
        context.add("user", f"later {number}")
    system, objective, summary, *recent = texts(context)
    assert (system, objective, "the gist" in summary) == ("the rules", "the objective", True)
    assert recent == [f"later {number}" for number in range(1991, 2000)]


def test_every_message_is_in_the_window_or_was_given_to_the_summary():
    context, prompts = conversation(30), []
    context.summarize(lambda prompt: prompts.append(prompt) or "first gist")
    assert all((prompts[0] + "".join(texts(context))).count(f"message {number}.") == 1 for number in range(30))
    context.summarize(lambda prompt: prompts.append(prompt) or "second gist")
    assert "first gist" in prompts[1]


@pytest.mark.parametrize("llm", [lambda prompt: 1 / 0, lambda prompt: " ", lambda prompt: None])
def test_a_failed_summary_loses_nothing(llm):
    context = conversation(30)
    before = texts(context)
    assert context.summarize(llm) is False
    assert texts(context) == before
    context.summarize(lambda prompt: prompt)
    assert "message 0." in context.summary


def test_the_size_is_bounded_and_a_long_message_keeps_its_ends():
    context = conversation(0, max_chars=4000)
    for _ in range(30):
        context.add("user", f"start{'x' * 100_000}end")
        if context.should_summarize():
            context.summarize(lambda prompt: "y" * 100_000)
        assert sum(map(len, texts(context))) <= 4000
    assert (texts(context)[-1][:5], texts(context)[-1][-3:]) == ("start", "end")


def test_the_objective_is_never_cut_and_the_latest_message_is_always_shown():
    context = ContextManager(1, max_chars=400, objective="o" * 1000)
    context.add("assistant", {"tool": "ls"})
    assert texts(context) == ["o" * 1000, '{"tool": "ls"}']


def test_the_caller_may_change_the_built_messages():
    context = conversation(1)
    for message in context.build_messages():
        message["content"] = "changed"
    assert texts(context) == ["the rules", "the objective", "message 0."]
