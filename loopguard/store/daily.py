"""What all of this user's jobs spent in the last 24 hours, and what each may be about to spend.

Every run appends to one file a day. A row is one write, so runs need no lock.
"""

import json
import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

DAY = 86400
_RESERVE_LASTS = 900  # seconds; a run that crashed never withdraws its own


class Spending(NamedTuple):
    """What one run spent since its last row."""

    at: float
    run: str
    usd: float
    total: float  # the run's, so that what is reported again after a crash counts once
    reserve: float  # for its next request
    notional: bool  # under a subscription


class DailyLedger:
    """Appends this run's spending, and sums all runs' over 24 hours."""

    def __init__(self, root: Path, run: str) -> None:
        self._folder = root / "spending"
        self._run = run
        self._pruned_on = 0
        self._offsets: dict[int, int] = {}
        self._latest: dict[str, Spending] = {}
        self._recent: deque[Spending] = deque()
        self._sums = {False: 0.0, True: 0.0}  # by `notional`
        self._last_reserve = 0.0

    def add(self, row: Spending) -> None:
        """Append a row."""
        today = int(row.at // DAY)
        if today != self._pruned_on:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._pruned_on = today
            for day in self._days():
                if day < today - 2:
                    self._path(day).unlink(missing_ok=True)
        with self._path(today).open("ab", buffering=0) as file:
            file.write(f"\n{json.dumps(row)}\n".encode())  # the first newline ends a row that a full disk tore

    def totals(self, at: float, *, with_notional: bool, own_reserve: float) -> tuple[float, float]:
        """The dollars spent, and those to leave for other runs' next requests.

        A run that has made no request yet has its first one sized by the others'.
        """
        self._catch_up(at)
        while self._recent and self._recent[0].at <= at - DAY:
            old = self._recent.popleft()
            self._sums[old.notional] -= old.usd
        if not self._recent:
            return 0.0, 0.0
        reserved = sum(
            row.reserve
            for row in self._latest.values()
            if row.run != self._run and at - row.at < _RESERVE_LASTS and (with_notional or not row.notional)
        )
        spent = self._sums[False]
        if with_notional:
            spent += self._sums[True]
        if spent and not own_reserve:
            reserved += self._last_reserve
        return spent, reserved

    def _catch_up(self, at: float) -> None:
        for day in self._days():
            if day >= at // DAY - 1:
                self._read_new_rows(day)

    def _read_new_rows(self, day: int) -> None:
        with suppress(FileNotFoundError), self._path(day).open("rb") as file:
            file.seek(self._offsets.setdefault(day, 0))
            for line in file:
                if not line.endswith(b"\n"):  # it is still being written
                    return
                self._offsets[day] += len(line)
                with suppress(ValueError, TypeError):
                    self._count(Spending(*json.loads(line)[: len(Spending._fields)]))

    def _count(self, row: Spending) -> None:
        before = self._latest.get(row.run)
        usd = row.usd
        if before:  # what a run reports again after a crash does not raise its total
            usd = min(usd, max(row.total - before.total, 0))
            row = row._replace(total=max(row.total, before.total))
        self._latest[row.run] = row
        if usd > 0:
            self._recent.append(row._replace(usd=usd))
            self._sums[row.notional] += usd
            self._last_reserve = min(row.reserve, usd)

    def _days(self) -> list[int]:
        try:
            stems = [name.removesuffix(".jsonl") for name in os.listdir(self._folder)]
        except FileNotFoundError:
            return []
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _path(self, day: int) -> Path:
        return self._folder / f"{day}.jsonl"
