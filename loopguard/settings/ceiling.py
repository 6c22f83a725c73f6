"""Holding settings to an earlier caps file: the present one may lower a cap, and raise none."""

from typing import Any

from loopguard.settings.files import read_text
from loopguard.settings.loading import FLAG, Loaded, read_values
from loopguard.settings.model import KEYS, Settings, build
from loopguard.settings.topic import VARIABLE

# For these, more allows more, and off allows the most.
_CAPS = (
    *("turns", "steps", "timeout", "total_time", "idle", "check_timeout", "expires", "stagnation"),
    *("memory", "cpus", "pids", "cost", "cycle_cost", "daily_cost", "tokens", "cycle_tokens", "quota"),
    *("repeat.limit", "breaker.failures"),
)
_GUARDS = ("gate.enabled", "read_only", "stay_stopped")
_EXEMPTIONS = ("gate.allow", "repeat.allow", "writable")
_REPLACEMENTS = ("ask_via", "fallback")  # a topic of its own would let the agent reply, and a command escape the gate
_LABEL = "the earlier caps file"


def held_down(loaded: Loaded, earlier_text: str) -> tuple[Loaded, list[str]]:
    """The settings with nothing raised, and the keys that the present file would raise. A flag still has its way."""
    earlier_values = read_values(earlier_text, _LABEL)
    label = loaded.file.name if loaded.file else ""
    earlier, present = (
        build(earlier_values),
        build(read_values(read_text(loaded.file, label), label) if loaded.file else {}),
    )
    settings, sources, raised = loaded.settings, dict(loaded.sources), []
    for name in (*_CAPS, *_GUARDS, *_EXEMPTIONS, *_REPLACEMENTS, "gate.ask"):
        now = KEYS[name].value_in(present)
        allowed = _stricter(name, KEYS[name].value_in(earlier), now)
        is_lifted = name == "cost" and name in earlier_values and name not in sources  # a default spares subscriptions
        if allowed != now or is_lifted:
            raised.append(name)
            if sources.get(name) not in (FLAG, VARIABLE):
                settings, sources[name] = _with(settings, name, allowed), _LABEL
    if present.prices != earlier.prices:  # a lower price is a higher cap
        raised.append("prices")
        if not any(name.startswith("prices.") and source == FLAG for name, source in sources.items()):
            settings = settings._replace(prices=earlier.prices)
    return loaded._replace(settings=settings, sources=sources), raised


def _stricter(name: str, before: Any, now: Any) -> Any:
    if name in _CAPS:
        return min((value for value in (before, now) if value is not None), default=None)
    if name in _GUARDS:
        return before or now
    if name in _REPLACEMENTS:
        return before if now else now
    if name in _EXEMPTIONS:
        return tuple(item for item in now if item in before)
    return (*now, *(item for item in before if item not in now))


def _with(settings: Settings, name: str, value: Any) -> Settings:
    table, _, key = name.partition(".")
    return settings._replace(**{table: getattr(settings, table)._replace(**{key: value}) if key else value})
