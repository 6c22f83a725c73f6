"""Quantities as people read them, and text made fit for a message."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

PATHS_NAMED = 8
CLIPPED = " […cut…] "

# A terminal's escape codes, as ECMA-48 defines them.
_CONTROL_SEQUENCE = r"\[[0-?]*+[ -/]*+[@-~]"  # colour, cursor movement
_STRING = r"[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)"  # a title, a link
_SHORT = r"[ -/]++[0-~]|[0-OQ-WYZ\\`-~]"  # a font, saving the cursor

# Matches whole codes only, so an ESC that is left over marks one that was cut off. `.encode()` gives it for bytes.
ESCAPE_CODE = rf"\x1b(?:{_CONTROL_SEQUENCE}|{_STRING}|{_SHORT})"


def duration(seconds: float) -> str:
    """`0.4s`, `12s`, `3m12s`, `1h30m`, `7d`: the two largest units."""
    if seconds < 9.95:
        return f"{round(seconds, 2 if seconds < 1 else 1):g}s"
    whole = round(seconds)
    for large, large_unit, small, small_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= large:
            rest = whole % large // small
            return f"{whole // large}{large_unit}" + (f"{rest}{small_unit}" if rest else "")
    return f"{whole}s"


def size(count: float) -> str:
    """`512M`, `1.2G`: binary units, as in the settings."""
    for unit in "BKMGT":
        if count < 1024 or unit == "T":
            break
        count /= 1024
    return f"{round(count, 1) if count < 100 else round(count):g}{unit}"


def dollars(usd: float) -> str:
    """`$0.84`. A sum under a cent keeps its digits, so that it never reads as free."""
    return f"${usd:.2f}" if usd == 0 or usd >= 0.01 else f"${max(usd, 0.0001):.4f}"


def number(value: float) -> str:
    """A measure: whole numbers without a point."""
    return str(int(value)) if value == int(value) and abs(value) < 1e15 else f"{value:.10g}"


def quantity(value: float, unit: str | None) -> str:
    """A measure with what it counts: `27% coverage`, `3 problems`, `41 tests passing`."""
    if unit == "coverage":
        return f"{number(value)}% coverage"
    if unit not in ("problems", "items", "tests"):
        return number(value)
    counted = f"{number(value)} {unit.removesuffix('s') if value == 1 else unit}"
    return f"{counted} passing" if unit == "tests" else counted


def plural(count: int, noun: str) -> str:
    """`1 cycle`, `3 cycles`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def series(measures: Iterable[float | None]) -> str:
    """`20 → 43 → ? → 63`, where `?` could not be measured."""
    return " → ".join("?" if measure is None else number(measure) for measure in measures)


def last_lines(output: str, count: int, width: int) -> list[str]:
    """The end of a command's output, without its blank lines."""
    return [shorten(line, width) for line in output.splitlines() if line.strip()][-count:]


def shorten(text: str, limit: int) -> str:
    """The text on one line of at most `limit` characters."""
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit and not text[limit * 8 :].strip() else line[: limit - 1] + "…"


def last_line(text: str) -> str:
    return shorten(text.rstrip().rpartition("\n")[2], 200)


def without_escape_codes(text: str) -> str:
    return re.sub(ESCAPE_CODE, "", text) if "\x1b" in text else text


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON or, where it has none, as Python shows it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError):
        return repr(value)


def said_in(result: Mapping[str, object], *keys: str) -> str:
    """Some fields of an agent's result as one text. A list has a line for each entry."""
    values = (result.get(key) or "" for key in keys)
    texts = ("\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value) for value in values)
    return " — ".join(filter(None, map(str.strip, texts)))


def clip(text: str, size: int) -> str:
    """At most `size` characters. The middle goes, since the ends say what was asked and how it came out."""
    if len(text) <= size:
        return text
    half = (size - len(CLIPPED)) // 2
    return text[:half] + CLIPPED + text[-half:]


def percent(share: float) -> str:
    """`80%`, `41.5%`."""
    return f"{round(share * 100, 1):g}%"


def cycle_name(number: int) -> str:
    """`cycle 3`, or `the baseline` for 0."""
    return f"cycle {number}" if number else "the baseline"


def cut_to_bytes(text: str, limit: int, *, keep_end: bool = False) -> str:
    """The text's start or end, in at most `limit` bytes. An ellipsis shows a cut, to the reader and to the mask."""
    data, room = text.encode(errors="replace"), limit - len("…".encode())
    if len(data) <= limit:
        return data.decode()
    if room <= 0:
        return ""
    return f"…{data[-room:].decode(errors='ignore')}" if keep_end else f"{data[:room].decode(errors='ignore')}…"


def first_few(names: Sequence[str], count: int = 0, *, most: int = PATHS_NAMED) -> str:
    """`a, b and 3 more`. `count` is how many there are, if `names` is only the first of them."""
    named = [shorten(name, 200) for name in names[:most]]
    more = (count or len(names)) - len(named)
    return f"{', '.join(named)} and {more:,} more" if more > 0 else ", ".join(named)


def with_reasons(reasons: dict[str, str]) -> str:
    """The first few paths, each with why it was passed over."""
    return first_few([f"{path} ({why})" for path, why in reasons.items()])
