"""Dollars and tokens by day, job and model."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from loopguard.core.events import Json
from loopguard.core.money import Spending
from loopguard.core.words import dollars, plural
from loopguard.views.phrases import job_name
from loopguard.views.text import Screen, printable, table

_UNKNOWN = "(not recorded)"


def statement_as_json(rows: Sequence[Spending], days: int) -> Json:
    """The totals, and a list for each way to divide them."""
    by_day = _dearest_first(rows, lambda row: {"day": time.strftime("%Y-%m-%d", time.localtime(row.at))})
    return {
        "days": days,
        **_sum(rows),
        "by_day": sorted(by_day, key=lambda each: each["day"]),
        "by_job": _dearest_first(rows, lambda row: {"folder": row.folder or None, "name": row.name or None}),
        "by_model": _dearest_first(rows, lambda row: {"model": row.model}),
    }


def _dearest_first(rows: Sequence[Spending], label: Callable[[Spending], Json]) -> list[Json]:
    """Each label, with the sum of the rows that have it."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(label(row).items())].append(row)
    sums = (dict(fields) | _sum(group) for fields, group in groups.items())
    return sorted(sums, key=lambda each: (each["usd"], each["notional_usd"]), reverse=True)


def _sum(rows: Sequence[Spending]) -> Json:
    """Real and notional dollars are never added together."""
    return {
        "usd": max(0.0, round(sum(row.usd for row in rows if not row.notional), 6)),
        "notional_usd": max(0.0, round(sum(row.usd for row in rows if row.notional), 6)),
        "tokens": sum(row.tokens for row in rows),
        "unpriced_tokens": sum(row.tokens for row in rows if not row.usd),
        "estimated": any(row.estimated for row in rows),
    }


def statement(rows: Sequence[Spending], days: int, screen: Screen | None) -> list[str]:
    """The same as three tables and their total. The names come last, since they may be long."""
    period, total = "today" if days == 1 else f"in the last {plural(days, 'day')}", statement_as_json(rows, days)
    if not rows:
        return [f"Nothing was spent {period}."]
    styled: list[tuple[Sequence[str], str]] = []  # cells, and their style
    for title in ("day", "job", "model"):
        styled.append((("real", "notional", "tokens", title), "dim"))
        for each in total[f"by_{title}"]:
            name = job_name(each["folder"], each["name"]) if each.get("folder") else each.get(title)
            styled.append((_cells(each, name or _UNKNOWN), ""))
        styled.append(((), ""))
    cells, styles = zip(*styled, (_cells(total, f"in all, {period}"), "bold"), strict=True)
    lines = list(map((screen or Screen()).paint, table(cells, "right"), styles))
    if total["estimated"]:
        lines.append("~ includes estimated prices.")
    if total["unpriced_tokens"]:
        lines.append(f"{total['unpriced_tokens']:,} of the tokens were free or had no price.")
    return lines


def _cells(spent: Json, name: str) -> Sequence[str]:
    mark = "~" if spent["estimated"] else ""
    real, notional = (mark + dollars(usd) if usd else "-" for usd in (spent["usd"], spent["notional_usd"]))
    return real, notional, f"{spent['tokens']:,}" if spent["tokens"] else "-", printable(name)
