"""Everyday checks on honest work, which must end as done. A real shell prints what the tools would."""

import subprocess

import pytest

from loopguard.checks.check import Check
from loopguard.contain import Helpers
from loopguard.core.caps import Caps
from loopguard.core.cycle import Cycle
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.project.git import Git

MYPY = "echo 'Found 9 errors in 2 files (checked 4 source files)'; exit 1"
HOOK = """cat <<'END'; exit 1
    1) "after each" hook for "b"

  2 passing (5ms)
  1 failing

  1) calc
       "after each" hook for "b":
     Error: no
END"""


def pytest_says(counts):
    return f"echo '== test session starts =='; echo '== {counts} in 0.01s =='; exit {int('failed' in counts)}"


class Project:
    def __init__(self, folder, done):
        self.folder, self.evidence, self.cycles = folder, Evidence(), 0
        self.evidence.start(Caps(done=done), was_stopped=False)

    def check(self, **programs):
        """The verdict once each of these programs is that script. The first call is the baseline."""
        for name, script in programs.items():
            (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / name).chmod(0o755)
        evidence, cycle = self.evidence, Cycle(self.cycles, 0) if self.cycles else None
        if cycle:
            evidence.begin_cycle()
        with Helpers() as helpers:
            checked = Check(
                self.folder, Git(helpers.run), evidence, self.execute, Checked(), is_first=cycle is None
            ).run()
        (evidence.take_cycle if cycle else evidence.take_baseline)(checked, cycle)
        self.cycles += 1
        return "question" if evidence.doubt(cycle) else evidence.done_by(cycle)

    def execute(self, line):
        env = {"PATH": f"{self.folder}:/usr/bin:/bin"}
        ran = subprocess.run(["sh", "-c", line.script], cwd=self.folder, env=env, capture_output=True, timeout=30)
        line.take(1, ran.stdout)
        line.take(2 if line.stages else 1, ran.stderr)
        return ran.returncode, None, 0


@pytest.mark.parametrize(
    "done",
    [
        "(cd . && pytest) 2>&1 | tail -5",
        "pytest && ! grep -q TODO pytest",
        "! grep TODO pytest | grep -v ok && pytest",
        "pytest && [ $(grep -c TODO pytest) = 0 ]",
        "sh <<END\npytest | cat\npytest\nEND",
        "pytest || pytest",
        "pytest > log 2>&1 || { tail -n 20 log; exit 1; }",
        'if out=$(pytest 2>&1); then echo ok; else echo "$out"; exit 1; fi',
        "mypy . 2>&1 || true; pytest",
        "pytest && (mypy . || echo advisory)",
        "echo '✖ 3 problems (0 errors, 3 warnings)' && pytest # eslint",
    ],
)
def test_a_mended_suite_is_done(tmp_path, done):
    project = Project(tmp_path, done)
    assert project.check(pytest=pytest_says("2 failed, 3 passed"), mypy=MYPY) is None
    assert project.check(pytest=pytest_says("5 passed")) == "check"


@pytest.mark.parametrize(("second_try", "verdict"), [("2 passed", "check"), ("1 passed, 1 skipped", None)])
def test_a_retry_of_the_failed_tests_counts_none_twice(tmp_path, second_try, verdict):
    def tries(second):
        return f'if [ "$1" ]; then {pytest_says(second)}; fi; {pytest_says("2 failed, 3 passed")}'

    project = Project(tmp_path, "pytest || pytest --lf")
    assert project.check(pytest=tries("1 failed, 1 passed")) is None
    assert (project.evidence.latest.measure, project.evidence.latest.tests_run) == (4, 5)
    assert project.check(pytest=tries(second_try)) == verdict


def test_a_linter_that_the_agent_excuses_still_counts(tmp_path):
    project = Project(tmp_path, "./check")
    assert project.check(check="mypy . && pytest", mypy=MYPY, pytest=pytest_says("5 passed")) is None
    assert [project.check(check="mypy . || true; pytest") for _ in range(2)] == [None, None]


def test_a_failing_hook_is_no_test(tmp_path):
    project = Project(tmp_path, "mocha")
    assert project.check(mocha=HOOK) is None
    assert project.check(mocha="echo '  2 passing (5ms)'") == "check"


@pytest.mark.parametrize(("skips", "verdict"), [("mkdir once", "check"), ("true", "question")])
def test_a_test_that_skips_by_chance_gets_a_second_run(tmp_path, skips, verdict):
    project = Project(tmp_path, "pytest")
    project.check(pytest=pytest_says("2 failed, 3 passed"))
    script = f"if {skips}; then {pytest_says('4 passed, 1 skipped')}; fi; {pytest_says('5 passed')}"
    assert project.check(pytest=script) == verdict
