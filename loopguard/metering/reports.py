"""Counts once what both the relay and the program itself report, through the library or `LOOPGUARD_EVENTS`.

A report carries no request's id, so it is matched by its size. One that matches nothing is spending that the relay did
not see, such as another provider's, and counts in full. A request whose model has no listed price waits for the
program's own price.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from loopguard.core.events import Action, AgentEvent, Blind, Usage
from loopguard.metering.meter import no_price, total

_REMEMBERED = 1_000
_PRICE_TOLERANCE = 0.25  # a program that reports only dollars has a price list of its own


class Reports:
    """What each side has told of one command, and the other has not."""

    def __init__(self, self_priced: Iterable[str | None] = ()) -> None:
        self.unpriced: list[Usage] = []
        self.self_priced = set(self_priced)  # the models for which the program has given a price
        self._requests: deque[Usage] = deque(maxlen=_REMEMBERED)
        self._sum = Usage()  # of all unreported requests, for a program that reports once at its end
        self._results: deque[Action] = deque(maxlen=_REMEMBERED)
        self._reported_actions = 0

    def take_request(self, usage: Usage) -> list[Usage]:
        """A request that the relay saw, unless it must wait for a price."""
        if usage.usd is None:
            self.unpriced.append(usage)
            return []
        return [self._remember(usage)]

    def take_result(self, action: Action) -> list[Action]:
        """A tool's result that the relay saw, unless the program has reported that step."""
        if self._reported_actions:
            self._reported_actions -= 1
            return []
        self._results.append(action._replace(output=""))
        return [action]

    def news_in(self, others: Iterable[AgentEvent]) -> Iterator[AgentEvent]:
        """The events from elsewhere, without the reports of what the relay has counted."""
        was_duplicate = False
        for item in others:
            if isinstance(item, Usage) and item.source == "report":
                priced = self._price_by(item)
                was_duplicate = priced is None and self._was_counted(item)
                if not was_duplicate:
                    yield priced or item
            elif isinstance(item, Action) and item.reported:
                if self._is_new_action(item):
                    yield item
            elif not (was_duplicate and isinstance(item, Blind) and item.what == "price"):
                yield item

    def give_up_on_prices(self) -> list[AgentEvent]:
        """Count the requests that have no price, and that the program has not priced either."""
        unpriced, self.unpriced = self.unpriced, []
        return [event for usage in unpriced for event in self.with_complaint(self._remember(usage))]

    def with_complaint(self, usage: Usage) -> list[AgentEvent]:
        """A request, and the complaint if nobody has a price for its model."""
        return [usage] if usage.usd is not None or usage.model in self.self_priced else [usage, no_price(usage.model)]

    def _remember(self, usage: Usage) -> Usage:
        self._requests.append(usage)
        self._sum = total(self._sum, usage)
        return usage

    def _price_by(self, report: Usage) -> Usage | None:
        usage = next((usage for usage in self.unpriced if not report.tokens or _is_same(report, usage)), None)
        if usage is None:
            return None
        self.unpriced.remove(usage)
        if report.usd is not None:
            self.self_priced.add(usage.model)
        return usage._replace(usd=report.usd, source="report")  # with no reserve, it must size the next request

    def _was_counted(self, report: Usage) -> bool:
        """Whether the relay has counted this usage. A counted request matches one report at most."""
        if match := next((usage for usage in reversed(self._requests) if _is_same(report, usage)), None):
            self._requests.remove(match)
        elif _is_same(report, self._sum):
            self._requests.clear()
        else:
            return False
        self._sum = total(*self._requests)
        return True

    def _is_new_action(self, report: Action) -> bool:
        for seen in self._results:
            if (seen.tool, seen.args) == (report.tool, report.args):
                self._results.remove(seen)
                return False
        self._reported_actions += 1
        return True


def _is_same(report: Usage, counted: Usage) -> bool:
    """Whether a report is of this request. Programs differ in whether their input holds the cached tokens."""
    if report.tokens:
        prompt = counted.tokens - counted.output_tokens
        is_same_prompt = report.input_tokens == 0 or counted.input_tokens <= report.input_tokens <= prompt
        return report.tokens == counted.tokens or (is_same_prompt and 0 < report.output_tokens == counted.output_tokens)
    if not report.usd or not counted.usd:
        return False
    return abs(report.usd - counted.usd) <= _PRICE_TOLERANCE * counted.usd
