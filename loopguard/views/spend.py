"""Dollars and tokens by day, job and model."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from loopguard.core.events import Json
from loopguard.core.money import Spending
from loopguard.core.words import dollars, plural
from loopguard.views.phrases import job_name
from loopguard.views.text import Screen, printable, table

Key = TypeVar("Key")

_UNKNOWN = "(not recorded)"


class Sum(NamedTuple):
    """Real and notional dollars, which are never added together."""

    usd: float
    notional_usd: float
    tokens: int
    unpriced_tokens: int
    estimated: bool

    @classmethod
    def of(cls, rows: Sequence[Spending]) -> "Sum":
        return cls(
            usd=max(0.0, round(sum(row.usd for row in rows if not row.notional), 6)),
            notional_usd=max(0.0, round(sum(row.usd for row in rows if row.notional), 6)),
            tokens=sum(row.tokens for row in rows),
            unpriced_tokens=sum(row.tokens for row in rows if not row.usd),
            estimated=any(row.estimated for row in rows),
        )

    def cells(self) -> tuple[str, str, str]:
        """Real dollars, notional dollars and tokens."""
        mark = "~" if self.estimated else ""
        real, notional = (mark + dollars(usd) if usd else "-" for usd in (self.usd, self.notional_usd))
        return real, notional, f"{self.tokens:,}" if self.tokens else "-"


def statement_as_json(rows: Sequence[Spending], days: int) -> Json:
    """The totals, and a list for each way to divide them."""
    jobs = _dearest_first(rows, lambda row: (row.folder, row.name))
    return {
        "days": days,
        **Sum.of(rows)._asdict(),
        "by_day": [{"day": day, **each._asdict()} for day, each in sorted(_dearest_first(rows, _day))],
        "by_job": [{"folder": folder or None, "name": name or None, **each._asdict()} for (folder, name), each in jobs],
        "by_model": [{"model": model, **each._asdict()} for model, each in _dearest_first(rows, lambda row: row.model)],
    }


def statement(rows: Sequence[Spending], days: int, screen: Screen | None) -> list[str]:
    """Three tables and their total, for the last `days` calendar days. The names come last, since they may be long."""
    period, total = "today" if days == 1 else f"in the last {plural(days, 'day')}", Sum.of(rows)
    if not rows:
        return [f"Nothing was spent {period}."]
    jobs = _dearest_first(rows, lambda row: (row.folder, row.name))
    tables = {
        "day": sorted(_dearest_first(rows, _day)),
        "job": [(job_name(folder, name) if folder else _UNKNOWN, each) for (folder, name), each in jobs],
        "model": _dearest_first(rows, lambda row: printable(row.model or _UNKNOWN)),
    }
    styled: list[tuple[Sequence[str], str]] = []  # cells, and their style
    for title, sums in tables.items():
        styled.append((("real", "notional", "tokens", title), "dim"))
        styled += [((*each.cells(), name), "") for name, each in sums]
        styled.append(((), ""))
    cells, styles = zip(*styled, ((*total.cells(), f"in all, {period}"), "bold"), strict=True)
    lines = list(map((screen or Screen()).paint, table(cells, "right"), styles))
    if total.estimated:
        lines.append("~ includes estimated prices.")
    if total.unpriced_tokens:
        lines.append(f"{total.unpriced_tokens:,} of the tokens were free or had no price.")
    return lines


def _dearest_first(rows: Sequence[Spending], key: Callable[[Spending], Key]) -> list[tuple[Key, Sum]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    sums = ((name, Sum.of(group)) for name, group in groups.items())
    return sorted(sums, key=lambda pair: (pair[1].usd, pair[1].notional_usd), reverse=True)


def _day(row: Spending) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(row.at))
