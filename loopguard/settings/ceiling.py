"""Holding settings to an earlier caps file. Of the changes since, only a lower cap or a tighter gate counts."""

import math
from typing import Any

from loopguard.settings.files import read_text
from loopguard.settings.loading import FLAG, Loaded, read_values, reconciled
from loopguard.settings.model import DEFAULTS, KEYS, Settings, build
from loopguard.settings.topic import VARIABLE

# For these, more allows more, and off allows the most.
_CAPS = (
    *("turns", "steps", "timeout", "total_time", "idle", "check_timeout", "expires", "stagnation"),
    *("memory", "cpus", "pids", "cost", "cycle_cost", "daily_cost", "tokens", "cycle_tokens", "quota"),
    *("repeat.limit", "breaker.failures"),
)
_LABEL = "the earlier caps file"


def held_down(loaded: Loaded, earlier_text: str) -> tuple[Loaded, list[str]]:
    """The settings that hold, and the keys whose change was held back. A flag still has its way."""
    label = loaded.file.name if loaded.file else ""
    earlier = read_values(earlier_text, _LABEL)
    present = read_values(read_text(loaded.file, label), label) if loaded.file else {}
    values, sources, held_back = dict(earlier), dict.fromkeys(earlier, _LABEL), []
    for name in sorted(earlier.keys() | present.keys()):
        if name in earlier and name in present and earlier[name] == present[name]:
            sources[name] = label
            continue
        default = KEYS[name].value_in(DEFAULTS) if name in KEYS else None
        before, now = earlier.get(name, default), present.get(name, default)
        allowed = _tighter(name, before, now)
        if allowed != before:
            values[name], sources[name] = allowed, label
        # To drop a line that gives the default is a change too: the default `cost` spares subscriptions.
        if allowed != now or before == now:
            held_back.append(name)
    for name, source in loaded.sources.items():
        if source in (FLAG, VARIABLE):
            values[name], sources[name] = _value(loaded.settings, name), source
    held = loaded._replace(settings=reconciled(build(values), sources), sources=sources)
    return (held.for_an_absent_user() if held.settings.ask_via else held), held_back


def _tighter(name: str, before: Any, now: Any) -> Any:
    """The earlier value, with as much of the change as lowers a cap or tightens the gate."""
    if name in _CAPS:
        return min(before, now, key=lambda cap: math.inf if cap is None else cap)
    if name == "gate.enabled":
        return before or now
    if name == "gate.allow":
        return tuple(pattern for pattern in now if pattern in before)
    if name == "gate.ask":
        return (*now, *(pattern for pattern in before if pattern not in now))
    return before


def _value(settings: Settings, name: str) -> Any:
    if name in KEYS:
        return KEYS[name].value_in(settings)
    model, _, field = name.removeprefix("prices.").rpartition(".")
    return settings.prices[model][field]
