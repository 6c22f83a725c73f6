"""What differs between two runs of a call although nothing has changed: timestamps, durations and ids."""

import re
from functools import cache

from loopguard.core.escapes import without_escape_codes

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


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    noise = re.compile(rf"\b(?=\w)(?:{'|'.join(_NOISE)})", re.IGNORECASE)
    digests = re.compile(rf"(?:{_DIGEST_LINE}{_FILE_COLUMN}(?:\s++|\Z))++", re.IGNORECASE)
    return noise, digests


def essence(output: str) -> str:
    """The output without its noise: equal for two outputs that tell an agent the same."""
    if len(output) <= _LARGE:
        return _without_noise(output)
    # Noise varies in length, so the ends are cut to size only after it is gone.
    read, kept = _LARGE // 2, _LARGE // 16
    ends = _without_noise(output[:read])[:kept] + _without_noise(output[-read:])[-kept:]
    return ends + output.encode("utf-8", "surrogatepass").translate(None, _HEX_DIGITS + b". ").decode(errors="replace")


def _without_noise(output: str) -> str:
    noise, digests = _patterns()
    text = without_escape_codes(output).strip()
    if not text or digests.fullmatch(text):
        return text
    # Runners pad a line to the terminal's width, so the padding moves with a duration's length.
    return re.sub(r"={4,}", "====", re.sub(r" +\0", "\0", noise.sub("\0", text)))
