"""Dollars and tokens by day, job and model."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from loopguard.core.events import Json
from loopguard.core.money import Spending
from loopguard.core.words import dollars, plural
from loopguard.views.phrases import job_name
from loopguard.views.text import Screen, printable, table

_UNKNOWN = "(not recorded)"


@dataclass
class Sum:
    """Real and notional dollars, which are never added together."""

    usd: float = 0.0
    notional_usd: float = 0.0
    tokens: int = 0
    unpriced_tokens: int = 0
    estimated: bool = False

    def add(self, row: Spending) -> None:
        if row.notional:
            self.notional_usd += row.usd
        else:
            self.usd += row.usd
        self.tokens += row.tokens
        self.unpriced_tokens += 0 if row.usd else row.tokens
        self.estimated = self.estimated or row.estimated

    def as_json(self) -> Json:
        return vars(self) | {"usd": _rounded(self.usd), "notional_usd": _rounded(self.notional_usd)}

    def cells(self) -> tuple[str, str, str]:
        """Real dollars, notional dollars and tokens."""
        mark = "~" if self.estimated else ""
        real, notional = (mark + dollars(usd) if _rounded(usd) else "-" for usd in (self.usd, self.notional_usd))
        return real, notional, f"{self.tokens:,}" if self.tokens else "-"


class Statement:
    """The spending of the last `days` calendar days, today included."""

    def __init__(self, rows: Iterable[Spending], days: int) -> None:
        self._days = days
        self._total = Sum()
        self._by_day: defaultdict[str, Sum] = defaultdict(Sum)
        self._by_job: defaultdict[tuple[str, str], Sum] = defaultdict(Sum)
        self._by_model: defaultdict[str | None, Sum] = defaultdict(Sum)
        for row in rows:
            day = time.strftime("%Y-%m-%d", time.localtime(row.at))
            for each in (self._total, self._by_day[day], self._by_job[row.folder, row.name], self._by_model[row.model]):
                each.add(row)

    def as_json(self) -> Json:
        """The totals, and a list for each way to divide them."""
        jobs = (({"folder": folder or None, "name": name or None}, each) for (folder, name), each in self._jobs)
        return {
            "days": self._days,
            **self._total.as_json(),
            "by_day": [{"day": day, **each.as_json()} for day, each in sorted(self._by_day.items())],
            "by_job": [job | each.as_json() for job, each in jobs],
            "by_model": [{"model": model, **each.as_json()} for model, each in self._models],
        }

    def lines(self, screen: Screen | None) -> list[str]:
        """Three tables and their total. The names come last, since they may be long."""
        period = "today" if self._days == 1 else f"in the last {plural(self._days, 'day')}"
        if not self._by_day:
            return [f"Nothing was spent {period}."]
        tables = {
            "day": sorted(self._by_day.items()),
            "job": [(job_name(folder, name) if folder else _UNKNOWN, each) for (folder, name), each in self._jobs],
            "model": [(printable(model or _UNKNOWN), each) for model, each in self._models],
        }
        rows: list[tuple[Sequence[str], str]] = []  # cells, and their style
        for title, sums in tables.items():
            rows.append((("real", "notional", "tokens", title), "dim"))
            rows += [((*each.cells(), name), "") for name, each in sums]
            rows.append(((), ""))
        rows.append(((*self._total.cells(), f"in all, {period}"), "bold"))
        cells, styles = zip(*rows, strict=True)
        lines = list(map((screen or Screen()).paint, table(cells, "right"), styles))
        if self._total.estimated:
            lines.append("~ includes estimated prices.")
        if self._total.unpriced_tokens:
            lines.append(f"{self._total.unpriced_tokens:,} of the tokens were free or had no price.")
        return lines

    @property
    def _jobs(self) -> list[tuple[tuple[str, str], Sum]]:
        return sorted(self._by_job.items(), key=lambda item: (-item[1].usd, -item[1].notional_usd))

    @property
    def _models(self) -> list[tuple[str | None, Sum]]:
        return sorted(self._by_model.items(), key=lambda item: (-item[1].usd, -item[1].notional_usd))


def _rounded(usd: float) -> float:
    return max(0.0, round(usd, 6))
