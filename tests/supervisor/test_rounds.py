"""A script that loops by itself, around a stand-in for Claude. tests/agents has the same with the real one."""

import json
import signal

import pytest

from tests.support.waiting import wait_for

SAID = {"type": "result", "subtype": "success", "session_id": "s", "is_error": False}
ACCEPTS = SAID | {"result": json.dumps({"status": "done", "deliverable": "it"})}
LOOP = "while :; do claude -p Work; done"


@pytest.fixture(autouse=True)
def claude(job):
    job.write("../bin/claude", f"#!/bin/sh\necho >> ../starts; touch ok; printf '%s\\n' '{json.dumps(ACCEPTS)}'\n")
    job.env["PATH"] = f"{job.folder.parent}/bin:{job.env['PATH']}"


def test_it_goes_round_until_the_check_passes(job):
    run = job.run("--done", "[ $(cat ../starts | wc -l) -ge 3 ]", command=LOOP)
    assert (run.verdict, run.summary["cycles"], len(job.read("../starts"))) == ((0, "done"), 1, 3)


def test_a_reviewer_that_asks_twice_is_not_cut_off(job):
    run = job.run("--done", "test -f ok", "--review", "sh -c 'claude -p Judge; claude -p Judge'", command="touch ok")
    assert (run.verdict, len(job.read("../starts"))) == ((0, "done"), 2)


def test_a_signal_during_the_check_between_rounds_ends_the_run(job):
    started = job.start("--done", "test -f ok && touch ../checking && sleep 120", command=LOOP)
    wait_for((job.folder.parent / "checking").exists)
    started.send_signal(signal.SIGTERM)
    assert (started.finish().verdict, len(job.read("../starts"))) == ((143, "interrupted"), 1)
