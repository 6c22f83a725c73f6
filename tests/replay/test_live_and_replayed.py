"""A generic agent under `loopguard run`: the repeat guard and `steps`, and that `replay` gives the same verdicts."""

import json
import os
import random
from bisect import bisect_left

import pytest

from loopguard.settings import load
from loopguard.supervisor.replay import replay_file
from tests.support.cli import emit, result

SEEDS = range(int(os.environ.get("LOOPGUARD_TEST_SEEDS", "12")))
REPORT = 'cat events >> "$LOOPGUARD_EVENTS"'


def action(command, output="same", tool="bash"):
    return {"type": "action", "tool": tool, "args": {"command": command}, "output": output}


def record(job, rows):
    job.write("events", "".join(json.dumps(row) + "\n" for row in rows))


def generated(seed):
    """Settings, and a run that mixes work, circles, polling, spending, junk and now and then a call for the gate."""
    chance = random.Random(seed)
    caps = ["steps=15", "cost=1", "cycle_tokens=5000", "repeat.compare=action", "repeat.allow=ls", "gate.ask=make"]
    sets = [f"repeat.limit={chance.randint(3, 6)}", f"repeat.window={chance.randint(6, 12)}", caps[seed % len(caps)]]
    commands = chance.sample(["ls", "make", "cat a", "git status", "pytest"], chance.randint(1, 4))
    novelty, rows = chance.choice([0.05, 0.5, 0.9]), []
    for number in range(chance.randint(10, 40)):
        rows.append({"type": "usage", "usd": chance.uniform(0.05, 0.15), "output_tokens": chance.randint(200, 600)})
        output = f"{number} passed" if chance.random() < novelty else f"failed in {chance.random():.2f}s"
        kinds = [action(chance.choice(commands), output), action("sleep 5; ls"), {"type": "note"}, action("git push")]
        rows += chance.choices(kinds, [90, 4, 4, 1])
    return sets, rows


def replayed(job, sets, rows):
    record(job, rows)
    return replay_file(str(job.folder / "events"), load(job.folder, None, {}, sets)).stop


@pytest.mark.parametrize("seed", SEEDS)
def test_live_and_replayed_verdicts_agree(job, seed):
    """A live cycle stops for the same reason, in the same words, at the very line at which a replay does."""
    sets, rows = generated(seed)
    flags = ["--once", *(f"--set={setting}" for setting in sets)]
    stop = replayed(job, sets, rows)
    harmless = bisect_left(range(1, len(rows) + 1), True, key=lambda count: bool(replayed(job, sets, rows[:count])))
    record(job, rows[:harmless])
    assert job.run(*flags, command=REPORT).verdict == (0, "exited")
    if stop:
        record(job, rows[: harmless + 1])
        live = job.run(*flags, command=f"{REPORT}; exec sleep 60").summary
        assert (live["reason"], len(job.events("Step"))) == (stop.reason, stop.step)
        assert stop.message in (live["question"]["text"] if live["question"] else live["message"])


def test_the_generated_runs_reach_every_verdict(job):
    stops = [replayed(job, *generated(seed)) for seed in SEEDS]
    assert {stop and stop.reason for stop in stops} == {None, "repeat", "steps", "cost", "human"}


@pytest.mark.parametrize(
    "rows",
    [
        [row for n in range(8) for row in (action("make", f"failed in 0.{n}s"), {"type": "text", "text": f"try {n}"})],
        [action("make"), action("cat log")] * 8,
    ],
    ids=["the same failing call with text between", "A, B, A, B"],
)
def test_a_loop_is_stopped_inside_its_cycle(job, rows):
    record(job, rows)
    run = job.run(command=f"{REPORT}; sleep 60; touch survived")
    assert (*run.verdict, run.summary["cycles"]) == (2, "repeat", 1)
    assert not (job.folder / "survived").exists()


@pytest.mark.parametrize(
    "rows",
    [
        [row for n in range(10) for row in (action(f"edit {n}", "ok", "edit"), action("pytest", "1 failed"))],
        [action("sleep 30; status", "pending")] * 15,
    ],
    ids=["edit, test, edit, test", "polling"],
)
def test_work_that_looks_alike_is_no_repeat(job, rows):
    record(job, rows)
    assert job.run(command=f"{REPORT}; {result('done')}").verdict == (0, "done")


def test_the_same_calls_and_words_in_cycles_that_progress_are_no_repeat(job):
    record(job, [action("cat notes")] * 4)
    job.write("count", "0")
    agent = f"{REPORT}; echo $LOOPGUARD_CYCLE > count; echo 'I did some work.'"
    run = job.run("--progress", "cat count", "--target", "3", command=agent)
    assert (*run.verdict, run.summary["cycles"]) == (0, "done", 3)


def test_a_repeat_after_progress_ends_only_its_cycle(job):
    record(job, [action("make")] * 5)
    job.write("count", "0")
    run = job.run("--progress", "cat count", command=f"echo 1 > count; {REPORT}; exec sleep 60")
    assert (*run.verdict, run.summary["cycles"], run.summary["best"]) == (2, "repeat", 2, 1)


def test_an_agent_that_keeps_to_agent_max_steps_is_left_alone(job):
    agent = f'for _ in $(seq "$AGENT_MAX_STEPS"); do {emit(**action("ls"))}; done; {result("done")}'
    assert job.run("--steps", "3", command=agent).verdict == (0, "done")
    assert len(job.events("Step")) == 3


def test_one_step_more_cuts_each_cycle_short(job):
    record(job, [action(f"echo {number}") for number in range(4)])
    run = job.run("--steps", "3", "--turns", "2", command=f"{REPORT}; exec sleep 60")
    assert (*run.verdict, run.summary["cycles"]) == (2, "steps", 2)
