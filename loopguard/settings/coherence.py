"""Settings that are each valid, but that contradict one another or leave one of them with no effect."""

from collections.abc import Iterator, Mapping
from os.path import normpath

from loopguard.errors import UsageError
from loopguard.settings.model import DEFAULTS, KEYS, Settings

# A cap on the left can never act before the one on the right, if it is the larger.
_INNER_AND_OUTER = (("idle", "timeout"), ("timeout", "total_time"), ("cycle_cost", "cost"), ("cycle_tokens", "tokens"))


def settle(settings: Settings, sources: Mapping[str, str]) -> Settings:
    """Refuse contradictions, and let a default give way to what the user set."""
    if settings.target is not None and settings.progress is None and settings.done is None:
        raise UsageError(
            f"{_cited('target', settings, sources)} has no measure to be compared with. "
            "Set progress to a command that prints one, or remove target"
        )
    if settings.on_regress == "revert" and not settings.checkpoint:
        raise UsageError(f"{_cited('on_regress', settings, sources)} needs checkpoints. Turn `checkpoint` on")
    if "daily_cost" not in sources:
        settings = settings._replace(daily_cost=_default_daily_cost(settings.cost))
    if settings.keep_passing and settings.done is None and settings.progress is None:
        if sources.get("done") == "flag":  # `--done off` over a caps file
            settings = settings._replace(keep_passing=())
        else:
            raise UsageError("keep_passing has no check to run. Set done to the command that runs those tests")
    if both := set(map(normpath, settings.protect)).intersection(map(normpath, settings.keep_passing)):
        raise UsageError(
            f"{min(both)!r} is in `protect`, which forbids edits, and in `keep_passing`, which allows them. "
            "Take it out of one, as with --protect off"
        )
    repeat = settings.repeat
    if repeat.limit is None or repeat.limit <= repeat.window:
        return settings
    if "repeat.window" in sources:
        raise UsageError(
            f"{_cited('repeat.limit', settings, sources)} can never be reached within "
            f"{_cited('repeat.window', settings, sources)}. Widen the window, or lower the limit"
        )
    return settings._replace(repeat=repeat._replace(window=repeat.limit))


def doubts(settings: Settings, sources: Mapping[str, str]) -> Iterator[str]:
    """Warnings about what the user set in vain."""
    for inner, outer in _INNER_AND_OUTER:
        small, large = getattr(settings, inner), getattr(settings, outer)
        # A short run under the default cycle time is ordinary, so only a cap that the user chose is doubted.
        if inner in sources and small is not None and large is not None and small > large:
            yield f"{_cited(inner, settings, sources)} is over {_cited(outer, settings, sources)}, which acts first"
    for name in ("progress", "done"):
        if "\xa0" in (getattr(settings, name) or ""):
            yield f"{name} holds a no-break space (U+00A0), at which a shell does not split words. Type a plain space"
    if settings.progress is None and settings.done is None:
        for name in ("measure", "samples", "on_regress"):
            if getattr(settings, name) != getattr(DEFAULTS, name):
                yield f"{name} has no effect without progress or done"
    if settings.writable and not settings.read_only:
        yield "writable has no effect without read_only"
    if sources.get("setup") == "flag" and settings.setup and not settings.worktree:
        yield "setup has no effect without --worktree"
    if settings.gate.ask and not settings.gate.enabled:
        yield "gate.ask has no effect while gate.enabled is false"


def _default_daily_cost(cost: float | None) -> float | None:
    return None if cost is None else max(DEFAULTS.daily_cost or 0, 2 * cost)


def _cited(name: str, settings: Settings, sources: Mapping[str, str]) -> str:
    key = KEYS[name]
    return f"{name} = {key.kind.write(key.value_in(settings))} ({sources.get(name, 'default')})"
