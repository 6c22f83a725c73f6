"""Parallel requests and parallel jobs share the room. The programs have a key and no base URL, as users' have."""

import threading

import pytest

from loopguard.core.events import Refused, Usage, Waiting
from loopguard.core.guards import Day, Headroom
from loopguard.metering.quotes import Demand, Quotes
from loopguard.relay.reservations import Reservations
from loopguard.store.spending import DailyLedger
from tests.relay.conftest import KEY
from tests.relay.test_cap import EVERY_REQUEST, request_in
from tests.support.cli import emit, python
from tests.support.fake_run import FakeRun
from tests.support.mock_agents import stand_in_for_hosts
from tests.support.waiting import wait_for

ASKS = """
import json, urllib.request
from concurrent.futures import ThreadPoolExecutor
def ask(stream=False):
    body = json.dumps({"model": "gpt-5.1", "messages": [{"role": "user", "content": "Hi."}], "stream": stream})
    return urllib.request.urlopen("https://api.openai.com/v1/chat/completions", body.encode()).read()
def at_once(number, work=ask):
    with ThreadPoolExecutor(number) as pool:
        return [each.result() for each in [pool.submit(work) for _ in range(number)]]
"""


@pytest.fixture
def keyed(mock):
    return stand_in_for_hosts(mock.root, mock.url) | {"OPENAI_API_KEY": KEY}


def small_requests(number, model="gpt-5.1"):
    reservations = Reservations()
    bounds = Quotes({}).bounds(Demand(model, 2_100, 128_000, needs_limit=True, can_be_repeated=True))
    reservations.waiting = dict.fromkeys(range(number), bounds)
    return reservations


@pytest.mark.parametrize("cap", [5, 10, 20, 100])
def test_two_hundred_small_requests_go_at_once(cap):
    reservations = small_requests(200)
    answers, cut = reservations.admit([Headroom("cost", "usd", "the cap", cap, 0, cap)])
    assert (len(answers), cut, reservations.reserved("usd") <= cap) == (200, None, True)


@pytest.mark.parametrize(("others", "sent"), [(90, 1), (99.97, 0), (150, 0)])
def test_other_jobs_reserves_end_no_job(others, sent):
    answers, cut = small_requests(1).admit(
        [Headroom("daily_cost", "usd", "the cap", 100, 0.03, 99.97 - others, others)]
    )
    assert (len(answers), cut) == (sent, None)


def test_a_run_waits_between_cycles_for_other_jobs_and_ends_only_on_what_is_spent():
    run = FakeRun(daily_cost=5.0)
    run.cycle(None, Usage(0.3), cut="other_jobs")
    assert (run.verdict(day=Day(5.0, 0.3, 4.6)), run.state.turns_used) == (Waiting("other_jobs", 5), 0)
    assert run.verdict(day=Day(5.0, 0.3, 0)) is None
    assert run.verdict(day=Day(5.0, 4.9, 0.1)).reason == "daily_cost"


def test_one_job_at_a_time_reserves(tmp_path):
    with DailyLedger(tmp_path, "a").turn_to_reserve() as first, DailyLedger(tmp_path, "b").turn_to_reserve() as second:
        assert (first, second) == (True, False)
    with DailyLedger(tmp_path, "b").turn_to_reserve() as later:
        assert later


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_outgrows_its_share_reaches_the_program_whole(mock, job, keyed, stream):
    mock.script([{"text": "ok", "usage": {"output": 6000}, "delay": 0.5, "repeat": "forever"}], **EVERY_REQUEST)
    program = f"assert all(b'stop' in reply for reply in at_once(4, lambda: ask({stream})))"
    outcome = job.run("--once", "--cost", "3", command=python(ASKS + program), env=keyed)
    assert (outcome.code, "asked for again" in outcome.stderr) == (0, True)
    assert (len(mock.requests()) > 4, outcome.summary["usd"]) == (True, pytest.approx(mock.billed().usd))


def test_requests_that_are_cut_off_count_as_what_they_can_have_written(recorder, relayed, job):
    run, never = relayed(env=recorder.env), threading.Event()
    recorder.replies += [[never]] * 16
    for _ in range(16):
        run.send(*request_in("chat", ["Hi."]))
    wait_for(lambda: len(recorder.received) == 16)
    summary = run.finish().summary
    never.set()
    [ended] = job.events("CycleEnded")
    assert 0.04 < summary["usd"] < 16 * (0.003 + (ended["seconds"] + 3) * 1000 * 10e-6)


def test_the_days_cap_holds_from_the_first_request_of_each_job(mock, job, keyed):
    """Under default settings, with $2 of the day left."""
    job.run("--once", "--cost", "off", command=emit(type="usage", usd=98))
    mock.script([{"text": "ok", "usage": {"output": 20_000}, "delay": 0.1, "repeat": "forever"}], **EVERY_REQUEST)
    program = python(ASKS + "while True: at_once(20)")
    jobs = [job.start("--once", "--name", name, command=program, env=keyed) for name in "abc"]
    assert [each.finish().verdict for each in jobs] == [(75, "daily_cost")] * 3
    assert 1.7 < mock.billed().usd <= 2


def test_a_refused_smoke_test_stops_no_cycle_that_did_its_work(mock, job, keyed):
    mock.script([{"status": 401, "repeat": "forever"}], **EVERY_REQUEST)
    job.git_init()
    program = ASKS + "try: ask()\nexcept OSError: open('work', 'w')"
    outcome = job.run("--done", "test -e work", command=python(program), env=keyed)
    assert (outcome.verdict, "refused a request with status 401" in outcome.stderr) == ((0, "done"), True)


def test_a_refusal_counts_where_the_command_exits_0_and_gets_nowhere():
    run = FakeRun()
    bad_key, down = (Refused(cause, "No", was_survived=True) for cause in ("credential", "unavailable"))
    assert run.cycle(None, bad_key, changed=1) is None
    assert [run.cycle(None, down, changed=0) for _ in range(2)] == [Waiting("unavailable", s) for s in (30, 60)]
    assert (run.cycle(None, bad_key, changed=0).reason, run.state.turns_used) == ("human", 1)
