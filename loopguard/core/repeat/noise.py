"""What differs between two runs of a call although nothing has changed.

`essence` removes the noise that patterns know: timestamps, durations and ids. `Outputs` finds the rest, by comparing
each output with the last one of the same call.

Two outputs tell the same if they are equal word for word, apart from fields that say nothing:

- In a failure: a name made up for the run, or a number that is neither a new low nor a measure of progress.
- In a success: a number that stays between the highest and the lowest that it has been.

If the agent did something new between the two, a changed number is its doing, and so is news.
"""

import re
from collections import OrderedDict
from typing import NamedTuple

from loopguard.core.words import without_escape_codes

_LARGE = 256 * 1024  # characters; past this, only the two ends are read closely
_HEX_DIGITS = b"0123456789abcdef"

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_EPOCH = r"(?:1[5-9]|2[01])\d{8}(?:\.\d{1,9}|(?:\d{3}){0,3})\b"
_CLOCK = r"[0-2]?\d:[0-5]\d:[0-6]\d(?:[.,]\d{1,9})?(?: ?[ap]m\b)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_SPAN = r"\d{1,12}(?:[.,]\d{1,18})? ?(?:[nuµμm]?s|(?:nano|micro|milli)?sec(?:ond)?s?|min(?:ute)?s?|hours?)\b"
_ASSIGNED = r"""["']?[ \t]{0,8}[:=#]?[ \t]{0,8}["']?"""

# Each of these begins a word. Every repetition is bounded, which keeps the search linear.
_NOISE = (
    _UUID,
    rf"\d{{4}}[-/]\d\d[-/]\d\d[t _]{_CLOCK}z?",
    r"\d{4}-\d\d-\d\d[t ]\d\d:\d\d|20\d{6}[t_-]\d{6}z?",
    rf"{_WEEKDAY}(?:{_MONTH} {{1,2}}\d\d?|\d\d?[ /]{_MONTH}[ /]\d{{4}})[ :](?:{_CLOCK}|\d\d:\d\d)",
    rf"(?<![\w.]:)(?<!\.){_CLOCK}(?!:?\d)",  # not the line and column in a.py:10:20:30
    rf"(?<!\.){_EPOCH}",
    rf"(?<!\.)(?:\d{{1,4}}h ?)?(?:\d{{1,4}}m ?)?{_SPAN}",
    r"(?:(?:wall|real|total|run|cpu)[_ ]?)?(?:duration|elapsed|took|latency|time|timestamp)"
    rf"(?:_?(?:[num]?s|sec|seconds|millis))?{_ASSIGNED}\d[\d.:]{{0,30}}(?: ?[a-zµ]{{1,2}}\b|{_SPAN})?",
    r"(?:[a-z]{1,20}[_-]|request|trace|span|session|correlation|run|job|call)?(?:id|p?pid|tid|uuid|nonce|seed)\b"
    rf"{_ASSIGNED}(?:[\w-]{{0,64}}\d[\w-]{{0,64}}|[a-f]{{6,64}}\b)",
    r"process \d{2,8}\b|node:\d{2,8}(?=\))",
    r"(?:req|msg|toolu|call|resp|chatcmpl|trace|sess)[_-](?=[a-z]{0,40}\d|(?-i:[a-z]{0,40}[A-Z]))[a-z0-9]{6,64}\b",
    r"0x[0-9a-f]{9,16}\b|at 0x[0-9a-f]{4,16}\b",  # addresses; shorter numbers are values
    r"(?=\d{0,63}[a-f])(?=[a-f]{0,63}\d)(?<!\.)[0-9a-f]{7,128}\b",
    r"(?<=/)(?:tmp\.?[a-z0-9_]{6,10}\b|pytest-\d{1,6}|go-build\d{1,12})",
)
# A line as sha256sum, `git rev-parse` or uuidgen prints it.
_DIGEST_LINE = rf"(?!{_EPOCH})(?:\w{{2,8}}[:_-]|\w{{2,8}} ?\(.{{1,300}}\) ?= )?(?:{_UUID}|[0-9a-f]{{7,128}})"
_FILE_COLUMN = r"(?:(?: [ *]|\t).*+)?"
_ANY_NOISE = rf"(?i)\b(?=\w)(?:{'|'.join(_NOISE)})"
_ONLY_DIGESTS = rf"(?i)(?>{_DIGEST_LINE}{_FILE_COLUMN}(?:\s++|\Z))++"  # there the digests are the answer, and no noise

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


def essence(output: str) -> str:
    """The output without its noise: equal for two outputs that tell an agent the same."""
    if len(output) <= _LARGE:
        return _without_noise(output)
    # Noise varies in length, so the ends are cut to size only after it is gone.
    read, kept = _LARGE // 2, _LARGE // 16
    ends = _without_noise(output[:read])[:kept] + _without_noise(output[-read:])[-kept:]
    return ends + output.encode("utf-8", "surrogatepass").translate(None, _HEX_DIGITS + b". ").decode(errors="replace")


def _without_noise(output: str) -> str:
    text = without_escape_codes(output).strip()
    if not text or re.fullmatch(_ONLY_DIGESTS, text):
        return text
    text = re.sub(_ANY_NOISE, "\0", text)
    # Runners pad a line to the terminal's width, so the padding moves with a duration's length.
    return re.sub(r"={4,}", "====", re.sub(r" +\0", "\0", text))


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
