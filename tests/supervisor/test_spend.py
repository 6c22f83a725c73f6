"""The default cap on a day, `loopguard spend`, and earlier runs."""

import json
import shutil
import time

import pytest

from loopguard.core.money import Spending
from loopguard.store.spending import DAY, DailyLedger
from tests.support.cli import emit


def spent(job, *flags):
    return json.loads(job.cli("spend", "--json", *flags).stdout)


def state_of(job):
    return next(job.root.rglob("spending")).parent


def test_a_job_that_is_started_again_and_again_stops_at_the_default_daily_cap(job):
    runs = [job.run("--cost", "50", command=emit(type="usage", usd=24)) for _ in range(4)]
    assert [run.code for run in runs] == [4, 4, 75, 75]
    assert spent(job)["usd"] == 96
    assert job.run("--name", "unmetered", "--done", "test -f ok", command="touch ok").code == 0


def test_spending_outlives_its_runs_and_earlier_runs_can_be_opened(job):
    first = job.run("--turns", "1", command=emit(type="usage", usd=15, model="house", input_tokens=7))
    job.run("--turns", "1", command=emit(type="usage", usd=1.5))
    assert first.summary["run"] in job.cli("status", "--all").stdout
    assert [json.loads(line)["usd"] for line in job.cli("status", "--runs", "--json").stdout.splitlines()] == [1.5, 15]
    assert json.loads(job.cli("status", "--json", "--run", first.summary["run"]).stdout)["usd"] == 15
    shutil.rmtree(state_of(job) / "jobs")
    statement = spent(job)
    assert (statement["usd"], statement["by_model"][0]["model"], statement["tokens"]) == (16.5, "house", 7)
    assert "$16.50" in job.cli("spend").stdout


def test_old_rows_are_kept_and_those_of_the_first_release_count(job):
    job.run("--turns", "1", command=emit(type="usage", usd=1))
    root, now = state_of(job), time.time()
    DailyLedger(root, "old").add(Spending(now - 100 * DAY, "old", 5.0, 5.0, 0.0, True))
    with open(root / "spending" / f"{int(now // DAY)}.jsonl", "a") as file:
        file.write(f'\n[{now}, "released", 2.5, 2.5, 2.5, false]\n["torn", \n')
    assert job.run("--daily-cost", "3.5", command=emit(type="usage", usd=1)).verdict == (75, "daily_cost")
    assert (spent(job)["usd"], spent(job)["notional_usd"]) == (pytest.approx(3.5), 0)
    assert spent(job, "--days", "120")["notional_usd"] == 5


def test_a_model_with_no_price_is_said_to_be_unmetered_under_quiet(job):
    run = job.run("--quiet", "--turns", "1", command=emit(type="usage", model="house-model", input_tokens=1000))
    assert run.verdict == (2, "turns")
    assert "unmetered" in run.stderr


def test_replay_counts_the_subagents_in_progress_rows_once(job):
    def reply(request, tokens):
        message = {"model": "claude-opus-4-6", "content": [], "usage": {"input_tokens": tokens}}
        return {"type": "assistant", "requestId": request, "message": message}

    progress = {"type": "progress", "data": {"type": "agent_progress", "agentId": "a", "message": reply("2", 100_000)}}
    job.write("session.jsonl", "\n".join(map(json.dumps, [reply("1", 20_000), progress, progress])))
    assert json.loads(job.cli("replay", "--json", "session.jsonl").stdout)["usd"] == pytest.approx(0.6)
