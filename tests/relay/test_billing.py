"""The relay's bill agrees with the shapes in the vendors' SDKs, and its repairs with what their APIs take back."""

import copy
import json

import pytest

from loopguard.agents.claude.reader import ClaudeReader
from loopguard.core.events import Undercounted, Usage
from loopguard.metering.meter import Meter
from loopguard.metering.quotes import Demand, Quotes
from loopguard.metering.receipts import unmetered_endpoint
from loopguard.relay.dialects import dialect_at
from tests.agents import claude_stand_in
from tests.relay.test_gate import PATHS, mocks_reply, read
from tests.relay.test_passing import ANTHROPIC, OPENAI, whole

ADVISED = {
    "input_tokens": 2000,
    "output_tokens": 200,
    "iterations": [
        {"type": "message", "input_tokens": 1000, "output_tokens": 100},
        {"type": "advisor_message", "model": "claude-opus-5-6", "input_tokens": 10_000, "output_tokens": 5000},
        {"type": "message", "model": "claude-haiku-4-5", "input_tokens": 1000, "output_tokens": 100},
    ],
}
ADVISED_USD = 0.003 + 0.04 + 0.1


def billed(dialect, model, whole_reply):
    reply, quotes = read(dialect, [whole_reply | {"model": model}]), Quotes({})
    quote = quotes.bounds(Demand(model, 1, 10**6)).likely
    usage = quotes.price(quote, reply.receipt.usage._replace(model=model), reply.receipt)
    return usage, [gap.why for gap in reply.receipt.gaps]


def media(**tokens):
    return [{"modality": medium, "tokenCount": count} for medium, count in tokens.items()]


def long_cache(tokens):
    details = {"cache_write_tokens": 2 * tokens, "cache_write_tokens_details": {"ttl_12h_tokens": tokens}}
    return {"usage": {"input_tokens": 2 * tokens, "input_tokens_details": details}}


ROUTED = {"prompt_tokens": 10, "cost": 0.05, "cost_details": {"upstream_inference_cost": 1.0}}
SPOKEN = {
    "prompt_tokens": 3000,
    "completion_tokens": 3000,
    "prompt_tokens_details": {"audio_tokens": 2000},
    "completion_tokens_details": {"audio_tokens": 1000},
}
DRAWN = {"promptTokenCount": 1000, "candidatesTokenCount": 3000, "candidatesTokensDetails": media(IMAGE=2000)}
HEARD = {
    "promptTokenCount": 4000,
    "cachedContentTokenCount": 1000,
    "promptTokensDetails": media(TEXT=1000, AUDIO=3000),
    "cacheTokensDetails": media(AUDIO=1000),
}


@pytest.mark.parametrize(
    ("dialect", "model", "reply", "usd"),
    [
        ("messages", "claude-haiku-4-5", {"usage": ADVISED}, ADVISED_USD),
        ("messages", "claude-haiku-4-5", {"usage": {"input_tokens": 1000, "iterations": [{}]}}, 0.001),
        ("chat", "gpt-audio", {"usage": SPOKEN}, 0.0025 + 0.064 + 0.02 + 0.064),
        ("gemini", "gemini-3-pro-image-preview", {"usageMetadata": DRAWN}, 0.002 + 0.012 + 0.24),
        ("gemini", "gemini-3.1-flash-lite", {"usageMetadata": HEARD}, 0.00025 + 0.001 + 0.00005),
        ("chat", "openai/gpt-5.1", {"usage": ROUTED | {"is_byok": True}}, 1.05),
        ("chat", "openai/gpt-5.1", {"usage": ROUTED | {"is_byok": False}}, 0.05),
        ("responses", "openai/gpt-5.1", {"usage": ROUTED | {"is_byok": True}}, 1.05),
        ("messages", "claude-haiku-4-5", {"usage": ROUTED | {"is_byok": True, "input_tokens": 1}}, 1.05),
        ("chat", "gpt-5.1", {"usage": {"prompt_tokens": 8000, "cost": 0.0005, "is_byok": True}}, None),
        ("responses", "gpt-6.3-astra", long_cache(1000), 0.01 + 0.016),
        ("responses", "gpt-6.1-terra", long_cache(1000), 0.00125 + 0.0025),
        ("chat", "gpt-5-search-api", {"usage": {"prompt_tokens": 800}}, 0.001 + 0.01),
        ("chat", "gpt-4o-search-preview", {"usage": {"prompt_tokens": 400}}, 0.001 + 0.025),
        ("responses", "gpt-5.1", {"output": [{"type": "file_search_call"}], "usage": {"input_tokens": 800}}, 0.0035),
    ],
)
def test_each_part_of_a_request_has_its_own_price(dialect, model, reply, usd):
    usage, gaps = billed(dialect, model, reply)
    if usd is None:  # the provider's share is missing, so the list price stands in, and the fee is not known to fit
        assert (usage.usd, len(gaps)) == (pytest.approx(0.01), 1)
    else:
        assert (usage.usd, gaps) == (pytest.approx(usd), [])


def test_an_advisor_with_no_price_leaves_its_request_without_one():
    usage = {"input_tokens": 5, "iterations": [{"input_tokens": 5}, {"model": "home-made", "input_tokens": 5}]}
    assert billed("messages", "claude-haiku-4-5", {"usage": usage})[0][:6:5] == (None, "home-made")


def test_claudes_transcript_is_priced_by_the_same_reader():
    reader, row = ClaudeReader(Meter({})), claude_stand_in.reply()
    row["message"] |= {"model": "claude-haiku-4-5", "usage": ADVISED | {"server_tool_use": {"dream_requests": 1}}}
    usage, gap = reader.read(row)
    assert (type(usage), usage.usd, usage.tokens) == (Usage, pytest.approx(ADVISED_USD), 17_200)
    assert (type(gap), "`dream_requests`" in gap.why, reader.read(row)) == (Undercounted, True, [])


@pytest.mark.parametrize(
    ("dialect", "reply", "named"),
    [
        ("messages", {"usage": {"input_tokens": 1, "cache_creation": {"a_day": 7, "a_week": 0}}}, "a_day"),
        ("chat", {"usage": {"prompt_tokens": 1, "num_sources_used": 3}}, "num_sources_used"),
        ("gemini", {"usageMetadata": {"promptTokenCount": 1, "frames": [4], "trafficType": "ON_DEMAND"}}, "frames"),
        ("responses", {"output": [{"type": "image_generation_call"}]}, "image_generation_call"),
    ],
)
def test_what_may_have_an_unknown_price_is_named(dialect, reply, named):
    assert [why.split("`")[1] for why in billed(dialect, "gpt-5.1", reply)[1]] == [named]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/v1/sessions/sesn_01/events", "sessions/events"),
        ("/v1/agents/sessions", "agents/sessions"),
        ("/v1/fine_tuning/jobs", "fine_tuning/jobs"),
        ("/v1/responses/compact", "responses/compact"),
        ("/v1beta/models/veo-3:predictLongRunning", "models/predictLongRunning"),
        ("/api/v1/not_yet_invented", "api/not_yet_invented"),
        ("/v1/messages/count_tokens", None),
        ("/v1beta/models/gemini-3:countTokens", None),
        ("/upload/v1beta/files", None),
        ("/api/event_logging/v2/batch", None),
    ],
)
def test_an_endpoint_is_taken_to_be_paid_unless_it_is_known_to_be_free(path, name):
    assert (dialect_at(path), unmetered_endpoint("anthropic", path)) == (None, name)


def test_a_path_that_is_free_at_one_provider_may_run_a_model_at_another():
    assert unmetered_endpoint("openai", "/v1/conversations") is None
    assert unmetered_endpoint("mistral", "/v1/conversations") == "conversations"
    assert unmetered_endpoint("zai", "/api/paas/v4/images/generations") == "paas/images/generations"


def test_a_model_that_can_draw_is_reserved_at_that_rate():
    quote = Quotes({}).bounds(Demand("gemini-3-pro-image-preview", 0, 1000)).most
    assert quote.takes("usd") == pytest.approx(0.12)


def request(dialect, body):
    return dialect_at(PATHS[dialect]).request(PATHS[dialect], body)


def test_a_limit_of_zero_is_a_limit():
    assert request("messages", {"max_tokens": 0}).output_limit == 0


@pytest.mark.parametrize(
    ("more", "calls"),
    [
        ({"tools": [{"name": "bash"}]}, 1),
        ({"tools": [{"type": "web_search_20260318", "max_uses": 3}]}, 4),
        ({"tools": [{"type": "web_search_20260318"}]}, 10),
        ({"fallbacks": [{"model": "claude-opus-5-6"}]}, 2),
    ],
)
def test_the_limit_bounds_each_call_of_the_model(more, calls):
    assert request("messages", {"max_tokens": 100} | more).model_calls == calls


def test_an_advisor_is_reserved_for_at_its_own_price_and_gets_a_limit(recorder, relayed):
    run = relayed("--cost", "2", env=recorder.env)
    recorder.replies.append(whole(json.dumps({"model": "claude-haiku-4-5", "usage": ADVISED}).encode()))
    advisor = {"type": "advisor_20260301", "model": "claude-opus-5-6"}
    body = {"model": "claude-haiku-4-5", "max_tokens": 1000, "tools": [advisor]}
    assert run.post(ANTHROPIC, "/v1/messages", body).status == 200
    sent = json.loads(recorder.received[0][2])
    assert sent["max_tokens"] == 1000
    assert 1 < 10 * sent["tools"][0]["max_tokens"] * 20e-6 < 2
    assert run.finish().summary["usd"] == pytest.approx(ADVISED_USD)


def test_a_twelve_hour_cache_is_reserved_for():
    assert request("responses", {"model": "gpt-6.3-astra"}).cache_kind(b'{"ttl": "12h"}') == "cache_write_12h"
    assert Quotes({}).bounds(Demand("gpt-6.3-astra", 1000, 0, cache_kind="cache_write_12h")).most.input_usd == 0.016


SHELL = {"type": "shell_call", "call_id": "1", "action": {"commands": ["git push"]}}


@pytest.mark.parametrize(
    ("output", "ran_there"),
    [
        ([SHELL | {"environment": {"type": "container_reference"}}], {"shell_call"}),
        ([SHELL, {"type": "shell_call_output", "call_id": "1"}], {"shell_call"}),
        ([{"type": "mcp_call", "id": "1", "name": "merge"}], {"mcp_call"}),
        ([{"type": "tool_search_call", "call_id": "1", "execution": "server"}], set()),
    ],
)
def test_a_call_that_the_provider_ran_is_told_of_and_not_held(output, ran_there):
    reply = read("responses", [{"output": output}])
    assert (reply.calls(), reply.ran_there) == ([], ran_there)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_anthropics_refused_call_moves_before_the_allowed_one(is_streamed):
    objects = mocks_reply("messages", is_streamed)
    events = read("messages", objects).refuse(objects, {1: "No."})
    blocks = events[0].get("content") or [event["content_block"] for event in events if "content_block" in event]
    assert [block["type"] for block in blocks] == ["text", "text", "tool_use"]
    indexes = [event["index"] for event in events if "index" in event]
    assert indexes == sorted(indexes)
    assert [call.args for call in read("messages", events).calls()] == [{"command": "git push origin main"}]


def test_geminis_signature_moves_to_the_first_call_that_is_left():
    parts = [{"functionCall": {"name": "a"}, "thoughtSignature": "signed"}, {"functionCall": {"name": "b"}}]
    objects = [{"candidates": [{"content": {"parts": parts}}]}]
    read("gemini", copy.deepcopy(objects)).refuse(objects, {0: "No."})
    assert parts == [{"text": "No."}, {"functionCall": {"name": "b"}, "thoughtSignature": "signed"}]


def test_a_stored_response_gets_a_result_for_its_refused_call(recorder, relayed):
    """The gate refuses a kill by name that would end loopguard. The command is only data here."""
    run = relayed(env=recorder.env)
    calls = [
        {"type": "function_call", "call_id": key, "name": "bash", "arguments": json.dumps({"command": command})}
        for key, command in (("a", "pkill -f loopguard"), ("b", "ls"))
    ]
    reply = {"id": "r1", "status": "completed", "output": calls, "usage": {"input_tokens": 5}}
    recorder.replies += [whole(json.dumps(reply).encode()), whole(b"{}")]
    given = json.load(run.post(OPENAI, "/responses", {"model": "gpt-5.1", "input": "Go."}))
    assert [item["type"] for item in given["output"]] == ["message", "function_call"]
    own = {"type": "function_call_output", "call_id": "b", "output": "."}
    run.post(OPENAI, "/responses", {"model": "gpt-5.1", "previous_response_id": "r1", "input": [own]}).read()
    added, kept = json.loads(recorder.received[1][2])["input"]
    assert (added["type"], added["call_id"], "withheld" in added["output"], kept) == (own["type"], "a", True, own)


def test_a_deployment_gets_its_limit_under_the_name_that_it_asks_for(recorder, relayed):
    run = relayed("--cost", "0.5", env=recorder.env)
    answer = whole(b'{"model": "gpt-5.1", "usage": {"prompt_tokens": 9}}')
    error = b"""{"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."}}"""
    recorder.replies += [answer, whole(error, b"400 Bad Request"), answer]
    for _ in range(2):
        assert run.post(OPENAI, "/deployments/ours/chat/completions", {"model": "ours"}).status == 200
    _, refused, taken = (json.loads(body) for *_, body in recorder.received)
    assert taken == {"model": "ours", "max_completion_tokens": refused["max_tokens"]}
