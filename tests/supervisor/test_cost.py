"""The cost caps around a command that reports its own usage."""

import signal
import sys

import pytest

from loopguard.core.events import Checked, CycleEnded, Record, Usage, Waiting
from loopguard.core.money import MAIN
from loopguard.supervisor.daily import DailySpending
from tests.support.cli import emit
from tests.support.fake_run import FakeRun
from tests.support.waiting import wait_for

# Waits at the gate between requests, as a hooked agent does, so that no test depends on the speed of a kill.
SPENDER = """
import json, os, sys
from loopguard.agents.hooks import ask_the_gate as ask
while True:
    with open("bill", "a") as bill:
        bill.write("x")
    with open(os.environ["LOOPGUARD_EVENTS"], "a") as events:
        events.write(json.dumps({"type": "usage", "usd": 0.1, "input_tokens": 90, "output_tokens": 10}) + "\\n")
    if ask(["true"]):
        sys.exit(1)
"""
ENDLESS = [sys.executable, "-c", SPENDER]


@pytest.mark.parametrize(
    ("flags", "verdict", "requests", "cycles"),
    [
        (["--cost", "1"], (4, "cost"), 10, 1),
        (["--cost", "0.95"], (4, "cost"), 9, 1),
        (["--tokens", "550"], (4, "cost"), 5, 1),
        (["--cycle-cost", "0.25"], (4, "cost"), 6, 3),
        (["--cycle-tokens", "300", "--turns", "2"], (4, "cost"), 6, 2),
        (["--daily-cost", "0.5"], (75, "daily_cost"), 5, 1),
    ],
)
def test_each_cap_acts_in_mid_cycle_before_it_is_passed(job, flags, verdict, requests, cycles):
    run = job.run(*flags, command=ENDLESS)
    assert (run.verdict, len(job.read("bill")), run.summary["cycles"]) == (verdict, requests, cycles)
    assert (run.summary["usd"], run.summary["tokens"]) == (pytest.approx(requests / 10), requests * 100)
    assert run.summary["enforced"]["cost"] == "events"


def test_a_cycle_is_not_begun_if_its_first_request_would_pass_the_cap(job):
    run = job.run("--cost", "1", command=emit(type="usage", usd=0.4))
    assert (run.verdict, run.summary["usd"]) == ((4, "cost"), 0.8)


def test_ignoring_the_signal_buys_no_grace(job):
    spend = emit(type="usage", usd=0.4)
    run = job.run("--cost", "1", "--grace", "10m", command=f"trap '' TERM; while :; do {spend}; sleep .2; done")
    assert run.verdict == (4, "cost")


def test_the_daily_cap_spans_jobs_and_the_run_goes_on_under_a_higher_one(job):
    job.run("--name", "first", "--turns", "1", command=emit(type="usage", usd=0.1) + ";" + emit(type="usage", usd=0.1))
    assert job.run("--daily-cost", "0.5", command=ENDLESS).verdict == (75, "daily_cost")
    again = job.run("--daily-cost", "0.5", command=ENDLESS)
    other = job.run("--name", "third", "--daily-cost", "0.55", command=ENDLESS)
    assert (again.code, other.code, other.summary["cycles"], len(job.read("bill"))) == (75, 75, 0, 3)
    assert job.run("--daily-cost", "0.7", command=ENDLESS).summary["usd"] == pytest.approx(0.5)


def test_jobs_that_run_at_once_share_the_daily_cap(job):
    meet = "echo > met-$0; until [ -f met-a -a -f met-b -a -f met-c ]; do sleep .01; done"
    script = f'{emit(type="usage", usd=0.1)}; loopguard ask -- true; {meet}; exec "$@"'
    jobs = [
        job.start("--name", name, "--daily-cost", "3", command=["sh", "-c", script, name, *ENDLESS]) for name in "abc"
    ]
    runs = [process.finish() for process in jobs]
    assert [run.verdict for run in runs] == [(75, "daily_cost")] * 3
    assert 2.6 < sum(run.summary["usd"] for run in runs) <= 3 + 1e-6


def test_of_jobs_that_begin_a_cycle_at_once_only_one_takes_the_last_of_the_day(tmp_path):
    runs = {name: FakeRun(daily_cost=0.4, daily_cost_is_default=False) for name in "abc"}
    days = {name: DailySpending(tmp_path, name, run.state) for name, run in runs.items()}
    for name, run in runs.items():
        run.begin()
        for event in (Usage(0.1), CycleEnded(0), Checked(), Waiting("pause", 5)):
            days[name].declare(Record(event, run.at, run.clock), [MAIN])
            run.add(event)
    verdicts = []
    for name, run in runs.items():  # none has yet recorded the start of its cycle
        days[name].declare_next_request(run.at)
        verdicts.append(run.verdict(day=days[name].day(run.at)))
    assert [verdict and verdict.why for verdict in verdicts] == [None, "other_jobs", "other_jobs"]


def test_a_reply_buys_no_request_once_another_job_has_used_up_the_day(job):
    held = f"{emit(type='usage', usd=0.1)}; loopguard ask -- echo held > ran && echo x > bill"
    flags = ["--daily-cost", "0.5", "--set", "gate.ask=echo held", "--set", "gate.wait=2m"]
    waiting = job.start(*flags, command=held)
    wait_for(lambda: job.events("Asked"))
    job.run("--name", "other", "--once", "--daily-cost", "off", command=emit(type="usage", usd=0.4))
    assert job.cli("approve", "--name", "default").code == 0
    assert (waiting.finish().verdict, job.read("ran"), job.read("bill")) == ((75, "daily_cost"), "", "")
    job.run(*flags, "--daily-cost", "5", "--turns", "1", command=held)
    assert job.read("ran") == "held\n"


def test_dollars_survive_a_kill_even_if_loopguard_never_saw_them(job):
    spend = emit(type="usage", usd=0.1)
    process = job.start("--cost", "1", command=f'echo "$LOOPGUARD_EVENTS" > events; {spend}; sleep 60')
    wait_for(lambda: job.events("Usage"))
    process.send_signal(signal.SIGSTOP)
    # The keeper stops the agent soon after, so the reports that it could still have made come from outside.
    job.popen(["sh", "-c", "; ".join([spend] * 5)], env={"LOOPGUARD_EVENTS": job.read("events").strip()}).finish()
    process.kill()
    process.wait()
    run = job.run("--cost", "1", command=ENDLESS)
    assert (run.verdict, len(job.read("bill")), run.summary["usd"]) == ((4, "cost"), 4, pytest.approx(1))


def test_a_cap_on_a_command_that_reports_nothing_is_said_to_be_unmetered(job):
    run = job.run("--quiet", "--cost", "5", "--done", "test -f ok", command="touch ok")
    assert (run.code, run.summary["usd"], run.summary["enforced"]["cost"]) == (0, None, None)
    assert run.stderr.count("unmetered") == 1
    assert "unmetered" not in job.run("--turns", "1", command="true").stderr
    assert "unmetered" not in job.run("--turns", "1", "--cost", "5", command=emit(type="usage", usd=1)).stderr


def test_an_unknown_model_is_never_free(job):
    agent = emit(type="usage", model="house-model", input_tokens=1_000_000)
    capped = job.run("--cost", "5", command=agent)
    assert capped.verdict == (125, "error")
    assert "house-model" in capped.summary["message"]
    prices = ["--set", "prices.house-model.input=2", "--set", "prices.house-model.output=4"]
    assert job.run("--fresh", "--cost", "5", *prices, command=agent).summary["usd"] == 4


def test_the_default_cap_is_shown_as_off_for_a_model_with_no_price(job):
    agent = emit(type="usage", model="house-model", input_tokens=1000)
    run = job.run("--turns", "1", command=agent)
    assert "the default cost cap of $20.00 is off" in run.stderr
    assert (run.verdict, run.summary["usd"], run.summary["enforced"]["cost"]) == ((2, "turns"), None, None)
    assert job.run("--turns", "1", "--tokens", "1M", command=agent).summary["enforced"]["cost"] == "events"


def test_bad_usage_lines_lower_no_total(job):
    bad = [emit(type="usage", usd=-5), emit(type="usage", usd="free"), 'echo "{torn" >> "$LOOPGUARD_EVENTS"']
    run = job.run("--turns", "1", command="; ".join([emit(type="usage", usd=0.5), *bad]))
    assert (run.summary["usd"], run.summary["lower_bound"]) == (0.5, True)


def test_a_type_in_another_letter_case_is_counted(job):
    assert job.run("--turns", "1", command=emit(type="Usage", usd=0.5)).summary["usd"] == 0.5


def test_under_a_cap_in_dollars_the_prices_are_loaded_before_the_command_starts(job):
    run = job.run("--once", "--cost", "1", command="echo started >&2", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert run.stderr.rindex("genai_prices") < run.stderr.index("\nstarted")
