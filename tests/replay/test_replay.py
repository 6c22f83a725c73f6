"""`loopguard replay`, on files as people have them."""

import gzip
import json

import pytest


def action(command, output="same"):
    return {"type": "action", "tool": "bash", "args": {"command": command}, "output": output}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def verdicts(job, *flags, **recordings):
    for name, rows in recordings.items():
        job.write(name, lines(rows))
    run = job.cli("replay", "--json", *flags, *recordings)
    assert run.code == 0, run.stderr
    return {row["file"]: (row["reason"], row["step"]) for row in map(json.loads, run.stdout.splitlines())}


def claude_call(number, command, *, answered=True, usage=None, **fields):
    call = {"type": "tool_use", "id": f"t{number}", "name": "Bash", "input": {"command": command}}
    message = {"id": f"m{number}", "model": "claude-sonnet-4-5", "content": [call], "usage": usage or {}}
    result = {"content": [{"type": "tool_result", "tool_use_id": f"t{number}", "content": "same"}]}
    rows = [{"type": "assistant", "message": message, **fields}, {"type": "user", "message": result, **fields}]
    return rows[: 1 + answered]


def claude_calls(numbers, command="make", **fields):
    return [row for number in numbers for row in claude_call(number, command, **fields)]


def prompt(content="Do the work.", **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def codex_row(kind, **payload):
    return {"type": kind, "payload": payload}


def codex_call(number, command):
    arguments = json.dumps({"cmd": command})
    return [
        codex_row("response_item", type="function_call", name="exec_command", call_id=str(number), arguments=arguments),
        codex_row("response_item", type="function_call_output", call_id=str(number), output="same"),
    ]


def test_each_file_gets_its_verdict_and_nothing_is_executed(job):
    assert verdicts(
        job,
        fine=[action("touch ran"), action("ls")],
        loop=[action("make")] * 9,
        push=[action("ls"), action("touch ran; git push"), action("ls")],
    ) == {"fine": (None, None), "loop": ("repeat", 5), "push": ("human", 2)}
    assert not (job.folder / "ran").exists()
    assert not job.state.exists()


def test_only_the_caps_that_were_set_apply(job):
    costly = [row for number in range(30) for row in ({"type": "usage", "usd": 3}, action(f"echo {number}"))]
    assert verdicts(job, costly=costly) == {"costly": (None, None)}
    assert verdicts(job, "--cost", "10", costly=costly) == {"costly": ("cost", 2)}
    job.write("tetos.toml", "steps = 7\nturns = 1\ndaily_cost = 1\n")
    assert verdicts(job, costly=costly) == {"costly": ("steps", 8)}


def test_the_tables_of_the_guard_and_the_gate_apply(job):
    flags = ["--set=repeat.limit=2", "--set=repeat.allow=ls", "--set=gate.ask=make deploy", "--set=gate.allow=git push"]
    found = verdicts(
        job, *flags, a=[action("ls")] * 6 + [action("pwd")] * 2, b=map(action, ["git push", "make deploy"])
    )
    assert found == {"a": ("repeat", 8), "b": ("human", 2)}


def test_a_delete_is_judged_by_the_project_that_the_file_names(job):
    assert verdicts(
        job,
        unnamed=map(action, ["rm -rf /testbed/build", "rm -rf ../x", "rm -rf ~/notes"]),
        claude=claude_call(1, "rm -rf /home/x/app/build", cwd="/home/x/app") + claude_call(2, "rm -rf /data"),
        moved=claude_call(1, "cd src", cwd="/app") + claude_call(2, "rm -rf ../build", cwd="/app/src"),
        codex=[codex_row("session_meta", id="a", cwd="/app"), *codex_call(1, "rm -r b"), *codex_call(2, "rm -r /data")],
    ) == {"unnamed": ("human", 3), "claude": ("human", 2), "moved": (None, None), "codex": ("human", 2)}


def test_a_call_with_no_result_is_judged_too(job):
    script = 'text(await tools.exec_command({"cmd": "git push"}))'
    assert verdicts(
        job,
        claude=claude_call(1, "ls") + claude_call(2, "git push", answered=False),
        codex=codex_call(1, "git push")[:1],
        script=[codex_row("response_item", type="custom_tool_call", name="exec", call_id="1", input=script)],
    ) == {"claude": ("human", 2), "codex": ("human", 1), "script": ("human", 1)}


def test_nothing_counts_as_seen_before_across_sessions_or_prompts(job):
    def init(session):
        return {"type": "system", "subtype": "init", "session_id": session}

    item = {"type": "command_execution", "command": "make", "aggregated_output": "same"}
    thread = [{"type": "thread.started", "thread_id": "a"}, *[{"type": "item.completed", "item": item}] * 4]
    first, second = claude_calls(range(4)), claude_calls(range(4, 8))
    assert verdicts(
        job,
        log=[init("a"), *first, init("b"), *second],
        resumed=[prompt(), *first, prompt(), *second],
        hooked=[prompt(), *first, prompt("Stop hook feedback", isMeta=True), *second],
        threads=thread * 2,
        thread=[*thread, thread[-1]],
    ) == dict.fromkeys(["log", "resumed", "threads"], (None, None)) | dict.fromkeys(["hooked", "thread"], ("repeat", 5))


def test_a_run_that_ended_just_under_the_cap_is_not_stopped(job):
    usage = {"output_tokens": 20_000}  # $0.30, and up to $0.45 is reserved for the next request
    last = {
        "type": "assistant",
        "message": {"id": "z", "model": "claude-sonnet-4-5", "content": "Done", "usage": usage},
    }
    calls = claude_calls(range(2), usage=usage)
    found = verdicts(job, "--cost", "1.1", ended=[*calls, last], went_on=calls + claude_call(3, "ls", usage=usage))
    assert found == {"ended": (None, None), "went_on": ("cost", 2)}


def test_subagents_are_replayed_in_their_place(job):
    def at(second):
        return {"timestamp": f"2026-01-01T00:00:0{second}Z"}

    job.write("s/subagents/agent-1.jsonl", lines([prompt(**at(2)), *claude_call(2, "git push", **at(3))]))
    main = claude_call(1, "ls", **at(1)) + claude_call(3, "pwd", **at(4))
    assert verdicts(job, **{"s.jsonl": main}) == {"s.jsonl": ("human", 2)}


@pytest.mark.parametrize(("files", "missing"), [(0, 2), (1, 1), (2, 0)])
def test_subagents_whose_usage_is_missing_are_told_of(job, files, missing):
    rows = claude_calls([1, 2])
    for row in rows[::2]:
        row["message"]["content"][0] |= {"name": "Agent", "input": {"prompt": row["message"]["id"]}}
    job.write("s.jsonl", lines(rows))
    for name in range(files):
        work = claude_call(10 + name, "ls", usage={"output_tokens": 9}, isSidechain=True, agentId=f"a{name}")
        job.write(f"s/subagents/agent-{name}.jsonl", lines(work))
    warning = f"s.jsonl: its totals are lower bounds: it lacks the usage of {missing} of its 2 subagents\n"
    assert job.cli("replay", "s.jsonl").stderr == (f"loopguard: warning: {warning}" if missing else "")


def test_a_file_gives_the_same_verdict_however_it_was_saved(job):
    rows = [action("make é")] * 5
    saved = {
        "bom": "\ufeff" + lines(rows),
        "crlf": lines(rows).replace("\n", "\r\n"),
        "unended": lines(rows).rstrip(),
        "array": json.dumps(rows),
        "indented": "\ufeff" + json.dumps(rows, indent=2),
        "banner": "Welcome!\n\n" + lines(rows) + '{"type": "act',
    }
    for name, text in saved.items():
        (job.folder / name).write_bytes(text.encode())
    run = job.cli("replay", *saved, "-", input=lines(rows).encode())
    assert [line for line in run.stdout.splitlines() if " step " in line] == [
        f"{name}: repeat at step 5 of 5" for name in (*saved, "-")
    ]
    assert run.stderr == "loopguard: warning: banner: 2 of its lines held no JSON object, and were left out\n"


def test_a_bad_file_is_named_with_its_fault_and_the_others_are_replayed(job):
    good = job.write("good", lines([action("ls")])).read_text()
    job.write("empty", "")
    job.write("prose", "hello\n")
    job.write("other", '{"type": ["x"], "name": "a package"}\n')
    job.write("folder/file", "")
    (job.folder / "utf16").write_bytes(good.encode("utf-16"))
    (job.folder / "zipped").write_bytes(gzip.compress(good.encode(), mtime=0))
    faults = {
        "gone": "No such file",
        "folder": "Is a directory",
        "prose": "no JSON",
        "other": "format that replay knows",
    }
    faults |= {"utf16": "UTF-8", "zipped": "uncompressed"}
    run = job.cli("replay", "--json", *faults, "empty", "good")
    assert run.code == 125
    assert [json.loads(line)["reason"] for line in run.stdout.splitlines()] == ["error"] * len(faults) + [None, None]
    for line, (name, fault) in zip(run.stderr.splitlines(), (faults | {"empty": "it is empty"}).items(), strict=True):
        assert f" {name}: " in line
        assert fault in line


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [([], 125, "no file was given"), (["--cost", "1", "a"], 0, "unmetered"), (["--turns", "1", "a"], 0, "no effect")],
)
def test_what_cannot_act_is_said(job, args, code, said):
    job.write("a", lines([action("ls")]))
    run = job.cli("replay", *args)
    assert run.code == code
    assert said in run.stderr


def test_the_plain_output_shows_the_held_call_as_text(job):
    job.write("a", lines([{"type": "usage", "usd": 1}, action("git push # \x1b[2J"), {"type": "usage", "usd": 2}]))
    job.write("b", lines([action("ls")]))
    first, _why, held, *rest = job.cli("replay", "a", "b").stdout.splitlines()
    assert first == "a: human at step 1 of 1, with $1.00 of $3.00 spent"
    assert held == r"  held (irreversible): git push # \x1b[2J"
    assert rest == ["b: no stop in 1 step", "1 of 2 files would have been stopped: 1 human"]


def test_the_output_of_gemini_and_opencode(job):
    use = {"type": "tool_use", "tool_id": "a", "tool_name": "run_shell_command", "parameters": {"command": "make"}}
    gemini = [{"type": "init", "session_id": "s"}, *[use, {"type": "tool_result", "tool_id": "a"}] * 4]
    part = {"tool": "bash", "state": {"status": "completed", "input": {"command": "make"}}}
    parts = [("step_start", {}), *[("tool_use", part)] * 4, ("step_finish", {"reason": "stop"})]
    opencode = [{"type": kind, "sessionID": "s", "part": part} for kind, part in parts]
    found = verdicts(job, a=gemini * 2, b=gemini + gemini[1:], c=opencode * 2, d=opencode[:-1] * 2)
    assert found == {"a": (None, None), "b": ("repeat", 5), "c": (None, None), "d": ("repeat", 5)}
