"""Mocha: `3 passing (5ms)`, then `1 pending` and `2 failing` if there are any."""

from loopguard.checks.tools.base import Line, N, Tool, on


class Mocha(Tool):
    """Each further line takes the place of the summary so far."""

    name = "mocha"
    _since = 0

    @on(" passing (", rf"  (?P<n>{N}) passing \({N}(?:ms|s|m|h)\)")
    def _passing(self, line: Line) -> None:
        self._since = self.tally.at - 1
        self._so_far = self.summary(int(line["n"]))
        self.tally.add(self._so_far)

    @on((" pending", " failing"), rf"  (?P<n>{N}) (?P<outcome>pending|failing)")
    def _others(self, line: Line) -> None:
        if self.previous and self._since:
            count, so_far = int(line["n"]), self._so_far
            failing = line["outcome"] == "failing"
            self._so_far = so_far._replace(failed=count) if failing else so_far._replace(skipped=count)
            self.tally.add(self._so_far, self._since)

    @on('" hook', r' +(?:\d+\) )?"(?:before|after) (?:all|each)" hook.*:')
    def _hook(self, line: Line) -> None:
        """A hook that fails is counted as failing, and is no test."""
        if self._since and self._so_far.surplus < self._so_far.failed:
            self._so_far = self._so_far._replace(surplus=self._so_far.surplus + 1)
            self.tally.add(self._so_far, self._since)
