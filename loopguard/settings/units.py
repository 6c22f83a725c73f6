"""Numbers with units, as people type them, and the exact spelling that reads back the same.

A parser raises `Unreadable` with the cause alone; its caller knows the key, the place and the usual form.
"""

import math
import re
from decimal import Decimal

MAX_LENGTH = 400  # characters; room for any float written out in full
MAX_SECONDS = 3650 * 86400
MAX_AMOUNT = 2**60

NUMBER = r"(?:[0-9]+(?:_[0-9]+)*(?:[.,][0-9]+)*|[.,][0-9]+)"

_SECONDS_IN = {
    name: Decimal(seconds)
    for seconds, names in {
        "0.001": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds seg segs segundo segundos",
        "60": "m min mins minute minutes minuto minutos",
        "3600": "h hr hrs hs hour hours hora horas",
        "86400": "d day days dia dias",
        "604800": "w week weeks semana semanas",
    }.items()
    for name in names.split()
}
_BYTES_IN = {"b": 1, "byte": 1, "bytes": 1} | {
    name: 1024**power
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera"), start=1)
    for name in (*(prefix[0] + end for end in ("", "b", "i", "ib")), *(prefix + end for end in ("", "s", "bytes")))
}
_TOKENS_IN = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_DOLLAR_MARKS = frozenset({"", "$", "us$", "u$", "u$s", "usd", "dollar", "dollars", "dólar", "dólares", "dolares"})

Raw = str | int | float


class Unreadable(ValueError):
    """A value that cannot be used; the text says why, and may be empty where the usual form says it all."""


def duration(raw: Raw) -> float:
    """Seconds from `90`, `.5`, `20 min`, `1h30m` or `1,5h`."""
    text = _unsigned(raw)
    if re.fullmatch(NUMBER, text):
        return _seconds(_decimal(text))
    if match := re.fullmatch(r"([0-9]*\.?[0-9]+e[-+]?[0-9]{1,5})([smhd]?)", text):  # as GNU timeout takes it
        return _seconds(Decimal(match[1]) * _SECONDS_IN[match[2] or "s"])
    part = rf"({NUMBER}) ?([^\W\d_]+) ?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise Unreadable("its last number has no unit" if re.fullmatch(f"(?:{part})+{NUMBER}", text) else "")
    parts = [(_decimal(amount), _unit(unit, _SECONDS_IN)) for amount, unit in re.findall(part, text)]
    if len({unit for _, unit in parts}) < len(parts):
        raise Unreadable("it has the same unit twice")
    return _seconds(sum((amount * unit for amount, unit in parts), Decimal()))


def size(raw: Raw) -> int:
    """Bytes from `8G`, `8 GB` or `512MiB`, all binary as in systemd."""
    amount, unit = _amount_and_unit(raw)
    if amount and not unit:
        raise Unreadable("a size needs a unit")
    return int(_bounded(amount * _unit(unit or "b", _BYTES_IN)))


def count(raw: Raw) -> int:
    """A whole number. `1.000` is refused, since it is one to some and a thousand to others."""
    text = _unsigned(raw)
    if not re.fullmatch(NUMBER, text):
        raise Unreadable("")
    if "." in text or "," in text:
        raise Unreadable("it must be a whole number, with no point or comma")
    return int(_bounded(_decimal(text)))


def tokens(raw: Raw) -> int:
    """A count that may end in `k`, `M` or `B`."""
    amount, unit = _amount_and_unit(raw)
    if not unit:
        return count(raw)
    total = amount * _unit(unit, _TOKENS_IN)
    if total != int(total):
        raise Unreadable("it must come to a whole number")
    return int(_bounded(total))


def money(raw: Raw) -> float:
    """US dollars from `5`, `$5` or `US$ 5,00`."""
    match = re.fullmatch(rf"([^0-9.,]*)({NUMBER})([^0-9.,]*)", _unsigned(raw))
    if not match:
        raise Unreadable("")
    marks = {match[1].strip(), match[3].strip()}
    if any("-" in mark for mark in marks):
        raise Unreadable("it is negative")
    if not marks <= _DOLLAR_MARKS:
        raise Unreadable("only an amount of US dollars can be read")
    if marks != {""}:
        refuse_thousands(match[2], ".")
    return float(_bounded(_decimal(match[2])))


def share(raw: Raw) -> float:
    """A part of the whole from `80%`, `80` or `0.8`."""
    text = _tidy(raw)
    amount = number(text.removesuffix("%").strip())
    if amount == 1 and not text.endswith("%"):
        raise Unreadable("1 could be 1% or all of it")
    part = amount / 100 if text.endswith("%") or amount > 1 else amount
    if part > 1:
        raise Unreadable("it is more than 100%")
    return round(part, 10)


def spell_share(part: float) -> str:
    """`80%`."""
    return f"{plain(round(part * 100, 8))}%"


def number(raw: Raw) -> float:
    """A plain number of either sign."""
    text = _tidy(raw)
    digits = text[1:] if text.startswith(("-", "+")) else text
    if not re.fullmatch(NUMBER, digits):
        raise Unreadable("")
    amount = float(_bounded(_decimal(digits)))
    return -amount if text.startswith("-") else amount


def refuse_thousands(digits: str, mark: str) -> None:
    """Refuse a number such as `1,500`, whose mark may be a decimal one or a thousands one."""
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}", digits):
        small = plain(float(digits.replace(",", ".")))
        raise Unreadable(f"{digits} could mean {small} or {digits.replace(mark, '')}")


def plain(amount: float) -> str:
    """The shortest exact spelling of a number, with no exponent."""
    text = format(Decimal(repr(amount)), "f")
    return text.removesuffix(".0")


def spell_duration(seconds: float) -> str:
    """`5400.0` as `1h30m`."""
    if seconds != int(seconds) or not seconds:
        return f"{plain(seconds)}s"
    text, left = "", int(seconds)
    for unit in "dhms":
        amount, left = divmod(left, int(_SECONDS_IN[unit]))
        text += f"{amount}{unit}" if amount else ""
    return text


def spell_size(amount: int) -> str:
    """Bytes in the largest unit that divides them."""
    unit = next(unit for unit in "tgmkb" if amount % _BYTES_IN[unit] == 0)
    return f"{amount // _BYTES_IN[unit]}{unit.upper()}"


def _tidy(raw: Raw) -> str:
    if isinstance(raw, str):
        text = " ".join(raw.split()).casefold()
    elif abs(raw) <= MAX_AMOUNT:
        text = format(Decimal(repr(raw)), "f")
    else:
        raise Unreadable("it is out of range")
    if len(text) > MAX_LENGTH:
        raise Unreadable(f"it is longer than {MAX_LENGTH} characters")
    return text


def _unsigned(raw: Raw) -> str:
    text = _tidy(raw)
    if text.startswith(("-", "−")):
        raise Unreadable("it is negative")
    return text


def _amount_and_unit(raw: Raw) -> tuple[Decimal, str]:
    match = re.fullmatch(rf"({NUMBER}) ?([^\W\d_]*)", _unsigned(raw))
    if not match:
        raise Unreadable("")
    return _decimal(match[1]), match[2]


def _decimal(digits: str) -> Decimal:
    if digits.count(".") + digits.count(",") > 1:
        raise Unreadable("thousands marks are not read")
    refuse_thousands(digits, ",")
    return Decimal(digits.replace(",", "."))


def _unit(name: str, table: dict[str, int] | dict[str, Decimal]) -> Decimal:
    if name not in table:
        raise Unreadable(f'"{name}" is not a unit for it')
    return Decimal(table[name])


def _seconds(amount: Decimal) -> float:
    """A huge duration does not overflow, and a tiny one does not become zero."""
    return max(float(min(amount, Decimal(MAX_SECONDS))), math.ulp(0)) if amount else 0.0


def _bounded(amount: Decimal) -> Decimal:
    if amount > MAX_AMOUNT:
        raise Unreadable("it is out of range")
    return amount
