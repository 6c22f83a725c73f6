"""Tests by name, and which of those in one run are not seen passing in another."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

# "broken" has failed, but may stand for a file or a hook that did not work, and so be gone once that is mended.
Verdict = Literal["passed", "skipped", "broken", "failed"]
ByName = dict[str, Verdict]

FAILING: tuple[Verdict, ...] = ("broken", "failed")
_IN = " › "  # between a test's file, class or package, and its own name
_BEST_FIRST = ("passed", "skipped", *FAILING)


@dataclass
class Tested:
    """What one check showed of the tests of `done`, or else of `progress`. A job stores it."""

    by_name: ByName = field(default_factory=dict)
    ran: int | None = None
    is_red: bool = False  # tests failed, or the check failed before it counted any
    is_whole: bool = True  # no test was out of sight, in a file that did not load or behind a build that failed
    files: dict[str, str] = field(default_factory=dict)  # by name, where a report says which file holds the test
    skips: dict[str, str] = field(default_factory=dict)  # by name, a line with a report's reason and then its details
    other_stages: list[str] = field(default_factory=list)  # the stages of the command that ran and showed no test
    no_names: str | None = None  # that the runner gave only counts, and what would give names

    def that(self, *verdicts: Verdict) -> list[str]:
        """The names of the tests that ended in one of these ways."""
        return [name for name, verdict in self.by_name.items() if verdict in verdicts]


def joined(group: str, test: str) -> str:
    return _IN.join(dict.fromkeys(filter(None, (group, test))))


def group_of(name: str) -> str:
    return name.partition(_IN)[0]


def worst(*verdicts: Verdict) -> Verdict:
    """The verdict on a name that several tests share."""
    return max(verdicts, key=_BEST_FIRST.index)


def failing(tests: ByName) -> ByName:
    return {name: verdict for name, verdict in tests.items() if verdict in FAILING}


def not_passing(required: ByName, run: ByName) -> ByName:
    """The tests that ran in `required`, and that `run` does not show passing under the same name."""
    return {name: verdict for name, verdict in required.items() if verdict != "skipped" and run.get(name) != "passed"}


def unexplained(lost: ByName, before: ByName, run: ByName, rerun: ByName | None = None) -> ByName:
    """Of the tests `lost` since `before`, those that no new name in `run` stands for.

    Both ran the same test files, so a name can change only with the code or by chance: a test inside the code has
    moved, or a parameter comes from the code or is random. A `rerun` of the same files shows which names are random.
    """
    new = {name for name, verdict in run.items() if verdict == "passed" and name not in before}
    absent = {name: verdict for name, verdict in lost.items() if name not in run}
    explained = _mended([name for name, verdict in absent.items() if verdict == "broken"], run)

    def pair(old: Iterable[str], candidates: Iterable[str], key: Callable[[str], str]) -> None:
        spare = Counter(map(key, candidates))
        for name in old:
            if name not in explained and spare[key(name)] > 0:
                spare[key(name)] -= 1
                explained.add(name)

    pair(absent, new, _own_name)
    pair((name for name, verdict in absent.items() if verdict == "passed"), new, _without_parameters)
    if rerun:
        pair(absent, new.difference(rerun), lambda name: name.rpartition(_IN)[0])
    return {name: verdict for name, verdict in lost.items() if name not in explained}


def added(before: ByName, run: ByName) -> list[str]:
    """The tests that pass in `run`, and are none of those `before`, also not in another place or with another id."""
    new: ByName = {name: verdict for name, verdict in run.items() if verdict == "passed" and name not in before}
    return list(unexplained(new, run, dict.fromkeys(before, "passed")))


def behind_broken(before: ByName, run: ByName) -> set[str]:
    """The tests in `run` that `before` does not show, since their file or class did not load."""
    broken = {group_of(name) for name, verdict in before.items() if verdict == "broken" and name not in run}
    return {name for name in run if broken and name not in before and not broken.isdisjoint(_groups_around(name))}


def _mended(broken: list[str], run: ByName) -> set[str]:
    """Of these files and hooks, those with a test that passes in `run`.

    A file may hold no test, and a hook's name need not tell its tests. Then `run` must show some test passing.
    """
    if not broken or "passed" not in run.values():
        return set()
    shown = {group for name in run for group in _groups_around(name)}
    passing = {group for name, verdict in run.items() if verdict == "passed" for group in _groups_around(name)}
    return {name for name in broken if group_of(name) in passing or group_of(name) not in shown}


def _groups_around(name: str) -> list[str]:
    """`tests`, `tests.test_a` and `tests.test_a.Class`, for a test of that class."""
    group = group_of(name)
    return [group[: word.end()] for word in re.finditer(r"\w+", group)] + [group]


def _own_name(name: str) -> str:
    return name.rpartition(_IN)[2].rpartition("::")[2]


def _without_parameters(name: str) -> str:
    return re.sub(r"[\[(].*|\d+", "", name)
