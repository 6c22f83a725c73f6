"""The live view: a bar for each of the five caps, the measure's trend, and what the agent is doing."""

from rich.console import Group
from rich.text import Text

from loopguard.core.state import RunState
from loopguard.core.text.words import number, quantity
from loopguard.views import plan
from loopguard.views.gauges import Gauge, Now, activity, gauges
from loopguard.views.text import Screen, printable

_SPARKS = "▁▂▃▄▅▆▇█"
_LABEL = 11
_FIGURES = 17  # `$12.34 of $20.00` fits, so that the bars keep their length
_NARROWEST_BAR = 4


def live_view(state: RunState, now: Now, screen: Screen) -> list[str]:
    """The view's lines, each narrower than the screen."""
    width = max(screen.columns - 1, 1)
    caps = list(gauges(state, now))
    bar_width = min(width - _LABEL - 1 - max(_FIGURES, *(len(gauge.text) for gauge in caps)), 30)
    lines = [_row(gauge.label, _bar(gauge, bar_width), gauge.text) for gauge in caps]
    if state.progress.best is not None:
        lines.append(_trend(state, max(bar_width, _NARROWEST_BAR)))
    if state.plan:
        lines.append(_row("plan", plan.standing(state)))
    lines.append(_row("now", printable(state.mask.text(activity(state, now)))))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return [screen.rule("dim"), *screen.lines(Group(*lines))]


def _row(label: str, *parts: Text | str) -> Text:
    return Text.assemble((label.ljust(_LABEL), "dim"), *parts)


def _bar(gauge: Gauge, width: int) -> Text:
    if width < _NARROWEST_BAR:
        return Text()
    share = min(gauge.used / gauge.cap, 1) if gauge.cap else 0
    filled = round(share * width)
    if 0 < share < 1:  # empty only at zero, and full only at the cap
        filled = min(max(filled, 1), width - 1)
    return Text.assemble(("━" * filled, _colour(share)), ("·" * (width - filled) + " ", "dim"))


def _colour(share: float) -> str:
    if share >= 0.9:
        return "red"
    return "yellow" if share >= 0.6 else "green"


def _spark(measure: float | None, low: float, span: float) -> str:
    if measure is None:
        return "?"
    if not 0 < span < float("inf"):
        return _SPARKS[3]
    return _SPARKS[round((measure - low) / span * 7)]


def _trend(state: RunState, width: int) -> Text:
    measures, best = list(state.progress.history)[-width:], state.progress.best or 0
    known = [measure for measure in measures if measure is not None]
    low, span = (min(known), max(known) - min(known)) if known else (0, 0)
    sparks = "".join(_spark(measure, low, span) for measure in measures)
    latest = "?" if measures[-1] is None else quantity(measures[-1], state.progress.unit)
    return _row("measure", Text(sparks.ljust(width), "cyan"), f" {latest} (best {number(best)})")
