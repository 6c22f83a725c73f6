"""Which quantity in a check's output is the measure."""

import re
from typing import NamedTuple

from loopguard.checks.outcome import Outcome
from loopguard.core.caps import Caps
from loopguard.core.progress.evidence import Evidence
from loopguard.core.words import quantity, shorten
from loopguard.errors import UsageError

UNITS = ("tests", "coverage", "problems")
_ASKS_FOR_COVERAGE = r"--cov|--coverage|-cover|-coverprofile|coverage(?= run)|nyc|c8"


class Measured(NamedTuple):
    """A value in its unit, or why there is none. A value with an objection cannot reach the target."""

    value: float | None = None
    unit: str | None = None
    objection: str | None = None


def pattern_of(caps: Caps) -> str | None:
    """The user's regular expression, if `measure` is one."""
    return None if caps.measure in ("auto", *UNITS) else caps.measure


def measure(outcome: Outcome, evidence: Evidence) -> Measured:
    """The measure in the output of `progress` or, where that is not set, of `done`."""
    caps = evidence.caps
    if outcome.killed:
        return Measured()
    if outcome.fault:
        return Measured(objection=outcome.fault)
    quantities = _quantities(outcome, evidence)
    is_a_full_score = quantities == {"problems": 0} and "number" in evidence.progress.measures  # as Pylint's 10/10
    number = _plain_number(outcome, caps, has_quantities=bool(quantities) and not is_a_full_score)
    if number is not None:
        unit = _unit_of_number(outcome, caps)
        zero_is_best = evidence.measure_for(unit, number).goes_down
        if number == 0 and (doubt := outcome.doubt_about_zero(zero_is_best=zero_is_best)):
            return Measured(objection=doubt)
        return Measured(number, unit, _against_target(outcome, caps, number, unit))
    unit = _choose(quantities, outcome, caps)
    if (value := quantities.get(unit)) is None:
        return Measured()
    return Measured(value, unit, _against_target(outcome, caps, value, unit))


def _quantities(outcome: Outcome, evidence: Evidence) -> dict[str, float | None]:
    """What the known tools counted, by unit. None where one ran and could count nothing."""
    findings = outcome.output.findings
    found: dict[str, float | None] = {}
    tests = findings.tests
    # Clippy's errors in a test target read as tests that do not build.
    if tests and (tests.run or not outcome.problems):
        found["tests"] = tests.passed if tests.run else None
    if findings.coverage:
        found["coverage"] = None if tests and tests.unloaded else findings.coverage.percent
    if outcome.problems:
        found["problems"] = sum(problems.errors + problems.warnings for problems in outcome.problems)
    elif outcome.is_silently_clean and _expects_problems(outcome, evidence, has_others=bool(found)):
        found["problems"] = 0
    return found


def _expects_problems(outcome: Outcome, evidence: Evidence, *, has_others: bool) -> bool:
    """Whether the lack of a report means 0 problems. Unknown output does not: it may be a report in another form."""
    if not (outcome.linters or "problems" in evidence.progress.measures):
        return False
    if evidence.caps.measure == "problems" and has_others:
        return True
    return not has_others and outcome.says_nothing


def _plain_number(outcome: Outcome, caps: Caps, *, has_quantities: bool) -> float | None:
    output = outcome.output
    if pattern_of(caps):
        return output.matched_number()
    if caps.progress is None:
        return None
    if (number := output.closing_number()) is not None:
        return number
    return output.number_in_words() if outcome.code == 0 and not has_quantities else None


def _unit_of_number(outcome: Outcome, caps: Caps) -> str:
    if caps.measure in UNITS:
        return caps.measure
    if re.search(r"coverage report [^|;&]*--format[= ]total[^|;&]*$", outcome.command):
        return "coverage"
    return "problems" if outcome.counts_a_linters_lines else "number"


def _choose(quantities: dict[str, float | None], outcome: Outcome, caps: Caps) -> str:
    if caps.measure != "auto":
        return caps.measure
    if caps.target is not None:
        _require_one(quantities, outcome)
    elif caps.progress is None:
        return _what_keeps_done_from_passing(quantities, outcome)
    return next((unit for unit in UNITS if unit in quantities), "tests")


def _require_one(quantities: dict[str, float | None], outcome: Outcome) -> None:
    """Refuse a `target` that could mean either of two quantities."""
    # A failing test may keep the coverage report from being printed, so a command that asks for one counts too.
    if "tests" in quantities and outcome.definition.names(_ASKS_FOR_COVERAGE):
        quantities = {"coverage": None} | quantities
    if len(quantities) < 2:
        return
    found = [unit if value is None else quantity(value, unit) for unit, value in quantities.items()]
    likely = "coverage" if "coverage" in quantities else "problems"
    raise UsageError(
        f"`{shorten(outcome.command, 200)}` reports {' and '.join(found)}, and `target` could mean either. "
        f"Set `measure` to {' or '.join(quantities)}, as in --measure {likely}"
    )


def _what_keeps_done_from_passing(quantities: dict[str, float | None], outcome: Outcome) -> str:
    tests = outcome.output.findings.tests
    if tests and (tests.failed or tests.unloaded):
        return "tests"
    if "problems" in quantities and (not tests or any(problems.errors for problems in outcome.problems)):
        return "problems"
    if "coverage" in quantities and (outcome.code or not tests):
        return "coverage"
    return "tests"


def _against_target(outcome: Outcome, caps: Caps, value: float, unit: str) -> str | None:
    """Why the value would not show the work done, even at the target."""
    if caps.target is None:
        return None
    unreached = outcome.line.unreached
    if unreached and unreached[-1].follows == "&&" and unit != "number" and caps.measure == "auto":
        return f"it stopped before `{shorten(unreached[-1].text, 100)}`"
    findings = outcome.output.findings
    tests = findings.tests
    counts_tests = unit == "tests" or (tests and unit == "number" and value in (tests.passed, tests.failed))
    if not counts_tests and (failed := outcome.failed_tests()):
        return failed
    lowest = findings.coverage.lowest if findings.coverage and unit == "coverage" else None
    if lowest is not None and lowest < caps.target <= value:
        return f"this is the mean of the packages, and one has only {quantity(lowest, unit)}"
    return None
