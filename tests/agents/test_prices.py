import json
import subprocess
import sys

import pytest

from loopguard.core.events import Usage
from loopguard.metering.meter import Meter
from loopguard.metering.prices import Prices
from loopguard.metering.receipts import ModelCall, Receipt
from tests.support import mock_agents

THOUSAND_OF_EACH = Usage(None, 1000, 1000, 1000, 1000)


def usd(model, overrides=None, provider=None, usage=THOUSAND_OF_EACH, **options):
    return Prices(overrides or {}).price(usage._replace(model=model), provider, **options).usd


@pytest.mark.parametrize(("model", "rates"), mock_agents.PRICES.items())
def test_the_agents_default_models_are_priced(model, rates):
    assert usd(model) == pytest.approx(sum(rates) / 1000)


@pytest.mark.parametrize(
    ("written", "model"),
    [
        ("Claude-Sonnet-4-5", "claude-sonnet-4-5"),
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5"),
        ("claude-opus-5-6[1m]", "claude-opus-5-6"),
        ("claude-opus-5-6@20261101", "claude-opus-5-6"),
        ("anthropic/claude-opus-5-6", "claude-opus-5-6"),
        ("global.anthropic.claude-opus-5-6", "claude-opus-5-6"),
        ("models/gemini-3.5-flash-lite", "gemini-3.5-flash-lite"),
        ("openai.gpt-5.5", "gpt-5.5"),
        ("openai/gpt-5.5:online", "gpt-5.5"),
    ],
)
def test_a_decorated_name_is_the_same_model(written, model):
    assert usd(written) == usd(model) > 0


def test_an_unlisted_provider_gets_the_makers_price():
    assert usd("gpt-6.3-astra", provider="my-gateway") == usd("gpt-6.3-astra", provider="openai") > 0


@pytest.mark.parametrize(
    "model", [None, "", "my-model", "gpt-7:8b", "ollama/claude-9", "<synthetic>", "a/" * 10**6, "\ud800"], ids=range(8)
)
def test_an_unknown_model_is_not_free(model):
    assert usd(model) is None


@pytest.mark.parametrize(
    ("model", "current"),
    [
        ("claude-opus-99", ["claude-opus-5-6", "claude-opus-4-8", "claude-fable-5-2", "claude-fable-5-1"]),
        ("us.anthropic.claude-sonnet-9-v1:0", ["claude-sonnet-5-6", "claude-fable-5-2"]),
        ("gpt-9-nova", ["gpt-6.3-astra", "gpt-6-astra", "gpt-5.5"]),
        ("anthropic/claude-opus-99:thinking", ["claude-fable-5-1"]),
        ("ft:gpt-9:acme::a1", ["gpt-6-astra"]),
        ("openai/gpt-9-pro", ["gpt-5.5-pro"]),
        ("gemini-9-ultra", ["gemini-3.1-pro-preview", "gemini-4-argon"]),
    ],
)
def test_a_new_model_of_a_paid_family_is_estimated_at_the_dearest(model, current):
    priced = Prices({}).price(THOUSAND_OF_EACH._replace(model=model))
    assert priced.estimated
    assert priced.usd >= max(map(usd, current))
    assert not Prices({model: {"input": 1, "output": 1}}).price(THOUSAND_OF_EACH._replace(model=model)).estimated


@pytest.mark.parametrize(
    ("model", "tier", "factor"),
    [
        ("claude-opus-5-6", "fast", 2),
        ("claude-opus-4-6", "fast", 6),
        ("claude-opus-5-6", "standard", 1),
        ("claude-opus-5-6", "batch", 0.5),
        ("gpt-6.3-astra", "priority", 2),
        ("gpt-6.3-astra", "fast", 2),
        ("gpt-5.5", "priority", 2.5),
        ("gpt-5.1", "flex", 0.5),
        ("gpt-9", "priority", 2),
    ],
)
@pytest.mark.parametrize("own", [None, {"input": 1, "output": 3}])
def test_a_tier_changes_the_price(model, tier, factor, own):
    overrides = {model: own} if own else None
    in_tier = usd(model, overrides, usage=THOUSAND_OF_EACH._replace(tier=tier))
    assert in_tier == pytest.approx(factor * usd(model, overrides))


def test_a_region_costs_a_tenth_more():
    regional = pytest.approx(1.1 * usd("claude-opus-4-6"))
    assert usd("us.anthropic.claude-opus-4-6-v1", provider="anthropic") == regional
    assert usd("arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-opus-4-6-v1") == regional
    assert usd("claude-opus-4-6", usage=THOUSAND_OF_EACH._replace(regional=True)) == regional
    assert usd("eu.anthropic.claude-opus-99") == pytest.approx(1.1 * usd("global.anthropic.claude-opus-99"))


def test_a_conversation_that_has_cached_for_an_hour_is_expected_to_do_so_again():
    meter, read = Meter({}), Usage(None, 0, 500, 151_500, 0, "claude-opus-5-6")
    written = read._replace(cache_read_tokens=0, cache_write_tokens=9000)
    meter.charge("first", written, receipt=Receipt((ModelCall(written, {"cache_write_1h": 9000}),)))
    [main], [subagent] = meter.charge("second", read), meter.charge("third", read._replace(conversation="helper"))
    assert (main.next_usd, subagent.next_usd) == pytest.approx((0.16 * 8 + 0.04, 0.16 * 5 + 0.04))


def test_the_next_request_is_priced_as_a_cache_miss():
    cached = Usage(None, 0, 500, 150_000, 1500, "claude-opus-5-6")
    assert Prices({}).next_request(cached) == pytest.approx(0.16 * 5 + 0.002 * 20)
    assert Prices({}).next_request(cached, caches_for_an_hour=True) == pytest.approx(0.16 * 8 + 0.002 * 20)
    assert Prices({}).next_request(Usage(None, 90, 10, model="claude-opus-5-6")) == pytest.approx(0.003)


@pytest.mark.parametrize("given", [0.0, 1.5])
def test_given_dollars_are_kept(given):
    assert usd("claude-opus-5-6", usage=THOUSAND_OF_EACH._replace(usd=given)) == given


def test_a_long_prompt_reaches_the_higher_tier_with_its_cached_part():
    assert usd("claude-sonnet-4-5", usage=Usage(None, 1000, 1000, 200_000)) == pytest.approx(0.006 + 0.0225 + 0.12)


def test_hour_long_cache_writes_cost_more():
    writes = Usage(cache_write_tokens=1000)
    assert usd("claude-haiku-4-5", usage=writes, shares={"cache_write_1h": 400}) == pytest.approx(0.00075 + 0.0008)
    assert usd("claude-haiku-4-5", usage=writes, shares={"cache_write_1h": 5000}) == pytest.approx(0.002)


@pytest.mark.parametrize(
    ("model", "own", "total_rate"),
    [
        ("my-model", {"input": 1, "output": 2, "cache_read": 3, "cache_write": 4}, 10),
        ("my-model", {"input": 1, "output": 2}, 1 + 2 + 1 + 1),
        ("my-model", {"input": 0, "output": 0}, 0),
        ("claude-haiku-4-5", {"output": 50}, 1 + 50 + 0.1 + 1.25),
        ("claude-haiku-4-5", {"input": 10}, 10 + 5 + 1 + 12.5),
        ("claude-haiku-4-5", {"input": 0, "output": 0}, 0),
    ],
)
def test_the_users_rates_win_and_their_gaps_are_filled(model, own, total_rate):
    assert usd(model.title(), {model.upper(): own}) == pytest.approx(total_rate / 1000)


def test_half_a_price_for_an_unknown_model_is_no_price():
    assert usd("my-model", {"my-model": {"input": 1}}) is None


def test_the_most_exact_name_wins():
    overrides = {"m": {"input": 1}, "local/m": {"input": 2}}
    million = Usage(input_tokens=10**6)
    assert [usd("m", overrides, provider, million) for provider in ("local", "other", None)] == [2, 1, 1]
    assert usd("m-20260101", overrides, usage=million) == 1


def test_the_table_is_loaded_only_when_needed():
    program = """
import sys
from loopguard.metering.prices import Prices, Usage
prices = Prices({"m": {"input": 1}})
prices.price(Usage(1.0, model="gpt-5")), prices.price(Usage(None, 5, model="m"))
print("genai_prices" in sys.modules)
prices.warm()
print("genai_prices.data" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]


@pytest.mark.agents
@pytest.mark.parametrize("alias", ["default", "opus", "opus[1m]", "sonnet", "haiku", "fable"])
@pytest.mark.parametrize("cache_read", [30_000, 300_000])
def test_claude_agrees(lab, alias, cache_read):
    tokens = {"input": 1100, "output": 700, "cache_read": cache_read, "cache_write": 5000}
    lab.script([{"text": "bye", "usage": tokens | {"cache_write_1h": 2000}}])
    result = json.loads(lab.run(mock_agents.claude("--model", alias, "--output-format", "json")).stdout)
    [(model, claudes)] = result["modelUsage"].items()
    ours = usd(model, provider="anthropic", usage=Usage(None, *tokens.values()), shares={"cache_write_1h": 2000})
    assert ours == pytest.approx(claudes["costUSD"])


def test_an_embedding_has_a_price():
    assert Prices({}).price(Usage(input_tokens=1_000_000, model="text-embedding-3-large")).usd == pytest.approx(0.13)


@pytest.mark.parametrize(
    ("model", "window", "search_usd"), [("gpt-4o", 128_000, 0.01), ("claude-next", 1_100_000, 0.01), ("", 1_100_000, 0)]
)
def test_a_model_that_is_not_listed_is_taken_to_have_the_largest_window(model, window, search_usd):
    assert Prices({}).terms(Usage(model=model))[1:] == (window, search_usd)
