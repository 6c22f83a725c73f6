import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopguard.core.result import RESULT_REQUEST, find_result, read_result, validate_result

DONE = {"status": "done", "deliverable": 'a "}" and a {\\'}
TEXT = json.dumps(DONE)
NOTHING = (None, None)


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def claude_says(*blocks, **fields):
    return {"type": "assistant", "message": {"role": "assistant", "content": list(blocks)}, **fields}


def codex_item(kind, **fields):
    return {"type": "item.completed", "item": {"type": kind, **fields}}


TOOL_RESULT = {"type": "user", "message": {"role": "user", "content": [{"type": "tool_result", "content": TEXT}]}}

FOUND = {
    "alone": TEXT,
    "prose": f"It's 5\" long {{so}}. {TEXT} Anything else? }}",
    "fence": f"Done.\n```json\n{json.dumps(DONE, indent=2)}\n```\nBye",
    "crlf": json.dumps(DONE, indent=2).replace("\n", "\r\n"),
    "colour": "\x1b]0;title\x07" + TEXT.replace('"status"', '\x1b[34;1m"status"\x1b[0m'),
    "after an unclosed object": f'{{"log": "cut off\n{TEXT}',
    "after a key that lost its value": f'{{"log":\n{TEXT}',
    "after a megabyte with no newline": "x" * 2**20 + TEXT,
    "after an earlier result": '{"status": "failed", "deliverable": "no"}\n' + TEXT,
    "before log lines": TEXT + lines({"level": "info", "status": "done", "msg": "bye"}, {"status": 200}),
    "before blank lines": TEXT + "\n" * 20_000,
}
NO_ATTEMPT = {
    "empty": "",
    "prose": "Implementation complete. status: done, deliverable: all",
    "request": RESULT_REQUEST,
    "request in an event": lines({"type": "result", "result": RESULT_REQUEST}),
    "log line": lines({"status": "ok"}, {"job": "build", "status": "failed"}, {"status": ["done"]}),
    "source code": "if (x) { status = done; } function f() { return {status: 404}; }",
    "far from the end": TEXT + "\nstill working\n" * 1000,
    "part of other data": lines({"fixtures": [DONE]}),
    "tool output": lines(TOOL_RESULT),
    "tool output as an object": lines({"type": "tool_result", "result": DONE}, {"tool": "cat", "result": TEXT}),
    "tool input": lines(claude_says({"type": "tool_use", "input": DONE})),
    "tool input, cut off": lines(claude_says({"type": "tool_use", "input": DONE}))[:-4],
    "command output": lines(codex_item("command_execution", aggregated_output=TEXT)),
    "reasoning": lines(codex_item("reasoning", text=TEXT)),
    "user message": lines({"type": "message", "role": "user", "content": TEXT}),
    "subagent": lines(claude_says({"type": "text", "text": TEXT}, parent_tool_use_id="toolu_1")),
    "message before more work": lines(codex_item("agent_message", text=TEXT), codex_item("command_execution")),
    "message before the last": lines(claude_says({"type": "text", "text": TEXT}), {"type": "result", "result": "Oh."}),
}


@pytest.mark.parametrize("case", FOUND)
def test_a_result_is_found(case):
    assert find_result(FOUND[case]) == (DONE, None)


@pytest.mark.parametrize("case", NO_ATTEMPT)
def test_what_does_not_try_to_be_a_result_is_none(case):
    assert find_result(NO_ATTEMPT[case]) == NOTHING


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"status": "done"}', 'missing "deliverable"'),
        ('{"status": "done", "summary": "x"}', 'missing "deliverable"'),
        ('{"deliverable": "x"}', 'missing "status"'),
        ('{"status": "complete", "deliverable": "x"}', "one of done, need_input, failed, continue"),
        (TEXT + '{"status": "DONE", "deliverable": "x"}', "'DONE'"),
        ('{"status": "done", "deliverable": "x",}', "not valid JSON"),
        ("{'status': 'done', 'deliverable': 'x'}", "not valid JSON"),
        ('{status: "done", deliverable: "x"}', "not valid JSON"),
        ('{"status": "done", "deliverable": "cut o', "not valid JSON"),
        ('{"status": "done", "deliverable": NaN}', "NaN"),
        ('{"status": "done", "deliverable": ' + "[" * 200 + "]" * 200 + "}", "100 levels"),
    ],
)
def test_an_invalid_attempt_has_a_fault(text, fault):
    found = find_result(f"Here it is: {text}")
    assert found.result is None
    assert fault in found.fault


PROMPTS = [
    f"Fix the parser.\nWhen you have finished, print:\n{TEXT}\n",
    f"{TEXT}\nis what you print at the end.",
    f"Fix the parser. End like this:\n```json\n{json.dumps(DONE, indent=2)}\n```\nThank you.",
]


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize(
    "echo",
    [
        str,
        lambda prompt: f"You said: {prompt}\nI will think about it.",
        lambda prompt: textwrap.indent(prompt, "> "),
        lambda prompt: textwrap.indent(prompt, "[12:00:01] "),
        lambda prompt: lines({"type": "result", "result": prompt}),
    ],
)
def test_an_echo_of_the_prompt_is_no_result(prompt, echo):
    assert find_result(echo(prompt), prompt) == NOTHING


@pytest.mark.parametrize("prompt", PROMPTS)
def test_doing_as_the_prompt_says_is_no_echo(prompt):
    for output in (TEXT, f"```json\n{TEXT}\n```", f"{prompt}\n{TEXT}", f"{TEXT}\n{prompt}"):
        assert find_result(output, prompt) == (DONE, None)


def test_an_echoed_template_is_no_fault():
    prompt = 'End with {"status": "done" | "failed", "deliverable": ...}'
    assert find_result(prompt, prompt) == NOTHING


@pytest.mark.parametrize("piece", ["{", '{"', '{"a":', '{"a"}', '\\"', "{ ", "}", '{"status":"done",', "\x1b]", "{a"])
def test_hostile_text_hides_no_result(piece):
    assert find_result('{"status' + piece * (200_000 // len(piece)) + "\n" + TEXT) == (DONE, None)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["done", "assistant", "text", "result", TEXT]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                "type role status deliverable result item message content text delta acceptance_checks kind".split()  # noqa: SIM905
            ),
            inner,
        )
    ),
    max_leaves=12,
)


@settings(max_examples=150, deadline=None)
@given(st.lists(json_values, max_size=3), st.integers(0, 20))
def test_any_json_gives_a_valid_result_or_none(values, cut):
    text = lines(*values)
    found = find_result(text[: len(text) - cut])
    assert found.result is None or (validate_result(found.result) and found.fault is None)


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT + "\r\n", f"```\n{TEXT}\n```", '{"status": "failed"}\n' + TEXT])
def test_the_result_file_is_read(text):
    assert read_result(text.encode()) == (DONE, None)


@pytest.mark.parametrize("data", [b"", b" \n", b"\xef\xbb\xbf"])
def test_an_empty_file_is_no_attempt(data):
    assert read_result(data) == NOTHING


@pytest.mark.parametrize(
    ("data", "fault"),
    [(b"done", "not valid JSON"), (b"\xff\x00", "not valid JSON"), (b"[]", "object"), (b"{}", "missing")],
)
def test_anything_else_in_the_file_is_a_fault(data, fault):
    assert fault in read_result(data).fault


def test_the_file_has_limits():
    assert "larger than 1M" in read_result(b" " * 2**21).fault
    assert "100 levels" in read_result(b"[" * 500_000).fault


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "continue", "deliverable": "", "notes": "next: b"},
        {"status": "failed", "deliverable": None, "acceptance_checks": [{"passed": False}]},
        {"status": "need_input", "kind": "spend", "options": ["yes", "no"]},
        {"deliverable": {"files": ["a"]}, "extra": 1, "kind": "report", "notes": None},
        {"acceptance_checks": ["0 failed", {"name": "lint", "passed": True}]},
    ],
)
def test_valid_results(fields):
    assert validate_result(DONE | fields) == DONE | fields


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"status": ["done"]}, "status"),
        ({"deliverable": " "}, "deliverable"),
        ({"deliverable": None}, "deliverable"),
        ({"notes": 3}, "notes"),
        ({"acceptance_checks": True}, "acceptance_checks"),
        ({"acceptance_checks": {"lint": True, "tests": False}}, "did not pass: 'tests'"),
        ({"acceptance_checks": [{"name": "tests", "passed": False}]}, "did not pass"),
        ({"acceptance_checks": [{"name": "tests", "status": "FAILED"}]}, "did not pass"),
        ({"status": "need_input", "kind": "money"}, "spend, irreversible, missing, decision"),
        ({"status": "need_input", "options": "yes"}, "options"),
    ],
)
def test_invalid_results(fields, fault):
    with pytest.raises(ValueError, match=fault):
        validate_result(DONE | fields)
