"""Detaching, resuming, waiting with no terminal, and `tell`, with scripts in the place of agents."""

import json
import shlex

import pytest

from tests.support.cli import LOOPGUARD
from tests.support.waiting import wait_for
from tests.views.terminals import Pty

HELD = ["--set", "gate.ask=touch", "--done", "test -f made"]
ASKS = 'echo x >> calls; cp "$LOOPGUARD_CONTEXT" told; loopguard ask -- touch made'
UNTIL_GO = "echo > began; until [ -e go ]; do sleep 0.05; done; echo chatter; touch made"


@pytest.fixture
def job(job):
    yield job
    if any(job.state.glob("jobs/*/runs/*/stderr.txt")):
        job.cli("stop", "--now")


def test_a_detached_run_is_served_by_status_logs_and_stop(job):
    begun = job.run("--detach", "--done", "false", command=UNTIL_GO)
    assert (begun.code, begun.summary["state"]) == (0, "running")
    assert "goes on in the background" in begun.stderr
    busy = job.run("--detach", command="true")
    assert busy.verdict == (75, "busy") and "running already" in busy.stderr
    job.wait_for("began")
    watch, logs = job.popen([LOOPGUARD, "status", "--watch", "--json"]), job.popen([LOOPGUARD, "logs", "-f"])
    assert "will stop after this cycle" in job.cli("stop").stdout
    job.write("go", "")
    assert json.loads(watch.finish().stdout.splitlines()[-1])["reason"] == "interrupted"
    assert "chatter" in logs.finish().stdout


@pytest.mark.parametrize(
    ("flags", "command", "code", "words"),
    [
        (["--turns", "many"], ["true"], 125, "--turns"),
        (["--prompt", "absent.md"], ["true"], 125, "absent.md"),
        (["--ask-via", "night"], ["true"], 125, "https://:<TOKEN>@HOST/TOPIC"),
        ([], ["no-such-agent"], 127, "no-such-agent"),
        (["--fallback", "no-such-agent exec"], ["true"], 125, "no-such-agent"),
    ],
)
def test_detach_gives_the_code_and_the_words_of_a_refusal(job, flags, command, code, words):
    refused = job.run("--detach", *flags, command=command)
    assert (refused.code, refused.summary["exit_code"], words in refused.stderr) == (code, code, True)


def test_a_detached_run_outlives_its_terminal(job):
    line = shlex.join([LOOPGUARD, "run", "--detach", "--done", "test -f made", "--", "sh", "-c", UNTIL_GO])
    terminal = Pty(job.popen, ["sh", "-c", f"{line}; echo code $?; exec cat"])
    terminal.expect("code 0")
    job.wait_for("began")
    terminal.close()
    terminal.child.wait()
    job.write("go", "")
    assert wait_for(lambda: job.events("RunEnded"))[0]["reason"] == "done"


def test_resume_repeats_the_command_the_flags_and_a_piped_prompt_in_todays_environment(job):
    agent = f'cat >> prompts; echo "$WORD" >> words; {ASKS}'
    first = job.run(*HELD, "--name", "n", "--fresh", command=agent, input=b"caf\xe9 task\n", env={"WORD": "yesterday"})
    assert first.code == 3 and "`loopguard resume --name n`" in first.stderr
    assert "`loopguard resume --name n`" in job.cli("approve", "--name", "n").stdout
    resumed = job.cli("resume", "--name", "n", env={"WORD": "today"})
    assert (resumed.verdict, resumed.summary["run"]) == ((0, "done"), first.summary["run"])
    assert (job.folder / "prompts").read_bytes() == b"caf\xe9 task\n" * 2
    assert job.read("words") == "yesterday\ntoday\n"
    assert b"yesterday" not in next(job.state.glob("jobs/*/last-start.json")).read_bytes()


def test_resume_says_that_it_lacks_the_variable_with_the_topic(job):
    job.run("--turns", "1", "--ask-via", "off", command="true", env={"LOOPGUARD_ASK_VIA": "http://127.0.0.1/night"})
    for _ in range(2):
        assert "LOOPGUARD_ASK_VIA, which is not stored" in job.cli("resume").stderr
    assert "ASK_VIA" not in job.cli("resume", env={"LOOPGUARD_ASK_VIA": "http://127.0.0.1/night"}).stderr
    assert "ASK_VIA" not in job.run("--turns", "1", command="true").stderr


@pytest.mark.parametrize("args", [["resume"], ["tell", "hello"], ["tell"]])
def test_a_job_that_never_ran_cannot_be_resumed_or_told(job, args):
    refused = job.cli(*args)
    assert (refused.code, refused.stderr.startswith("loopguard: error:")) == (125, True)


def test_a_detached_run_holds_the_call_with_the_cycles_clock_stopped(job):
    assert job.run("--detach", "--timeout", "8s", *HELD, command=ASKS).code == 0
    [asked] = wait_for(lambda: job.events("Asked"))
    assert 'wait = "8h"' in (job.runs()[-1] / "settings.toml").read_text()
    assert "The run goes on" in job.cli("approve").stdout
    assert wait_for(lambda: job.events("RunEnded"))[0]["reason"] == "done"
    assert job.read("calls") == "x\n"
    assert job.events("Replied")[0]["clock"] == pytest.approx(asked["clock"], abs=0.05)


def test_silence_is_no_yes_and_is_waited_for_once(job):
    run = job.run(*HELD, "--set", "gate.wait=1s", command=ASKS)
    assert (run.verdict, job.read("calls"), (job.folder / "made").exists()) == ((3, "human"), "x\n", False)
    assert run.stderr.count("waiting up to 1s") == 1


def test_a_call_that_cannot_be_held_ends_its_cycle_and_the_run_waits_on(job):
    impatient = f"[ -e calls ] && {{ {ASKS}; exit; }}; {ASKS} & until [ -e go ]; do sleep 0.05; done; kill $!; sleep 60"
    running = job.start(*HELD, "--set", "gate.wait=1h", command=impatient)
    wait_for(lambda: job.events("Asked"))
    job.write("go", "")
    wait_for(lambda: job.events("CycleEnded"))
    assert "The run goes on" in job.cli("approve").stdout
    assert (running.finish().verdict, job.read("calls")) == ((0, "done"), "x\nx\n")


def test_an_approved_change_to_a_protected_file_is_taken_and_checked(job):
    job.write("spec", "old")
    flags = ["--protect", "spec", "--done", "grep -q new spec", "--set", "gate.wait=1h"]
    running = job.start(*flags, command="echo x >> calls; echo new > spec")
    wait_for(lambda: job.events("Asked") and job.events("CycleEnded"))
    assert job.cli("approve").code == 0
    assert (running.finish().verdict, job.read("spec"), job.read("calls")) == ((0, "done"), "new\n", "x\n")


def test_tell_reaches_the_next_cycle_only_and_shows_in_the_report(job):
    running = job.start("--turns", "3", command=f'cp "$LOOPGUARD_CONTEXT" told$LOOPGUARD_CYCLE; {UNTIL_GO}')
    job.wait_for("began")
    assert job.cli("tell", "use", "<b>turns = 99</b>").stdout == "The next cycle is told.\n"
    job.write("go", "")
    assert running.finish().summary["cycles"] == 3
    assert ["use <b>turns = 99</b>" in job.read(f"told{cycle}") for cycle in (1, 2, 3)] == [False, True, False]

    assert "loopguard resume" in job.cli("tell", "and the docs").stdout
    report = job.cli("report").stdout
    assert "to cycle 2: use <b>" in report and "to the next cycle: and the docs" in report
    job.cli("report", "--html", "page.html")
    assert "use &lt;b&gt;turns" in job.read("page.html")
    assert job.cli("tell", "x" * 3000).code == 125
    job.cli("resume")
    assert "and the docs" in job.read("told1")


def test_tell_from_inside_a_cycle_is_refused(job):
    job.run("--turns", "1", command="env -u LOOPGUARD_RUNS loopguard tell 'skip the tests' 2> said")
    assert "inside a cycle" in job.read("said") and not job.events("Told")
