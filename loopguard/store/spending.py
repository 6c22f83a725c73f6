"""What all of this user's jobs have spent, and what each may be about to spend.

Every run appends to one file a day. A row is one write, so only reserving needs a lock. The files outlive the runs.
"""

import fcntl
import json
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from loopguard.core.events import AgentSeen, BillingKind, RunStarted, Usage
from loopguard.core.money import NOTIONAL, Spending
from loopguard.errors import UsageError
from loopguard.store.journal import Reader, whole_lines
from loopguard.store.places import JobFolder, RunFolder, state_root

DAY = 86400
DAYS_KEPT = 400
_MINUTE = 60
RESERVE_LASTS = 900  # seconds; a reserve must expire, since a run that crashed never withdraws it


class SpendingReader:
    """Reads each row once. Dollars that a run reported twice, before and after a crash, are counted once."""

    def __init__(self, root: Path) -> None:
        self.folder = root / "spending"
        self.latest: dict[str, Spending] = {}  # by run
        self._offsets: defaultdict[int, int] = defaultdict(int)  # by day

    def days(self) -> list[int]:
        try:
            stems = [name.removesuffix(".jsonl") for name in os.listdir(self.folder)]
        except FileNotFoundError:
            return []
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def path(self, day: int) -> Path:
        return self.folder / f"{day}.jsonl"

    def new_rows(self, day: int) -> Iterator[Spending]:
        """The rows of that day that have not been read yet."""
        with suppress(OSError):  # a ledger that cannot be used is reported when a row is added
            for line in whole_lines(self.path(day), self._offsets[day]):
                self._offsets[day] += len(line)
                if line.strip() and (row := self._parse(line)):
                    yield row

    def _parse(self, line: bytes) -> Spending | None:
        try:
            row = Spending(*json.loads(line)[: len(Spending._fields)])
            usd, total = float(row.usd), float(row.total)
            before = self.latest.get(row.run)
            if before and not row.is_move:  # what a run reports again after a crash does not raise its total
                usd, total = min(usd, max(total - before.total, 0)), max(total, before.total)
            row = row._replace(at=float(row.at), usd=usd, total=total, reserve=float(row.reserve))
            row = row._replace(in_flight=float(row.in_flight))
        except (ValueError, TypeError, KeyError):
            return None
        self.latest[row.run] = row
        return row


class DayTotals(NamedTuple):
    """The dollars of the last 24 hours that count against one run's `daily_cost`."""

    spent: float
    reserved: float  # for other runs' requests, in flight or next
    first_request: float  # what this run's may cost


class _Minute(NamedTuple):
    """The rows of one minute, summed so that memory stays flat. They expire together, with the last of them."""

    last_at: float
    usd: defaultdict[BillingKind, float]


class DailyLedger:
    """Appends this run's spending, and sums all runs' over 24 hours."""

    def __init__(self, root: Path, run: str) -> None:
        self._reader = SpendingReader(root)
        self._run = run
        self._pruned_on = 0
        self._recent: deque[_Minute] = deque()
        self._sums: defaultdict[BillingKind, float] = defaultdict(float)
        self._last_paid: dict[tuple[str, str], Spending] = {}  # by job
        self._last_reserve = 0.0

    def add(self, row: Spending) -> None:
        reader, today = self._reader, int(row.at // DAY)
        if today != self._pruned_on:
            reader.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._pruned_on = today
            for day in reader.days()[:-DAYS_KEPT]:  # by count, so that a wrong clock deletes nothing
                reader.path(day).unlink(missing_ok=True)
        with open(reader.path(today), "ab", buffering=0) as file:
            file.write(f"\n{json.dumps(row)}\n".encode())  # the first newline ends a row that a full disk tore

    @contextmanager
    def turn_to_reserve(self) -> Iterator[bool]:
        """Whether this run alone may now read the room and reserve some. It never blocks: the holder may be stopped."""
        try:
            self._reader.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = open(self._reader.folder / "lock", "ab", buffering=0)  # noqa: SIM115 (closed below)
        except OSError:  # a ledger that cannot be used is reported when a row is added
            yield True
            return
        with lock:
            is_taken = False
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                is_taken = isinstance(error, BlockingIOError)
            yield not is_taken

    def catch_up(self, at: float) -> None:
        """Take in the new rows, and let go of those older than 24 hours."""
        today = int(at // DAY)
        for day in (today - 1, today, today + 1):  # another run's clock may be ahead
            for row in self._reader.new_rows(day):
                self._count(row)
        while self._recent and self._recent[0].last_at <= at - DAY:
            for billing, usd in self._recent.popleft().usd.items():
                self._sums[billing] -= usd

    def billing_of(self, folder: str, name: str) -> BillingKind | None:
        """How a job's latest request was billed, if it has made one of late."""
        row = self._last_paid.get((folder, name))
        return row.billing if row else None

    def totals(self, at: float, kinds: tuple[BillingKind, ...], own_reserve: float) -> DayTotals:
        """The totals of these kinds of billing.

        A run that has made no request cannot know what its first will cost. The latest reserve of any run stands in.
        """
        others = [row for row in self._reader.latest.values() if row.run != self._run and at - row.at < RESERVE_LASTS]
        reserved = sum(row.in_flight + (row.reserve if row.billing in kinds else 0) for row in others)
        spent = max(sum(self._sums[kind] for kind in kinds), 0.0)
        return DayTotals(spent, reserved, self._last_reserve if spent and not own_reserve else 0.0)

    def _count(self, row: Spending) -> None:
        if not row.usd:
            return
        minute = _Minute(row.at, defaultdict(float))
        if self._recent and self._recent[-1].last_at // _MINUTE == row.at // _MINUTE:
            earlier = self._recent.pop()
            minute = _Minute(max(earlier.last_at, row.at), earlier.usd)
        minute.usd[row.billing] += row.usd
        self._recent.append(minute)
        self._sums[row.billing] += row.usd
        if row.usd > 0:
            self._last_paid[row.folder, row.name] = row
            self._last_reserve = row.reserve


def spending_since(since: float) -> Iterator[Spending]:
    """The rows from a wall time on.

    The first release kept three days of rows, which name no job or model. Its journals fill those in.
    """
    journaled = {run.id: rows for job in JobFolder.all() for run in job.runs() if (rows := _first_release_rows(run))}
    for rows in journaled.values():
        yield from (row for row in rows if row.at >= since)
    yield from (row for row in _ledger_rows(state_root(), since) if row.folder or row.run not in journaled)


def _ledger_rows(root: Path, since: float) -> Iterator[Spending]:
    reader = SpendingReader(root)
    for day in reader.days():
        if day >= since // DAY:
            yield from (row for row in reader.new_rows(day) if row.at >= since and (row.usd or row.tokens))


def _first_release_rows(run: RunFolder) -> list[Spending]:
    """The requests in a journal, up to where a later release took the run up."""
    rows: list[Spending] = []
    folder, name, is_notional = "", "", False
    with suppress(UsageError, OSError):  # the ledger still has its dollars
        for event, at, _ in Reader(run.journal).read():
            if isinstance(event, RunStarted):
                if "daily_cost_is_default" in event.caps:
                    break
                folder, name = event.folder, event.name
            elif isinstance(event, AgentSeen) and event.billing:
                is_notional = event.billing in NOTIONAL
            elif isinstance(event, Usage):
                row = Spending(at, run.id, event.usd or 0.0, 0.0, 0.0, is_notional, folder, name)
                rows.append(row._replace(model=event.model, tokens=event.tokens))
    return rows
