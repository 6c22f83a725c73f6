"""Which of the summaries in an output count.

A command may run several suites, whose summaries add up, and a test may print what looks like a summary, which must
not. Three rules tell them apart:

- A run spans from its opening to its summary, and whatever was counted inside that span is dropped.
- An opening that announces a number of tests stays open until a summary with that many comes.
- A summary with neither an opening nor the lines that its runner prints around it is unconfirmed. It counts
  only if nothing else does.
"""

from collections import deque
from dataclasses import dataclass

from loopguard.checks.findings import Coverage, Problems, Summary, added

MAX_OPENINGS = 32
MAX_FAILING = 200
MAX_ENTRIES = 1024  # summaries. Past this the older half is added up, and can then only be dropped as a whole


@dataclass
class Opening:
    """Where a run began, and how many tests it announced."""

    runner: str
    at: int
    expected: int | None
    has_summary: bool = False


class Tally:
    """What the tools reported in one stream of lines."""

    def __init__(self) -> None:
        self.at = 0  # where the current line starts
        self.unconfirmed: Summary | None = None
        self.line_has_no_count = False  # the current line is a runner's, and its numbers count no tests
        self.problems: dict[str, Problems] = {}
        self.coverage: Coverage | None = None
        self.failure_line: str | None = None  # these five are as in `Findings`
        self.uncounted = False
        self.missing: str | None = None
        self.crash: str | None = None
        self.failing: set[str] = set()
        self._openings: deque[Opening] = deque(maxlen=MAX_OPENINGS)
        self._entries: list[tuple[int, Summary]] = []

    def note_failing(self, kind: str, name: str) -> None:
        if len(self.failing) < MAX_FAILING:
            self.failing.add(f"{kind} {name.rpartition('/')[2] if kind == 'file' else name}"[:200])

    def open(self, runner: str, expected: int | None = None) -> Opening:
        """A run begins at the current line."""
        self._openings.append(Opening(runner, self.at, expected))
        return self._openings[-1]

    def close(self, summary: Summary, *, total: int | None = None, is_confirmed: bool = False) -> None:
        """Count a summary of `total` tests for the opening that it fits.

        With no opening it is unconfirmed, unless the caller has seen the runner's usual lines around it.
        """
        if total is None:
            total = summary.run + summary.skipped
        ours = [opening for opening in reversed(self._openings) if opening.runner == summary.runner]
        waiting = [opening for opening in ours if not opening.has_summary]
        fitting = (opening for opening in waiting + ours[:1] if opening.expected in (None, total))
        if opening := next(fitting, None):
            opening.has_summary = True
            self.add(summary, since=opening.at)
        elif waiting:
            self.add(summary, since=waiting[0].at)
        elif is_confirmed:
            self.add(summary)
        else:
            self.unconfirmed = summary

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
        return [summary for _, summary in self._entries]
