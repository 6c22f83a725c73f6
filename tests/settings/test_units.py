import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.settings import units
from loopguard.settings.units import Unreadable, count, duration, money, number, size, tokens

READINGS = {
    duration: {
        90: 90, "90": 90, ".5": 0.5, 0.25: 0.25, "20m": 1200, "20 min": 1200, "20M": 1200, "1h30m": 5400,
        "1h 30 min": 5400, "1,5h": 5400, "7d": 604800, "2 Horas": 7200, "500ms": 0.5, " 20\u00a0min ": 1200,
        "1.1h": 3960, "1.5e2": 150, "9999999d": units.MAX_SECONDS, "2.34e+5d": units.MAX_SECONDS, "1e-10000": 5e-324,
    },
    size: {"8G": 8 << 30, "8 GB": 8 << 30, "512MiB": 512 << 20, "2g": 2 << 30, "1,5G": 3 << 29, "8K": 8192, "9B": 9},
    money: {5: 5, 0.125: 0.125, "$5": 5, "US$ 5,00": 5, "5 USD": 5, "$0.125": 0.125, "1.125": 1.125, "0,50": 0.5},
    count: {10: 10, "10": 10, " 7 ": 7, "1_000": 1000},
    tokens: {"500k": 500_000, "2M": 2_000_000, "1.5m": 1_500_000, 80000: 80000},
    number: {"-3": -3, "+0,95": 0.95, 48: 48, 1e-7: 1e-7, 0: 0},
}  # fmt: skip
REFUSALS = {
    duration: {
        "1h30": "no unit", "-5": "negative", "20 parsecs": "not a unit", "1,500s": "could mean 1.5 or 1500",
        "5m5m": "twice", float("inf"): "range", float("nan"): "range", "1" * 500: "longer",
        "inf": "^$", "": "^$", "1:30": "^$", "٣": "^$",
    },
    size: {"512": "needs a unit", 512: "needs a unit", "8 cats": "not a unit", "50%": "^$"},
    money: {
        "$1,000": "could mean 1 or 1000", "US$ 1.000": "could mean", "R$ 5": "US dollars", "€5": "US dollars",
        "5 reais": "US dollars", "1.000,00": "thousands", "$-5": "negative", "5k": "US dollars",
    },
    count: {"1.000": "whole", 1.0: "whole", "2.5": "whole", "ten": "^$", 10**30: "range"},
    tokens: {"500.000": "whole", "1.0005k": "whole", "5x": "not a unit"},
}  # fmt: skip


def cases(table):
    return [(parse, raw, expected) for parse, rows in table.items() for raw, expected in rows.items()]


@pytest.mark.parametrize(("parse", "raw", "value"), cases(READINGS))
def test_reads(parse, raw, value):
    assert parse(raw) == value


@pytest.mark.parametrize(("parse", "raw", "cause"), cases(REFUSALS))
def test_refuses(parse, raw, cause):
    with pytest.raises(Unreadable, match=cause):
        parse(raw)


@settings(deadline=None, database=None)
@given(st.floats(0, units.MAX_SECONDS), st.integers(1, units.MAX_AMOUNT))
def test_spellings_read_back_exactly(seconds, amount):
    assert duration(units.spell_duration(seconds)) == seconds
    assert size(units.spell_size(amount)) == amount
