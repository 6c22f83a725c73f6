"""How often the cost cap is passed on real conversations, and how much of it they use.

    reserve.py REQUESTS.jsonl.gz

Each line is one conversation: a list of requests, each `[model, input, cache_read, cache_write, output]`. The rule's
constants were chosen on the even lines, so the odd ones are reported apart.
"""

import gzip
import json
import statistics
import sys

from loopguard.core import events
from loopguard.core.caps import Caps
from loopguard.core.guards import Moment, cut_now
from loopguard.core.state import RunState
from loopguard.metering.meter import Meter

CAPS = range(2, 21)
LARGE_CAP = 5


def priced(line: bytes, meter: Meter) -> list[events.Usage]:
    """A conversation's requests, as the meter reports them."""
    requests = (
        events.Usage(None, fresh, output, read, written, model)
        for model, fresh, read, written, output in json.loads(line)
    )
    return [event for usage in requests for event in meter.charge(None, usage) if isinstance(event, events.Usage)]


def spent_under(cap: float, requests: list[events.Usage]) -> float:
    """The dollars spent when the cap cuts the cycle."""
    state = RunState()
    start = events.RunStarted("bench", "", "", [], Caps(cost=cap)._asdict())
    for event in (start, events.CycleStarted(1), *requests):
        state.apply(events.Record(event, 0.0, 0.0))
        if cut_now(state, Moment()):
            break
    return state.usd.total or 0.0


def report(title: str, conversations: list[list[events.Usage]]) -> None:
    """One line, over each pair of a conversation and a cap that it would pass unguarded."""
    cases = [
        (cap, spent_under(cap, requests) / cap)
        for requests in conversations
        for cap in CAPS
        if sum(usage.usd or 0 for usage in requests) > cap
    ]
    passed = sum(share > 1 for _, share in cases)
    large = statistics.median(share for cap, share in cases if cap >= LARGE_CAP)
    by_cap = {at: statistics.median(share for cap, share in cases if cap == at) for at in (CAPS[0], LARGE_CAP)}
    print(
        f"{title}: {passed} of {len(cases)} passed; median use {large:.0%} of caps from ${LARGE_CAP}, "
        + ", ".join(f"{share:.0%} of ${cap}" for cap, share in by_cap.items())
    )


def main() -> None:
    """Print the figures."""
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    meter = Meter({})
    with gzip.open(sys.argv[1]) as file:
        conversations = [priced(line, meter) for line in file]
    report("even lines", conversations[::2])
    report("odd lines, held out", conversations[1::2])


if __name__ == "__main__":
    main()
