"""What a request cost: the user's `[prices]`, over genai-prices' offline table."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from loopguard.core.events import Usage
from loopguard.metering.receipts import Receipt

Rates = dict[str, float]  # dollars a million tokens, by kind

# Each share of a request's tokens that may have a rate of its own, and the kind that it is a share of.
_SHARES = {
    **dict.fromkeys(("cache_write_1h", "cache_write_12h"), "cache_write"),
    **dict.fromkeys(("cache_audio_read", "cache_image_read", "cache_video_read"), "cache_read"),
    **dict.fromkeys(("input_audio", "input_image", "input_video"), "input"),
    **dict.fromkeys(("output_audio", "output_image", "output_video"), "output"),
}
# The kind whose price each takes when it has none of its own: so it is never free by omission.
_FALLBACKS = {"cache_read": "input", "cache_write": "input", **_SHARES}
_KINDS = ("input", "output", *_FALLBACKS)

# A model that the table lacks is priced as the dearest current one of its family. The first pattern that fits counts.
_DEAREST = {
    r"claude-": "claude-fable-5-1",
    r"(?:gpt-\d|o\d).*-pro\b": "gpt-5.5-pro",
    r"gpt-\d|o\d(?:-|$)|codex-": "gpt-6-astra",
    r"gemini-": "gemini-4-argon",
}
_LOCAL_PROVIDERS = ("ollama", "lmstudio", "llama.cpp", "oss")  # anyone can give a local model a famous name

# How the table names each tier. Providers' other words, such as "default" or "standard", change no price.
_TIERS = {
    "fast": {"speed": "fast", "service_tier": "fast"},
    "priority": {"service_tier": "priority"},
    "ultrafast": {"service_tier": "ultrafast"},
    "flex": {"service_tier": "flex"},
    "batch": {"processing": "batch"},
}
# The multiple of the standard rates where the table lists no such tier for a model.
_USUAL_PREMIUMS = {"fast": 2.0, "priority": 2.0, "ultrafast": 6.0}
_FIRST_FAST_MODELS, _FIRST_FAST_PREMIUM = r"claude-opus-4[-.][67]", 6.0
_REGIONAL_PREMIUM = 1.1
# The table lacks OpenAI's 12-hour cache, which costs a multiple of the input rate, and the fee of Chat's search models.
_FIRST_LONG_CACHES, _FIRST_LONG_CACHE_PREMIUM, _LONG_CACHE_PREMIUM = r"gpt-(?:5|6(?!\.[2-9]))", 2.5, 2.0
_FEES = {"web_searches": 0.01, "storage_searches": 0.0025}  # the usual dollars for one use
_PREVIEW_SEARCH_FEE = 0.025

# What gateways and clouds put around a name: "openai/", "us.anthropic.", a date, "-v1:0", ":online", "[1m]".
_DECORATION = (
    r"^.*/|^(?:[a-z-]+\.)?(?:anthropic|openai)\."
    r"|(?:[-@]\d{8}|-\d{4}-\d\d-\d\d)?(?:-v\d(?::\d)?)?(?::(?:online|thinking|nitro|floor))?(?:\[\w+\])?$"
)
_ON_BEDROCK = r"(?:^|/)((?:[a-z-]+\.)?anthropic\.claude[^\[/]*)"
_LONGEST_NAME = 256

# What the next request is given room for, beyond the conversation so far: a large tool result, and a long reply.
NEW_INPUT_TOKENS, LONG_REPLY_TOKENS = 8_000, 2_000
_LARGEST_CONTEXT = 1_100_000  # a report of more is a sum of requests


class _Listing(NamedTuple):
    """A model's entry in the table. A price is a number, or rises in steps with the size of the prompt."""

    prices: Mapping[str, Any]
    factor: float = 1.0
    estimated: bool = False
    window: int | None = None
    fees: Mapping[str, float] = {}

    def rates(self, prompt_tokens: int) -> Rates:
        return {kind: _at_size(price, prompt_tokens) * self.factor for kind, price in self.prices.items()}


class Terms(NamedTuple):
    """What is known of a request's model before the request is sent."""

    rates: Rates  # for the kinds that have one
    window: int  # the most tokens that its input and reply can have
    search_usd: float  # the fee for a web search that the provider runs


class Prices:
    """Prices requests. `overrides` maps a model to its `input`, `output`, `cache_read` and `cache_write` rates."""

    def __init__(self, overrides: Mapping[str, Mapping[str, float]]) -> None:
        self._overrides = {model.lower(): dict(rates) for model, rates in overrides.items()}

    def warm(self) -> None:
        """Load the table now (about 0.3 s), so that the first request is not counted late. Safe in a thread."""
        _listing("gpt-5", None, None)

    def terms(self, request: Usage) -> Terms:
        """The terms for a request's model, tier and region, and for a prompt of its size."""
        listing = _listing((request.model or "")[:_LONGEST_NAME].strip().lower(), None, None)
        window = None if listing.estimated else listing.window
        rates = self._rates(request, None, set(_KINDS))[0]
        return Terms(rates, window or _LARGEST_CONTEXT, _fee("web_searches", request.model or "")[0])

    def price(self, usage: Usage, provider: str | None = None, shares: Mapping[str, int] | None = None) -> Usage:
        """`usage` with its dollars, which stay None for an unknown model. Dollars that it has already are kept.

        Pass one whole call of a model: a long prompt raises some models' rates. `shares` are as in `ModelCall`.
        """
        if usage.usd is not None:
            return usage
        tokens = {
            "input": usage.input_tokens,
            "output": usage.output_tokens,
            "cache_read": usage.cache_read_tokens,
            "cache_write": usage.cache_write_tokens,
        }
        for kind, share in (shares or {}).items():
            tokens[kind] = min(share, tokens[_SHARES[kind]])
            tokens[_SHARES[kind]] -= tokens[kind]
        used = {kind: count for kind, count in tokens.items() if count}
        rates, estimated = self._rates(usage, provider, set(used))
        if not rates or not used.keys() <= rates.keys():
            return usage
        usd = sum(count * rates[kind] for kind, count in used.items()) / 1e6
        # Sound and pictures never cost what text does, so their rate is missing.
        estimated |= any(kind.startswith("output_") and rates[kind] == rates["output"] > 0 for kind in used)
        return usage._replace(usd=usd, estimated=usage.estimated or estimated)

    def price_receipt(self, usage: Usage, receipt: Receipt, provider: str | None = None) -> Usage:
        """`usage`, which is the receipt's with its model and tier, at the price of each call and each fee.

        If a call's model has no price, the result has no dollars and names that model.
        """
        if usage.usd is not None:
            return usage
        usd, estimated = 0.0, usage.estimated
        for tokens, shares in receipt.calls:
            named = tokens if tokens.model else tokens._replace(model=usage.model, tier=usage.tier)
            call = self.price(named, provider, shares)
            if call.usd is None:
                return usage._replace(model=call.model)
            usd, estimated = usd + call.usd, estimated or call.estimated
        for kind, uses in receipt.fees.items():
            if uses and usd:
                fee, is_guess = _fee(kind, usage.model or "")
                usd, estimated = usd + uses * fee, estimated or is_guess
        return usage._replace(usd=usd, estimated=estimated)

    def next_request(
        self, usage: Usage, provider: str | None = None, *, caches_for_an_hour: bool = False
    ) -> float | None:
        """The dollars to leave for the request after `usage`, in the same conversation. None if its rates are unknown.

        A cache can expire at any time, so the whole context is taken to be written again. A conversation that is
        smaller than the room for new input and a long reply is only expected to double.
        """
        context = usage.tokens
        if not 0 < context <= _LARGEST_CONTEXT:
            return None
        new_input = 0 if usage.closing else min(NEW_INPUT_TOKENS, context)  # no tool result follows a last word
        prompt = context + new_input
        reply = max(usage.output_tokens, min(LONG_REPLY_TOKENS, context))
        missed = usage._replace(
            usd=None, input_tokens=0, output_tokens=reply, cache_read_tokens=0, cache_write_tokens=prompt
        )
        written = self.price(missed, provider, {"cache_write_1h": prompt if caches_for_an_hour else 0}).usd
        uncached = self.price(missed._replace(input_tokens=prompt, cache_write_tokens=0), provider).usd
        return None if written is None or uncached is None else max(written, uncached)

    def _rates(self, usage: Usage, provider: str | None, needed: set[str]) -> tuple[Rates, bool]:
        """The rates of a request, and whether they are a guess."""
        if not usage.model or len(usage.model) > _LONGEST_NAME:
            return {}, False
        model, provider = usage.model.strip().lower(), provider.lower() if provider else None
        tier = usage.tier if usage.tier in _TIERS else None
        prompt_tokens = usage.tokens - usage.output_tokens
        names = [f"{provider}/{model}", model, _bare(model)]
        own = next((self._overrides[name] for name in names if name in self._overrides), {})
        if own and needed <= own.keys() and tier is None:
            return own, False
        listing = _listing(model, provider, tier)
        listed = _with_long_cache(listing.rates(prompt_tokens), model)
        if not own:
            factor = _REGIONAL_PREMIUM if usage.regional else 1
            return {kind: rate * factor for kind, rate in _overlay({}, listed).items()}, listing.estimated
        standard = _listing(model, provider, None)
        base = _with_long_cache(standard.rates(prompt_tokens), model)
        premium = listed["output"] / base["output"] if base.get("output") else _USUAL_PREMIUMS.get(tier or "", 1)
        rates = _overlay(own, {} if standard.estimated else base)
        return {kind: rate * premium for kind, rate in rates.items()}, False


def _bare(model: str) -> str:
    return re.sub(_DECORATION, "", model)


def _with_long_cache(listed: Rates, model: str) -> Rates:
    premium = _FIRST_LONG_CACHE_PREMIUM if re.search(_FIRST_LONG_CACHES, model) else _LONG_CACHE_PREMIUM
    return (
        {"cache_write_12h": premium * listed["input"]} | listed if {"input", "cache_write"} <= listed.keys() else listed
    )


def _fee(kind: str, model: str) -> tuple[float, bool]:
    """The dollars for one use of a hosted tool, and whether they are a guess."""
    listing = _listing(model[:_LONGEST_NAME].strip().lower(), None, None)
    if kind in listing.fees or not any(listing.prices.values()):
        return listing.fees.get(kind, 0.0), False
    return _PREVIEW_SEARCH_FEE if "search-preview" in model else _FEES[kind], True


def _overlay(own: Rates, listed: Rates) -> Rates:
    """The user's rates, with the gaps filled. A cache rate keeps its listed proportion to the rate it falls back on."""
    rates = listed | own
    for kind, base in _FALLBACKS.items():
        if kind not in own and base in rates:
            proportion = listed[kind] / listed[base] if kind in listed and listed.get(base) else 1
            rates[kind] = rates[base] * proportion
    return rates


@lru_cache(maxsize=256)
def _listing(model: str, provider: str | None, tier: str | None) -> _Listing:
    """The provider's own entry if it is listed, else the model maker's, else that of the family's dearest model."""
    bare = _bare(model)
    on_bedrock = re.search(_ON_BEDROCK, model)
    places = [("aws", on_bedrock[1])] if on_bedrock else []
    if bare.startswith(("text-embedding-", "ft:")):  # the table does not know their maker by their name
        places.append(("openai", bare))
    for place, name in dict.fromkeys([*places, (provider, model), (provider, bare), (None, model), (None, bare)]):
        if listing := _look_up(name, place, tier):
            return listing
    if bare.endswith("-fast"):  # how gateways sell fast mode
        return _listing(bare.removesuffix("-fast"), provider, "fast")
    if bare.startswith("ft:"):  # "ft:BASE:OWNER::ID" is a fine-tuned model, which costs more than its base
        bare = bare.split(":")[1]
    is_local = ":" in bare or provider in _LOCAL_PROVIDERS or model.startswith(_LOCAL_PROVIDERS)
    dearest = next((name for family, name in _DEAREST.items() if re.match(family, bare)), None)
    if dearest and not is_local and (listing := _look_up(dearest, None, tier)):
        is_regional = on_bedrock is not None and not on_bedrock[1].startswith("global.")
        return listing._replace(estimated=True, factor=listing.factor * (_REGIONAL_PREMIUM if is_regional else 1))
    return _Listing({})


def _look_up(model: str, provider: str | None, tier: str | None) -> _Listing | None:
    import genai_prices

    def entry(context: Any) -> Any:
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider, price_context=context)

    try:
        found = entry(None)
    except LookupError:
        return None
    standard = found.model_price
    if standard == type(standard)():  # how the table lists a free model
        return _Listing(dict.fromkeys(_KINDS, 0.0))
    chosen = entry(_TIERS[tier]).model_price if tier else standard
    prices = {kind: price for kind in _KINDS if (price := getattr(chosen, f"{kind}_mtok", None)) is not None}
    if tier not in _USUAL_PREMIUMS or chosen != standard:
        fees = {kind: float(fee) / 1000 for kind in _FEES if (fee := getattr(standard, f"{kind}_kcount", None))}
        return _Listing(prices, window=found.model.context_window, fees=fees)
    if re.search(_FIRST_FAST_MODELS, model):
        return _Listing(prices, _FIRST_FAST_PREMIUM)
    return _Listing(prices, _USUAL_PREMIUMS[tier], estimated=True)


def _at_size(price: Any, prompt_tokens: int) -> float:
    reached = [step.price for step in getattr(price, "tiers", ()) if prompt_tokens > step.start]
    return float(reached[-1] if reached else getattr(price, "base", price))
