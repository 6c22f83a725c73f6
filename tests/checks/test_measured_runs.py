"""`progress`, `done` and `target` under the real `loopguard run`."""

import shutil
from pathlib import Path

import pytest

OUTPUTS = Path(__file__).parent / "outputs"


def measures(job):
    return [row.get("measure") for row in job.events("Checked")]


def test_a_command_that_is_both_checks_runs_once_and_a_red_suite_still_progresses(job):
    job.write("passing", "0\n")
    check = 'echo >> ../checks; n=$(cat passing); echo "$((60 - n)) failed, $n passed in 0.1s" >&2; [ $n = 60 ]'
    run = job.run("--progress", check, "--done", check, command="echo $((LOOPGUARD_CYCLE * 20)) > passing")
    assert (run.verdict, measures(job), len(job.read("../checks"))) == ((0, "done"), [0, 20, 40, 60], 4)


def test_a_falling_measure_reaches_its_target(job):
    flags = ("--progress", "echo $((2 - LOOPGUARD_CYCLE)) warnings", "--direction", "down", "--target", "0")
    run = job.run(*flags, command="true")
    assert (run.verdict, run.summary["done_by"], measures(job)) == ((0, "done"), "target", [2, 1, 0])


def test_output_without_a_count_is_said_as_that(job):
    shutil.copy(OUTPUTS / "go-plain-nocount.txt", job.folder / "output")
    run = job.run("--progress", "cat output; false", "--stagnation", "1", command="true")
    assert (run.verdict, run.summary["best"]) == ((125, "unmeasured"), None)
    assert "example.com/calc/ok" in run.stderr


def test_a_number_in_the_output_of_done_is_no_measure(job):
    run = job.run("--done", "echo 41; false", "--stagnation", "1", "--turns", "2", command="true")
    assert (run.verdict, run.summary["best"]) == ((2, "stagnation"), None)


def test_a_killed_check_gives_no_measure_and_is_not_done(job):
    check = "trap 'exit 0' TERM; echo 41; sleep 120 & wait"
    run = job.run("--progress", check, "--done", check, "--check-timeout", "0.3", "--turns", "1", command="true")
    assert (run.verdict, measures(job)) == ((2, "turns"), [None, None])
    assert {row["killed"] for row in job.events("Checked")} == {"timeout"}


def test_a_check_that_cannot_start_is_an_error_before_any_cycle(job):
    run = job.run("--done", "pytset -q", command="touch ran")
    assert (run.verdict, (job.folder / "ran").exists()) == ((125, "error"), False)
    assert "the done command cannot start: `pytset -q`" in run.summary["message"]


@pytest.mark.parametrize(("verbose", "code"), [("No source files found.", 2), ("Found 3 source files", 0)])
def test_a_clean_pyright_is_asked_whether_it_found_any_file(job, verbose, code):
    clean = "0 errors, 0 warnings, 0 informations"
    job.write("../bin/pyright", f'#!/bin/sh\n[ "$2" = --verbose ] && echo {verbose}\necho {clean}')
    assert job.run("--done", "../bin/pyright src && true", "--turns", "1", command="true").code == code
