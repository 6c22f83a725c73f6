"""Which of the summaries in an output count.

A command may run several suites, whose summaries add up, and a test may print what looks like a summary, which must
not. Three rules tell them apart:

- A run spans from its opening to its summary, and whatever was counted inside that span is dropped.
- An opening that announces a number of tests stays open until a summary with that many comes.
- A summary with neither an opening nor the lines that its runner prints around it counts only if nothing else does.
"""

from collections import deque

from loopguard.checks.findings import Coverage, Problems, Summary, added

MAX_OPENINGS = 32
MAX_CULPRITS = 200
MAX_ENTRIES = 1024  # past this the older half is added up, which only a span that starts among them can notice


class Opening:
    """Where a run began, and how many tests it announced."""

    def __init__(self, runner: str, at: int, expected: int | None) -> None:
        self.runner = runner
        self.at = at
        self.expected = expected
        self.settled = False


class Tally:
    """What the tools reported in one stream of lines."""

    def __init__(self) -> None:
        self.at = 0  # where the current line starts
        self.lone: Summary | None = None
        self.countless = False  # the current line is a runner's, and its numbers count no tests
        self.problems: dict[str, Problems] = {}
        self.coverage: Coverage | None = None
        self.failure: str | None = None  # these four are as in `Findings`
        self.uncounted = False
        self.missing: str | None = None
        self.crash: str | None = None
        self.culprits: set[str] = set()
        self._openings: deque[Opening] = deque(maxlen=MAX_OPENINGS)
        self._entries: list[tuple[int, Summary]] = []

    def blame(self, kind: str, name: str) -> None:
        """Note a failing test, or a file with problems."""
        if len(self.culprits) < MAX_CULPRITS:
            self.culprits.add(f"{kind} {name.rpartition('/')[2] if kind == 'file' else name}"[:200])

    def open(self, runner: str, expected: int | None = None) -> Opening:
        """A run begins at the current line."""
        self._openings.append(Opening(runner, self.at, expected))
        return self._openings[-1]

    def close(self, summary: Summary, *, total: int | None = None, framed: bool = False) -> None:
        """A summary of `total` tests, for the opening that it fits. A `framed` one counts even without any."""
        if total is None:
            total = summary.run + summary.skipped
        ours = [opening for opening in reversed(self._openings) if opening.runner == summary.runner]
        unsettled = [opening for opening in ours if not opening.settled]
        fitting = (opening for opening in unsettled + ours[:1] if opening.expected in (None, total))
        if opening := next(fitting, None):
            opening.settled = True
            self.add(summary, since=opening.at)
        elif unsettled:
            self.add(summary, since=unsettled[0].at)
        elif framed:
            self.add(summary)
        else:
            self.lone = summary

    def add(self, summary: Summary, since: int | None = None) -> None:
        """Count a summary in the place of all that came after `since`."""
        entries = self._entries
        if since is not None:
            while entries and entries[-1][0] > since:
                entries.pop()
            while self._openings and self._openings[-1].at > since:
                self._openings.pop()
        entries.append((self.at, summary))
        if len(entries) > MAX_ENTRIES:
            older = entries[: MAX_ENTRIES // 2]
            entries[: len(older)] = [(older[-1][0], added(summary for _, summary in older))]

    def summaries(self) -> list[Summary]:
        """Those that count, the lone one aside."""
        return [summary for _, summary in self._entries]
