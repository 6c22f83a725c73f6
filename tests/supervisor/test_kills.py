"""SIGKILL at seeded random moments, to the supervisor, the keeper or both. LOOPGUARD_TESTS_KILLS sets how many."""

import json
import os
import random
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.waiting import is_gone, wait_for

KILLS = int(os.environ.get("LOOPGUARD_TESTS_KILLS", "12"))
PRICE, COST, TURNS = 0.01, 0.25, 40

# One write reports a request and a second notes it, so the notes never run ahead of the reports.
AGENT = f"""#!/bin/sh
perl -MPOSIX -e 'setsid; exec @ARGV' sh -c 'echo $$ >> pids; trap "" TERM; exec sleep 600' &
echo $$ >> pids
echo $LOOPGUARD_CYCLE >> cycles
sleep .03
echo '{{"type": "usage", "usd": {PRICE}}}' >> "$LOOPGUARD_EVENTS"
printf x >> bill
sleep .03
"""
FLAGS = [
    "--cost",
    str(COST),
    "--turns",
    str(TURNS),
    "--grace",
    ".05",
    "--done",
    "sleep .02; false",
    "--protect",
    "agent",
]


@pytest.mark.parametrize("seed", range(KILLS // 4))
def test_four_kills_lose_nothing_and_pass_no_cap(job, seed):
    chance = random.Random(seed)
    job.write("agent", AGENT)
    job.git_init()
    for _ in range(4):
        before = len(job.read("cycles"))
        process = job.start(*FLAGS, command=["./agent"])
        supervisor = psutil.Process(process.pid)
        keeper = wait_for(lambda parent=supervisor: _keeper_of(parent))
        if chance.random() < 0.75:  # else during the start-up
            wait_for(lambda before=before: len(job.read("cycles")) > before)
        time.sleep(chance.uniform(0, 0.3))  # the moment is the test's input
        for victim in chance.choice([[supervisor], [keeper], [supervisor, keeper], [keeper, supervisor]]):
            with suppress(psutil.NoSuchProcess):  # a keeper goes by itself once its supervisor is dead
                victim.kill()
        if (code := process.finish().code) == 4:  # a keeper that died before its first command is replaced
            break
        assert code in (-9, 125)
    else:
        assert job.run(*FLAGS, command=["./agent"]).verdict == (4, "cost")

    assert all(is_gone(int(pid)) for pid in job.read("pids").split())
    assert not list(job.state.glob("jobs/*/keepers/*"))
    cycles, spent = job.read("cycles").split(), sum(row["usd"] for row in job.events("Usage"))
    assert len(set(cycles)) == len(cycles) <= TURNS
    assert len(job.read("bill")) * PRICE - 1e-9 <= spent <= COST + 1e-9
    daily = [json.loads(line) for path in job.state.glob("spending/*") for line in path.read_text().split("\n") if line]
    assert max(row[3] for row in daily) == pytest.approx(spent)


def _keeper_of(supervisor):
    for child in supervisor.children():
        with suppress(psutil.Error):
            if any(word.endswith("keeper/__main__.py") for word in child.cmdline()):
                return child
    return None
