"""Agents on the library under the real `loopguard run`; the example on the real SDK, against the mock model."""

import json
import sys
import threading
from pathlib import Path

import pytest

from tools.mock_model import Server

EXAMPLE = [sys.executable, str(Path(__file__).parents[2] / "examples" / "sdk_agent.py"), "Write the greeting"]
PRELUDE = """
import itertools, time
from loopguard import *
def final(status, deliverable="it", **more):
    return {"type": "final", "result": {"status": status, "deliverable": deliverable, **more}}
def play(replies, tools={"echo": lambda n: n}):
    replies = iter(replies)
    return run_agent(lambda messages: report_usage(usd=0.25) or next(replies), tools, "Work")
counting = ({"tool": "echo", "args": {"n": n}} for n in itertools.count())
"""


def agent(code):
    return [sys.executable, "-c", PRELUDE + code]


def test_events_and_the_result_are_reported(job):
    run = job.run(command=agent("play([next(counting), {'tool': 'gone'}, final('done')])"))
    assert (run.verdict, run.summary["done_by"], run.summary["usd"]) == ((0, "done"), "result", 0.75)
    assert run.summary["result"] == {"status": "done", "deliverable": "it"}
    assert [row.get("error", False) for row in job.events("Step")] == [False, True]


def test_a_question_reaches_a_person_and_the_answer_reaches_the_model(job):
    llm = "lambda messages: final('done') if 'use blue' in messages[1]['content'] else final('need_input', 'Colour?')"
    command = agent(f"run_agent({llm}, {{}}, 'Paint')")
    assert job.run(command=command).summary["question"]["text"] == "Colour?"
    job.cli("answer", "use blue")
    assert job.run(command=command).verdict == (0, "done")


def test_the_agent_stops_itself_at_the_step_cap_and_leaves_notes(job):
    run = job.run("--steps", "3", "--turns", "1", command=agent("try: play(counting)\nexcept BudgetExceeded: pass"))
    assert (run.code, len(job.events("Step")), run.summary["result"]["status"]) == (2, 3, "continue")
    assert "max_steps=3" in run.summary["result"]["notes"]


@pytest.mark.parametrize(
    "code",
    [
        "play([final('done')]); run_agent(lambda messages: exit(1), {}, 'More')",
        "play([{'tool': 'sub'}, {'tool': 'die'}], {'sub': lambda: play([final('done')]), 'die': lambda: exit(1)})",
    ],
    ids=["an earlier agent's", "a subagent's"],
)
def test_another_agents_done_does_not_finish_the_run(job, code):
    run = job.run("--turns", "1", command=agent(code))
    assert (run.verdict, run.summary["result"]) == ((2, "turns"), None)
    assert job.events("CycleEnded")[0].get("result_fault") is None


def test_values_that_json_lacks_are_still_reported(job):
    code = "report_action('t', {(1, 2): float('nan')}, b'\\xff'); play([final('done', float('inf'), notes=None)])"
    run = job.run("--turns", "1", command=agent(code))
    assert (run.verdict, len(job.events("Step"))) == ((0, "done"), 1)


@pytest.fixture
def model(job):
    """Starts the mock on loopback with a script, and points the job's emptied environment at it."""
    script, log = job.root / "script.json", job.root / "requests.jsonl"
    servers = []

    def start(*turns):
        script.write_text(json.dumps(turns))
        servers.append(server := Server(script, 0, log))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        job.env |= {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}", "ANTHROPIC_API_KEY": "dummy"}
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def use(name, **arguments):
    return {"tool": {"name": name, "input": arguments}}


def test_the_example_does_its_work_and_its_bill_is_right(job, model):
    requests = model(
        use("write_file", path="../outside", text="no"),
        use("write_file", path="greeting", text="hello"),
        use("final", status="done", deliverable="greeting"),
    )
    run = job.run("--done", "grep -q hello greeting", "--until", "both", command=EXAMPLE)
    assert (run.verdict, run.summary["cycles"], run.summary["tokens"]) == ((0, "done"), 1, 3300)
    assert run.summary["usd"] == pytest.approx(3 * (1000 * 1 + 100 * 5) / 1e6)
    assert "PermissionError" in json.dumps(requests()[1]["body"]["messages"])
    assert not (job.root / "outside").exists()


def test_the_example_alone_stops_before_its_own_cap(job, model):
    dear = {"usage": {"input": 0, "output": 80_000}, "past_limit": True, "repeat": "forever"}
    requests = model(use("list_files", path=".") | dear)
    outcome = job.popen(EXAMPLE).finish()
    assert (outcome.code, len(requests())) == (1, 2)
    assert outcome.stderr.startswith("stopped: max_usd=1.0")
