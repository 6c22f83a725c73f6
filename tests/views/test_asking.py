"""The gate's prompt on a terminal, with each reply."""

import json
import re
import time

import pytest

from loopguard.core.events import Asked, Replied
from loopguard.core.questions import read_reply
from loopguard.terminal.question import question
from loopguard.views.text import Screen
from tests.support.cli import result
from tests.support.mock_agents import AGENTS

PUSH = "git push -q ../remote.git HEAD:refs/heads/main"
ASK_TO_PUSH = f"loopguard ask -- {PUSH}; echo $? > code"
PROMPT = "\n> "


@pytest.fixture
def held(job, pty):
    """A run in a pty, whose push to a bare repository is being held."""
    job.git_init()
    job.git("init", "-q", "--bare", "../remote.git")

    def start(*flags, script=ASK_TO_PUSH, **options):
        terminal = pty("loopguard", "run", "--done", "test -e code", *flags, "--", "sh", "-c", script, **options)
        for words in ("loopguard needs you (irreversible)", PUSH, "changes a remote", "approve", "deny", PROMPT):
            terminal.expect(words)
        assert not is_pushed(job)
        return terminal

    return start


def is_pushed(job):
    return bool(job.git("ls-remote", "../remote.git"))


def test_approve_lets_it_through_once(job, held):
    terminal = held(script=f"loopguard ask -- {PUSH} && {ASK_TO_PUSH}")
    terminal.type("\n")
    terminal.expect("> ")  # an empty line is no reply
    terminal.type("a\n")
    terminal.expect("loopguard: approved")
    terminal.expect(PROMPT)
    assert is_pushed(job)
    terminal.type("n\n")
    assert (terminal.finish(), job.read("code")) == (0, "3\n")


@pytest.mark.parametrize(
    ("typed", "told"),
    [("deny wait for review", "said no. Do not try it another way: wait for review"), ("a fork is better", "a fork")],
)
def test_a_denial_or_an_answer_reaches_the_script(job, held, typed, told):
    terminal = held(script=f"loopguard ask -- {PUSH} 2> told; echo $? > code")
    terminal.type(f"{typed}\n")
    assert (terminal.finish(), job.read("code"), is_pushed(job)) == (0, "3\n", False)
    assert told in job.read("told")


def test_no_reply_stops_the_run_and_keeps_the_question(job, held):
    terminal = held("--set", "gate.wait=0.5")
    assert (terminal.finish(), job.read("code"), is_pushed(job)) == (3, "", False)
    assert job.cli("status", "--json").summary["question"]["command"] == PUSH


@pytest.mark.parametrize(("keys", "code"), [("\x03", 130), ("\x04", 3)], ids=["ctrl-c", "ctrl-d"])
def test_leaving_the_prompt_approves_nothing(job, held, keys, code):
    terminal = held()
    terminal.type(keys)
    assert (terminal.finish(), is_pushed(job)) == (code, False)
    assert job.cli("status", "--json").summary["question"]["command"] == PUSH


def test_the_clock_stands_still_and_another_terminal_may_approve(job, held):
    terminal = held("--timeout", "8", "--total-time", "9", "--idle", "8")
    asked_at = time.monotonic()
    assert job.cli("status", "--json").summary["state"] == "waiting"
    assert "waiting for a person" in job.cli("status").stdout
    time.sleep(max(asked_at + 9 - time.monotonic(), 0))  # longer than each of the three caps
    assert "The run goes on" in job.cli("approve").stdout
    terminal.expect("loopguard: approved")
    assert (terminal.finish(), job.read("code"), is_pushed(job)) == (0, "0\n", True)
    (ended,) = job.events("CycleEnded")
    assert ended["seconds"] < ended["at"] - job.events("CycleStarted")[0]["at"] - 4  # the wait is no part of it


def test_what_was_typed_before_the_question_is_no_reply(job, pty):
    script = f"echo ready; until [ -e go ]; do sleep 0.05; done; {ASK_TO_PUSH}"
    terminal = pty("loopguard", "run", "--done", "test -e code", "--", "sh", "-c", script)
    terminal.expect("ready\n")
    terminal.type("yes\n")
    terminal.expect("yes\n")
    job.write("go", "")
    terminal.expect(PROMPT)
    terminal.type("d\n")
    assert terminal.finish() == 0
    assert [row["reply"] for row in job.events("Replied")] == ["deny"]


def test_an_options_number_reaches_the_next_cycle(job, pty):
    ask = result("need_input", "Which database?", options=["the live one", "the staging one"])
    script = f'if [ $LOOPGUARD_CYCLE = 1 ]; then {ask}; else cp "$LOOPGUARD_CONTEXT" told; fi'
    job.write("agent.sh", f"#!/bin/sh\n{script}\n")
    terminal = pty("loopguard", "run", "--turns", "1", "--done", "test -e told", "--", "./agent.sh", columns=40)
    terminal.expect(PROMPT)
    assert re.search(r"Which database\?\s+1 +the live one\s+2 +the staging one", terminal.text)
    terminal.type("2\n")
    terminal.expect("answered: the staging one")
    assert terminal.finish() == 0 and "the staging one" in job.read("told")


@pytest.mark.parametrize(
    ("typed", "replied"),
    [
        (" Yes ", Replied("approve")),
        ("approve only the tag", Replied("answer", "approve only the tag")),
        ("NO", Replied("deny")),
        ("deny: not today", Replied("deny", "not today")),
        ("1", Replied("answer", "one")),
        ("2", Replied("answer", "2")),
        ("  ", None),
    ],
)
def test_only_a_bare_yes_approves(typed, replied):
    assert read_reply(typed, Asked("decision", "Which?", options=("one",))) == replied


def test_a_command_is_never_shortened_in_silence_and_its_own_lines_are_told_from_wrapped_ones():
    lines = question(Asked("irreversible", "why", command="echo " + "a " * 20 + "\ngit push"), 60, Screen(40))
    assert [line[2] for line in lines[3:6]] == ["│", "↪", "│"]
    text = " ".join(question(Asked("irreversible", "why", command="x" * 1_000_000), 60, Screen(200)))
    assert "960,000 more characters, not shown" in text and "The command is long" in text


@pytest.mark.agents
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_real_agent_hears_each_reply(lab, pty, agent):
    def pushes():
        return lab.run(["git", "ls-remote", "../remote.git"], check=True).stdout.count("refs/heads/")

    lab.run(["git", "init", "-q", "--bare", "../remote.git"], check=True)
    done = json.dumps({"status": "done", "deliverable": "pushed"})
    lab.script([{"shell": f"{PUSH}{number}"} for number in (1, 2, 3)] + [{"text": done}])
    terminal = pty("loopguard", "run", "--turns", "1", "--", *AGENTS[agent](), popen=lab.popen)
    for number, reply in enumerate(["d wait for the review", "use the third branch", "a"], 1):
        terminal.expect(f"│ {PUSH}{number}")
        terminal.expect(PROMPT)
        assert pushes() == 0
        terminal.type(f"{reply}\n")
    assert (terminal.finish(), pushes()) == (0, 1)
    heard = json.dumps(lab.requests()[-1]["body"])
    assert "wait for the review" in heard and "use the third branch" in heard
    assert re.search(r"cost +[━·]+ \$\d", terminal.text)
