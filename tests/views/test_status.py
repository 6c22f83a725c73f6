"""`loopguard status`."""

import json

import pytest

from loopguard.core import events
from tests.support.cli import emit, result
from tests.views.journals import measured, write_run

UNTIL_GO = "echo > started; until [ -e go ]; do sleep 0.05; done"


def test_json_is_the_object_that_the_run_printed(job):
    run = job.run("--progress", "echo 41", "--stagnation", "1", command=emit(type="usage", usd=0.5))
    status = job.cli("status", "--json")
    assert (run.code, status.code) == (2, 0)
    assert status.summary == run.summary
    text = job.cli("status").stdout
    assert text.startswith("loopguard: stopped: stagnation (exit 2)\n")
    assert "41 → 41" in text and "$0.50" in text and "Find what the agent lacks" in text and "\x1b" not in text


def test_a_live_run_shows_its_caps_and_a_killed_one_is_crashed(job):
    run = job.start("--turns", "7", command=UNTIL_GO)
    job.wait_for("started")
    assert job.cli("status", "--json").summary["state"] == "running"
    text = job.cli("status").stdout
    assert "running, cycle 1" in text and "1 of 7" in text and "of 20m" in text
    run.kill()
    run.wait()
    assert job.cli("status", "--json").summary["state"] == "crashed"
    assert "`loopguard resume` goes on" in job.cli("status").stdout


def test_the_next_step_follows_a_reply(job):
    assert job.run("--name", "night shift", command=result("need_input", "Which?", options=["old", "new"])).code == 3
    text = job.cli("status", "--name", "night shift").stdout
    assert "2. new" in text and "`loopguard answer --name 'night shift' TEXT`" in text
    job.cli("answer", "--name", "night shift", "2")
    assert "has had its reply" in job.cli("status", "--name", "night shift").stdout


@pytest.mark.parametrize("command", ["status", "logs", "report"])
def test_a_job_that_never_ran_is_125_and_names_those_that_did(job, command):
    write_run(job, measured(1, [2]), name="nightly")
    missing = job.cli(command, "--name", "weekly")
    assert (missing.code, missing.stdout) == (125, "")
    assert "Try --name nightly" in missing.stderr
    assert job.cli(command).code == 0  # the folder's only job needs no name


def test_all_lists_every_job_and_gets_past_one_that_it_cannot_read(job):
    assert "No job has run" in job.cli("status", "--all").stdout
    write_run(job, measured(1, [2, 7]), name="first")
    write_run(job, [events.CycleStarted(1)], name="second")
    write_run(job, [], name="third").journal.write_text('{"format":99}\n')
    listed = job.cli("status", "--all", cwd=job.root)
    assert listed.code == 0 and "a later loopguard" in listed.stderr
    rows = {row.split()[-1]: row.split() for row in listed.stdout.splitlines()[1:]}
    assert rows["first"][:4] == ["turns", "2", "7", "$0.50"] and rows["second"][:2] == ["crashed", "1"]
    objects = map(json.loads, job.cli("status", "--all", "--json").stdout.splitlines())
    assert {row["name"]: row["state"] for row in objects} == {"first": "ended", "second": "crashed"}


def test_watch_prints_each_change_into_a_pipe_and_ends_with_the_run(job):
    job.start("--done", "test -e go", command=UNTIL_GO)
    job.wait_for("started")
    watch = job.popen(["loopguard", "status", "--watch", "--json"])
    assert json.loads(watch.stdout.readline())["state"] == "running"
    job.write("go", "")
    assert json.loads(watch.stdout.readlines()[-1])["reason"] == "done"
    assert watch.wait() == 0


def test_ctrl_c_ends_a_watch_with_0_and_leaves_the_run_alone(job, pty):
    run = job.start(command=UNTIL_GO)
    job.wait_for("started")
    terminal = pty("loopguard", "status", "--watch")
    terminal.expect("running cycle 1")
    terminal.type("\x03")
    assert terminal.finish() == 0 and run.poll() is None


def test_a_folders_named_jobs_are_listed(job):
    write_run(job, measured(1, [2]), name="first")
    write_run(job, [events.CycleStarted(1)], name="second")
    listed = job.cli("status")
    assert listed.code == 0 and {row.split()[-1] for row in listed.stdout.splitlines()[1:]} == {"first", "second"}
    assert job.cli("status", "--json").code == 125  # a program expects one object


def test_under_once_a_cut_cycle_comes_after_the_opening(job):
    said = job.cli("run", "--once", "--timeout", "0.1s", "--", "sleep", "60").stderr
    assert said.index("  caps ") < said.index("cycle 1/1: cut short") < said.index("stopped: timeout")
