"""Read one number from a line that a check printed."""

import math
import re

LONGEST_LINE = 1000
_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
_NUMBER = rf"[-+−]?(?:{_THOUSANDS}(?!\d)|\d+(?:[.,]\d+|\.(?=[eE][-+]?\d))?|\.\d+)(?:[eE][-+]?\d+)?"
# Digits inside a name (p95, utf-8, v1.2) are no number; a unit may follow (120ms); a total may follow (41/48).
_IN_PROSE = rf"(?<![\w.])(?<![^\W\d]-)((?>{_NUMBER}))(?: ?/ ?(?>{_NUMBER}))?"
_NOT_ONE_NUMBER = r"\d[.,]\d+\.\d+\.\d|\d\.\d+[.,]\d|\b0x[0-9a-fA-F]"  # versions, addresses, hexadecimal
_SHELLS_ERROR = r"(?:\S*/)?\w*sh: (?:line )?\d+: "  # in a pipeline, which may still exit 0
_WARNING = r"(?i:(?:npm )?(?:warn|warning|notice)\b)|.*[a-z]Warning: |\(Use `node --trace"


def closing_number(text: str) -> float | None:
    """The bare number that ends a text. Warnings may follow it, since stderr is in the text too."""
    lines = text.splitlines()
    while lines and (number := bare_number(lines[-1].strip())) is None:
        last = lines.pop()
        quotes_a_warnings_source = last.startswith("  ") and lines and re.match(_WARNING, lines[-1])
        if last.strip() and not quotes_a_warnings_source and not re.match(_WARNING, last):
            return None
    return number if lines else None


def bare_number(line: str) -> float | None:
    """The value of a line that is a number and nothing else."""
    if len(line) > LONGEST_LINE:
        return None
    return _value(line) if line.isdecimal() or re.fullmatch(_NUMBER, line) else None


def only_number(line: str) -> float | None:
    """The number in a line that holds exactly one. `41/48` is one number, 41."""
    if len(line) > LONGEST_LINE or re.search(_NOT_ONE_NUMBER, line) or re.match(_SHELLS_ERROR, line):
        return None
    found = re.findall(_IN_PROSE, line)
    return _value(found[0]) if len(found) == 1 else None


def _value(text: str) -> float | None:
    text = text.replace("−", "-")
    if "," in text:
        text = text.replace(",", "" if re.fullmatch(_THOUSANDS, text.lstrip("+-")) else ".")
    try:
        value = float(text)
    except ValueError:
        return None
    if not math.isfinite(value):
        return None
    return int(text) if text.lstrip("+-").isdecimal() else value
