"""What tools/fuzz has found, each with its right value; and that its checks still fit the parsers."""

import pytest

from loopguard.checks.reading import BLOCK, LINE_END, Lines, Reading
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
    assert reading.closing_number() == 41


def test_an_endless_broken_pipeline_is_held_unparsed():
    assert "too long" in Gate(None).judge("Bash", "ls " + "| ls " * 20_000 + "|").why
    assert Gate(None).judge("Bash", "ls | wc\n" * 2100) is None


@pytest.mark.parametrize("operator", [">", "<", ">&"])
def test_an_endless_run_of_syntax_errors_is_held(operator):
    assert "too long" in Gate(None).judge("Bash", "ls " + operator * (190_000 // len(operator)) + " x").why


def test_a_command_is_read_whole_wherever_the_parsers_reads_end():
    for padding in range(4080, 4100):
        assert "push" in Gate(None).judge("Bash", " " * padding + "echo 'é' é; git 'push'").why


def test_a_module_is_found_behind_any_letters_of_its_option():
    assert Gate(None).judge("Bash", "python -1m") is None
    assert "twine" in Gate(None).judge("Bash", "python -3m twine upload dist/*").why


@pytest.mark.parametrize("length", [BLOCK, BLOCK + 5000, 3 * BLOCK])
@pytest.mark.parametrize("size", [1000, 50_000, BLOCK])
def test_a_long_line_is_cut_the_same_wherever_the_reads_end(length, size):
    data, lines = b"first\r" + b"<" + b"x" * (length - 2) + b">\nlast\n", Lines()
    text = "".join(lines.feed(data[at : at + size]) for at in range(0, len(data), size)) + lines.finish()
    kept = "x" * (LINE_END - 1)
    assert text == f"first\n<{kept} … {kept}>\nlast\n"


def test_a_byte_order_mark_in_mid_output_hides_no_line():
    reading = Reading()
    reading.feed("Building\n\ufeff41\n".encode())
    assert reading.tail == "Building\n41"


def test_the_last_of_thousands_of_targets_is_judged():
    assert "deploy" in Gate(None).judge("Bash", "make " + "build " * 25_000 + "deploy").why


def test_the_last_of_thousands_of_options_and_operands_is_judged():
    assert "/etc" in Gate(None).judge("Bash", "rm " + "-rf /tmp/x " * 15_000 + "/etc").why


def test_thousands_of_hashes_in_an_expansion_are_no_comments():
    assert "push" in Gate(None).judge("Bash", "echo ${x:-$y" + " # once" * 10_000 + "}; git push").why


def test_an_option_after_the_host_counts_as_one_before_it():
    assert Gate(None).judge("Bash", "ssh prod -N -L 5432:localhost:5432") is None
    assert "opens a shell" in Gate(None).judge("Bash", "ssh prod -L 5432:localhost:5432").why
