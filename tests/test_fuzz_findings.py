"""What tools/fuzz has found, each with its right value; and that its checks still fit the parsers."""

import pytest

from loopguard.checks.lines import BLOCK
from loopguard.checks.measure import Reading
from loopguard.core.result import read_result
from loopguard.gate import Gate
from tools.fuzzing.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_holds_on_its_seeds(name):
    check, seeds, _ = TARGETS[name]
    assert seeds
    for seed in seeds[:5]:
        check(seed)


def test_a_number_that_json_cannot_give_back_is_a_fault_of_the_result():
    result, fault = read_result(b'{"status": "done", "deliverable": {"n": [1e999]}}')
    assert result is None
    assert "1e999 is too large" in fault


@pytest.mark.parametrize("cut", [0, 10, BLOCK - 1, BLOCK + 1])
def test_a_long_run_of_carriage_returns_hides_no_line(cut):
    data = b"started\n" + b"\r" * BLOCK + b"41" + b"\r" * BLOCK
    reading = Reading()
    reading.feed(data[:cut])
    reading.feed(data[cut:])
    assert reading.measure(1) == 41


def test_an_endless_broken_pipeline_is_held_unparsed():
    assert "too long" in Gate(None).judge("Bash", "ls " + "| ls " * 20_000 + "|").why
    assert Gate(None).judge("Bash", "ls | wc\n" * 2100) is None
