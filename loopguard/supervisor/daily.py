"""A run's part in the spending that all jobs share: what it tells the others, and what it must count of theirs."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from loopguard.core import events
from loopguard.core.events import BillingKind, Record
from loopguard.core.guards import Day
from loopguard.core.money import NOTIONAL, Spending
from loopguard.core.state import RunState
from loopguard.store.spending import RESERVE_LASTS, DailyLedger

_NOTHING_IN_FLIGHT = (events.CycleStarted, events.CycleEnded, events.Checked, events.Waiting, events.RunEnded)


class DailySpending:
    """Keeps the ledger in step with one run."""

    def __init__(self, root: Path, run: str, state: RunState) -> None:
        self._ledger = DailyLedger(root, run)
        self._run = run
        self._state = state
        self._declared = 0.0
        self._declared_at = 0.0
        self._in_flight = 0.0

    def day(self, at: float, billing: BillingKind | None = None) -> Day | None:
        """Where the cap on 24 hours stands, or None if it does not hold for this run.

        The default one holds only for a job that is known to spend, and is off for a subscription where `cost` is.
        `billing` is that of the next request, if it is known.
        """
        state, caps = self._state, self._state.caps
        if caps.daily_cost is None or state.started is None:
            return None
        is_relayed = billing is not None or bool(state.started.relayed and not state.started.agent)
        billing = billing or state.billing.latest or self._earlier_billing
        is_real_only = caps.daily_cost_is_default and caps.cost_is_default
        if caps.daily_cost_is_default and billing is None and state.metered_by is None:
            return None
        if is_real_only and billing == "subscription":
            return None
        kinds: tuple[BillingKind, ...] = ("api", "unconfirmed")
        if billing in NOTIONAL and not is_real_only:
            kinds += ("subscription",)
        self._ledger.catch_up(at)
        day = Day(caps.daily_cost, *self._ledger.totals(at, kinds, state.usd.reserve()))
        return day._replace(first_request=0.0) if is_relayed else day  # the relay sizes each request by itself

    def declare(self, record: Record, conversations: Sequence[str]) -> None:
        """Tell the other jobs what a record spends, and what the next requests may take. Call it before the fold."""
        if isinstance(record.event, _NOTHING_IN_FLIGHT):
            self.declare_in_flight(record.at, 0.0)
        for row in self._rows(record, conversations):
            self._add(row)

    def declare_next_request(self, at: float) -> None:
        """Tell the other jobs what the next request may cost, after a time in which this run held no reserve.

        Call it before the day's room is read. Of two jobs that go on at once, at least one then sees the other.
        """
        cycle, reserve = self._state.cycle, self._state.usd.reserve()
        if cycle is None and (day := self.day(at)):
            reserve = reserve or day.first_request
        elif cycle and cycle.ended is None:
            reserve = self._declared  # that covers each conversation at work
        if reserve != self._declared or (reserve and self._is_about_to_lapse(at)):
            self._add(self._row(at, reserve))

    def declare_in_flight(self, at: float, usd: float) -> None:
        """Tell the other jobs what the relay's requests in flight may cost, if that has changed."""
        if usd != self._in_flight:
            self._in_flight = usd
            self._add(self._row(at, self._declared))

    def turn_to_reserve(self) -> AbstractContextManager[bool]:
        return self._ledger.turn_to_reserve()

    @cached_property
    def _earlier_billing(self) -> BillingKind | None:
        """How the job's last request before this run was billed."""
        started = self._state.started
        assert started is not None
        self._ledger.catch_up(self._state.at)
        return self._ledger.billing_of(started.folder, started.name)

    def _rows(self, record: Record, conversations: Sequence[str]) -> Iterator[Spending]:
        event, state = record.event, self._state
        billing, total = state.billing, state.usd.total or 0.0
        if isinstance(event, events.Usage) and (event.usd or event.tokens):
            reserve = state.usd.reserve(conversations)
            if not event.correction and event.source != "relay":
                reserve = max(reserve, (event.next_usd or event.usd or 0) * len(conversations))
            usd = event.usd or 0.0
            row = self._row(record.at, reserve, billing.kind_of(event))
            yield row._replace(
                usd=usd, total=total + usd, model=event.model, tokens=event.tokens, estimated=event.estimated
            )
        elif isinstance(event, events.AgentSeen) and event.billing:
            for was, model, usd in billing.rebilled_by(event):
                yield self._row(record.at, self._declared, was)._replace(usd=-usd, model=model, is_move=True)
                yield self._row(record.at, self._declared, event.billing)._replace(usd=usd, model=model, is_move=True)
        elif isinstance(event, events.Tick) and (self._in_flight or total) and self._is_about_to_lapse(record.at):
            yield self._row(record.at, self._declared)
        elif isinstance(event, events.Waiting | events.RunEnded) and self._declared:
            yield self._row(record.at, 0.0)

    def _is_about_to_lapse(self, at: float) -> bool:
        """A long request, tool call or check must not cost a run its reserve."""
        return at - self._declared_at > RESERVE_LASTS / 2

    def _add(self, row: Spending) -> None:
        self._declared, self._declared_at = row.reserve, row.at
        self._ledger.add(row)

    def _row(self, at: float, reserve: float, billing: BillingKind | None = None) -> Spending:
        started, billing = self._state.started, billing or self._state.billing.latest or "api"
        folder, name = (started.folder, started.name) if started else ("", "")
        total = self._state.usd.total or 0.0
        row = Spending(round(at, 3), self._run, 0.0, total, reserve, billing in NOTIONAL, folder, name)
        return row._replace(unconfirmed=billing == "unconfirmed", in_flight=self._in_flight)
