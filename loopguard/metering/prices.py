"""What a request cost: the user's `[prices]`, over genai-prices' offline table."""

import re
from collections.abc import Mapping
from typing import Any

from loopguard.core.events import Usage

Rates = dict[str, float]  # dollars a million tokens, by kind

# Each cached kind, and the kind whose price it takes when it has none of its own: so it is never free by omission.
_FALLBACKS = {"cache_read": "input", "cache_write": "input", "cache_write_1h": "cache_write"}
_KINDS = ("input", "output", *_FALLBACKS)

# Default models of the agents that genai-prices 0.4 lacks, as Claude Code 2.1.358 prices them.
_NEWER_MODELS: dict[str, Rates] = {
    "claude-opus-5-6": {"input": 4, "output": 20, "cache_read": 0.2, "cache_write": 5, "cache_write_1h": 8},
    "claude-sonnet-5-6": {"input": 2, "output": 10, "cache_read": 0.1, "cache_write": 2.5, "cache_write_1h": 4},
}

# What gateways and clouds put around a name: "openai/", "us.anthropic.", a date, "-v1:0", "[1m]".
_DECORATION = r"^.*/|^(?:[a-z-]+\.)?anthropic\.|(?:[-@]\d{8}|-\d{4}-\d\d-\d\d)?(?:-v\d:\d)?(?:\[\w+\])?$"
_LONGEST_NAME = 256


class Prices:
    """Prices requests. `overrides` maps a model to its `input`, `output`, `cache_read` and `cache_write` rates."""

    def __init__(self, overrides: Mapping[str, Mapping[str, float]]) -> None:
        self._overrides = {model.lower(): dict(rates) for model, rates in overrides.items()}

    def warm(self) -> None:
        """Load the table now (about 0.3 s), so that the first request is not counted late. Safe in a thread."""
        _listed_rates(_names("gpt-5", None), None, 0)

    def rates(self, model: str, prompt_tokens: int) -> Rates:
        """A model's rates for a prompt of this size, for the kinds that have one."""
        if not model or len(model) > _LONGEST_NAME:
            return {}
        names = _names(model, None)
        own = next((self._overrides[name] for name in names if name in self._overrides), {})
        return _overlay(own, _listed_rates(names, None, prompt_tokens))

    def price(self, usage: Usage, provider: str | None = None, *, cache_write_1h_tokens: int = 0) -> Usage:
        """`usage` with its dollars, which stay None for an unknown model. Dollars that it has already are kept.

        Pass one whole request: a long prompt raises some models' rates. `cache_write_1h_tokens` is the part of its
        cache writes that is kept for an hour.
        """
        if usage.usd is not None or not usage.model or len(usage.model) > _LONGEST_NAME:
            return usage
        kept_an_hour = min(cache_write_1h_tokens, usage.cache_write_tokens)
        tokens = {
            "input": usage.input_tokens,
            "output": usage.output_tokens,
            "cache_read": usage.cache_read_tokens,
            "cache_write": usage.cache_write_tokens - kept_an_hour,
            "cache_write_1h": kept_an_hour,
        }
        used = {kind: count for kind, count in tokens.items() if count}
        names = _names(usage.model, provider)
        rates = next((self._overrides[name] for name in names if name in self._overrides), {})
        if not rates or not used.keys() <= rates.keys():
            rates = _overlay(rates, _listed_rates(names, provider, usage.tokens - usage.output_tokens))
        if not rates or not used.keys() <= rates.keys():
            return usage
        return usage._replace(usd=sum(count * rates[kind] for kind, count in used.items()) / 1e6)


def _names(model: str, provider: str | None) -> list[str]:
    """The names that a model may be listed under, the most exact first."""
    model = model.strip().lower()
    qualified = [f"{provider.lower()}/{model}"] if provider else []
    return [*qualified, model, re.sub(_DECORATION, "", model)]


def _overlay(own: Rates, listed: Rates) -> Rates:
    """The user's rates, with the gaps filled. A cache rate keeps its listed proportion to the rate it falls back on."""
    rates = listed | own
    for kind, base in _FALLBACKS.items():
        if kind not in own and base in rates:
            proportion = listed[kind] / listed[base] if kind in listed and listed.get(base) else 1
            rates[kind] = rates[base] * proportion
    return rates


def _listed_rates(names: list[str], provider: str | None, prompt_tokens: int) -> Rates:
    """The built-in rates for a prompt of this size: the provider's own if it is listed, else the model maker's."""
    import genai_prices

    *_, name, bare_name = names
    for provider_id, model in dict.fromkeys([(provider, name), (provider, bare_name), (None, name), (None, bare_name)]):
        try:
            listing = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider_id).model_price
        except LookupError:
            continue
        if listing == type(listing)():  # how the table lists a free model
            return dict.fromkeys(_KINDS, 0.0)
        prices = {kind: getattr(listing, f"{kind}_mtok") for kind in _KINDS}
        return {kind: _at_tier(price, prompt_tokens) for kind, price in prices.items() if price is not None}
    return _NEWER_MODELS.get(bare_name, {})


def _at_tier(price: Any, prompt_tokens: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if prompt_tokens > tier.start]
    return float(reached[-1] if reached else getattr(price, "base", price))
