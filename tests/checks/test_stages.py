"""A check's line does the same with its reports as without, in the real shells."""

import subprocess

import pytest

from loopguard.checks.stages import instrument, split_reports


def run(shell, script, folder):
    return subprocess.run([shell, "-c", script], capture_output=True, cwd=folder, timeout=30)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("line", "statuses"),
    [
        ("echo a | wc -l", [0]),
        ("(exit 3) | cat | wc -l", [3, 0]),
        ("cd . && echo 'é|ü' 2>&1 | tr é e | cat", [0, 0, 0]),
        ("false && echo a | cat", []),
        ("true && false", [0]),
        ("! echo a | grep -q b", [0]),
        ('test "$(false | wc -l)" -eq 0', [1]),
        ("echo `echo a | cat`", [0]),
        ("set -e; false | cat; echo b", [1, 0]),
        ("false; echo $?", [1]),
        ("false || true # never mind", [1]),
        ("echo a |\n  # a comment\n  cat |\n  cat", [0, 0]),
        ("for n in 1 2; do echo $n; done | wc -l", [0]),
        ("case a in a|b) echo 'x | y';; esac", []),
        ("x=1 && echo $x > out && cat out", [0]),
        ("true && export A=1 && echo $A | cat", [0, 0]),
        ("cat <<EOF | wc -l\na\nEOF", []),
        ("echo a | | cat", []),
    ],
)
def test_a_line_means_the_same_and_reports_its_stages(tmp_path, shell, line, statuses):
    instrumented = instrument(line)
    plain, reporting = run(shell, f"exec 2>&1; {line}", tmp_path), run(shell, instrumented.script, tmp_path)
    assert (reporting.returncode, reporting.stdout) == (plain.returncode, plain.stdout)
    assert [status for _, status in sorted(split_reports(reporting.stderr)[1])] == statuses
