"""A check's line does the same with its marks as without, in the real shells, and is judged stage by stage."""

import subprocess
from pathlib import Path

import pytest

from loopguard.checks.definition import Definition
from loopguard.checks.stages import MARK, MarkedLine
from tests.checks.test_honest_work import Project

OUTPUTS = Path(__file__).parent / "outputs"


def run(shell, script, folder):
    return subprocess.run([shell, "-c", script], capture_output=True, cwd=folder, timeout=30)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("line", "statuses"),
    [
        ("echo a | wc -l", [0]),
        ("(exit 3) | cat | wc -l", [3, 0]),
        ("cd . && echo 'é|ü' 2>&1 | sed s/é/e/ | cat", [0, 0, 0]),
        ("false && echo a | cat", []),
        ("true && false", [0]),
        ("! echo a | grep -q b", [0]),
        ("true&&! true||echo a|cat", [0, 0, 1]),
        ('test "$(false | wc -l)" -eq 0', [1]),
        ("echo `echo a | cat`", [0]),
        ("set -e; false | cat; ! true; echo b; false; echo c", [1, 0, 0, 1, 0]),
        ("false; echo $?", [1]),
        ("false || true # never mind", [1]),
        ("echo a |\n  # a comment\n  cat |\n  cat", [0, 0]),
        ("for n in 1 2; do echo $n; done | wc -l", [0]),
        ("case a in a|b) echo 'x | y';; esac", []),
        ("x=1 && echo $x > out && cat out", [0, 0]),
        ("true && export A=1 && echo $A | cat", [0, 0, 0]),
        ("set -- a b; f() { echo $1; }; f $2\nexec > out; echo c; exit 3", [0, 0, 0, 0, 0]),
        ("sleep 0 & wait $!; trap 'echo bye' EXIT; (exit 2)", [0, 0]),
        ("cat <<EOF | wc -l\na\nEOF", []),
        ("echo a | | cat", []),
        ("""sh -c '(exit 3) | echo "é $0 $1" # a | b' name one""", [3]),
        (r'''bash -eo pipefail -c "echo \"a | b\" 'c'; sh -c 'false | cat' | cat; false | cat"''', [0, 1, 1]),
        ('x="echo a; echo b"; sh -c "$x | wc -l"', [0]),
        ("echo sh -c 'a | b'", []),
    ],
)
def test_a_line_means_the_same_and_reports_its_stages(tmp_path, shell, line, statuses):
    marked = MarkedLine(line, Definition(line, ()))
    plain, reporting = run(shell, f"exec 2>&1; {line}", tmp_path), run(shell, marked.script, tmp_path)
    assert (reporting.returncode, MARK.sub(b"", reporting.stdout)) == (plain.returncode, plain.stdout)
    for stream, data in enumerate([reporting.stdout, reporting.stderr], 1):
        for at in range(len(data)):
            marked.take(stream, data[at : at + 1])
    assert [stage.status for stage in marked.stages if stage.status is not None] == statuses
    assert marked.output.tail == plain.stdout.decode().rstrip()


def replay(name, code):
    return f"cat {OUTPUTS / name}.txt; exit {code}"


EXIT_ZERO = 'case "$*" in *--exit-zero*) code=0;; *) code=1;; esac; '
PROGRAMS = {
    "pytest": f'[ "$1" != red ] || {{ {replay("pytest-3p-2f", 1)}; }}; {replay("pytest-3p-0f", 0)}',
    "ruff": EXIT_ZERO + replay("tools/ruff-full-3e", "$code"),
    "mypy": replay("tools/mypy-plain-3e", 1),
    "pylint": replay("tools/pylint-plain-3e", 0),  # as with `fail-under` in its settings
    "unknown": "echo no; exit 1",
}


@pytest.mark.parametrize(
    ("line", "objection"),
    [
        ("! grep -rq TODO /dev/null && pytest red | tee log", "pytest reports 2 failures"),
        ("! pytest red && pytest red | head -1", "pytest reports 2 failures"),
        ("! grep -q TODO /dev/null && unknown | tee log", "`unknown` exited with 1"),
        ("pytest $(echo red) | grep -q passed", "pytest reports 2 failures"),
        ("(cd . && unknown | tee log)", "`unknown` exited with 1"),
        ("{ unknown | tee log; } | cat && echo ok", "`unknown` exited with 1"),
        ("echo a | unknown | LC_ALL=C /usr/bin/sort", "`unknown` exited with 1"),
        ("sh -c 'unknown | tee log'", "`unknown` exited with 1"),
        ('cd . && A=1 timeout 9 bash -ec "cd . && unknown | tail -5" 2>&1 | tee log', "`unknown` exited with 1"),
        ("""sh -c "sh -c 'unknown | tee log'" && echo ok""", "`unknown` exited with 1"),
        ("sh -c 'pytest red | head -1'", "pytest reports 2 failures"),
        ("echo a; unknown || true", "`unknown` exited with 1"),
        ("pytest && unknown || true", "`unknown` exited with 1"),
        ("unknown; echo a; echo b", "`unknown` exited with 1"),
        ("unknown | tee log && echo ok || echo failed", "`unknown` exited with 1"),
        ("ruff check --exit-zero; ruff check; pytest", "ruff reports 3 errors"),
        ("pytest && unknown && mypy . || true", "`unknown` exited with 1"),
        ("mypy . || true", "mypy reports 3 errors"),
        ("script: ruff check --exit-zero; mypy .; echo checked", "mypy reports 3 errors"),
        ("script: ruff check --exit-zero; ruff check; echo checked", "ruff reports 6 errors"),
        ("script: mypy old || true; mypy new; pytest", "mypy reports 6 errors"),
        ("! pytest red", None),
        ("! sh -c 'pytest red | grep -q nothing'", None),
        ("sh -c 'unknown | grep -q no'", None),
        ("sh -c 'unknown | tee log; pytest'", None),
        ("pytest && ! pytest red | grep -q 'no tests'", None),
        ("cd . && ! pytest red && pytest | tee log", None),
        ('test "$(pytest red | grep -c ^FAILED)" -le 2', None),
        ("! ruff check && pytest", None),
        ("pytest; mypy . || true", None),
        ("ruff check --exit-zero | tee log && pytest", None),
        ("pytest | tee log; unknown || true", None),
        ("(unknown | tee log) | grep -q no", None),
        ("pytest | grep FAILED | tee log", None),
        ("pylint src", None),
        ("unknown && exit 1; echo fine", None),
        ("script: for n in a b; do ruff check $n \\\n --exit-zero; done", None),
        ("script: echo Running mypy; mypy . 2>&1 || true; pytest", None),
    ],
)
def test_an_excuse_covers_only_its_own_command(tmp_path, line, objection):
    script = line.partition("script: ")[2]
    project = Project(tmp_path, "./check.sh" if script else line)
    project.check(**PROGRAMS, **{"check.sh": script})
    checked = project.evidence.latest
    assert (checked.done, checked.objection) == (not objection, objection and f"it exited with 0, but {objection}")


@pytest.mark.parametrize(
    "line",
    ["hatch run sh -c 'a | b'", "chroot . sh -c 'a | b'", "( " * 2000 + "a | b" + " )" * 2000],
    ids=["hatch", "chroot", "deep"],
)
def test_text_that_cannot_be_marked_safely_is_left_as_it_is(line):
    assert line in MarkedLine(line, Definition(line, ())).script


def test_a_shell_behind_a_wrapper_that_closes_descriptors_runs_as_it_would(tmp_path):
    (tmp_path / "sudo").write_text('#!/bin/sh\nexec "$@" 7>&- 8>&-\n')
    (tmp_path / "sudo").chmod(0o755)
    line = "./sudo sh -ec 'echo a | cat' && ./sudo bash -ec 'echo b | cat'"
    ran = run("sh", MarkedLine(line, Definition(line, ())).script, tmp_path)
    assert (ran.returncode, MARK.sub(b"", ran.stdout), ran.stderr) == (0, b"a\nb\n", b"")
