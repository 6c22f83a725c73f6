"""A caps file that changed when nobody could tell who did it.

The earlier one holds until a person agrees. Of the changes since, only a lower cap or a tighter gate counts.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from loopguard.settings.files import read_text
from loopguard.settings.loading import FLAG, Loaded, read_values, reconciled
from loopguard.settings.model import DEFAULTS, KEYS, Settings, build
from loopguard.settings.topic import VARIABLE
from loopguard.store.places import JobFolder
from loopguard.workspace.files import replacing

# For these, more allows more, and off allows the most.
_CAPS = (
    *("turns", "steps", "timeout", "total_time", "idle", "check_timeout", "expires", "stagnation"),
    *("memory", "cpus", "pids", "cost", "cycle_cost", "daily_cost", "tokens", "cycle_tokens", "quota"),
    *("repeat.limit", "breaker.failures"),
)
_LABEL = "the earlier caps file"


def remember(job: JobFolder, earlier: bytes) -> None:
    """Keep the caps file as it was. If an earlier one is still waiting for a reply, that one holds."""
    if not job.earlier_caps.exists():
        with replacing(job.earlier_caps) as draft:
            Path(draft).write_bytes(earlier)


def forget(job: JobFolder) -> None:
    """Let the present caps file hold."""
    job.earlier_caps.unlink(missing_ok=True)


@contextmanager
def watching(job: JobFolder, candidates: Sequence[Path]) -> Iterator[None]:
    """Around a run that must not put the caps file back. A change meanwhile, or after a crash, is unconfirmed."""

    def content() -> bytes:
        return next((path.read_bytes() for path in candidates if path.is_file()), b"")

    was_held, earlier = job.earlier_caps.exists(), content()
    remember(job, earlier)
    try:
        yield
    finally:
        with suppress(OSError):
            if not was_held and content() == earlier:
                forget(job)


def applied(job: JobFolder, loaded: Loaded) -> tuple[Loaded, str | None]:
    """The settings that hold, and words for the user if they are not those of the present file."""
    if not job.earlier_caps.exists():
        return loaded, None
    held, keys = held_down(loaded, read_text(job.earlier_caps, str(job.earlier_caps)))
    if not keys:
        forget(job)
        return loaded, None
    return held, (
        f"the caps file changed while a cycle was unfinished, so these keep their earlier values: {', '.join(keys)}. "
        "If the change is yours, `loopguard approve` lets it hold"
    )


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
