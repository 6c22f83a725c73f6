"""Claude's rows as events, with no process."""

import json

import pytest

from loopguard.agents.claude.reader import ClaudeReader
from loopguard.agents.tail import Rows
from loopguard.core.events import Action, AgentSeen, Blind, Refused, Usage
from loopguard.metering.meter import Meter, total
from tests.agents.claude_stand_in import MODEL, failure, lines, reply, result, runs, says, tool_result, totals

SESSION = [
    {"type": "system", "subtype": "init", "apiKeySource": "ANTHROPIC_API_KEY"},
    reply("m1", says("Olá ✓"), output=1),
    reply("m1", runs("ls"), output=1),
    {"type": "stream_event", "event": {"type": "message_delta", "usage": {"output_tokens": 100}}},
    {"type": "of a later version"},
    tool_result("a\nb"),
    reply("m2", says("Feito ✓"), stop="end_turn"),
    result("Feito ✓"),
]


def read(*rows, reader=None):
    reader = reader or ClaudeReader(Meter({}))
    return [event for row in rows for event in reader.read(row)]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def spent(events):
    return total(*only(Usage, events))


def test_a_session():
    reader = ClaudeReader(Meter({}))
    events = read(*SESSION, reader=reader)
    assert events[0] == AgentSeen("claude", "api")
    assert only(Action, events) == [Action("Bash", {"command": "ls"}, "a\nb")]
    assert spent(events)[:3] == (pytest.approx(0.012), 2000, 200)
    assert [usage.closing for usage in only(Usage, events)] == [False, False, True]
    assert reader.final_message == "Feito ✓"


@pytest.mark.parametrize(
    "printed",
    [
        "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in SESSION),
        "Welcome to bash!\n[oh-my-zsh] update?\n\x1b[0m" + json.dumps(SESSION, ensure_ascii=False),
        "\ufeff\n" + json.dumps(SESSION, ensure_ascii=False, indent=1) + "\n",
    ],
    ids=["lines", "a banner and an array", "indented"],
)
def test_every_split_point_gives_the_same_rows(printed):
    data = printed.encode()
    for split in range(len(data) + 1):
        rows = Rows()
        assert rows.feed(data[:split]) + rows.feed(data[split:]) + rows.flush() == SESSION
    rows = Rows()
    assert [row for index in range(len(data)) for row in rows.feed(data[index : index + 1])] + rows.flush() == SESSION


def test_one_message_on_three_lines_is_counted_once():
    assert spent(read(*(reply(output=output) for output in (9, 9, 159)))).output_tokens == 159


def test_a_subagents_copy_of_its_parent_is_not_counted_again():
    meter = Meter({})
    parent = read(reply("m1", output=100), reader=ClaudeReader(meter))
    rows = [reply("m1", output=100, isSidechain=True), reply("m2", output=50, isSidechain=True, stop="end_turn")]
    child = read(*rows, reader=ClaudeReader(meter))
    assert spent(parent + child).output_tokens == 150
    assert not only(Usage, child)[-1].closing  # its parent goes on


def test_rows_from_before_the_launch_are_history():
    rows = [reply("m1", timestamp="1970-01-01T00:00:05Z"), reply("m2", output=7, timestamp="1970-01-01T00:00:15.000Z")]
    assert spent(read(*rows, reader=ClaudeReader(Meter({}), since=10))).output_tokens == 7


def test_several_results_hold_one_running_total():
    events = read(reply(fresh=0, output=1), result(**totals(100)), result(**totals(250)))
    assert spent(events)[:3] == (pytest.approx(0.005), 0, 250)


def test_the_users_prices_beat_claudes_dollars():
    reader = ClaudeReader(Meter({MODEL: {"input": 1, "output": 1}}))
    record = {"type": "api_request", "request_id": "r", "model": MODEL, "output_tokens": 100, "cost_usd": 0.002}
    assert spent(read(record, result(**totals(300)), reader=reader)).usd == pytest.approx(300e-6)


def test_a_record_and_its_reply_are_one_request_at_claudes_own_price():
    record = {"type": "api_request", "request_id": "r", "model": MODEL, "input_tokens": 1000, "output_tokens": 100}
    events = read(reply(requestId="r"), record | {"cost_usd": 0.036})
    assert spent(events)[:3] == (pytest.approx(0.036), 1000, 100)


def test_claudes_guess_at_an_unknown_model_is_no_price():
    guess = {"total_cost_usd": 1, "modelUsage": {"mystery": {"inputTokens": 5, "costUSD": 1, "costBasis": "unknown"}}}
    events = read(result(**guess))
    assert spent(events)[:2] == (None, 5)
    assert [blind.what for blind in only(Blind, events)] == ["price"]


@pytest.mark.parametrize("bad", [-5, "many", None, True, [1], {"a": 1}, float("nan"), 1e400, 10**400, -(10**400)])
def test_a_bad_field_anywhere_lowers_no_total_and_crashes_nothing(bad):
    def spoilt(value):
        yield bad
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for changed in spoilt(value[key]):
                copy = value.copy()
                copy[key] = changed
                yield copy

    meter = Meter({MODEL: {"input": 4, "output": 20}})
    limit = failure("rate_limit", "limit", apiErrorStatus=429, quotaLimits={"status": "rejected", "resetsAt": 5})
    for row in [*SESSION, result(**totals(50), permission_denials=[{"tool_name": "Bash"}]), limit]:
        for variant in filter(lambda variant: isinstance(variant, dict), spoilt(row)):
            meter.clear()
            usages = only(Usage, read(reply("m1", runs("ls")), variant, reader=ClaudeReader(meter)))
            assert all(0 <= (amount or 0) < float("inf") for usage in usages for amount in usage[:5])
            assert total(*usages).usd >= 0.006


def test_talk_of_rate_limits_is_no_limit():
    talk = "API Error: 429 rate_limit_error. You've hit your usage limit · resets 6pm. Credit balance is too low"
    allowed = {"type": "rate_limit_event", "rate_limit_info": {"status": "allowed", "resetsAt": 5}}
    assert not only(Refused, read(allowed, reply("m1", says(talk), runs("x")), tool_result(talk), result(talk)))


@pytest.mark.parametrize(
    ("rows", "cause", "reset_at"),
    [
        ([result("Invalid API key", is_error=True, api_error_status=401)], "credential", None),
        (
            [failure("authentication_failed", "Not logged in"), result("Not logged in", is_error=True)],
            "credential",
            None,
        ),
        ([{"type": "system", "subtype": "api_retry", "attempt": 2, "error_status": 401}], "credential", None),
        ([failure("billing_error", "Credit balance is too low")], "credit", None),
        ([failure("rate_limit", "429", quotaLimits={"status": "rejected", "resetsAt": 99})], "usage_limit", 99),
        (
            [
                {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 99}},
                result("You've hit your limit", is_error=True, api_error_status=429),
            ],
            "usage_limit",
            99,
        ),
        ([failure("server_error", "Repeated 529 Overloaded errors")], "unavailable", None),
        ([result("refused", is_error=True, api_error="connection_failed")], "unavailable", None),
        ([result(permission_denials=[{"tool_name": "Write"}])], "permission", None),
    ],
)
def test_failure_classes(rows, cause, reset_at):
    [refused] = only(Refused, read(*rows))
    assert (refused.cause, refused.reset_at) == (cause, reset_at)


@pytest.mark.parametrize(
    "row",
    [
        {"type": "system", "subtype": "api_retry", "attempt": 1, "error_status": 401},
        {"type": "system", "subtype": "api_retry", "attempt": 5, "error_status": 529},
        failure("rate_limit", "429", isSidechain=True),
        result("", is_error=True, subtype="error_max_turns"),
    ],
)
def test_what_claude_may_get_over_or_is_its_own_fault_is_no_refusal(row):
    assert read(row) == []


def test_an_error_of_no_known_cause_is_kept_in_its_own_words():
    assert read(failure("invalid_request", "Prompt is too long", apiErrorStatus=400)) == [("Prompt is too long",)]


def test_words_beside_a_call_are_not_the_final_message():
    reader = ClaudeReader(Meter({}))
    read(reply("m1", says('{"status": "done", "deliverable": "x"}')), reply("m1", runs("ls")), reader=reader)
    assert reader.final_message is None


def test_a_line_past_the_limit_is_dropped_and_the_next_is_read():
    rows = Rows()
    for _ in range(20):
        assert rows.feed(b'{"a":"' + b"x" * (1 << 20)) == []
    assert rows.feed(b"\n" + b"[" * 100_000 + b"\n" + lines(result()).encode()) == [result()]
    assert rows.skipped == 2


@pytest.mark.parametrize(("profile", "usd"), [("us", 0.55), ("global", 0.5)])
def test_bedrocks_region_is_known_by_the_name_that_was_asked_for(profile, usd):
    message = {"model": "claude-opus-4-6", "usage": {"input_tokens": 100_000}}
    [usage] = read(
        {"type": "assistant", "requestedModel": f"{profile}.anthropic.claude-opus-4-6-v1", "message": message}
    )
    assert usage.usd == pytest.approx(usd)
