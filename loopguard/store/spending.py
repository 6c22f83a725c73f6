"""All the spending that is on record, for `loopguard spend`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import AgentSeen, RunStarted, Usage
from loopguard.core.money.spend import NOTIONAL, Spending
from loopguard.errors import UsageError
from loopguard.store.daily import DAY, SpendingReader
from loopguard.store.journal import Reader
from loopguard.store.places import JobFolder, RunFolder, state_root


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
