"""Counts once what both the relay and the program itself report, through the library or `LOOPGUARD_EVENTS`.

A report carries no request's id, so it is matched by its size. One that matches nothing is spending that the relay did
not see, such as another provider's, and counts in full.
"""

from collections import deque

from loopguard.core.events import Action, Usage
from loopguard.metering.meter import total

_REMEMBERED = 1_000
_PRICE_TOLERANCE = 0.25  # a program that reports only dollars has a price list of its own


class Reports:
    """What each side has told of one cycle, and the other has not."""

    def __init__(self) -> None:
        self._requests: deque[Usage] = deque(maxlen=_REMEMBERED)
        self._sum = Usage()  # of all unreported requests, for a program that reports once at its end
        self._results: deque[Action] = deque(maxlen=_REMEMBERED)
        self._reported_actions = 0

    def add_request(self, usage: Usage) -> None:
        """Note a request that the relay has counted."""
        self._requests.append(usage)
        self._sum = total(self._sum, usage)

    def was_counted(self, report: Usage) -> bool:
        """Whether the relay has counted what a program reports. Each request answers for one report."""
        if match := next((usage for usage in reversed(self._requests) if is_same(report, usage)), None):
            self._requests.remove(match)
            self._sum = total(*self._requests)
            return True
        if is_same(report, self._sum):
            self._requests.clear()
            self._sum = Usage()
            return True
        return False

    def is_new_result(self, action: Action) -> bool:
        """Whether a tool's result that the relay saw is a step that the program has not reported."""
        if self._reported_actions:
            self._reported_actions -= 1
            return False
        self._results.append(action._replace(output=""))
        return True

    def is_new_action(self, report: Action) -> bool:
        """Whether an action that the program reports is one whose result the relay has not seen."""
        if match := next(
            (seen for seen in self._results if (seen.tool, seen.args) == (report.tool, report.args)), None
        ):
            self._results.remove(match)
            return False
        self._reported_actions += 1
        return True


def is_same(report: Usage, counted: Usage) -> bool:
    """Whether a report is of this request. Programs differ in whether their input holds the cached tokens."""
    if report.tokens:
        prompt = counted.tokens - counted.output_tokens
        is_same_prompt = report.input_tokens == 0 or counted.input_tokens <= report.input_tokens <= prompt
        return report.tokens == counted.tokens or (is_same_prompt and 0 < report.output_tokens == counted.output_tokens)
    if not report.usd or not counted.usd:
        return False
    return abs(report.usd - counted.usd) <= _PRICE_TOLERANCE * counted.usd
