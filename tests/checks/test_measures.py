"""The measure in a check's output. A recording's name holds its counts: see record_outputs.py."""

import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from loopguard.checks.definition import Definition
from loopguard.checks.measure import measure
from loopguard.checks.outcome import Outcome
from loopguard.checks.reading import BLOCK, TAIL, Lines
from loopguard.checks.stages import MarkedLine
from loopguard.checks.tools import COVERAGE_TOOLS, LINTERS, RUNNERS, OutputScanner
from loopguard.core.caps import Caps
from loopguard.core.progress.evidence import Evidence
from loopguard.errors import UsageError

OUTPUTS = Path(__file__).parent / "outputs"
RECORDINGS = sorted(OUTPUTS.glob("*.txt"))
every_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)


class Output:
    """What a `progress` command printed."""

    def __init__(self, command="check", pattern=None):
        self.outcome = Outcome(MarkedLine(command, Definition(command, ()), pattern), 0)
        self.feed = self.outcome.output.feed

    def summary(self):
        tests = self.outcome.output.findings.tests
        return tests if tests and (tests.run or tests.skipped) else None

    def tests_run(self):
        tests = self.outcome.output.findings.tests
        return tests.run if tests else None

    def tail(self):
        return self.outcome.output.tail

    def measured(self, code, **caps):
        evidence = Evidence()
        evidence.start(Caps(progress=self.outcome.command, **caps), was_stopped=False)
        return measure(replace(self.outcome, code=code), evidence)

    def measure(self, code):
        return self.measured(code).value


def read(*pieces, **options):
    reading = Output(**options)
    for piece in pieces:
        reading.feed(piece.encode() if isinstance(piece, str) else piece)
    return reading


def recorded(name):
    return (OUTPUTS / f"{name}.txt").read_bytes()


def findings(reading):
    return reading.summary(), reading.tests_run(), reading.measure(0), reading.measure(1)


@every_recording
def test_a_recording_gives_the_counts_of_its_suite(path):
    reading = read(path.read_bytes())
    counts = re.search(r"-(\d+)p-(\d+)f(?:-(\d+)s)?$", path.stem)
    if counts is None:
        assert findings(reading) == (None, None, None, None)
    elif counts[0] == "-0p-0f":
        assert findings(reading) == (None, 0, None, None)
    else:
        passed, failed = int(counts[1]), int(counts[2])
        failed += "builderror" in path.stem  # the package that did not build
        assert findings(reading)[1:] == (passed + failed, passed, passed)
        assert bool(reading.summary().failed) == bool(failed)
        assert counts[3] is None or reading.summary().skipped == int(counts[3])


def test_every_runner_has_a_recording():
    seen = {summary.runner for path in RECORDINGS if (summary := read(path.read_bytes()).summary())}
    seen |= {path.stem for path in OUTPUTS.glob("runners/*.json")}
    assert seen >= {runner.name for runner in RUNNERS}


@every_recording
def test_output_may_be_split_at_every_byte(path):
    data = path.read_bytes()
    whole = read(data).tail(), findings(read(data))
    bytewise = read(*(data[at : at + 1] for at in range(len(data))))
    assert (bytewise.tail(), findings(bytewise)) == whole


@every_recording
def test_a_block_may_end_after_any_line(path):
    lines = Lines()
    lines.feed(path.read_bytes())
    text = lines.finish()
    whole, linewise = OutputScanner(), OutputScanner()
    whole.scan(text)
    for line in re.findall(r".*\n", text):
        linewise.scan(line)
    assert linewise.finish() == whole.finish()


def test_a_block_may_end_at_any_byte_of_a_coloured_summary():
    data = "\x1b[34mℹ tests 3\x1b[39m\r\nℹ pass 2\r\n\x1b[34mℹ fail 1\x1b[39m\r\nℹ duration_ms 5.1\r\n".encode()
    for at in range(len(data) + 1):
        assert read(b"-" * (BLOCK - at - 1) + b"\n" + data).summary()[1:3] == (2, 1), at


@every_recording
def test_colour_and_crlf_change_nothing(path):
    data = path.read_bytes()
    dressed = re.sub(rb"(?m)^[^\r\n]+", lambda line: b"\x1b[1;31m" + line[0] + b"\x1b[0m", data)
    assert findings(read(dressed.replace(b"\n", b"\r\n"))) == findings(read(data))


@pytest.mark.parametrize(
    ("text", "code", "measure"),
    [
        ("41\n", 1, 41),
        ("  41  \n\n", 0, 41),
        ("\ufeff41\r\n", 0, 41),
        ("0", 0, 0),
        ("-3.5", 0, -3.5),
        ("1e-3", 0, 0.001),
        ("0,75", 0, 0.75),
        ("1,234", 0, 1234),
        ("building 3 targets\n41\n", 0, 41),
        ("41 passed\n", 0, 41),
        ("41/48\n", 0, 41),
        ("coverage: 87.5%\n", 0, 87.5),
        ("p95 latency: 120ms\n", 0, 120),
        ("error on line 12\n", 1, None),
        ("/bin/sh: 1: pytset: not found\n", 0, None),
        ("bash: line 3: pytset: command not found\n", 0, None),
        ("41\nwarning: 2 files were skipped\n", 0, 41),
        ("41\nnpm notice\nnpm notice New version of npm available!\n", 0, 41),
        ("41\ncount.py:7: DeprecationWarning: old\n  main()\n", 0, 41),
        ("7\nwarnings: 3\n", 0, 3),
        ("41 of 48\n", 0, None),
        ("version 1.2.3\n", 0, None),
        ("41\nall good\n", 0, None),
        ("nan\n", 0, None),
        ("1e999\n", 0, None),
        ("9" * 5000, 0, None),
        ("", 0, None),
        (b"\xff\xfe\x00\n", 0, None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_numbers(text, code, measure):
    assert read(text).measure(code) == measure


def test_a_bare_number_after_a_suite_wins_and_the_suite_is_still_counted():
    reading = read(recorded("pytest-3p-2f"), "87\n")
    assert (reading.measure(1), reading.tests_run()) == (87, 5)


def test_a_summary_is_found_before_the_complaint_of_make():
    assert read(recorded("jest-3p-2f"), "make: *** [Makefile:2: test] Error 1\n").measure(2) == 3


def test_the_suites_of_several_runners_add_up():
    reading = read(*map(recorded, ["pytest-3p-2f", "jest-3p-2f", "cargo-2p-1f", "rspec-3p-2f"]))
    assert (reading.measure(1), reading.tests_run()) == (11, 18)


def test_labelled_lines_of_suites_that_ran_side_by_side_add_up():
    api, web = (recorded(name).decode().splitlines() for name in ("pytest-3p-2f", "jest-3p-2f"))
    lines = [(n / len(api), f"api-1  | {line}\n") for n, line in enumerate(api)]
    lines += [(n / len(web), f"web-1  | {line}\n") for n, line in enumerate(web)]
    assert read(*(line for _, line in sorted(lines))).measure(1) == 6


def test_a_suite_that_is_all_skipped_ran_nothing():
    reading = read("3 skipped in 0.01s\n")
    assert (reading.measure(0), reading.tests_run()) == (None, 0)


def test_a_suite_that_all_fails_measures_zero():
    assert read("3 failed in 0.01s\n").measure(1) == 0


def test_the_tail_is_the_last_whole_lines_without_colour():
    tail = read(*(f"\x1b[31mline {n}\x1b[0m\n" for n in range(20_000))).tail()
    assert TAIL - 20 < len(tail) <= TAIL
    assert re.fullmatch(r"(line \d{5}\n)+line 19999", tail)


@pytest.mark.parametrize("filler", [b"x", b" ", b"a line of the log of some build\n"])
def test_a_flood_leaves_memory_flat_and_the_summary_readable(filler):
    block = filler * (BLOCK // len(filler))
    reading = read(block, block)
    tracemalloc.start()
    for _ in range(100):
        reading.feed(block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    reading.feed(b"\n" + recorded("pytest-3p-2f"))
    assert (reading.measure(1), peak < 20 * BLOCK) == (3, True)


REPORTS = sorted(OUTPUTS.glob("tools/*.txt"))


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_linters_or_a_coverage_tools_recording_gives_its_count(path):
    output = read(path.read_bytes(), command=f"{path.stem.partition('-')[0]} | cat")
    if share := re.search(r"-(\d+)pc$", path.stem):
        assert output.measured(0, measure="coverage")[:2] == (int(share[1]), "coverage")
    elif counts := re.search(r"-(\d+)e(?:-(\d+)w)?$", path.stem):
        errors, warnings = int(counts[1]), int(counts[2] or 0)
        assert output.measured(min(errors, 1))[:2] == (errors + warnings, "problems")
        assert bool(output.outcome.objection()) == bool(errors)
    else:
        assert output.measured(0).value is None
        assert "could not check everything" in output.outcome.objection()


def test_every_linter_and_coverage_tool_has_a_recording():
    found = [read(path.read_bytes()).outcome.output.findings for path in REPORTS]
    seen = {report.tool for findings in found for report in (*findings.problems, findings.coverage) if report}
    assert seen == {tool.name for tool in (*LINTERS, *COVERAGE_TOOLS)}


def test_two_quantities_and_a_target_need_measure():
    output = read(recorded("tools/coverage-pytest-50pc"))
    with pytest.raises(UsageError, match=r"1 test passing and 50% coverage.* Set `measure`"):
        output.measured(0, target=1)
    assert output.measured(0, target=1, measure="tests")[:2] == output.measured(0)[:2] == (1, "tests")


def test_a_command_that_asks_for_coverage_has_two_quantities_before_it_prints_both():
    with pytest.raises(UsageError, match="--measure coverage"):
        read(recorded("pytest-3p-2f"), command="coverage run -m pytest && coverage report").measured(1, target=2)


def test_a_regular_expression_reads_its_last_match():
    pattern = r"score: (\S+)"
    output = read("score: 3\n", "x" * BLOCK, "\nscore: 1,250.5\n", recorded("pytest-3p-0f"), pattern=pattern)
    assert output.measured(0, measure=pattern)[:2] == (1250.5, "number")


def test_a_linters_lines_count_beside_tests_only_if_the_command_names_it():
    data = recorded("tools/mypy-plain-3e"), recorded("pytest-3p-0f")
    assert read(*data, command="pytest -s").outcome.objection() is None
    assert read(*data, command="mypy .; pytest").outcome.objection() == "mypy reports 3 errors"


def test_the_mean_of_go_packages_reaches_a_target_only_if_each_does():
    output = read(recorded("tools/gocover-packages-75pc"))
    assert "one has only 50% coverage" in output.measured(0, target=70).objection
    assert output.measured(0, target=50).objection is None


@pytest.mark.parametrize(
    ("printed", "count"),
    [
        ("\n> app@1.0.0 lint\n> eslint .\n\n", 0),
        ("npx eslint --max-warnings 0 .\n", 0),
        ("yarn run v1.22.22\n$ eslint .\nDone in 1.20s.\n", 0),
        ("eslint found 12\n", 12),
        ('[{"errorCount":2,"warningCount":1}]\n', None),
    ],
)
def test_a_silent_linter_is_clean_only_if_nothing_else_was_said(printed, count):
    assert read(printed, command="eslint .").measure(0) == count


def test_a_chain_of_linters_says_how_far_it_came():
    chain = "ruff check && mypy ."
    assert read(recorded("tools/ruff-full-3e"), command=chain).outcome.clean_linters == 0
    assert (
        read(recorded("tools/ruff-clean-0e"), recorded("tools/mypy-plain-3e"), command=chain).outcome.clean_linters == 1
    )
