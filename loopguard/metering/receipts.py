"""What the vendors say a request used, read once for the relay and the agents.

Each reader names the fields that it knows. Any other count may stand for a charge, so it makes the total a lower bound.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from loopguard.core.events import Json, Undercounted, Usage
from loopguard.metering.fields import amount, count, table, tables, text

_ANTHROPIC_TOKENS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_ANTHROPIC_FIELDS = {
    *_ANTHROPIC_TOKENS,
    *("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens", "thinking_tokens"),
    *("web_search_requests", "web_fetch_requests", "tool_search_requests"),
}
_OPENAI_FIELDS = {
    *("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens", "reasoning_tokens"),
    *("cached_tokens", "cache_write_tokens", "ttl_30m_tokens", "ttl_12h_tokens"),
    *("text_tokens", "audio_tokens", "image_tokens", "accepted_prediction_tokens", "rejected_prediction_tokens"),
    # Other hosts: DeepSeek's split of the prompt, and Groq's timings.
    *("prompt_cache_hit_tokens", "prompt_cache_miss_tokens"),
    *("queue_time", "prompt_time", "completion_time", "total_time"),
}
_GEMINI_FIELDS = {
    *("promptTokenCount", "toolUsePromptTokenCount", "cachedContentTokenCount", "candidatesTokenCount"),
    *("thoughtsTokenCount", "totalTokenCount", "tokenCount"),
}
_MEDIA = ("audio", "image", "video")
_MOST_NAMED = 5  # unknown fields of one receipt

# What is posted to a model host for no fee.
_FREE_ENDPOINT = (
    r"/(?:files|uploads|moderations|organizations?)(?:/|$)"
    r"|[/:](?:count_tokens|input_tokens|countTokens|computeTokens|cancel)/*$"
)
# Paths at which other providers run a model. This `/api` is Anthropic's telemetry, or a local server's own.
_FREE_AT = {"anthropic": r"^/api/(?!v\d)", "openai": r"^/api/(?!v\d)|/conversations(?:/|$)"}


class ModelCall(NamedTuple):
    """One run of a model. A request has several if the provider ran tools, an advisor or a compaction for it."""

    usage: Usage  # it names a model only if that is not the reply's
    shares: Mapping[str, int] = {}  # the tokens among them that have a rate of their own, by its kind in `prices`


class Receipt(NamedTuple):
    """All that one request is billed for."""

    calls: tuple[ModelCall, ...]
    fees: Mapping[str, int] = {}  # the uses of each hosted tool that has a fee in `prices`
    usd: float | None = None  # what a gateway says it charged, fees included
    unknown: tuple[str, ...] = ()  # what may have a price that loopguard does not know

    @property
    def usage(self) -> Usage:
        """The tokens of all its calls."""
        parts = [call.usage for call in self.calls]
        return Usage(
            self.usd,
            sum(part.input_tokens for part in parts),
            sum(part.output_tokens for part in parts),
            sum(part.cache_read_tokens for part in parts),
            sum(part.cache_write_tokens for part in parts),
            regional=any(part.regional for part in parts),
        )

    @property
    def gaps(self) -> list[Undercounted]:
        """Why its price is a lower bound. A gateway's own figure is none."""
        named = self.unknown[:_MOST_NAMED] if self.usd is None else ()
        return [Undercounted(f"a reply reports `{name[:80]}`, whose price is not known") for name in named]


def anthropic_receipt(usage: Json, served_by: str) -> Receipt:
    """The top level leaves out the `iterations` of a compaction or of another model."""

    def call(counts: Json) -> ModelCall:
        fresh, output, read, written = (count(counts.get(name)) for name in _ANTHROPIC_TOKENS)
        model = text(counts.get("model"))[:200]
        tokens = Usage(None, fresh, output, read, written, regional=usage.get("inference_geo") == "us")
        lifetimes = table(counts, "cache_creation") or table(usage, "cache_creation")
        shares = {"cache_write_1h": count(lifetimes.get("ephemeral_1h_input_tokens"))}
        return ModelCall(tokens._replace(model=model if model not in ("", served_by) else None), shares)

    whole, calls = call(usage), tuple(map(call, tables(usage.get("iterations"))))
    if sum(each.usage.tokens for each in calls) < whole.usage.tokens:
        calls = (whole,)
    fees = {"web_searches": count(table(usage, "server_tool_use").get("web_search_requests"))}
    return Receipt(calls, fees, _charged(usage), _unknown(usage, _ANTHROPIC_FIELDS))


def openai_receipt(usage: Json) -> Receipt:
    """Chat Completions and Responses name the same counts differently. Cached tokens are a part of the prompt."""
    given, made = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
    is_split = f"{given}_tokens" in usage or f"{made}_tokens" in usage  # not for some hosts' embeddings
    prompt = count(usage.get(f"{given}_tokens" if is_split else "total_tokens"))
    # Some providers leave reasoning out of the completion's count, and bill it all the same.
    output = max(count(usage.get(f"{made}_tokens")), count(usage.get("total_tokens")) - prompt)
    of_prompt, of_output = table(usage, f"{given}_tokens_details"), table(usage, f"{made}_tokens_details")
    read, written = count(of_prompt.get("cached_tokens")), count(of_prompt.get("cache_write_tokens"))
    shares = {"cache_write_12h": count(table(of_prompt, "cache_write_tokens_details").get("ttl_12h_tokens"))}
    for medium in _MEDIA:
        shares[f"input_{medium}"] = count(of_prompt.get(f"{medium}_tokens"))
        shares[f"output_{medium}"] = count(of_output.get(f"{medium}_tokens"))
    call = ModelCall(Usage(None, max(prompt - read - written, 0), output, read, written), shares)
    return Receipt((call,), {}, _charged(usage), _unknown(usage, _OPENAI_FIELDS))


def gemini_receipt(usage: Json) -> Receipt:
    """The prompt's count and its details hold the cached tokens too."""

    def tokens_in(details: str, medium: str) -> int:
        rows = tables(usage.get(f"{details}TokensDetails"))
        return sum(count(row.get("tokenCount")) for row in rows if text(row.get("modality")).lower() == medium)

    prompt = count(usage.get("promptTokenCount")) + count(usage.get("toolUsePromptTokenCount"))
    read = count(usage.get("cachedContentTokenCount"))
    output = count(usage.get("candidatesTokenCount")) + count(usage.get("thoughtsTokenCount"))
    shares = {}
    for medium in _MEDIA:
        cached = shares[f"cache_{medium}_read"] = tokens_in("cache", medium)
        shares[f"input_{medium}"] = max(tokens_in("prompt", medium) + tokens_in("toolUsePrompt", medium) - cached, 0)
        shares[f"output_{medium}"] = tokens_in("candidates", medium)
    call = ModelCall(Usage(None, max(prompt - read, 0), output, read), shares)
    return Receipt((call,), unknown=_unknown(usage, _GEMINI_FIELDS))


def unmetered_endpoint(provider: str, path: str) -> str | None:
    """The name of an endpoint that no reader here covers, unless a POST to it is known to be free."""
    if re.search(_FREE_ENDPOINT, path) or (provider in _FREE_AT and re.search(_FREE_AT[provider], path)):
        return None
    without_ids = [part for part in re.split("[/:]", path) if re.fullmatch(r"[A-Za-z_]+", part)]
    return "/".join(without_ids[-3:])[:80] or "/"


def _charged(usage: Json) -> float | None:
    """OpenRouter's dollars. On the user's own provider key, `cost` is only its fee."""
    cost = amount(usage.get("cost"))
    if usage.get("is_byok") is not True:
        return cost or None
    upstream = amount(table(usage, "cost_details").get("upstream_inference_cost"))
    return (cost or 0) + upstream if upstream else None


def _unknown(usage: Json, known: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in _counts_in(usage) if name not in known))


def _counts_in(usage: Json) -> Iterator[str]:
    """The name of each number above zero, at any depth."""
    unread: list[tuple[str, Any]] = list(usage.items())
    for name, value in unread:
        if isinstance(value, dict):
            unread += value.items()
        elif isinstance(value, list):
            unread += [(name, item) for item in value]
        elif not isinstance(value, str) and amount(value):
            yield name
