"""Finds the noise that no pattern knows, by comparing each output with the last one of the same call.

Two outputs tell the same if they are equal word for word, apart from fields that say nothing:

- In a failure: a name made up for the run, or a number that is neither a new low nor a measure of progress.
- In a success: a number that stays between the highest and the lowest that it has been.

If the agent did something new between the two, a changed number is its doing, and so is news.
"""

import re
from collections import OrderedDict
from typing import NamedTuple

_LONGEST = 32 * 1024  # characters of an output that is compared
_REMEMBERED = 64  # calls
_WORD = re.compile(r"(\d++\.\d++(?![^\W_])|[^\W_]++)")
_NUMBER = re.compile(r"\d{1,30}(?:\.\d{1,30})?")
_JOINER = re.compile(r"[-_/.]")
_PROGRESS = re.compile(
    r"%|\d ?(?:/|of) ?\d|\b(?:pass(?:ed|ing)?|ok|done|complete|completed|processed|succeeded|ready|progress"
    r"|(?:row|record|item|file|chunk|epoch)s?|batch(?:es)?|migrated|imported|uploaded|downloaded|copied|written)\b",
    re.IGNORECASE,
)


class _Seen(NamedTuple):
    text: str
    outcome: str
    calls: int  # the different calls made by then
    ranges: dict[int, tuple[float, float]]  # for each number that has changed, by its place: the lowest and highest


class Outputs:
    """The last output of each recent call."""

    def __init__(self) -> None:
        self._by_call: OrderedDict[str, _Seen] = OrderedDict()
        self._last_failure: _Seen | None = None
        self._calls = 0

    def outcome(self, call: str, text: str, digest: str, has_failed: bool) -> str:
        """The digest that stands for this output: that of an earlier one if it tells the same."""
        last = self._by_call.pop(call, None)
        if last is None:
            self._calls += 1
            last = self._last_failure if has_failed else None  # other arguments may give the same error
        if len(text) > _LONGEST:
            return digest
        ranges = dict(last.ranges) if last else {}
        is_same = last is not None and _tell_the_same(last.text, text, ranges, has_failed, last.calls != self._calls)
        seen = _Seen(text, last.outcome if last and is_same else digest, self._calls, ranges)
        self._by_call[call] = seen
        self._last_failure = seen if has_failed else None
        if len(self._by_call) > _REMEMBERED:
            self._by_call.popitem(last=False)
        return seen.outcome


def _tell_the_same(
    old: str, new: str, ranges: dict[int, tuple[float, float]], has_failed: bool, after_work: bool
) -> bool:
    """Compare two outputs, and widen `ranges`."""
    if old == new or (has_failed and sorted(old.splitlines()) == sorted(new.splitlines())):  # jobs in parallel
        return True
    before, after = _WORD.split(old), _WORD.split(new)  # words stand at the odd places
    if before[::2] != after[::2]:
        ranges.clear()
        return False
    changed = [place for place in range(1, len(after), 2) if before[place] != after[place]]
    names = [place for place in changed if has_failed and _is_made_up(before[place], after, place)]
    is_noise = len(changed) <= len(after) // 2 * 2 / 3  # at least a third of the words are the same
    if after_work:  # one changed name may be another test; several are a timestamp
        return is_noise and len(names) == len(changed) > 1
    for place in set(changed).difference(names):
        if not (_NUMBER.fullmatch(before[place]) and _NUMBER.fullmatch(after[place])):
            return False
        was, now = float(before[place]), float(after[place])
        low, high = ranges.get(place, (was, was))
        ranges[place] = (min(low, now), max(high, now))
        may_rise = has_failed and not _PROGRESS.search("".join(after[max(place - 2, 0) : place + 5]))
        if now < low or (now > high and not may_rise):
            is_noise = False
    return is_noise


def _is_made_up(old: str, words: list[str], place: int) -> bool:
    """Whether the word looks like part of an id, or of a file name that is new for each run."""
    new, neighbours = words[place], "".join(words[max(place - 2, 0) : place + 3])
    is_joined = any(_JOINER.fullmatch(words[side]) for side in (place - 1, place + 1))
    if _NUMBER.fullmatch(old) and _NUMBER.fullmatch(new):
        return is_joined and not re.search(r"\d/\d", neighbours)
    if any(map(str.isdigit, old + new)):
        return len(old) > 1 and len(new) > 1
    return is_joined and len(old) == len(new) >= 6
