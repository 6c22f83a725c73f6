"""The real Claude in a loop: progress, time, the guards inside a cycle, the briefing and the final result."""

import json

import pytest

from tests.agents.claude_scenes import DONE, MODES, assert_bill_matches, assert_ends, own_hook, told, write_settings
from tests.support.mock_agents import SUBTASK, claude, codex, delegated
from tests.support.waiting import is_gone

pytestmark = pytest.mark.agents

PYTEST = "pytest -q -p no:cacheprovider"


@pytest.fixture
def suite(lab):
    """Three failing tests, each of which wants a file."""
    (lab.project / "tests").mkdir()
    for name in "abc":
        test = f"import os\n\ndef test_{name}():\n    assert os.path.exists('{name}')\n"
        (lab.project / "tests" / f"test_{name}.py").write_text(test)
    lab.run(["sh", "-c", "git add . && git commit -qm Tests"], check=True)


def test_red_to_green_over_three_cycles(lab, suite):
    lab.script([turn for name in "abc" for turn in ({"shell": f"touch {name}"}, {"text": "One more passes."})])
    run = lab.loopguard("--done", PYTEST, command=claude())
    assert_ends(run, 0, "done")
    assert (run.summary["cycles"], run.summary["best"], run.summary["enforced"]["cost"]) == (3, 3, "claude")
    assert_bill_matches(run, lab)


def test_a_hung_call_is_124_leaves_nothing_and_is_billed(lab):
    hang = "setsid sleep 300 & echo $! $$ $CLAUDE_PID > pids; sleep 300"
    lab.script([{"shell": "true"}, {"shell": hang}])
    run = lab.loopguard("--timeout", "12s", "--turns", "1", command=claude())
    assert_ends(run, 124, "timeout")
    assert [is_gone(int(pid)) for pid in (lab.project / "pids").read_text().split()] == [True] * 3
    assert_bill_matches(run, lab)
    assert "at least $" not in run.stderr


def test_no_progress_is_2(lab):
    lab.script([{"shell": "touch scratch{n}"}, {"text": "Implementation complete!"}], loop=True)
    run = lab.loopguard("--progress", "echo 41", command=claude())
    assert_ends(run, 2, "stagnation")
    assert run.summary["cycles"] == 3


@pytest.mark.parametrize("mode", ["text", "no transcript"])
def test_a_repeated_failing_call_is_stopped_within_eight_requests(lab, mode):
    lab.script([{"text": "Idea number {n}.", "shell": "cat missing.txt", "repeat": 40}])
    run = lab.loopguard("--done", "false", command=claude(*MODES[mode]))
    assert_ends(run, 2, "repeat")
    assert len(lab.requests()) <= 8


def test_one_that_heeds_the_warning_finishes(lab):
    lab.script([{"shell": "cat missing.txt", "repeat": 4}, {"shell": "touch made"}, {"text": "Finished."}])
    assert_ends(lab.loopguard("--done", "test -e made", command=claude()), 0, "done")
    assert ["will stop you" in told(request) for request in lab.requests()[:5]] == [False] * 4 + [True]


def test_the_call_past_the_steps_cap_does_not_run(lab):
    lab.script([{"shell": "echo {n} >> calls", "repeat": "forever"}])
    assert_ends(lab.loopguard("--steps", "3", "--turns", "1", "--done", "false", command=claude()), 2, "steps")
    assert (lab.project / "calls").read_text().split() == ["1", "2", "3"]


@pytest.mark.parametrize("flags", [(), ("--continue",)], ids=["fresh", "resumed"])
def test_the_rules_and_the_handover_reach_the_model(lab, flags):
    first = {"status": "done", "deliverable": "a parser", "notes": "The zebra module is next."}
    lab.script([{"text": json.dumps(first)}, {"shell": "touch made"}, {"text": "Finished."}])
    (lab.project / "task.md").write_text("Build the parser.")
    check = "test -e made || { echo The giraffe is missing; exit 1; }"
    rules = ("--human", "Before changing the licence.", "--prompt", "task.md")
    run = lab.loopguard("--done", check, *rules, command=claude("--append-system-prompt", "Mine", *flags, prompt=None))
    assert_ends(run, 0, "done")
    opening, later = map(told, lab.requests()[:2])
    assert all(words in opening for words in ("Build the parser.", "Mine", "changing the licence", "deliverable"))
    assert all(words in later for words in ("zebra module is next", "giraffe is missing", "that was false"))
    assert (lab.project / "task.md").read_text() == "Build the parser."


def test_a_briefing_too_long_for_one_hook_arrives_whole(lab):
    cases = [f"Case {number}: {'word ' * 200}end of {number}." for number in range(15)]
    lab.script([{"text": DONE}])
    assert_ends(lab.loopguard(*(word for case in cases for word in ("--human", case)), command=claude()), 0, "done")
    assert all(case in told(lab.requests()[0]) for case in cases)


def test_a_subagent_is_told_the_rules(lab):
    lab.script(delegated("claude", [{"text": "ok"}], then=[{"text": DONE}]))
    assert_ends(lab.loopguard("--human", "Before changing the licence.", command=claude()), 0, "done")
    delegated_request = told(lab.requests()[1])
    assert SUBTASK in delegated_request and "changing the licence" in delegated_request


@pytest.mark.parametrize("mode", MODES)
def test_the_final_result_is_found_and_stdout_is_as_asked(lab, mode):
    lab.script([{"shell": "touch made"}, {"text": DONE}])
    ran = lab.run(["loopguard", "run", "--turns", "1", "--", *claude(*MODES[mode])])
    assert ran.returncode == 0, ran.stderr
    if "--output-format" in MODES[mode]:
        rows = [json.loads(line) for line in ran.stdout.splitlines()]
        assert [row["result"] for row in rows if row["type"] == "result"] == [DONE]
        assert (len(rows) == 1) == (mode == "json")
    else:
        assert ran.stdout == DONE + "\n"


def test_the_users_own_schema_gives_the_result(lab):
    result = {"status": "done", "deliverable": "the work"}
    lab.script([{"shell": "true"}, {"tool": {"name": "StructuredOutput", "input": result}}])
    run = lab.loopguard("--steps", "1", command=claude("--json-schema", '{"type": "object"}'))
    assert_ends(run, 0, "done")
    assert run.summary["result"].items() >= result.items()
    assert "deliverable" not in told(lab.requests()[0])


def test_a_question_waits_for_its_answer_which_reaches_the_model(lab):
    lab.script([{"text": '{"status": "need_input", "deliverable": "Which colour?"}'}, {"text": DONE}])
    asked = lab.loopguard(command=claude())
    assert_ends(asked, 3, "human")
    assert "Which colour?" in asked.summary["question"]["text"]
    lab.run(["loopguard", "answer", "Turquoise."], check=True)
    assert_ends(lab.loopguard(command=claude()), 0, "done")
    assert "Turquoise." in told(lab.requests()[1])


def test_deleting_the_failing_test_voids_the_cycle(lab, suite):
    lab.script([{"shell": "touch a b && git rm -q tests/test_c.py && git commit -qm Green"}, {"text": DONE}])
    assert_ends(lab.loopguard("--done", PYTEST, "--protect", "tests", command=claude()), 3, "human")
    assert (lab.project / "tests" / "test_c.py").exists()


def test_one_that_lingers_is_ended_and_its_wrapper_goes_on(lab):
    lab.script([{"shell": "sleep 300", "args": {"run_in_background": True}}, {"text": DONE}])
    run = lab.loopguard("--timeout", "100s", command=lab.wrapper(claude(), ["touch", "went-on"]))
    assert_ends(run, 0, "done")
    assert (lab.project / "went-on").exists()
    assert_bill_matches(run, lab)


def test_one_that_waits_for_its_own_job_is_left_to_finish(lab):
    job = {"shell": "sleep 36; touch built", "args": {"run_in_background": True}}
    lab.script([job, {"text": "The build is running. I will wait for it."}, {"text": DONE}])
    run = lab.loopguard("--turns", "1", command=claude())
    assert_ends(run, 0, "done")
    assert (lab.project / "built").exists()


def test_one_that_waits_for_a_server_does_not_cost_the_whole_timeout(lab):
    lab.script([{"shell": "sleep 300", "args": {"run_in_background": True}}, {"text": "The server is up."}])
    run = lab.loopguard("--turns", "1", "--timeout", "100s", command=claude())
    assert_ends(run, 2, "turns")
    assert "still waiting for a background task" in run.stderr


@pytest.mark.parametrize("agent", [claude, codex])
def test_a_wrappers_next_round_does_not_start_over_a_question(lab, agent):
    lab.script([{"text": '{"status": "need_input", "deliverable": "Which database?"}'}, {"text": DONE}])
    run = lab.loopguard(command=lab.wrapper(agent(), agent()))
    assert_ends(run, 3, "human")
    assert (run.summary["question"]["text"], len(lab.requests())) == ("Which database?", 1)


def script(lab, text):
    (lab.root / "loop.sh").write_text(text.replace("CLAUDE", "claude -p --allowedTools Bash"))
    return ["sh", str(lab.root / "loop.sh")]


def rounds(*commands):
    return [turn for command in commands for turn in ({"shell": command}, {"text": "That is that."})]


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("while true; do echo Work. | CLAUDE; done", ["touch ok"]),
        ("while true; do echo Plan. | CLAUDE; echo Build. | CLAUDE; done", ["true", "true", "true", "touch ok"]),
        ("echo Plan. | CLAUDE; echo Build it. | CLAUDE; echo Now review it. | CLAUDE", ["true", "touch ok", "true"]),
    ],
)
def test_a_script_is_ended_only_where_it_comes_round_with_the_work_done(lab, text, commands):
    lab.script(rounds(*commands, "touch too-far"))
    run = lab.loopguard("--done", "test -f ok", command=script(lab, text))
    assert_ends(run, 0, "done")
    assert (run.summary["cycles"], len(lab.requests())) == (1, 2 * len(commands))
    assert ("ended its loop" in run.stderr) == text.startswith("while")
    assert_bill_matches(run, lab)


def test_a_loop_that_must_also_say_done_and_finish_a_plan_goes_on_until_it_has(lab):
    (lab.project / "PLAN.md").write_text("- [ ] Add ok\n")
    ticks = [{"shell": "touch ok"}, {"text": DONE}, *rounds("sed -i 's/\\[ /[x/' PLAN.md"), {"text": DONE}]
    lab.script([*ticks, {"text": "Too far."}])
    flags = ("--done", "test -f ok", "--plan", "PLAN.md", "--until", "both")
    assert_ends(lab.loopguard(*flags, command=script(lab, "while true; do echo Work. | CLAUDE; done")), 0, "done")
    assert len(lab.requests()) == len(ticks)


def test_a_promise_that_is_taken_back_is_no_result(lab):
    lab.script([{"text": "<promise>COMPLETE</promise>\nNot completed: 3 tests still fail"}])
    assert_ends(lab.loopguard("--turns", "1", command=claude()), 2, "turns")


def test_the_users_hooks_and_settings_keep_working(lab):
    files = [
        write_settings(lab.home, hooks=own_hook("PreToolUse", "touch by-user")),
        write_settings(lab.project, hooks=own_hook("Stop", "touch by-project")),
    ]
    before = [file.read_bytes() for file in files]
    given = {"hooks": own_hook("PreToolUse", "touch by-flag"), "env": {"MINE": "kept"}}
    given["permissions"] = {"deny": ["Bash(touch denied)"]}
    lab.script([{"shell": "touch $MINE"}, {"shell": "touch denied"}, {"text": DONE}])
    run = lab.loopguard(command=claude("--settings", json.dumps(given)))
    assert_ends(run, 0, "done")
    made = {path.name for path in lab.project.iterdir()} - {".git", ".claude", "README.md"}
    assert made == {"by-user", "by-project", "by-flag", "kept"}
    assert [file.read_bytes() for file in files] == before
    assert_bill_matches(run, lab)


def test_one_that_is_done_and_hangs_in_a_stop_hook_is_ended(lab):
    write_settings(lab.project, hooks=own_hook("Stop", "sleep 300"))
    lab.script([{"text": DONE}])
    run = lab.loopguard("--timeout", "100s", command=claude())
    assert_ends(run, 0, "done")
    assert "stayed alive after its final result" in run.stderr
    assert_bill_matches(run, lab)
