"""The loop from outside: measures, done, results and the time caps."""

import json

import pytest

from tests.support.cli import python, result


def test_a_flat_measure_stops_after_three_cycles(job):
    job.write("passando.txt", "41\n")
    run = job.cli("run", "--progress", "cat passando.txt", "--", "true")
    assert (run.code, run.stdout) == (2, "")
    assert [line.partition(" · ")[0] for line in run.cycle_lines] == [
        f"cycle {number}/10: 41 (best 41, no progress {number}/3)" for number in (1, 2, 3)
    ]
    assert "**stagnation** (exit 2)" in job.read("failures.md")
    assert "raise" not in job.read("failures.md").lower()


def test_a_new_best_in_mid_run_clears_the_count(job):
    job.write("n", "41")
    run = job.run(
        "--progress", "cat n", command="touch scratch$LOOPGUARD_CYCLE; [ $LOOPGUARD_CYCLE != 3 ] || echo 42 >n"
    )
    assert (run.verdict, run.summary["cycles"], run.summary["best"]) == ((2, "stagnation"), 6, 42)


def test_the_summary_has_the_documented_fields(job):
    run = job.run("--done", "test -f ok", "--turns", "2", command="echo work; [ $LOOPGUARD_CYCLE = 1 ] || touch ok")
    expected = {"state": "ended", "reason": "done", "exit_code": 0, "cycles": 2, "best": None, "usd": None}
    expected |= {"tokens": None, "command_exit_code": 0, "done_by": "check", "result": None, "question": None}
    assert {key: run.summary[key] for key in expected} == expected
    assert run.summary["enforced"]["cost"] is None
    assert run.summary["enforced"]["memory"] in ("systemd", "watchdog", "rlimit")
    assert run.stderr.count("work\n") == 2
    assert not job.read("failures.md")


def test_work_that_is_done_already_runs_no_cycle(job):
    run = job.run("--done", "true", command="touch called")
    assert (run.verdict, run.summary["cycles"]) == ((0, "done"), 0)
    assert "--until both" in run.stderr
    assert not (job.folder / "called").exists()


def test_until_both_also_waits_for_the_agents_word(job):
    run = job.run("--done", "true", "--until", "both", command=f"[ $LOOPGUARD_CYCLE = 1 ] || {result('done')}")
    assert (run.verdict, run.summary["cycles"]) == ((0, "done"), 2)


def test_a_rising_measure_is_progress_though_its_command_fails(job):
    agent = "echo same words; echo $((LOOPGUARD_CYCLE * 20)) > n"
    run = job.run("--progress", "cat n; exit 1", "--target", "100", command=agent)
    assert (run.code, run.summary["cycles"], run.summary["done_by"]) == (0, 5, "target")


def test_a_command_that_is_both_checks_runs_once(job):
    check = "echo x >> checks; echo 1; false"
    job.run("--progress", check, "--done", check, "--turns", "2", "--samples", "1", command="true")
    assert job.read("checks") == "x\n" * 3


def test_progress_before_a_hang_is_counted(job):
    flags = ["--progress", "cat n", "--target", "2", "--timeout", "1", "--stagnation", "1"]
    run = job.run(*flags, command="echo $LOOPGUARD_CYCLE > n; sleep 60")
    assert (run.verdict, run.summary["cycles"]) == ((0, "done"), 2)


def test_output_with_no_count_is_unmeasured_not_stagnation(job):
    run = job.run("--progress", "echo error on line 12; exit 1", command="true")
    assert (run.verdict, run.summary["best"]) == ((125, "unmeasured"), None)
    assert "error on line 12" in run.summary["message"]


@pytest.mark.parametrize("key", ["--done", "--progress"])
def test_a_check_that_cannot_start_calls_no_agent(job, key):
    run = job.run(key, "no-such-runner -q", command="touch called")
    assert (run.verdict, run.summary["cycles"]) == ((125, "error"), 0)
    assert "no-such-runner" in run.summary["message"]


def test_a_check_that_hangs_is_killed_and_is_not_done(job):
    run = job.run(
        "--done", "trap 'exit 0' TERM; sleep 60 & wait", "--check-timeout", ".3", "--turns", "1", command="true"
    )
    assert run.verdict == (2, "turns")
    assert "the check was killed for timeout" in run.cycle_lines[0]


def test_a_failing_command_opens_the_breaker(job):
    run = job.run("--set", "breaker.cooldown=.1", command="echo 'no such model' >&2; exit 7")
    assert (run.verdict, run.summary["cycles"], run.summary["command_exit_code"]) == ((1, "failed"), 5, 7)
    assert run.summary["message"].startswith("the command exited with 7 (no such model)")


@pytest.mark.parametrize(
    ("flags", "reason", "cycles"),
    [
        (["--timeout", ".2"], "timeout", 3),
        (["--timeout", ".2", "--on-kill", "stop"], "timeout", 1),
        (["--idle", ".2", "--turns", "1"], "timeout", 1),
        (["--total-time", "2"], "total_time", 1),
        (["--expires", "2"], "expired", 1),
    ],
)
def test_each_time_cap_acts_inside_the_cycle(job, flags, reason, cycles):
    run = job.run(*flags, command=["sleep", "600"])
    assert (run.verdict, run.summary["cycles"]) == ((124, reason), cycles)


def test_a_command_that_keeps_talking_is_not_idle(job):
    talker = python("import time\nfor _ in range(60): print('.', flush=True); time.sleep(.05)")
    assert job.run("--once", "--idle", "2", command=talker).verdict == (0, "exited")


@pytest.mark.parametrize(("program", "code"), [("no-such-agent", 127), ("./plain-file", 126)])
def test_a_command_that_cannot_run_is_not_tried_again(job, program, code):
    job.write("plain-file", "text")
    run = job.run(command=[program])
    assert (run.verdict, run.summary["cycles"]) == ((code, "cannot_run"), 1)


@pytest.mark.parametrize("code", [0, 2, 124, 125, 137])
def test_once_gives_the_commands_own_exit_code(job, code):
    assert job.run("--once", command=f"exit {code}").verdict == (code, "exited")
    assert not job.read("failures.md")


def test_once_stands_in_for_timeout(job):
    assert job.cli("run", "--once", "--timeout", "2s", "--", "sleep", "5").code == 124


@pytest.mark.parametrize("says", ["echo implementation complete", "cat", "cat $LOOPGUARD_CONTEXT"])
def test_prose_and_echoes_are_never_done(job, says):
    job.write("task", 'Work, then end with {"status": "done", "deliverable": "what you made"} and stop.')
    assert job.run("--turns", "2", "--prompt", "task", command=says).verdict == (2, "turns")


@pytest.mark.parametrize("form", ["{}", "All finished. {}", "Here:\n```json\n{}\n```\nBye."])
def test_a_result_at_the_end_of_stdout_is_found(job, form):
    answer = {"status": "done", "deliverable": "a parser"}
    run = job.run(command=["printf", "%s", form.format(json.dumps(answer))])
    assert (run.code, run.summary["done_by"], run.summary["result"]) == (0, "result", answer)


def test_a_result_belongs_to_one_cycle(job):
    agent = f"if [ $LOOPGUARD_CYCLE = 1 ]; then {result('done')}; else touch ok; fi"
    assert job.run("--done", "test -f ok", "--until", "both", "--turns", "3", command=agent).verdict == (2, "turns")


def test_a_failed_result_is_exit_1(job):
    run = job.run(command=result("failed", "the API is gone"))
    assert run.verdict == (1, "failed")
    assert "the API is gone" in run.summary["message"]


def test_it_works_with_nothing_on_the_path(job):
    run = job.run("--done", "test -f ok", command=["/bin/sh", "-c", ": > ok"], env={"PATH": "/nonexistent"})
    assert run.verdict == (0, "done")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--turns", "0", "--", "true"], ["--turns", "0"]),
        (["--memory", "50", "--", "true"], ["--memory", "50"]),
        (["--turnz", "3", "--", "true"], ["--turnz", "--turns"]),
        (["--config", "absent.toml", "--", "true"], ["absent.toml"]),
        (["--name", "", "--", "true"], ["--name"]),
        (["--timeout"], ["--timeout"]),
        ([], ["no command"]),
    ],
)
def test_bad_flags_are_exit_125_with_one_json_object(job, args, words):
    run = job.cli("run", "--json", *args)
    assert run.verdict == (125, "error")
    assert all(word in run.stderr for word in words)
    assert not job.runs()


def test_a_misspelt_key_is_an_error_that_names_the_right_one(job):
    job.write("tetos.toml", "stagnaton = 2\n")
    run = job.run(command="true")
    assert run.code == 125
    assert "stagnaton" in run.stderr and "stagnation" in run.stderr


def test_a_flag_after_the_dashes_gets_a_warning(job):
    run = job.run("--once", command=["echo", "--turns", "3", "--json"])
    assert "--turns went to the command" in run.stderr
    assert "--json went" not in run.stderr
