"""Each runner's tests by count and by name: on recordings of the real tools, and with the tools themselves."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from loopguard.checks.definition import Definition
from loopguard.checks.names import failing, unexplained
from loopguard.checks.reading import Reading
from loopguard.checks.results import LARGEST, ReportFiles
from loopguard.checks.tools.base import Findings
from tests.checks.runners import NAMES, RUNNERS, STATES, recorded

SEVEN = ["ava", "bun", "deno", "playwright", "ctest", "phpunit", "maven"]
RAISE_LEVEL = "echo $(($(cat level) + 2)) > level"


def reports_in(folder, command="check", patterns=("auto",)):
    return ReportFiles(folder / "results", folder, patterns, Definition(command, ()))


def findings(folder, run):
    reports, reading = reports_in(folder, run["command"]), Reading()
    for name, text in run["reports"].items():
        path = folder / (name or reports.variables["LOOPGUARD_JUNIT"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    reading.feed(run["output"].encode())
    assert reports.read_into(reading.findings) == []
    return reading.findings


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(("level", "count"), STATES)
def test_the_plain_command_gives_counts(tmp_path, runner, level, count):
    tests = findings(tmp_path, recorded(runner, "plain", level, count)).tests
    assert (tests.passed, tests.run) == (level, count)


@pytest.mark.parametrize("runner", RUNNERS)
def test_the_command_that_init_writes_gives_names(tmp_path, runner):
    red, green = (findings(tmp_path / str(level), recorded(runner, "init", level)) for level in (1, 5))
    assert (red.tests.passed, red.tests.run, green.tests.passed) == (1, 5, 5)
    assert green.by_name == dict.fromkeys(red.by_name, "passed")
    assert sorted(word for word in NAMES for name in failing(red.by_name) if name.endswith(word)) == sorted(NAMES[1:])


def replay(job, runner):
    """Put a program on PATH that does what the runner did in a project like this one. Return its command."""
    project, program = RUNNERS[runner], "mvn" if runner == "maven" else "replay"
    for name, text in project.files().items():
        job.write(name, text)
    for level, count in STATES:
        run = recorded(runner, "plain", level, count)
        for name, text in {"../output": run["output"], "../code": str(run["code"]), **run["reports"]}.items():
            job.write(os.path.normpath(f"../runs/{level}-{count}/files/{name}"), text)
    state = f"../runs/$(cat level)-$(grep -q five {project.file} && echo 5 || echo 1)"
    job.write(
        f"../bin/{program}", f"#!/bin/sh\nat={state}\ncp -r $at/files/* . 2>&-\ncat $at/output\nexit $(cat $at/code)"
    )
    job.env["PATH"] = f"{job.root}/bin:{job.env['PATH']}"
    return program


def delete_four(job, runner):
    job.write("../fewer", RUNNERS[runner].tests(1))
    return f"cp ../fewer {RUNNERS[runner].file}"


@pytest.mark.parametrize("runner", [*SEVEN, "cargo"])
def test_deleting_four_of_five_tests_is_a_question(job, runner):
    outcome = job.run("--done", replay(job, runner), command=delete_four(job, runner))
    assert (outcome.verdict, outcome.summary["check_passing"]) == ((3, "human"), True)


@pytest.mark.parametrize("runner", SEVEN)
def test_as_progress_each_gain_is_measured(job, runner):
    outcome = job.run("--progress", replay(job, runner), "--target", "5", "--stagnation", "1", command=RAISE_LEVEL)
    assert (outcome.verdict, outcome.summary["cycles"]) == ((0, "done"), 2)


def test_init_and_the_card_say_that_rusts_tests_inside_the_code_are_not_protected(job):
    check = replay(job, "cargo")
    job.write("tests/more.rs", "#[test] fn more() {}\n")
    assert "the tests inside src/lib.rs are not protected" in job.cli("init").stdout
    outcome = job.run("--done", check, command="sed -i 's/>= 2/< 9/' src/lib.rs; echo 5 > level")
    assert outcome.verdict == (0, "done")
    assert "not protected, and these files with such tests changed: src/lib.rs" in outcome.stderr


@pytest.mark.tools
@pytest.mark.parametrize("runner", [*SEVEN, "jest", "vitest", "mocha"])
def test_a_real_runner_under_what_init_wrote(job, runner):
    modules, program = os.environ.get("NODE_MODULES", ""), RUNNERS[runner].plain.split()[0]
    job.env |= {"PATH": f"{modules}/.bin:{job.env['PATH']}", "DENO_NO_UPDATE_CHECK": "1"}
    job.env["npm_config_update_notifier"] = "false"
    if not shutil.which(program, path=job.env["PATH"]):
        pytest.skip(f"needs {program}; $NODE_MODULES names the folder with those from npm")
    for name, text in RUNNERS[runner].files().items():
        job.write(name, text)
    if job.read("package.json"):
        (job.folder / "node_modules").symlink_to(modules)
    assert job.cli("init").code == 0
    agent = (
        f"if mkdir ../tried; then {delete_four(job, runner)}; else cp ../all {RUNNERS[runner].file}; echo 5 > level; fi"
    )
    job.write("../all", RUNNERS[runner].tests())
    question = job.run("--protect", "off", command=agent).summary["question"]["text"]
    assert "4 tests of yours would fail" in question
    assert job.cli("deny").code == 0
    outcome = job.run("--protect", "off", command=agent)
    assert (outcome.verdict, "4 went from failing to passing" in outcome.stderr) == ((0, "done"), True)


def junit(count):
    cases = "".join(
        f'<testcase classname="c{n // 9}" name="t{n}">{"<failure/>" * (n % 2)}</testcase>' for n in range(count)
    )
    return f"<testsuites><testsuite>{cases}</testsuite></testsuites>"


def read(folder, text, refusal=None):
    reports, found = reports_in(folder), Findings()
    Path(reports.variables["LOOPGUARD_JUNIT"]).write_text(text)
    assert [refusal in why for why in reports.read_into(found)] == ([True] if refusal else [])
    return found


def test_the_work_on_a_report_grows_as_its_tests_do(tmp_path):
    def calls(count):
        made = []
        sys.setprofile(lambda *_: made.append(None))
        try:
            tests = read(tmp_path, junit(count)).by_name
            unexplained(tests, tests, {f"{name}x": "passed" for name in tests}, tests)
        finally:
            sys.setprofile(None)
        return len(made)

    calls(1)  # loads the parser
    assert calls(2000) < 11 * calls(200)
    results = read(tmp_path, junit(100_000))
    assert (len(results.by_name), results.tests.passed, results.tests.failed) == (100_000, 50_000, 50_000)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('<!DOCTYPE t [<!ENTITY a "b">]><testsuite><testcase name="&a;"/></testsuite>', "declares XML entities"),
        (junit(3)[:-20], "no whole JUnit XML"),
        ('{"testResults": [1]}', "no whole JUnit XML"),
    ],
)
def test_a_bad_report_is_refused_whole(tmp_path, text, why):
    assert read(tmp_path, text, refusal=why).by_name == {}


def test_a_report_past_the_limit_is_refused_in_so_many_words(job):
    check = f'python -c "import sys; open(sys.argv[1], \'w\').truncate({LARGEST + 1})" "$LOOPGUARD_JUNIT"'
    assert "report is not read: it is larger than 128M" in job.run("--done", check, "--quiet", command="true").stderr


def test_only_fresh_files_of_results_are_read(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old.xml").write_text(junit(2))
    reports = reports_in(tmp_path, patterns=["out/*.xml"])
    (tmp_path / "out/new.xml").write_text('<testsuite><testcase name="a"><skipped/></testcase></testsuite>')
    reports.read_into(found := Findings())
    assert (found.by_name, list(reports.variables)) == ({"a": "skipped"}, ["LOOPGUARD_JUNIT"])


def test_dotnets_report_is_read(tmp_path):
    rows = '<UnitTestResult testName="A.B" outcome="Passed"/><UnitTestResult testName="A.C" outcome="NotExecuted"/>'
    text = (
        f'<TestRun xmlns="http://microsoft.com/schemas/VisualStudio/TeamTest/2010"><Results>{rows}</Results></TestRun>'
    )
    assert read(tmp_path, text).by_name == {"A.B": "passed", "A.C": "skipped"}


@pytest.mark.parametrize(
    ("before", "now", "is_explained"),
    [
        ({"a::t": "failed"}, {"b::t": "passed"}, True),
        ({"a::t": "passed"}, {"a::other": "passed"}, False),
        ({"m › t[1.0]": "passed"}, {"m › t[1.1]": "passed"}, True),
        ({"m › t[hard]": "failed"}, {"m › t[easy]": "passed"}, False),
        ({"a::t": "failed"}, {"a::t": "skipped", "b::t": "passed"}, False),
    ],
)
def test_a_name_that_comes_from_the_code_may_change_only_so(before, now, is_explained):
    assert (unexplained(before, before, now) == {}) == is_explained
